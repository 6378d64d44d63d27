//! Tracks a client's calls in flight, for `flush`, `shutdown` and `status`.

mod exit;
#[cfg(feature = "meter")]
mod reading;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

pub(crate) use exit::Exit;
#[cfg(feature = "proxy")]
pub(crate) use reading::Reading;

use crate::sync::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Reserving,
    /// A busy call that is queued until budget is available.
    Waiting,
    Running,
    /// A hold that a running call has grown by.
    Holding,
    /// A dropped reply, which is still being read to find its cost.
    Reading,
    /// A shadow call, whose spend is being counted.
    RecordingShadow,
}

/// Live calls are numbered from here as they start. Work from `Tracker::old` has lower numbers.
const FIRST_LIVE: u64 = 1 << 62;

/// The sequence number of one piece of work. A flush waits for all work up to the number that was
/// the latest when the flush began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark(pub(crate) u64);

#[derive(Debug, Default)]
struct Table {
    phases: BTreeMap<u64, Phase>,
    live: u64,
    old: u64,
    /// Set halfway through a shutdown, so that replies being read in the background are settled.
    stop_reading: watch::Sender<bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tracker(Arc<Mutex<Table>>);

/// Tracks one piece of work from its start until this is dropped.
#[derive(Debug)]
pub(crate) struct Tracked {
    tracker: Tracker,
    number: u64,
}

impl Tracker {
    /// Tracks a call that starts now.
    pub(crate) fn live(&self, phase: Phase) -> Tracked {
        self.issue(phase, |table| {
            table.live += 1;
            FIRST_LIVE + table.live
        })
    }

    /// Tracks work that is ordered before every mark, such as the growth of a call that a shutdown
    /// waits for.
    pub(crate) fn old(&self, phase: Phase) -> Tracked {
        self.issue(phase, |table| {
            table.old += 1;
            table.old
        })
    }

    fn issue(&self, phase: Phase, number: impl FnOnce(&mut Table) -> u64) -> Tracked {
        let mut table = lock(&self.0);
        let number = number(&mut table);
        table.phases.insert(number, phase);
        Tracked { tracker: self.clone(), number }
    }

    pub(crate) fn stop_reading(&self) {
        lock(&self.0).stop_reading.send_replace(true);
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark(FIRST_LIVE + lock(&self.0).live)
    }

    pub(crate) fn any(&self, before: Mark, is: impl Fn(Phase) -> bool) -> bool {
        lock(&self.0).phases.range(..=before.0).any(|(_, &phase)| is(phase))
    }

    pub(crate) fn count(&self, before: Mark, is: impl Fn(Phase) -> bool) -> usize {
        lock(&self.0).phases.range(..=before.0).filter(|&(_, &phase)| is(phase)).count()
    }
}

impl Tracked {
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.number)
    }

    pub(crate) fn enter(&self, phase: Phase) {
        lock(&self.tracker.0).phases.insert(self.number, phase);
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        lock(&self.tracker.0).phases.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_covers_earlier_calls_and_all_old_work() {
        let tracker = Tracker::default();
        let (_earlier, mark) = (tracker.live(Phase::Running), tracker.mark());
        let _later = tracker.live(Phase::Running);
        let _old = [(); 3].map(|()| tracker.old(Phase::Reading));
        let count = |wanted| tracker.count(mark, |phase| phase == wanted);
        assert_eq!([Phase::Running, Phase::Reading].map(count), [1, 3]);
    }
}
