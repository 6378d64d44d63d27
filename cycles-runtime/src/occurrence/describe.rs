//! Each occurrence as a sentence.

use std::fmt;

use super::Occurrence;
use crate::protocol::Amount;
use crate::text::printable;

impl Occurrence {
    fn describe(&self) -> String {
        let spend = |amount: &Option<Amount>| {
            amount.map_or_else(|| "an unknown amount".to_owned(), |amount| amount.to_string())
        };
        match self {
            Self::Denied { action, error, .. } => format!("`{}` was refused: {error}", action.name),
            Self::ShadowDenied { action, error, .. } => {
                format!("`{}` runs in shadow, and would have been refused: {error}", action.name)
            }
            Self::ShadowAllowed { action, .. } => {
                format!("`{}` runs in shadow, and would have been allowed", action.name)
            }
            Self::Reserved { reservation_id: id, estimate, .. } => {
                format!("{id}: holding {estimate}")
            }
            Self::Committed { reservation_id: id, charged, .. } => {
                format!("{id}: charged {charged}")
            }
            Self::Released { reservation_id: id, .. } => format!("{id}: released"),
            Self::Capped { reservation_id: id, actual, charged, .. } => {
                format!("{id}: spent {actual}, of which the budget covered {charged}")
            }
            Self::BudgetWarning { budget, account, percent, spent, limit } => {
                let whose =
                    account.as_ref().map(|account| format!(" for {account}")).unwrap_or_default();
                format!(
                    "the budget \"{budget}\"{whose} has reached {percent}%: {spent} spent of {limit}"
                )
            }
            Self::EstimateUsed { reservation_id: id, estimate, .. } => {
                format!("{id}: committing the estimate, {estimate}")
            }
            Self::ValueIgnored { action, reason } => format!("`{}`: {reason}", action.name),
            Self::AlreadyCharged { reservation_id: id, actual, .. } => {
                format!("{id}: {} was already charged", spend(actual))
            }
            Self::CommitRefused { reservation_id: id, actual, error, .. } => {
                format!("{id}: {} is not charged: {error}", spend(actual))
            }
            Self::Retry { reservation_id: id, delay, error, .. } => {
                format!("{id}: not settled, retrying in {delay:.1?}: {error}")
            }
            Self::Retained { reservation_id: id, error, .. } => {
                format!("{id}: not settled, kept for later: {error}")
            }
            Self::RecoveredByEvent { reservation_id: id, charged, .. } => {
                format!("{id}: the hold was gone, so {} was charged as an event", spend(charged))
            }
            Self::Abandoned { reservation_id: id, actual, .. } => {
                format!("{id}: gave up on {}, which is not in any journal", spend(actual))
            }
            Self::ReleaseFailed { reservation_id: id, error, .. } => {
                format!("{id}: not released, so the hold will expire: {error}")
            }
            Self::LeaseRetry { reservation_id: id, delay, error, .. } => {
                format!("{id}: not extended, retrying in {delay:.1?}: {error}")
            }
            Self::LeaseClamped { reservation_id: id, .. } => {
                format!("{id}: the server caps each hold's expiry; extensions will run out")
            }
            Self::LeaseLost { reservation_id: id, reason, .. } => {
                format!("{id}: the heartbeat has stopped, but the work continues: {reason}")
            }
            Self::HoldReplaced { reservation_id: id, replacement_id, .. } => {
                format!("{id}: the hold expired, and {replacement_id} replaces it")
            }
            Self::OutageBegan { error } => format!("the authority is down: {error}"),
            Self::OutageEnded { lasted } => format!("the authority is back after {lasted:.1?}"),
            Self::AllowedInOutage { action, estimate, .. } => {
                format!("`{}` runs in an outage, with no hold for its {estimate}", action.name)
            }
            Self::RecordSetAside { reservation_id, path, reason } => {
                let id = reservation_id.as_deref().unwrap_or("a record");
                let place = path.as_ref().map(|path| format!(" as {}", path.display()));
                format!("{id} is set aside{}: {reason}", place.unwrap_or_default())
            }
            Self::JournalFailure { reason } => format!("the journal failed: {reason}"),
            Self::LedgerReplaced { path } => format!(
                "the ledger {} was deleted or replaced; budgets now use the file at that path",
                path.display()
            ),
            Self::Notice { message } => message.clone(),
        }
    }
}

/// One line, with no control characters.
impl fmt::Display for Occurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.describe()))
    }
}
