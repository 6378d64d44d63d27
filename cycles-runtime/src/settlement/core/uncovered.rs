//! Tracks unconfirmed spend. The part of it that no hold reserves is *uncovered*.
//!
//! The authority would grant that money to new calls, so new calls wait until the spend is
//! confirmed. Spend is *stuck* if it is temporarily refused or keeps failing. Calls do not wait for
//! stuck spend; it is subtracted from the remaining budget that the authority reports.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Cover;
use crate::authority::{Authority, Group, ReservationId};
use crate::journal::Record;
use crate::protocol::{Action, Amount, Balance, Unit};

/// A record is stuck after this many failures, counting only those between which the authority
/// answered other requests.
const MAX_STRIKES: u8 = 5;
/// How long stuck spend counts against new calls. The limit keeps it from blocking them
/// permanently.
const STUCK_COUNTS_FOR: Duration = Duration::from_secs(3_600);
/// How many recent charges are remembered, for checking the reserves that overlapped them.
const MAX_RECENT_CHARGES: usize = 1_024;

/// The amount that a record spent, and the accounts that it is charged to.
#[derive(Clone, Debug)]
struct Spend {
    group: Group,
    /// The paths of its balances, if known.
    accounts: Vec<Arc<str>>,
    amount: u64,
}

impl Spend {
    fn of(record: &Record, authority: &dyn Authority) -> Option<Self> {
        let (Amount { unit, amount }, subject) = (record.actual()?, record.subject());
        let group =
            subject.as_ref().map_or_else(|| Group::any(unit), |it| authority.group(it, unit));
        let action = record.action().unwrap_or_else(Action::unknown);
        let accounts = subject.map(|subject| authority.accounts(&subject, &action, unit));
        Some(Self { group, accounts: accounts.unwrap_or_default(), amount })
    }
}

/// Why an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// The authority may be down. `answers` is how many requests it had answered by then.
    Outage { answers: u64 },
    /// The authority responded, and does not accept this record for now.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Progressing,
    Stuck { counts_until: Instant },
    Uncounted,
}

#[derive(Debug)]
struct Entry {
    /// A sequence number, in the order in which the records became known.
    number: u64,
    spend: Spend,
    hold: Option<Cover>,
    status: Status,
    strikes: u8,
    answers: Option<u64>,
}

impl Entry {
    fn uncovered(&self) -> u64 {
        let held = self.hold.map_or(0, |hold| hold.amount.saturating_add(hold.also_held));
        self.spend.amount.saturating_sub(held)
    }

    fn is_awaited(&self) -> bool {
        (self.hold.is_none() || self.uncovered() > 0) && self.status == Status::Progressing
    }

    fn next_change(&self) -> Option<Instant> {
        match (self.hold, self.status) {
            (Some(hold), _) => Some(hold.expiry.at),
            (None, Status::Stuck { counts_until }) => Some(counts_until),
            _ => None,
        }
    }

    fn counted_scopes(&self) -> impl Iterator<Item = (Unit, Arc<str>)> {
        let counts = self.uncovered() > 0 && self.status != Status::Uncounted;
        self.spend
            .accounts
            .iter()
            .filter(move |_| counts)
            .map(|path| (self.spend.group.unit, Arc::clone(path)))
    }
}

/// Uncovered spend that was recently confirmed. A reserve that was in flight at the time may have
/// been decided before this charge.
#[derive(Debug)]
struct RecentCharge {
    amount: u64,
    /// The balances after the charge.
    balances: Vec<Balance>,
}

impl RecentCharge {
    fn is_missing_from(&self, balance: &Balance) -> bool {
        // A charge raises spent plus debt. If it is capped, it sets `is_over_limit`.
        let charged = |it: &Balance| {
            let sum: u128 = it.spent.iter().chain(&it.debt).map(|it| u128::from(it.amount)).sum();
            (sum, it.is_over_limit)
        };
        let same = |it: &&Balance| {
            it.scope_path == balance.scope_path && it.remaining.unit == balance.remaining.unit
        };
        self.balances.iter().find(same).is_some_and(|after| charged(after) > charged(balance))
    }
}

#[derive(Debug, Default)]
pub(super) struct Uncovered {
    /// Newest first.
    recent_charges: VecDeque<RecentCharge>,
    /// The total number of charges ever added to `recent_charges`.
    pub(super) confirmations: usize,
    entries: HashMap<ReservationId, Entry>,
    count: u64,
    // The remaining fields are indexes of `entries`.
    awaited: HashMap<Group, BTreeSet<u64>>,
    sums: HashMap<(Unit, Arc<str>), u128>,
    changes: BTreeSet<(Instant, ReservationId)>,
    holds: BTreeSet<(u64, ReservationId)>,
}

impl Uncovered {
    fn insert(&mut self, id: &ReservationId, entry: Entry) {
        if entry.is_awaited() {
            self.awaited.entry(entry.spend.group.clone()).or_default().insert(entry.number);
        }
        for scope in entry.counted_scopes() {
            *self.sums.entry(scope).or_default() += u128::from(entry.uncovered());
        }
        self.changes.extend(entry.next_change().map(|at| (at, id.clone())));
        self.holds.extend(entry.hold.map(|hold| (hold.expiry.authority_ms, id.clone())));
        self.entries.insert(id.clone(), entry);
    }

    fn take(&mut self, id: &ReservationId) -> Option<Entry> {
        let entry = self.entries.remove(id)?;
        if let Some(numbers) = self.awaited.get_mut(&entry.spend.group)
            && numbers.remove(&entry.number)
            && numbers.is_empty()
        {
            self.awaited.remove(&entry.spend.group);
        }
        for scope in entry.counted_scopes() {
            let sum =
                self.sums.remove(&scope).unwrap_or(0).saturating_sub(entry.uncovered().into());
            self.sums.extend((sum > 0).then_some((scope, sum)));
        }
        entry.next_change().map(|at| self.changes.remove(&(at, id.clone())));
        entry.hold.map(|hold| self.holds.remove(&(hold.expiry.authority_ms, id.clone())));
        Some(entry)
    }

    fn update(&mut self, id: &ReservationId, change: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.take(id) {
            change(&mut entry);
            self.insert(id, entry);
        }
    }

    /// Adds a record, or updates its hold's expiry. A record that has lost its hold never regains
    /// it.
    pub(super) fn note(&mut self, record: &Record, authority: &dyn Authority, hold: Option<Cover>) {
        let id = &record.id;
        if self.entries.contains_key(id) {
            return self.update(id, |entry| entry.hold = entry.hold.and(hold));
        }
        let Some(spend) = Spend::of(record, authority) else { return };
        self.count += 1;
        let (number, status) = (self.count, Status::Progressing);
        self.insert(id, Entry { number, spend, hold, status, strikes: 0, answers: None });
    }

    pub(super) fn failed(&mut self, id: &ReservationId, failure_kind: FailureKind, now: Instant) {
        self.update(id, |entry| {
            if let FailureKind::Outage { answers } = failure_kind
                && entry.answers.replace(answers).is_some_and(|before| answers > before)
            {
                entry.strikes = entry.strikes.saturating_add(1);
            }
            let is_stuck = failure_kind == FailureKind::Rejected || entry.strikes >= MAX_STRIKES;
            entry.status = match entry.status {
                _ if !is_stuck => Status::Progressing,
                Status::Progressing => Status::Stuck { counts_until: now + STUCK_COUNTS_FOR },
                stuck => stuck,
            };
        });
    }

    /// Removes a record, and returns whether it was present. `balances` are the balances after its
    /// charge, if they are known.
    pub(super) fn remove(&mut self, id: &ReservationId, balances: &[Balance]) -> bool {
        let Some(entry) = self.take(id) else { return false };
        if entry.uncovered() > 0 {
            self.recent_charges.push_front(RecentCharge {
                amount: entry.uncovered(),
                balances: balances.to_vec(),
            });
            self.recent_charges.truncate(MAX_RECENT_CHARGES);
            self.confirmations = self.confirmations.wrapping_add(1);
        }
        true
    }

    pub(super) fn contains(&self, id: &ReservationId) -> bool {
        self.entries.contains_key(id)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Expires holds, and stops counting spend that has been stuck for too long.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some((_, id)) = self.changes.first().filter(|(at, _)| *at <= now).cloned() {
            self.update(&id, |entry| {
                if entry.hold.take().is_none() {
                    entry.status = Status::Uncounted;
                }
            });
        }
    }

    /// Expires holds by the authority's clock, which keeps running while this process is suspended.
    pub(super) fn advance_authority(&mut self, now_ms: u64) {
        while let Some((_, id)) = self.holds.first().filter(|(at, _)| *at < now_ms).cloned() {
            self.update(&id, |entry| entry.hold = None);
        }
    }

    /// Returns the latest sequence number.
    pub(super) fn latest(&self) -> u64 {
        self.count
    }

    /// Whether a call in `group` must wait for spend with a sequence number up to `last`.
    pub(super) fn delays(&self, group: &Group, last: u64) -> bool {
        let oldest = |group: &Group| self.awaited.get(group)?.first().copied();
        !self.awaited.is_empty() && group.and_any().iter().filter_map(oldest).any(|it| it <= last)
    }

    pub(super) fn awaited_by(&self, groups: &[Group]) -> HashSet<ReservationId> {
        let is_awaited = |entry: &Entry| entry.is_awaited() && groups.contains(&entry.spend.group);
        self.entries
            .iter()
            .filter(|(_, entry)| is_awaited(entry))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Returns the first of a reserve's `balances` whose remaining budget is less than its
    /// uncovered spend, together with the amount of that spend.
    pub(super) fn shortfall<'a>(
        &self,
        balances: &'a [Balance],
        confirmations_before: usize,
    ) -> Option<(&'a Balance, u64)> {
        let overlapping =
            self.recent_charges.iter().take(self.confirmations.wrapping_sub(confirmations_before));
        if self.sums.is_empty() && overlapping.len() == 0 {
            return None;
        }
        balances.iter().find_map(|balance| {
            let unsent =
                self.sums.get(&(balance.remaining.unit, balance.scope_path.as_str().into()));
            let overtaken = overlapping.clone().filter(|it| it.is_missing_from(balance));
            let sum: u128 = overtaken.map(|it| it.amount.into()).chain(unsent.copied()).sum();
            let is_short = u128::try_from(balance.remaining.amount).unwrap_or(0) < sum;
            is_short.then(|| (balance, u64::try_from(sum).unwrap_or(u64::MAX)))
        })
    }
}
