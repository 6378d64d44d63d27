//! The store that lives and dies with the process.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use super::account::Account;
use super::store::{KEEP_FINISHED_MS, Memo, Reservation, Store};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::protocol::{ReservationCreateRequest, Unit};

const KEEP_MEMOS: usize = 10_000;
/// The call of an expired hold may still be running, and must be told that it expired.
const KEEP_EXPIRED: usize = 100_000;

/// A request, compared by its tenant and idempotency key alone.
#[derive(Debug)]
struct Key(Arc<ReservationCreateRequest>);

impl Key {
    fn parts(&self) -> (&str, Option<&str>) {
        (&self.0.idempotency_key, self.0.subject.tenant.as_deref())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    keep_finished: usize,
    accounts: BTreeMap<Unit, HashMap<Box<str>, Account>>,
    reservations: HashMap<ReservationId, Reservation>,
    keys: HashMap<Key, ReservationId>,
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
        Ok(self.accounts.get(&unit).and_then(|scopes| scopes.get(scope)).copied())
    }

    fn put_account(&mut self, scope: &str, unit: Unit, account: Account) -> Result<(), Error> {
        let scopes = self.accounts.entry(unit).or_default();
        match scopes.get_mut(scope) {
            Some(kept) => *kept = account,
            None => drop(scopes.insert(scope.into(), account)),
        }
        Ok(())
    }

    fn accounts(&self) -> Result<Vec<(String, Unit, Account)>, Error> {
        let rows = self.accounts.iter().flat_map(|(&unit, scopes)| {
            scopes.iter().map(move |(scope, &account)| (scope.to_string(), unit, account))
        });
        Ok(rows.collect())
    }

    fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        Ok(self.reservations.get(id).cloned())
    }

    fn reservation_by_key(
        &self,
        request: &Arc<ReservationCreateRequest>,
    ) -> Result<Option<Reservation>, Error> {
        self.keys.get(&Key(Arc::clone(request))).map_or(Ok(None), |id| self.reservation(id))
    }

    fn put_reservation(&mut self, reservation: Reservation) -> Result<(), Error> {
        let id = Arc::clone(&reservation.id);
        let deadline = reservation.deadline_ms();
        let finished = reservation.finished_ms();
        let past = if reservation.is_settled() { &mut self.finished } else { &mut self.expired };
        let key = Key(Arc::clone(&reservation.created.request));
        match self.reservations.insert(Arc::clone(&id), reservation) {
            Some(old) => drop(old.deadline_ms().map(|at| self.deadlines.remove(&(at, old.id)))),
            None => drop(self.keys.insert(key, Arc::clone(&id))),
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
                && let Entry::Occupied(latest) = self.keys.entry(Key(gone.created.request))
                && *latest.get() == id
            {
                latest.remove();
            }
        }
        while self.memos.len() > KEEP_MEMOS || self.memo_ends.first().is_some_and(|m| m.0 < now_ms)
        {
            self.memo_ends.pop_first().map(|(_, key)| self.memos.remove(&key));
        }
        Ok(())
    }
}
