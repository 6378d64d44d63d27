//! Hands each occurrence to `tracing` and to the observers.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Occurrence;

type Observer = dyn Fn(&Occurrence) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Reporter(Vec<Arc<Observer>>);

impl Reporter {
    pub(crate) fn add(&mut self, observer: impl Fn(&Occurrence) + Send + Sync + 'static) {
        self.0.push(Arc::new(observer));
    }

    pub(crate) fn has_observer(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether an observer or subscriber would receive per-call occurrences. If not, callers skip
    /// building them.
    pub(crate) fn wants_routine_events(&self) -> bool {
        self.has_observer() || tracing::enabled!(target: "cycles", tracing::Level::DEBUG)
    }

    /// Call this with no lock held: an observer may use the client.
    pub(crate) fn report(&self, occurrence: &Occurrence) {
        // A panic in a subscriber or observer must not lose a settlement. The panic hook has
        // already printed it.
        drop(catch_unwind(AssertUnwindSafe(|| occurrence.log())));
        for observer in &self.0 {
            drop(catch_unwind(AssertUnwindSafe(|| observer(occurrence))));
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} observers", self.0.len())
    }
}
