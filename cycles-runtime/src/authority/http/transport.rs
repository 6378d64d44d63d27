//! Carries one HTTP request and brings back its whole reply.
//!
//! Direct connections use hyper's own client, which takes about half the processor time of
//! reqwest on top of it. reqwest carries requests through a proxy, or as the user's own client.

use std::time::Duration;

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes};
use hyper::http::response::Parts;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use reqwest::redirect;

use super::BaseUrl;
use crate::error::Cause;

pub(super) const MAX_REPLY_BYTES: usize = 4 << 20;

/// Below the minute after which many load balancers drop a connection without a word.
const IDLE: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// How connections are made.
#[derive(Debug)]
pub(super) enum Connector {
    Plain(HttpConnector),
    #[cfg(feature = "rustls-no-provider")]
    Tls(Box<hyper_rustls::HttpsConnector<HttpConnector>>),
    Proxy {
        connect_timeout: Duration,
    },
    /// Its pool is the user's, and cannot be emptied.
    Own(reqwest::Client),
}

/// Whether a transport keeps its connections for later requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reuse {
    Pooled,
    Never,
}

#[derive(Debug)]
pub(super) enum Transport {
    Plain(Box<Client<HttpConnector, Full<Bytes>>>),
    #[cfg(feature = "rustls-no-provider")]
    Tls(Box<Client<hyper_rustls::HttpsConnector<HttpConnector>, Full<Bytes>>>),
    Reqwest(reqwest::Client),
}

pub(super) enum TransportFailure {
    Broken(Cause),
    TooLarge,
    /// Only a user's own client follows one.
    Redirected,
}

impl<E: Into<Cause>> From<E> for TransportFailure {
    fn from(cause: E) -> Self {
        match cause.into() {
            cause if cause.is::<LengthLimitError>() => Self::TooLarge,
            cause => Self::Broken(cause),
        }
    }
}

async fn whole(
    reply: hyper::Response<impl Body<Error: Into<Cause>>>,
) -> Result<(Parts, Bytes), TransportFailure> {
    let (head, body) = reply.into_parts();
    Ok((head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
}

impl Connector {
    pub(super) fn new(base: &BaseUrl, connect_timeout: Duration) -> Result<Self, Cause> {
        let https = base.parsed.scheme() == "https";
        if https && !cfg!(feature = "rustls-no-provider") {
            return Err(
                "https needs the `rustls` feature, `rustls-no-provider`, or a client given to `http_client`".into()
            );
        }
        if Matcher::from_env().intercept(&base.parsed.as_str().parse()?).is_some() {
            // Without a provider, reqwest would panic.
            #[cfg(feature = "rustls-no-provider")]
            crate::tls::provider()?;
            return Ok(Self::Proxy { connect_timeout });
        }
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(connect_timeout));
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_keepalive_interval(Some(KEEP_ALIVE));
        tcp.enforce_http(false);
        #[cfg(feature = "rustls-no-provider")]
        if https {
            let tls = hyper_rustls::HttpsConnectorBuilder::new()
                .with_provider_and_platform_verifier(crate::tls::provider()?)?;
            return Ok(Self::Tls(Box::new(tls.https_only().enable_http1().wrap_connector(tcp))));
        }
        Ok(Self::Plain(tcp))
    }

    /// A transport with no connection yet.
    pub(super) fn transport(&self, reuse: Reuse) -> Result<Transport, Cause> {
        let most_idle = if reuse == Reuse::Pooled { usize::MAX } else { 0 };
        let mut direct = Client::builder(TokioExecutor::new());
        direct
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(most_idle);
        Ok(match self {
            Self::Plain(tcp) => Transport::Plain(Box::new(direct.build(tcp.clone()))),
            #[cfg(feature = "rustls-no-provider")]
            Self::Tls(tls) => Transport::Tls(Box::new(direct.build((**tls).clone()))),
            Self::Proxy { connect_timeout } => Transport::Reqwest(
                reqwest::Client::builder()
                    .redirect(redirect::Policy::none())
                    .connect_timeout(*connect_timeout)
                    .tcp_keepalive(KEEP_ALIVE)
                    .pool_idle_timeout(IDLE)
                    .pool_max_idle_per_host(most_idle)
                    .build()?,
            ),
            Self::Own(client) => Transport::Reqwest(client.clone()),
        })
    }
}

impl Transport {
    pub(super) async fn exchange(
        &self,
        request: hyper::Request<Bytes>,
    ) -> Result<(Parts, Bytes), TransportFailure> {
        let sent = match self {
            Self::Plain(client) => client.request(request.map(Full::new)),
            #[cfg(feature = "rustls-no-provider")]
            Self::Tls(client) => client.request(request.map(Full::new)),
            Self::Reqwest(client) => return Box::pin(through(client, request)).await,
        };
        whole(sent.await?).await
    }
}

async fn through(
    client: &reqwest::Client,
    request: hyper::Request<Bytes>,
) -> Result<(Parts, Bytes), TransportFailure> {
    let request = reqwest::Request::try_from(request)?;
    let asked = request.url().clone();
    let reply = client.execute(request).await.map_err(reqwest::Error::without_url)?;
    if *reply.url() == asked {
        whole(hyper::Response::from(reply)).await
    } else {
        Err(TransportFailure::Redirected)
    }
}
