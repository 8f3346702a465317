//! What one attempt may ask of the gateway. `docs/egress.md` states the same figures.

use std::time::Duration;

/// The head of a request, or a TLS hello.
pub const HEAD_BYTES: usize = 64 * 1024;
/// The head of a response. Browsers take as much, so hosts may send it.
pub const RESPONSE_HEAD_BYTES: u32 = 256 * 1024;
pub const RESPONSE_HEADERS: usize = 500;
/// For a client's first message, for each TLS handshake, and for reaching a host.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// Between requests on a kept-alive connection.
pub const IDLE_TIME: Duration = Duration::from_secs(300);
pub const OPEN_CONNECTIONS: usize = 512;
/// HTTP/2 carries many requests on one connection, and each may need a socket upstream.
pub const OPEN_REQUESTS: usize = 512;
/// Look-ups block a thread each, of a pool that every attempt shares. Further ones wait.
pub const OPEN_LOOKUPS: usize = 16;
/// For each list of the record.
pub const RECORDED_HOSTS: usize = 1000;
pub const RECORDED_REQUESTS: usize = 10_000;
pub const RECORDED_REQUEST_BYTES: usize = 16 * 1024 * 1024;
/// Lines of `-v` and of the debug files. The record's totals go on counting after it.
pub const LOGGED_EXCHANGES: usize = 100_000;
/// Of a URL, header value or other text that the sandbox chose.
pub const RECORDED_TEXT_BYTES: usize = 2048;
