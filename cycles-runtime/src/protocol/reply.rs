//! What surrounds an answer: its headers, or the body of an error.

use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{EvidenceRef, Metadata, is_default, nullable};

/// An answer with its headers. It dereferences to the body.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// The answer.
    pub body: T,
    /// The headers.
    pub info: ReplyInfo,
}

impl<T> Deref for Reply<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl<T> Reply<T> {
    /// The embedded ledger's answer, which has no headers.
    pub(crate) fn bare(body: T) -> Self {
        Self { body, info: ReplyInfo::default() }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Reply<U> {
        Reply { body: convert(self.body), info: self.info }
    }
}

/// What a server said about a request. Of this, the embedded ledger gives only `retry_after`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplyInfo {
    /// The HTTP status.
    pub status: Option<u16>,
    /// The server's name for this request.
    pub request_id: Option<String>,
    /// The trace it belongs to.
    pub trace_id: Option<String>,
    /// The tenant that the API key belongs to.
    pub tenant: Option<String>,
    /// Requests left before the server throttles.
    pub rate_limit_remaining: Option<u64>,
    /// When that count starts again, in Unix seconds.
    pub rate_limit_reset: Option<u64>,
    /// How long to wait before trying again.
    pub retry_after: Option<Duration>,
    /// From sending the request to reading the whole reply.
    pub(crate) round_trip: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ErrorResponse {
    pub(crate) error: String,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) message: String,
    pub(crate) request_id: Option<String>,
    pub(crate) trace_id: Option<String>,
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub(crate) details: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cycles_evidence: Option<EvidenceRef>,
}
