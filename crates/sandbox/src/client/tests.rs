//! The client against a scripted guest, which can split its bytes anywhere or break the protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use proptest::prelude::*;
use reeval_guest::channel::{Acceptor, Reader, Writer};
use reeval_guest::framing::{self, UNLIMITED};
use reeval_guest::protocol::{Booted, Finished, OUTPUT_LIMIT, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;
use base::errors::InfraCause;
use gateway::Network;

const WIDE: usize = 1 << 20;

#[derive(Clone, Default)]
struct Teardowns(Arc<AtomicUsize>);

#[async_trait]
impl Driver for Teardowns {
    async fn last_words(&self) -> Option<String> {
        Some("exit 9".into())
    }

    async fn teardown(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Teardowns {
    fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// Time is paused, so a wait that only a timeout can end takes none.
fn block_on<T>(test: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(test)
}

async fn connect(stream: DuplexStream) -> (Result<Sandbox, InfraError>, Teardowns) {
    let teardowns = Teardowns::default();
    let launched = Launched {
        stream: Box::new(stream),
        place: Place::Fake { folder: "/sandbox".into() },
        agent_dir: String::new(),
        driver: Box::new(teardowns.clone()),
    };
    let gateway = Gateway::new(Network::new(&Default::default()), Default::default());
    (Sandbox::connect(launched, gateway).await, teardowns)
}

async fn boot(stream: &mut DuplexStream) {
    let _: Boot = framing::receive(stream, UNLIMITED).await.unwrap();
    stream.write_all(&framing::encode(&Booted::Ready(Ready::default())).unwrap()).await.unwrap();
}

/// A guest whose stream passes at most `width` bytes at a time. Its commands print their input to
/// standard output and its reverse to standard error, but for the few with names of their own.
fn guest(width: usize) -> DuplexStream {
    let (host, mut stream) = duplex(width);
    tokio::spawn(async move {
        boot(&mut stream).await;
        // Both ends of HTTP/2 write before they read, which a pipe of one byte cannot hold.
        let (inner, outer) = duplex(WIDE);
        let ((mut from_host, mut to_host), (mut from_guest, mut to_guest)) =
            (tokio::io::split(stream), tokio::io::split(outer));
        tokio::spawn(async move { tokio::io::copy(&mut from_host, &mut to_guest).await });
        tokio::spawn(async move { tokio::io::copy(&mut from_guest, &mut to_host).await });
        let mut acceptor = Acceptor::handshake(inner).await.unwrap();
        while let Some((reader, writer)) = acceptor.accept().await {
            tokio::spawn(answer(reader, writer));
        }
    });
    host
}

async fn answer(mut reader: Reader, mut writer: Writer) -> std::io::Result<()> {
    let Request::Exec(program) = framing::receive(&mut reader, UNLIMITED).await? else {
        writer.send_message(&Reply::Ok(())).await?;
        return writer.shutdown().await;
    };
    let mut input = Vec::new();
    reader.read_to_end(&mut input).await?;
    let (stdout_length, stderr_length) = (input.len(), input.len());
    let finished =
        Finished { exit_code: 3, timed_out: false, truncated: false, stdout_length, stderr_length };
    match &*program.argv[2] {
        "hang" => std::future::pending().await,
        "raw" => writer.send(input.into()).await?,
        "boast" => {
            let finished = Finished { stdout_length: OUTPUT_LIMIT + 1, ..finished };
            writer.send_message(&Reply::Ok(finished)).await?;
        }
        _ => {
            writer.send_message(&Reply::Ok(finished)).await?;
            writer.write_all(&input).await?;
            writer.send(input.into_iter().rev().collect()).await?;
        }
    }
    writer.shutdown().await
}

fn command(line: &str, input: &[u8]) -> Command {
    Command { stdin: Some(Bytes::copy_from_slice(input)), ..Command::shell(line) }
}

async fn echoes_exactly(sandbox: &Sandbox, input: &[u8]) -> bool {
    let output = sandbox.exec(command("echo", input)).await.unwrap();
    output.exit_code == 3 && output.stdout == input && output.stderr.iter().eq(input.iter().rev())
}

#[test]
fn half_a_megabyte_survives_frames_split_at_odd_places() {
    let input: Vec<u8> = (0..512u32 << 10).map(|n| (n % 251) as u8).collect();
    for width in [61, 4099, WIDE] {
        block_on(async {
            let sandbox = connect(guest(width)).await.0.unwrap();
            assert!(echoes_exactly(&sandbox, &input).await, "{width} bytes at a time");
        });
    }
}

#[test]
fn a_destroyed_sandbox_is_not_lost_and_is_torn_down_once() {
    block_on(async {
        let (sandbox, teardowns) = connect(guest(WIDE)).await;
        let sandbox = sandbox.unwrap();
        sandbox.destroy().await;
        sandbox.destroy().await;
        assert_eq!(teardowns.count(), 1);
        assert!(sandbox.lost().now_or_never().is_none());
        let late = sandbox.exec(Command::shell("echo")).await.unwrap_err();
        assert_eq!(late, InfraError::permanent("the sandbox has been shut down"));
    });
}

#[test]
fn a_dropped_sandbox_is_torn_down() {
    block_on(async {
        let (sandbox, teardowns) = connect(guest(WIDE)).await;
        drop(sandbox);
        tokio::time::sleep(Duration::from_millis(1)).await;
        assert_eq!(teardowns.count(), 1);
    });
}

#[test]
fn a_stream_that_ends_cleanly_without_a_goodbye_is_lost() {
    block_on(async {
        let (host, mut stream) = duplex(WIDE);
        tokio::spawn(async move {
            boot(&mut stream).await;
            Acceptor::handshake(stream).await.unwrap().accept().await;
        });
        let sandbox = connect(host).await.0.unwrap();
        let error = sandbox.exec(Command::shell("echo")).await.unwrap_err();
        assert_eq!(error.cause, InfraCause::Transient { retry_after: None });
        assert!(error.message.starts_with("the sandbox was lost: "), "{error}");
        assert!(error.message.ends_with("(exit 9)"), "{error}");
        assert_eq!(sandbox.lost().await, error);
    });
}

#[test]
fn a_guest_that_announces_too_much_or_stops_answering_is_given_up() {
    for (line, cause) in [("boast", "at most 16777216 belong"), ("hang", "stopped answering")] {
        block_on(async {
            let sandbox = connect(guest(WIDE)).await.0.unwrap();
            let timed = Command { timeout: Some(Duration::from_secs(1)), ..Command::shell(line) };
            let error = sandbox.exec(timed).await.unwrap_err();
            assert!(error.message.contains(cause), "{error}");
            assert_eq!(sandbox.lost().await, error);
        });
    }
}

#[derive(Debug, Clone, Copy)]
enum Layer {
    Boot,
    Frames,
    Channel,
}

/// Sends `garbage` in place of one layer of the protocol, and then stays silent.
fn hostile_guest(layer: Layer, garbage: Vec<u8>) -> DuplexStream {
    if let Layer::Channel = layer {
        return guest(WIDE);
    }
    let (host, mut stream) = duplex(WIDE);
    tokio::spawn(async move {
        if let Layer::Frames = layer {
            boot(&mut stream).await;
        }
        stream.write_all(&garbage).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    });
    host
}

/// Mostly small numbers, which make lengths and frame types that a reader will act on.
fn garbage() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![3 => Just(0), 2 => 0..10u8, 1 => any::<u8>()], 0..64)
}

proptest! {
    #[test]
    fn output_is_exact_with_the_stream_split_at_every_byte(
        input in prop::collection::vec(any::<u8>(), 0..300),
        width in prop_oneof![Just(1), 2..20usize],
    ) {
        let exact = block_on(async {
            echoes_exactly(&connect(guest(width)).await.0.unwrap(), &input).await
        });
        prop_assert!(exact);
    }

    #[test]
    fn garbage_ends_its_own_sandbox_and_no_other(
        garbage in garbage(),
        layer in prop::sample::select(vec![Layer::Boot, Layer::Frames, Layer::Channel]),
    ) {
        block_on(async {
            let bystander = connect(guest(WIDE)).await.0.unwrap();
            let (hostile, teardowns) = connect(hostile_guest(layer, garbage.clone())).await;
            let error = match hostile {
                Err(error) => error,
                Ok(sandbox) => {
                    let timeout = Some(Duration::from_secs(1));
                    let outcome = sandbox.exec(Command { timeout, ..command("raw", &garbage) }).await;
                    sandbox.destroy().await;
                    outcome.unwrap_err()
                }
            };
            assert!(error.message.starts_with("the sandbox was lost: "), "{error}");
            assert_eq!(teardowns.count(), 1);
            assert!(echoes_exactly(&bystander, b"still here").await);
        });
    }
}
