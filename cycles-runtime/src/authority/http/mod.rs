//! A Cycles server, reached over HTTP.

mod address;
mod connections;
mod failure;
mod turns;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hyper::Method;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use tokio::time::{Instant, timeout_at};

pub(crate) use address::{ApiKey, BaseUrl};
pub(crate) use connections::Connections;

use self::failure::blame_base_url;
use self::turns::{Priority, Turn};
use super::{Answer, Attempt, Authority, Capabilities, Request, timed_out, wire};
use crate::error::Error;
use crate::protocol::ReplyInfo;
use crate::protocol::trace::Trace;
use crate::telemetry::Timer;
use crate::text::causes;
use crate::time::after;
use crate::transport::Reuse;

/// One tenant's access to the server.
#[derive(Debug)]
pub(crate) struct Http {
    pub(crate) connections: Arc<Connections>,
    pub(crate) key: ApiKey,
}

impl Http {
    fn prepare(&self, request: &Request, trace: Trace) -> Result<hyper::Request<Bytes>, Error> {
        let Connections { base, agent, .. } = &*self.connections;
        let encoded = wire::encode(request)?;
        let url = [base.parsed.as_str().trim_end_matches('/'), &encoded.target].concat();
        let mut builder = hyper::Request::builder().uri(url).header(wire::TRACE_ID, trace.id());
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
        // The header is optional, so a key that a header would alter is sent only in the body.
        if let Some(key) = encoded.idempotency_key
            && key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            builder = builder.header(wire::IDEMPOTENCY_KEY, key);
        }
        if let Some(parent) = trace.traceparent() {
            builder = builder.header("traceparent", parent);
        }
        builder
            .body(encoded.body.unwrap_or_default().into())
            .map_err(|cause| Error::invalid(causes(&cause)).with_source(cause))
    }

    async fn turn(
        &self,
        request: &Request,
        attempt: &mut Attempt,
        deadline: Instant,
    ) -> Result<Option<Turn<'_>>, Error> {
        let priority = match request {
            // Heartbeats have their own concurrency limit, and cannot wait behind a burst of calls.
            Request::Extend(..) => return Ok(None),
            Request::Commit(..) | Request::Release(..) | Request::Event(_) => Priority::Finishing,
            _ if attempt.is_repeat => Priority::Finishing,
            _ => Priority::Starting,
        };
        let turn = self.connections.turns.take(priority, deadline, attempt.timeout);
        attempt.unless_abandoned(turn).await?.map(Some).map_err(|no| no.explain(&self.connections))
    }

    async fn exchange(
        &self,
        request: &Request,
        attempt: &Attempt,
        deadline: Instant,
        turn: Option<Turn<'_>>,
    ) -> Answer {
        let Connections { base, .. } = &*self.connections;
        let (outgoing, sent) = (self.prepare(request, attempt.trace)?, Instant::now());
        let reuse = if attempt.is_repeat { Reuse::Never } else { Reuse::Pooled };
        let transport = self.connections.transport(reuse);
        let reply =
            match timeout_at(deadline, transport.exchange(outgoing)).await {
                Ok(reply) => reply.map_err(|failure| failure.explain(base)),
                Err(_) => Err(timed_out(attempt.timeout)
                    .with_note(&format!("the server is {}", base.written()))),
            };
        let (head, body) = reply.inspect_err(|_| self.connections.retire(&transport))?;
        let round_trip = sent.elapsed();
        if let Some(mut turn) = turn {
            turn.answered_after(round_trip);
        }
        let decode = |body: &[u8]| {
            let info = wire::reply_info(head.status.as_u16(), &head.headers);
            wire::decode(request, ReplyInfo { round_trip, ..info }, body)
        };
        decode(&body).map_err(|error| {
            // Error pages and messages often quote the request's headers.
            let redacted = self.key.redact(&body).and_then(|body| decode(body.as_bytes()).err());
            blame_base_url(redacted.unwrap_or(error), base)
        })
    }
}

impl Authority for Http {
    fn send(&self, request: Request, mut attempt: Attempt) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let deadline = after(Instant::now(), attempt.timeout);
            let turn = self.turn(&request, &mut attempt, deadline).await?;
            // Boxed, so that the future of a request that is only waiting stays small.
            let timer = Timer::start(request.operation());
            timer.stop(Box::pin(self.exchange(&request, &attempt, deadline, turn)).await)
        })
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::SERVER
    }
}
