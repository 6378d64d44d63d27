//! The in-memory store, which lasts as long as the process. It keeps every row loaded and indexed.

use std::collections::hash_map;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::SWEEP_STEP;
use super::recent::Recent;
use super::totals::Totals;
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::history::Entry;
use crate::ledger::key_value::KeyValue;
use crate::ledger::read::{HistoryScan, Line, Position, Scan, Summary, View};
use crate::ledger::rows::{
    Account, AccountId, KEEP_EMPTIED_MS, KEEP_FINISHED_MS, Memo, Reservation, ReserveKey, State,
};
use crate::ledger::rules::{Op, Outcome, Rules, Stop, Traces};
use crate::ledger::working_set::Rows;
use crate::ledger::{Plan, Setup};
use crate::protocol::{Unit, limits};
use crate::random::Generator;
use crate::sync::lock;

/// The limit on event memos, and separately on memos for dry runs and decisions.
const KEEP_MEMOS: usize = 10_000;
/// The call of an expired hold may still be running, and must learn that the hold expired.
const KEEP_EXPIRED: usize = 100_000;
/// The maximum number of rows of each kind that are pruned during one request.
const PRUNE_STEP: usize = 8;

/// An index of accounts by the hash of each of their segments.
type Segments = BTreeSet<(u64, AccountId)>;

#[derive(Debug)]
pub(in crate::ledger) struct Memory(Mutex<Tables>);

#[derive(Debug, Default)]
struct Tables {
    rows: Rows,
    random: Generator,
    keep_finished: usize,
    count: u64,
    created: BTreeMap<Position, ReservationId>,
    deadlines: BTreeMap<(u64, u64), ReservationId>,
    /// Oldest first, each with the time at which it ended.
    settled: VecDeque<(u64, ReservationId)>,
    expired: VecDeque<(u64, ReservationId)>,
    /// Memos by expiry time: first those that do not guard money, then those that do.
    memo_ends: [BTreeSet<(u64, String)>; 2],
    segments: Segments,
    account_ends: BTreeSet<(u64, AccountId)>,
    hasher: RandomState,
    totals: Totals,
    recent: Recent,
}

impl Memory {
    /// Creates a store that remembers the last `keep_finished` committed or released reservations.
    pub(in crate::ledger) fn keeping(keep_finished: usize, now_ms: u64, random: Generator) -> Self {
        let mut tables = Tables { random, keep_finished, ..Tables::default() };
        // This store never loses a hold, so an unknown id belongs to another ledger.
        tables.rows.times.forgotten_ms = u64::MAX;
        tables.totals.began_ms = now_ms;
        Self(Mutex::new(tables))
    }

    pub(in crate::ledger) fn write(&self, setup: &Setup, op: &Op) -> Result<Outcome, Error> {
        loop {
            let mut tables = lock(&self.0);
            let now_ms = (setup.clock)();
            let is_swept = tables.sweep(&setup.plan, now_ms);
            if tables.rows.times.observe(now_ms) {
                let before_ms = tables.rows.times.horizon_ms.saturating_sub(setup.keep_history_ms);
                tables.totals.prune(before_ms);
                tables.recent.prune(before_ms);
            }
            let forgotten = tables.prune();
            tables.load_entries(op);
            let Tables { rows, random, .. } = &mut *tables;
            let outcome = Rules { plan: &setup.plan, rows, random, now_ms, is_swept }.apply(op);
            tables.index_changes();
            if let (Op::Erase(step), Ok(Outcome::Done)) = (op, &outcome) {
                tables.totals.erase(&step.target);
            }
            report(tables, setup);
            // Freed after unlocking, since that is slow enough to delay other threads.
            drop(forgotten);
            match outcome {
                Ok(outcome) => return Ok(outcome),
                Err(Stop::Refused(error)) => return Err(error),
                Err(Stop::Unswept) => {}
            }
        }
    }

    /// Ends every overdue hold, unlocking between steps so that calls can continue.
    pub(in crate::ledger) fn sweep(&self, setup: &Setup) {
        let (now_ms, mut is_swept) = ((setup.clock)(), false);
        while !is_swept {
            let mut tables = lock(&self.0);
            is_swept = tables.sweep(&setup.plan, now_ms);
            report(tables, setup);
        }
    }
}

/// Reports pending occurrences. Unlocks the tables first, since an observer may use the client.
fn report(mut tables: MutexGuard<'_, Tables>, setup: &Setup) {
    let occurrences = std::mem::take(&mut tables.rows.changes.occurrences);
    drop(tables);
    for occurrence in &occurrences {
        setup.reporter.report(occurrence);
    }
}

/// An emptied account is kept for one more period, since an anchor can start the next period inside
/// the last one. A quarter is added because months and days vary in length.
fn droppable_ms(account: &Account) -> Option<u64> {
    let length_ms = account.window.end_ms.saturating_sub(account.window.start_ms);
    let reach_ms = length_ms.saturating_add(length_ms / 4).min(KEEP_EMPTIED_MS);
    Some(account.empty_from_ms()?.saturating_add(reach_ms))
}

impl Tables {
    /// Sweeps one step of overdue holds. Returns whether none is left.
    fn sweep(&mut self, plan: &Plan, now_ms: u64) -> bool {
        for _ in 0..SWEEP_STEP {
            let Some((_, id)) = self.deadlines.first_key_value().filter(|(key, _)| key.0 < now_ms)
            else {
                return true;
            };
            Rules { plan, rows: &mut self.rows, random: &mut self.random, now_ms, is_swept: false }
                .expire(id);
            self.index_changes();
        }
        false
    }

    fn load_entries(&mut self, op: &Op) {
        for id in op.entry_ids(&self.rows) {
            if let Some(entry) = self.recent.find(&id) {
                self.rows.entries.insert(id, entry);
            }
        }
    }

    fn unlist_segments(segments: &mut Segments, hasher: &RandomState, id: &AccountId) {
        for segment in id.segments() {
            segments.remove(&(hasher.hash_one(segment), id.clone()));
        }
    }

    fn holds_with(
        &self,
        target: &KeyValue,
        is_wanted: fn(&Reservation) -> bool,
    ) -> Vec<ReservationId> {
        let holds = self.rows.reservations.values();
        holds
            .filter(|it| is_wanted(it) && target.is_in_hold(it))
            .map(|it| Arc::clone(&it.id))
            .collect()
    }

    fn index_changes(&mut self) {
        let Rows { accounts, reservations, memos, entries, changes, .. } = &mut self.rows;
        for (id, deadline_before) in changes.reservations.drain(..) {
            let Some(reservation) = reservations.get_mut(&id) else { continue };
            let seq = *reservation.seq.get_or_insert_with(|| {
                self.count += 1;
                self.created.insert((reservation.created_ms, self.count), Arc::clone(&id));
                self.count
            });
            deadline_before.map(|at_ms| self.deadlines.remove(&(at_ms, seq)));
            let past = if matches!(reservation.state, State::Expired { .. }) {
                &mut self.expired
            } else {
                &mut self.settled
            };
            match reservation.deadline_ms() {
                Some(at_ms) => drop(self.deadlines.insert((at_ms, seq), id)),
                None => past.extend(reservation.finished_ms().map(|at_ms| (at_ms, id))),
            }
        }
        for (id, keep_until_before) in changes.accounts.drain(..) {
            let Some(&Account { keep_until_ms, .. }) = accounts.get(&id) else {
                Self::unlist_segments(&mut self.segments, &self.hasher, &id);
                keep_until_before.map(|before| self.account_ends.remove(&(before, id)));
                continue;
            };
            match keep_until_before {
                Some(before) if before == keep_until_ms => continue,
                Some(before) => drop(self.account_ends.remove(&(before, id.clone()))),
                None => self
                    .segments
                    .extend(id.segments().map(|it| (self.hasher.hash_one(it), id.clone()))),
            }
            if keep_until_ms < limits::AMOUNT {
                self.account_ends.insert((keep_until_ms, id));
            }
        }
        for (key, before) in changes.memos.drain(..) {
            if let Some(before) = before {
                self.memo_ends[usize::from(before.guards_money())]
                    .remove(&(before.keep_until_ms, key.clone()));
            }
            if let Some(memo) = memos.get(&key).filter(|memo| memo.keep_until_ms < limits::AMOUNT) {
                self.memo_ends[usize::from(memo.guards_money())].insert((memo.keep_until_ms, key));
            }
        }
        for mut entry in changes.history.drain(..) {
            self.totals.add(&mut entry);
            if entry.is_in_feed() {
                self.recent.add(entry);
            }
        }
        if !entries.is_empty() {
            for (_, entry) in std::mem::take(entries) {
                self.recent.replace(entry);
            }
        }
        changes.entries.clear();
        changes.relabelled.clear();
    }

    /// Prunes a few rows that are too old or too many. Returns the last reservation that it
    /// removed.
    fn prune(&mut self) -> Option<Box<Reservation>> {
        let (horizon_ms, mut forgotten) = (self.rows.times.horizon_ms, None);
        let surplus = |past: &mut VecDeque<(u64, ReservationId)>, most| {
            let is_surplus = past.len() > most || past.front()?.0 + KEEP_FINISHED_MS < horizon_ms;
            is_surplus.then(|| past.pop_front())?
        };
        for _ in 0..PRUNE_STEP {
            let next = surplus(&mut self.settled, self.keep_finished);
            let Some((_, id)) = next.or_else(|| surplus(&mut self.expired, KEEP_EXPIRED)) else {
                break;
            };
            let Some(gone) = self.rows.reservations.remove(&id) else { continue };
            self.created.remove(&(gone.created_ms, gone.seq.unwrap_or(0)));
            // The key may since have been used for a newer reservation.
            if let hash_map::Entry::Occupied(latest) =
                self.rows.keys.entry(ReserveKey(Arc::clone(&gone.request)))
                && *latest.get() == id
            {
                latest.remove();
            }
            forgotten = Some(gone);
        }
        for ends in &mut self.memo_ends {
            for _ in 0..PRUNE_STEP {
                if ends.len() <= KEEP_MEMOS
                    && ends.first().is_none_or(|first| first.0 >= horizon_ms)
                {
                    break;
                }
                ends.pop_first().map(|(_, key)| self.rows.memos.remove(&key));
            }
        }
        for _ in 0..PRUNE_STEP {
            if self.account_ends.first().is_none_or(|first| first.0 > horizon_ms) {
                break;
            }
            // An account that is not empty is indexed again when it is written in a later period.
            let Some((_, id)) = self.account_ends.pop_first() else { break };
            match self.rows.accounts.get(&id).and_then(droppable_ms) {
                Some(from_ms) if from_ms <= horizon_ms => {
                    self.rows.accounts.remove(&id);
                    Self::unlist_segments(&mut self.segments, &self.hasher, &id);
                }
                Some(from_ms) => drop(self.account_ends.insert((from_ms, id))),
                None => {}
            }
        }
        forgotten
    }
}

impl View for Memory {
    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        Ok(lock(&self.0).rows.reservations.get(id).map(|it| Reservation::clone(it)))
    }

    fn reservations(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Summary<'_>),
    ) -> Result<(), Error> {
        let (tables, from) = (lock(&self.0), scan.after.map_or(Unbounded, Excluded));
        let show =
            |(_, id): (_, &ReservationId)| tables.rows.reservations.get(id).map(|it| it.summary());
        if scan.newest_first {
            tables
                .created
                .range((Unbounded, from))
                .rev()
                .take(scan.most)
                .filter_map(show)
                .for_each(visit);
        } else {
            tables
                .created
                .range((from, Unbounded))
                .take(scan.most)
                .filter_map(show)
                .for_each(visit);
        }
        Ok(())
    }

    fn account(&self, id: &AccountId) -> Result<Option<Account>, Error> {
        Ok(lock(&self.0).rows.accounts.get(id).cloned())
    }

    fn accounts(
        &self,
        segment: Option<&str>,
        after: Option<&AccountId>,
        most: usize,
    ) -> Result<Vec<(AccountId, Account)>, Error> {
        let first = AccountId { path: "".into(), unit: Unit::UsdMicrocents };
        let (mut found, mut from) = (Vec::new(), None);
        loop {
            let tables = lock(&self.0);
            // Without a segment, each account is found under its first segment.
            let hash = |id: &AccountId| {
                tables.hasher.hash_one(segment.or(id.segments().next()).unwrap_or_default())
            };
            let start = from.take().unwrap_or_else(|| match (after, segment) {
                (Some(after), _) => Excluded((hash(after), after.clone())),
                (None, Some(_)) => Included((hash(&first), first.clone())),
                (None, None) => Unbounded,
            });
            for (looked_at, entry) in tables.segments.range((start, Unbounded)).enumerate() {
                let (under, id) = entry;
                if *under == hash(id) {
                    found.extend(tables.rows.accounts.get(id).map(|it| (id.clone(), it.clone())));
                } else if segment.is_some() {
                    break;
                }
                if found.len() == most {
                    break;
                }
                if looked_at == most {
                    from = Some(Excluded(entry.clone()));
                    break;
                }
            }
            if from.is_none() {
                return Ok(found);
            }
        }
    }

    fn history(
        &self,
        scan: &HistoryScan<'_>,
        visit: &mut dyn FnMut(Line<'_>),
    ) -> Result<u64, Error> {
        let mut next = Some(0);
        while let Some(number) = next {
            next = lock(&self.0).totals.scan(number, scan, visit);
        }
        Ok(lock(&self.0).totals.complete_from_ms())
    }

    /// There are none, since every read follows a sweep.
    fn overdue(&self, _: u64) -> Result<HashMap<AccountId, u64>, Error> {
        Ok(HashMap::default())
    }

    fn memo(&self, key: &str) -> Result<Option<Memo>, Error> {
        Ok(lock(&self.0).rows.memos.get(key).cloned())
    }

    fn entry(&self, id: &str) -> Result<Option<Entry>, Error> {
        Ok(lock(&self.0).recent.find(id))
    }

    fn feed(&self, position: u64, most: usize) -> Result<Vec<Entry>, Error> {
        Ok(lock(&self.0).recent.starting_at(position).take(most).collect())
    }

    fn forgotten_position(&self) -> Result<u64, Error> {
        Ok(lock(&self.0).recent.forgotten)
    }

    /// Only the `cycles` command calls this, and it never uses a ledger in memory.
    #[cfg(feature = "cli")]
    fn changes(&self, _: crate::ledger::Window) -> Result<Vec<Entry>, Error> {
        Ok(Vec::new())
    }

    fn traces(&self, target: &KeyValue) -> Result<Traces, Error> {
        let tables = lock(&self.0);
        let memos = tables.rows.memos.iter().filter(|(key, memo)| target.is_in_memo(key, memo));
        let entries = tables.recent.starting_at(0).filter(|entry| target.is_in_entry(entry));
        Ok(Traces {
            accounts: Vec::new(),
            holds: tables.holds_with(target, |hold| hold.deadline_ms().is_none()),
            memos: memos.map(|(key, _)| key.clone()).collect(),
            entries: entries.map(|entry| entry.id).collect(),
            has_sums: tables.totals.has(target),
        })
    }

    fn active_holds(&self, target: &KeyValue) -> Result<Vec<ReservationId>, Error> {
        Ok(lock(&self.0).holds_with(target, |hold| hold.deadline_ms().is_some()))
    }
}
