//! The whole gateway over in-memory streams. Every host is a service or a mock of the test's own.

use std::time::Duration;

use async_trait::async_trait;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::limits::*;
use super::*;
use base::host_env::HostEnv;
use base::secrets::{Endpoint, Place};

const KEY: &str = "real-Key/0123456789";

struct Rig {
    gateway: Arc<Gateway>,
    /// What the services were sent.
    served: Arc<Mutex<Vec<String>>>,
    logs: Arc<Mutex<Vec<RequestLog>>>,
}

/// `a.test` and its subdomains echo each request; `/hang` is never answered.
fn rig(egress: Value, config: GatewayConfig) -> Rig {
    let (served, logs) = (Arc::<Mutex<Vec<String>>>::default(), Arc::<Mutex<Vec<_>>>::default());
    let (seen, logged) = (served.clone(), logs.clone());
    let echo = ServiceTarget::Function(Arc::new(move |request| {
        let seen = seen.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let values: Vec<_> =
                head.headers.values().map(|value| value.to_str().unwrap()).collect();
            let text =
                format!("{} {} {}", head.uri, values.join(" "), String::from_utf8_lossy(&body));
            seen.lock().push(text.clone());
            if head.uri.path() == "/hang" {
                std::future::pending::<()>().await;
            }
            Response::new(full(text))
        })
    }));
    let config = GatewayConfig {
        policies: Policies::parse(&egress).unwrap(),
        services: ["a.test", "*.a.test"].map(|host| (pattern(host), echo.clone())).into(),
        log: Some(Arc::new(move |log| logged.lock().push(log))),
        ..config
    };
    Rig { gateway: Gateway::new(Network::new(&HostEnv::default()), config), served, logs }
}

fn closed_rig() -> Rig {
    rig(json!("deny-all"), GatewayConfig::default())
}

fn rig_with(secret: &Brokered) -> Rig {
    rig(json!("deny-all"), GatewayConfig { secrets: vec![secret.clone()], ..Default::default() })
}

fn pattern(text: &str) -> HostPattern {
    text.parse().unwrap()
}

fn direct(host: &str, port: u16) -> Arrival {
    Arrival::Direct { host: host.into(), port }
}

fn post(url: &str, header: &str, value: &str, body: impl Into<bytes::Bytes>) -> Request<Body> {
    Request::post(url).header(header, value).body(full(body)).unwrap()
}

impl Rig {
    fn connect(&self, arrival: Arrival) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        self.gateway.accept(theirs, arrival);
        ours
    }

    /// Everything that the gateway says before it hangs up.
    async fn say(&self, arrival: Arrival, bytes: impl AsRef<[u8]>) -> String {
        let mut stream = self.connect(arrival);
        stream.write_all(bytes.as_ref()).await.ok();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    async fn get(&self, url: &str) -> String {
        self.say(Arrival::Proxy, format!("GET {url} HTTP/1.1\r\nconnection: close\r\n\r\n")).await
    }

    async fn http2(&self, host: &str) -> hyper::client::conn::http2::SendRequest<Body> {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(self.gateway.trust_pem().as_bytes()).unwrap())
            .unwrap();
        let mut client = rustls::ClientConfig::builder_with_provider(trust::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![b"h2".to_vec()];
        let connector = tokio_rustls::TlsConnector::from(Arc::new(client));
        let name = host.to_owned().try_into().unwrap();
        let stream = connector.connect(name, self.connect(direct(host, 443))).await.unwrap();
        let (sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                .await
                .unwrap();
        tokio::spawn(connection);
        sender
    }

    async fn send(&self, request: Request<Body>) -> (u16, String) {
        let mut sender = self.http2(request.uri().host().unwrap()).await;
        let (head, body) = sender.send_request(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
    }

    fn last_served(&self) -> String {
        self.served.lock().last().unwrap().clone()
    }

    fn reasons(&self) -> Vec<String> {
        self.gateway.egress().blocked.into_iter().map(|entry| entry.reason).collect()
    }
}

#[tokio::test]
async fn a_secret_goes_only_where_it_is_declared_to() {
    let secret = Brokered::secret(
        "T",
        KEY,
        vec![pattern("a.test")],
        vec![Place::Header],
        Audience::Agent,
        None,
    );
    let (rig, token) = (rig_with(&secret), secret.placeholder.as_str());
    let (_, echo) =
        rig.send(post(&format!("https://a.test/?q={token}"), "x-a", token, token.to_owned())).await;
    assert_eq!(rig.last_served().matches(KEY).count(), 1, "in the header alone");
    assert_eq!((echo.matches(token).count(), echo.contains(KEY)), (3, false));

    rig.send(post("https://x.a.test/", "x-a", token, "")).await;
    assert!(!rig.last_served().contains(KEY), "not to another host");
    let plain = format!("GET http://a.test/ HTTP/1.1\r\nx-a: {token}\r\nconnection: close\r\n\r\n");
    rig.say(Arrival::Proxy, plain).await;
    assert!(rig.last_served().contains(token), "not without TLS");
}

#[tokio::test]
async fn a_body_is_swapped_at_any_size() {
    let secret = Brokered::secret(
        "T",
        "a\"b",
        vec![pattern("a.test")],
        vec![Place::Body],
        Audience::Agent,
        None,
    );
    let rig = rig_with(&secret);
    for padding in [0, 2 << 20] {
        let body = format!("{}[\"{}\"]", " ".repeat(padding), secret.placeholder);
        rig.send(post("https://a.test/", "content-type", "application/json", body)).await;
        assert!(rig.last_served().ends_with(r#"["a\"b"]"#));
        assert_eq!(rig.gateway.requests().unwrap().last().unwrap().substituted, ["T (body)"]);
    }
}

#[tokio::test]
async fn a_checks_secret_is_dead_while_the_agent_runs() {
    let secret = Brokered::secret(
        "T",
        KEY,
        vec![pattern("a.test")],
        vec![Place::Header],
        Audience::Checks,
        None,
    );
    let rig = rig_with(&secret);
    let is_swapped = async || {
        rig.send(post("https://a.test/", "x-a", &secret.placeholder, "")).await;
        rig.last_served().contains(KEY)
    };
    assert!(is_swapped().await, "in setup");
    rig.gateway.set_phase(Phase::Agent);
    assert!(!is_swapped().await);
    let window = rig.gateway.checks_window();
    assert!(is_swapped().await);
    drop(window);
    assert!(!is_swapped().await);
    let phases: Vec<_> =
        rig.gateway.requests().unwrap().iter().map(|request| request.phase).collect();
    assert_eq!(phases, [Phase::Setup, Phase::Agent, Phase::Checks, Phase::Agent]);
}

#[tokio::test]
async fn the_harness_key_works_on_its_endpoints_alone() {
    let key = Brokered::harness_key(
        "K",
        KEY,
        vec![pattern("a.test")],
        vec![Endpoint::new("POST", "/v1/messages")],
    );
    let (rig, token) = (rig_with(&key), key.placeholder.as_str());
    assert_eq!(
        rig.send(post("https://a.test/v1/messages?beta", "x-api-key", token, "")).await.0,
        200
    );
    assert!(rig.last_served().contains(KEY));
    rig.send(post("https://a.test/v1/messages", "x-version", token, "")).await;
    assert!(!rig.last_served().contains(KEY), "only in a credential header");

    for url in ["https://a.test/v1/keys", "https://a.test/v1/keys", "https://x.a.test/v1/messages"]
    {
        assert_eq!(rig.send(post(url, "x-api-key", token, "")).await.0, 403);
    }
    rig.gateway.close().await;
    assert_eq!(rig.served.lock().len(), 2);
    assert_eq!(rig.reasons()[0], "K is only for the agent's model calls, not for POST /v1/keys");
    assert_eq!(rig.logs.lock().iter().filter(|log| log.warning.is_some()).count(), 2);
}

#[tokio::test]
async fn a_handler_answers_for_a_host_or_brokers_a_new_secret() {
    struct Exchanges;
    #[async_trait]
    impl Handler for Exchanges {
        async fn handle(&self, request: Request<Body>, next: Next) -> Response<Body> {
            assert_eq!(request.uri(), "https://login.test/token");
            let secret = Brokered::secret(
                "T",
                KEY,
                vec![pattern("a.test")],
                vec![Place::Header],
                Audience::Agent,
                None,
            );
            next.broker(secret.clone());
            Response::new(full(secret.placeholder))
        }
    }
    let handlers = vec![(pattern("login.test"), Arc::new(Exchanges) as Arc<dyn Handler>)];
    let rig =
        rig(json!({ "allow": ["login.test"] }), GatewayConfig { handlers, ..Default::default() });
    let (_, token) = rig.send(post("https://login.test/token", "x-a", "", "")).await;
    let (_, echo) = rig.send(post("https://a.test/", "authorization", &token, "")).await;
    assert!(rig.last_served().contains(KEY) && !echo.contains(KEY));
    assert_eq!(rig.gateway.requests().unwrap()[1].headers["authorization"], "[REDACTED]");
}

#[tokio::test]
async fn a_slow_client_does_not_make_a_scripted_host_be_dialled() {
    struct Scripted;
    #[async_trait]
    impl Handler for Scripted {
        async fn handle(&self, _: Request<Body>, _: Next) -> Response<Body> {
            Response::new(full("scripted"))
        }
    }
    let real = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = real.local_addr().unwrap().port();
    let host = format!("localhost:{port}");
    let handlers = vec![(pattern(&host), Arc::new(Scripted) as Arc<dyn Handler>)];
    let rig = rig(json!({ "allow": [host] }), GatewayConfig { handlers, ..Default::default() });
    let mut stream = rig.connect(direct("localhost", port));
    assert!(tokio::time::timeout(Duration::from_millis(400), real.accept()).await.is_err());
    stream.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("scripted"), "{answer}");
}

#[tokio::test]
async fn a_company_proxy_cannot_quote_its_login_to_the_sandbox() {
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://clerk:s3cr3t@{}", proxy.local_addr().unwrap());
    tokio::spawn(async move {
        let quote = hyper::service::service_fn(async |request: Request<hyper::body::Incoming>| {
            Response::builder()
                .body(full(request.headers()["proxy-authorization"].as_bytes().to_vec()))
        });
        let stream = TokioIo::new(proxy.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new().serve_connection(stream, quote).await
    });
    let network = Network::new(&[("http_proxy", url)].into_iter().collect());
    let rig = Rig { gateway: Gateway::new(network, GatewayConfig::default()), ..closed_rig() };
    let answer = rig.get("http://192.0.2.1/").await;
    assert!(answer.contains("Basic reeval_secret_"), "{answer}");
}

#[tokio::test]
async fn expected_blocks_are_refused_but_listed_apart() {
    let config =
        GatewayConfig { expected_blocks: vec![pattern("flags.test")], ..Default::default() };
    let rig = rig(json!("deny-all"), config);
    assert!(rig.get("http://flags.test/").await.starts_with("HTTP/1.1 403"));
    assert_eq!(rig.send(post("https://flags.test/", "x-a", "", "")).await.0, 403);
    rig.gateway.close().await;
    let egress = rig.gateway.egress();
    assert!(egress.blocked.is_empty() && rig.logs.lock().iter().all(|log| log.expected));
    assert_eq!(
        egress.expected_blocks_line().unwrap(),
        "expected blocks, not logged per request: flags.test:80 ×1, flags.test:443 ×1"
    );
}

#[tokio::test]
async fn what_the_sandbox_sends_stays_text() {
    let rig = closed_rig();
    rig.gateway.looked_up("a\x1b[2J\n.test");
    rig.say(direct("b\x1b]0;x\x07.test", 443), "").await;
    rig.get("http://b.test/\u{9b}2J\u{202e}").await;
    rig.gateway.close().await;
    assert_eq!(rig.gateway.egress().looked_up, ["a%1B[2J%0A.test"]);
    let lines: String = rig.logs.lock().iter().map(RequestLog::to_string).collect();
    assert!(lines.contains("b%1B]0;x%07.test") && lines.contains("/%C2%9B2J%E2%80%AE"), "{lines}");
}

#[tokio::test]
async fn other_protocols_and_unreadable_hellos_are_refused() {
    let rig = closed_rig();
    for bytes in [&b"SSH-2.0-client\r\n"[..], b"\x16\x03\x01\x00\x04\x02\x00\x00\x00"] {
        assert_eq!(rig.say(direct("a.test", 443), bytes).await, "");
    }
    assert_eq!(rig.say(direct("a.test", 443), first_bytes::hello("b.test", 0, 100)).await, "");
    assert_eq!(
        rig.reasons(),
        [
            "this isn't HTTP or TLS; to allow any protocol, list a.test:443",
            "the request is malformed: its TLS hello can't be read",
            "the TLS hello names b.test, but the connection is to a.test",
        ]
    );
    assert!(rig.gateway.egress().contacted.is_empty());
}

#[tokio::test]
async fn a_head_past_the_limit_is_refused() {
    let rig = closed_rig();
    let head = |length| {
        format!(
            "GET http://a.test/ HTTP/1.1\r\nconnection: close\r\nx: {}\r\n\r\n",
            "y".repeat(length)
        )
    };
    assert!(rig.say(Arrival::Proxy, head(HEAD_BYTES - 100)).await.starts_with("HTTP/1.1 200"));
    assert!(rig.say(Arrival::Proxy, head(2 * HEAD_BYTES)).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_handshake_is_closed_on_time() {
    let rig = closed_rig();
    for (arrival, start) in [(Arrival::Proxy, "GE"), (direct("a.test", 443), "\x16\x03\x01")] {
        let began = tokio::time::Instant::now();
        assert_eq!(rig.say(arrival, start).await, "");
        assert_eq!(began.elapsed().as_secs(), HANDSHAKE_TIME.as_secs());
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_connections_are_refused_for_that_attempt_alone() {
    let (crowded, other) = (closed_rig(), closed_rig());
    let open: Vec<_> = (0..OPEN_CONNECTIONS).map(|_| crowded.connect(Arrival::Proxy)).collect();
    assert!(
        crowded.get("http://a.test/").await.ends_with("over its limit of 512 open connections")
    );
    assert!(other.get("http://a.test/").await.starts_with("HTTP/1.1 200"));
    drop(open);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(crowded.get("http://a.test/").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test(start_paused = true)]
async fn too_many_requests_are_refused() {
    let rig = closed_rig();
    for _ in 0..4 {
        let mut sender = rig.http2("a.test").await;
        for _ in 0..OPEN_REQUESTS / 4 {
            tokio::spawn(sender.send_request(post("https://a.test/hang", "x-a", "", "")));
        }
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(rig.get("http://a.test/").await.ends_with("over its limit of 512 open requests"));
}

#[tokio::test]
async fn the_list_of_requests_is_bounded() {
    let rig = closed_rig();
    let headers = (0..30).map(|n| format!("x-{n}: {}\r\n", "y".repeat(2000))).collect::<String>();
    for _ in 0..300 {
        let head = format!("GET http://b.test/ HTTP/1.1\r\nconnection: close\r\n{headers}\r\n");
        rig.say(Arrival::Proxy, head).await;
    }
    let (omitted, egress) = (rig.gateway.requests().unwrap_err(), rig.gateway.egress());
    assert!((300 - omitted as usize) * 60_000 < RECORDED_REQUEST_BYTES);
    assert_eq!(egress.omitted_requests, Some(omitted));
    assert_eq!(egress.blocked[0].connections, 300);
}

#[tokio::test]
async fn a_full_record_refuses_new_hosts_and_counts_what_it_omits() {
    let rig = closed_rig();
    for n in 0..=RECORDED_HOSTS {
        let answer = rig.get(&format!("http://{n}.a.test/")).await;
        assert_eq!(answer.ends_with("over its limit of 1000 different hosts"), n == RECORDED_HOSTS);
        rig.get(&format!("http://{n}.b.test/")).await;
    }
    assert!(rig.get("http://7.a.test/").await.starts_with("HTTP/1.1 200"), "a known host");
    assert_eq!(rig.send(post("https://a.test/", "x-a", "", "")).await.0, 200, "an automatic host");
    let egress = rig.gateway.egress();
    assert_eq!(
        (egress.contacted.len(), egress.blocked.len()),
        (RECORDED_HOSTS + 1, RECORDED_HOSTS)
    );
    assert_eq!(egress.omitted, Some(2));
}
