//! Signed evidence: the protocol's own envelopes, and each disposition.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cycles_runtime::ErrorKind;
use cycles_runtime::evidence::Disposition::{
    Authentic, BindingOnly, SignatureInvalid, SignerAuthorityFailed, SignerResolutionFailed,
};
use cycles_runtime::evidence::{verify, verify_with_keys, verify_with_server};
use cycles_runtime::protocol::{Envelope, Jwks};
use cycles_runtime::testing::{Fault, Operation};
use cycles_tests::{Served, files_under, spec_dir};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, from_value, json};
use sha2::{Digest, Sha256};

const SERVER: &str = "https://cycles.example/v1";

fn key(seed: u8) -> SigningKey {
    SigningKey::from_bytes(&[seed; 32])
}

fn raw(seed: u8) -> String {
    hex::encode(key(seed).verifying_key())
}

fn did(server: &str, kid: &str) -> String {
    format!("did:cycles:{}#{kid}", hex::encode(Sha256::digest(server)))
}

/// Gives `envelope` the id that its content has.
fn with_id(mut envelope: Value) -> Value {
    let signature = std::mem::replace(&mut envelope["signature"], json!(""));
    envelope["evidence_id"] = json!("");
    envelope["evidence_id"] =
        json!(hex::encode(Sha256::digest(serde_json_canonicalizer::to_vec(&envelope).unwrap())));
    envelope["signature"] = signature;
    envelope
}

fn signed(signer: &str, seed: u8, server: &str) -> Envelope {
    let mut envelope =
        with_id(json!({ "schema_version": "cycles-evidence/v0.1", "artifact_type": "decide",
        "server_id": server, "signer_did": signer, "issued_at_ms": 1_000, "signature": "",
        "payload": { "decide": { "request": { "é": 1.5, "a": 1e21 } } } }));
    let signature = key(seed).sign(&serde_json_canonicalizer::to_vec(&envelope).unwrap());
    envelope["signature"] = json!(hex::encode(signature.to_bytes()));
    from_value(envelope).unwrap()
}

fn jwk(public: &str, changes: &Value) -> Value {
    let x = URL_SAFE_NO_PAD.encode(hex::decode(public).unwrap());
    let mut jwk =
        json!({ "kty": "OKP", "crv": "Ed25519", "x": x, "kid": "k1", "cycles_nbf_ms": 1_000 });
    jwk.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    jwk
}

fn set(keys: &[Value]) -> Jwks {
    from_value(json!({ "keys": keys })).unwrap()
}

/// A copy of `value` for each of its leaves, with that leaf changed.
fn tampered(value: &Value) -> Vec<Value> {
    let with = |place: &dyn Fn(&mut Value) -> &mut Value, changed| {
        let mut copy = value.clone();
        *place(&mut copy) = changed;
        copy
    };
    match value {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, field)| {
                tampered(field).into_iter().map(move |changed| with(&|v| &mut v[key], changed))
            })
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(at, item)| {
                tampered(item).into_iter().map(move |changed| with(&|v| &mut v[at], changed))
            })
            .collect(),
        Value::String(text) => {
            vec![json!(format!("{}{}", u8::from(text.starts_with('0')), &text[1..]))]
        }
        Value::Number(number) => vec![json!(number.as_i64().unwrap_or(0) + 1)],
        other => vec![json!(other != true)],
    }
}

#[test]
#[ignore = "needs CYCLES_SPEC_DIR"]
fn the_protocols_envelopes_verify_and_every_tampered_copy_fails() {
    let files = files_under(&spec_dir().join("evidence"));
    assert_eq!(files.len(), 13);
    for file in files {
        let original: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let envelope: Envelope = from_value(original.clone()).unwrap();
        let keys = set(&[jwk(&envelope.signer_did, &json!({}))]);
        assert_eq!(
            (verify(&envelope), verify_with_keys(&envelope, &keys)),
            (BindingOnly, Authentic),
            "{file:?}"
        );

        let mut added = original.clone();
        added["extra"] = json!(null);
        for copy in tampered(&original).into_iter().chain([added]) {
            // A forger can recompute the id, but not the signature.
            for copy in [with_id(copy.clone()), copy].into_iter().filter(|copy| *copy != original) {
                assert_eq!(
                    verify_with_keys(&from_value(copy.clone()).unwrap(), &keys),
                    SignatureInvalid,
                    "{copy}"
                );
            }
        }
    }
}

#[test]
fn a_key_set_must_vouch_for_exactly_one_key_at_the_time_of_issue() {
    let ours = |changes: Value| jwk(&raw(1), &changes);
    let other = |changes: Value| jwk(&raw(2), &changes);
    for (keys, expected) in [
        (
            vec![ours(json!({ "cycles_exp_ms": 1_001, "status": "retired", "alg": "EdDSA" }))],
            Authentic,
        ),
        (
            vec![other(json!({ "kid": "k0", "cycles_nbf_ms": "junk" })), json!(7), ours(json!({}))],
            Authentic,
        ),
        (vec![], SignerAuthorityFailed),
        (vec![ours(json!({ "cycles_nbf_ms": 1_001 }))], SignerAuthorityFailed),
        (vec![ours(json!({ "cycles_exp_ms": 1_000 }))], SignerAuthorityFailed),
        (vec![ours(json!({ "cycles_nbf_ms": null }))], SignerAuthorityFailed),
        (vec![ours(json!({ "kty": "EC" }))], SignerAuthorityFailed),
        (vec![ours(json!({ "crv": "X25519" }))], SignerAuthorityFailed),
        (vec![ours(json!({ "alg": "none" }))], SignerAuthorityFailed),
        (vec![ours(json!({ "x": "AAAA" }))], SignerAuthorityFailed),
        (vec![ours(json!({})), other(json!({ "cycles_nbf_ms": 9_000 }))], SignerAuthorityFailed),
    ] {
        for signer in [raw(1), did(SERVER, "k1")] {
            assert_eq!(
                verify_with_keys(&signed(&signer, 1, SERVER), &set(&keys)),
                expected,
                "{signer} {keys:?}"
            );
        }
    }
    let keys = set(&[ours(json!({}))]);
    let twice = set(&[ours(json!({})), ours(json!({ "kid": "k2" }))]);
    for (signer, seed, keys, expected) in [
        (raw(1), 1, &twice, SignerAuthorityFailed),
        (raw(2), 2, &keys, SignerAuthorityFailed),
        (did(SERVER, "k2"), 1, &keys, SignerAuthorityFailed),
        (did("https://other.example/v1", "k1"), 1, &keys, SignerAuthorityFailed),
        (did(SERVER, "k1"), 2, &keys, SignatureInvalid),
        (raw(1), 2, &keys, SignatureInvalid),
        ("did:web:example".to_owned(), 1, &keys, SignerResolutionFailed),
    ] {
        assert_eq!(verify_with_keys(&signed(&signer, seed, SERVER), keys), expected, "{signer}");
    }
    assert_eq!(verify(&signed(&raw(2), 2, SERVER)), BindingOnly);
    assert_eq!(verify(&signed(&did(SERVER, "k1"), 1, SERVER)), SignerResolutionFailed);
}

#[tokio::test]
async fn evidence_and_keys_come_from_the_configured_server_without_the_api_key() {
    let (served, named) = (Served::new(1), Served::new(1));
    let (client, envelope) = (served.client(), signed(&raw(1), 1, named.server.url()));
    for _ in 0..2 {
        served.kit.script(Operation::Evidence, Fault::reply(200, &[], json!(envelope).to_string()));
    }
    let fetched = client.api().get_evidence(&envelope.evidence_id).await.unwrap();
    assert_eq!(
        client.api().get_evidence(&"0".repeat(64)).await.unwrap_err().kind(),
        ErrorKind::UnexpectedReply
    );
    assert_eq!(
        client.api().get_evidence(named.server.url()).await.unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );

    assert_eq!(verify_with_server(&fetched, &client).await, SignerResolutionFailed);
    served.kit.script(
        Operation::Jwks,
        Fault::reply(200, &[], json!(set(&[jwk(&raw(1), &json!({}))])).to_string()),
    );
    assert_eq!(verify_with_server(&fetched, &client).await, Authentic);
    assert_eq!(named.server.connections(), 0);
    assert!(
        served
            .kit
            .requests()
            .iter()
            .all(|request| !request.headers.contains_key("x-cycles-api-key"))
    );
}
