//! Locks and loads the rows that one transaction touches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::connection::Connection;
use super::failure::{DatabaseFailure, Remedy};
use super::row::Row;
use super::schema::format_of;
use super::sql::{self, Statement, account_key, begin_write, query, script, timeout_ms};
use super::{Shared, history};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::history::EntryId;
use crate::ledger::rows::{AccountId, Format, Memo, Reservation, ReserveKey, Times};
use crate::ledger::rules::Op;
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::columns::failed;
use crate::ledger::working_set::{Changes, Rows};
use crate::protocol::Unit;

/// No account has this path. Serial operations lock it as if it were an account, so that they run
/// one at a time.
const SERIAL_PATH: &str = "turn";

/// Which expired holds a transaction sweeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sweep {
    #[default]
    None,
    /// Only holds on the accounts that the transaction already touches.
    Near,
    Any,
}

/// How long a call's transaction waits for locks.
#[derive(Clone, Copy, Debug)]
pub(super) struct LockWaits {
    /// The wait for any one holder of a lock. A holder that takes longer is not another replica's
    /// call.
    pub(super) holder: Duration,
    /// The total wait in the lock queue, behind other replicas.
    pub(super) queue: Duration,
}

/// The rows that a transaction asks for.
#[derive(Default)]
pub(super) struct Wanted {
    pub(super) accounts: HashMap<String, AccountId>,
    pub(super) holds: Vec<String>,
    /// Idempotency keys, and their tenants.
    pub(super) keys: (Vec<String>, Vec<String>),
    /// Memo keys, indexed by their stored form.
    pub(super) memos: HashMap<String, String>,
    pub(super) sweep: Sweep,
    /// Accounts that another session keeps locked, whose holds the sweep leaves for later.
    pub(super) locked: Vec<String>,
    /// The transactions that hold those locks, which are not waited for again.
    pub(super) stuck_holders: HashSet<String>,
}

fn serial_account() -> AccountId {
    AccountId { path: SERIAL_PATH.into(), unit: Unit::Unknown }
}

pub(super) fn serial_key() -> String {
    account_key(&serial_account())
}

impl Wanted {
    pub(super) fn lock_serial(&mut self) {
        self.accounts.insert(serial_key(), serial_account());
    }

    /// `expected` contains the rows that the transaction is likely to find, which saves a round
    /// trip.
    pub(super) fn add(&mut self, op: &Op, expected: &Rows) {
        self.accounts.extend(op.account_ids().into_iter().map(|id| (account_key(id), id.clone())));
        self.holds.extend(op.reservation_ids().map(sql::key));
        self.memos.extend(op.memo_keys(expected).into_iter().map(|key| (sql::key(&key), key)));
        if op.is_serial() {
            self.lock_serial();
        }
        if matches!(op, Op::Upkeep) {
            self.sweep = Sweep::Any;
        }
        if let Op::Reserve(request, _) = op {
            self.keys.0.push(sql::key(&request.idempotency_key));
            self.keys.1.push(request.subject.tenant.clone().unwrap_or_default());
        }
    }
}

pub(super) struct Transaction {
    pub(super) rows: Rows,
    pub(super) now_ms: u64,
    /// Distinguishes this schema from any other that has had the same name.
    pub(super) identity: u64,
    pub(super) plan_hash: Option<u64>,
    pub(super) overdue: Vec<ReservationId>,
    /// The accounts that do not exist, and have a row only so that they can be locked.
    pub(super) placeholders: HashSet<String>,
    /// The `ctid` of each account's row. Format 1 does not return it.
    pub(super) places: HashMap<String, String>,
    /// When the transaction was known to hold its locks.
    pub(super) locked_at: Instant,
    /// The `seq` of the previous hold with each idempotency key.
    pub(super) replaced: HashMap<ReserveKey, u64>,
}

/// Reads a hold whose `seq` is in `column` and whose record is in the next column.
pub(super) fn hold(row: &Row, column: usize) -> Result<Reservation, Error> {
    Ok(Reservation { seq: Some(row.number(column)?), ..row.json(column + 1)? })
}

/// Builds the statements that lock and load `wanted`. With `waits`, they also begin the
/// transaction.
fn load_statements(
    shared: &Shared,
    format: Option<Format>,
    waits: Option<LockWaits>,
    wanted: &Wanted,
) -> Vec<Statement> {
    let is_format_1 = format == Some(Format::Schema1);
    let sweep = match wanted.sweep {
        // The format 1 function would wait for the locked accounts.
        _ if is_format_1 && !wanted.locked.is_empty() => "none",
        Sweep::None => "none",
        Sweep::Near => "near",
        Sweep::Any => "any",
    };
    let arguments = if is_format_1 {
        format!("'{sweep}', {SWEEP_STEP}, $6, false")
    } else {
        format!("$6, '{sweep}', {SWEEP_STEP}, $7, $8, $9, $10")
    };
    let schema = &shared.address.schema;
    let mut accounts: Vec<&String> = wanted.accounts.keys().collect();
    accounts.sort_unstable();
    let load = query(format!("SELECT * FROM {schema}.load($1, $2, $3, $4, $5, {arguments})"))
        .texts(accounts)
        .texts(&wanted.holds)
        .texts(&wanted.keys.0)
        .texts(&wanted.keys.1)
        .texts(wanted.memos.keys())
        .number(shared.given_time())
        .texts(&wanted.locked)
        .texts(&wanted.stuck_holders)
        .number(waits.map(|waits| timeout_ms(waits.holder)))
        .number(waits.map(|waits| timeout_ms(waits.queue)));
    let begin = match waits {
        None => return vec![load.into()],
        Some(LockWaits { holder, queue }) if is_format_1 => {
            format!("{}; SET LOCAL statement_timeout = {}", begin_write(holder), timeout_ms(queue))
        }
        // The SQL function applies the settings of `begin_write` itself, which is faster.
        Some(_) => "BEGIN ISOLATION LEVEL READ COMMITTED".to_owned(),
    };
    vec![script(begin), load.into()]
}

impl Transaction {
    /// Without `waits`, this continues a transaction that has already begun.
    pub(super) async fn load(
        shared: &Shared,
        connection: &Connection,
        waits: Option<LockWaits>,
        wanted: &Wanted,
    ) -> Result<Self, DatabaseFailure> {
        let statements = load_statements(shared, connection.format(), waits, wanted);
        let loaded = connection.pipeline(&statements).await?;
        let header = loaded.iter().rfind(|row| row.text(0) == Some("header"));
        let header = header.ok_or_else(|| failed("its table `ledger` is empty"))?;
        let (version, identity, seen_ms, horizon_ms, forgotten_ms, plan_hash) = header.json(3)?;
        let (times, format) = (Times { seen_ms, horizon_ms, forgotten_ms }, format_of(version)?);
        if Some(format) != connection.format() {
            let error = failed("its schema has just been upgraded");
            return Err(DatabaseFailure { error, remedy: Remedy::Repeat });
        }
        let mut transaction = Self {
            rows: Rows { times, format, ..Rows::default() },
            now_ms: header.number(2)?,
            identity,
            plan_hash,
            overdue: Vec::new(),
            placeholders: HashSet::default(),
            places: HashMap::default(),
            locked_at: Instant::now(),
            replaced: HashMap::default(),
        };
        transaction.fill(&loaded, wanted)?;
        Ok(transaction)
    }

    fn fill(&mut self, loaded: &[Row], wanted: &Wanted) -> Result<(), Error> {
        let (rows, mut accounts) = (&mut self.rows, HashMap::default());
        for row in loaded {
            if let Some((key, place)) = row.text(1).zip(row.text(4)) {
                self.places.insert(key.to_owned(), place.to_owned());
            }
            match (row.text(0), row.text(1)) {
                (Some("account"), Some(key)) if row.text(3).is_none() => {
                    self.placeholders.insert(key.to_owned());
                }
                (Some("account"), Some(key)) => drop(accounts.insert(key, row)),
                (Some("answer"), Some(key)) => {
                    let memo = Memo { keep_until_ms: row.number(2)?, remembered: row.json(3)? };
                    rows.memos.extend(wanted.memos.get(key).map(|key| (key.clone(), memo)));
                }
                (Some(sort @ ("hold" | "overdue" | "keyed")), _) => {
                    let hold = hold(row, 2)?;
                    let (id, key) =
                        (Arc::clone(&hold.id), || ReserveKey(Arc::clone(&hold.request)));
                    if sort == "keyed" {
                        rows.keys.insert(key(), Arc::clone(&id));
                        self.replaced.insert(key(), row.number(2)?);
                    }
                    self.overdue.extend((sort == "overdue").then(|| Arc::clone(&id)));
                    rows.reservations.insert(id, Box::new(hold));
                }
                _ => {}
            }
        }
        let of_holds = rows.reservations.values().flat_map(|hold| hold.account_ids());
        for id in wanted.accounts.values().cloned().chain(of_holds) {
            if let Some(row) = accounts.remove(&*account_key(&id)) {
                rows.accounts.insert(id, row.json(3)?);
            }
        }
        Ok(())
    }

    /// Loads the memos and entries that `ops` touch and that were not `wanted`, since they depend on other rows.
    pub(super) async fn load_further(
        &mut self,
        shared: &Shared,
        connection: &Connection,
        ops: &[&Op],
        wanted: Wanted,
    ) -> Result<(), DatabaseFailure> {
        let schema = &shared.address.schema;
        let mut ids: Vec<EntryId> = ops.iter().flat_map(|op| op.entry_ids(&self.rows)).collect();
        for op in ops.iter().filter(|_| self.rows.format == Format::Current) {
            // The hold may have been pruned since it was charged. Its entry then shows the charge.
            if let Op::Commit(id, _) = op
                && !self.rows.reservations.contains_key(id)
            {
                ids.push(Arc::clone(id));
            }
        }
        if !ids.is_empty() {
            let entries = history::select_by_ids(schema, self.rows.format, &ids);
            for row in connection.run(entries).await? {
                let entry = history::entry(&row)?;
                self.rows.entries.insert(Arc::clone(&entry.id), entry);
            }
        }
        let mut sought: HashSet<String> = wanted.memos.into_values().collect();
        loop {
            let keys = ops.iter().flat_map(|op| op.memo_keys(&self.rows));
            let memos =
                keys.filter(|key| sought.insert(key.clone())).map(|key| (sql::key(&key), key));
            let further = Wanted { memos: memos.collect(), ..Wanted::default() };
            if further.memos.is_empty() {
                return Ok(());
            }
            let memos = query(format!(
                "SELECT 'answer', key, keep_until_ms, record FROM {schema}.answers WHERE key = ANY ($1)"
            ));
            let loaded = connection.run(memos.texts(further.memos.keys())).await?;
            self.fill(&loaded, &further)?;
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        let Changes { accounts, reservations, memos, history, entries, .. } = &self.rows.changes;
        accounts.len() + reservations.len() + memos.len() + history.len() + entries.len() > 0
    }
}
