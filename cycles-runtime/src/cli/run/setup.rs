//! Makes the client, the meter and the limits of a run from its options and the configuration.

use std::sync::Arc;
use std::time::Duration;

use super::Options;
use super::warnings::Warnings;
use crate::call::{Mode, RunLimits};
use crate::client::{Client, ClientBuilder};
use crate::config::Config;
use crate::error::Error;
use crate::ledger::{Budget, Key, definition};
use crate::meter::Meter;
use crate::money::{Price, Usd};
use crate::protocol::{Amount, Level, Subject, Unit, limits};
use crate::text::printable;

const DOLLAR: Usd = Usd::from_microcents(100_000_000);
/// For a model that has no price. Few cost more.
const HIGH_RATE: Price =
    Price::per_million_tokens(DOLLAR.saturating_mul(15), DOLLAR.saturating_mul(75));
/// As long as a soft limit waits. Without it, requests that run together would shorten each other.
const HARD_LIMIT_WAIT: Duration = Duration::from_secs(30);
/// Who pays where there are no budgets, and so nobody to name.
const LOCAL_TENANT: &str = "local";

/// Reads `--limit`.
pub(super) fn limit(written: &str) -> Result<Amount, Error> {
    let amount: Amount = written
        .parse()
        .map_err(|error: Error| error.with_note("a shell needs single quotes around '$5'"))?;
    match amount.unit {
        Unit::UsdMicrocents | Unit::Tokens => Ok(amount),
        _ => Err(Error::invalid("a model request is counted in dollars or in tokens")),
    }
}

/// One `--as`.
#[derive(Clone, Debug)]
pub(super) enum Assignment {
    Level(Level, String),
    Dimension(String, String),
}

impl Assignment {
    pub(super) fn parse(written: &str) -> Result<Self, Error> {
        let parts = written.split_once('=').map(|(key, value)| (key, value.trim()));
        let Some((key, value)) = parts.filter(|(_, value)| !value.is_empty()) else {
            return Err(Error::invalid("write a key and its value, as in dimensions.user=ada"));
        };
        match Key::parse(key, &[])? {
            key @ Key::Level(level) => Ok(Self::Level(level, key.normalize(value))),
            Key::Dimension(name) => Ok(Self::Dimension(name.into(), value.to_owned())),
            Key::ActionKind | Key::ActionName => {
                Err(Error::invalid("each request names its own action; set a level or a dimension"))
            }
        }
    }
}

pub(super) struct Setup {
    pub(super) client: Client,
    pub(super) meter: Meter,
    pub(super) limits: RunLimits,
}

fn has_budgets(config: &Config) -> bool {
    config.has_server() || !config.budgets.is_empty()
}

/// What requests are counted in: the limit's unit, or else that of the ledger's budgets.
fn unit_of(config: &Config, limit: Option<Amount>, warnings: &Warnings) -> Result<Unit, Error> {
    let budgets = || config.budgets.values().filter(|_| !config.has_server());
    let is_used = |unit| budgets().any(|(budget, _)| budget.limit.unit == unit);
    let unit = match limit {
        Some(limit) => limit.unit,
        None if is_used(Unit::Tokens) && !is_used(Unit::UsdMicrocents) => Unit::Tokens,
        None => Unit::UsdMicrocents,
    };
    let counted = if unit == Unit::Tokens { "tokens" } else { "dollars" };
    if budgets().next().is_some() && !is_used(unit) {
        return Err(Error::invalid(format!(
            "this run is counted in {counted}, and no budget is; give --limit in the budgets' unit, \
             or add a budget in {counted}"
        )));
    }
    for (budget, source) in budgets().filter(|(budget, _)| budget.limit.unit != unit) {
        let (limit, scope) = (budget.limit, definition(budget));
        warnings.add(&printable(&format!(
            "the budget of {limit} for {scope} ({source}) is not in force: this run is counted in {counted}"
        )));
    }
    Ok(unit)
}

/// A client refuses every call that no budget covers, so this gives it one that never runs out.
fn without_budgets(mut builder: ClientBuilder, unit: Unit) -> ClientBuilder {
    let settings = &mut builder.config.settings;
    settings.ledger_path.set(None);
    settings.ledger_url.set(None);
    settings.level(Level::Tenant).value.get_or_insert_with(|| LOCAL_TENANT.to_owned());
    builder.budget(Budget::new("tenant:*", Amount::new(unit, limits::AMOUNT)))
}

impl Setup {
    pub(super) fn new(
        mut builder: ClientBuilder,
        options: &Options,
        warnings: &Arc<Warnings>,
    ) -> Result<Self, Error> {
        builder.config.readable()?;
        let mut dimensions = Subject::new();
        for assignment in options.subject.iter().cloned() {
            match assignment {
                Assignment::Level(level, value) => {
                    builder.config.settings.level(level).set(Some(value));
                }
                Assignment::Dimension(name, value) => {
                    dimensions = dimensions.dimension(name, value);
                }
            }
        }
        let config = &builder.config;
        let unit = unit_of(config, options.limit, warnings)?;
        let limits = match options.limit {
            None => RunLimits::new(),
            Some(limit) if unit == Unit::Tokens => RunLimits::new().max_tokens(limit.amount),
            Some(limit) => RunLimits::new().max_cost(Usd::from_microcents(limit.amount)),
        };
        let ceilings = limits.or(config.settings.run_limits());
        let has_limit = has_budgets(config) || ceilings.cost.is_some() || ceilings.tokens.is_some();
        let is_shadow = config.settings.mode.value == Mode::Shadow;
        for (option, has_no_effect, cause) in [
            ("--limit", options.limit.is_some() && is_shadow, "mode is \"shadow\""),
            ("--hard", options.hard && is_shadow, "mode is \"shadow\""),
            ("--hard", options.hard && !has_limit, "there is no --limit, and no budget"),
            ("--as", !options.subject.is_empty() && !has_budgets(config), "there is no budget"),
        ] {
            if has_no_effect {
                warnings.add(&format!("{option} is not in force: {cause}"));
            }
        }

        let mut meter = if unit == Unit::Tokens { Meter::new().in_tokens() } else { Meter::new() };
        meter = if options.hard && has_limit {
            meter.hard_limit().wait(config.settings.wait.value.unwrap_or(HARD_LIMIT_WAIT))
        } else {
            meter.soft_limit()
        };
        if !has_budgets(config) {
            // The stand-in budget would hide which settings have no effect.
            config.notices().iter().for_each(|notice| warnings.add(&printable(notice)));
            builder = without_budgets(builder, unit);
        }
        builder.config.last_resort_price = Some(HIGH_RATE);
        let warnings = Arc::clone(warnings);
        let builder = builder.observer(move |occurrence| warnings.observe(occurrence));
        let client = builder.build()?.with_subject(dimensions);
        client.0.defaults.check().map_err(|problem| {
            Error::invalid(problem).with_note("--as sets who pays, as in --as tenant=acme")
        })?;
        Ok(Self { client, meter, limits })
    }
}
