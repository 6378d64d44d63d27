//! The accounts that another session keeps locked, and the requests that wait for them. No I/O.
//!
//! Such a request waits here and not in a transaction, where it would hold up its whole batch and
//! keep the accounts that it shares with other calls locked.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::sql::{self, account_key};
use crate::error::Error;
use crate::ledger::readable;
use crate::ledger::store::queue::QueuedWrite;

/// Every request waits until a lock has lasted this long, since most end sooner.
const LEAST_WAIT: Duration = Duration::from_millis(500);
/// How long a request rests before it tries again for a lock that is not an account's.
const REST: Duration = Duration::from_secs(1);

/// An account's row, as a probe found it locked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RowLock {
    pub(super) account: String,
    /// The transaction that has it, unless that is still inserting the row.
    pub(super) holder: Option<String>,
}

struct LockedAccount {
    holder: Option<String>,
    since: Instant,
    /// The ids of its holds. A commit names no account, and is known by these.
    holds: HashSet<String>,
    waiting: Vec<QueuedWrite>,
}

#[derive(Default)]
pub(super) struct LockedAccounts {
    accounts: HashMap<String, LockedAccount>,
    /// Each with when it began to rest.
    resting: Vec<(Instant, QueuedWrite)>,
    /// A task is probing them.
    pub(super) is_watched: bool,
}

impl QueuedWrite {
    /// Whether it has waited enough for a lock that was first met at `since`.
    pub(super) fn gives_up(&self, since: Instant, now: Instant) -> bool {
        now - since >= LEAST_WAIT && now - self.submitted >= self.lock_wait
    }
}

impl LockedAccounts {
    pub(super) fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.resting.is_empty()
    }

    pub(super) fn keys(&self) -> Vec<String> {
        self.accounts.keys().cloned().collect()
    }

    pub(super) fn add(&mut self, lock: RowLock, holds: Vec<String>, now: Instant) {
        let RowLock { account, holder } = lock;
        let new =
            || LockedAccount { holder, since: now, holds: HashSet::default(), waiting: Vec::new() };
        self.accounts.entry(account).or_insert_with(new).holds.extend(holds);
    }

    fn account_in_the_way(&mut self, job: &QueuedWrite) -> Option<&mut LockedAccount> {
        let own = job.op.account_ids().into_iter().map(account_key);
        let mut own = own.chain(job.op.is_serial().then(super::transaction::turn_key));
        if let Some(key) = own.find(|key| self.accounts.contains_key(key)) {
            return self.accounts.get_mut(&key);
        }
        let holds: Vec<String> = job.op.reservation_ids().map(sql::key).collect();
        self.accounts.values_mut().find(|it| holds.iter().any(|id| it.holds.contains(id)))
    }

    /// Keeps the requests that need a locked account, and gives the others.
    pub(super) fn hold_back(&mut self, jobs: Vec<QueuedWrite>) -> Vec<QueuedWrite> {
        if self.accounts.is_empty() {
            return jobs;
        }
        let mut free = Vec::with_capacity(jobs.len());
        for job in jobs {
            match self.account_in_the_way(&job) {
                Some(account) => account.waiting.push(job),
                None => free.push(job),
            }
        }
        free
    }

    pub(super) fn rest(&mut self, job: QueuedWrite, now: Instant) {
        self.resting.push((now, job));
    }

    /// Takes the requests that have waited long enough, each with its error.
    pub(super) fn take_overdue(&mut self, now: Instant) -> Vec<(QueuedWrite, Error)> {
        let mut overdue = Vec::new();
        for (_, job) in self.resting.extract_if(.., |(since, job)| job.gives_up(*since, now)) {
            let message =
                "another database session has locked a row that this needs; try again later";
            overdue.push((job, Error::locked(message)));
        }
        for (key, LockedAccount { since, waiting, .. }) in &mut self.accounts {
            for job in waiting.extract_if(.., |job| job.gives_up(*since, now)) {
                let path = readable(&sql::restored(key.split('\t').next().unwrap_or(key)));
                let message = format!(
                    "the account {path} has been locked by another database session for {:.1?}; try again later",
                    now - *since
                );
                overdue.push((job, Error::locked(message)));
            }
        }
        overdue
    }

    /// Takes in a probe of the accounts `probed`, and gives the requests that may try again.
    ///
    /// An account that has another holder now is busy and not stuck, and gives its turns in order.
    pub(super) fn release(
        &mut self,
        probed: Vec<String>,
        locks: &HashSet<RowLock>,
        now: Instant,
    ) -> Vec<QueuedWrite> {
        let rested = self.resting.extract_if(.., |(since, _)| now - *since >= REST);
        let mut released: Vec<QueuedWrite> = rested.map(|(_, job)| job).collect();
        for account in probed {
            let holder = self.accounts.get(&account).and_then(|it| it.holder.clone());
            let lock = RowLock { account, holder };
            if !locks.contains(&lock)
                && let Some(mut free) = self.accounts.remove(&lock.account)
            {
                released.append(&mut free.waiting);
            }
        }
        released
    }
}
