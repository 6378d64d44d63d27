//! Upgrades a file from format 1, and counts what format 1 processes still spend.
//!
//! Such a process knows only the old tables, and has no journal. So those tables remain for a
//! while, with triggers that refuse its new calls and forward the results of its running calls.

use std::sync::Arc;

use serde::Deserialize;

use super::tables::{Tables, int, json};
use crate::authority::{Body, Request, ReservationId};
use crate::error::Error;
use crate::ledger::period::HOUR_MS;
use crate::ledger::rows::{
    self, Account, AccountId, KEEP_FINISHED_MS, Remembered, Snapshot, StoredDecision, Usage,
};
use crate::ledger::store::columns::{failed, signed};
use crate::protocol::{
    Amount, Balance, CommitRequest, CommitResponse, DecisionRequest, DecisionResponse,
    EventCreateRequest, EventCreateResponse, OveragePolicy, ReleaseRequest, ReleaseResponse,
    ReservationCreateRequest, ReservationCreateResponse, ReservationExtendRequest,
    ReservationExtendResponse, Unit,
};

const FORWARDING: &str = "
CREATE TABLE forwarded (seq INTEGER PRIMARY KEY, reservation TEXT, memo TEXT);
CREATE TRIGGER refuse_new_calls BEFORE INSERT ON reservations
WHEN NOT EXISTS (SELECT 1 FROM reservations WHERE id = new.id) BEGIN
    SELECT RAISE(ABORT, 'a newer release has moved it to format 2; restart this program with that release');
END;
CREATE TRIGGER forward_reservations AFTER UPDATE ON reservations BEGIN
    INSERT INTO forwarded (reservation) VALUES (new.record);
END;
CREATE TRIGGER forward_events AFTER INSERT ON memos WHEN new.key LIKE 'event:%' BEGIN
    INSERT INTO forwarded (memo) VALUES (new.record);
END;
";

#[derive(Deserialize)]
struct Exchange<Q, A> {
    request: Arc<Q>,
    answer: A,
}

#[derive(Deserialize)]
struct Reservation {
    id: ReservationId,
    created: Exchange<ReservationCreateRequest, ReservationCreateResponse>,
    created_ms: u64,
    expires_ms: u64,
    extensions: Vec<Exchange<ReservationExtendRequest, ReservationExtendResponse>>,
    state: State,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Active,
    Committed { at_ms: u64, by: Exchange<CommitRequest, CommitResponse> },
    Released { at_ms: u64, by: Exchange<ReleaseRequest, ReleaseResponse> },
    Expired { at_ms: u64 },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Memo {
    DryRun(Exchange<ReservationCreateRequest, ReservationCreateResponse>),
    Decision(Exchange<DecisionRequest, DecisionResponse>),
    Event(Exchange<EventCreateRequest, EventCreateResponse>),
}

fn snapshots(balances: &[Balance]) -> Vec<Snapshot> {
    let number = |amount: Option<Amount>| amount.map_or(0, |amount| amount.amount);
    let snapshot = |balance: &Balance| Snapshot {
        path: balance.scope_path.as_str().into(),
        allocated: number(balance.allocated),
        spent: number(balance.spent),
        reserved: number(balance.reserved),
        debt: number(balance.debt),
        overdraft_limit: number(balance.overdraft_limit),
        over_limit: balance.is_over_limit,
    };
    balances.iter().map(snapshot).collect()
}

impl From<Reservation> for rows::Reservation {
    fn from(
        Reservation { id, created, created_ms, expires_ms, extensions, state }: Reservation,
    ) -> Self {
        let extension = |it: Exchange<_, ReservationExtendResponse>| rows::Extension {
            request: it.request,
            expires_ms: it.answer.expires_at_ms,
            accounts: snapshots(&it.answer.balances),
        };
        let state = match state {
            State::Active => rows::State::Active,
            State::Committed { at_ms, by: Exchange { request, answer } } => {
                let (charged, accounts) = (answer.charged.amount, snapshots(&answer.balances));
                rows::State::Committed { at_ms, request, charged, accounts }
            }
            State::Released { at_ms, by } => rows::State::Released {
                at_ms,
                request: by.request,
                accounts: snapshots(&by.answer.balances),
            },
            State::Expired { at_ms } => rows::State::Expired { at_ms, charged: None },
        };
        Self {
            seq: None,
            id,
            scope_path: created.request.subject.scope_path().into(),
            request: created.request,
            accounts: snapshots(&created.answer.balances),
            caps: created.answer.caps.map(Box::new),
            created_ms,
            expires_ms,
            times_extended: extensions.len() as u64,
            extensions: extensions.into_iter().map(extension).collect(),
            state,
            charges_on_expiry: false,
        }
    }
}

impl From<Memo> for Remembered {
    fn from(memo: Memo) -> Self {
        match memo {
            Memo::DryRun(Exchange { request, answer }) => {
                let ReservationCreateResponse { reason_code: reason, retry_after_ms, caps, .. } =
                    answer;
                let accounts = snapshots(&answer.balances);
                Self::DryRun {
                    request,
                    verdict: StoredDecision { reason, retry_after_ms, caps, accounts },
                }
            }
            Memo::Decision(Exchange { request, answer }) => {
                let DecisionResponse { reason_code: reason, retry_after_ms, caps, .. } = answer;
                Self::Decision {
                    request,
                    verdict: StoredDecision { reason, retry_after_ms, caps, accounts: Vec::new() },
                }
            }
            Memo::Event(Exchange { request, answer }) => {
                let (charged, accounts) =
                    (answer.charged.unwrap_or(request.actual).amount, snapshots(&answer.balances));
                Self::Event { request, id: answer.event_id, charged, accounts }
            }
        }
    }
}

/// Streams the rows of `sql` one at a time, since there may be millions.
fn each<T>(
    tables: &Tables<'_>,
    sql: &str,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    mut visit: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut statement = tables.0.prepare(sql).map_err(failed)?;
    statement.query_map([], read).map_err(failed)?.try_for_each(|row| visit(row.map_err(failed)?))
}

/// Fills the current tables, which must be empty, from the old ones.
pub(super) fn copy(tables: &Tables<'_>) -> Result<(), Error> {
    let account = |row: &rusqlite::Row<'_>| {
        let (name, spent, touched_ms) = (row.get_ref(1)?.as_str()?, int(row, 4)?, int(row, 8)?);
        let unit =
            Unit::KNOWN.into_iter().find(|unit| unit.as_str() == name).unwrap_or(Unit::Unknown);
        let account = Account {
            limit: int(row, 2)?,
            overdraft_limit: int(row, 3)?,
            reserved: int(row, 5)?,
            debt: int(row, 6)?,
            over_limit: row.get(7)?,
            // Format 1 stores a single sum, for the period in which the account was last written.
            usage: Usage::of(touched_ms, spent),
            spent,
            touched_ms,
            ..Account::default()
        };
        Ok((AccountId { path: row.get(0)?, unit }, account))
    };
    each(tables, "SELECT * FROM accounts", account, |(id, account)| {
        tables.put_balance(&id, &account, true)
    })?;

    let (mut header, mut last_seq) = (tables.header()?, None);
    let reservation = |row: &rusqlite::Row<'_>| json::<Reservation>(row, 0);
    each(tables, "SELECT record FROM reservations ORDER BY seq", reservation, |old| {
        header.holds_ahead += 1;
        tables.add_hold(&old.into(), &mut last_seq).map(drop)
    })?;

    let memo = |row: &rusqlite::Row<'_>| {
        let remembered = json::<Memo>(row, 2)?.into();
        Ok((row.get::<_, String>(0)?, rows::Memo { keep_until_ms: int(row, 1)?, remembered }))
    };
    each(tables, "SELECT key, keep_until_ms, record FROM memos", memo, |(key, memo)| {
        header.questions += u64::from(!memo.guards_money());
        tables.put_memo(&key, &memo)
    })?;
    tables.put_header(&header)
}

pub(super) fn start_forwarding(tables: &Tables<'_>, now_ms: u64) -> Result<(), Error> {
    let long_ago = signed(now_ms.saturating_sub(HOUR_MS));
    tables.execute("DELETE FROM reservations WHERE settled AND finished_ms < ?", [long_ago])?;
    tables.execute(
        "UPDATE ledger SET format_1_until_ms = ?",
        [signed(now_ms.saturating_add(KEEP_FINISHED_MS))],
    )?;
    tables.0.execute_batch(FORWARDING).map_err(failed)
}

/// Drops the tables that an old process writes. Rows that were already forwarded remain.
pub(super) fn drop_old_tables(tables: &Tables<'_>) -> Result<(), Error> {
    let sql = "DROP TABLE IF EXISTS accounts; DROP TABLE IF EXISTS reservations; DROP TABLE IF EXISTS memos";
    tables.0.execute_batch(sql).map_err(failed)
}

pub(super) fn stop_forwarding(tables: &Tables<'_>) -> Result<(), Error> {
    drop_old_tables(tables)?;
    tables.execute("DROP TABLE forwarded", []).map(drop)
}

pub(super) fn has_forwarded(tables: &Tables<'_>) -> Result<bool, Error> {
    Ok(tables.header()?.format_1_until_ms.is_some()
        && tables.row("SELECT 1 FROM forwarded LIMIT 1", [], |_| Ok(()))?.is_some())
}

/// Returns the old process's request, followed by a fallback event in case its hold has expired
/// here.
fn requests(mut old: Reservation) -> Vec<Request> {
    let reserve = old.created.request;
    match old.state {
        State::Active => old
            .extensions
            .pop()
            .map(|last| Request::Extend(old.id, last.request))
            .into_iter()
            .collect(),
        State::Released { by, .. } => vec![Request::Release(old.id, by.request)],
        State::Expired { .. } => Vec::new(),
        State::Committed { by: Exchange { request, .. }, .. } => {
            let event = EventCreateRequest {
                idempotency_key: request.idempotency_key.clone(),
                metrics: request.metrics.clone(),
                overage_policy: reserve
                    .overage_policy
                    .filter(|&policy| policy != OveragePolicy::Reject),
                ..EventCreateRequest::new(
                    reserve.subject.clone(),
                    reserve.action.clone(),
                    request.actual,
                )
            };
            vec![
                Request::Commit(old.id, Body::Typed(request)),
                Request::Event(Body::Typed(event.into())),
            ]
        }
    }
}

/// Returns each forwarded row's number, with the requests to try for it in order.
pub(super) fn forwarded(tables: &Tables<'_>) -> Result<Vec<(u64, Vec<Request>)>, Error> {
    tables.rows("SELECT seq, reservation, memo FROM forwarded ORDER BY seq", [], |row| {
        let asked = match row.get_ref(1)?.as_str_or_null()? {
            Some(_) => requests(json(row, 1)?),
            None => match json(row, 2)? {
                Memo::Event(event) => vec![Request::Event(Body::Typed(event.request))],
                _ => Vec::new(),
            },
        };
        Ok((int(row, 0)?, asked))
    })
}

pub(super) fn remove_forwarded(tables: &Tables<'_>, seq: u64) -> Result<(), Error> {
    tables.execute("DELETE FROM forwarded WHERE seq = ?", [signed(seq)]).map(drop)
}
