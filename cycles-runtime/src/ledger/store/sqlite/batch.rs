//! One transaction: load the rows that its requests touch, apply the rules, write what changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::{HashMap, HashSet};

use super::open::WriteConnection;
use super::tables::{Header, Tables};
use super::{File, format1, prune};
use crate::error::Error;
use crate::ledger::Setup;
use crate::ledger::rows::{AccountId, Changes, Reservation, ReserveKey, Rows};
use crate::ledger::rules::{Op, Outcome, Rules, Stop, expire};
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::participant::{Participant, StoredPlan};
use crate::ledger::store::queue::{Done, QueuedWrite};
use crate::occurrence::Occurrence;

pub(super) struct Batch<'a> {
    pub(super) tables: &'a Tables<'a>,
    rows: Rows,
    header: Header,
    is_swept: bool,
}

/// Ends the transaction that `writer` has begun, unless it fails.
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
    let mut batch = Batch { tables: &tables, rows, header: found, is_swept: false };
    let is_time_to_prune = batch.rows.times.observe(now_ms) || writer.has_more_to_prune;
    batch.sweep(now_ms)?;
    if found.format_1_until_ms.is_some() {
        format1::absorb(&mut batch, setup)?;
    }
    let mut done = Vec::with_capacity(jobs.len());
    for QueuedWrite { op, participant, .. } in jobs {
        let (mut occurrences, outcome) =
            (batch.greet(file, participant)?, batch.apply(&participant.setup, op)?);
        occurrences.append(&mut batch.rows.changes.occurrences);
        done.push(Done { outcome, occurrences });
    }
    let mut header = batch.save()?;
    prune::by_count(&tables, &mut header, now_ms)?;
    if is_time_to_prune {
        writer.has_more_to_prune = prune::by_age(&tables, &mut header, setup.keep_history_ms)?;
    }
    if header != found {
        tables.put_header(&header)?;
    }
    tables.execute("COMMIT", [])?;
    file.has_format_1.store(header.format_1_until_ms.is_some(), Ordering::SeqCst);
    Ok(done)
}

impl Batch<'_> {
    /// What a client has not yet been told of the file.
    fn greet(&mut self, file: &File, participant: &Participant) -> Result<Vec<Occurrence>, Error> {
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

    fn sweep(&mut self, now_ms: u64) -> Result<(), Error> {
        let overdue = self.tables.holds_overdue(now_ms, SWEEP_STEP)?;
        self.is_swept = overdue.len() < SWEEP_STEP;
        for reservation in overdue {
            let id = Arc::clone(&reservation.id);
            self.keep(reservation)?;
            expire(&mut self.rows, &id, now_ms);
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

    /// Takes a reservation and its accounts, unless this transaction has it already.
    fn keep(&mut self, reservation: Reservation) -> Result<(), Error> {
        reservation.account_ids().try_for_each(|id| self.load_account(&id))?;
        self.rows
            .reservations
            .entry(Arc::clone(&reservation.id))
            .or_insert_with(|| Box::new(reservation));
        Ok(())
    }

    fn load(&mut self, op: &Op) -> Result<(), Error> {
        if let Some(id) = op.reservation_id().filter(|id| !self.rows.reservations.contains_key(*id))
        {
            self.tables.hold(id)?.map_or(Ok(()), |reservation| self.keep(reservation))?;
        }
        if let Op::Reserve(request, _) = op
            && let key = ReserveKey(Arc::clone(request))
            && !self.rows.keys.contains_key(&key)
            && let Some(earlier) = self.tables.hold_by_key(request)?
        {
            self.rows.keys.insert(key, Arc::clone(&earlier.id));
            self.keep(earlier)?;
        }
        if let Some(key) = op.memo_key().filter(|key| !self.rows.memos.contains_key(key)) {
            self.rows.memos.extend(self.tables.memo(&key)?.map(|memo| (key, memo)));
        }
        op.account_ids().into_iter().try_for_each(|id| self.load_account(id))
    }

    /// The outer error is the store's, and ends the transaction.
    pub(super) fn apply(&mut self, setup: &Setup, op: &Op) -> Result<Result<Outcome, Stop>, Error> {
        self.load(op)?;
        let (plan, rows, now_ms) = (&setup.plan, &mut self.rows, (setup.clock)());
        Ok(Rules { plan, rows, now_ms, is_swept: self.is_swept }.apply(op))
    }

    /// Writes each changed row once.
    fn save(self) -> Result<Header, Error> {
        let Self { tables, mut rows, mut header, .. } = self;
        let Changes { accounts, reservations, memos, history, .. } =
            std::mem::take(&mut rows.changes);
        let mut is_new = HashMap::default();
        for (id, before) in accounts {
            is_new.entry(id).or_insert(before.is_none());
        }
        for (id, is_new) in is_new {
            rows.accounts
                .get(&id)
                .map_or(Ok(()), |account| tables.put_balance(&id, account, is_new))?;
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
        for (key, before) in memos {
            if let Some(memo) = rows.memos.get(&key) {
                header.questions += u64::from(before.is_none() && !memo.guards_money());
                tables.put_memo(&key, memo)?;
            }
        }
        let mut last_seq = None;
        history.iter().try_for_each(|entry| tables.add_history(entry, &mut last_seq))?;
        Ok(Header { times: rows.times, ..header })
    }
}
