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
use crate::number::{NumberError, is_negative};
use crate::protocol::{Amount, Level, Subject, Unit, limits};
use crate::text::printable;

const DOLLAR: Usd = Usd::from_microcents(100_000_000);
/// The fallback rate for a model that has no price. Few models cost more.
const HIGH_RATE: Price =
    Price::per_million_tokens(DOLLAR.saturating_mul(15), DOLLAR.saturating_mul(75));
/// The same wait as a soft limit's. Without it, concurrent requests would shorten each other's
/// replies.
const HARD_LIMIT_WAIT: Duration = Duration::from_secs(30);
/// The tenant to use when there are no budgets, and so no payer to name.
const LOCAL_TENANT: &str = "local";

/// Reads `--limit`.
pub(super) fn limit(written: &str) -> Result<Amount, &'static str> {
    if is_negative(written) {
        return Err(NumberError::Negative.message());
    }
    let is_counted = |amount: &Amount| matches!(amount.unit, Unit::UsdMicrocents | Unit::Tokens);
    let amount = written.parse().ok().filter(is_counted);
    amount.ok_or("write dollars or tokens, in single quotes: '$5' or '100000 tokens'")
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

/// Chooses the unit of holds. A run's token limit also counts requests held in dollars, but not the
/// reverse, so the unit is dollars if any limit is in dollars.
fn unit_of(config: &Config, ceilings: RunLimits, warnings: &Warnings) -> Result<Unit, Error> {
    let budgets = || config.budgets.values().filter(|_| !config.has_server());
    let is_used = |unit| budgets().any(|(budget, _)| budget.limit.unit == unit);
    let limits_dollars = ceilings.cost.is_some() || is_used(Unit::UsdMicrocents);
    let limits_tokens = ceilings.tokens.is_some() || is_used(Unit::Tokens);
    let (unit, counted) = if limits_tokens && !limits_dollars {
        (Unit::Tokens, "tokens")
    } else {
        (Unit::UsdMicrocents, "dollars")
    };
    if budgets().next().is_some() && !is_used(unit) {
        return Err(Error::invalid(format!(
            "this run is counted in {counted}, but no budget uses that unit; give --limit in the budgets' unit, \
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

/// A client refuses every call that no budget covers, so this adds a budget that never runs out.
fn without_budgets(mut builder: ClientBuilder, unit: Unit) -> ClientBuilder {
    let settings = &mut builder.config.settings;
    settings.ledger_path.set(None);
    settings.ledger_url.set(None);
    settings.level(Level::Tenant).value.get_or_insert_with(|| LOCAL_TENANT.to_owned());
    builder.budget(Budget::new("tenant:*", Amount::new(unit, limits::AMOUNT)))
}

/// Keeps only the prices and the mode. Otherwise each request would be charged twice.
fn leave_budgets_to_outer_run(config: &mut Config, options: &Options) -> Result<(), Error> {
    if !options.subject.is_empty() {
        return Err(Error::invalid(
            "this is inside another `cycles run`, which counts on the same budgets; give --as to that one",
        ));
    }
    let own = std::mem::take(config);
    config.prices = own.prices;
    config.settings.price_data = own.settings.price_data;
    config.settings.mode = own.settings.mode;
    Ok(())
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
        if builder.config.is_counted_by_outer_run() {
            leave_budgets_to_outer_run(&mut builder.config, options)?;
        }
        let config = &builder.config;
        let limits = match options.limit {
            None => RunLimits::new(),
            Some(limit) if limit.unit == Unit::Tokens => RunLimits::new().max_tokens(limit.amount),
            Some(limit) => RunLimits::new().max_cost(Usd::from_microcents(limit.amount)),
        };
        let ceilings = limits.or(config.settings.run_limits());
        let unit = unit_of(config, ceilings, warnings)?;
        if options.hard && limits.tokens.is_some() && unit != Unit::Tokens {
            return Err(Error::invalid(
                "--hard cannot enforce a limit in tokens together with the configuration's limits in dollars; \
                 give --limit in dollars",
            ));
        }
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
            // The placeholder budget would hide which settings have no effect.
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
