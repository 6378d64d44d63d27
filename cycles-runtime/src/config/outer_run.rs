//! Detects an enclosing `cycles run`, so that a program does not charge the same budgets twice.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::{Config, Storage};

/// Contains the proxy's port, followed by an id for each authority that the enclosing runs charge.
pub(crate) const VARIABLE: &str = "CYCLES_OUTER_RUN";

pub(super) const COUNTED_TWICE: &str = "this program is under `cycles run`, which counts its model requests on \
    the same budgets, so they would be charged twice; give that command an empty file as --config";

static OUTER_RUN: LazyLock<Option<OuterRun>> = LazyLock::new(|| {
    let value = std::env::var(VARIABLE).ok()?;
    let mut words = value.split_whitespace();
    Some(OuterRun {
        port: words.next()?.parse().ok()?,
        authorities: words.map(Into::into).collect(),
    })
});

struct OuterRun {
    #[cfg_attr(not(feature = "meter"), expect(dead_code))]
    port: u16,
    authorities: Vec<String>,
}

impl Config {
    /// Returns an id that is the same in every process that shares the budgets. It is a hash, since
    /// a URL can contain a secret.
    fn authority_id(&self) -> Option<String> {
        let place = match (&self.settings.base_url.value, self.settings.storage()) {
            (Some(server), _) => server.written().to_string(),
            _ if self.budgets.is_empty() => return None,
            (None, Storage::Memory) => return None,
            (None, Storage::File(path)) => path.canonicalize().ok()?.display().to_string(),
            (None, Storage::Database(address)) => address.to_string(),
        };
        Some(const_hex::encode(&Sha256::digest(place)[..8]))
    }

    pub(crate) fn is_counted_by_outer_run(&self) -> bool {
        let counts_it =
            |run: &OuterRun| self.authority_id().is_some_and(|it| run.authorities.contains(&it));
        OUTER_RUN.as_ref().is_some_and(counts_it)
    }

    /// Refuses a request that the proxy of an outer run would charge to these budgets again.
    #[cfg(feature = "meter")]
    pub(crate) fn check_counted_once(&self, url: &reqwest::Url) -> Result<(), crate::Error> {
        let goes_to = |run: &OuterRun| crate::transport::is_at_loopback_port(url, run.port);
        if OUTER_RUN.as_ref().is_some_and(goes_to) && self.is_counted_by_outer_run() {
            return Err(crate::Error::new(crate::ErrorKind::InvalidConfig, COUNTED_TWICE));
        }
        Ok(())
    }

    /// The variable's value, for a run with this configuration whose proxy is on `port`.
    #[cfg(feature = "cli")]
    pub(crate) fn describe_run(&self, port: u16) -> String {
        let outer = OUTER_RUN.iter().flat_map(|run| run.authorities.clone());
        let words: Vec<_> =
            [port.to_string()].into_iter().chain(self.authority_id()).chain(outer).collect();
        words.join(" ")
    }
}
