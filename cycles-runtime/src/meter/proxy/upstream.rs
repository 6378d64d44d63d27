//! A proxy's one upstream: the URLs under it, and the process's connections to it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::legacy;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::error::{Cause, Error, ErrorKind};
use crate::meter::send::SendFailure;
use crate::sync::lock;
use crate::transport::{
    ConnectionKind, Connector, Reuse, Transport, TransportFailure, Undelivered,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Transports = HashMap<(ConnectionKind, Reuse), Arc<Transport>>;

/// Each transport is created on first use, since loading certificates is slow.
static TRANSPORTS: LazyLock<Mutex<Transports>> = LazyLock::new(Mutex::default);

pub(super) struct Upstream {
    /// The scheme, host and port.
    origin: String,
    base_path: String,
    kind: ConnectionKind,
}

/// Where one request goes.
pub(super) struct Destination {
    /// The destination as the client wrote it, which is how it is sent.
    pub(super) uri: Uri,
    /// The same destination, parsed for the meter. Parsing can change how a character is escaped.
    pub(super) url: Url,
}

/// A request that got no reply.
pub(super) struct Unanswered {
    pub(super) cause: Cause,
    pub(super) failure: SendFailure,
    undelivered: Option<Undelivered>,
}

/// The message leaves the URL out, since it may have a key in it.
fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidConfig, format!("the proxy cannot use its upstream: {problem}"))
}

/// Whether any server could interpret a segment of `path` as the parent directory.
fn has_parent_segment(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|segment| segment == "..")
}

fn transport(kind: ConnectionKind, reuse: Reuse) -> Result<Arc<Transport>, Cause> {
    let mut transports = lock(&TRANSPORTS);
    if let Some(transport) = transports.get(&(kind, reuse)) {
        return Ok(Arc::clone(transport));
    }
    let transport = Connector::new(kind, CONNECT_TIMEOUT)?.transport(reuse)?;
    Ok(Arc::clone(transports.entry((kind, reuse)).or_insert(Arc::new(transport))))
}

impl From<TransportFailure> for Unanswered {
    fn from(failure: TransportFailure) -> Self {
        let cause = match failure {
            TransportFailure::Broken(cause) => cause,
            TransportFailure::TooLarge | TransportFailure::Redirected => "an unusable reply".into(),
        };
        let direct = cause.downcast_ref::<legacy::Error>();
        let undelivered = direct.and_then(Undelivered::of);
        let failure = if undelivered.is_some() || direct.is_some_and(legacy::Error::is_connect) {
            SendFailure::NeverArrived
        } else {
            SendFailure::of(cause.downcast_ref())
        };
        Self { cause, failure, undelivered }
    }
}

impl Upstream {
    pub(super) fn new(written: &str) -> Result<Self, Error> {
        let url = Url::parse(written.trim()).ok();
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(unusable("write a complete base URL, as in \"https://api.openai.com/v1\""));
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

    /// Returns `/` if the upstream has no path, which clients that join URLs rely on.
    pub(super) fn base_path(&self) -> &str {
        &self.base_path
    }

    /// Returns `None` if `path` is not under the upstream.
    pub(super) fn locate(&self, path: &str, query: Option<&str>) -> Option<Destination> {
        let base = self.base_path.trim_end_matches('/');
        // A client that appends `/v1` to a bare host does not expect the slash that ends its URL.
        let has_extra_slash = base.is_empty() && path.starts_with("//");
        let path = if has_extra_slash { &path[1..] } else { path };
        let below = path.strip_prefix(base)?;
        if !(below.is_empty() || below.starts_with('/')) || has_parent_segment(below) {
            return None;
        }
        let mut written = format!("{}{path}", self.origin);
        written.extend(query.into_iter().flat_map(|query| ["?", query]));
        Some(Destination { url: written.parse().ok()?, uri: written.try_into().ok()? })
    }

    /// Sends the request, and resends it on a new connection if the pooled one was stale.
    pub(super) async fn send(
        &self,
        request: reqwest::Request,
        uri: Uri,
    ) -> Result<reqwest::Response, Unanswered> {
        // A streamed upload cannot be resent, so it always gets a new connection.
        let Some(copy) = request.try_clone() else {
            return self.send_on(Reuse::Never, request, uri).await;
        };
        match self.send_on(Reuse::Pooled, request, uri.clone()).await {
            Err(error) if error.undelivered == Some(Undelivered::StaleConnection) => {
                self.send_on(Reuse::Never, copy, uri).await
            }
            outcome => outcome,
        }
    }

    async fn send_on(
        &self,
        reuse: Reuse,
        mut metered: reqwest::Request,
        uri: Uri,
    ) -> Result<reqwest::Response, Unanswered> {
        let transport = transport(self.kind, reuse).map_err(|cause| Unanswered {
            cause,
            failure: SendFailure::NeverArrived,
            undelivered: None,
        })?;
        let mut request = hyper::Request::new(metered.body_mut().take().unwrap_or_default());
        *request.method_mut() = metered.method().clone();
        *request.headers_mut() = std::mem::take(metered.headers_mut());
        *request.uri_mut() = uri;
        Ok(transport.send(request).await?.map(reqwest::Body::wrap).into())
    }
}
