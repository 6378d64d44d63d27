//! Adds up what became of a run's requests, and puts that into words.

use std::collections::BTreeMap;

use unicode_width::UnicodeWidthStr;

use super::base_urls::main_variables;
use crate::cli::table::grouped;
use crate::error::Error;
use crate::meter::Event;
use crate::protocol::{Amount, Metrics, Unit};
use crate::text::{excerpt, printable};

/// Replies name the models, so there could be any number.
const MOST_MODELS: usize = 100;
const OTHER_MODELS: &str = "(others)";

#[derive(Default)]
struct ModelSpend {
    amount: u64,
    requests: u64,
    estimated_requests: u64,
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Default)]
struct Refusals {
    count: u64,
    first: Option<Error>,
}

pub(super) struct Summary {
    limit: Option<Amount>,
    unit: Unit,
    by_model: BTreeMap<String, ModelSpend>,
    admitted: u64,
    passed: u64,
    upgrades: u64,
    at_a_limit: Refusals,
    busy: Refusals,
    failed: Refusals,
}

fn requests(count: u64) -> String {
    format!("{} request{}", grouped(count), if count == 1 { "" } else { "s" })
}

impl Refusals {
    fn add(&mut self, error: &Error) {
        self.count += 1;
        self.first.get_or_insert_with(|| error.clone());
    }

    fn describe(&self, what_happened: &str) -> Option<String> {
        Some(format!("{what_happened} {}: {}", requests(self.count), self.first.as_ref()?))
    }
}

impl ModelSpend {
    fn describe(&self) -> String {
        let estimated = match self.estimated_requests {
            0 => String::new(),
            count => format!(" ({} estimated)", grouped(count)),
        };
        let (input, output) = (grouped(self.input_tokens), grouped(self.output_tokens));
        format!("{}{estimated}, {input} tokens in, {output} out", requests(self.requests))
    }
}

impl Summary {
    pub(super) fn new(limit: Option<Amount>) -> Self {
        Self {
            limit,
            unit: limit.map_or(Unit::UsdMicrocents, |limit| limit.unit),
            by_model: BTreeMap::new(),
            admitted: 0,
            passed: 0,
            upgrades: 0,
            at_a_limit: Refusals::default(),
            busy: Refusals::default(),
            failed: Refusals::default(),
        }
    }

    pub(super) fn count(&mut self, event: Event<'_>) {
        match event {
            Event::Admitted => self.admitted += 1,
            Event::Passed => self.passed += 1,
            Event::UpgradeRefused => self.upgrades += 1,
            Event::Refused(error) if error.is_busy() => self.busy.add(error),
            Event::Refused(error) if error.is_ceiling() => self.at_a_limit.add(error),
            Event::Refused(error) => self.failed.add(error),
            Event::Spent { amount, metrics, is_estimate } => self.add(amount, metrics, is_estimate),
        }
    }

    fn add(&mut self, amount: Amount, metrics: &Metrics, is_estimate: bool) {
        let mut model =
            printable(&excerpt(metrics.model_version.as_deref().unwrap_or_default(), 80));
        if self.by_model.len() >= MOST_MODELS && !self.by_model.contains_key(&model) {
            OTHER_MODELS.clone_into(&mut model);
        }
        self.unit = amount.unit;
        let spend = self.by_model.entry(model).or_default();
        for (total, more) in [
            (&mut spend.amount, amount.amount),
            (&mut spend.requests, 1),
            (&mut spend.estimated_requests, is_estimate.into()),
            (&mut spend.input_tokens, metrics.tokens_input.unwrap_or(0)),
            (&mut spend.output_tokens, metrics.tokens_output.unwrap_or(0)),
        ] {
            *total = total.saturating_add(more);
        }
    }

    /// The total, and a line for each model with the dearest first.
    fn spend(&self) -> String {
        let show = |amount| Amount::new(self.unit, amount).to_string();
        let mut models: Vec<_> = self.by_model.iter().collect();
        models.sort_by_key(|(_, spend)| std::cmp::Reverse(spend.amount));
        let total = models.iter().fold(0, |total: u64, (_, it)| total.saturating_add(it.amount));
        let of_limit = self.limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let mut lines =
            vec![format!("spent {}{of_limit} in {}", show(total), requests(self.admitted))];

        let name_width = models.iter().map(|(name, _)| name.width()).max().unwrap_or(0);
        let amount_width = models.iter().map(|(_, it)| show(it.amount).len()).max().unwrap_or(0);
        lines.extend(models.iter().map(|(name, spend)| {
            let (padding, amount) = (" ".repeat(name_width - name.width()), show(spend.amount));
            format!("  {name}{padding}  {amount:amount_width$}  {}", spend.describe())
        }));
        lines.join("\n")
    }

    fn why_nothing_came(&self) -> String {
        let cause = if self.upgrades > 0 {
            "The program asked for a WebSocket, which the proxy refuses; have it use HTTP"
                .to_owned()
        } else if self.passed > 0 {
            format!(
                "It passed on {}, and the meter found no model's work in that",
                requests(self.passed)
            )
        } else {
            format!(
                "If the program used a model, it likely ignores the variables that point at the proxy \
                 ({}), and what it spent was not counted or limited. Give it the URL in an argument, \
                 as in --base-url '{{openai_base_url}}'",
                main_variables()
            )
        };
        format!("no model request came through the proxy. {cause}.")
    }

    pub(super) fn paragraphs(&self) -> Vec<String> {
        let refusals = [
            self.at_a_limit.describe("a limit stopped"),
            self.busy.describe("the holds of other requests kept out"),
            self.failed.describe("the meter could not send"),
        ];
        if self.admitted == 0 && refusals.iter().all(Option::is_none) {
            return vec![self.why_nothing_came()];
        }
        let not_stopped =
            (self.at_a_limit.count == 0).then(|| "no limit stopped anything".to_owned());
        [Some(self.spend()), not_stopped].into_iter().chain(refusals).flatten().collect()
    }
}
