//! Converts rows to and from the columns of a SQL table.

use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value;

use crate::error::{Cause, Error, ErrorKind};
use crate::ledger::rows::{Account, AccountId, KEEP_EMPTIED_MS, Reservation};
use crate::ledger::rules::Op;
use crate::protocol::{Metadata, ReservationStatus, Unit, limits};

/// `serde_json` parses at most 128 levels of nesting, and a record uses a few of them itself.
const MAX_DEPTH: usize = 120;

/// The `status` column stores an index into this array.
const STATUSES: [ReservationStatus; 4] = [
    ReservationStatus::Active,
    ReservationStatus::Expired,
    ReservationStatus::Committed,
    ReservationStatus::Released,
];

/// SQL integers are signed, so a larger number is stored as `i64::MAX`.
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

/// Returns a unit's index among the known units, so that the column sorts as units do.
pub(super) fn unit_code(unit: Unit) -> i64 {
    (0..).zip(Unit::KNOWN).find(|known| known.1 == unit).map_or(-1, |known| known.0)
}

pub(super) fn to_json(record: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(record).map_err(failed)
}

pub(super) fn failed(cause: impl Into<Cause>) -> Error {
    Error::caused(ErrorKind::Storage, "the ledger could not be read or written", cause)
}

pub(super) fn unit_of(code: i64) -> Unit {
    Unit::KNOWN.into_iter().find(|&unit| unit_code(unit) == code).unwrap_or(Unit::Unknown)
}

pub(super) fn status_code(reservation: &Reservation) -> Option<u8> {
    (0..).zip(STATUSES).find(|known| known.1 == reservation.status()).map(|known| known.0)
}

#[cfg(feature = "sqlite")]
pub(super) fn status_of(code: u8) -> ReservationStatus {
    STATUSES.get(usize::from(code)).copied().unwrap_or(ReservationStatus::Unknown)
}

/// Returns the time from which the account may be deleted, if it is empty by then.
pub(super) fn droppable_ms(account: &Account) -> Option<i64> {
    let ends = (1..limits::AMOUNT).contains(&account.keep_until_ms);
    ends.then_some(signed(account.keep_until_ms.saturating_add(KEEP_EMPTIED_MS)))
}

/// Adds what `reservation` holds to the sum of each of its accounts.
pub(super) fn add_held(held: &mut HashMap<AccountId, u64>, reservation: &Reservation) {
    for id in reservation.account_ids() {
        let sum = held.entry(id).or_default();
        *sum = sum.saturating_add(reservation.request.estimate.amount);
    }
}

/// Rejects metadata that could be written but not read back, which would make every later sweep
/// fail.
pub(super) fn check_storable(op: &Op) -> Result<(), Error> {
    fn fields_fit(fields: &Metadata, levels: usize) -> bool {
        fields
            .iter()
            .all(|(key, value)| !key.starts_with("$serde_json::private") && fits(value, levels))
    }
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            Value::Object(fields) => levels > 0 && fields_fit(fields, levels - 1),
            _ => true,
        }
    }
    if op.labels().into_iter().flatten().all(|labels| fields_fit(labels, MAX_DEPTH)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "its metadata is over {MAX_DEPTH} levels deep, or has a reserved key"
    )))
}
