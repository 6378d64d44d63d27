//! Prunes rows that are too many or too old, a few in each transaction.

use super::format1;
use super::tables::{COUNT_BITS, Header, Tables, balance_row, int, seq_at};
use crate::error::Error;
use crate::ledger::rows::KEEP_FINISHED_MS;
use crate::ledger::store::columns::{signed, unit_code};
use crate::ledger::store::history::forgettable;

/// The limit on settled holds, and separately on responses to dry runs and decisions.
const KEEP: u64 = 100_000;
const STEP: u64 = 256;
/// A hold that was settled this recently is kept, in case the settlement is being retried.
const JUST_NOW_MS: u64 = 1_000;

pub(super) fn by_count(tables: &Tables<'_>, header: &mut Header, now_ms: u64) -> Result<(), Error> {
    // Three steps remove more holds than one transaction adds.
    for _ in 0..header.holds_ahead.saturating_sub(KEEP).div_euclid(STEP).min(3) {
        let (sql, from) =
            ("SELECT seq FROM holds WHERE seq > ? ORDER BY seq LIMIT ?", header.pruned_seq);
        let step = tables.rows(sql, [from, STEP].map(signed), |row| int(row, 0))?;
        let Some(&to) = step.last().filter(|_| step.len() as u64 == STEP) else {
            header.holds_ahead = step.len() as u64;
            break;
        };
        // The call of an expired hold may still be running, so such a hold is pruned only by age.
        let sql =
            "DELETE FROM holds WHERE seq > ? AND seq <= ? AND status >= 2 AND finished_ms < ?";
        tables.execute(sql, [from, to, now_ms.saturating_sub(JUST_NOW_MS)].map(signed))?;
        (header.pruned_seq, header.holds_ahead) = (to, header.holds_ahead - STEP);
        header.times.forgotten_ms = header.times.forgotten_ms.max(to >> COUNT_BITS);
    }
    if header.questions > KEEP {
        let surplus = (header.questions - KEEP).min(3 * STEP);
        forget_answers(tables, false, u64::MAX, surplus)?;
        header.questions -= surplus;
    }
    Ok(())
}

/// Returns how many rows it deleted.
fn forget_answers(
    tables: &Tables<'_>,
    guard_money: bool,
    before_ms: u64,
    max_rows: u64,
) -> Result<u64, Error> {
    let sql = "DELETE FROM answers WHERE rowid IN (SELECT rowid FROM answers
               WHERE guards_money = ? AND keep_until_ms < ? ORDER BY keep_until_ms LIMIT ?)";
    Ok(tables.execute(sql, (guard_money, signed(before_ms), signed(max_rows)))? as u64)
}

/// Returns whether more rows may be left to prune.
pub(super) fn by_age(
    tables: &Tables<'_>,
    header: &mut Header,
    keep_history_ms: u64,
) -> Result<bool, Error> {
    let (horizon_ms, max_rows) = (header.times.horizon_ms, 3 * STEP);
    let finished_before = horizon_ms.saturating_sub(KEEP_FINISHED_MS);
    let sql = "DELETE FROM holds WHERE seq IN (SELECT seq FROM holds WHERE seq < ? AND finished_ms < ? LIMIT ?)
               RETURNING seq";
    let holds = tables.rows(
        sql,
        [seq_at(finished_before), finished_before, max_rows].map(signed),
        |row| int(row, 0),
    )?;
    for &seq in &holds {
        header.holds_ahead = header.holds_ahead.saturating_sub((seq > header.pruned_seq).into());
        header.times.forgotten_ms = header.times.forgotten_ms.max(seq >> COUNT_BITS);
    }

    let questions = forget_answers(tables, false, horizon_ms, max_rows)?;
    header.questions = header.questions.saturating_sub(questions);
    let events = forget_answers(tables, true, horizon_ms, max_rows)?;

    let entries =
        forget_history(tables, header, horizon_ms.saturating_sub(keep_history_ms), max_rows)?;

    if header.format_1_until_ms.take_if(|until_ms| *until_ms < horizon_ms).is_some() {
        format1::stop_forwarding(tables)?;
    }
    let accounts = drop_emptied_accounts(tables, horizon_ms)?;
    Ok(accounts == STEP || [holds.len() as u64, questions, events, entries].contains(&max_rows))
}

/// Returns how many rows it deleted.
fn forget_history(
    tables: &Tables<'_>,
    header: &mut Header,
    before_ms: u64,
    max_rows: u64,
) -> Result<u64, Error> {
    let sql = "SELECT position, seq FROM history WHERE position > ? ORDER BY position LIMIT ?";
    let oldest = tables.rows(sql, [header.forgotten_position, max_rows].map(signed), |row| {
        Ok((int(row, 0)?, int(row, 1)? >> COUNT_BITS))
    })?;
    let position = forgettable(&oldest, before_ms, header.times);
    header.forgotten_position = position.unwrap_or(header.forgotten_position);
    let sql = "DELETE FROM history WHERE seq IN
               (SELECT seq FROM history WHERE seq < ? AND coalesce(position, 0) <= ? LIMIT ?)";
    let count = tables
        .execute(sql, [seq_at(before_ms), header.forgotten_position, max_rows].map(signed))?;
    if count > 0 {
        header.history_from_ms = header.history_from_ms.max(before_ms);
    }
    Ok(count as u64)
}

/// Returns how many accounts it examined.
fn drop_emptied_accounts(tables: &Tables<'_>, horizon_ms: u64) -> Result<u64, Error> {
    let sql = "SELECT path, unit, record FROM balances WHERE droppable_ms < ? LIMIT ?";
    let due = tables.rows(sql, [horizon_ms, STEP].map(signed), balance_row)?;
    for (id, account) in &due {
        if account.empty_from_ms().is_none() {
            // The account becomes due again after it is next written.
            tables.execute(
                "UPDATE balances SET droppable_ms = NULL WHERE path = ? AND unit = ?",
                (&id.path, unit_code(id.unit)),
            )?;
            continue;
        }
        tables.delete_balance(id)?;
    }
    Ok(due.len() as u64)
}
