//! Verifies a server's signed evidence: its content hash, its signature and its signer.
//!
//! ```no_run
//! # async fn check(client: cycles_runtime::Client, id: &str) -> Result<(), cycles_runtime::Error> {
//! use cycles_runtime::evidence::{self, Disposition};
//!
//! let envelope = client.api().get_evidence(id).await?;
//! assert_eq!(evidence::verify_with_server(&envelope, &client).await, Disposition::Authentic);
//! # Ok(()) }
//! ```

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::protocol::{Envelope, Jwk, Jwks};

const SCHEMA_VERSION: &str = "cycles-evidence/v0.1";

/// The verdict on an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Disposition {
    /// The signature is valid, and its key was the server's when the envelope was issued.
    Authentic,
    /// The signature is valid for the key that the envelope itself names. Anyone can make such an
    /// envelope, so compare its `signer_did` with a key you trust.
    BindingOnly,
    /// The key set does not contain exactly one matching key that was valid at that time.
    SignerAuthorityFailed,
    /// The key could not be obtained, so nothing is known about the signature.
    SignerResolutionFailed,
    /// The envelope is not what was signed.
    SignatureInvalid,
}

type PublicKey = [u8; 32];

enum Signer<'a> {
    Key(PublicKey),
    Did { server_hash: &'a str, kid: &'a str },
}

/// Only lower case is valid, so that one envelope has one spelling.
fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    const_hex::decode_to_slice(text, &mut bytes).ok()?;
    (const_hex::encode(bytes) == text).then_some(bytes)
}

fn signer(envelope: &Envelope) -> Option<Signer<'_>> {
    match envelope.signer_did.strip_prefix("did:cycles:") {
        Some(name) => {
            name.split_once('#').map(|(server_hash, kid)| Signer::Did { server_hash, kid })
        }
        None => from_hex(&envelope.signer_did).map(Signer::Key),
    }
}

/// RFC 8785 bytes, with no signature and the given id.
fn canonical(envelope: &Envelope, evidence_id: &str) -> Option<Vec<u8>> {
    let (evidence_id, signature) = (evidence_id.to_owned(), String::new());
    serde_json_canonicalizer::to_vec(&Envelope { evidence_id, signature, ..envelope.clone() }).ok()
}

/// Whether the envelope has a known format, and its id matches the hash of its content.
fn is_intact(envelope: &Envelope) -> bool {
    let digest = canonical(envelope, "").map(|bytes| const_hex::encode(Sha256::digest(bytes)));
    envelope.schema_version == SCHEMA_VERSION
        && digest.as_ref() == Some(&envelope.evidence_id)
        && envelope.payload.keys().eq([&envelope.artifact_type])
}

fn is_signed_by(envelope: &Envelope, key: &PublicKey) -> bool {
    let verified = || {
        let signature = Signature::from_bytes(&from_hex(&envelope.signature)?);
        let message = canonical(envelope, &envelope.evidence_id)?;
        VerifyingKey::from_bytes(key).ok()?.verify_strict(&message, &signature).ok()
    };
    verified().is_some()
}

/// The key of a well-formed JWK that was valid at `at_ms`.
fn key_at(jwk: &Jwk, at_ms: i64) -> Option<PublicKey> {
    let usable = jwk.kty.as_deref() == Some("OKP")
        && jwk.crv.as_deref() == Some("Ed25519")
        && jwk.alg.as_deref().is_none_or(|alg| alg == "EdDSA")
        && jwk.kid.is_some()
        && jwk.cycles_nbf_ms? <= at_ms
        && jwk.cycles_exp_ms.is_none_or(|end| at_ms < end);
    URL_SAFE_NO_PAD.decode(jwk.x.as_ref().filter(|_| usable)?).ok()?.try_into().ok()
}

/// Returns the single key in `keys` that is valid for this envelope's signer.
fn authorized_key(envelope: &Envelope, signer: &Signer<'_>, keys: &Jwks) -> Option<PublicKey> {
    let mut kids = HashSet::new();
    let unambiguous = keys.keys.iter().filter_map(|jwk| jwk.kid.as_ref()).all(|k| kids.insert(k));
    let server = const_hex::encode(Sha256::digest(&envelope.server_id));
    let mut candidates = keys.keys.iter().filter_map(|jwk| {
        key_at(jwk, envelope.issued_at_ms).filter(|key| match signer {
            Signer::Key(named) => named == key,
            Signer::Did { server_hash, kid } => {
                *server_hash == server && jwk.kid.as_deref() == Some(kid)
            }
        })
    });
    candidates.next().filter(|_| unambiguous && candidates.next().is_none())
}

/// Verifies offline, with no key set: at best [`Disposition::BindingOnly`].
#[must_use]
pub fn verify(envelope: &Envelope) -> Disposition {
    match signer(envelope) {
        _ if !is_intact(envelope) => Disposition::SignatureInvalid,
        Some(Signer::Key(key)) if is_signed_by(envelope, &key) => Disposition::BindingOnly,
        Some(Signer::Key(_)) => Disposition::SignatureInvalid,
        Some(Signer::Did { .. }) | None => Disposition::SignerResolutionFailed,
    }
}

/// Verifies offline against the key set of the server that the envelope names.
#[must_use]
pub fn verify_with_keys(envelope: &Envelope, keys: &Jwks) -> Disposition {
    let offline = verify(envelope);
    let Some(signer) = signer(envelope).filter(|_| offline != Disposition::SignatureInvalid) else {
        return offline;
    };
    match authorized_key(envelope, &signer, keys) {
        None => Disposition::SignerAuthorityFailed,
        Some(key) if is_signed_by(envelope, &key) => Disposition::Authentic,
        Some(_) => Disposition::SignatureInvalid,
    }
}

/// Verifies against the keys of `client`'s server. No URL in the envelope is ever fetched.
pub async fn verify_with_server(envelope: &Envelope, client: &Client) -> Disposition {
    if verify(envelope) == Disposition::SignatureInvalid {
        return Disposition::SignatureInvalid;
    }
    match client.api().get_evidence_jwks().await {
        Ok(keys) => verify_with_keys(envelope, &keys),
        Err(_) => Disposition::SignerResolutionFailed,
    }
}
