//! What was really spent, what the ledger has charged, and the checks that compare them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;

use super::rng::Rng;
use super::scenario::{Scenario, TENANTS};
use super::world::Environment;
use crate::authority::{Attempt, Authority, Request, ReservationId, Response};
use crate::error::Error;
use crate::ledger::{
    Budget, Cursor, Entry, Fact, FeedScan, Ledger, OnExpiry, Overage, Plan, Planned, Setup,
};
use crate::occurrence::Reporter;
use crate::protocol::trace::Trace;
use crate::protocol::{
    Action, Amount, Balance, OveragePolicy, ReservationCreateRequest, ReservationCreateResponse,
    ReservationStatus, Subject,
};

/// A call's number. It is also the name of the call's action, which is how its charges are found.
pub(super) type CallId = usize;

pub(super) fn call_of(action: &Action) -> CallId {
    action.name.parse().unwrap()
}

/// The truth about one call.
pub(super) struct Call {
    pub(super) tenant: usize,
    pub(super) request: Arc<ReservationCreateRequest>,
    /// The hold that it was settled on.
    pub(super) hold: Option<ReservationId>,
    /// What it spent, and its record's id, once its body has ended.
    pub(super) spend: Option<(u64, ReservationId)>,
    pub(super) was_admitted: bool,
    pub(super) is_charged: bool,
    /// Its process has no journal, or has reported that writing its record failed.
    pub(super) is_unjournaled: bool,
    /// The earlier calls whose spend its process knew of when it began.
    pub(super) knew_of: Vec<CallId>,
    /// The uncovered spend of each of those calls when this call got its hold.
    uncovered: Option<Vec<(CallId, u64)>>,
    corrections_before: u64,
}

impl Call {
    pub(super) fn new(tenant: usize, request: Arc<ReservationCreateRequest>) -> Self {
        Self {
            tenant,
            request,
            hold: None,
            spend: None,
            was_admitted: false,
            is_charged: false,
            is_unjournaled: false,
            knew_of: Vec::new(),
            uncovered: None,
            corrections_before: 0,
        }
    }
}

pub(super) struct Oracle {
    pub(super) ledger: Arc<Ledger>,
    pub(super) clock_ms: Arc<AtomicU64>,
    /// The latest time that the ledger's clock has reached.
    pub(super) latest_ms: u64,
    feed: Option<Cursor>,
    shares_journals: bool,
    pub(super) calls: Vec<Call>,
    /// The calls that have returned with spend that is not charged yet, and the machine of each.
    pub(super) owed: BTreeMap<CallId, usize>,
    /// The calls whose records were set aside for an operator, or lost because there was no
    /// journal.
    pub(super) written_off: BTreeSet<CallId>,
    /// The ids of the estimates that were charged for expired holds, and not refunded.
    estimates: BTreeSet<String>,
    /// The number of such estimates that were refunded.
    corrections: u64,
}

impl Oracle {
    pub(super) fn new(scenario: &Scenario, rng: &mut Rng, now_ms: u64) -> Self {
        let budget = |tenant| {
            let budget = Budget::new(format!("tenant:{tenant}"), Amount::tokens(scenario.limit));
            Planned::new(budget.overdraft_limit(Amount::tokens(scenario.limit / 20))).unwrap()
        };
        let clock_ms = Arc::new(AtomicU64::new(now_ms));
        let clock = Arc::clone(&clock_ms);
        let setup = Setup {
            plan: Plan::new(TENANTS.map(budget), scenario.overage, scenario.on_expiry),
            clock: Arc::new(move || clock.load(Ordering::Relaxed)),
            is_clock_scripted: true,
            keep_history_ms: u64::MAX,
            reporter: Reporter::default(),
        };
        Self {
            ledger: Arc::new(Ledger::in_memory(setup, usize::MAX, rng.generator())),
            clock_ms,
            latest_ms: now_ms,
            feed: None,
            shares_journals: scenario.processes > scenario.machines,
            calls: Vec::new(),
            owed: BTreeMap::new(),
            written_off: BTreeSet::new(),
            estimates: BTreeSet::new(),
            corrections: 0,
        }
    }

    fn attempt() -> Attempt {
        Attempt::new(Trace::from_random(1), Duration::MAX)
    }

    fn ask(&self, request: Request) -> Result<Response, Error> {
        Ok(self.ledger.send(request, Self::attempt()).now_or_never().unwrap()?.body)
    }

    pub(super) fn balance(&self, tenant: usize) -> Balance {
        let subject = Subject::new().tenant(TENANTS[tenant]);
        let call = ReservationCreateRequest::with_key(
            String::new(),
            subject,
            Action::unknown(),
            Amount::tokens(0),
        );
        let balances = self.ledger.balances_of(call.into(), Self::attempt()).now_or_never();
        balances.unwrap().unwrap().remove(0)
    }

    fn has_standing_estimate(&self, hold: Option<&ReservationId>) -> bool {
        hold.is_some_and(|hold| self.estimates.contains(&format!("{hold}-expired")))
    }

    /// Returns how much of a call's spend the ledger would now grant to other calls.
    fn uncovered(&self, call: CallId) -> u64 {
        let Call { request, hold, spend, is_charged, .. } = &self.calls[call];
        let Some(&(spent, _)) = spend.as_ref().filter(|_| !is_charged) else { return 0 };
        let is_active = |hold: &ReservationId| matches!(self.ask(Request::Get(hold.clone())), Ok(Response::Get(it)) if it.status == ReservationStatus::Active);
        match request.overage_policy {
            _ if !hold.as_ref().is_some_and(is_active)
                && !self.has_standing_estimate(hold.as_ref()) =>
            {
                spent
            }
            Some(OveragePolicy::Reject) => 0,
            _ => spent.saturating_sub(request.estimate.amount),
        }
    }

    /// Checks that a newly admitted call has not reserved money that was already spent.
    ///
    /// Few calls come that close to a limit, so this also checks that the core would have refused
    /// the call if the budget had been slightly too small.
    pub(super) fn check_admission(
        &self,
        call: CallId,
        answer: &ReservationCreateResponse,
        check_remaining: impl Fn(&ReservationCreateResponse) -> Result<(), Error>,
    ) {
        // For spend that has been charged since, the client cannot know whether the charge preceded
        // the reserve if another process sent it, or if a correction has lowered the balances in
        // the meantime.
        let is_unclear =
            self.shares_journals || self.corrections > self.calls[call].corrections_before;
        let counts = |(call, _): &&(CallId, u64)| {
            let is_excused = is_unclear && self.calls[*call].is_charged;
            !is_excused && !self.written_off.contains(call)
        };
        let unsent: Vec<_> = self.calls[call].uncovered.iter().flatten().filter(counts).collect();
        let sum = unsent.iter().map(|it| it.1).sum::<u64>().cast_signed();
        if sum == 0 {
            return;
        }
        let mut answer = answer.clone();
        let left = std::mem::replace(&mut answer.balances[0].remaining.amount, sum - 1);
        assert!(
            left >= sum && check_remaining(&answer).is_err(),
            "call {call} is admitted with {left} left, ignoring the spend of {unsent:?}"
        );
    }

    /// Checks that a released hold is not charged as an estimate.
    pub(super) fn check_release(&self, call: CallId) {
        assert!(
            !self.has_standing_estimate(self.calls[call].hold.as_ref()),
            "call {call} is charged, and spent nothing"
        );
    }
}

impl Environment {
    /// Applies a request to the ledger, and checks the resulting charges.
    pub(super) fn apply(&mut self, request: &Request) -> Result<Response, Error> {
        let answer = self.oracle.ask(request.clone());
        self.read_feed();
        if let (Request::Reserve(reserve), Ok(_)) = (request, &answer)
            && !reserve.dry_run
            && let call = call_of(&reserve.action)
            && self.oracle.calls[call].uncovered.is_none()
        {
            // Once its clock has gone back, the ledger's answers hide which holds have expired.
            let is_rewound = self.oracle.clock_ms.load(Ordering::Relaxed) < self.oracle.latest_ms;
            let known = self.oracle.calls[call].knew_of.iter().filter(|_| !is_rewound);
            let uncovered =
                known.map(|&it| (it, self.oracle.uncovered(it))).filter(|it| it.1 > 0).collect();
            self.oracle.calls[call].uncovered = Some(uncovered);
            self.oracle.calls[call].corrections_before = self.oracle.corrections;
        }
        answer
    }

    pub(super) fn read_feed(&mut self) {
        let scan = FeedScan { after: self.oracle.feed, most: 1_000 };
        let slice = Ledger::clone(&self.oracle.ledger).feed(scan).now_or_never().unwrap().unwrap();
        self.oracle.feed = Some(slice.next);
        for entry in &slice.entries {
            self.check_entry(entry);
        }
    }

    fn check_entry(&mut self, entry: &Entry) {
        let charge = match &entry.fact {
            Fact::Charge(_) if entry.id.ends_with("-expired") => {
                assert_eq!(self.scenario.on_expiry, OnExpiry::Charge);
                self.log(format_args!("the ledger charges {}", entry.id));
                self.oracle.estimates.insert(entry.id.to_string());
                return;
            }
            Fact::Refund(refund) => {
                self.oracle.corrections += 1;
                self.oracle.estimates.remove(&*refund.charge_id);
                return;
            }
            Fact::Charge(charge) => charge,
            Fact::Warning(_) | Fact::Change(_) => return,
        };
        let (number, charged) = (call_of(charge.labels.call().action), charge.figures.charged);
        self.log(format_args!("the ledger charges call {number} {charged}"));
        let call = &self.oracle.calls[number];
        let is_twice = call.is_charged || self.oracle.has_standing_estimate(call.hold.as_ref());
        assert!(!is_twice, "call {number} is charged twice");
        let spent =
            call.spend.as_ref().map(|it| it.0).expect("a call is charged before it has spent");
        // Only the protocol's policies charge less than was spent, and never less than was held.
        let min = match charge.figures.estimate {
            _ if self.scenario.overage == Overage::ChargeInFull
                && call.request.overage_policy.is_none() =>
            {
                spent
            }
            held => spent.min(held.unwrap_or(0)),
        };
        assert!(
            (min..=spent).contains(&charged),
            "call {number} spent {spent}, and is charged {charged}"
        );
        if charged < spent {
            self.trace.count("capped");
        }
        self.trace.count(if charge.figures.estimate.is_some() {
            "charged by a commit"
        } else {
            "charged by an event"
        });
        self.oracle.calls[number].is_charged = true;
        self.oracle.owed.remove(&number);
    }

    /// Whether the call's record is in its machine's journal.
    pub(super) fn is_on_disk(&self, call: CallId, machine: usize) -> bool {
        let Call { tenant, spend, .. } = &self.oracle.calls[call];
        let name = self.scenario.journal_of(*tenant).zip(spend.as_ref().map(|it| it.1.clone()));
        name.is_some_and(|name| self.machines[machine].disk.files.contains_key(&name))
    }

    /// Checks that killing any process now would not lose the spend of a call that has returned.
    pub(super) fn check_owed_spend_is_safe(&self) {
        for (&call, &machine) in &self.oracle.owed {
            let is_safe = self.oracle.calls[call].is_unjournaled || self.is_on_disk(call, machine);
            assert!(
                is_safe,
                "call {call} has returned, and its spend is neither charged nor journaled"
            );
        }
    }
}
