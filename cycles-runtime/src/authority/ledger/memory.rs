//! The store that lives and dies with the process.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::account::Account;
use super::store::{KEEP_FINISHED_MS, Memo, Reservation, Store};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::protocol::Unit;

const KEEP_MEMOS: usize = 10_000;
/// The call of an expired hold may still be running, and must be told that it expired.
const KEEP_EXPIRED: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Memory {
    keep_finished: usize,
    accounts: HashMap<String, Vec<(Unit, Account)>>,
    reservations: HashMap<ReservationId, Reservation>,
    keys: HashMap<Arc<str>, ReservationId>,
    deadlines: BTreeSet<(u64, ReservationId)>,
    /// Oldest first.
    finished: VecDeque<(u64, ReservationId)>,
    expired: VecDeque<(u64, ReservationId)>,
    memos: HashMap<String, (u64, Memo)>,
    memo_ends: BTreeSet<(u64, String)>,
}

impl Memory {
    pub(super) fn keeping(keep_finished: usize) -> Self {
        Self { keep_finished, ..Self::default() }
    }
}

impl Store for Memory {
    fn account(&self, scope: &str, unit: Unit) -> Result<Option<Account>, Error> {
        let mut units = self.accounts.get(scope).into_iter().flatten();
        Ok(units.find(|entry| entry.0 == unit).map(|entry| entry.1))
    }

    fn put_account(&mut self, scope: &str, unit: Unit, account: Account) -> Result<(), Error> {
        let Some(units) = self.accounts.get_mut(scope) else {
            self.accounts.insert(scope.to_owned(), vec![(unit, account)]);
            return Ok(());
        };
        match units.iter_mut().find(|entry| entry.0 == unit) {
            Some(entry) => entry.1 = account,
            None => units.push((unit, account)),
        }
        Ok(())
    }

    fn accounts(&self) -> Result<Vec<(String, Unit, Account)>, Error> {
        let rows = self.accounts.iter().flat_map(|(scope, units)| {
            units.iter().map(move |&(unit, account)| (scope.clone(), unit, account))
        });
        Ok(rows.collect())
    }

    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        Ok(self.reservations.get(id).cloned())
    }

    fn reservation_by_key(&self, key: &str) -> Result<Option<Reservation>, Error> {
        self.keys.get(key).map_or(Ok(None), |id| self.reservation(id))
    }

    fn put_reservation(&mut self, reservation: Reservation) -> Result<(), Error> {
        let id = Arc::clone(&reservation.id);
        let deadline = reservation.deadline_ms();
        let finished = reservation.finished_ms();
        let past = if reservation.is_settled() { &mut self.finished } else { &mut self.expired };
        if let Some(kept) = self.reservations.get_mut(&id) {
            let before = std::mem::replace(kept, reservation);
            before.deadline_ms().map(|at| self.deadlines.remove(&(at, before.id)));
        } else {
            self.keys.insert(Arc::clone(&reservation.key), Arc::clone(&id));
            self.reservations.insert(Arc::clone(&id), reservation);
        }
        match deadline {
            Some(at) => drop(self.deadlines.insert((at, id))),
            None => past.extend(finished.map(|at| (at, id))),
        }
        Ok(())
    }

    fn reservations(&self) -> Result<Vec<Reservation>, Error> {
        Ok(self.reservations.values().cloned().collect())
    }

    fn overdue(&self, now_ms: u64) -> Result<Vec<Reservation>, Error> {
        if self.deadlines.first().is_none_or(|(at, _)| *at >= now_ms) {
            return Ok(Vec::new());
        }
        let due = self.deadlines.iter().take_while(|(at, _)| *at < now_ms);
        Ok(due.filter_map(|(_, id)| self.reservations.get(id).cloned()).collect())
    }

    fn memo(&self, key: &str, now_ms: u64) -> Result<Option<Memo>, Error> {
        Ok(self.memos.get(key).filter(|kept| kept.0 >= now_ms).map(|kept| kept.1.clone()))
    }

    fn put_memo(&mut self, key: String, memo: Memo, keep_until_ms: u64) -> Result<(), Error> {
        if let Some((until, _)) = self.memos.insert(key.clone(), (keep_until_ms, memo)) {
            self.memo_ends.remove(&(until, key.clone()));
        }
        self.memo_ends.insert((keep_until_ms, key));
        Ok(())
    }

    fn prune(&mut self, now_ms: u64) -> Result<(), Error> {
        let too_old = now_ms.saturating_sub(KEEP_FINISHED_MS);
        let surplus = |past: &mut VecDeque<(u64, ReservationId)>, most| {
            let is_surplus = past.len() > most || past.front()?.0 < too_old;
            is_surplus.then(|| past.pop_front())?
        };
        while let Some((_, id)) = surplus(&mut self.finished, self.keep_finished)
            .or_else(|| surplus(&mut self.expired, KEEP_EXPIRED))
        {
            let gone = self.reservations.remove(&id);
            // The key may since have been used for a newer reservation.
            if let Some(gone) = gone
                && let Some(newer) = self.keys.remove(&gone.key).filter(|id| *id != gone.id)
            {
                self.keys.insert(gone.key, newer);
            }
        }
        while self.memos.len() > KEEP_MEMOS || self.memo_ends.first().is_some_and(|m| m.0 < now_ms)
        {
            self.memo_ends.pop_first().map(|(_, key)| self.memos.remove(&key));
        }
        Ok(())
    }
}
