//! Tracks the accounts that another session keeps locked, and the requests that wait for them. This
//! module does no I/O.
//!
//! Such a request waits here instead of in a transaction, where it would delay its whole batch and
//! keep the accounts that it shares with other calls locked.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::sql::{self, account_key};
use crate::error::{Error, ErrorKind};
use crate::ledger::readable;
use crate::ledger::store::queue::QueuedWrite;

/// Every request waits until a lock has lasted this long, since most end sooner.
const MIN_WAIT: Duration = Duration::from_millis(500);
/// How long a request is deferred before it retries a lock that is not on an account.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A lock that a probe found on an account's row.
#[derive(Clone, Debug)]
pub(super) struct RowLock {
    /// The transaction that holds the lock. This is empty if it is still inserting the row.
    pub(super) holder: String,
    /// Whether the holder is committing, and the database is waiting for its disk or a standby.
    pub(super) is_committing: bool,
}

/// Row locks by account key.
pub(super) type RowLocks = HashMap<String, RowLock>;

struct LockedAccount {
    lock: RowLock,
    since: Instant,
    /// The ids of the account's holds. A commit names no account, so it is matched by these.
    holds: HashSet<String>,
    waiting: Vec<QueuedWrite>,
}

#[derive(Default)]
pub(super) struct LockedAccounts {
    accounts: HashMap<String, LockedAccount>,
    /// Requests that wait to retry some other lock, each with the time at which it was deferred.
    deferred: Vec<(Instant, QueuedWrite)>,
    /// Whether a task is probing the accounts.
    pub(super) is_watched: bool,
}

impl QueuedWrite {
    /// Records that the request is blocked by a lock that was first seen at `since`.
    pub(super) fn blocked(&mut self, since: Instant) {
        self.blocked_since = Some(self.blocked_since.map_or(since, |earlier| earlier.min(since)));
    }

    /// Whether the request has waited long enough, counting all the locks that have blocked it.
    pub(super) fn gives_up(&self, now: Instant) -> bool {
        self.blocked_since.is_some_and(|since| now - since >= MIN_WAIT)
            && now - self.submitted >= self.lock_wait
    }
}

impl LockedAccounts {
    pub(super) fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.deferred.is_empty()
    }

    pub(super) fn keys(&self) -> Vec<String> {
        self.accounts.keys().cloned().collect()
    }

    /// Returns the transactions that hold the locks.
    pub(super) fn holders(&self) -> HashSet<String> {
        self.accounts.values().map(|account| account.lock.holder.clone()).collect()
    }

    pub(super) fn add(&mut self, account: String, lock: RowLock, holds: Vec<String>, now: Instant) {
        let new =
            || LockedAccount { lock, since: now, holds: HashSet::default(), waiting: Vec::new() };
        self.accounts.entry(account).or_insert_with(new).holds.extend(holds);
    }

    fn blocking_account(&mut self, job: &QueuedWrite) -> Option<&mut LockedAccount> {
        let own = job.op.account_ids().into_iter().map(account_key);
        let mut own = own.chain(job.op.is_serial().then(super::transaction::serial_key));
        if let Some(key) = own.find(|key| self.accounts.contains_key(key)) {
            return self.accounts.get_mut(&key);
        }
        let holds: Vec<String> = job.op.reservation_ids().map(sql::key).collect();
        self.accounts.values_mut().find(|it| holds.iter().any(|id| it.holds.contains(id)))
    }

    /// Keeps the requests that need a locked account, and returns the others.
    pub(super) fn hold_back(&mut self, jobs: Vec<QueuedWrite>) -> Vec<QueuedWrite> {
        if self.accounts.is_empty() {
            return jobs;
        }
        let mut free = Vec::with_capacity(jobs.len());
        for mut job in jobs {
            match self.blocking_account(&job) {
                Some(account) => {
                    job.blocked(account.since);
                    account.waiting.push(job);
                }
                None => free.push(job),
            }
        }
        free
    }

    pub(super) fn defer(&mut self, job: QueuedWrite, now: Instant) {
        self.deferred.push((now, job));
    }

    /// Takes the requests that have waited long enough, each with its error.
    pub(super) fn take_overdue(&mut self, now: Instant) -> Vec<(QueuedWrite, Error)> {
        let mut overdue = Vec::new();
        for (_, job) in self.deferred.extract_if(.., |(_, job)| job.gives_up(now)) {
            let message = "another database session has locked a row that this request needs; \
                try again later";
            overdue.push((job, Error::locked(message)));
        }
        for (key, LockedAccount { lock, since, waiting, .. }) in &mut self.accounts {
            for job in waiting.extract_if(.., |job| job.gives_up(now)) {
                let path = readable(&sql::restored(key.split('\t').next().unwrap_or(key)));
                if lock.is_committing && now - *since >= MIN_WAIT {
                    let message = "the database is not finishing commits: it is waiting for \
                        its disk or a standby";
                    overdue.push((job, Error::new(ErrorKind::Unreachable, message)));
                    continue;
                }
                let message = format!(
                    "the account {path} has been locked by another database session for {:.1?}; try again later",
                    now - *since
                );
                overdue.push((job, Error::locked(message)));
            }
        }
        overdue
    }

    /// Applies the result of probing the accounts `probed`, and returns the requests that may
    /// retry.
    ///
    /// An account whose holder has changed is contended rather than stuck, and its lock is granted
    /// in order.
    pub(super) fn release(
        &mut self,
        probed: Vec<String>,
        mut locks: RowLocks,
        now: Instant,
    ) -> Vec<QueuedWrite> {
        let due = self.deferred.extract_if(.., |(since, _)| now - *since >= RETRY_DELAY);
        let mut released: Vec<QueuedWrite> = due.map(|(_, job)| job).collect();
        for account in probed {
            let Some(known) = self.accounts.get_mut(&account) else { continue };
            if let Some(lock) = locks.remove(&account).filter(|it| it.holder == known.lock.holder) {
                known.lock = lock;
            } else {
                released.append(&mut known.waiting);
                self.accounts.remove(&account);
            }
        }
        released
    }
}
