//! The kit's ledger as a Cycles server on a loopback port.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AsHeaderName, HeaderName};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{AbortHandle, JoinSet};

use super::Received;
use super::fault::Raw;
use super::interceptor::{Interceptor, error_json};
use crate::authority::{Attempt, Body, Request, wire};
use crate::client::ClientBuilder;
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::protocol::trace::Trace;
use crate::random::unique;

const MAX_REQUEST_BYTES: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Serves a kit's ledger over HTTP until it is dropped. It accepts any API key, for any tenant.
#[derive(Debug)]
pub struct LoopbackServer {
    url: String,
    builder: ClientBuilder,
    shared: Arc<Shared>,
    task: AbortHandle,
}

#[derive(Debug, Default)]
struct Shared {
    connections: AtomicUsize,
    /// Needed because the server's task ends slightly later, on another thread.
    is_dropped: AtomicBool,
}

impl LoopbackServer {
    pub(super) fn start(
        interceptor: Arc<Interceptor>,
        builder: ClientBuilder,
    ) -> std::io::Result<Self> {
        // Not the test's own runtime, which may be paused, or blocked on a child process.
        let executor = Executor::shared().map_err(std::io::Error::other)?;
        let listener = executor.enter(|| {
            let socket = TcpSocket::new_v4()?;
            socket.bind((std::net::Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(1024)
        })?;
        let url = format!("http://{}", listener.local_addr()?);
        let shared = Arc::default();
        let task = executor.spawn_abortable(accept(listener, interceptor, Arc::clone(&shared)));
        Ok(Self { url, builder, shared, task })
    }

    /// Returns the base URL, for a client in any language.
    #[must_use]
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns a builder with the kit's settings, pointed at this server, with the journal off.
    pub fn client_builder(&self) -> ClientBuilder {
        self.builder.clone().base_url(&self.url).api_key("loopback-test-key").journal_enabled(false)
    }

    /// Returns the number of connections accepted so far.
    #[must_use]
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }
}

impl Drop for LoopbackServer {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::SeqCst);
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, interceptor: Arc<Interceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        shared.connections.fetch_add(1, Ordering::SeqCst);
        socket.set_nodelay(true).unwrap_or_default();
        let (interceptor, shared) = (Arc::clone(&interceptor), Arc::clone(&shared));
        let service = service_fn(move |request| {
            respond(
                (!shared.is_dropped.load(Ordering::SeqCst)).then(|| Arc::clone(&interceptor)),
                request,
            )
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

fn header(head: &Parts, name: impl AsHeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}

fn trace(head: &Parts) -> Trace {
    let parent = header(head, "traceparent").and_then(Trace::from_traceparent);
    let flat = || Trace::from_id(header(head, wire::TRACE_ID)?);
    parent.or_else(flat).unwrap_or_else(Trace::fresh)
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Result<Arc<T>, Error> {
    serde_json::from_slice(body).map_err(|cause| Error::invalid(cause.to_string()))
}

fn query<T: DeserializeOwned>(head: &Parts) -> Result<Arc<T>, Error> {
    let query = head.uri.query().unwrap_or_default();
    serde_urlencoded::from_str(query).map_err(|cause| Error::invalid(cause.to_string()))
}

fn route(head: &Parts, body: &[u8]) -> Result<Request, Error> {
    let text = |id| percent_encoding::percent_decode_str(id).decode_utf8_lossy();
    // Whatever comes before the version is the base URL's own path.
    let path = head.uri.path().split_once("/v1/").map_or("", |(_, path)| path);
    let segments: Vec<&str> = path.split('/').collect();
    Ok(match (&head.method, &segments[..]) {
        (&Method::GET, ["evidence", id]) => return Ok(Request::Evidence(text(id).into())),
        (&Method::GET, [".well-known", "cycles-jwks.json"]) => return Ok(Request::Jwks),
        _ if header(head, wire::API_KEY).is_none() => {
            return Err(Error::new(ErrorKind::Unauthorized, "the API key is missing"));
        }
        (&Method::POST, ["decide"]) => Request::Decide(json(body)?),
        (&Method::POST, ["reservations"]) => Request::Reserve(json(body)?),
        (&Method::POST, ["events"]) => Request::Event(Body::Typed(json(body)?)),
        (&Method::POST, ["reservations", id, "commit"]) => {
            Request::Commit(text(id).into(), Body::Typed(json(body)?))
        }
        (&Method::POST, ["reservations", id, "release"]) => {
            Request::Release(text(id).into(), json(body)?)
        }
        (&Method::POST, ["reservations", id, "extend"]) => {
            Request::Extend(text(id).into(), json(body)?)
        }
        (&Method::GET, ["reservations", id]) => Request::Get(text(id).into()),
        (&Method::GET, ["reservations"]) => Request::List(query(head)?),
        (&Method::GET, ["balances"]) => Request::Balances(query(head)?),
        _ => return Err(Error::new(ErrorKind::NotFound, "there is no such operation")),
    })
}

fn read(head: &Parts, body: &[u8]) -> Result<(Request, Received), Error> {
    let request = route(head, body)?;
    let mut received = Received::new(&request, head.uri.to_string(), body);
    let named = |name: &HeaderName| Some((name.to_string(), header(head, name.as_str())?.into()));
    received.headers = head.headers.keys().filter_map(named).collect();
    if header(head, wire::IDEMPOTENCY_KEY)
        .is_some_and(|key| received.body["idempotency_key"] != key)
    {
        return Err(Error::invalid("the idempotency keys of the header and the body differ"));
    }
    Ok((request, received))
}

/// An error here closes the connection without a reply.
async fn respond(
    interceptor: Option<Arc<Interceptor>>,
    request: hyper::Request<Incoming>,
) -> Result<hyper::Response<Full<Bytes>>, &'static str> {
    let interceptor = interceptor.ok_or("the server was dropped")?;
    let (head, body) = request.into_parts();
    let trace = trace(&head);
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
    let body = body.map_err(|cause| Error::invalid(cause.to_string()));
    let raw = match body.and_then(|body| read(&head, &body.to_bytes())) {
        Err(error) => Raw::json(error_json(&error, trace)),
        Ok((request, received)) => {
            let intercepted = interceptor.receive(request, Attempt::new(trace, TIMEOUT), received);
            // In a task of its own, so that the ledger still acts if the client hangs up.
            let played = tokio::spawn(async move { interceptor.play(intercepted).await }).await;
            played.ok().flatten().ok_or("the script broke the connection")?.raw
        }
    };
    let mut response = hyper::Response::new(());
    *response.status_mut() = StatusCode::from_u16(raw.status).map_err(|_| "no such status")?;
    *response.headers_mut() = raw.header_map();
    for (name, value) in [(wire::REQUEST_ID, unique()), (wire::TRACE_ID, trace.id())] {
        let value = value.parse().map_err(|_| "not a header")?;
        response.headers_mut().entry(name).or_insert(value);
    }
    Ok(response.map(|()| raw.body.into()))
}
