//! The meter behind a loopback URL, for a client that takes a base URL and no middleware.

mod error_reply;
mod forward;
mod headers;
mod relay;
mod server;
mod upstream;

use std::fmt;
use std::sync::Arc;

use reqwest::Url;

use self::forward::Forwarder;
use self::server::{Server, Token};
use self::upstream::Upstream;
use super::Meter;
use crate::error::Error;
use crate::transport::is_at_loopback_port;

/// A loopback URL that forwards through a [`Meter`] to one upstream. [`Meter::proxy`] creates it.
///
/// After the proxy is dropped, new requests to its URL are refused. Requests that have already
/// begun continue, and a flush waits for them.
#[must_use = "its URL is refused once it is dropped"]
pub struct Proxy {
    url: String,
    token: Token,
    server: &'static Server,
}

impl Meter {
    /// Creates a proxy whose URL replaces the base URL `upstream`, for any client in any language.
    /// Requires the `proxy` feature.
    ///
    /// The proxy's requests are metered as if the code that calls `proxy` had made them, with its
    /// function, call, run and client. One listener serves the whole process, so create a proxy for
    /// each call.
    ///
    /// ```no_run
    /// use cycles_runtime::cycles;
    /// use cycles_runtime::meter::Meter;
    /// # async fn ask_with_any_client(_: &str, _: &str) -> Result<String, Box<dyn std::error::Error>> { todo!() }
    ///
    /// #[cycles(metered, dimensions = { "user": user })]
    /// async fn answer(user: &str, question: &str) -> Result<String, Box<dyn std::error::Error>> {
    ///     let proxy = Meter::new().proxy("https://api.openai.com/v1")?;
    ///     ask_with_any_client(proxy.url(), question).await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if `upstream` is not an `http` or `https` URL, has a password or a query, or needs TLS
    /// that this build lacks. Also fails if no loopback port can be opened.
    pub fn proxy(&self, upstream: impl AsRef<str>) -> Result<Proxy, Error> {
        let upstream = Upstream::new(upstream.as_ref())?;
        let server = Server::shared()?;
        let token = Token::new();
        let url = format!("http://{}/{token}{}", server.address(), upstream.base_path());
        server.open(token.clone(), Arc::new(Forwarder::new(self, upstream)));
        Ok(Proxy { url, token, server })
    }
}

impl Proxy {
    /// Returns the base URL to give the client. Anyone who has the URL can spend this caller's
    /// budget, using their own API key.
    #[must_use]
    pub fn url(&self) -> &str {
        &self.url
    }

    #[cfg(feature = "cli")]
    pub(crate) fn port(&self) -> u16 {
        self.server.address().port()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(forwarder) = self.server.close(&self.token) {
            forwarder.have_flush_wait_for_requests();
        }
    }
}

/// Leaves out the token.
impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("address", &self.server.address()).finish_non_exhaustive()
    }
}

/// Whether a request to `url` goes to this process's proxy, which meters it.
pub(super) fn listens_at(url: &Url) -> bool {
    Server::running().is_some_and(|server| is_at_loopback_port(url, server.address().port()))
}

/// Closes the listener and every connection permanently, so open replies are charged as stopped.
#[cfg(feature = "cli")]
pub(crate) fn stop_listening() {
    if let Some(server) = Server::running() {
        server.stop();
    }
}
