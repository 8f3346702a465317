//! Bodies that are watched or rewritten as they stream past.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::Sleep;

use base::secrets::{Replacements, Scrubber};

/// How long a stream must pause before the scrubber lets a few held bytes go.
const PAUSE: Duration = Duration::from_millis(200);

pub type Body = http_body_util::combinators::BoxBody<Bytes, io::Error>;

type Polled = Poll<Option<io::Result<Frame<Bytes>>>>;

/// A body that is already whole.
pub fn full(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// Reports the length of each chunk, and keeps the body's own length known.
pub fn observed(body: Body, count: impl Fn(u64) + Send + Sync + Unpin + 'static) -> Body {
    Observed { body, count }.boxed()
}

struct Observed<F> {
    body: Body,
    count: F,
}

impl<F: Fn(u64) + Unpin> HttpBody for Observed<F> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            (self.count)(frame.data_ref().map_or(0, |data| data.len() as u64));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Applies `replacements` to the data and the trailers, and reports each string that it found.
pub fn replaced(
    body: Body,
    replacements: Arc<Replacements>,
    report: impl Fn(&str) + Send + Sync + Unpin + 'static,
) -> Body {
    let scrubber = Scrubber::new(replacements.clone());
    Replaced { body: Some(body), replacements, scrubber, report, pause: None, trailers: None }
        .boxed()
}

struct Replaced<F> {
    /// `None` once it has ended.
    body: Option<Body>,
    replacements: Arc<Replacements>,
    scrubber: Scrubber,
    report: F,
    pause: Option<Pin<Box<Sleep>>>,
    trailers: Option<HeaderMap>,
}

impl<F: Fn(&str) + Unpin> HttpBody for Replaced<F> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = &mut *self;
        while let Some(body) = &mut this.body {
            let data = match Pin::new(body).poll_frame(cx)? {
                Poll::Ready(frame) => match frame.map(Frame::into_data) {
                    Some(Ok(data)) => this.scrubber.push(data),
                    last => {
                        this.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                        this.body = None;
                        this.scrubber.finish()
                    }
                },
                Poll::Pending if this.scrubber.can_release() => {
                    let pause =
                        this.pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(PAUSE)));
                    std::task::ready!(pause.as_mut().poll(cx));
                    this.scrubber.release()
                }
                Poll::Pending => return Poll::Pending,
            };
            this.pause = None;
            this.scrubber.take_found().for_each(&this.report);
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        let trailers =
            this.trailers.take().map(|trailers| replaced_headers(&trailers, &this.replacements));
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }
}

/// A header whose very name holds a match is dropped.
pub fn replaced_headers(headers: &HeaderMap, replacements: &Replacements) -> HeaderMap {
    let replace = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
        let value = match replacements.apply(value.as_bytes()) {
            Some(changed) => http::HeaderValue::from_bytes(&changed).ok()?,
            None => value.clone(),
        };
        replacements.apply(name.as_ref()).is_none().then(|| (name.clone(), value))
    };
    headers.iter().filter_map(replace).collect()
}
