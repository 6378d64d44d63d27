//! Totals the outcomes of a run's requests, and formats the summary.

use std::collections::BTreeMap;
use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

use super::base_urls::main_variables;
use crate::cli::table::grouped;
use crate::error::ErrorKind;
use crate::meter::Event;
use crate::protocol::{Amount, Metrics, Unit};
use crate::text::{excerpt, printable};

/// Model names come from replies, so their number needs a limit.
const MAX_MODELS: usize = 100;
const OTHER_MODELS: &str = "(others)";

#[derive(Default)]
struct ModelSpend {
    amount: u64,
    requests: u64,
    estimated_requests: u64,
    input_tokens: u64,
    output_tokens: u64,
}

/// The requests that failed in one particular way.
#[derive(Default)]
struct Incidents {
    count: u64,
    first_message: Option<String>,
}

#[derive(Default)]
pub(super) struct Summary {
    limit: Option<Amount>,
    /// The unit of the charges, once there has been one.
    unit: Option<Unit>,
    by_model: BTreeMap<String, ModelSpend>,
    admitted: u64,
    passed: u64,
    at_a_limit: Incidents,
    busy: Incidents,
    unsendable: Incidents,
    unanswered: Incidents,
    rejected: Incidents,
}

fn requests(count: u64) -> String {
    format!("{} request{}", grouped(count), if count == 1 { "" } else { "s" })
}

impl Incidents {
    /// `message` is already safe to print.
    fn add(&mut self, message: impl Display) {
        self.count += 1;
        self.first_message.get_or_insert_with(|| message.to_string());
    }

    fn describe(&self, what_happened: &str) -> Option<String> {
        Some(format!("{what_happened} {}: {}", requests(self.count), self.first_message.as_ref()?))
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
        Self { limit, ..Self::default() }
    }

    pub(super) fn count(&mut self, event: Event<'_>) {
        match event {
            Event::Admitted => self.admitted += 1,
            Event::Passed => self.passed += 1,
            Event::Rejected(message) => self.rejected.add(message),
            Event::UpstreamFailed(message) => self.unanswered.add(printable(message)),
            Event::Refused(error) if error.is_busy() => self.busy.add(error),
            Event::Refused(error) if error.is_ceiling() => self.at_a_limit.add(error),
            Event::Refused(error) if error.kind() == ErrorKind::NotFound => {
                self.unsendable
                    .add(format!("{error}. If a budget needs a key, set that with --as"));
            }
            Event::Refused(error) => self.unsendable.add(error),
            Event::Spent { amount, metrics, is_estimate } => self.add(amount, metrics, is_estimate),
        }
    }

    fn add(&mut self, amount: Amount, metrics: &Metrics, is_estimate: bool) {
        let mut model =
            printable(&excerpt(metrics.model_version.as_deref().unwrap_or_default(), 80));
        if self.by_model.len() >= MAX_MODELS && !self.by_model.contains_key(&model) {
            OTHER_MODELS.clone_into(&mut model);
        }
        self.unit = Some(amount.unit);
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

    /// Formats the total, and a line for each model with the most expensive first.
    fn spend(&self) -> String {
        let unit = self.unit.or(self.limit.map(|limit| limit.unit)).unwrap_or(Unit::UsdMicrocents);
        let show = |amount| Amount::new(unit, amount).to_string();
        let mut models: Vec<_> = self.by_model.iter().collect();
        models.sort_by_key(|(_, spend)| std::cmp::Reverse(spend.amount));
        let total = models.iter().fold(0, |total: u64, (_, it)| total.saturating_add(it.amount));
        let limit = self.limit.filter(|limit| limit.unit == unit);
        let of_limit = limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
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

    fn explain_no_requests(&self) -> String {
        let cause = if let Some(rejected) = self.rejected.describe("The proxy rejected") {
            rejected
        } else if self.passed > 0 {
            format!(
                "The proxy forwarded {}, which the meter did not recognize as model traffic",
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
            self.busy.describe("the holds of other requests blocked"),
            self.unsendable.describe("the meter could not send"),
        ];
        let mut paragraphs = Vec::new();
        if self.admitted == 0 && refusals.iter().all(Option::is_none) {
            paragraphs.push(self.explain_no_requests());
        } else {
            paragraphs.push(self.spend());
            paragraphs.extend(
                (self.at_a_limit.count == 0).then(|| "no limit stopped anything".to_owned()),
            );
            paragraphs.extend(refusals.into_iter().flatten());
        }
        paragraphs.extend(self.unanswered.describe("the upstream failed"));
        paragraphs
    }
}
