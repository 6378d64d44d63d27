//! A Cycles server, reached over HTTP.

mod address;
mod transport;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hyper::Method;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use tokio::sync::Semaphore;

pub(crate) use address::{ApiKey, BaseUrl};

use self::transport::{Failure, MAX_REPLY_BYTES, Transport};
use super::{Answer, Attempt, Authority, Reach, Request, timed_out, wire};
use crate::error::{Error, ErrorKind};
use crate::protocol::ReplyInfo;

/// Requests beyond this many wait their turn, so that a burst cannot exhaust descriptors.
const MAX_REQUESTS: usize = 128;
const AGENT: &str = concat!("cycles-runtime/", env!("CARGO_PKG_VERSION"));

/// Connections to one server, shared by all its tenants.
#[derive(Debug)]
pub(crate) struct Connections {
    transport: Transport,
    base: BaseUrl,
    /// A user's own client names itself.
    agent: Option<HeaderValue>,
    turns: Semaphore,
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Connections {
    pub(crate) fn new(
        base: BaseUrl,
        connect_timeout: Duration,
        client: Option<reqwest::Client>,
    ) -> Result<Self, Error> {
        let agent = client.is_none().then_some(HeaderValue::from_static(AGENT));
        let transport = match client {
            Some(client) => Transport::Reqwest(client),
            None => Transport::new(&base, connect_timeout).map_err(|cause| {
                Error::new(
                    ErrorKind::InvalidConfig,
                    format!("server.base_url: {}", causes(&*cause)),
                )
            })?,
        };
        Ok(Self { transport, base, agent, turns: Semaphore::new(MAX_REQUESTS) })
    }

    pub(crate) fn base(&self) -> &BaseUrl {
        &self.base
    }
}

/// One tenant's access to the server.
#[derive(Debug)]
pub(crate) struct Http {
    pub(crate) connections: Arc<Connections>,
    pub(crate) key: ApiKey,
}

impl Http {
    fn prepare(&self, request: &Request, attempt: Attempt) -> Result<hyper::Request<Bytes>, Error> {
        let Connections { base, agent, .. } = &*self.connections;
        let encoded = wire::encode(request)?;
        let url = [base.parsed.as_str().trim_end_matches('/'), &encoded.target].concat();
        let mut builder =
            hyper::Request::builder().uri(url).header(wire::TRACE_ID, attempt.trace.id());
        if encoded.body.is_some() {
            builder = builder
                .method(Method::POST)
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        if let Some(agent) = agent {
            builder = builder.header(USER_AGENT, agent);
        }
        if !matches!(request, Request::Evidence(_) | Request::Jwks) {
            builder = builder.header(wire::API_KEY, &self.key.0);
        }
        // The header is optional, so a key that a header would alter travels in the body alone.
        if let Some(key) = encoded.idempotency_key
            && key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            builder = builder.header(wire::IDEMPOTENCY_KEY, key);
        }
        if let Some(parent) = attempt.trace.traceparent() {
            builder = builder.header("traceparent", parent);
        }
        builder
            .body(encoded.body.unwrap_or_default().into())
            .map_err(|cause| Error::invalid(causes(&cause)))
    }

    fn explain(&self, failure: Failure) -> Error {
        let server = self.connections.base.written();
        match failure {
            Failure::Broken(cause) => Error::new(
                ErrorKind::Unreachable,
                format!("could not reach {server}: {}", causes(&*cause)),
            ),
            Failure::TooLarge => Error::new(
                ErrorKind::UnexpectedReply,
                format!("the reply of {server} is over the limit of {} MiB", MAX_REPLY_BYTES >> 20),
            ),
            Failure::Redirected => Error::new(
                ErrorKind::UnexpectedReply,
                "the client given to `http_client` followed a redirect, taking the API key along; \
                 build it with `redirect(Policy::none())`",
            ),
        }
    }

    async fn exchange(&self, request: &Request, attempt: Attempt) -> Answer {
        let (outgoing, sent) = (self.prepare(request, attempt)?, Instant::now());
        let (head, body) =
            self.connections.transport.exchange(outgoing).await.map_err(|f| self.explain(f))?;
        let decode = |body: &[u8]| {
            let info = wire::reply_info(head.status.as_u16(), &head.headers);
            wire::decode(request, ReplyInfo { round_trip: sent.elapsed(), ..info }, body)
        };
        // Error pages and messages like to quote the request's headers.
        decode(&body).map_err(|error| {
            self.key
                .hidden_in(&body)
                .and_then(|body| decode(body.as_bytes()).err())
                .unwrap_or(error)
        })
    }
}

impl Authority for Http {
    fn send(&self, request: Request, attempt: Attempt) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let in_turn = async {
                // Heartbeats have a bound of their own, and a lease cannot wait for a burst.
                let _turn = match request {
                    Request::Extend(..) => None,
                    _ => self.connections.turns.acquire().await.ok(),
                };
                // Boxed, so that a request which is only waiting stays small.
                Box::pin(self.exchange(&request, attempt)).await
            };
            tokio::time::timeout(attempt.timeout, in_turn).await.unwrap_or_else(|_| {
                let server = self.connections.base.written();
                Err(timed_out(attempt.timeout).with_note(&format!("the server is {server}")))
            })
        })
    }

    fn reach(&self) -> Reach {
        Reach::Network
    }
}
