//! Converts the usage that a reply reported into tokens and dollars.

use std::sync::Arc;

use super::models::Family;
use super::reply::{DrawnImages, OtherUsage, ReplyState, Report, UsedBy};
use super::request::ImageTool;
use super::requested_model::RequestedModel;
use crate::money::Usd;
use crate::pricing::{Gap, GapKind, Item, RateCard, Service, Usage};
use crate::protocol::{Metrics, Unit};

/// Adds up the parts of one reply at the listed prices, and records any missing rates.
struct Tally<'a> {
    asked: &'a RequestedModel,
    service: Service,
    gaps: Vec<Gap>,
}

impl<'a> Tally<'a> {
    fn new(asked: &'a RequestedModel, report: &Report) -> Self {
        let service = Service {
            tier: report.tier.unwrap_or(asked.service.tier),
            is_regional: asked.service.is_regional || report.is_regional,
            ..asked.service
        };
        Self { asked, service, gaps: Vec::new() }
    }

    /// Returns the card of the model that ran, unless the requested model's price is more reliable.
    fn main_card<'n>(&self, ran: Option<&'n str>) -> Option<(&'n str, Arc<RateCard>)>
    where
        'a: 'n,
    {
        let with_card = |name: &'n str| Some((name, self.asked.card_of(name, self.service)?));
        let asked = with_card(&self.asked.name);
        match (ran.filter(|&name| name != self.asked.name).and_then(with_card), asked) {
            (Some(ran), Some(asked)) if asked.1.origin > ran.1.origin => Some(asked),
            (ran, asked) => ran.or(asked),
        }
    }

    fn cost_by(&mut self, name: &str, card: &RateCard, usage: &Usage) -> Option<Usd> {
        self.gaps.extend(card.gaps.iter().cloned());
        let cost = card.cost(usage)?;
        let lacking = usage.items().filter(|&item| card.lacks(item));
        self.gaps.extend(lacking.map(|item| self.asked.gap(GapKind::Rate(item), name)));
        Some(cost)
    }

    fn main_cost(&mut self, ran: Option<&str>, usage: &Usage) -> Option<Usd> {
        let (name, card) = self.main_card(ran)?;
        self.cost_by(name, &card, usage)
    }

    fn other_cost(&mut self, used_by: &UsedBy, usage: &Usage) -> Option<Usd> {
        let asked = self.asked;
        match used_by {
            UsedBy::RequestedModel => self.main_cost(None, usage),
            // The user's price for the requested model does not apply to another model in the
            // reply.
            UsedBy::Model(name) => {
                if let Some(card) = asked.card_of(name, self.service) {
                    return self.cost_by(name, &card, usage);
                }
                self.gaps.push(asked.gap(GapKind::Model(Item::Input), name));
                self.main_cost(None, usage)
            }
            UsedBy::ImageTool(name) => {
                let card = asked.card_of(name, asked.service_of_tools());
                let cost = card.and_then(|card| self.cost_by(name, &card, usage));
                if cost.is_none() {
                    self.gaps.push(asked.gap(GapKind::Model(Item::Input), name));
                }
                Some(cost.unwrap_or_default())
            }
        }
    }

    fn total(&mut self, report: &Report) -> Option<Usd> {
        let mut total = self.main_cost(report.model.as_deref(), &report.usage);
        for other in &report.other_usage {
            if let Some(cost) = self.other_cost(&other.used_by, &other.usage) {
                total = Some(total.unwrap_or_default() + cost);
            }
        }
        let uncounted = report.uncounted_fee.map(GapKind::ToolFee);
        self.gaps.extend(uncounted.map(|kind| self.asked.gap(kind, &self.asked.name)));
        total
    }
}

/// What a reply is known to have cost.
pub(super) struct Bill {
    pub(super) state: ReplyState,
    pub(super) metrics: Metrics,
    /// In the call's unit. `None` if the reply counted nothing, or if its model has no price.
    pub(super) amount: Option<u64>,
    /// The meter estimated some of the counts.
    has_guessed_counts: bool,
    /// The rates that the reply needed and that no source provides.
    pub(super) gaps: Vec<Gap>,
}

/// Moves the image tool's output into `other_usage`. The reply may omit the tool's model and its
/// token counts.
fn add_drawn_images(report: &mut Report, asked_for: Option<&str>) {
    let Some(DrawnImages { model, images, usage }) = report.drawn.take() else { return };
    let model = model.as_deref().or(asked_for).unwrap_or(ImageTool::DEFAULT_MODEL);
    report.has_guessed_counts |= usage.is_none();
    let mut usage = usage.unwrap_or_else(|| {
        let family = Family::of(model);
        Usage::of(images.iter().map(|image| (Item::OutputImage, image.likely_tokens(&family))))
    });
    usage.add(Item::GeneratedImage, images.len() as u64);
    report.other_usage.push(OtherUsage { used_by: UsedBy::ImageTool(model.to_owned()), usage });
}

fn metrics_of(report: &Report, model: Option<&RequestedModel>) -> Metrics {
    let mut total = report.usage;
    for other in &report.other_usage {
        total.add_all(&other.usage);
    }
    let mut metrics = Metrics::new();
    if total.tokens() > 0 {
        metrics = metrics.tokens_input(total.input_tokens()).tokens_output(total.output_tokens());
    }
    for (key, tokens) in [
        (Metrics::CACHE_READ_TOKENS, total.cache_read_tokens()),
        (Metrics::CACHE_WRITE_TOKENS, total.cache_write_tokens()),
    ] {
        if tokens > 0 {
            metrics = metrics.custom(key, tokens);
        }
    }
    metrics.model_version = report.model.clone().or_else(|| Some(model?.name.clone()));
    metrics
}

impl Bill {
    /// `model` is `None` for a route that the user has priced.
    pub(super) fn new(mut report: Report, model: Option<&RequestedModel>, unit: Unit) -> Self {
        add_drawn_images(&mut report, model.and_then(|model| model.image_model.as_deref()));
        let forecast = model.and_then(|model| model.forecast.as_deref());
        let Some(forecast) = forecast.filter(|_| report.state != ReplyState::Failed) else {
            return Self::of(&report, model, unit);
        };
        report.usage.add_all(&forecast.known);
        let counted = Self::of(&report, model, unit);
        match forecast.likely {
            Some(likely) if counted.amount.is_none() => {
                report.usage = likely;
                report.has_guessed_counts = true;
                Self::of(&report, model, unit)
            }
            _ => counted,
        }
    }

    fn of(report: &Report, model: Option<&RequestedModel>, unit: Unit) -> Self {
        let metrics = metrics_of(report, model);
        let mut gaps = Vec::new();
        let mut has_guessed_counts = report.has_guessed_counts;
        let amount = match (unit, report.cost, model) {
            (Unit::Tokens, ..) => metrics.tokens().map(Usd::from_microcents),
            (_, None, Some(model)) => {
                let mut tally = Tally::new(model, report);
                let total = tally.total(report);
                gaps = tally.gaps;
                total
            }
            (_, reported, _) => {
                has_guessed_counts = false;
                reported
            }
        };
        let amount = amount.map(Usd::microcents);
        Self { state: report.state, metrics, amount, has_guessed_counts, gaps }
    }

    /// Whether the amount may differ from what the provider bills, even for a complete reply.
    pub(super) fn is_estimate(&self) -> bool {
        self.has_guessed_counts || self.gaps.iter().any(Gap::makes_an_estimate)
    }
}
