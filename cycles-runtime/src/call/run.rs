//! Run limits: bounds on all the guarded calls inside one future.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::spec::Role;
use crate::error::{Error, ErrorKind};
use crate::money::Usd;
use crate::protocol::{Amount, Unit};
use crate::sync::lock;
use crate::time::millis;
use crate::waiting::{Headroom, Identity, Limit, Queues};

/// Limits on all the calls in a run; see [`Client::run`](crate::Client::run).
///
/// A limit that is not set here defaults to the client's `[run]` setting, if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunLimits {
    pub(crate) steps: Option<u64>,
    pub(crate) tokens: Option<u64>,
    pub(crate) cost: Option<Usd>,
    pub(crate) duration: Option<Duration>,
}

impl RunLimits {
    /// Creates a value with no limits set, so that only the client's defaults apply.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits how many guarded calls may start.
    #[must_use]
    pub fn max_steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Limits total tokens: the amounts of calls whose unit is tokens, plus the token metrics of
    /// other calls.
    #[must_use]
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Limits the total amount of the calls whose unit is dollars.
    #[must_use]
    pub fn max_cost(self, cost: Usd) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Limits how long after the start of the run a call may start.
    #[must_use]
    pub fn max_duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    pub(crate) fn or(self, defaults: Self) -> Self {
        Self {
            steps: self.steps.or(defaults.steps),
            tokens: self.tokens.or(defaults.tokens),
            cost: self.cost.or(defaults.cost),
            duration: self.duration.or(defaults.duration),
        }
    }

    fn of(self, measure: Measure) -> Option<u64> {
        match measure {
            Measure::Steps => self.steps,
            Measure::Tokens => self.tokens,
            Measure::Cost => self.cost.map(Usd::microcents),
            Measure::Time => self.duration.map(millis),
        }
    }
}

/// What remains of the enclosing runs' limits, after subtracting the holds of running calls.
///
/// A field is `None` if there is no such limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunLeft {
    /// The number of calls that may still start.
    pub steps: Option<u64>,
    /// The remaining tokens.
    pub tokens: Option<u64>,
    /// The remaining dollars.
    pub cost: Option<Usd>,
    /// The remaining time in which calls may start.
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Steps,
    Tokens,
    Cost,
    Time,
}

impl Measure {
    const ALL: [Self; 4] = [Self::Steps, Self::Tokens, Self::Cost, Self::Time];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Steps => "run.max_steps",
            Self::Tokens => "run.max_tokens",
            Self::Cost => "run.max_cost",
            Self::Time => "run.max_duration",
        }
    }

    pub(crate) fn show(self, quantity: u64) -> String {
        match self {
            Self::Steps => format!("{quantity} step{}", if quantity == 1 { "" } else { "s" }),
            Self::Tokens => Amount::tokens(quantity).to_string(),
            Self::Cost => Amount::usd_microcents(quantity).to_string(),
            Self::Time => humantime::format_duration(Duration::from_millis(quantity)).to_string(),
        }
    }

    /// How much `amount` counts in this measure, if it is in the measure's unit.
    fn reads(self, amount: Amount) -> Option<u64> {
        match (self, amount.unit) {
            (Self::Tokens, Unit::Tokens) | (Self::Cost, Unit::UsdMicrocents) => Some(amount.amount),
            _ => None,
        }
    }

    fn asked_by(self, estimate: Amount, role: Role) -> Option<u64> {
        if self == Self::Steps && role == Role::Call { Some(1) } else { self.reads(estimate) }
    }

    /// Whether this measure applies to `role`. Step and time limits only govern when calls start,
    /// and never stop a running call.
    fn bounds(self, role: Role) -> bool {
        role == Role::Call || matches!(self, Self::Tokens | Self::Cost)
    }
}

/// One run limit and its current usage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gauge {
    pub(crate) measure: Measure,
    pub(crate) limit: u64,
    pub(crate) used: u64,
    held: u64,
}

impl Gauge {
    pub(crate) fn left(self) -> u64 {
        self.limit.saturating_sub(self.used).saturating_sub(self.held)
    }

    /// If the call's size in this measure is unknown beforehand, it is admitted until the limit is
    /// reached.
    fn admit(self, asked: Option<u64>) -> Result<(), Error> {
        let Self { measure, limit, used, held } = self;
        let total = |asked| u128::from(used) + u128::from(held) + u128::from(asked);
        if asked.map_or(used < limit, |asked| total(asked) <= u128::from(limit)) {
            return Ok(());
        }
        let mut facts = vec![format!("{} used", measure.show(used))];
        facts.extend((held > 0).then(|| format!("{} held by running calls", measure.show(held))));
        facts.extend(asked.map(|asked| format!("{} asked", measure.show(asked))));
        let (key, shown) = (measure.key(), measure.show(limit));
        let message = format!("the run is at its ceiling, {key} = {shown}: {}", facts.join(", "));
        let refusal = Error::new(ErrorKind::RunCeiling, message)
            .with_detail("key", key)
            .with_detail("limit", limit)
            .with_detail("used", used);
        // A step is consumed however its call ends, so only held tokens or dollars can be freed.
        Err(match asked.filter(|_| measure != Measure::Steps) {
            Some(asked) => refusal
                .with_detail("held", held)
                .with_detail("requested", asked)
                .with_detail("remaining", self.left()),
            None => refusal,
        })
    }
}

#[derive(Debug, Default)]
struct Counts {
    used: [u64; 4],
    /// Sums of estimates. They are `u128` so that they never saturate and can be subtracted
    /// exactly.
    held: [u128; 4],
}

#[derive(Debug)]
pub(crate) struct Run {
    limits: RunLimits,
    /// Every run that a call in this one also counts against, each once.
    outer: Vec<Arc<Run>>,
    began: Instant,
    usage: Mutex<Counts>,
}

impl Run {
    pub(crate) fn begin(
        limits: RunLimits,
        within: impl IntoIterator<Item = Arc<Self>>,
    ) -> Arc<Self> {
        let mut outer = Vec::new();
        for run in within {
            outer.extend(run.outer.iter().cloned());
            outer.push(run);
        }
        outer.sort_by_key(Arc::as_ptr);
        outer.dedup_by_key(|run| Arc::as_ptr(run));
        Arc::new(Self { limits, outer, began: Instant::now(), usage: Mutex::default() })
    }

    /// Returns the run for a future that is inside both `one` and `other`.
    pub(super) fn both(one: Option<Arc<Self>>, other: Option<Arc<Self>>) -> Option<Arc<Self>> {
        match (one, other) {
            (Some(one), Some(other)) if !Arc::ptr_eq(&one, &other) => {
                Some(Self::begin(RunLimits::new(), [one, other]))
            }
            (one, other) => one.or(other),
        }
    }

    /// Iterates over this run and the enclosing runs.
    pub(super) fn chain(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::once(self).chain(&self.outer)
    }

    pub(super) fn limit_in(&self, unit: Unit) -> Limit {
        Limit::Run(Identity::of(self), unit)
    }

    /// Returns the limits of this run and of the enclosing runs.
    pub(super) fn limits_in(self: &Arc<Self>, unit: Unit) -> Vec<Limit> {
        self.chain().map(|run| run.limit_in(unit)).collect()
    }

    /// Returns the headroom of this run's own limit in `unit`, if it has one.
    pub(super) fn headroom_in(&self, unit: Unit) -> Option<Headroom> {
        let measure =
            Measure::ALL.into_iter().find(|it| it.reads(Amount::new(unit, 0)).is_some())?;
        let Gauge { limit, used, held, .. } = self.gauge(measure, &lock(&self.usage))?;
        Some(Headroom::new(i128::from(limit) - i128::from(used), held.into()))
    }

    fn gauge(&self, measure: Measure, usage: &Counts) -> Option<Gauge> {
        let limit = self.limits.of(measure)?;
        let used = match measure {
            Measure::Time => millis(self.began.elapsed()),
            _ => usage.used[measure as usize],
        };
        let held = u64::try_from(usage.held[measure as usize]).unwrap_or(u64::MAX);
        Some(Gauge { measure, limit, used, held })
    }

    /// Returns this run's own limits.
    pub(crate) fn gauges(&self) -> Vec<Gauge> {
        let usage = lock(&self.usage);
        Measure::ALL.into_iter().filter_map(|measure| self.gauge(measure, &usage)).collect()
    }

    pub(crate) fn left(self: &Arc<Self>) -> RunLeft {
        let gauges: Vec<Gauge> = self.chain().flat_map(|run| run.gauges()).collect();
        let least =
            |measure| gauges.iter().filter(|g| g.measure == measure).map(|g| g.left()).min();
        RunLeft {
            steps: least(Measure::Steps),
            tokens: least(Measure::Tokens),
            cost: least(Measure::Cost).map(Usd::from_microcents),
            duration: least(Measure::Time).map(Duration::from_millis),
        }
    }

    /// Holds a step and the estimate in this run and every outer one, or in none.
    pub(super) fn admit(
        self: &Arc<Self>,
        estimate: Amount,
        role: Role,
        queues: &Arc<Queues>,
    ) -> Result<RunHold, Error> {
        // Lock in order of address, so that two calls cannot deadlock.
        let mut runs: Vec<_> = self.chain().collect();
        runs.sort_by_key(|&run| Arc::as_ptr(run));
        let mut locked: Vec<_> = runs.into_iter().map(|run| (run, lock(&run.usage))).collect();
        let mut refusals = Vec::new();
        for (run, usage) in &locked {
            let measures = Measure::ALL.into_iter().filter(|measure| measure.bounds(role));
            for gauge in measures.filter_map(|measure| run.gauge(measure, usage)) {
                refusals.extend(gauge.admit(gauge.measure.asked_by(estimate, role)).err());
            }
        }
        // Prefer a refusal that would remain even if every hold were released.
        if let Some(refusal) = refusals.into_iter().min_by_key(|it| it.figure("held").is_some()) {
            return Err(refusal);
        }
        for (_, usage) in &mut locked {
            for measure in Measure::ALL {
                usage.held[measure as usize] +=
                    u128::from(measure.asked_by(estimate, role).unwrap_or(0));
            }
        }
        Ok(RunHold {
            run: Arc::clone(self),
            queues: Arc::clone(queues),
            estimate,
            role,
            used: [0; 4],
        })
    }

    /// Counts spend that came after its call had ended.
    pub(super) fn add(self: &Arc<Self>, spent: Amount) {
        self.exchange([0; 4], Measure::ALL.map(|measure| measure.reads(spent).unwrap_or(0)));
    }

    fn exchange(self: &Arc<Self>, held: [u64; 4], used: [u64; 4]) {
        for run in self.chain() {
            let mut usage = lock(&run.usage);
            for index in 0..Measure::ALL.len() {
                usage.held[index] -= u128::from(held[index]);
                usage.used[index] = usage.used[index].saturating_add(used[index]);
            }
        }
    }
}

/// A call's hold on its runs. Dropping it releases the hold and adds the usage passed to `count`.
pub(super) struct RunHold {
    run: Arc<Run>,
    queues: Arc<Queues>,
    estimate: Amount,
    role: Role,
    used: [u64; 4],
}

impl RunHold {
    /// Counts a call that ran. Returns the limits that cannot count its spend.
    pub(super) fn count(mut self, spent: Option<Amount>, tokens: Option<u64>) -> Vec<Measure> {
        self.used[Measure::Steps as usize] = 1;
        let mut uncounted = Vec::new();
        for (measure, otherwise) in [(Measure::Tokens, tokens), (Measure::Cost, None)] {
            match spent.and_then(|spent| measure.reads(spent)).or(otherwise) {
                Some(used) => self.used[measure as usize] = used,
                None if spent.is_some()
                    && self.run.chain().any(|r| r.limits.of(measure).is_some()) =>
                {
                    uncounted.push(measure);
                }
                None => {}
            }
        }
        uncounted
    }
}

impl Drop for RunHold {
    fn drop(&mut self) {
        let held =
            Measure::ALL.map(|measure| measure.asked_by(self.estimate, self.role).unwrap_or(0));
        self.run.exchange(held, self.used);
        self.queues.wake(|| self.run.limits_in(self.estimate.unit));
    }
}
