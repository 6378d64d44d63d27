//! Builds the error for a refused call, and adds the details that a server leaves out.

use std::fmt::Write;

use super::admit::Admission;
use super::reserve::Reserved;
use super::spec::Leniency;
use crate::error::{Error, ErrorKind};
use crate::protocol::Decision;
use crate::waiting::{Fit, Headroom};

impl Admission {
    pub(super) fn asked(&self) -> String {
        format!("{} for {}", self.request.estimate, self.request.subject.scope_path())
    }

    /// Whether the call would fit without other calls' holds, judging by the figures in a server's
    /// refusal.
    fn fits_without_holds(&self, refusal: &Error) -> bool {
        let figures = refusal.figure("remaining").zip(refusal.figure("held"));
        figures.is_some_and(|(left, held)| left + held >= self.request.estimate.amount.into())
    }

    /// Adds what a server leaves out of its refusals.
    pub(super) fn explain(&self, error: Error) -> Error {
        if self.delivery.route.authority.capabilities().is_local && error.info().status.is_none() {
            return error;
        }
        let (asked, unit) = (self.asked(), self.request.estimate.unit);
        let detail = |key| error.details().get(key);
        let note = match (error.kind(), detail("expected_units"), detail("remaining")) {
            (ErrorKind::UnitMismatch, Some(units), _) => {
                format!(
                    "the call is in {unit} but the budget is in {units}, so change the call's `unit`"
                )
            }
            (ErrorKind::UnitMismatch | ErrorKind::NotFound, ..) => {
                format!("asked {asked}; check that one of its scopes has a budget in {unit}")
            }
            (.., Some(left)) if error.is_ceiling() => format!("asked {asked}, with {left} left"),
            _ if error.is_ceiling() => format!("asked {asked}"),
            _ => return error,
        };
        let is_busy = error.kind() == ErrorKind::BudgetExceeded && self.fits_without_holds(&error);
        let error = error.with_note(&note);
        if is_busy { error.into_busy() } else { error }
    }

    /// Returns the error for a reply that does not allow the call.
    pub(super) fn refusal(&self, reply: &Reserved) -> Option<Error> {
        let reason = reply.reason_code.as_deref().unwrap_or("no reason given");
        let (kind, mut message) = match reply.decision {
            Decision::Allow | Decision::AllowWithCaps => return None,
            Decision::Deny => (ErrorKind::from_reason(reason), format!("denied ({reason})")),
            Decision::Unknown => {
                (ErrorKind::UnexpectedReply, "this release does not recognize the decision".into())
            }
        };
        write!(message, ": asked {}", self.asked()).unwrap_or_default();
        if let Some(tightest) = reply.balances.iter().min_by_key(|b| b.remaining.amount) {
            write!(message, ", with {} left in {}", tightest.remaining, tightest.scope_path)
                .unwrap_or_default();
        }
        let refusal = Error::new(kind, message).with_info(reply.info.clone()).with_answer(reply);
        let headroom = reply.balances.iter().map(Headroom::of).reduce(Headroom::and);
        let fit = headroom.map(|headroom| Leniency::None.demand(self.wanted, false).fit(headroom));
        let is_busy = kind == ErrorKind::BudgetExceeded && matches!(fit, Some(Fit::Later(_)));
        Some(if is_busy { refusal.into_busy() } else { refusal })
    }
}
