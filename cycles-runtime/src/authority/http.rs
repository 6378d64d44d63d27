//! A Cycles server, reached over HTTP.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Url, redirect};
use tokio::sync::Semaphore;

use super::{Answer, Attempt, Authority, Reach, Request, timed_out, wire};
use crate::error::{Error, ErrorKind};

const MAX_REPLY_BYTES: usize = 4 << 20;
/// Requests beyond this many wait their turn, so that a burst cannot exhaust descriptors.
const MAX_REQUESTS: usize = 128;

/// Never shown, also not by `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ApiKey(HeaderValue);

impl ApiKey {
    pub(crate) fn new(key: &str) -> Result<Self, &'static str> {
        let key = key.trim();
        match HeaderValue::from_str(key) {
            _ if key.is_empty() => Err("the key is empty"),
            Ok(mut header) if key.is_ascii() => {
                header.set_sensitive(true);
                Ok(Self(header))
            }
            _ => Err("the key has a character that an HTTP header cannot carry"),
        }
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BaseUrl {
    written: String,
    parsed: Url,
}

impl BaseUrl {
    /// The problem never quotes the URL, which may hold a password.
    pub(crate) fn new(text: &str) -> Result<Self, &'static str> {
        let written = text.trim();
        let parsed =
            Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.ok_or("write a whole URL, starting with https:// or http://")?;
        if !parsed.username().is_empty() || parsed.password().is_some() {
            return Err("the URL must not hold a user or password; the key goes in CYCLES_API_KEY");
        }
        if parsed.query().is_some() || parsed.fragment().is_some() {
            return Err("the URL must end with its path, without `?` or `#`");
        }
        Ok(Self { written: written.to_owned(), parsed })
    }

    /// As configured, trailing slash and all, which is how the SDKs' journals name a server.
    pub(crate) fn written(&self) -> &str {
        &self.written
    }
}

/// Connections to one server, shared by all its tenants.
#[derive(Debug)]
pub(crate) struct Connections {
    client: reqwest::Client,
    base: BaseUrl,
    turns: Semaphore,
}

impl Connections {
    pub(crate) fn new(
        base: BaseUrl,
        connect_timeout: Duration,
        client: Option<reqwest::Client>,
    ) -> Result<Self, Error> {
        let client = match client {
            Some(client) => client,
            None => own_client(&base, connect_timeout)?,
        };
        Ok(Self { client, base, turns: Semaphore::new(MAX_REQUESTS) })
    }

    pub(crate) fn base(&self) -> &BaseUrl {
        &self.base
    }
}

fn own_client(base: &BaseUrl, connect_timeout: Duration) -> Result<reqwest::Client, Error> {
    let https = base.parsed.scheme() == "https";
    if https && !cfg!(feature = "rustls") {
        return Err(Error::new(
            ErrorKind::InvalidConfig,
            "an https server needs the `rustls` feature, or a client given to `http_client`",
        ));
    }
    let builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(connect_timeout)
        .user_agent(concat!("cycles-runtime/", env!("CARGO_PKG_VERSION")));
    // Plain HTTP has no use for the system's certificates, and a bare machine has none to load.
    #[cfg(feature = "rustls")]
    let builder = if https { builder } else { builder.tls_certs_only([]) };
    builder.build().map_err(|cause| {
        Error::new(ErrorKind::InvalidConfig, format!("no HTTP client: {}", causes(&cause)))
    })
}

fn causes(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// One tenant's access to the server.
#[derive(Debug)]
pub(crate) struct Http {
    pub(crate) connections: Arc<Connections>,
    pub(crate) key: ApiKey,
}

impl Http {
    fn prepare(&self, request: &Request, attempt: Attempt) -> Result<reqwest::Request, Error> {
        let Connections { client, base, .. } = &*self.connections;
        let encoded = wire::encode(request)?;
        let url = [base.parsed.as_str().trim_end_matches('/'), &encoded.target].concat();
        let mut builder = match encoded.body {
            Some(body) => client
                .request(Method::POST, url)
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                .body(body),
            None => client.request(Method::GET, url),
        };
        if !matches!(request, Request::Evidence(_) | Request::Jwks) {
            builder = builder.header(wire::API_KEY, self.key.0.clone());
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
        let built = builder.header(wire::TRACE_ID, attempt.trace.id()).build();
        built.map_err(|cause| Error::invalid(causes(&cause)))
    }

    async fn exchange(&self, request: &Request, attempt: Attempt) -> Answer {
        let unreachable = |cause: reqwest::Error| {
            let (server, cause) = (self.connections.base.written(), causes(&cause.without_url()));
            Error::new(ErrorKind::Unreachable, format!("could not reach {server}: {cause}"))
        };
        let outgoing = self.prepare(request, attempt)?;
        let asked = outgoing.url().clone();
        let sent = Instant::now();
        let mut response = self.connections.client.execute(outgoing).await.map_err(unreachable)?;
        if *response.url() != asked {
            return Err(Error::new(
                ErrorKind::UnexpectedReply,
                "the client given to `http_client` followed a redirect, taking the API key along; \
                 build it with `redirect(Policy::none())`",
            ));
        }
        let mut info = wire::reply_info(response.status().as_u16(), response.headers());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                let message =
                    format!("the reply is over the limit of {} MiB", MAX_REPLY_BYTES >> 20);
                return Err(Error::new(ErrorKind::UnexpectedReply, message).with_info(info));
            }
            body.extend_from_slice(&chunk);
        }
        info.round_trip = sent.elapsed();
        // Error pages and messages like to quote the request's headers.
        let hidden = || String::from_utf8_lossy(&body).replace(self.key.expose(), "(hidden)");
        match wire::decode(request, info.clone(), &body) {
            Err(error) if format!("{error}{:?}", error.details()).contains(self.key_start()) => {
                wire::decode(request, info, hidden().as_bytes())
            }
            answer => answer,
        }
    }

    /// Enough of the key to recognise one that an excerpt cut short.
    fn key_start(&self) -> &str {
        self.key.expose().get(..8).unwrap_or("\0")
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
