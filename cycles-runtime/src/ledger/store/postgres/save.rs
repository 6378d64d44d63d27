//! Builds the statements that write a transaction's changes, each row once.

use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;

use super::history;
use super::sql::{self, Query, Statement, account_key, query};
use super::transaction::Transaction;
use crate::error::Error;
use crate::ledger::SchemaName;
use crate::ledger::rows::{Account, AccountId, Arrears, Format, Memo, Reservation, ReserveKey};
use crate::ledger::store::columns::{
    droppable_ms, failed, signed, status_code, to_json, unit_code,
};

#[derive(Serialize)]
struct AccountRow<'a> {
    id: String,
    path: &'a str,
    unit: i64,
    droppable_ms: Option<i64>,
    page: Option<u32>,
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

/// The columns of a hold that only an erasure changes.
#[derive(Serialize)]
struct Origin<'a> {
    key: String,
    tenant: &'a str,
    replaces: i64,
    accounts: Vec<String>,
    created_ms: i64,
}

impl<'a> Origin<'a> {
    fn of(hold: &'a Reservation, replaces: u64) -> Self {
        Self {
            key: sql::key(&hold.request.idempotency_key),
            tenant: hold.request.subject.tenant.as_deref().unwrap_or_default(),
            replaces: signed(replaces),
            accounts: hold.account_ids().map(|id| account_key(&id)).collect(),
            created_ms: signed(hold.created_ms),
        }
    }
}

/// `replaces` is given for a new hold only.
fn hold_row(hold: &Reservation, replaces: Option<u64>) -> Result<HoldRow<'_>, Error> {
    Ok(HoldRow {
        id: &hold.id,
        origin: replaces.map(|replaces| Origin::of(hold, replaces)),
        status: status_code(hold),
        deadline_ms: hold.deadline_ms().map(signed),
        finished_ms: hold.finished_ms().map(signed),
        record: to_json(hold)?,
    })
}

/// Returns the page number of a `ctid`, which is written as `(page,item)`.
fn page_of(place: &str) -> Option<u32> {
    place.strip_prefix('(')?.split_once(',')?.0.parse().ok()
}

fn account_record(account: &Account, format: Format) -> Result<String, Error> {
    match format {
        Format::Current => to_json(account),
        // The account's other new fields are never set, since those operations are refused.
        Format::Schema1 => {
            to_json(&Account { resets: 0, arrears: Arrears::default(), ..account.clone() })
        }
    }
}

pub(super) fn delete_accounts(schema: &SchemaName, ids: &[&AccountId]) -> Statement {
    query(format!(
        "WITH deleted AS (DELETE FROM {schema}.accounts WHERE id = ANY ($1))
         DELETE FROM {schema}.segments WHERE (segment, account) IN (SELECT * FROM unnest($2, $3))"
    ))
    .texts(ids.iter().map(|id| account_key(id)))
    .texts(ids.iter().flat_map(|id| id.segments().map(sql::key)))
    .texts(ids.iter().flat_map(|id| id.segments().map(|_| account_key(id))))
    .into()
}

impl Transaction {
    pub(super) fn save(mut self, schema: &SchemaName) -> Result<Vec<Statement>, Error> {
        let format = self.rows.format;
        let history =
            self.rows.changes.history.iter().map(|entry| history::to_columns(entry, format));
        let history = history.collect::<Result<Vec<_>, _>>()?;
        let places = if format == Format::Current { ", $12::tid[]" } else { "" };
        let save = query(format!(
            "SELECT {schema}.save($1::json, $2, $3, $4::json, $5::json, $6, $7::json, $8, $9::json, $10::json, $11::json{places})"
        ));
        let (save, places) = self.bind_accounts(save)?;
        let save = self.bind_holds(save)?;
        let save = self.bind_memos(save)?.json(&history)?.texts(places);
        Ok([save.into()].into_iter().chain(self.extra_statements(schema)?).collect())
    }

    /// Also returns the `ctid` of each account's row.
    fn bind_accounts(&mut self, save: Query) -> Result<(Query, Vec<String>), Error> {
        let (mut accounts, mut segments, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for id in self.rows.changes.accounts.iter().map(|(id, _)| id).collect::<HashSet<_>>() {
            let (key, Some(account)) = (account_key(id), self.rows.accounts.get(id)) else {
                continue;
            };
            if self.placeholders.remove(&key) {
                segments.extend(
                    id.segments().map(|it| json!({ "segment": sql::key(it), "account": key })),
                );
            }
            let place = self.places.remove(&key);
            if place.is_none() && self.rows.format == Format::Current {
                return Err(failed("an account is not locked"));
            }
            let page = place.as_deref().and_then(page_of);
            places.extend(place);
            accounts.push(AccountRow {
                id: key,
                path: &id.path,
                unit: unit_code(id.unit),
                droppable_ms: droppable_ms(account),
                page,
                record: account_record(account, self.rows.format)?,
            });
        }
        let save = save
            .json(&accounts)?
            .lines(accounts.iter().map(|row| &*row.record))
            .texts(&self.placeholders)
            .json(&segments)?;
        Ok((save, places))
    }

    fn bind_holds(&self, save: Query) -> Result<Query, Error> {
        let (mut new, mut changed, mut saved) = (Vec::new(), Vec::new(), HashSet::default());
        for (id, _) in self.rows.changes.reservations.iter().filter(|(id, _)| saved.insert(id)) {
            let Some(hold) = self.rows.reservations.get(id) else { continue };
            if hold.seq.is_some() {
                changed.push(hold_row(hold, None)?);
            } else {
                let replaces = self.replaced.get(&ReserveKey(hold.request.clone()));
                new.push(hold_row(hold, Some(replaces.copied().unwrap_or(0)))?);
            }
        }
        let save = save.json(&new)?.lines(new.iter().map(|row| &*row.record));
        Ok(save.json(&changed)?.lines(changed.iter().map(|row| &*row.record)))
    }

    fn bind_memos(&self, save: Query) -> Result<Query, Error> {
        let (mut new, mut changed, mut saved) = (Vec::new(), Vec::new(), HashSet::default());
        for (key, before) in self.rows.changes.memos.iter().filter(|(key, _)| saved.insert(key)) {
            let Some(Memo { keep_until_ms, remembered }) = self.rows.memos.get(key) else {
                continue;
            };
            let row = json!({ "key": sql::key(key), "keep_until_ms": signed(*keep_until_ms), "record": to_json(remembered)? });
            if before.is_some() { changed.push(row) } else { new.push(row) }
        }
        save.json(&new)?.json(&changed)
    }

    /// Builds the statements that only a refund or an erasure needs, which the SQL function `save`
    /// does not cover.
    fn extra_statements(&self, schema: &SchemaName) -> Result<Vec<Statement>, Error> {
        let (rows, changes, mut statements) = (&self.rows, &self.rows.changes, Vec::new());
        let accounts = changes.accounts.iter().map(|(id, _)| id);
        let deleted: Vec<&AccountId> =
            accounts.filter(|id| !rows.accounts.contains_key(id)).collect();
        if !deleted.is_empty() {
            statements.push(delete_accounts(schema, &deleted));
        }
        for (key, _) in changes.memos.iter().filter(|(key, _)| !rows.memos.contains_key(key)) {
            let delete = query(format!("DELETE FROM {schema}.answers WHERE key = $1"));
            statements.push(delete.text(sql::key(key)).into());
        }
        for hold in changes.relabelled.iter().filter_map(|id| rows.reservations.get(id)) {
            let Origin { key, tenant, accounts, .. } = Origin::of(hold, 0);
            let update = query(format!(
                "UPDATE {schema}.holds SET key = $1, tenant = $2, accounts = $3 WHERE id = $4"
            ));
            statements.push(update.text(key).text(tenant).texts(accounts).text(&*hold.id).into());
        }
        if !changes.entries.is_empty() {
            let ids: HashSet<_> = changes.entries.iter().collect();
            statements.push(history::rewrite(
                schema,
                ids.into_iter().filter_map(|id| rows.entries.get(id)),
            )?);
        }
        Ok(statements)
    }
}
