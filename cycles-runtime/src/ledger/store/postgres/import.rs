//! Taking in a ledger's file, in one transaction.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::sql::{self, account_key, begin_write, query, script, storable};
use super::transaction::{Transaction, Wanted};
use super::{Database, Shared};
use crate::authority::Attempt;
use crate::error::{Error, ErrorKind};
use crate::ledger::LedgerFile;
use crate::ledger::history::{ChangeKind, Entry, Fact};
use crate::ledger::rows::{
    AccountId, Format, GivenCredit, Memo, Remembered, Reservation, ReserveKey, Rows, credit_key,
};
use crate::ledger::rules::{Op, needs_upgrade};
use crate::ledger::store::columns::failed;
use crate::ledger::store::export::{Chunk, Copied};
use crate::protocol::trace::Trace;

/// How long a busy file is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

struct Import<'a> {
    shared: &'a Shared,
    connection: &'a Connection,
    /// The credits that both ledgers were told of, by their keys, and then by their accounts.
    repeated: HashMap<String, GivenCredit>,
    credited_twice: HashMap<AccountId, Vec<GivenCredit>>,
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
                // It may change the ledger's `Hashing`, as a freeze does.
                if memos.iter().any(|(_, memo)| memo.hashing().is_some()) {
                    wanted.take_turn();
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
            // They come along so that a commit which is still in a journal is not charged again.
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
                        for GivenCredit { amount, grant, .. } in
                            self.credited_twice.remove(&id).unwrap_or_default()
                        {
                            // What was spent of the second credit is paid from the first.
                            let unspent = account.withdraw_credit(amount, grant.as_deref());
                            account.take_credit(amount.saturating_sub(unspent));
                        }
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
            (Some(_), Remembered::Credit(given)) if !given.is_revoked => {
                self.repeated.insert(key, given.clone());
            }
            (Some(theirs), Remembered::Hashing(ours)) => {
                let both = theirs
                    .hashing()
                    .map_or_else(|| Arc::clone(ours), |it| it.merged_with(ours).into());
                rows.put_memo(key, Memo::for_good(Remembered::Hashing(both)));
            }
            (Some(_), _) => {}
        }
    }

    async fn take_holds(&self, holds: Vec<Reservation>) -> Result<(), DatabaseFailure> {
        let mut transaction = self.load(&Wanted::default()).await?;
        for hold in holds {
            // A key may have had several holds. A file's `seq` is its time, and far past any here.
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

    fn is_repeated_credit(&mut self, entry: &Entry) -> bool {
        let Fact::Change(change) = &entry.fact else { return false };
        let key = change.key.as_ref().filter(|_| change.kind == ChangeKind::Credit);
        let Some(given) = key.and_then(|key| self.repeated.get(&credit_key(&change.account, key)))
        else {
            return false;
        };
        self.credited_twice.entry(change.account.clone()).or_default().push(given.clone());
        true
    }
}

impl Shared {
    fn has_taken(&self, connection: &Connection, token: &str) -> Result<bool, DatabaseFailure> {
        let select = format!("SELECT FROM {}.migrations WHERE token = $1", self.address.schema);
        Ok(!self.executor.block_on(connection.run(query(select).text(storable(token))))?.is_empty())
    }

    /// Leaves the transaction open.
    fn copy(
        &self,
        connection: &Connection,
        file: &LedgerFile,
        path: &Path,
        token: &str,
    ) -> Result<Copied, Error> {
        let begin = begin_write(self.longest_lock_wait());
        let begin = format!("{begin}; SET LOCAL idle_in_transaction_session_timeout = '30s'");
        let insert =
            query(format!("INSERT INTO {}.migrations VALUES ($1, $2)", self.address.schema))
                .text(storable(token))
                .text(storable(&path.to_string_lossy()));
        let inserted = self.executor.block_on(connection.pipeline(&[script(begin), insert.into()]));
        inserted.map_err(|failure| self.naming(failure))?;
        let (repeated, credited_twice) = Default::default();
        let mut import = Import {
            shared: self,
            connection,
            repeated,
            credited_twice,
            copied: Copied::default(),
        };
        file.export(&mut |chunk| {
            self.executor.block_on(import.take(chunk)).map_err(|failure| self.naming(failure))
        })?;
        Ok(import.copied)
    }

    /// The file is marked first, so that after a crash at any point it takes no spend that the
    /// database will lack.
    fn import(
        &self,
        connection: &Connection,
        file: &LedgerFile,
        path: &Path,
    ) -> Result<Option<Copied>, Error> {
        let naming = |failure| self.naming(failure);
        self.executor.block_on(self.create_if_missing(connection)).map_err(naming)?;
        let (target, was_marked) = (self.address.to_string(), file.mark()?.is_some());
        let mark = file.seal(&target)?;
        if self.has_taken(connection, &mark.token).map_err(naming)? {
            return Ok(None);
        }
        if mark.target != target {
            let message = format!("{} has already moved to {}", path.display(), mark.target);
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        let copied = self.copy(connection, file, path, &mark.token).or_else(|error| {
            // Another run of the command may have been the quicker one.
            let is_taken = self
                .executor
                .block_on(connection.run(script("ROLLBACK")))
                .and_then(|_| self.has_taken(connection, &mark.token));
            if was_marked || is_taken.unwrap_or(true) {
                return Err(error.with_note("run `cycles migrate` again"));
            }
            file.unseal()
                .and(Err(error.with_note("nothing was copied, and the file is still in use")))
        })?;
        self.executor
            .block_on(connection.run(script("COMMIT")))
            .map_err(|failure| naming(failure).with_note("run `cycles migrate` again"))?;
        Ok(Some(copied))
    }
}

impl Database {
    /// Copies `file` here and marks it. Gives nothing if that was done before.
    pub(crate) async fn import(
        &self,
        file: LedgerFile,
        path: &Path,
    ) -> Result<Option<Copied>, Error> {
        if self.run(|shared| async move { shared.format().await }).await? == Some(Format::Schema1) {
            return Err(needs_upgrade("`cycles migrate`"));
        }
        // Each write gives back some expired holds, and takes in what an older release has spent.
        let mut needs_writing = file.mark()?.is_none();
        while needs_writing {
            file.write(Op::Upkeep, Attempt::new(Trace::fresh(), PATIENCE)).await?;
            needs_writing = file.has_overdue_holds()?;
        }
        let (shared, path) = (Arc::clone(&self.0), path.to_owned());
        let import = move || {
            let connection = shared.executor.block_on(shared.pool.open());
            shared.import(&*connection.map_err(|failure| shared.naming(failure))?, &file, &path)
        };
        tokio::task::spawn_blocking(import).await.map_err(failed)?
    }
}
