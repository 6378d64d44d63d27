//! Reads the headroom of each run and account that a call counts against.

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::admit::Admission;
use super::{Call, Host, Run};
use crate::authority::Attempt;
use crate::error::Error;
use crate::protocol::{Balance, ReservationCreateRequest, Unit};
use crate::waiting::{Demand, Fit, Headroom, Identity, Limit, ReadHeadroom};

/// Returns the runs and the accounts that `request` is held on.
pub(super) fn limits_of(
    host: &dyn Host,
    run: Option<&Arc<Run>>,
    request: &ReservationCreateRequest,
) -> Vec<Limit> {
    let ReservationCreateRequest { subject, action, estimate, .. } = request;
    let accounts = host.route().authority.accounts(subject, action, estimate.unit);
    let mut limits = run.map(|run| run.limits_in(estimate.unit)).unwrap_or_default();
    limits.extend(accounts.into_iter().map(|path| Limit::Account(path, estimate.unit)));
    limits
}

pub(super) enum Source {
    Run(Arc<Run>),
    Account(Box<Balance>),
}

/// The current state of one of a call's limits.
pub(super) struct Constraint {
    pub(super) limit: Limit,
    pub(super) source: Source,
    pub(super) headroom: Headroom,
    /// How much of the limit the enclosing calls hold.
    pub(super) enclosing: u64,
}

/// The current state of all of a call's limits.
#[derive(Default)]
pub(super) struct LimitSnapshot {
    pub(super) constraints: Vec<Constraint>,
    /// The balances could not be read, so `constraints` lacks the accounts.
    pub(super) has_failed: bool,
}

impl LimitSnapshot {
    pub(super) fn fit_by(
        &self,
        demand: Demand,
        headroom_of: impl Fn(&Constraint) -> Headroom,
    ) -> Fit {
        let headroom = self.constraints.iter().map(headroom_of).reduce(Headroom::and);
        headroom.map_or(Fit::Now(demand.wanted), |headroom| demand.fit(headroom))
    }

    pub(super) fn fit(&self, demand: Demand) -> Fit {
        self.fit_by(demand, |it| it.headroom.inside(it.enclosing))
    }

    pub(super) fn tightest(&self) -> Option<&Constraint> {
        self.constraints.iter().min_by_key(|it| it.headroom.left())
    }

    pub(super) fn balances(&self) -> impl Iterator<Item = &Balance> {
        self.constraints.iter().filter_map(|it| match &it.source {
            Source::Account(balance) => Some(&**balance),
            Source::Run(_) => None,
        })
    }

    /// Adds the figures of the account that refused, where a server's error lacks them.
    pub(super) fn add_figures(&self, refusal: Error, asked: u64) -> Error {
        let spent_then_tightest = |it: &&Balance| {
            let with_holds = it.remaining.amount.saturating_add_unsigned(Headroom::of(it).held());
            (with_holds.min(asked.cast_signed()), it.remaining.amount)
        };
        let balance = self.balances().min_by_key(spent_then_tightest);
        let figures = balance.and_then(|it| Some((it, it.spent?, it.reserved?)));
        match figures {
            Some((balance, spent, held)) if !refusal.details().contains_key("held") => refusal
                .with_note(&format!("{} has {spent} spent, {held} held", balance.scope_path))
                .with_detail("requested", asked)
                .with_detail("spent", spent.amount)
                .with_detail("held", held.amount),
            _ => refusal,
        }
    }
}

impl Admission {
    pub(super) fn parent_on(&self, limit: &Limit) -> Option<Identity> {
        let has_hold = |call: &Call| call.hold_on(limit, self.host.engine()) > 0;
        self.enclosing_calls().find(has_hold).map(|call| call.identity())
    }

    fn enclosing_calls(&self) -> impl Iterator<Item = Call> {
        std::iter::successors(self.parent.clone(), Call::parent).filter(|call| !call.has_ended())
    }

    fn unit(&self) -> Unit {
        self.request.estimate.unit
    }

    /// Returns a function that reads the balances of the call's accounts. The function does not
    /// keep the client alive.
    fn read_balances(&self) -> impl Fn() -> BoxFuture<'static, Option<Vec<Balance>>> + use<> {
        let settler = &self.host.engine().settler;
        let (executor, timeout) = (settler.executor.clone(), settler.timeout);
        let authority = Arc::clone(&self.delivery.route.authority);
        let (request, trace) = (Arc::clone(&self.request), self.delivery.trace);
        move || {
            let (authority, request) = (Arc::clone(&authority), Arc::clone(&request));
            let unit = request.estimate.unit;
            let read = authority.capabilities().start(&executor, async move {
                authority.balances_of(request, Attempt::new(trace, timeout)).await
            });
            Box::pin(async move {
                let mut balances = read.await.flatten().ok()?;
                balances.retain(|balance| balance.remaining.unit == unit);
                Some(balances)
            })
        }
    }

    fn constraint(&self, limit: Limit, source: Source, headroom: Headroom) -> Constraint {
        let holds = self.enclosing_calls().map(|call| call.hold_on(&limit, self.host.engine()));
        Constraint { enclosing: holds.fold(0, u64::saturating_add), limit, source, headroom }
    }

    pub(super) async fn snapshot(&self, demand: Demand) -> LimitSnapshot {
        let (unit, mut snapshot) = (self.unit(), LimitSnapshot::default());
        for run in self.counted_run().into_iter().flat_map(Run::chain) {
            if let Some(headroom) = run.headroom_in(unit) {
                let source = Source::Run(Arc::clone(run));
                snapshot.constraints.push(self.constraint(run.limit_in(unit), source, headroom));
            }
        }
        if snapshot.fit(demand) != Fit::Never {
            let is_hung = self.host.engine().settler.outage_refusal().is_some();
            let balances = if is_hung { None } else { self.read_balances()().await };
            snapshot.has_failed = balances.is_none();
            for balance in balances.unwrap_or_default() {
                let limit = Limit::Account(balance.scope_path.as_str().into(), unit);
                let headroom = Headroom::of(&balance);
                snapshot.constraints.push(self.constraint(
                    limit,
                    Source::Account(balance.into()),
                    headroom,
                ));
            }
        }
        snapshot
    }

    pub(super) fn read_headroom(&self, source: &Source) -> ReadHeadroom {
        match source {
            Source::Run(run) => {
                let (run, unit) = (Arc::clone(run), self.unit());
                Box::new(move || Box::pin(ready(run.headroom_in(unit))))
            }
            Source::Account(balance) => {
                let (read_balances, path) = (self.read_balances(), balance.scope_path.clone());
                Box::new(move || {
                    let (balances, path) = (read_balances(), path.clone());
                    Box::pin(async move {
                        balances.await?.iter().find(|it| it.scope_path == path).map(Headroom::of)
                    })
                })
            }
        }
    }
}
