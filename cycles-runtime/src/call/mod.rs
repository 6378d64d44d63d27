//! One guarded call, from admission to settlement. The attribute, the manual guard and streams
//! all go through here.

mod admit;
mod answer;
pub(crate) mod context;
mod denials;
mod find_room;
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
mod outlook;
mod payer;
mod receipt;
mod refusal;
mod reserve;
mod run;
mod running;
mod settle;
mod shadow;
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
pub use payer::{Mend, Payer};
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

/// The subject of a notice may be computed, so each topic has only this many.
const MAX_NOTICES_A_TOPIC: usize = 1_000;

/// What a notice that is given once is about. A flood on one topic silences no other.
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

/// Whether a client's limits refuse calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// They do.
    #[default]
    Enforce,
    /// Every call asks as a dry run, reports the answer, runs anyway and is not charged. The
    /// embedded ledger adds that spend up apart, so the answers predict what enforcing would do.
    Shadow,
}

/// A client, as a call sees it.
pub(crate) trait Host: Any + Send + Sync {
    fn engine(&self) -> &Engine;
    fn route(&self) -> &Route;
    fn defaults(&self) -> &Subject;
}

/// What a client shares with those derived from it.
pub(crate) struct Engine {
    pub(crate) settler: Arc<Settler>,
    /// What calls may spend while the authority is down, if they may run at all.
    pub(crate) allowance: Option<Arc<Allowance>>,
    pub(crate) mode: Mode,
    /// For calls that have no `wait` of their own.
    pub(crate) wait: Option<Duration>,
    pub(crate) run_defaults: RunLimits,
    /// Counts the calls that are in no other run.
    pub(crate) lifelong_run: Option<Arc<Run>>,
    /// The subjects of the notices that are given only once.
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

    /// The run that a call counts against, given the innermost one around it.
    fn counted_run<'a>(&'a self, around: Option<&'a Arc<Run>>) -> Option<&'a Arc<Run>> {
        around.or(self.lifelong_run.as_ref())
    }

    /// Reports a notice, unless one with this topic and subject was given already.
    pub(crate) fn notice_once(
        &self,
        topic: Topic,
        subject: &str,
        message: impl FnOnce() -> String,
    ) {
        let mut noticed = lock(&self.noticed);
        let subjects = noticed.entry(topic).or_default();
        if subjects.len() < MAX_NOTICES_A_TOPIC && !subjects.contains(subject) {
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

    fn name_uncounted(&self, measure: Measure, action: &str, unit: Unit) {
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
