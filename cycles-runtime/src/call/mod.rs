//! One guarded call, from admission to settlement. The attribute, the manual guard and streams
//! all go through here.

mod admit;
mod answer;
pub(crate) mod context;
mod denials;
mod find_headroom;
mod grow;
mod guard;
mod handle;
mod hold;
mod labels;
mod meter_notes;
#[cfg(feature = "meter")]
mod metered;
mod metering;
mod outage;
mod outcome;
mod payer;
mod receipt;
mod refusal;
mod reserve;
mod run;
mod running;
mod settle;
mod shadow;
mod snapshot;
mod span;
mod spec;
mod stream;
mod unwind_safe;
mod value;

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use guard::{Guard, ReserveBuilder};
pub use handle::Call;
pub use hold::{Hold, Settling};
pub use outage::OnOutage;
pub use outcome::Charge;
pub use payer::{MapError, Payer};
pub use receipt::{receipt, receipt_stream};
pub use run::{RunLeft, RunLimits};
pub use spec::Spec;
pub use value::{AmountValue, SubjectValue};

pub(crate) use admit::begin;
#[cfg(feature = "meter")]
pub(crate) use metered::{Claim, charge_without_hold};
pub(crate) use outcome::End;
pub(crate) use payer::PaidForFuture;
pub(crate) use run::{Measure, Run};
#[cfg(feature = "meter")]
pub(crate) use spec::Leniency;
pub(crate) use value::Quantity;

use self::outage::Allowance;
use crate::occurrence::Occurrence;
use crate::protocol::{Action, Amount, Metadata, Subject, Unit};
use crate::settlement::{Route, Settler};
use crate::sync::lock;

/// Caps the subjects remembered for each topic, since a subject may be computed at run time.
const MAX_NOTICES_PER_TOPIC: usize = 1_000;

/// The category of a warning that is logged once. Each topic has its own cap, so a flood of
/// warnings on one topic does not suppress the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(not(feature = "meter"), expect(dead_code))]
pub(crate) enum Topic {
    FallingTotal,
    UncountedByRun,
    Route,
    Redirect,
    RequestField,
    Cap,
    CappedOverage,
    MissingRate,
    OldPrices,
    Timeout,
}

/// Whether a client enforces its limits, or only reports what they would refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Calls that exceed a limit are refused.
    #[default]
    Enforce,
    /// Every call is checked with a dry run, and the result is reported. The call then runs
    /// regardless, and is not charged. The embedded ledger totals shadow spend separately, so the
    /// results predict what enforcing would do.
    Shadow,
}

/// The interface through which a call uses its client.
pub(crate) trait Host: Any + Send + Sync {
    fn engine(&self) -> &Engine;
    fn route(&self) -> &Route;
    fn defaults(&self) -> &Subject;
}

/// The state that a client shares with the clients derived from it.
pub(crate) struct Engine {
    pub(crate) settler: Arc<Settler>,
    /// What calls may spend while the authority is down, if they may run at all.
    pub(crate) allowance: Option<Arc<Allowance>>,
    pub(crate) mode: Mode,
    /// The default for calls that do not set `wait`.
    pub(crate) wait: Option<Duration>,
    pub(crate) run_defaults: RunLimits,
    /// Counts the calls that are in no other run.
    pub(crate) lifelong_run: Option<Arc<Run>>,
    /// The subjects of the once-only warnings that have been logged.
    noticed: Mutex<HashMap<Topic, HashSet<String>>>,
}

impl Engine {
    pub(crate) fn new(
        settler: Arc<Settler>,
        mode: Mode,
        wait: Option<Duration>,
        run_defaults: RunLimits,
        outage_limit: Option<Amount>,
    ) -> Self {
        Self {
            allowance: outage_limit.map(Allowance::new),
            settler,
            mode,
            wait,
            run_defaults,
            lifelong_run: (run_defaults != RunLimits::new())
                .then(|| Run::begin(run_defaults, None)),
            noticed: Mutex::default(),
        }
    }

    /// Returns the run that a call counts against, given its innermost enclosing run.
    fn counted_run<'a>(&'a self, around: Option<&'a Arc<Run>>) -> Option<&'a Arc<Run>> {
        around.or(self.lifelong_run.as_ref())
    }

    /// Logs a warning, unless one with this topic and subject was already logged.
    pub(crate) fn notice_once(
        &self,
        topic: Topic,
        subject: &str,
        message: impl FnOnce() -> String,
    ) {
        let mut noticed = lock(&self.noticed);
        let subjects = noticed.entry(topic).or_default();
        if subjects.len() < MAX_NOTICES_PER_TOPIC && !subjects.contains(subject) {
            subjects.insert(subject.to_owned());
            drop(noticed);
            self.report(&Occurrence::Notice { message: message() });
        }
    }

    fn report(&self, occurrence: &Occurrence) {
        self.settler.reporter.report(occurrence);
    }

    fn cut_labels(&self, action: &Action, field: &str, labels: &mut Metadata) {
        for reason in labels::cut(field, labels) {
            self.report(&Occurrence::ValueIgnored { action: action.clone(), reason });
        }
    }

    fn warn_uncounted(&self, measure: Measure, action: &str, unit: Unit) {
        self.notice_once(Topic::UncountedByRun, &format!("{} {action}", measure.key()), || {
            let lack =
                if measure == Measure::Tokens { " and reports no token metrics" } else { "" };
            format!("{} cannot count `{action}`, which is in {unit}{lack}", measure.key())
        });
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.settler.close();
    }
}
