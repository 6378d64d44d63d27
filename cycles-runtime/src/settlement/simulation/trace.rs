//! What happened in one run: a hash of every step, and a count of each kind of event.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Debug};
use std::time::Duration;

use sha2::{Digest, Sha256};

pub(super) type Counts = BTreeMap<String, u64>;

/// The default seeds must reach all of these events, or passing would prove little.
pub(super) const EXPECTED: [&str; 41] = [
    "Never",
    "First",
    "Meanwhile",
    "WhenLate",
    "LoseRequest",
    "LoseReply",
    "Repeat",
    "Delay",
    "FailBefore",
    "FailAfter",
    "NotSent",
    "Throttle",
    "TooLarge",
    "Locked",
    "Kill",
    "PowerCut",
    "Shutdown",
    "DropClient",
    "Flush",
    "Pause",
    "Sleep",
    "DiskFull",
    "DiskSlow",
    "Hang",
    "Refuse",
    "RejectKeys",
    "MachineClockJump",
    "LedgerClockJump",
    "Retry",
    "Retained",
    "Abandoned",
    "AlreadyCharged",
    "OutageEnded",
    "charged by an event",
    "capped",
    "unsynced change lost",
    "left for a scan",
    "looked up",
    "waited for old spend",
    "refused for unsent spend",
    "hold replaced",
];

pub(super) struct Trace {
    hash: Sha256,
    prints_steps: bool,
    pub(super) counts: Counts,
}

impl Trace {
    pub(super) fn new(prints_steps: bool) -> Self {
        Self { hash: Sha256::new(), prints_steps, counts: Counts::new() }
    }

    pub(super) fn step(&mut self, at: Duration, what: Arguments<'_>) {
        let line = format!("{:>9} ms  {what}", at.as_millis());
        self.hash.update(&line);
        if self.prints_steps {
            println!("{line}");
        }
    }

    pub(super) fn count(&mut self, name: &str) {
        *self.counts.entry(name.to_owned()).or_default() += 1;
    }

    /// Counts `value` under the name of its variant.
    pub(super) fn count_variant(&mut self, value: &impl Debug) {
        self.count(format!("{value:?}").split(' ').next().unwrap_or_default());
    }

    pub(super) fn hash(&self) -> String {
        const_hex::encode(&self.hash.clone().finalize()[..8])
    }
}
