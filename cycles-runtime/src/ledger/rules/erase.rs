//! Erases one value of a key from the rows that contain it, without restoring any budget to the
//! subject that it identifies.

use std::sync::Arc;

use super::{Outcome, Rules, Stop, Tally};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::history::{Change, ChangeKind, Entry, EntryId, Fact, Labels, RecordedCharge};
use crate::ledger::key_value::KeyValue;
use crate::ledger::rows::{
    AccountId, Hashing, KEEP_EMPTIED_MS, Memo, Remembered, Reservation, Snapshot, State,
    credited_path,
};
use crate::protocol::{Amount, Metadata, limits};

/// Rows that may contain the value. The rules skip any that do not.
#[derive(Clone, Debug, Default)]
pub(in crate::ledger) struct Traces {
    pub(in crate::ledger) accounts: Vec<AccountId>,
    pub(in crate::ledger) holds: Vec<ReservationId>,
    pub(in crate::ledger) memos: Vec<String>,
    pub(in crate::ledger) entries: Vec<EntryId>,
    /// Whether a ledger in memory has the value in its report totals. The store erases those
    /// itself.
    pub(in crate::ledger) has_sums: bool,
}

impl Traces {
    /// Splits the holds, memos and entries into parts, with at most `size` of each in a part.
    pub(in crate::ledger) fn in_parts(&self, size: usize) -> impl Iterator<Item = Self> {
        fn part<T: Clone>(all: &[T], size: usize, number: usize) -> Vec<T> {
            all.chunks(size).nth(number).unwrap_or_default().to_vec()
        }
        let longest = self.holds.len().max(self.memos.len()).max(self.entries.len());
        (0..longest.div_ceil(size)).map(move |number| Self {
            holds: part(&self.holds, size, number),
            memos: part(&self.memos, size, number),
            entries: part(&self.entries, size, number),
            ..Self::default()
        })
    }
}

/// One transaction of an erasure.
#[derive(Debug)]
pub(in crate::ledger) struct EraseStep {
    pub(in crate::ledger) target: KeyValue,
    pub(in crate::ledger) traces: Traces,
    /// Whether an earlier step has already added the erasure to the feed.
    pub(in crate::ledger) is_announced: bool,
}

impl KeyValue {
    pub(in crate::ledger) fn is_in_hold(&self, hold: &Reservation) -> bool {
        self.is_in_call(&hold.request.subject, &hold.request.action)
    }

    pub(in crate::ledger) fn is_in_memo(&self, key: &str, memo: &Memo) -> bool {
        match &memo.remembered {
            Remembered::DryRun { request, .. } => {
                self.is_in_call(&request.subject, &request.action)
            }
            Remembered::Decision { request, .. } => {
                self.is_in_call(&request.subject, &request.action)
            }
            Remembered::Event { request, .. } => self.is_in_call(&request.subject, &request.action),
            _ => credited_path(key).is_some_and(|path| self.is_in_path(path)),
        }
    }

    pub(in crate::ledger) fn is_in_labels(&self, labels: &Labels) -> bool {
        self.is_in_call(labels.call().subject, labels.call().action)
    }

    pub(in crate::ledger) fn is_in_entry(&self, entry: &Entry) -> bool {
        match &entry.fact {
            Fact::Charge(charge) => self.is_in_labels(&charge.labels),
            Fact::Refund(refund) => self.is_in_labels(&refund.charge.labels),
            Fact::Warning(warning) => self.is_in_path(&warning.account.path),
            Fact::Change(change) => self.is_in_path(&change.account.path),
        }
    }

    pub(in crate::ledger) fn labels_without_value(&self, labels: &Labels) -> Labels {
        let mut labels = labels.copied();
        self.remove_from_call(&mut labels.subject, &mut labels.action);
        labels.into()
    }

    fn erase_from_charge(&self, charge: &mut RecordedCharge) {
        charge.labels = self.labels_without_value(&charge.labels);
        if let Some(shares) = &mut charge.shares {
            *shares =
                shares.iter().filter(|share| !self.is_in_path(&share.path)).cloned().collect();
        }
    }

    fn erase_from_entry(&self, entry: &mut Entry) {
        match &mut entry.fact {
            Fact::Charge(charge) => self.erase_from_charge(charge),
            Fact::Refund(refund) => self.erase_from_charge(&mut refund.charge),
            Fact::Warning(it) => it.account.path = self.path_without_value(&it.account.path),
            Fact::Change(change) => {
                change.account.path = self.path_without_value(&change.account.path);
                change.key = None;
            }
        }
    }

    /// Also removes all free text, since that may repeat the value. The hold keeps its id and
    /// state, so that a resent commit is not charged again.
    fn erase_from_hold(&self, hold: &mut Reservation) {
        let others = |account: &Snapshot| !self.is_in_path(&account.path);
        let request = Arc::make_mut(&mut hold.request);
        self.remove_from_call(&mut request.subject, &mut request.action);
        request.idempotency_key = hold.id.to_string();
        request.metadata = Metadata::new();
        request.action.tags.clear();
        hold.scope_path = request.subject.scope_path().into();
        hold.accounts.retain(others);
        hold.extensions.clear();
        match &mut hold.state {
            State::Committed { request, accounts, .. } => {
                let commit = Arc::make_mut(request);
                (commit.metadata, commit.metrics) = (Metadata::new(), None);
                if commit.idempotency_key.contains(&self.value) {
                    commit.idempotency_key.clear();
                }
                accounts.retain(others);
            }
            State::Released { request, accounts, .. } => {
                let release = Arc::make_mut(request);
                (release.idempotency_key, release.reason) = (String::new(), None);
                accounts.retain(others);
            }
            State::Expired { charged: Some(shares), .. } => {
                shares.retain(|share| !self.is_in_path(&share.path));
            }
            State::Expired { .. } | State::Active => {}
        }
    }
}

fn still_in_use(target: &KeyValue, problem: &str) -> Stop {
    Error::invalid(format!("this value of {} cannot be erased yet: {problem}", target.key)).into()
}

impl Rules<'_> {
    fn has_value(&self, target: &KeyValue, traces: &Traces) -> bool {
        let rows = &*self.rows;
        let in_hold = |id| rows.reservations.get(id).is_some_and(|hold| target.is_in_hold(hold));
        let in_memo =
            |key: &String| rows.memos.get(key).is_some_and(|memo| target.is_in_memo(key, memo));
        let in_entry = |id: &EntryId| rows.entry(id).is_some_and(|entry| target.is_in_entry(entry));
        traces.has_sums
            || traces.accounts.iter().any(|id| rows.accounts.contains_key(id))
            || traces.holds.iter().any(in_hold)
            || traces.memos.iter().any(in_memo)
            || traces.entries.iter().any(in_entry)
    }

    pub(super) fn erase(&mut self, step: &EraseStep) -> Result<Outcome, Stop> {
        let EraseStep { target, traces, is_announced } = step;
        if !self.has_value(target, traces) {
            return Ok(Outcome::Unchanged);
        }
        for id in &traces.holds {
            self.expire(id);
        }
        let is_running =
            |hold: &Reservation| hold.deadline_ms().is_some() && target.is_in_hold(hold);
        let mut holds = traces.holds.iter().filter_map(|id| self.rows.reservations.get(id));
        let stored = traces.accounts.iter().filter(|id| self.rows.accounts.contains_key(id));
        let tallies: Vec<Tally<'_>> = stored
            .map(|id| self.tally(id.clone(), self.plan.covering(&id.path, id.unit)))
            .collect();
        if holds.any(|hold| is_running(hold)) || tallies.iter().any(|it| it.account.reserved > 0) {
            return Err(still_in_use(target, "it has calls running; freeze it, and let them end"));
        }
        if let Some(tally) = tallies.iter().find(|tally| tally.account.credit > 0) {
            let credit = Amount::new(tally.id.unit, tally.account.credit);
            let problem = format!("it has {credit} of credit left; revoke that first");
            return Err(still_in_use(target, &problem));
        }

        let hashing = self.start_hashing(&target.key, |it| &mut it.erased_keys);
        for tally in tallies {
            self.hide_account(tally, &hashing);
        }
        for key in &traces.memos {
            self.hide_memo(key, target, &hashing);
        }
        for id in &traces.holds {
            if self.rows.reservations.get(id).is_some_and(|hold| target.is_in_hold(hold)) {
                self.rows.relabel_reservation(id, |hold| target.erase_from_hold(hold));
            }
        }
        if !is_announced {
            self.record_change(Change::new(ChangeKind::Erase, target.as_account()));
        }
        let unwritten = self.rows.changes.history.iter().map(|entry| Arc::clone(&entry.id));
        for id in unwritten.chain(traces.entries.iter().cloned()).collect::<Vec<_>>() {
            if self.rows.entry(&id).is_some_and(|entry| target.is_in_entry(entry)) {
                self.rows.change_entry(&id, |entry| target.erase_from_entry(entry));
            }
        }
        Ok(Outcome::Done)
    }

    /// Moves an account to a memo under its keyed hash, for as long as it would have been kept.
    fn hide_account(&mut self, mut tally: Tally<'_>, hashing: &Hashing) {
        self.save_side_effects(&mut tally);
        let Tally { id, account, .. } = tally;
        let keep_until_ms =
            account.empty_from_ms().map_or(limits::AMOUNT, |it| it + KEEP_EMPTIED_MS);
        if let Some(key) = hashing.hidden_account_keys(&id).into_iter().next() {
            let remembered = Remembered::ErasedAccount(Box::new(account));
            self.rows.put_memo(key, Memo { keep_until_ms, remembered });
        }
        self.rows.remove_account(id);
    }

    /// Deletes a memo. A memo that prevents a credit or event from counting twice is kept under a
    /// keyed hash.
    fn hide_memo(&mut self, key: &str, target: &KeyValue, hashing: &Hashing) {
        let memo = self.rows.memos.get(key).filter(|memo| target.is_in_memo(key, memo));
        let Some(Memo { keep_until_ms, remembered }) = memo.cloned() else { return };
        self.rows.remove_memo(key);
        let remembered = match remembered {
            Remembered::Credit(_) => remembered,
            Remembered::Event { .. } => Remembered::ErasedEvent,
            _ => return,
        };
        if let Some(hidden) = hashing.moved_keys(key).into_iter().next() {
            self.rows.put_memo(hidden, Memo { keep_until_ms, remembered });
        }
    }
}
