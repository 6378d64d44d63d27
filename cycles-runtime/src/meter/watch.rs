//! Reports the outcome of each request to a watcher, for the summary of `cycles run`.

use std::sync::Arc;

use crate::error::Error;
use crate::protocol::{Amount, Metrics};

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) enum Event<'a> {
    Admitted,
    /// The request is not a model request, or is one that the meter cannot read.
    Passed,
    Refused(&'a Error),
    /// The proxy rejected the request with this message, before the meter saw it.
    Rejected(&'a str),
    UpstreamFailed(&'a str),
    /// Sent before the charge is confirmed, and also when none is needed, as in shadow mode.
    Spent {
        amount: Amount,
        metrics: &'a Metrics,
        is_estimate: bool,
    },
}

type Watch = dyn Fn(Event<'_>) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Watcher(Option<Arc<Watch>>);

impl Watcher {
    pub(super) fn notify(&self, event: Event<'_>) {
        if let Some(watch) = &self.0 {
            watch(event);
        }
    }
}

#[cfg(feature = "cli")]
impl super::Meter {
    pub(crate) fn watched_by(self, watch: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { watcher: Watcher(Some(Arc::new(watch))), ..self }
    }
}
