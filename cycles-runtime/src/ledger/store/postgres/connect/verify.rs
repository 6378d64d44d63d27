//! Verifies a server's certificate against the user's own roots.
//!
//! The commands in PostgreSQL's manual create certificates that have only a common name, and with
//! older versions of OpenSSL they are X.509 version 1. libpq accepts those and rustls does not, so
//! this module verifies both cases itself.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

/// Verifies a server's chain if there are `roots`, and its name if `checks_name` is set.
#[derive(Debug)]
pub(super) struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn is_version_1(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.version == Version::V1
}

/// A version 1 certificate has no CA flag, so it counts as an authority if it is self-signed.
fn is_authority(certificate: &Certificate) -> bool {
    let fields = &certificate.tbs_certificate;
    matches!(fields.get::<BasicConstraints>(), Ok(Some((_, BasicConstraints { ca: true, .. }))))
        || (is_version_1(certificate) && fields.subject == fields.issuer)
}

/// Whether an authority has name constraints, which only rustls's own checks enforce.
fn limits_names(authority: &Certificate) -> bool {
    !matches!(authority.tbs_certificate.get::<NameConstraints>(), Ok(None))
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// rustls identifies an algorithm by the DER content of its identifier.
fn is_algorithm(identifier: &AlgorithmIdentifierOwned, content: &[u8]) -> bool {
    identifier
        .to_der()
        .is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|it| it.value() == content))
}

fn has_signed(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm
            .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
            .is_ok()
}

/// As in libpq, the common name is used unless there is an alternative name of the same type as the
/// host (DNS name or IP address).
fn has_common_name(certificate: &Certificate, host: &ServerName<'_>) -> bool {
    let is_same_sort = |name: &GeneralName| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    };
    match certificate.tbs_certificate.get::<SubjectAltName>() {
        Ok(None) => {}
        Ok(Some((_, names))) if !names.0.iter().any(is_same_sort) => {}
        _ => return false,
    }
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|it| it.0.iter());
    let Some(common_name) = attributes.find(|it| it.oid == COMMON_NAME) else { return false };
    let written = host.to_str();
    let wildcard = written.split_once('.').filter(|_| matches!(host, ServerName::DnsName(_)));
    let wildcard = wildcard.map(|(_, domain)| format!("*.{domain}"));
    let matches = |name: &str| common_name.value.value().eq_ignore_ascii_case(name.as_bytes());
    matches(&written) || wildcard.as_deref().is_some_and(matches)
}

impl Verifier {
    pub(super) fn new(
        roots: Option<Vec<CertificateDer<'static>>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        Self { roots, checks_name, algorithms }
    }

    fn is_issued_by(&self, certificate: &Certificate, root: &Certificate) -> bool {
        let Ok(signed) = certificate.tbs_certificate.to_der() else { return false };
        let verifies = |algorithm: &&dyn SignatureVerificationAlgorithm| {
            is_algorithm(&certificate.signature_algorithm, &algorithm.signature_alg_id())
                && has_signed(root, *algorithm, &signed, certificate.signature.raw_bytes())
        };
        root.tbs_certificate.subject == certificate.tbs_certificate.issuer
            && is_authority(root)
            && !limits_names(root)
            && self.algorithms.all.iter().any(verifies)
    }

    fn check_chain(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        roots: &[CertificateDer<'static>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let own = parse(der)?;
        // A self-signed certificate is its own root.
        if roots.contains(der) {
            return Ok(check_dates(&own, now)?);
        }
        let is_out_of_date = |der| parse(der).is_ok_and(|root| check_dates(&root, now).is_err());
        let current_roots = || roots.iter().filter(|der| !is_out_of_date(der));
        let has_root =
            || current_roots().flat_map(parse).any(|root| self.is_issued_by(&own, &root));
        if is_version_1(&own) && has_root() {
            return Ok(check_dates(&own, now)?);
        }
        if is_version_1(&own) && chain.is_empty() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(current_roots().cloned());
        let parsed = ParsedCertificate::try_from(der)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &store, chain, now, self.algorithms.all)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        self.check_chain(der, chain, roots, now)?;
        if !self.checks_name {
            return Ok(ServerCertVerified::assertion());
        }
        let own = parse(der)?;
        let is_limited = || roots.iter().chain(chain).flat_map(parse).any(|it| limits_names(&it));
        if !has_common_name(&own, host) || is_limited() {
            if is_version_1(&own) {
                return Err(CertificateError::NotValidForName.into());
            }
            verify_server_name(&ParsedCertificate::try_from(der)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let Some(own) = parse(der).ok().filter(is_version_1) else {
            return verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        let of_scheme =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|it| has_signed(&own, *it, message, signed.signature())) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(der)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
