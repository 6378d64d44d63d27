//! Sends one HTTP request, and receives its reply.
//!
//! Direct connections use hyper's own client, which takes about half the CPU time of reqwest on top
//! of hyper. reqwest is used for requests through a proxy, and when the user supplies a client.

mod tracked;

use std::time::Duration;

use http_body_util::{BodyExt, Either, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::http::response::Parts;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use reqwest::{Url, redirect};

use self::tracked::Tracking;
#[cfg(feature = "proxy")]
pub(crate) use self::tracked::Undelivered;
use crate::error::Cause;

pub(crate) const MAX_REPLY_BYTES: usize = 4 << 20;

/// Shorter than the minute after which many load balancers silently drop an idle connection.
const IDLE: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// The kind of connection that a URL needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConnectionKind {
    Plain,
    #[cfg(feature = "rustls-no-provider")]
    Tls,
    /// Through the HTTP proxy that is set in the environment.
    Proxy,
}

/// How connections are made.
#[derive(Debug)]
pub(crate) enum Connector {
    Plain(HttpConnector),
    #[cfg(feature = "rustls-no-provider")]
    Tls(Box<hyper_rustls::HttpsConnector<HttpConnector>>),
    Proxy {
        connect_timeout: Duration,
    },
    /// The user's own client, whose connection pool cannot be cleared.
    Own(reqwest::Client),
}

/// Whether a transport keeps its connections for later requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reuse {
    Pooled,
    Never,
}

#[derive(Debug)]
pub(crate) enum Transport {
    Plain(Box<Client<Tracking<HttpConnector>, reqwest::Body>>),
    #[cfg(feature = "rustls-no-provider")]
    Tls(Box<Client<Tracking<hyper_rustls::HttpsConnector<HttpConnector>>, reqwest::Body>>),
    Reqwest(reqwest::Client),
}

pub(crate) enum TransportFailure {
    Broken(Cause),
    TooLarge,
    /// A redirect was followed, which only a user's own client does.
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

type Reply = hyper::Response<Either<Incoming, reqwest::Body>>;

/// Whether `url` points to this library's proxy, listening on `port`.
#[cfg(feature = "meter")]
pub(crate) fn is_at_loopback_port(url: &Url, port: u16) -> bool {
    url.port() == Some(port) && url.host_str() == Some("127.0.0.1")
}

impl ConnectionKind {
    pub(crate) fn of(url: &Url) -> Result<Self, Cause> {
        let https = url.scheme() == "https";
        if https && !cfg!(feature = "rustls-no-provider") {
            return Err(
                "https needs the `rustls` feature, `rustls-no-provider`, or a client given to `http_client`".into()
            );
        }
        if Matcher::from_env().intercept(&url.as_str().parse()?).is_some() {
            return Ok(Self::Proxy);
        }
        #[cfg(feature = "rustls-no-provider")]
        if https {
            return Ok(Self::Tls);
        }
        Ok(Self::Plain)
    }
}

impl Connector {
    #[cfg_attr(not(feature = "rustls-no-provider"), expect(clippy::unnecessary_wraps))]
    pub(crate) fn new(kind: ConnectionKind, connect_timeout: Duration) -> Result<Self, Cause> {
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(connect_timeout));
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        tcp.set_keepalive_interval(Some(KEEP_ALIVE));
        tcp.enforce_http(false);
        Ok(match kind {
            ConnectionKind::Plain => Self::Plain(tcp),
            #[cfg(feature = "rustls-no-provider")]
            ConnectionKind::Tls => {
                let tls = hyper_rustls::HttpsConnectorBuilder::new()
                    .with_provider_and_platform_verifier(crate::tls::provider()?)?;
                Self::Tls(Box::new(tls.https_only().enable_http1().wrap_connector(tcp)))
            }
            ConnectionKind::Proxy => {
                // Without a provider, reqwest would panic.
                #[cfg(feature = "rustls-no-provider")]
                crate::tls::provider()?;
                Self::Proxy { connect_timeout }
            }
        })
    }

    /// Creates a transport with an empty connection pool.
    pub(crate) fn transport(&self, reuse: Reuse) -> Result<Transport, Cause> {
        let max_idle = if reuse == Reuse::Pooled { usize::MAX } else { 0 };
        let mut direct = Client::builder(TokioExecutor::new());
        direct
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(max_idle);
        Ok(match self {
            Self::Plain(tcp) => Transport::Plain(Box::new(direct.build(Tracking(tcp.clone())))),
            #[cfg(feature = "rustls-no-provider")]
            Self::Tls(tls) => Transport::Tls(Box::new(direct.build(Tracking((**tls).clone())))),
            Self::Proxy { connect_timeout } => Transport::Reqwest(
                reqwest::Client::builder()
                    .redirect(redirect::Policy::none())
                    // Otherwise a reqwest feature that another crate enables could decompress
                    // replies.
                    .no_gzip()
                    .no_brotli()
                    .no_zstd()
                    .no_deflate()
                    .connect_timeout(*connect_timeout)
                    .tcp_keepalive(KEEP_ALIVE)
                    .pool_idle_timeout(IDLE)
                    .pool_max_idle_per_host(max_idle)
                    .build()?,
            ),
            Self::Own(client) => Transport::Reqwest(client.clone()),
        })
    }
}

impl Transport {
    pub(crate) async fn send(
        &self,
        request: hyper::Request<reqwest::Body>,
    ) -> Result<Reply, TransportFailure> {
        let sent = match self {
            Self::Plain(client) => client.request(request),
            #[cfg(feature = "rustls-no-provider")]
            Self::Tls(client) => client.request(request),
            Self::Reqwest(client) => return Box::pin(send_with_reqwest(client, request)).await,
        };
        Ok(sent.await?.map(Either::Left))
    }

    /// Sends a request, and reads the whole reply.
    pub(crate) async fn exchange(
        &self,
        request: hyper::Request<Bytes>,
    ) -> Result<(Parts, Bytes), TransportFailure> {
        let (head, body) = self.send(request.map(Into::into)).await?.into_parts();
        Ok((head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
    }
}

async fn send_with_reqwest(
    client: &reqwest::Client,
    request: hyper::Request<reqwest::Body>,
) -> Result<Reply, TransportFailure> {
    let request = reqwest::Request::try_from(request)?;
    let asked = request.url().clone();
    let reply = client.execute(request).await.map_err(reqwest::Error::without_url)?;
    if *reply.url() == asked {
        Ok(hyper::Response::from(reply).map(Either::Right))
    } else {
        Err(TransportFailure::Redirected)
    }
}
