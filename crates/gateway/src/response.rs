//! Makes a response readable, then takes every real key out of it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, RANGE, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use hyper::ext::ReasonPhrase;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::body::{replaced, replaced_headers};
use super::headers::items;
use super::{Body, Refusal};
use base::secrets::Replacements;

/// `deflate` is read too, but not asked for: servers disagree on what it means.
const OFFERED_CODINGS: [&str; 3] = ["gzip", "br", "zstd"];
const MAX_CODINGS: usize = 2;
const DECODED_CHUNK: usize = 64 * 1024;

/// Withdraws a request's offer of any compression that the gateway cannot undo.
pub fn ask_for_readable(headers: &mut HeaderMap) {
    let mut offers = items(headers, ACCEPT_ENCODING);
    // A range of a compressed body cannot be decompressed.
    offers
        .retain(|offer| OFFERED_CODINGS.contains(&offer.as_str()) && !headers.contains_key(RANGE));
    let offers = HeaderValue::from_str(&offers.join(", ")).ok().filter(|offers| !offers.is_empty());
    headers.insert(ACCEPT_ENCODING, offers.unwrap_or(HeaderValue::from_static("identity")));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    headers.remove("grpc-accept-encoding");
    headers.remove("connect-accept-encoding");
}

pub fn decompress(response: Response<Body>) -> Result<Response<Body>, Refusal> {
    let (mut head, mut body) = response.into_parts();
    if items(&head.headers, TRANSFER_ENCODING).iter().any(|coding| coding != "chunked") {
        return Err(Refusal::Unreadable("its transfer encoding is unknown"));
    }
    let mut codings = items(&head.headers, CONTENT_ENCODING);
    codings.retain(|coding| coding != "identity");
    if codings.len() > MAX_CODINGS {
        return Err(Refusal::Unreadable("it is compressed too many times"));
    }
    if !codings.is_empty() && !body.is_end_stream() {
        for coding in codings.iter().rev() {
            body = decode(body, coding)?;
        }
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    Ok(Response::from_parts(head, body))
}

fn decode(body: Body, coding: &str) -> Result<Body, Refusal> {
    let was_empty = Arc::new(AtomicBool::new(true));
    let is_empty = was_empty.clone();
    let compressed = StreamReader::new(body.into_data_stream().inspect(move |chunk| {
        is_empty.fetch_and(chunk.as_ref().is_ok_and(|bytes| bytes.is_empty()), Relaxed);
    }));
    let decoder: Pin<Box<dyn AsyncRead + Send + Sync>> = match coding {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(compressed);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "zstd" => {
            let mut decoder = ZstdDecoder::new(compressed);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "deflate" => Box::pin(ZlibDecoder::new(compressed)),
        "br" => Box::pin(BrotliDecoder::new(compressed)),
        _ => return Err(Refusal::Unreadable("its content encoding is unknown")),
    };
    // A decoder takes a body with no bytes for one cut short, but servers send them.
    let decoded = ReaderStream::with_capacity(decoder, DECODED_CHUNK)
        .filter(move |_| std::future::ready(!was_empty.load(Relaxed)));
    Ok(BodyExt::boxed(StreamBody::new(decoded.map_ok(Frame::data))))
}

pub fn scrub(response: Response<Body>, hiding: Arc<Replacements>) -> Response<Body> {
    let (mut head, mut body) = response.into_parts();
    head.extensions.remove::<ReasonPhrase>();
    head.headers = replaced_headers(&head.headers, &hiding);
    if !body.is_end_stream() {
        // A placeholder is not as long as its key, and we cannot know yet whether one will come.
        head.headers.remove(CONTENT_LENGTH);
        body = replaced(body, hiding, |_| {});
    }
    Response::from_parts(head, body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::full;
    use async_compression::tokio::bufread::{GzipEncoder, ZstdEncoder};
    use tokio::io::AsyncReadExt;

    async fn all(mut reader: impl AsyncRead + Unpin) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).await.unwrap();
        bytes
    }

    #[tokio::test]
    async fn a_key_is_found_under_two_codings_and_across_their_members() {
        let mut inner = all(GzipEncoder::new(&b"<real-"[..])).await;
        inner.extend(all(GzipEncoder::new(&b"key>"[..])).await);
        let body = all(ZstdEncoder::new(&inner[..])).await;
        let response = Response::builder().header(CONTENT_ENCODING, "GZIP, zstd").body(full(body));
        let hiding = Replacements::new([("real-key".into(), "placeholder".into())]);
        let (head, body) =
            scrub(decompress(response.unwrap()).unwrap(), hiding.into()).into_parts();
        assert!(head.headers.is_empty());
        assert_eq!(BodyExt::collect(body).await.unwrap().to_bytes(), "<placeholder>");
    }

    #[tokio::test]
    async fn an_empty_body_is_whole_and_a_cut_one_is_not() {
        for coding in ["gzip", "deflate", "br", "zstd"] {
            let decoded = async |body| BodyExt::collect(decode(full(body), coding).unwrap()).await;
            assert_eq!(decoded("").await.unwrap().to_bytes(), "", "{coding}");
            assert!(decoded("\x1f").await.is_err(), "{coding}");
        }
    }

    #[test]
    fn only_codings_that_can_be_undone_are_offered() {
        let offered = |given: &[(&'static str, &'static str)]| {
            let pair =
                |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            let mut headers = given.iter().map(pair).collect();
            ask_for_readable(&mut headers);
            headers[ACCEPT_ENCODING].clone()
        };
        assert_eq!(offered(&[("accept-encoding", "dcb, gzip, *, br")]), "gzip, br");
        assert_eq!(offered(&[("accept-encoding", "gzip"), ("range", "bytes=5-")]), "identity");
        assert_eq!(offered(&[]), "identity");
    }
}
