//! One transaction: locking and loading the rows that it touches.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::connection::Connection;
use super::failure::DatabaseFailure;
use super::row::Row;
use super::schema::format_of;
use super::sql::{self, account_key, query, script};
use super::{Shared, history};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::history::EntryId;
use crate::ledger::rows::{AccountId, Changes, Memo, Reservation, ReserveKey, Rows, Times};
use crate::ledger::rules::Op;
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::columns::failed;
use crate::protocol::Unit;

/// No account has this path. Operations that must take turns lock it as if one did.
const TURN: &str = "turn";

/// Which holds that have expired a transaction gives back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sweep {
    #[default]
    None,
    /// Those on the accounts that it touches anyway.
    Near,
    Any,
}

/// The rows that a transaction asks for.
#[derive(Default)]
pub(super) struct Wanted {
    pub(super) accounts: HashMap<String, AccountId>,
    pub(super) holds: Vec<String>,
    /// Idempotency keys, and their tenants.
    pub(super) keys: (Vec<String>, Vec<String>),
    /// By their keys as stored.
    pub(super) memos: HashMap<String, String>,
    pub(super) sweep: Sweep,
}

impl Wanted {
    pub(super) fn take_turn(&mut self) {
        let turn = AccountId { path: TURN.into(), unit: Unit::Unknown };
        self.accounts.insert(account_key(&turn), turn);
    }

    /// `expected` has the rows that the transaction is likely to find, which spares it a round trip.
    pub(super) fn add(&mut self, op: &Op, expected: &Rows) {
        self.accounts.extend(op.account_ids().into_iter().map(|id| (account_key(id), id.clone())));
        self.holds.extend(op.reservation_ids().map(sql::key));
        self.memos.extend(op.memo_keys(expected).into_iter().map(|key| (sql::key(&key), key)));
        if op.is_serial() {
            self.take_turn();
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
    /// Tells this schema from any other that has had its name.
    pub(super) identity: u64,
    pub(super) plan_hash: Option<u64>,
    pub(super) overdue: Vec<ReservationId>,
    /// The accounts that do not exist, and have a row only so that they can be locked.
    pub(super) placeholders: HashSet<String>,
    /// The `seq` of the hold that each key had.
    pub(super) replaced: HashMap<ReserveKey, u64>,
}

/// Reads a hold whose `seq` is in `column`, with its record after that.
pub(super) fn hold(row: &Row, column: usize) -> Result<Reservation, Error> {
    Ok(Reservation { seq: Some(row.number(column)?), ..row.json(column + 1)? })
}

impl Transaction {
    /// `begin` is the SQL that begins it, unless that was done before.
    pub(super) async fn load(
        shared: &Shared,
        connection: &Connection,
        begin: Option<&str>,
        wanted: &Wanted,
    ) -> Result<Self, DatabaseFailure> {
        let sweep = match wanted.sweep {
            Sweep::None => "none",
            Sweep::Near => "near",
            Sweep::Any => "any",
        };
        let load = query(format!(
            "SELECT * FROM {}.load($1, $2, $3, $4, $5, '{sweep}', {SWEEP_STEP}, $6, {})",
            shared.address.schema,
            begin.is_some(),
        ))
        .texts(wanted.accounts.keys())
        .texts(&wanted.holds)
        .texts(&wanted.keys.0)
        .texts(&wanted.keys.1)
        .texts(wanted.memos.keys())
        .number(shared.given_time());
        let statements: Vec<_> = begin.map(script).into_iter().chain([load.into()]).collect();
        let loaded = connection.pipeline(&statements).await?;
        let header = loaded.iter().rfind(|row| row.text(0) == Some("header"));
        let header = header.ok_or_else(|| failed("its table `ledger` is empty"))?;
        let (version, identity, seen_ms, horizon_ms, forgotten_ms, plan_hash) = header.json(3)?;
        let (times, format) = (Times { seen_ms, horizon_ms, forgotten_ms }, format_of(version)?);
        let mut transaction = Self {
            rows: Rows { times, format, ..Rows::default() },
            now_ms: header.number(2)?,
            identity,
            plan_hash,
            overdue: Vec::new(),
            placeholders: HashSet::default(),
            replaced: HashMap::default(),
        };
        transaction.fill(&loaded, wanted)?;
        Ok(transaction)
    }

    fn fill(&mut self, loaded: &[Row], wanted: &Wanted) -> Result<(), Error> {
        let (rows, mut accounts) = (&mut self.rows, HashMap::default());
        for row in loaded {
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
        let ids: Vec<EntryId> = ops.iter().flat_map(|op| op.entry_ids(&self.rows)).collect();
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
