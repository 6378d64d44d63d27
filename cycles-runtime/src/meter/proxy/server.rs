//! The process's one listener: its connections, their limits, and the tokens that it admits.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{AbortHandle, JoinSet};

use super::error_reply::{ErrorReply, ErrorShape};
use super::forward::Forwarder;
use super::relay::Relay;
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::random::random;
use crate::sync::lock;

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 16_384;
const BACKLOG: u32 = 4_096;
/// The limit for a request's head, and for reply data buffered for a slow client.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// The time allowed for a request's head to arrive. It also closes idle connections.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a refused client may keep sending.
const LINGER: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

static SERVER: OnceLock<Server> = OnceLock::new();

/// The secret in a proxy's URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Token(String);

impl Token {
    /// The token is long enough that a warning replaces it with `*` in a path.
    pub(super) fn new() -> Self {
        Self(const_hex::encode(random::<[u8; 20]>()))
    }
}

impl Borrow<str> for Token {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

type Forwarders = Arc<Mutex<HashMap<Token, Arc<Forwarder>>>>;

pub(super) struct Server {
    address: SocketAddr,
    forwarders: Forwarders,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    accepting: AbortHandle,
    /// A dedicated thread, so that reading a large request does not delay a heartbeat.
    _executor: Executor,
}

impl Server {
    pub(super) fn running() -> Option<&'static Self> {
        SERVER.get()
    }

    /// Starts the server on first use. After a failure, the next call tries again.
    pub(super) fn shared() -> Result<&'static Self, Error> {
        static STARTING: Mutex<()> = Mutex::new(());
        let _only_one = lock(&STARTING);
        if let Some(server) = SERVER.get() {
            return Ok(server);
        }
        let started = Self::start()?;
        Ok(SERVER.get_or_init(|| started))
    }

    fn start() -> Result<Self, Error> {
        let executor = Executor::dedicated()?;
        let (listener, address) = executor.enter(listen).map_err(|cause| {
            Error::caused(ErrorKind::InternalError, "the proxy cannot open a loopback port", cause)
        })?;
        let forwarders = Forwarders::default();
        let accepting = executor.spawn_abortable(accept(listener, Arc::clone(&forwarders)));
        Ok(Self { address, forwarders, accepting, _executor: executor })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn open(&self, token: Token, forwarder: Arc<Forwarder>) {
        lock(&self.forwarders).insert(token, forwarder);
    }

    pub(super) fn close(&self, token: &Token) -> Option<Arc<Forwarder>> {
        lock(&self.forwarders).remove(token)
    }

    #[cfg(feature = "cli")]
    pub(super) fn stop(&self) {
        self.accepting.abort();
    }
}

fn listen() -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

async fn accept(listener: TcpListener, forwarders: Forwarders) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        // The likely cause of a failure is that the process has no file descriptor left.
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        stream.set_nodelay(true).unwrap_or_default();
        connections.spawn(serve(stream, Arc::clone(&forwarders)));
    }
}

async fn serve(mut stream: impl AsyncRead + AsyncWrite + Unpin, forwarders: Forwarders) {
    let service = service_fn(|request| Box::pin(answer(request, &forwarders)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(&mut stream), service);
    if connection.await.is_ok() {
        // Closing with a body unread resets the connection, and the client never sees its refusal.
        let mut nowhere = tokio::io::sink();
        let discard = Box::pin(tokio::io::copy(&mut stream, &mut nowhere));
        drop(tokio::time::timeout(LINGER, discard).await);
    }
}

/// Splits a path into its first segment, and the rest from the slash on.
fn split_token(path: &str) -> (&str, &str) {
    let path = path.strip_prefix('/').unwrap_or(path);
    path.split_at(path.find('/').unwrap_or(path.len()))
}

async fn answer(
    request: Request<Incoming>,
    forwarders: &Forwarders,
) -> Result<Response<Relay>, Infallible> {
    let uri = request.uri().clone();
    let (token, path) = split_token(uri.path());
    let forwarder = lock(forwarders).get(token).cloned();
    let Some(forwarder) = forwarder else {
        let message = "the Cycles proxy does not know this URL; keep all of the base URL that it \
                       gave, and keep the `Proxy` until its last request has begun";
        let shape = ErrorShape::of(path, request.headers(), None);
        return Ok(ErrorReply::rejection(StatusCode::NOT_FOUND, message).in_shape(shape));
    };
    Ok(forwarder.answer(request, path).await)
}

#[cfg(test)]
mod tests;
