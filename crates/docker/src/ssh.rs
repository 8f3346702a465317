//! An engine at an `ssh://` address. Each connection is the user's own `ssh`, running
//! `docker system dial-stdio` over there.
//!
//! The client library's transport keeps shared connections that outlive reeval, and trusts a host
//! that it has never seen. These processes end with their stdin, and leave trust to ssh's settings.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use bollard::errors::Error;
use bollard::{BollardRequest, ClientVersion, Docker};
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::process::Command;
use tokio::sync::Semaphore;
use url::{Host, Url};

use base::host_env::HostEnv;
use sandbox::last_lines;

/// By default sshd starts to drop callers once ten are logging in.
const LOGINS_AT_ONCE: usize = 6;

/// Nothing prompts, and a host that falls silent is given up within a minute.
const OPTIONS: [&str; 6] = [
    "-T",
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",
    "-oConnectTimeout=20",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=3",
];

/// A jump host's `ssh` gets none of the options, so its questions go to a program that declines.
const NO_QUESTIONS: [(&str, &str); 2] =
    [("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")];

pub fn connect(
    address: &str,
    env: &HostEnv,
    timeout: u64,
    version: &ClientVersion,
) -> Result<Docker, Error> {
    let pool = Arc::new(Pool {
        arguments: arguments(address).map_err(io::Error::other)?,
        env: env.clone(),
        logins: Semaphore::new(LOGINS_AT_ONCE),
        open: Mutex::default(),
        empty_body: || bollard::body_full(Bytes::new()),
    });
    let send = move |request: BollardRequest| pool.clone().send(request);
    Docker::connect_with_custom_transport(send, Some("http://docker"), timeout, version)
}

fn arguments(address: &str) -> Result<Vec<String>, &'static str> {
    const FORM: &str = "write it as ssh://[user@]host[:port][/path/to/socket]";
    let url = Url::parse(address).ok().filter(|url| url.password().is_none()).ok_or(FORM)?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut arguments = Vec::new();
    if !url.username().is_empty() {
        arguments.extend(["-l".into(), decoded(url.username())]);
    }
    arguments.extend(url.port().map(|port| format!("-p{port}")));
    let host = match url.host().ok_or(FORM)? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    let mut remote = vec!["docker".to_owned()];
    if url.path().len() > 1 {
        remote.push(format!("--host=unix://{}", decoded(url.path())));
    }
    remote.extend(["system".into(), "dial-stdio".into()]);
    arguments.extend(["--".into(), host, shell_words::join(remote)]);
    Ok(arguments)
}

/// Generic because the library does not name the type of its requests' bodies.
struct Pool<B> {
    arguments: Vec<String>,
    env: HostEnv,
    logins: Semaphore,
    open: Mutex<Vec<SendRequest<B>>>,
    empty_body: fn() -> B,
}

impl<B> Pool<B>
where
    B: Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    async fn send(self: Arc<Self>, request: Request<B>) -> Result<Response<Incoming>, Error> {
        let mut connection = self.take().await?;
        let response = connection.send_request(addressed(request)).await?;
        self.open.lock().push(connection);
        Ok(response)
    }

    async fn take(&self) -> io::Result<SendRequest<B>> {
        if let Some(idle) = self.idle() {
            return Ok(idle);
        }
        let _turn = self.logins.acquire().await;
        match self.idle() {
            Some(idle) => Ok(idle),
            None => self.log_in().await,
        }
    }

    fn idle(&self) -> Option<SendRequest<B>> {
        let mut open = self.open.lock();
        open.retain(|connection| !connection.is_closed());
        let index = open.iter().position(SendRequest::is_ready)?;
        Some(open.swap_remove(index))
    }

    /// Returns once the engine has answered, since only then is it known that ssh got through.
    async fn log_in(&self) -> io::Result<SendRequest<B>> {
        let mut ssh = Command::new("ssh");
        ssh.args(OPTIONS)
            .args(&self.arguments)
            .env_clear()
            .envs(self.env.iter())
            .envs(NO_QUESTIONS);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        // Ctrl-C is for the runner, which needs its connections to remove its containers.
        #[cfg(unix)]
        ssh.process_group(0);
        let mut ssh = ssh.spawn().map_err(|error| {
            io::Error::other(format!("cannot run ssh: {error}. Put OpenSSH's client on the PATH."))
        })?;
        let (output, input) = ssh.stdout.take().zip(ssh.stdin.take()).expect("both are piped");
        let answered = async {
            let pipes = TokioIo::new(tokio::io::join(output, input));
            let (mut connection, driver) = http1::handshake(pipes).await?;
            tokio::spawn(driver.with_upgrades());
            let mut ping = Request::new((self.empty_body)());
            *ping.method_mut() = http::Method::HEAD;
            *ping.uri_mut() = http::Uri::from_static("/_ping");
            connection.send_request(addressed(ping)).await?;
            connection.ready().await?;
            Ok::<_, hyper::Error>(connection)
        };
        let answered = answered.await;
        let said =
            async move { ssh.wait_with_output().await.map(|ended| last_lines(&ended.stderr)) };
        match answered {
            Ok(connection) => {
                tokio::spawn(async {
                    if let Some(said) = said.await.ok().filter(|said| !said.is_empty()) {
                        tracing::debug!("ssh: {said}");
                    }
                });
                Ok(connection)
            }
            Err(error) => Err(io::Error::other(explain(&said.await?, &error))),
        }
    }
}

fn addressed<B>(mut request: Request<B>) -> Request<B> {
    if let Some(path) = request.uri().path_and_query().cloned() {
        *request.uri_mut() = path.into();
    }
    request.headers_mut().insert(HOST, HeaderValue::from_static("docker"));
    request
}

fn explain(said: &str, error: &hyper::Error) -> String {
    // The warning about a changed key is a screenful, and its last two lines say it all.
    let lines: Vec<&str> = said.lines().map(str::trim).collect();
    let words = lines[lines.len().saturating_sub(2)..].join(" ");
    let advice = if error.is_parse() {
        "Something other than Docker answered. Stop the login shell from printing."
    } else if words.contains("Host key verification failed") {
        "Check the host's key, and put it in your known_hosts by logging in once with ssh."
    } else if words.contains("Permission denied (") {
        "reeval never asks for a password: use a key, in ssh-agent if it has a passphrase."
    } else {
        "Check that `docker version` works when you run it there with ssh."
    };
    let words = if words.is_empty() { error.to_string() } else { words };
    format!("ssh failed: {}. {advice}", words.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_becomes_arguments_and_never_an_option_or_a_command() {
        const DIAL: &str = "docker system dial-stdio";
        assert_eq!(arguments("ssh://Build").unwrap(), ["--", "Build", DIAL]);
        assert_eq!(
            arguments("ssh://me%40corp@[::1]:2222/").unwrap(),
            ["-l", "me@corp", "-p2222", "--", "::1", DIAL]
        );
        assert_eq!(arguments("ssh://-oProxyCommand=x").unwrap()[..2], ["--", "-oProxyCommand=x"]);
        assert_eq!(
            arguments("ssh://a/run/my%20engine;.sock").unwrap()[2],
            "docker '--host=unix:///run/my engine;.sock' system dial-stdio"
        );
        for wrong in ["ssh://", "ssh://me:password@a", "ssh://a:port"] {
            assert!(arguments(wrong).is_err(), "{wrong}");
        }
    }
}
