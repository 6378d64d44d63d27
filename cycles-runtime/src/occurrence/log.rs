//! Each occurrence as a `tracing` event, with fields.

use tracing::Level;

use super::Occurrence;
use crate::error::Error;
use crate::protocol::{Action, Amount, Metrics, Subject};

/// Returns a field of `$occurrence`, if it is one of the listed variants.
macro_rules! field {
    ($occurrence:expr, $field:ident in $($variant:ident)|+) => {
        match $occurrence {
            $(Occurrence::$variant { $field, .. })|+ => Some($field),
            _ => None,
        }
    };
}

/// Like `field`, for what every occurrence about one reservation has.
macro_rules! of_reservation {
    ($occurrence:expr, $field:ident $(| $more:ident)*) => {
        field!($occurrence, $field in Reserved | Committed | Released | Capped | EstimateUsed | AlreadyCharged
            | CommitRefused | Retry | Retained | RecoveredByEvent | Abandoned | ReleaseFailed | LeaseRetry
            | LeaseClamped | LeaseLost | HoldReplaced $(| $more)*)
    };
}

impl Occurrence {
    /// Returns the call's subject, if this occurrence is about a call.
    #[must_use]
    pub fn subject(&self) -> Option<&Subject> {
        of_reservation!(self, subject | Denied | ShadowDenied | ShadowAllowed | AllowedInOutage)
    }

    /// Returns the call's action, if this occurrence is about a call.
    #[must_use]
    pub fn action(&self) -> Option<&Action> {
        of_reservation!(
            self,
            action | Denied | ShadowDenied | ShadowAllowed | AllowedInOutage | ValueIgnored
        )
    }

    /// The estimate, what was spent, and what was charged.
    fn amounts(&self) -> [Option<Amount>; 3] {
        let estimate = field!(self, estimate in Reserved | Released | EstimateUsed | Denied | ShadowDenied | ShadowAllowed | AllowedInOutage);
        let actual =
            field!(self, actual in AlreadyCharged | CommitRefused | RecoveredByEvent | Abandoned);
        match *self {
            Self::Committed { estimate, actual, charged, .. } => {
                [estimate, Some(actual), Some(charged)]
            }
            Self::Capped { actual, charged, .. } => [None, Some(actual), Some(charged)],
            Self::RecoveredByEvent { actual, charged, .. } => [None, actual, charged],
            _ => [estimate.copied(), actual.copied().flatten(), None],
        }
    }

    fn error(&self) -> Option<&Error> {
        field!(self, error in Denied | ShadowDenied | CommitRefused | Retry | Retained | ReleaseFailed | LeaseRetry | OutageBegan)
    }

    fn kind_and_level(&self) -> (&'static str, Level) {
        let of_refusal = |error: &Error| if error.is_ceiling() { Level::INFO } else { Level::WARN };
        match self {
            Self::Denied { error, .. } => ("denied", of_refusal(error)),
            Self::ShadowDenied { error, .. } => ("shadow_denied", of_refusal(error)),
            Self::ShadowAllowed { .. } => ("shadow_allowed", Level::DEBUG),
            Self::Reserved { .. } => ("reserved", Level::DEBUG),
            Self::Committed { .. } => ("committed", Level::DEBUG),
            Self::Released { .. } => ("released", Level::DEBUG),
            Self::EstimateUsed { .. } => ("estimate_used", Level::DEBUG),
            Self::RecoveredByEvent { .. } => ("recovered_by_event", Level::INFO),
            Self::AlreadyCharged { .. } => ("already_charged", Level::INFO),
            Self::HoldReplaced { .. } => ("hold_replaced", Level::INFO),
            Self::OutageEnded { .. } => ("outage_ended", Level::INFO),
            Self::Capped { .. } => ("capped", Level::WARN),
            Self::BudgetWarning { .. } => ("budget_warning", Level::WARN),
            Self::ValueIgnored { .. } => ("value_ignored", Level::WARN),
            Self::Retry { .. } => ("retry", Level::WARN),
            Self::Retained { .. } => ("retained", Level::WARN),
            Self::ReleaseFailed { .. } => ("release_failed", Level::WARN),
            Self::LeaseRetry { .. } => ("lease_retry", Level::WARN),
            Self::LeaseClamped { .. } => ("lease_clamped", Level::WARN),
            Self::LeaseLost { .. } => ("lease_lost", Level::WARN),
            Self::AllowedInOutage { .. } => ("allowed_in_outage", Level::WARN),
            Self::Notice { .. } => ("notice", Level::WARN),
            Self::CommitRefused { .. } => ("commit_refused", Level::ERROR),
            Self::Abandoned { .. } => ("abandoned", Level::ERROR),
            Self::OutageBegan { .. } => ("outage_began", Level::ERROR),
            Self::LedgerReplaced { .. } => ("ledger_replaced", Level::ERROR),
            Self::RecordSetAside { .. } => ("record_set_aside", Level::ERROR),
            Self::JournalFailure { .. } => ("journal_failure", Level::ERROR),
        }
    }

    /// Whether it is logged as a warning or an error.
    #[cfg(feature = "cli")]
    pub(crate) fn needs_attention(&self) -> bool {
        self.kind_and_level().1 <= Level::WARN
    }

    pub(super) fn log(&self) {
        let ((kind, level), [estimate, actual, charged]) = (self.kind_and_level(), self.amounts());
        let (subject, action) = (self.subject(), self.action());
        let metrics: Option<&Metrics> =
            field!(self, metrics in Committed | Capped | RecoveredByEvent);
        let detail = |key| self.error()?.details().get(key)?.as_str();
        // A level must be a constant.
        macro_rules! at {
            ($($level:ident)*) => {$(
                if level == Level::$level {
                    tracing::event!(
                        target: "cycles",
                        Level::$level,
                        kind,
                        reservation_id = of_reservation!(self, reservation_id).map(String::as_str),
                        scope = subject.map(Subject::scope_path),
                        dimensions = subject.filter(|it| !it.dimensions.is_empty()).map(|it| debug(&it.dimensions)),
                        action_kind = action.map(|it| &*it.kind),
                        action_name = action.map(|it| &*it.name),
                        unit = estimate.or(actual).map(|it| it.unit.as_str()),
                        estimate = estimate.map(|it| it.amount),
                        actual = actual.map(|it| it.amount),
                        charged = charged.map(|it| it.amount),
                        model = metrics.and_then(|it| it.model_version.as_deref()),
                        tokens_input = metrics.and_then(|it| it.tokens_input),
                        tokens_output = metrics.and_then(|it| it.tokens_output),
                        budget = field!(self, budget in BudgetWarning).map(String::as_str).or(detail("budget")),
                        account = field!(self, account in BudgetWarning).and_then(Option::as_deref).or(detail("account")),
                        percent = field!(self, percent in BudgetWarning),
                        error_kind = self.error().map(|it| debug(it.kind())),
                        "{self}"
                    );
                }
            )*};
        }
        at!(DEBUG INFO WARN ERROR);
    }
}
