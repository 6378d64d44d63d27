//! `sslmode` and the certificate parameters, with the meanings that libpq gives them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::options::choice;
use super::verify::Verifier;
use crate::ledger::address::{Parameters, user_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Returns the file that a parameter names, or else libpq's default in `~/.postgresql`.
fn named_file(parameters: &Parameters, name: &str, default: &str) -> Option<PathBuf> {
    match parameters.get(name) {
        Some(path) => Some(path.into()),
        None => user_file(&format!(".postgresql/{default}"), default).filter(|path| path.exists()),
    }
}

/// Like `named_file`. As in libpq, a missing file is not an error, unless the URL itself names it.
fn optional_file(parameters: &Parameters, name: &str, default: &str) -> Option<PathBuf> {
    named_file(parameters, name, default)
        .filter(|path| parameters.is_from_url(name) || path.exists())
}

impl TlsMode {
    pub(super) fn of(parameters: &Parameters) -> Result<Self, String> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Prefer),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        let uses_system_roots = parameters.get("sslrootcert") == Some("system");
        match choice(parameters, "sslmode", &modes)? {
            Some(mode @ (Self::Disable | Self::VerifyFull)) => Ok(mode),
            None if uses_system_roots => Ok(Self::VerifyFull),
            Some(_) if uses_system_roots => Err(format!(
                "{} = system needs sslmode=verify-full",
                parameters.cite("sslrootcert")
            )),
            Some(Self::VerifyCa) if named_file(parameters, "sslrootcert", "root.crt").is_none() => {
                Err(format!("{} = verify-ca needs sslrootcert=FILE", parameters.cite("sslmode")))
            }
            mode => Ok(mode.unwrap_or(Self::Prefer)),
        }
    }

    pub(super) fn is_required(self) -> bool {
        !matches!(self, Self::Disable | Self::Prefer)
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{parameter}: {} has no certificate in PEM form", path.display()))
        }
        found => {
            found.map_err(|cause| format!("{parameter}: cannot read {}: {cause}", path.display()))
        }
    }
}

fn roots(
    parameters: &Parameters,
    mode: TlsMode,
) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
    let file = match mode {
        _ if parameters.get("sslrootcert") == Some("system") => None,
        TlsMode::VerifyCa | TlsMode::VerifyFull => {
            named_file(parameters, "sslrootcert", "root.crt")
        }
        _ => optional_file(parameters, "sslrootcert", "root.crt"),
    };
    file.map(|path| certificates(&parameters.cite("sslrootcert"), &path)).transpose()
}

/// Builds the TLS configuration, or `None` for no TLS. It reads the files each time, so that a
/// renewed certificate needs no restart. This blocks.
pub(super) fn config(
    parameters: &Parameters,
    mode: TlsMode,
) -> Result<Option<ClientConfig>, String> {
    let provider = match (mode, crate::tls::provider()) {
        (TlsMode::Disable, _) | (TlsMode::Prefer, Err(_)) => return Ok(None),
        (_, provider) => provider?,
    };
    let (roots, checks_name) = (roots(parameters, mode)?, mode == TlsMode::VerifyFull);
    let verifier: Arc<dyn ServerCertVerifier> = if checks_name && roots.is_none() {
        let system = rustls_platform_verifier::Verifier::new(Arc::clone(&provider));
        Arc::new(system.map_err(|cause| cause.to_string())?)
    } else {
        Arc::new(Verifier::new(roots, checks_name, provider.signature_verification_algorithms))
    };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match optional_file(parameters, "sslcert", "postgresql.crt") {
        None => builder.with_no_client_auth(),
        Some(chain) => {
            let cited = parameters.cite("sslkey");
            let path = named_file(parameters, "sslkey", "postgresql.key");
            let path = path.ok_or("there is an sslcert, so give its sslkey too")?;
            let key = PrivateKeyDer::from_pem_file(&path)
                .map_err(|cause| format!("{cited}: cannot read {}: {cause}", path.display()))?;
            let key = provider
                .key_provider
                .load_private_key(key)
                .map_err(|cause| format!("{cited}: {cause}"))?;
            // `with_client_auth_cert` would refuse a certificate of version 1.
            let identity =
                CertifiedKey::new(certificates(&parameters.cite("sslcert"), &chain)?, key);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(Some(config))
}
