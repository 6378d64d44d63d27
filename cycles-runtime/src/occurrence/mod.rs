//! Everything that happens behind a caller's back, reported to the observer and to `tracing`.

mod describe;
mod log;
mod reporter;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use reporter::Reporter;

use crate::error::Error;
use crate::protocol::{Action, Amount, Decision, Metrics, Subject};

/// Something worth knowing that no return value tells. See
/// [`ClientBuilder::observer`](crate::ClientBuilder::observer).
///
/// Each also goes to `tracing` under the target `cycles`, at the level given here. The subject is
/// empty for a record of another SDK that does not say whose it is.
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
    /// A hold was taken, and the body is about to run. Debug.
    #[non_exhaustive]
    Reserved {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What is held.
        estimate: Amount,
    },
    /// A commit landed. Debug.
    #[non_exhaustive]
    Committed {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What was held, unless this comes from the journal, which does not keep that.
        estimate: Option<Amount>,
        /// What was spent.
        actual: Amount,
        /// The call's measurements.
        metrics: Metrics,
        /// What was charged.
        charged: Amount,
    },
    /// A hold was given back. Debug.
    #[non_exhaustive]
    Released {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What was held.
        estimate: Amount,
    },
    /// A budget could not cover all that was spent. Warn.
    #[non_exhaustive]
    Capped {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// The call's measurements.
        metrics: Metrics,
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
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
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
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What was spent, if its record says.
        actual: Option<Amount>,
    },
    /// The authority will not take this spend, so it is not charged, and is set aside. Error.
    #[non_exhaustive]
    CommitRefused {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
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
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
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
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// The last failure.
        error: Error,
    },
    /// The hold was gone, so the spend was charged as an event. Info.
    #[non_exhaustive]
    RecoveredByEvent {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What was spent, if its record says.
        actual: Option<Amount>,
        /// The call's measurements.
        metrics: Metrics,
        /// What was charged, if known.
        charged: Option<Amount>,
    },
    /// Unsettled spend was given up: its client is gone and no journal holds it. Error.
    #[non_exhaustive]
    Abandoned {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// What was spent.
        actual: Option<Amount>,
    },
    /// A hold could not be given back, and will expire by itself. Warn.
    #[non_exhaustive]
    ReleaseFailed {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// The last failure.
        error: Error,
    },
    /// An extension failed and will be sent again. Warn.
    #[non_exhaustive]
    LeaseRetry {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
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
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
    },
    /// The heartbeat has stopped. The body goes on, and its spend is still settled. Warn.
    #[non_exhaustive]
    LeaseLost {
        /// The reservation.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
        /// Why.
        reason: String,
    },
    /// A running call's hold had lapsed, and it has a new one. Info.
    #[non_exhaustive]
    HoldReplaced {
        /// The reservation that lapsed.
        reservation_id: String,
        /// Who it is for.
        subject: Subject,
        /// What it is for.
        action: Action,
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
