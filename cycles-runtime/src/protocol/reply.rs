//! Reply headers and error bodies.

use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{EvidenceRef, Metadata, is_default, nullable};

/// A response body with its headers. It dereferences to the body.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// The response body.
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

/// The status and headers of a server's reply. The embedded ledger sets only `retry_after`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplyInfo {
    /// The HTTP status.
    pub status: Option<u16>,
    /// The id that the server assigned to the request.
    pub request_id: Option<String>,
    /// The id of the trace that the request belongs to.
    pub trace_id: Option<String>,
    /// The tenant that the API key belongs to.
    pub tenant: Option<String>,
    /// Requests left before the server throttles.
    pub rate_limit_remaining: Option<u64>,
    /// When `rate_limit_remaining` resets, in Unix seconds.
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
