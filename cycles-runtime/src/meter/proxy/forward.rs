//! Forwards one request from the client through the meter to the upstream, and relays the reply.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, Version};
use reqwest::Url;
use tower_http::timeout::TimeoutBody;
use tracing::{Instrument, Span};

use super::error_reply::{ErrorReply, ErrorShape};
use super::headers;
use super::relay::{Relay, has_nothing_left};
use super::upstream::{Destination, Upstream};
use crate::call::Topic;
use crate::client::Client;
use crate::error::Error;
use crate::in_flight::Reading;
use crate::meter::body::gather;
use crate::meter::target::Target;
use crate::meter::traffic::{Traffic, Verb};
use crate::meter::{Meter, api};
use crate::text::causes;

/// The longest wait for the next part of a request's body.
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// Handles the requests for one token.
pub(super) struct Forwarder {
    /// A meter bound to the caller who pays.
    meter: Meter,
    /// The caller's span, which becomes the parent of each request's span.
    span: Span,
    upstream: Upstream,
    /// Set when the proxy is dropped, and released when its last request ends.
    awaited_by_flush: OnceLock<Reading>,
}

/// Converts an incoming request to the type that the meter takes.
fn incoming(head: Parts, url: Url, body: Incoming) -> reqwest::Request {
    let mut request = reqwest::Request::new(head.method, url);
    *request.headers_mut() = head.headers;
    headers::remove_hop_by_hop(request.headers_mut());
    request.headers_mut().remove(HOST);
    if !body.is_end_stream() {
        *request.body_mut() = Some(reqwest::Body::wrap(TimeoutBody::new(BODY_TIMEOUT, body)));
    }
    request
}

async fn relay(reply: reqwest::Response) -> Response<Relay> {
    let (mut head, mut body) = Response::from(reply).into_parts();
    headers::remove_hop_by_hop(&mut head.headers);
    head.version = Version::HTTP_11;
    if has_nothing_left(&body) {
        // The client waits only for the head, so the reply is settled before the head is sent.
        body.frame().await;
    }
    Response::from_parts(head, Relay::new(body))
}

impl Forwarder {
    /// The context that is current at this call pays, unless the meter is already bound.
    pub(super) fn new(meter: &Meter, upstream: Upstream) -> Self {
        let meter = Meter { caller: Some(meter.caller()), ..meter.clone() };
        Self { meter, span: Span::current(), upstream, awaited_by_flush: OnceLock::new() }
    }

    /// Makes a flush wait for open requests. A client may finish with a reply, and its program may
    /// be about to exit, before the proxy notices.
    pub(super) fn have_flush_wait_for_requests(self: Arc<Self>) {
        if Arc::strong_count(&self) > 1
            && let Ok(client) = Client::of(&self.meter.caller())
        {
            self.awaited_by_flush
                .get_or_init(|| client.0.core.engine.settler.tracker.begin_reading());
        }
    }

    /// `path` is what follows the token.
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        path: &str,
    ) -> Response<Relay> {
        let (head, body) = request.into_parts();
        let destination = self.upstream.locate(path, head.uri.query());
        let provider = destination.as_ref().and_then(|it| self.provider_of_route(&it.url));
        let shape = ErrorShape::of(path, &head.headers, provider);
        match self.forward(head, body, destination).instrument(self.span.clone()).await {
            Ok(reply) => relay(reply).await.map(|body| body.keeping(self)),
            Err(error) => {
                if let Some(event) = error.event() {
                    self.meter.watcher.notify(event);
                }
                error.in_shape(shape)
            }
        }
    }

    fn provider_of_route(&self, url: &Url) -> Option<&'static str> {
        if self.meter.routes.is_empty() {
            return None;
        }
        match Traffic::of(Verb::Post, &Target::of(url), &self.meter.routes, &self.meter.caller()) {
            Traffic::Model(format, _) => Some(format.provider()),
            _ => None,
        }
    }

    fn refuse(&self, error: Error) -> ErrorReply {
        ErrorReply::refusal(&self.meter.refuse(&self.meter.caller(), error))
    }

    async fn forward(
        &self,
        head: Parts,
        body: Incoming,
        destination: Option<Destination>,
    ) -> Result<reqwest::Response, ErrorReply> {
        if headers::is_from_a_web_page(&head.headers) {
            let message = "the Cycles proxy rejects requests that have an Origin header or come from a web page";
            return Err(ErrorReply::rejection(StatusCode::FORBIDDEN, message));
        }
        let Some(Destination { uri, url }) = destination else {
            let message = "the Cycles proxy accepts only paths under its base URL";
            return Err(ErrorReply::rejection(StatusCode::FORBIDDEN, message));
        };
        if headers::asks_for_upgrade(&head.headers) {
            let message =
                "the Cycles proxy cannot meter a WebSocket or any other upgrade; use HTTP";
            return Err(ErrorReply::rejection(StatusCode::UPGRADE_REQUIRED, message));
        }
        if headers::is_signed(&head) {
            return Err(self.refuse(Error::invalid(
                "the request has a signature, such as AWS SigV4, which the Cycles proxy would break \
                 by changing its host and path; use an API key or a bearer token",
            )));
        }
        let mut request = incoming(head, url.clone(), body);
        let may_be_for_a_model =
            Verb::of(&request) == Verb::Post && api::format_at(&Target::of(&url).path).is_some();
        // At a path that other services also use, the meter reads only an in-memory body.
        if may_be_for_a_model {
            gather(&mut request).await.map_err(|error| self.refuse(error))?;
        }
        let send = |request| self.upstream.send(request, uri);
        let outcome = self.meter.send(request, send, |error| error.failure).await;
        let reply = outcome.map_err(|refusal| ErrorReply::refusal(&refusal))?.map_err(|error| {
            let (origin, cause) = (self.upstream.origin(), causes(&*error.cause));
            ErrorReply::bad_gateway(format!("the Cycles proxy got no reply from {origin}: {cause}"))
        })?;
        if may_be_for_a_model && reply.status().is_redirection() {
            self.warn_of_redirect(&url);
        }
        Ok(reply)
    }

    fn warn_of_redirect(&self, url: &Url) {
        let Ok(client) = Client::of(&self.meter.caller()) else { return };
        let route = Target::of(url).route_name();
        client.0.core.engine.notice_once(Topic::Redirect, &route, || {
            format!(
                "{route} answered the proxy with a redirect, and a client that follows it goes \
                 around the meter; make the redirect's destination the upstream"
            )
        });
    }
}
