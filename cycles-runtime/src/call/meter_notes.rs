//! Tracks the metered requests that a call pays for, and their effect on its charge.

use super::hold::Open;
use super::outcome::End;

#[derive(Default)]
pub(super) struct MeterNotes {
    /// The number of unfinished requests that draw on the estimate.
    pub(super) running: usize,
    /// Set if the body ended before those requests did.
    pub(super) postponed: Option<PostponedEnd>,
    /// The part of the estimate that running requests may still spend.
    #[cfg(feature = "meter")]
    pub(super) claimed: u128,
    /// The total cost of the requests that drew on the estimate. `None` until the first one.
    pub(super) spend: Option<u64>,
    pub(super) provider: Option<&'static str>,
    /// Part of the recorded spend is estimated.
    pub(super) has_estimate: bool,
    /// The meter let through a paid request whose cost it cannot read.
    pub(super) has_unmetered_request: bool,
}

/// A call that keeps its hold after its body ended, because its requests may still spend it. The
/// last request to finish ends the call.
#[cfg_attr(not(feature = "meter"), expect(dead_code))]
pub(super) struct PostponedEnd {
    pub(super) open: Box<Open>,
    pub(super) end: End,
    /// The spend recorded when the body ended.
    pub(super) spend: u64,
}

impl MeterNotes {
    /// Returns the known spend of a successful call, or `None` if its estimate is to be charged.
    pub(super) fn spend_of_success(&self, recorded: Option<u64>, estimate: u64) -> Option<u64> {
        let was_recorded_by_hand = recorded.is_some_and(|all| all != self.spend.unwrap_or(0));
        if self.has_unmetered_request && !was_recorded_by_hand {
            // Only the estimate accounts for the unmetered request.
            return recorded.filter(|&spend| spend >= estimate);
        }
        // Requests that all failed or were refused are known to have cost nothing.
        recorded.or(self.spend.filter(|_| self.running == 0))
    }
}
