//! Runs one transaction: loads the rows that its requests touch, applies the rules, and writes the
//! changes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::{HashMap, HashSet};

use super::open::WriteConnection;
use super::tables::{Header, Tables};
use super::{File, format1, prune};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::Entry;
use crate::ledger::rows::{AccountId, Memo, Reservation, ReserveKey};
use crate::ledger::rules::{Op, Outcome, Rules, Stop};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::participant::{Participant, StoredPlan};
use crate::ledger::store::queue::{Done, QueuedWrite};
use crate::ledger::working_set::{Changes, Rows};
use crate::ledger::{Plan, Setup};
use crate::occurrence::Occurrence;
use crate::random::Generator;

struct Batch<'a> {
    tables: &'a Tables<'a>,
    rows: Rows,
    random: Generator,
    header: Header,
    is_swept: bool,
    sought_memos: HashSet<String>,
}

/// Writes `jobs` and commits the transaction that `writer` has begun. On an error, the caller must
/// roll back.
pub(super) fn write(
    file: &File,
    writer: &mut WriteConnection,
    jobs: &[QueuedWrite],
) -> Result<Vec<Done>, Error> {
    let Some(setup) = jobs.first().map(|job| &job.participant.setup) else { return Ok(Vec::new()) };
    let (tables, now_ms) = (Tables(&writer.db), (setup.clock)());
    tables.require_unmoved()?;
    let found = tables.header()?;
    let rows = Rows { times: found.times, ..Rows::default() };
    let sought_memos = HashSet::default();
    let mut batch = Batch {
        tables: &tables,
        rows,
        random: Generator::default(),
        header: found,
        is_swept: false,
        sought_memos,
    };
    let is_time_to_prune = batch.rows.times.observe(now_ms) || writer.has_more_to_prune;
    batch.sweep(&setup.plan, now_ms)?;
    if found.format_1_until_ms.is_some() {
        batch.apply_forwarded(setup)?;
    }
    let mut done = Vec::with_capacity(jobs.len());
    for QueuedWrite { op, participant, .. } in jobs {
        let (mut occurrences, outcome) =
            (batch.check_for_changes(file, participant)?, batch.apply(&participant.setup, op)?);
        occurrences.append(&mut batch.rows.changes.occurrences);
        done.push(Done { outcome, occurrences });
    }
    let is_sync_owed =
        !writer.is_syncing && batch.rows.changes.history.iter().any(Entry::is_in_feed);
    let mut header = batch.save()?;
    prune::by_count(&tables, &mut header, now_ms)?;
    if is_time_to_prune {
        writer.has_more_to_prune = prune::by_age(&tables, &mut header, setup.keep_history_ms)?;
    }
    if header != found {
        tables.put_header(&header)?;
    }
    tables.execute("COMMIT", [])?;
    if is_sync_owed {
        // An expiry or its correction moved money in an unsynced transaction. A checkpoint syncs
        // the log first.
        drop(writer.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)"));
    }
    file.has_format_1.store(header.format_1_until_ms.is_some(), Ordering::SeqCst);
    Ok(done)
}

impl Batch<'_> {
    /// Returns the occurrences about a replaced file or a differing plan that the client has not
    /// yet reported.
    fn check_for_changes(
        &mut self,
        file: &File,
        participant: &Participant,
    ) -> Result<Vec<Occurrence>, Error> {
        let mut occurrences = Vec::new();
        if participant.sees_another_store(file.replacements.load(Ordering::SeqCst)) {
            occurrences.push(Occurrence::LedgerReplaced { path: file.path.clone() });
        }
        let (notice, ours) =
            participant.compare_plans(&file.path.display(), self.header.plan_hash, || {
                self.tables.plan()
            })?;
        if let Some(StoredPlan { json, hash }) = ours {
            self.tables.execute("UPDATE ledger SET plan = ?", [json])?;
            self.header.plan_hash = Some(*hash);
        }
        occurrences.extend(notice);
        Ok(occurrences)
    }

    fn sweep(&mut self, plan: &Plan, now_ms: u64) -> Result<(), Error> {
        let overdue = self.tables.holds_overdue(now_ms, SWEEP_STEP)?;
        self.is_swept = overdue.len() < SWEEP_STEP;
        for reservation in overdue {
            let id = Arc::clone(&reservation.id);
            self.keep(reservation)?;
            Rules { plan, rows: &mut self.rows, random: &mut self.random, now_ms, is_swept: false }
                .expire(&id);
        }
        Ok(())
    }

    fn load_account(&mut self, id: &AccountId) -> Result<(), Error> {
        if !self.rows.accounts.contains_key(id) {
            self.rows
                .accounts
                .extend(self.tables.balance(id)?.map(|account| (id.clone(), account)));
        }
        Ok(())
    }

    /// Loads a reservation and its accounts, unless this transaction already has them.
    fn keep(&mut self, reservation: Reservation) -> Result<(), Error> {
        reservation.account_ids().try_for_each(|id| self.load_account(&id))?;
        self.rows
            .reservations
            .entry(Arc::clone(&reservation.id))
            .or_insert_with(|| Box::new(reservation));
        Ok(())
    }

    /// Loads the memos and entries that `op` touches, given the rows so far. Returns whether it
    /// found any.
    fn load_further(&mut self, op: &Op) -> Result<bool, Error> {
        let count = self.rows.memos.len() + self.rows.entries.len();
        for key in op.memo_keys(&self.rows) {
            if !self.rows.memos.contains_key(&key) && self.sought_memos.insert(key.clone()) {
                self.rows.memos.extend(self.tables.memo_by_key(&key)?.map(|memo| (key, memo)));
            }
        }
        for id in op.entry_ids(&self.rows) {
            if self.rows.entry(&id).is_none() {
                self.rows.entries.extend(self.tables.entry_by_id(&id)?.map(|entry| (id, entry)));
            }
        }
        Ok(self.rows.memos.len() + self.rows.entries.len() > count)
    }

    fn load(&mut self, op: &Op) -> Result<(), Error> {
        for id in op.reservation_ids() {
            if !self.rows.reservations.contains_key(id) {
                self.tables.hold(id)?.map_or(Ok(()), |reservation| self.keep(reservation))?;
            }
        }
        if let Op::Reserve(request, _) = op
            && let key = ReserveKey(Arc::clone(request))
            && !self.rows.keys.contains_key(&key)
            && let Some(earlier) = self.tables.hold_by_key(request)?
        {
            self.rows.keys.insert(key, Arc::clone(&earlier.id));
            self.keep(earlier)?;
        }
        while self.load_further(op)? {}
        op.account_ids().into_iter().try_for_each(|id| self.load_account(id))
    }

    /// The outer error comes from the store, and ends the transaction.
    fn apply(&mut self, setup: &Setup, op: &Op) -> Result<Result<Outcome, Stop>, Error> {
        self.load(op)?;
        let (plan, rows, now_ms) = (&setup.plan, &mut self.rows, (setup.clock)());
        Ok(Rules { plan, rows, random: &mut self.random, now_ms, is_swept: self.is_swept }
            .apply(op))
    }

    /// Applies the requests forwarded from format 1 processes. Spend that this process's budgets
    /// cannot accept is left for another process.
    fn apply_forwarded(&mut self, setup: &Setup) -> Result<(), Error> {
        for (seq, asked) in format1::forwarded(self.tables)? {
            let mut is_done = true;
            for request in &asked {
                let op = Op::of(request, &setup.plan)?;
                let refusal = match self.apply(setup, &op)? {
                    Ok(_) => None,
                    Err(Stop::Refused(error)) => Some(error.kind()),
                    Err(Stop::Unswept) => Some(ErrorKind::Overloaded),
                };
                let is_charged = matches!(
                    refusal,
                    None | Some(ErrorKind::IdempotencyMismatch | ErrorKind::ReservationFinalized)
                );
                is_done = is_charged || !op.moves_money();
                if refusal != Some(ErrorKind::ReservationExpired) {
                    break;
                }
            }
            if is_done {
                format1::remove_forwarded(self.tables, seq)?;
            }
        }
        Ok(())
    }

    /// Writes each changed row once.
    fn save(self) -> Result<Header, Error> {
        let Self { tables, mut rows, mut header, .. } = self;
        let Changes { accounts, reservations, relabelled, memos, history, entries, .. } =
            std::mem::take(&mut rows.changes);
        let mut is_new = HashMap::default();
        for (id, before) in accounts {
            is_new.entry(id).or_insert(before.is_none());
        }
        for (id, is_new) in is_new {
            match rows.accounts.get(&id) {
                Some(account) => tables.put_balance(&id, account, is_new)?,
                None => tables.delete_balance(&id)?,
            }
        }
        let (mut saved, mut last_seq) = (HashSet::default(), None);
        for (id, _) in reservations {
            let Some(reservation) = rows.reservations.get(&id).filter(|_| saved.insert(id)) else {
                continue;
            };
            if let Some(seq) = reservation.seq {
                tables.update_hold(seq, reservation)?;
            } else {
                let seq = tables.add_hold(reservation, &mut last_seq)?;
                header.holds_ahead += u64::from(seq > header.pruned_seq);
            }
        }
        for id in relabelled {
            rows.reservations.get(&id).map_or(Ok(()), |hold| tables.relabel_hold(hold))?;
        }
        for (key, before) in memos {
            let is_question =
                |memo: Option<&Memo>| u64::from(memo.is_some_and(|it| !it.guards_money()));
            let after = rows.memos.get(&key);
            header.questions = (header.questions + is_question(after))
                .saturating_sub(is_question(before.as_ref()));
            match after {
                Some(memo) => tables.put_memo(&key, memo)?,
                None => _ = tables.execute("DELETE FROM answers WHERE key = ?", [key])?,
            }
        }
        for entry in entries.iter().filter_map(|id| rows.entries.get(id)) {
            tables.put_entry(entry, entry.place)?;
        }
        tables.add_history(&history, header.forgotten_position)?;
        Ok(Header { times: rows.times, ..header })
    }
}
