//! Relays a reply's body to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};

use super::forward::Forwarder;

/// Forwards each chunk as it arrives, but ends the body only after the reply has been settled.
pub(super) struct Relay {
    inner: reqwest::Body,
    /// The chunk that completes a declared length is delayed, since the client treats it as the
    /// end.
    last_chunk: Option<Frame<Bytes>>,
    error: Option<reqwest::Error>,
    /// Dropped last, after the charge has been submitted.
    _forwarder: Option<Arc<Forwarder>>,
}

impl Relay {
    pub(super) fn new(inner: impl Into<reqwest::Body>) -> Self {
        Self { inner: inner.into(), last_chunk: None, error: None, _forwarder: None }
    }

    pub(super) fn keeping(self, forwarder: Arc<Forwarder>) -> Self {
        Self { _forwarder: Some(forwarder), ..self }
    }
}

pub(super) fn has_nothing_left(body: &reqwest::Body) -> bool {
    body.size_hint().exact() == Some(0)
}

impl Body for Relay {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if let Some(error) = this.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        loop {
            match ready!(Pin::new(&mut this.inner).poll_frame(cx)) {
                Some(Ok(frame)) if has_nothing_left(&this.inner) => this.last_chunk = Some(frame),
                Some(Ok(frame)) => return Poll::Ready(Some(Ok(frame))),
                None => return Poll::Ready(this.last_chunk.take().map(Ok)),
                Some(Err(error)) => {
                    // On an error hyper discards unwritten chunks, so let it write them first.
                    this.error = Some(error);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures_util::stream;
    use http_body_util::StreamBody;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_chunk_reaches_the_client_though_an_error_comes_with_it() {
        let service = service_fn(async |_| {
            let frames = [Ok(Frame::data(Bytes::from("paid"))), Err(io::Error::other("cut"))];
            let body = reqwest::Body::wrap(StreamBody::new(stream::iter(frames)));
            io::Result::Ok(hyper::Response::new(Relay::new(body)))
        });
        let (mut client, server) = tokio::io::duplex(1 << 10);
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        http1::Builder::new().serve_connection(TokioIo::new(server), service).await.unwrap_err();

        let mut reply = String::new();
        client.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("paid\r\n"), "{reply}");
    }
}
