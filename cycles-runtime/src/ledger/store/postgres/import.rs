//! Imports a ledger file in one transaction.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::sql::{self, account_key, begin_write, query, script, storable};
use super::transaction::{Transaction, Wanted};
use super::{Database, Shared};
use crate::error::{Error, ErrorKind};
use crate::ledger::LedgerFile;
use crate::ledger::history::{ChangeKind, Entry, Fact};
use crate::ledger::rows::{
    Format, GivenCredit, Grant, Memo, Remembered, Reservation, ReserveKey, credit_key,
    credited_account,
};
use crate::ledger::rules::needs_upgrade;
use crate::ledger::store::columns::failed;
use crate::ledger::store::export::{Chunk, Copied};
use crate::ledger::store::sqlite::{MigrationLock, MovedMark, WorkingCopy};
use crate::ledger::working_set::Rows;

/// How many duplicate credits are withdrawn at a time.
const STEP: usize = 500;
const RUN_AGAIN: &str = "the file is closed to new spend; run `cycles migrate` again to finish";

struct Import<'a> {
    shared: &'a Shared,
    connection: &'a Connection,
    /// The credits that both ledgers received, by memo key, each with the copy to withdraw.
    repeated: HashMap<String, Option<GivenCredit>>,
    copied: Copied,
}

impl Import<'_> {
    async fn load(&self, wanted: &Wanted) -> Result<Transaction, DatabaseFailure> {
        Transaction::load(self.shared, self.connection, None, wanted).await
    }

    async fn save(&self, transaction: Transaction) -> Result<(), DatabaseFailure> {
        self.connection.pipeline(&transaction.save(&self.shared.address.schema)?).await.map(drop)
    }

    async fn take(&mut self, chunk: Chunk) -> Result<(), DatabaseFailure> {
        let mut wanted = Wanted::default();
        match &chunk {
            Chunk::Memos(memos) => {
                // The chunk may change the ledger's `Hashing`, as a freeze does.
                if memos.iter().any(|(_, memo)| memo.hashing().is_some()) {
                    wanted.lock_serial();
                }
                wanted.memos.extend(memos.iter().map(|(key, _)| (sql::key(key), key.clone())));
            }
            Chunk::Accounts(all) => {
                wanted.accounts.extend(all.iter().map(|(id, _)| (account_key(id), id.clone())));
            }
            _ => {}
        }
        let mut transaction = self.load(&wanted).await?;
        let rows = &mut transaction.rows;
        match chunk {
            Chunk::Header { forgotten_ms, history_from_ms } => {
                let update = query(format!(
                    "UPDATE {}.ledger SET forgotten_ms = greatest(forgotten_ms, $1), history_from_ms = least(history_from_ms, $2)",
                    self.shared.address.schema,
                ));
                self.connection.run(update.number(forgotten_ms).number(history_from_ms)).await?;
            }
            // Holds are imported so that a commit which is still in a journal is not charged again.
            Chunk::Holds(holds) => return self.take_holds(holds).await,
            Chunk::Memos(memos) => {
                for (key, memo) in memos {
                    self.take_memo(rows, key, memo);
                }
            }
            Chunk::History(all) => rows
                .changes
                .history
                .extend(all.into_iter().filter(|it| !self.is_repeated_credit(it))),
            Chunk::Accounts(all) => {
                self.copied.accounts += all.len();
                for (id, mut account) in all {
                    if let Some(theirs) = rows.accounts.get(&id) {
                        self.copied.merged += 1;
                        account = theirs.merged_with(&account);
                    }
                    rows.put_account(id, account);
                }
            }
        }
        self.copied.history += rows.changes.history.len();
        self.save(transaction).await
    }

    fn take_memo(&mut self, rows: &mut Rows, key: String, memo: Memo) {
        match (rows.memos.get(&key), &memo.remembered) {
            (None, _) => rows.put_memo(key, memo),
            (
                Some(Memo { remembered: Remembered::Credit(theirs), .. }),
                Remembered::Credit(ours),
            ) => {
                // A credit is revoked if either ledger has revoked it.
                let surplus = [ours, theirs].into_iter().find(|it| !it.is_revoked).cloned();
                self.repeated.insert(key.clone(), surplus);
                if ours.is_revoked {
                    rows.put_memo(key, memo);
                }
            }
            (Some(theirs), Remembered::Hashing(ours)) => {
                let both = theirs
                    .hashing()
                    .map_or_else(|| Arc::clone(ours), |it| it.merged_with(ours).into());
                rows.put_memo(key, Memo::permanent(Remembered::Hashing(both)));
            }
            (Some(_), _) => {}
        }
    }

    async fn take_holds(&self, holds: Vec<Reservation>) -> Result<(), DatabaseFailure> {
        let mut transaction = self.load(&Wanted::default()).await?;
        for hold in holds {
            // A key may have had several holds. A file's `seq` is based on time, so it is far
            // larger than any here.
            if transaction.replaced.contains_key(&ReserveKey(Arc::clone(&hold.request))) {
                self.save(transaction).await?;
                transaction = self.load(&Wanted::default()).await?;
            }
            transaction
                .replaced
                .insert(ReserveKey(Arc::clone(&hold.request)), hold.seq.unwrap_or(0));
            transaction.rows.add_reservation(Reservation { seq: None, ..hold });
        }
        self.save(transaction).await
    }

    fn is_repeated_credit(&self, entry: &Entry) -> bool {
        let Fact::Change(change) = &entry.fact else { return false };
        let key = change.key.as_ref().filter(|_| change.kind == ChangeKind::Credit);
        key.is_some_and(|key| self.repeated.contains_key(&credit_key(&change.account, key)))
    }

    /// Relies on the memos, which are kept permanently, unlike the history and emptied accounts.
    async fn withdraw_repeated_credits(&self) -> Result<(), DatabaseFailure> {
        let surplus = self.repeated.iter();
        let surplus = surplus.filter_map(|(key, it)| Some((credited_account(key)?, it.as_ref()?)));
        for step in surplus.collect::<Vec<_>>().chunks(STEP) {
            let mut wanted = Wanted::default();
            for (id, credit) in step {
                wanted.accounts.insert(account_key(id), id.clone());
                let grant_end = credit.grant.as_deref().map(Grant::memo_key);
                wanted.memos.extend(grant_end.map(|key| (sql::key(&key), key)));
            }
            let mut transaction = self.load(&wanted).await?;
            let rows = &mut transaction.rows;
            for (id, GivenCredit { amount, grant, .. }) in step {
                let Some(mut account) = rows.accounts.get(id).cloned() else { continue };
                let expired = grant.as_ref().map_or(0, |grant| rows.grant_end(grant).expired);
                let unspent = account.withdraw_credit(*amount, grant.as_deref());
                // What was spent of the second credit is paid from the first.
                account.take_credit(amount.saturating_sub(unspent).saturating_sub(expired));
                rows.put_account(id.clone(), account);
            }
            self.save(transaction).await?;
        }
        Ok(())
    }
}

/// These methods block, since they read the file.
impl Shared {
    fn wait<T>(&self, work: impl Future<Output = Result<T, DatabaseFailure>>) -> Result<T, Error> {
        self.executor.block_on(work).map_err(|failure| self.with_address(failure))
    }

    /// Begins a transaction, and creates the schema in it if there is none.
    async fn begin_import(&self) -> Result<Arc<Connection>, DatabaseFailure> {
        let connection = self.pool.open().await?;
        let known = self.known_format(&connection, self.max_lock_wait()).await?;
        let begin = begin_write(self.max_lock_wait());
        let begin = format!("{begin}; SET LOCAL idle_in_transaction_session_timeout = '30s'");
        connection.run(script(begin)).await?;
        let format = match known {
            Some(format) => format,
            None => self.create(&connection).await?,
        };
        if format == Format::Schema1 {
            return Err(needs_upgrade("`cycles migrate`").into());
        }
        connection.set_format(Some(format));
        Ok(connection)
    }

    async fn has_taken(&self, mark: &MovedMark) -> Result<bool, DatabaseFailure> {
        let connection = self.pool.open().await?;
        let select = format!("SELECT FROM {}.migrations WHERE token = $1", self.address.schema);
        Ok(self.known_format(&connection, self.max_lock_wait()).await?.is_some()
            && !connection.run(query(select).text(storable(&mark.token))).await?.is_empty())
    }

    /// Copies the file's rows. Returns the connection with its transaction still open.
    fn copy(
        &self,
        file: &WorkingCopy,
        path: &Path,
        mark: &MovedMark,
    ) -> Result<(Arc<Connection>, Copied), Error> {
        let connection = self.wait(self.begin_import())?;
        let insert =
            query(format!("INSERT INTO {}.migrations VALUES ($1, $2)", self.address.schema))
                .text(storable(&mark.token))
                .text(storable(&path.to_string_lossy()));
        self.wait(connection.run(insert))?;
        let mut import = Import {
            shared: self,
            connection: &connection,
            repeated: HashMap::default(),
            copied: Copied::default(),
        };
        file.export(&mut |chunk| self.wait(import.take(chunk)))?;
        self.wait(import.withdraw_repeated_credits())?;
        let copied = import.copied;
        Ok((connection, copied))
    }

    /// Nothing changes until both sides are ready to commit. The file commits first, so that after
    /// a crash between the two commits it accepts no spend that the database would lack.
    fn import(&self, file: &LedgerFile, path: &Path) -> Result<Option<Copied>, Error> {
        let (migration, target) = (MigrationLock::begin(file)?, self.address.to_string());
        let earlier_mark = migration.mark()?;
        if let Some(mark) = &earlier_mark {
            if self.wait(self.has_taken(mark))? {
                return Ok(None);
            }
            if mark.target != target {
                let message = format!("{} has already moved to {}", path.display(), mark.target);
                return Err(Error::new(ErrorKind::InvalidConfig, message));
            }
        }
        let was_marked = earlier_mark.is_some();
        let mark =
            earlier_mark.unwrap_or_else(|| MovedMark { target, token: crate::random::unique() });
        let copied = migration.copy(&self.executor).and_then(|copy| {
            if !was_marked {
                migration.put_mark(&mark)?;
            }
            self.copy(&copy, path, &mark)
        });
        let (connection, copied) = copied.map_err(|error| {
            error.with_note(if was_marked {
                RUN_AGAIN
            } else {
                "nothing was copied, and the file is unchanged"
            })
        })?;
        migration.commit()?;
        self.wait(connection.run(script("COMMIT"))).map_err(|error| error.with_note(RUN_AGAIN))?;
        Ok(Some(copied))
    }
}

impl Database {
    /// Copies `file` into the database and marks it as moved. Returns `None` if that was already
    /// done.
    pub(crate) async fn import(
        &self,
        file: LedgerFile,
        path: &Path,
    ) -> Result<Option<Copied>, Error> {
        // A database that is down fails here, before programs have to wait for the file's lock.
        self.run(|shared| async move { shared.format().await }).await?;
        let (shared, path) = (Arc::clone(&self.0), path.to_owned());
        tokio::task::spawn_blocking(move || shared.import(&file, &path)).await.map_err(failed)?
    }
}
