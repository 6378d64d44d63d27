//! A server's base URL and API key.

use std::fmt;

use hyper::header::HeaderValue;
use reqwest::Url;

/// An API key. It is never displayed, not even by `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ApiKey(pub(super) HeaderValue);

impl ApiKey {
    pub(crate) fn new(key: &str) -> Result<Self, &'static str> {
        let key = key.trim();
        match HeaderValue::from_str(key) {
            _ if key.is_empty() => Err("the key is empty"),
            Ok(mut header) if key.is_ascii() => {
                header.set_sensitive(true);
                Ok(Self(header))
            }
            _ => Err("the key has a character that an HTTP header cannot carry"),
        }
    }

    pub(crate) fn expose(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    /// Returns `text` with this key redacted, or `None` if it does not contain the key. Very short
    /// keys are not redacted, since they occur in any text by chance.
    pub(super) fn redact(&self, text: &[u8]) -> Option<String> {
        let (text, key) = (String::from_utf8_lossy(text), self.expose());
        (key.len() >= 6 && text.contains(key)).then(|| text.replace(key, "(hidden)"))
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BaseUrl {
    written: String,
    pub(super) parsed: Url,
}

impl BaseUrl {
    /// Parses a base URL. The error never quotes the URL, which may contain a password.
    pub(crate) fn new(text: &str) -> Result<Self, &'static str> {
        let written = text.trim();
        let parsed =
            Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.ok_or("write a full URL, starting with https:// or http://")?;
        if !parsed.username().is_empty() || parsed.password().is_some() {
            return Err(
                "the URL must not contain a user or password; the key goes in CYCLES_API_KEY",
            );
        }
        if parsed.query().is_some() || parsed.fragment().is_some() {
            return Err("the URL must end with its path, without `?` or `#`");
        }
        Ok(Self { written: written.to_owned(), parsed })
    }

    /// Describes a likely mistake in the URL. It is not an error, since a gateway may need that
    /// form.
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        let has_version = self.parsed.path().trim_end_matches('/').ends_with("/v1");
        has_version.then_some("it ends in /v1, which each request adds again; remove that")
    }

    /// Returns the URL as configured, including any trailing slash. The SDKs' journals identify a
    /// server by this form.
    pub(crate) fn written(&self) -> &str {
        &self.written
    }
}
