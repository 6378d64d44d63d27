//! Tracks connections, to find out whether a request that got no reply ever reached the server.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::MapOk;
use hyper::Uri;
use hyper::http::Extensions;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower_service::Service;

use crate::sync::lock;

/// If a connection closes within this time of a request, the server may have closed it before the
/// request arrived.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);

/// Why the server cannot have acted on a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undelivered {
    /// The server closed an idle connection just as the request was sent on it.
    StaleConnection,
    /// The server closed the connection before the whole request was written.
    CutShort,
}

#[derive(Debug, Default)]
struct History {
    has_been_read: bool,
    /// The time of the last write, or `None` if something has been read since.
    last_write: Option<Instant>,
    /// The last write or flush did not accept all of its data.
    has_unwritten: bool,
    write_has_failed: bool,
}

type SharedHistory = Arc<Mutex<History>>;

impl Undelivered {
    #[cfg_attr(not(feature = "proxy"), expect(dead_code))]
    pub(crate) fn of(error: &hyper_util::client::legacy::Error) -> Option<Self> {
        let mut extras = Extensions::new();
        error.connect_info()?.get_extras(&mut extras);
        let history = lock(extras.get::<SharedHistory>()?);
        let closed_at_once = history.last_write.is_some_and(|at| at.elapsed() < MAX_ROUND_TRIP);
        if history.has_been_read && closed_at_once {
            Some(Self::StaleConnection)
        } else {
            (history.has_unwritten || history.write_has_failed).then_some(Self::CutShort)
        }
    }
}

/// A connector whose connections each record a `History`.
#[derive(Clone, Debug)]
pub(crate) struct Tracking<C>(pub(super) C);

impl<C: Service<Uri, Response: Connection>> Service<Uri> for Tracking<C> {
    type Response = TokioIo<Tracked<C::Response>>;
    type Error = C::Error;
    type Future = MapOk<C::Future, fn(C::Response) -> Self::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        self.0.call(uri).map_ok(|stream| {
            TokioIo::new(Tracked { stream: TokioIo::new(stream), history: Arc::default() })
        })
    }
}

pub(crate) struct Tracked<T> {
    stream: TokioIo<T>,
    history: SharedHistory,
}

impl<T> Tracked<T> {
    /// Records the result of a write or flush.
    ///
    /// A server may refuse a request after reading only its head, and close the connection. hyper
    /// would stop at the failed write and never read that reply, so the write is reported as
    /// `done`.
    fn after_write<Done: PartialEq>(
        &self,
        polled: Poll<io::Result<Done>>,
        done: Done,
    ) -> Poll<io::Result<Done>> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        let mut history = lock(&self.history);
        history.has_unwritten = !matches!(&polled, Poll::Ready(Ok(taken)) if *taken == done);
        Poll::Ready(match ready!(polled) {
            Err(error)
                if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset) =>
            {
                history.write_has_failed = true;
                Ok(done)
            }
            outcome => outcome,
        })
    }
}

impl<T: Connection> Connection for Tracked<T> {
    fn connected(&self) -> Connected {
        self.stream.inner().connected().extra(Arc::clone(&self.history))
    }
}

impl<T: Read + Unpin> AsyncRead for Tracked<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if buffer.filled().len() > before {
            let mut history = lock(&self.history);
            (history.has_been_read, history.last_write) = (true, None);
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Write + Unpin> AsyncWrite for Tracked<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = parts.iter().map(|part| part.len()).sum();
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        lock(&self.history).last_write = Some(Instant::now());
        self.after_write(polled, length)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.after_write(polled, ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
