//! `sslmode` and the certificate parameters, with the meanings that libpq gives them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use crate::ledger::DatabaseUrl;

/// The driver knows none of these but the first, and not all of its values.
pub(super) const PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl TlsMode {
    pub(super) fn of(url: &DatabaseUrl) -> Result<Self, &'static str> {
        let roots = url.parameter("sslrootcert");
        match (url.parameter("sslmode").as_deref(), roots.as_deref()) {
            (Some("verify-full"), _) | (None, Some("system")) => Ok(Self::VerifyFull),
            (Some("disable"), _) => Ok(Self::Disable),
            (_, Some("system")) => Err("sslrootcert=system needs sslmode=verify-full"),
            (None | Some("allow" | "prefer"), _) => Ok(Self::Prefer),
            (Some("require"), _) => Ok(Self::Require),
            (Some("verify-ca"), Some(_)) => Ok(Self::VerifyCa),
            (Some("verify-ca"), None) => Err("sslmode=verify-ca needs sslrootcert=FILE"),
            _ => Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        }
    }

    pub(super) fn for_driver(self) -> SslMode {
        match self {
            Self::Disable => SslMode::Disable,
            Self::Prefer => SslMode::Prefer,
            Self::Require | Self::VerifyCa | Self::VerifyFull => SslMode::Require,
        }
    }
}

/// Checks a server's chain if it is given roots, and its name if it is asked to.
#[derive(Debug)]
struct Verifier {
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((roots, listed)) = &self.roots {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate is its own root.
            if !listed.contains(own) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{parameter}: {path} has no certificate in PEM form"))
        }
        found => found.map_err(|cause| format!("{parameter}: cannot read {path}: {cause}")),
    }
}

/// Reads the files each time, so that a renewed certificate needs no restart. `None` is no TLS.
pub(super) fn config(url: &DatabaseUrl) -> Result<Option<ClientConfig>, String> {
    let mode = TlsMode::of(url)?;
    let provider = match (mode, crate::tls::provider()) {
        (TlsMode::Disable, _) | (TlsMode::Prefer, Err(_)) => return Ok(None),
        (_, provider) => provider?,
    };
    let roots = url.parameter("sslrootcert").filter(|path| path != "system");
    let roots = roots.map(|path| certificates("sslrootcert", &path)).transpose()?.map(|listed| {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(listed.iter().cloned());
        (store, listed)
    });
    let checks_name = mode == TlsMode::VerifyFull;
    let verifier: Arc<dyn ServerCertVerifier> = if checks_name && roots.is_none() {
        let system = rustls_platform_verifier::Verifier::new(Arc::clone(&provider));
        Arc::new(system.map_err(|cause| cause.to_string())?)
    } else {
        Arc::new(Verifier {
            roots,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        })
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match (url.parameter("sslcert"), url.parameter("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(&key)
                .map_err(|cause| format!("sslkey: cannot read {key}: {cause}"))?;
            builder
                .with_client_auth_cert(certificates("sslcert", &chain)?, key)
                .map_err(|cause| format!("sslkey: {cause}"))?
        }
        _ => return Err("give both sslcert and sslkey, or neither".to_owned()),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Some(config))
}
