//! A callback through which a program supplies the database's password.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::Cause;

type Fetch = dyn Fn() -> BoxFuture<'static, Result<String, Cause>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct PasswordSource(
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))] Arc<AssertUnwindSafe<Box<Fetch>>>,
);

impl PasswordSource {
    pub(crate) fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Cause>,
    {
        let fetch = move || fetch().map(|fetched| fetched.map_err(Into::into)).boxed();
        Self(Arc::new(AssertUnwindSafe(Box::new(fetch))))
    }

    /// Fetches the password. A failure is a configuration error and not an outage, since letting
    /// calls through could hide the error permanently.
    #[cfg(feature = "postgres")]
    pub(super) async fn password(
        &self,
        limit: std::time::Duration,
    ) -> Result<String, crate::error::Error> {
        use crate::error::{Error, ErrorKind};
        let failed =
            |cause| Error::caused(ErrorKind::InvalidConfig, "`ledger_password` failed", cause);
        let fetched = tokio::time::timeout(limit, (self.0.0)()).await;
        fetched
            .unwrap_or_else(|_| Err(format!("it did not return within {limit:?}").into()))
            .map_err(failed)
    }
}

impl fmt::Debug for PasswordSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordSource")
    }
}
