//! How much a call may hold now, and whose turn it is. No I/O.

use std::collections::HashSet;

use crate::protocol::{Amount, Balance};

/// How much of a limit is available, and how much more is only held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Headroom {
    /// What is neither spent nor held. It is negative after an overrun.
    left: i128,
    /// What running calls hold, and may release.
    held: i128,
}

impl Headroom {
    pub(crate) fn new(unspent: i128, held: i128) -> Self {
        Self { left: unspent - held, held }
    }

    pub(crate) fn of(balance: &Balance) -> Self {
        let is_some = |amount: Option<Amount>| amount.is_some_and(|it| it.amount > 0);
        // Either refuses every call, whatever is left.
        if balance.is_over_limit || (is_some(balance.debt) && !is_some(balance.overdraft_limit)) {
            return Self { left: -1, held: 0 };
        }
        let held = balance.reserved.map_or(0, |held| held.amount);
        Self { left: balance.remaining.amount.into(), held: held.into() }
    }

    pub(crate) fn left(self) -> u64 {
        self.left.try_into().unwrap_or(0)
    }

    pub(crate) fn held(self) -> u64 {
        self.held.try_into().unwrap_or(u64::MAX)
    }

    fn unspent(self) -> i128 {
        self.left + self.held
    }

    /// Returns the headroom as seen by a call whose enclosing calls hold `enclosing`. They release
    /// nothing before that call ends.
    pub(crate) fn inside(self, enclosing: u64) -> Self {
        Self { held: (self.held - i128::from(enclosing)).max(0), ..self }
    }

    /// Returns the headroom for a call that must fit both limits.
    pub(crate) fn and(self, other: Self) -> Self {
        let left = self.left.min(other.left);
        Self { left, held: self.unspent().min(other.unspent()) - left }
    }

    pub(super) fn after_holding(self, amount: u64) -> Self {
        Self::new(self.unspent(), self.held + i128::from(amount))
    }
}

/// What a call asks to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) wanted: u64,
    /// The smallest hold that the call can run with.
    pub(crate) least: u64,
    /// The call accepts less than `wanted` only if waiting would not get it more.
    pub(crate) prefers_waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    /// The call can hold this much now.
    Now(u64),
    /// The call could hold this much once running calls have released their holds.
    Later(u64),
    Never,
}

impl Demand {
    pub(crate) fn fit(self, headroom: Headroom) -> Fit {
        let within = |available: i128| {
            let amount = u64::try_from(available.min(self.wanted.into())).ok()?;
            (amount >= self.least).then_some(amount)
        };
        match (within(headroom.left), within(headroom.unspent())) {
            (_, None) => Fit::Never,
            (Some(now), Some(later)) if now == later || !self.prefers_waiting => Fit::Now(now),
            (_, Some(later)) => Fit::Later(later),
        }
    }
}

/// Identifies a call or a run, for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity(usize);

impl Identity {
    pub(crate) fn of<T>(pinned: &T) -> Self {
        Self(std::ptr::from_ref(pinned).addr())
    }
}

/// What one call waits for in one queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub(crate) demand: Demand,
    /// The innermost enclosing call that has a hold on this limit.
    pub(crate) parent: Option<Identity>,
    /// How much of this limit all the enclosing calls hold.
    pub(crate) enclosing: u64,
}

/// Whether a call must queue behind an earlier one, given the parent of each.
///
/// A nested call skips ahead of all but its siblings, since the others may be waiting for its
/// parent's hold.
pub(super) fn queues_behind(parent: Option<Identity>, earlier_parent: Option<Identity>) -> bool {
    parent.is_none() || parent == earlier_parent
}

/// Divides a limit's headroom among its waiters, in order of arrival.
pub(super) struct Turns {
    headroom: Headroom,
    /// The parents of the waiters that must keep waiting.
    waiting: HashSet<Option<Identity>>,
}

impl Turns {
    pub(super) fn new(headroom: Headroom) -> Self {
        Self { headroom, waiting: HashSet::new() }
    }

    /// Returns what the next waiter gets. `Fit::Later` means that it keeps waiting.
    pub(super) fn next(&mut self, need: Need) -> Fit {
        let is_behind = || self.waiting.iter().any(|&earlier| queues_behind(need.parent, earlier));
        let fit = match need.demand.fit(self.headroom.inside(need.enclosing)) {
            Fit::Now(amount) if is_behind() => Fit::Later(amount),
            fit => fit,
        };
        match fit {
            Fit::Now(amount) => self.headroom = self.headroom.after_holding(amount),
            Fit::Later(_) => drop(self.waiting.insert(need.parent)),
            Fit::Never => {}
        }
        fit
    }
}
