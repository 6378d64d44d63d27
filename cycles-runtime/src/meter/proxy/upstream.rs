//! A proxy's one upstream: the URLs under it, and the process's connections to it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use hyper::Uri;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::error::{Cause, Error, ErrorKind};
use crate::meter::send::SendFailure;
use crate::sync::lock;
use crate::transport::{ConnectionKind, Connector, Reuse, Transport, TransportFailure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each is made for the first request that needs it, since loading certificates takes long.
static POOL: LazyLock<Mutex<HashMap<ConnectionKind, Arc<Transport>>>> =
    LazyLock::new(Mutex::default);

pub(super) struct Upstream {
    /// The scheme, host and port.
    origin: String,
    base_path: String,
    kind: ConnectionKind,
}

/// Where one request goes.
pub(super) struct Destination {
    /// As the client wrote it, which is how it is sent.
    pub(super) uri: Uri,
    /// The same for the meter. Parsing it can change how a character is escaped.
    pub(super) url: Url,
}

/// A request that got no reply.
pub(super) struct Unanswered {
    pub(super) cause: Cause,
    pub(super) failure: SendFailure,
}

/// The message leaves the URL out, since it may have a key in it.
fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidConfig, format!("the proxy cannot use its upstream: {problem}"))
}

/// Whether any server could take a segment of `path` for a step up.
fn steps_up(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|segment| segment == "..")
}

fn transport(kind: ConnectionKind) -> Result<Arc<Transport>, Cause> {
    let mut pool = lock(&POOL);
    if let Some(transport) = pool.get(&kind) {
        return Ok(Arc::clone(transport));
    }
    let transport = Connector::new(kind, CONNECT_TIMEOUT)?.transport(Reuse::Pooled)?;
    Ok(Arc::clone(pool.entry(kind).or_insert(Arc::new(transport))))
}

impl From<TransportFailure> for Unanswered {
    fn from(failure: TransportFailure) -> Self {
        let TransportFailure::Broken(cause) = failure else {
            return Self {
                cause: "its reply was unusable".into(),
                failure: SendFailure::MayHaveArrived,
            };
        };
        let failure = match cause.downcast_ref::<hyper_util::client::legacy::Error>() {
            Some(direct) if direct.is_connect() => SendFailure::NeverLeft,
            _ => SendFailure::of(cause.downcast_ref()),
        };
        Self { cause, failure }
    }
}

impl Upstream {
    pub(super) fn new(written: &str) -> Result<Self, Error> {
        let url = Url::parse(written.trim()).ok();
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(unusable("write a whole base URL, as in \"https://api.openai.com/v1\""));
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(unusable("it has a user or a password; have the client send a header"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(unusable("it has a `?` or a `#`; have the client add the query"));
        }
        if url.scheme() == "https" {
            #[cfg(feature = "rustls-no-provider")]
            crate::tls::provider().map_err(unusable)?;
            #[cfg(not(feature = "rustls-no-provider"))]
            return Err(unusable("https needs the feature `rustls` or `rustls-no-provider`"));
        }
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            base_path: url.path().to_owned(),
            kind: ConnectionKind::of(&url).map_err(unusable)?,
        })
    }

    pub(super) fn origin(&self) -> &str {
        &self.origin
    }

    /// It is `/` if the upstream has none, which clients that join URLs rely on.
    pub(super) fn base_path(&self) -> &str {
        &self.base_path
    }

    /// Gives `None` if `path` is not under the upstream.
    pub(super) fn locate(&self, path: &str, query: Option<&str>) -> Option<Destination> {
        let base = self.base_path.trim_end_matches('/');
        // A client that appends `/v1` to a bare host does not expect the slash that ends its URL.
        let has_extra_slash = base.is_empty() && path.starts_with("//");
        let path = if has_extra_slash { &path[1..] } else { path };
        let below = path.strip_prefix(base)?;
        if !(below.is_empty() || below.starts_with('/')) || steps_up(below) {
            return None;
        }
        let mut written = format!("{}{path}", self.origin);
        written.extend(query.into_iter().flat_map(|query| ["?", query]));
        Some(Destination { url: written.parse().ok()?, uri: written.try_into().ok()? })
    }

    pub(super) async fn send(
        &self,
        request: hyper::Request<reqwest::Body>,
    ) -> Result<reqwest::Response, Unanswered> {
        let transport = transport(self.kind)
            .map_err(|cause| Unanswered { cause, failure: SendFailure::NeverLeft })?;
        Ok(transport.send(request).await?.map(reqwest::Body::wrap).into())
    }
}
