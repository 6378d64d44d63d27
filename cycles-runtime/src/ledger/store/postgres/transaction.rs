//! One transaction: lock and load some rows, and then write what has changed in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Shared;
use super::connection::{Connection, Row};
use super::failure::DatabaseFailure;
use super::schema::require_known;
use super::sql::{self, account_key, storable};
use crate::authority::ReservationId;
use crate::error::Error;
use crate::ledger::rows::{AccountId, Changes, Memo, Reservation, ReserveKey, Rows, Times};
use crate::ledger::rules::Op;
use crate::ledger::store::SWEEP_STEP;
use crate::ledger::store::columns::{
    droppable_ms, failed, signed, status_code, to_json, unit_code,
};
use crate::ledger::store::history::HistoryRow;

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
    pub(super) fn add(&mut self, op: &Op) {
        self.accounts.extend(op.account_ids().into_iter().map(|id| (account_key(id), id.clone())));
        self.holds.extend(op.reservation_id().map(|id| sql::key(id)));
        self.memos.extend(op.memo_key().map(|key| (sql::key(&key), key)));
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
    placeholders: HashSet<String>,
    /// The `seq` of the hold that each key had.
    pub(super) replaced: HashMap<ReserveKey, u64>,
}

#[derive(Serialize)]
struct AccountRow<'a> {
    id: String,
    path: &'a str,
    unit: i64,
    droppable_ms: Option<i64>,
    #[serde(skip)]
    record: String,
}

#[derive(Serialize)]
struct HoldRow<'a> {
    id: &'a str,
    #[serde(flatten)]
    origin: Option<Origin<'a>>,
    status: Option<u8>,
    deadline_ms: Option<i64>,
    finished_ms: Option<i64>,
    #[serde(skip)]
    record: String,
}

/// The columns of a hold that never change.
#[derive(Serialize)]
struct Origin<'a> {
    key: String,
    tenant: &'a str,
    replaces: i64,
    accounts: Vec<String>,
    created_ms: i64,
}

/// Reads a hold whose `seq` is in `column`, with its record after that.
pub(super) fn hold(row: &Row, column: usize) -> Result<Reservation, Error> {
    Ok(Reservation { seq: Some(row.number(column)?), ..row.json(column + 1)? })
}

/// `replaces` is given for a new hold only.
fn hold_row(hold: &Reservation, replaces: Option<u64>) -> Result<HoldRow<'_>, Error> {
    Ok(HoldRow {
        id: &hold.id,
        origin: replaces.map(|replaces| Origin {
            key: sql::key(&hold.request.idempotency_key),
            tenant: hold.request.subject.tenant.as_deref().unwrap_or_default(),
            replaces: signed(replaces),
            accounts: hold.account_ids().map(|id| account_key(&id)).collect(),
            created_ms: signed(hold.created_ms),
        }),
        status: status_code(hold),
        deadline_ms: hold.deadline_ms().map(signed),
        finished_ms: hold.finished_ms().map(signed),
        record: to_json(hold)?,
    })
}

fn history_row(row: &HistoryRow<'_>) -> Map<String, Value> {
    let figures = HistoryRow::FIGURES
        .into_iter()
        .zip(row.figures)
        .filter_map(|(name, it)| Some((name, it?.into())));
    let texts = HistoryRow::TEXTS
        .into_iter()
        .zip(&row.texts)
        .filter_map(|(name, it)| Some((name, storable(it.as_ref()?).into())));
    let dimensions = row.dimensions.as_ref().map(|all| {
        ("dimensions", all.iter().map(|(name, value)| (storable(name), storable(value))).collect())
    });
    let always = [
        ("at_ms", signed(row.at_ms).into()),
        ("kind", (*row.kind).into()),
        ("unit", row.unit.into()),
    ];
    always
        .into_iter()
        .chain(figures)
        .chain(texts)
        .chain(dimensions)
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

impl Transaction {
    /// `begin` is the SQL that begins it, or nothing if that was done before.
    pub(super) fn load(
        shared: &Shared,
        connection: &Connection,
        begin: &str,
        wanted: &Wanted,
    ) -> Result<Self, DatabaseFailure> {
        let sweep = match wanted.sweep {
            Sweep::None => "none",
            Sweep::Near => "near",
            Sweep::Any => "any",
        };
        let loaded = connection.run(&format!(
            "{begin}; SELECT * FROM {}.load({}, {}, {}, {}, {}, '{sweep}', {SWEEP_STEP}, {}, {})",
            shared.address.schema,
            sql::array(wanted.accounts.keys()),
            sql::array(&wanted.holds),
            sql::array(&wanted.keys.0),
            sql::array(&wanted.keys.1),
            sql::array(wanted.memos.keys()),
            sql::number(shared.given_time()),
            !begin.is_empty(),
        ))?;
        let header = loaded.iter().rfind(|row| row.text(0) == Some("header"));
        let header = header.ok_or_else(|| failed("its table `ledger` is empty"))?;
        let (version, identity, seen_ms, horizon_ms, forgotten_ms, plan_hash) = header.json(3)?;
        require_known(version)?;
        let mut transaction = Self {
            rows: Rows { times: Times { seen_ms, horizon_ms, forgotten_ms }, ..Rows::default() },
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

    pub(super) fn stored_plan(
        shared: &Shared,
        connection: &Connection,
    ) -> Result<BTreeMap<String, String>, Error> {
        let row = connection
            .row(&format!("SELECT coalesce(plan, '{{}}') FROM {}.ledger", shared.address.schema));
        row.map_err(|failure| failure.error)?.json(0)
    }

    pub(super) fn has_changes(&self) -> bool {
        let Changes { accounts, reservations, memos, history, .. } = &self.rows.changes;
        accounts.len() + reservations.len() + memos.len() + history.len() > 0
    }

    /// The statement that writes each changed row once, and the `more` history.
    pub(super) fn save(
        mut self,
        shared: &Shared,
        more: &[HistoryRow<'_>],
    ) -> Result<String, Error> {
        let (rows, changes) = (&self.rows, &self.rows.changes);
        let (mut accounts, mut segments) = (Vec::new(), Vec::new());
        for id in changes.accounts.iter().map(|(id, _)| id).collect::<HashSet<_>>() {
            let (key, Some(account)) = (account_key(id), rows.accounts.get(id)) else { continue };
            if self.placeholders.remove(&key) {
                segments.extend(
                    id.segments().map(|it| json!({ "segment": sql::key(it), "account": key })),
                );
            }
            let (unit, record) = (unit_code(id.unit), to_json(account)?);
            accounts.push(AccountRow {
                id: key,
                path: &id.path,
                unit,
                droppable_ms: droppable_ms(account),
                record,
            });
        }

        let (mut new_holds, mut holds, mut saved) = (Vec::new(), Vec::new(), HashSet::default());
        for (id, _) in changes.reservations.iter().filter(|(id, _)| saved.insert(id)) {
            let Some(hold) = rows.reservations.get(id) else { continue };
            if hold.seq.is_some() {
                holds.push(hold_row(hold, None)?);
            } else {
                let replaces = self.replaced.get(&ReserveKey(Arc::clone(&hold.request)));
                new_holds.push(hold_row(hold, Some(replaces.copied().unwrap_or(0)))?);
            }
        }

        let (mut new_answers, mut answers, mut saved) =
            (Vec::new(), Vec::new(), HashSet::default());
        for (key, before) in changes.memos.iter().filter(|(key, _)| saved.insert(key)) {
            let Some(Memo { keep_until_ms, remembered }) = rows.memos.get(key) else { continue };
            let row = json!({ "key": sql::key(key), "keep_until_ms": signed(*keep_until_ms), "record": to_json(remembered)? });
            if before.is_some() { answers.push(row) } else { new_answers.push(row) }
        }

        let history = changes.history.iter().map(|entry| history_row(&HistoryRow::of(entry)));
        let history: Vec<_> = history.chain(more.iter().map(history_row)).collect();
        let arguments = [
            sql::json(&accounts)?,
            sql::lines(accounts.iter().map(|row| &*row.record)),
            sql::array(&self.placeholders),
            sql::json(&segments)?,
            sql::json(&new_holds)?,
            sql::lines(new_holds.iter().map(|row| &*row.record)),
            sql::json(&holds)?,
            sql::lines(holds.iter().map(|row| &*row.record)),
            sql::json(&new_answers)?,
            sql::json(&answers)?,
            sql::json(&history)?,
        ];
        Ok(format!("SELECT {}.save({})", shared.address.schema, arguments.join(", ")))
    }
}
