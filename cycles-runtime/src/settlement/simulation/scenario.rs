//! What a seed chooses: the settings, the load, and which faults there are.
//!
//! Each run has only some kinds of fault, since all of them at once would hide one another.

use std::time::Duration;

use super::rng::Rng;
use crate::authority::{Capabilities, Journaling};
use crate::ledger::{OnExpiry, Overage};
use crate::protocol::OveragePolicy;
use crate::settlement::core::{Config, QueueLimits, RetryPolicy};

pub(super) const TENANTS: [&str; 2] = ["a", "b"];

/// A fault that affects one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestFault {
    LoseRequest,
    LoseReply,
    /// A copy arrives too, perhaps much later.
    Repeat,
    /// The request or its reply is slow, so that others overtake it.
    Delay,
    /// An internal error in the authority, before or after it has applied the request.
    FailBefore,
    FailAfter,
    /// The client is overloaded.
    NotSent,
    Throttle,
    TooLarge,
    /// Another session has locked the account.
    Locked,
}

/// An event that affects a process, a machine or the authority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Incident {
    Kill,
    PowerCut,
    Shutdown,
    /// The program drops its client, and keeps running until the client has nothing left to do.
    DropClient,
    Flush,
    /// The process is suspended, and its monotonic clock keeps running.
    Pause,
    /// The process is suspended, and its monotonic clock stops too.
    Sleep,
    DiskFull,
    DiskSlow,
    /// The authority does not respond.
    Hang,
    /// The authority refuses connections.
    Refuse,
    RejectKeys,
    MachineClockJump,
    LedgerClockJump,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) capabilities: Capabilities,
    pub(super) has_journal: bool,
    pub(super) syncs_journal: bool,
    pub(super) config: Config,
    pub(super) queue_limits: QueueLimits,
    pub(super) overage: Overage,
    pub(super) on_expiry: OnExpiry,
    pub(super) overage_policy: Option<OveragePolicy>,
    pub(super) runs_in_outage: bool,
    /// The limit of each tenant's budget.
    pub(super) limit: u64,
    pub(super) ttl_ms: u64,
    pub(super) grace_ms: u64,
    pub(super) processes: usize,
    /// The processes of a machine share its journal.
    pub(super) machines: usize,
    pub(super) calls: u64,
    /// Calls start and faults happen for this long.
    pub(super) duration_ms: u64,
    /// The request faults, each with its probability in percent.
    pub(super) request_faults: Vec<(RequestFault, u64)>,
    pub(super) incidents: Vec<Incident>,
}

impl Scenario {
    pub(super) fn choose(rng: &mut Rng) -> Self {
        use Capabilities as C;
        let capabilities = rng.pick(&[
            C::SERVER,
            C::SERVER,
            C::SERVER,
            C::DATABASE,
            C::DATABASE,
            C::FILE,
            C::FILE,
            C::MEMORY,
        ]);
        let (is_server, is_memory) =
            (!capabilities.is_local, capabilities.journaling == Journaling::Never);
        let policy = RetryPolicy {
            enabled: rng.percent(92),
            max_attempts: rng.pick(&[0, 1, 2, 5]),
            initial_delay: rng.millis(20..=500),
            multiplier: 2.0,
            max_delay: Duration::from_secs(rng.pick(&[1, 3, 30])),
        };
        let timeout = Duration::from_millis(rng.pick(&[400, 1_000, 5_000]));
        let short_queue = QueueLimits { to_rest: 1, to_scan: 2, to_retry: 4 };
        let (calls, processes) =
            (rng.number(10..=70), if is_memory { 1 } else { rng.pick(&[1, 2, 3]) });
        let mut request_faults = Self::request_faults(capabilities);
        request_faults.retain(|_| rng.percent(50));
        let mut incidents = Self::incidents(capabilities);
        incidents.retain(|_| rng.percent(50));
        Self {
            capabilities,
            has_journal: !is_memory && rng.percent(90),
            syncs_journal: rng.percent(80),
            config: Config { policy, timeout, max_requests: 8 },
            queue_limits: rng.pick(&[QueueLimits::FULL_SIZE, QueueLimits::FULL_SIZE, short_queue]),
            overage: if is_server || rng.percent(20) {
                Overage::AllowIfAvailable
            } else {
                Overage::ChargeInFull
            },
            on_expiry: if !is_server && rng.percent(30) {
                OnExpiry::Charge
            } else {
                OnExpiry::Release
            },
            overage_policy: rng.pick(&[
                None,
                None,
                None,
                Some(OveragePolicy::Reject),
                Some(OveragePolicy::AllowWithOverdraft),
            ]),
            runs_in_outage: rng.percent(40),
            limit: calls * rng.pick(&[8, 15, 25, 1_000]),
            ttl_ms: rng.pick(&[2_000, 5_000, 10_000, 60_000]),
            grace_ms: rng.pick(&[0, 1_000, 5_000]),
            processes,
            machines: 1 + rng.index(processes),
            calls,
            duration_ms: rng.pick(&[2_000, 20_000, 60_000]),
            request_faults: request_faults
                .into_iter()
                .map(|it| (it, rng.pick(&[2, 5, 20])))
                .collect(),
            incidents,
        }
    }

    fn request_faults(capabilities: Capabilities) -> Vec<RequestFault> {
        use RequestFault as M;
        let mut all = vec![
            M::LoseRequest,
            M::LoseReply,
            M::Repeat,
            M::Delay,
            M::FailBefore,
            M::FailAfter,
            M::NotSent,
        ];
        all.extend_from_slice(if capabilities.is_local {
            &[M::Locked]
        } else {
            &[M::Throttle, M::TooLarge]
        });
        all
    }

    fn incidents(capabilities: Capabilities) -> Vec<Incident> {
        use Incident as I;
        let mut all = vec![
            I::Flush,
            I::Pause,
            I::Sleep,
            I::Hang,
            I::Refuse,
            I::MachineClockJump,
            I::LedgerClockJump,
        ];
        // A ledger in memory would end with its process.
        if capabilities.journaling != Journaling::Never {
            all.extend([
                I::Kill,
                I::PowerCut,
                I::Shutdown,
                I::DropClient,
                I::DiskFull,
                I::DiskSlow,
            ]);
        }
        if !capabilities.is_local {
            all.push(I::RejectKeys);
        }
        all
    }

    /// A server has a journal for each tenant, and a ledger has one for all.
    pub(super) fn journal_of(&self, tenant: usize) -> Option<usize> {
        self.has_journal.then_some(if self.capabilities.is_local { 0 } else { tenant })
    }
}
