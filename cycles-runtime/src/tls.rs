//! Chooses the crypto provider for rustls.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Prefers the provider that the program has installed as its default.
pub(crate) fn provider() -> Result<Arc<CryptoProvider>, &'static str> {
    let installed = CryptoProvider::get_default().cloned();
    #[cfg(feature = "rustls")]
    let installed =
        installed.or_else(|| Some(rustls::crypto::aws_lc_rs::default_provider().into()));
    installed.ok_or(
        "TLS needs a crypto provider; turn on the `rustls` feature of cycles-runtime, or first call \
         `rustls::crypto::ring::default_provider().install_default()`",
    )
}
