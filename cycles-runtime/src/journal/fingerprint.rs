//! Derives the name of an owner's directory, in the same way as every other Cycles SDK.

use std::num::NonZeroU32;

const ROUNDS: NonZeroU32 = NonZeroU32::new(30_000).unwrap();

/// The hash is deliberately slow, since `owner` may contain an API key.
pub(super) fn fingerprint(owner: &str, base_url: &str) -> String {
    let (salt, mut key) = (format!("runcycles-commit-journal\n{base_url}"), [0; 8]);
    derive(owner.as_bytes(), salt.as_bytes(), &mut key);
    const_hex::encode(key)
}

/// Uses aws-lc, which is many times faster in a debug build. A client's first call waits for this.
#[cfg(feature = "rustls")]
fn derive(password: &[u8], salt: &[u8], key: &mut [u8]) {
    aws_lc_rs::pbkdf2::derive(aws_lc_rs::pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, password, key);
}

#[cfg(not(feature = "rustls"))]
fn derive(password: &[u8], salt: &[u8], key: &mut [u8]) {
    pbkdf2::pbkdf2_hmac::<sha2::Sha256>(password, salt, ROUNDS.get(), key);
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_matches_pythons_hashlib() {
        assert_eq!(super::fingerprint("tenant\nacme", "http://localhost:7878"), "4eb53c28893cdf51");
    }
}
