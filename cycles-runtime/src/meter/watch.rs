//! Tells what becomes of each request to whoever sums them up, which is `cycles run`.

use std::sync::Arc;

use crate::error::Error;
use crate::protocol::{Amount, Metrics};

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) enum Event<'a> {
    Admitted,
    /// It is no model request, or none that the meter reads.
    Passed,
    Refused(&'a Error),
    /// By the proxy, before the meter saw it, with this message.
    TurnedAway(&'a str),
    UpstreamFailed(&'a str),
    /// It is told before the charge lands, and also of one that never has to, as in shadow mode.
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
    pub(super) fn tell(&self, event: Event<'_>) {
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
