//! Signed evidence and the keys that sign it.

use serde::{Deserialize, Serialize};

use super::Metadata;

/// A reference to the signed evidence of one response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceRef {
    /// What to pass to [`Api::get_evidence`](crate::Api::get_evidence).
    pub evidence_id: String,
    /// The URL of the evidence, according to the server. This crate never fetches it.
    pub cycles_evidence_url: String,
}

/// The evidence of each step of a reservation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReservationEvidence {
    /// The evidence of the reserve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve: Option<EvidenceRef>,
    /// The evidence of the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<EvidenceRef>,
    /// The evidence of the release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<EvidenceRef>,
}

/// A signed record of one request and its answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Envelope {
    /// The envelope's format.
    pub schema_version: String,
    /// `decide`, `reserve`, `commit`, `release` or `error`.
    pub artifact_type: String,
    /// The server that issued it.
    pub server_id: String,
    /// The signer: a public key in hex, or a `did:cycles` name.
    pub signer_did: String,
    /// When it was issued.
    pub issued_at_ms: i64,
    /// The request and its answer.
    pub payload: Metadata,
    /// The SHA-256 of its content, in hex.
    pub evidence_id: String,
    /// The Ed25519 signature, in hex.
    pub signature: String,
    /// All other fields, exactly as received, since the signature also covers them.
    #[serde(flatten)]
    pub other: Metadata,
}

impl Envelope {
    /// The trace that the request belonged to.
    #[must_use]
    pub fn trace_id(&self) -> Option<&str> {
        self.other.get("trace_id")?.as_str()
    }
}

/// A server's signing keys, including retired ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Jwks {
    /// The keys. A key with a field of the wrong type is kept with only its `kid`.
    #[serde(deserialize_with = "each_key")]
    pub keys: Vec<Jwk>,
}

/// A malformed key cannot verify anything, but must not make the rest of the set unreadable.
fn each_key<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Jwk>, D::Error> {
    let read = |key: serde_json::Value| {
        let kid = key["kid"].as_str().map(str::to_owned);
        Jwk::deserialize(key).unwrap_or(Jwk { kid, ..Jwk::default() })
    };
    Ok(Vec::deserialize(deserializer)?.into_iter().map(read).collect())
}

/// One signing key and its period of validity. A key that lacks a required field verifies nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Jwk {
    /// `OKP`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kty: Option<String>,
    /// `Ed25519`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crv: Option<String>,
    /// `EdDSA`, if present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alg: Option<String>,
    /// The public key, in unpadded base64url.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub x: Option<String>,
    /// The key's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kid: Option<String>,
    /// The first instant it is valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_nbf_ms: Option<i64>,
    /// The first instant it is no longer valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_exp_ms: Option<i64>,
    /// `active` or `retired`, for information only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
}
