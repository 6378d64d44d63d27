//! Describes what each kind of authority can do, so that no other code depends on the kind.

use crate::executor::{Executor, Started};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// The response is usually ready immediately, on any thread.
    pub(crate) answers_in_place: bool,
    /// The authority is the embedded ledger, so its refusals need no further explanation.
    pub(crate) is_local: bool,
    /// A slow response means that the authority is locked, not down, so a call waits with no
    /// timeout.
    pub(crate) is_worth_waiting_for: bool,
    pub(crate) journaling: Journaling,
}

/// When spend is written to the journal, if the client has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Journaling {
    /// Never, since the authority's accounts do not survive the process.
    Never,
    /// Before the spend is sent.
    First,
    /// While the spend is being sent, so that a caller does not wait for two consecutive syncs.
    Meanwhile,
    /// Only if the authority is slow or fails, since its own write is as fast and durable as the
    /// journal's.
    WhenLate,
}

impl Capabilities {
    pub(crate) const MEMORY: Self = Self {
        answers_in_place: true,
        is_worth_waiting_for: false,
        is_local: true,
        journaling: Journaling::Never,
    };
    #[cfg(any(test, feature = "sqlite"))]
    pub(crate) const FILE: Self = Self {
        answers_in_place: false,
        is_local: true,
        is_worth_waiting_for: true,
        journaling: Journaling::WhenLate,
    };
    #[cfg(any(test, feature = "postgres"))]
    pub(crate) const DATABASE: Self =
        Self { is_local: true, journaling: Journaling::Meanwhile, ..Self::SERVER };
    pub(crate) const SERVER: Self = Self {
        answers_in_place: false,
        is_local: false,
        is_worth_waiting_for: false,
        journaling: Journaling::First,
    };

    /// Starts work that begins with a request, on the current thread if the authority allows that.
    pub(crate) fn start<T: Send + 'static>(
        self,
        executor: &Executor,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<T> {
        if self.answers_in_place { executor.begin_here(work) } else { executor.request(work) }
    }
}
