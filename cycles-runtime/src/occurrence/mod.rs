//! Background events, reported to observers and to `tracing`.

mod describe;
mod log;
mod reporter;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use reporter::Reporter;

use crate::error::Error;
use crate::protocol::{Action, Amount, Decision, Metrics, Subject};

/// An event that the client reports to its observers, because no return value conveys it. See
/// [`ClientBuilder::observer`](crate::ClientBuilder::observer).
///
/// Each occurrence is also logged through `tracing` with the target `cycles`, at the level given
/// for its variant. The subject is empty for a journal record from another SDK that does not
/// include one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Occurrence {
    /// A call was refused and its body did not run. Logged at `INFO` if a limit was reached,
    /// otherwise at `WARN`.
    #[non_exhaustive]
    Denied {
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount requested.
        estimate: Amount,
        /// The error returned to the caller.
        error: Error,
    },
    /// A shadow call ran, but would have been refused. Logged at `INFO` if a limit was reached,
    /// otherwise at `WARN`.
    #[non_exhaustive]
    ShadowDenied {
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount requested.
        estimate: Amount,
        /// The error that the caller would have received.
        error: Error,
    },
    /// A shadow call would have been allowed. Logged at `DEBUG`.
    #[non_exhaustive]
    ShadowAllowed {
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount requested.
        estimate: Amount,
        /// The decision.
        decision: Decision,
    },
    /// A hold was taken, and the body is about to run. Logged at `DEBUG`.
    #[non_exhaustive]
    Reserved {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount held.
        estimate: Amount,
    },
    /// The ledger or server confirmed a commit. Logged at `DEBUG`.
    #[non_exhaustive]
    Committed {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount held. `None` for a commit replayed from the journal, which does not store it.
        estimate: Option<Amount>,
        /// The amount spent.
        actual: Amount,
        /// The call's measurements.
        metrics: Metrics,
        /// The amount charged.
        charged: Amount,
    },
    /// A hold was released. Logged at `DEBUG`.
    #[non_exhaustive]
    Released {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount that was held.
        estimate: Amount,
    },
    /// A budget could not cover all that was spent. Logged at `WARN`.
    #[non_exhaustive]
    Capped {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The call's measurements.
        metrics: Metrics,
        /// The amount spent.
        actual: Amount,
        /// The amount charged.
        charged: Amount,
    },
    /// A charge brought an account to one of its budget's [`warn_at`](crate::Budget::warn_at)
    /// thresholds. Only the client that made the charge reports this, even if several processes
    /// share the ledger. Logged at `WARN`.
    #[non_exhaustive]
    BudgetWarning {
        /// The budget's name, or its scope if it has no name.
        budget: String,
        /// The values of the account's keys, joined by `, `, if the budget has many accounts.
        account: Option<String>,
        /// The threshold.
        percent: u8,
        /// What the account has spent in this period.
        spent: Amount,
        /// The account's limit, including its credit.
        limit: Amount,
    },
    /// An estimate is committed because the actual cost was not measured. Logged at `DEBUG`.
    #[non_exhaustive]
    EstimateUsed {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount committed.
        estimate: Amount,
    },
    /// An amount, metric or metadata value was unusable, or was truncated. Logged at `WARN`.
    #[non_exhaustive]
    ValueIgnored {
        /// The call's action.
        action: Action,
        /// Which value, and why.
        reason: String,
    },
    /// The ledger or server has already recorded this spend, for example because another SDK
    /// replayed its journal record. Logged at `INFO`.
    #[non_exhaustive]
    AlreadyCharged {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount spent, if the journal record includes it.
        actual: Option<Amount>,
    },
    /// The ledger or server permanently refused this spend. It is not charged, and its record is
    /// set aside. Logged at `ERROR`.
    #[non_exhaustive]
    CommitRefused {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount spent, if the journal record includes it.
        actual: Option<Amount>,
        /// The refusal.
        error: Error,
    },
    /// A commit or release failed and will be retried. Logged at `WARN`.
    #[non_exhaustive]
    Retry {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The delay before the retry.
        delay: Duration,
        /// The failure.
        error: Error,
    },
    /// Spend is still unsettled after a round of attempts, and is kept for a later round. Logged at
    /// `WARN`.
    #[non_exhaustive]
    Retained {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The last failure.
        error: Error,
    },
    /// The hold no longer existed, so the spend was charged as an event. Logged at `INFO`.
    #[non_exhaustive]
    RecoveredByEvent {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount spent, if the journal record includes it.
        actual: Option<Amount>,
        /// The call's measurements.
        metrics: Metrics,
        /// What was charged, if known.
        charged: Option<Amount>,
    },
    /// Unsettled spend was lost: its client is gone, and it is in no journal. Logged at `ERROR`.
    #[non_exhaustive]
    Abandoned {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The amount spent.
        actual: Option<Amount>,
    },
    /// A hold could not be released, and will expire on its own. Logged at `WARN`.
    #[non_exhaustive]
    ReleaseFailed {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The last failure.
        error: Error,
    },
    /// A heartbeat failed to extend a hold, and will be retried. Logged at `WARN`.
    #[non_exhaustive]
    LeaseRetry {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The delay before the retry.
        delay: Duration,
        /// The failure.
        error: Error,
    },
    /// The server appears to cap how far ahead a hold may expire, so the call will run out of
    /// extensions. Logged at `WARN`.
    #[non_exhaustive]
    LeaseClamped {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
    },
    /// The heartbeat has stopped. The body continues, and its spend is still settled. Logged at
    /// `WARN`.
    #[non_exhaustive]
    LeaseLost {
        /// The reservation's id.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// Why the heartbeat stopped.
        reason: String,
    },
    /// A running call's hold expired and was replaced with a new one. Logged at `INFO`.
    #[non_exhaustive]
    HoldReplaced {
        /// The id of the expired reservation.
        reservation_id: String,
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The id of the new reservation, which the call will be charged under.
        replacement_id: String,
    },
    /// The ledger or server is not responding, and the client has started probing it. Logged at
    /// `ERROR`.
    #[non_exhaustive]
    OutageBegan {
        /// The last failure.
        error: Error,
    },
    /// The ledger or server is responding again. Logged at `INFO`.
    #[non_exhaustive]
    OutageEnded {
        /// The time since the outage was detected.
        lasted: Duration,
    },
    /// A call is running without a hold, under [`OnOutage::Allow`](crate::OnOutage::Allow). Logged
    /// at `WARN`.
    #[non_exhaustive]
    AllowedInOutage {
        /// The call's subject.
        subject: Subject,
        /// The call's action.
        action: Action,
        /// The part of the `outage_limit` that the call uses while it runs.
        estimate: Amount,
    },
    /// A journal record was set aside for an operator, because it is corrupt, it was refused, or
    /// its outcome cannot be determined. Logged at `ERROR`.
    #[non_exhaustive]
    RecordSetAside {
        /// The reservation, if the record could be read.
        reservation_id: Option<String>,
        /// Where the record is now, if it is on disk.
        path: Option<PathBuf>,
        /// Why the record was set aside.
        reason: String,
    },
    /// The journal could not be read or written. Commits are still sent. Logged at `ERROR`.
    #[non_exhaustive]
    JournalFailure {
        /// What failed.
        reason: String,
    },
    /// The ledger file was deleted or replaced, and calls now use the new file at the same path.
    /// Logged at `ERROR`.
    #[non_exhaustive]
    LedgerReplaced {
        /// The path of the ledger file.
        path: PathBuf,
    },
    /// A general warning: a setting has no effect, a budget does not match a call, or a value was
    /// interpreted in a possibly surprising way. Logged at `WARN`.
    #[non_exhaustive]
    Notice {
        /// The text of the warning.
        message: String,
    },
}
