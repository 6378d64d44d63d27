//! What each sort of authority can do. Nothing else asks which sort it has.

use crate::executor::{Executor, Started};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// Its answer is usually ready at once, on any thread.
    pub(crate) answers_in_place: bool,
    /// It is the embedded ledger, so its refusals need no further explanation.
    pub(crate) is_local: bool,
    /// When it is slow it is locked, not down, so a call waits for it as long as it takes.
    pub(crate) is_worth_waiting_for: bool,
    pub(crate) journaling: Journaling,
}

/// When spend is written to the journal, if the client has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Journaling {
    /// The authority ends with the process.
    Never,
    /// Before it is sent.
    First,
    /// While it is being sent, so that a caller does not wait for two syncs in a row.
    Meanwhile,
    /// Only if the authority is slow or fails, since its own write is as quick and as safe.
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

    /// Starts work that begins with a request, sparing it a change of thread if it can.
    pub(crate) fn start<T: Send + 'static>(
        self,
        executor: &Executor,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<T> {
        if self.answers_in_place { executor.begin_here(work) } else { executor.request(work) }
    }
}
