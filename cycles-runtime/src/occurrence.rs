//! Everything that happens behind a caller's back, reported to the observer and to `tracing`.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::protocol::{Action, Amount, Decision, Subject};
use crate::text::printable;

/// Something worth knowing that no return value tells. See
/// [`ClientBuilder::observer`](crate::ClientBuilder::observer).
///
/// Each also goes to `tracing` under the target `cycles`, at the level given here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Occurrence {
    /// A call was refused and its body did not run. Info for a ceiling, otherwise warn.
    #[non_exhaustive]
    Denied {
        /// Who it was for.
        subject: Subject,
        /// What it was for.
        action: Action,
        /// What it asked for.
        estimate: Amount,
        /// What the caller was told.
        error: Error,
    },
    /// A shadow call would have been refused, and ran. Info for a ceiling, otherwise warn.
    #[non_exhaustive]
    ShadowDenied {
        /// Who it was for.
        subject: Subject,
        /// What it was for.
        action: Action,
        /// What it asked for.
        estimate: Amount,
        /// What the caller would have been told.
        error: Error,
    },
    /// A shadow call would have been allowed. Debug.
    #[non_exhaustive]
    ShadowAllowed {
        /// Who it was for.
        subject: Subject,
        /// What it was for.
        action: Action,
        /// What it asked for.
        estimate: Amount,
        /// The answer.
        decision: Decision,
    },
    /// A commit landed. Debug.
    #[non_exhaustive]
    Committed {
        /// The reservation.
        reservation_id: String,
        /// What was charged.
        charged: Amount,
    },
    /// A hold was given back. Debug.
    #[non_exhaustive]
    Released {
        /// The reservation.
        reservation_id: String,
    },
    /// A budget could not cover all that was spent. Warn.
    #[non_exhaustive]
    Capped {
        /// The reservation.
        reservation_id: String,
        /// What was spent.
        actual: Amount,
        /// What was charged.
        charged: Amount,
    },
    /// A charge took an account to one of its budget's [`warn_at`](crate::Budget::warn_at)
    /// thresholds. Among all processes, only the client of that call hears of it. Warn.
    #[non_exhaustive]
    BudgetWarning {
        /// Its name, or else its scope.
        budget: String,
        /// Whose account it is, if the budget has many: the values of its keys, joined by `, `.
        account: Option<String>,
        /// The threshold.
        percent: u8,
        /// What the account has spent in this period.
        spent: Amount,
        /// Its limit, with its credit.
        limit: Amount,
    },
    /// The estimate stands in for a measured amount. Debug.
    #[non_exhaustive]
    EstimateUsed {
        /// The reservation.
        reservation_id: String,
        /// What is committed.
        estimate: Amount,
    },
    /// An amount, metric or metadata value could not be used, or was cut to a limit. Warn.
    #[non_exhaustive]
    ValueIgnored {
        /// What the call is for.
        action: Action,
        /// Which value, and why.
        reason: String,
    },
    /// The authority has this spend already, as when another SDK sent its record. Info.
    #[non_exhaustive]
    AlreadyCharged {
        /// The reservation.
        reservation_id: String,
        /// What was spent, if its record says.
        actual: Option<Amount>,
    },
    /// The authority will not take this spend, so it is not charged, and is set aside. Error.
    #[non_exhaustive]
    CommitRefused {
        /// The reservation.
        reservation_id: String,
        /// What was spent, if its record says.
        actual: Option<Amount>,
        /// The refusal.
        error: Error,
    },
    /// A commit or release failed and will be sent again. Warn.
    #[non_exhaustive]
    Retry {
        /// The reservation.
        reservation_id: String,
        /// How long until then.
        delay: Duration,
        /// The failure.
        error: Error,
    },
    /// Spend is still unsettled after a round of attempts, and is kept for a later one. Warn.
    #[non_exhaustive]
    Retained {
        /// The reservation.
        reservation_id: String,
        /// The last failure.
        error: Error,
    },
    /// The hold was gone, so the spend was charged as an event. Info.
    #[non_exhaustive]
    RecoveredByEvent {
        /// The reservation.
        reservation_id: String,
        /// What was charged, if known.
        charged: Option<Amount>,
    },
    /// Unsettled spend was given up: its client is gone and no journal holds it. Error.
    #[non_exhaustive]
    Abandoned {
        /// The reservation.
        reservation_id: String,
        /// What was spent.
        actual: Option<Amount>,
    },
    /// A hold could not be given back, and will expire by itself. Warn.
    #[non_exhaustive]
    ReleaseFailed {
        /// The reservation.
        reservation_id: String,
        /// The last failure.
        error: Error,
    },
    /// An extension failed and will be sent again. Warn.
    #[non_exhaustive]
    LeaseRetry {
        /// The reservation.
        reservation_id: String,
        /// How long until then.
        delay: Duration,
        /// The failure.
        error: Error,
    },
    /// The server seems to limit how far ahead a hold reaches, so extensions will run out. Warn.
    #[non_exhaustive]
    LeaseClamped {
        /// The reservation.
        reservation_id: String,
    },
    /// The heartbeat has stopped. The body goes on, and its spend is still settled. Warn.
    #[non_exhaustive]
    LeaseLost {
        /// The reservation.
        reservation_id: String,
        /// Why.
        reason: String,
    },
    /// A running call's hold had lapsed, and it has a new one. Info.
    #[non_exhaustive]
    HoldReplaced {
        /// The reservation that lapsed.
        reservation_id: String,
        /// The one that the call will be charged under.
        replacement_id: String,
    },
    /// Calls are getting no answer from the authority, and a probe now looks for one. Error.
    #[non_exhaustive]
    OutageBegan {
        /// The last failure.
        error: Error,
    },
    /// The authority answers calls again. Info.
    #[non_exhaustive]
    OutageEnded {
        /// How long since the outage was noticed.
        lasted: Duration,
    },
    /// A call runs with no hold, under [`OnOutage::Allow`](crate::OnOutage::Allow). Warn.
    #[non_exhaustive]
    AllowedInOutage {
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What it takes of the `outage_limit` while it runs.
        estimate: Amount,
    },
    /// A record is corrupt or refused, or its outcome cannot be known. It needs an operator. Error.
    #[non_exhaustive]
    RecordSetAside {
        /// The reservation, if the record could be read.
        reservation_id: Option<String>,
        /// Where the record is now, if it is on disk.
        path: Option<PathBuf>,
        /// Why.
        reason: String,
    },
    /// The journal could not be read or written. Commits are still sent. Error.
    #[non_exhaustive]
    JournalFailure {
        /// What failed.
        reason: String,
    },
    /// The ledger's file was deleted or replaced, and calls now use the one at its path. Error.
    #[non_exhaustive]
    LedgerReplaced {
        /// Where it is.
        path: PathBuf,
    },
    /// A setting is not in force, a call passed a budget by, or a value was read in a way that could surprise. Warn.
    #[non_exhaustive]
    Notice {
        /// What to know.
        message: String,
    },
}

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
            Self::Committed { reservation_id: id, charged } => format!("{id}: charged {charged}"),
            Self::Released { reservation_id: id } => format!("{id}: released"),
            Self::Capped { reservation_id: id, actual, charged } => {
                format!("{id}: spent {actual}, of which the budget covered {charged}")
            }
            Self::BudgetWarning { budget, account, percent, spent, limit } => {
                let whose =
                    account.as_ref().map(|account| format!(" for {account}")).unwrap_or_default();
                format!(
                    "the budget \"{budget}\"{whose} has reached {percent}%: {spent} spent of {limit}"
                )
            }
            Self::EstimateUsed { reservation_id: id, estimate } => {
                format!("{id}: committing the estimate, {estimate}")
            }
            Self::ValueIgnored { action, reason } => format!("`{}`: {reason}", action.name),
            Self::AlreadyCharged { reservation_id: id, actual } => {
                format!("{id}: {} was already charged", spend(actual))
            }
            Self::CommitRefused { reservation_id: id, actual, error } => {
                format!("{id}: {} is not charged: {error}", spend(actual))
            }
            Self::Retry { reservation_id: id, delay, error } => {
                format!("{id}: not settled, retrying in {delay:.1?}: {error}")
            }
            Self::Retained { reservation_id: id, error } => {
                format!("{id}: not settled, kept for later: {error}")
            }
            Self::RecoveredByEvent { reservation_id: id, charged } => {
                format!("{id}: the hold was gone, so {} was charged as an event", spend(charged))
            }
            Self::Abandoned { reservation_id: id, actual } => {
                format!("{id}: gave up on {}, which no journal holds", spend(actual))
            }
            Self::ReleaseFailed { reservation_id: id, error } => {
                format!("{id}: not released, so the hold will expire: {error}")
            }
            Self::LeaseRetry { reservation_id: id, delay, error } => {
                format!("{id}: not extended, retrying in {delay:.1?}: {error}")
            }
            Self::LeaseClamped { reservation_id: id } => {
                format!("{id}: the server limits how far a hold reaches; extensions will run out")
            }
            Self::LeaseLost { reservation_id: id, reason } => {
                format!("{id}: the heartbeat stops and the work goes on: {reason}")
            }
            Self::HoldReplaced { reservation_id: id, replacement_id } => {
                format!("{id}: the hold had lapsed, and {replacement_id} replaces it")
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
                "the ledger {} was deleted or replaced; budgets now count from what is there",
                path.display()
            ),
            Self::Notice { message } => message.clone(),
        }
    }

    fn log(&self) {
        match self {
            Self::ShadowAllowed { .. }
            | Self::Committed { .. }
            | Self::Released { .. }
            | Self::EstimateUsed { .. } => tracing::debug!(target: "cycles", "{self}"),
            Self::Denied { error, .. } | Self::ShadowDenied { error, .. } if error.is_ceiling() => {
                tracing::info!(target: "cycles", "{self}");
            }
            Self::RecoveredByEvent { .. }
            | Self::AlreadyCharged { .. }
            | Self::HoldReplaced { .. }
            | Self::OutageEnded { .. } => {
                tracing::info!(target: "cycles", "{self}");
            }
            Self::CommitRefused { .. }
            | Self::Abandoned { .. }
            | Self::OutageBegan { .. }
            | Self::LedgerReplaced { .. }
            | Self::RecordSetAside { .. }
            | Self::JournalFailure { .. } => tracing::error!(target: "cycles", "{self}"),
            _ => tracing::warn!(target: "cycles", "{self}"),
        }
    }
}

/// One line, with no control characters.
impl fmt::Display for Occurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.describe()))
    }
}

type Observer = dyn Fn(&Occurrence) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Reporter(Vec<Arc<Observer>>);

impl Reporter {
    pub(crate) fn add(&mut self, observer: impl Fn(&Occurrence) + Send + Sync + 'static) {
        self.0.push(Arc::new(observer));
    }

    pub(crate) fn has_observer(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether anyone would hear of what happens on every call, which is otherwise not put together.
    pub(crate) fn hears_routine(&self) -> bool {
        self.has_observer() || tracing::enabled!(target: "cycles", tracing::Level::DEBUG)
    }

    /// Call this with no lock held: an observer may use the client.
    pub(crate) fn report(&self, occurrence: &Occurrence) {
        // Someone else's panic must not cost a settlement. The panic hook has already shown it.
        drop(catch_unwind(AssertUnwindSafe(|| occurrence.log())));
        for observer in &self.0 {
            drop(catch_unwind(AssertUnwindSafe(|| observer(occurrence))));
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} observers", self.0.len())
    }
}
