//! A request's body, on its way from the sandbox.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use super::Body;
use super::tasks::Tasks;

/// How long a client has to see an early answer and stop sending.
const LINGER: Duration = Duration::from_secs(2);

/// In HTTP/2, dropping an unread body resets its stream, and curl before version 8 then loses the
/// answer. So what is left of one is read and thrown away.
pub fn lingering(request: Request<Incoming>, tasks: &Tasks) -> Request<Body> {
    let lingers = request.version() == Version::HTTP_2;
    request.map(|body| {
        let body = body.map_err(io::Error::other).boxed();
        if lingers { Lingering { body, tasks: tasks.clone() }.boxed() } else { body }
    })
}

struct Lingering {
    body: Body,
    tasks: Tasks,
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if self.body.is_end_stream() || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let mut rest = std::mem::take(&mut self.body);
        let drain = async move { while let Some(Ok(_)) = rest.frame().await {} };
        self.tasks.spawn(tokio::time::timeout(LINGER, drain));
    }
}

impl HttpBody for Lingering {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
