//! Turns a failed exchange into an error, and distinguishes outages from configuration mistakes.
//!
//! Programs may let calls through during an outage, so a failure that needs a manual fix must not
//! be classified as one.

use super::turns::NoTurn;
use super::{BaseUrl, Connections};
use crate::error::{Error, ErrorKind};
use crate::text::causes;
use crate::transport::{MAX_REPLY_BYTES, TransportFailure};

const PROXY_REMEDY: &str = "only an http:// proxy is supported; change the proxy variable, set NO_PROXY, or use `http_client`";
/// Substrings of connection errors, and the remedy for each. The text is matched because the error
/// types depend on the TLS library of a user's own client, and most of them are private.
const MISTAKES: [(&str, &str); 4] = [
    ("certificate", "make the system trust the server's certificate, or use `http_client`"),
    ("InvalidContentType", "the server does not speak TLS there; check the base URL"),
    ("unsupported scheme", PROXY_REMEDY),
    ("scheme is not http", PROXY_REMEDY),
];

impl TransportFailure {
    pub(super) fn explain(self, base: &BaseUrl) -> Error {
        let server = base.written();
        match self {
            Self::Broken(cause) => {
                let detail = causes(&*cause);
                let message = format!("could not reach {server}: {detail}");
                let error = match MISTAKES.iter().find(|(words, _)| detail.contains(words)) {
                    Some((_, remedy)) => {
                        Error::new(ErrorKind::InvalidConfig, message).with_note(remedy)
                    }
                    None => Error::new(ErrorKind::Unreachable, message),
                };
                error.with_source(cause)
            }
            Self::TooLarge => Error::new(
                ErrorKind::UnexpectedReply,
                format!(
                    "the reply from {server} is over the limit of {} MiB",
                    MAX_REPLY_BYTES >> 20
                ),
            ),
            Self::Redirected => Error::new(
                ErrorKind::InvalidConfig,
                "the client given to `http_client` followed a redirect, which forwarded the API key; \
                 build it with `redirect(Policy::none())`",
            ),
        }
    }
}

impl NoTurn {
    pub(super) fn explain(self, connections: &Connections) -> Error {
        let (server, max_requests) = (connections.base.written(), connections.max_requests);
        match self {
            Self::Overloaded => Error::new(
                ErrorKind::Overloaded,
                format!(
                    "this client is overloaded, so the request was not sent: at most \
                     {max_requests} requests run at once, and the queue was too long for it to \
                     finish in time; make fewer calls at once, or raise server.max_requests"
                ),
            ),
            Self::Unanswered => Error::new(
                ErrorKind::Unreachable,
                format!(
                    "{server} has answered none of the {max_requests} requests ahead of this one"
                ),
            ),
        }
    }
}

/// Attributes a 404 or 500 to a likely mistake in the base URL. The reference server answers an
/// unknown route with 500, and other servers with 404.
pub(super) fn blame_base_url(error: Error, base: &BaseUrl) -> Error {
    match base.mistake() {
        Some(mistake) if matches!(error.info().status, Some(404 | 500)) => {
            let message = format!("server.base_url: {mistake}. The answer was: {error}");
            Error::new(ErrorKind::InvalidConfig, message)
        }
        _ => error,
    }
}
