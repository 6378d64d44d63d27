//! Adds advice to a refusal that the meter's assumptions caused, naming the setting to change.

use super::quote::Quote;
use super::request::Bound;
use super::{Meter, Mode};
use crate::error::{Error, ErrorKind};

const SOFT_LIMIT: &str = "use `Meter::soft_limit()`, which holds the likely cost";

/// Whether the remaining budget covers the request's likely input. True if the server does not
/// report what remains.
fn input_would_fit(refusal: &Error, quote: &Quote) -> bool {
    refusal.figure("remaining").is_none_or(|left| left >= quote.likely_cost().input.into())
}

fn assumptions(meter: &Meter, bound: &Bound, quote: &Quote) -> String {
    let mut causes = Vec::new();
    let mut remedies = Vec::new();
    if bound.output.enforced().is_none() {
        causes.push(format!(
            "{} tokens of output, since the request has no limit",
            quote.wanted_output
        ));
        remedies.push("give it an output limit, lower `assume_output_tokens`");
    }
    if let Some(cause) = bound.unbounded.filter(|_| bound.adds_external_input()) {
        causes.push(format!("{} more tokens of input, for {cause}", meter.assumed_input()));
        remedies.push("lower `assume_input_tokens`");
    }
    if causes.is_empty() {
        return format!(
            "the meter holds the most that the request can cost; to admit it, {SOFT_LIMIT}"
        );
    }
    format!("the meter assumes {}; {}, or {SOFT_LIMIT}", causes.join(", and "), remedies.join(", "))
}

/// Adds the advice. `soft_quote` returns the quote under a soft limit, which has the likely cost.
pub(super) fn explain(
    refusal: Error,
    meter: &Meter,
    bound: &Bound,
    soft_quote: impl FnOnce() -> Quote,
) -> Error {
    let is_over_budget =
        refusal.kind() == ErrorKind::BudgetExceeded || refusal.details().contains_key("remaining");
    match meter.mode {
        Mode::HardLimit if bound.media.may_fill_context && refusal.is_ceiling() => refusal
            .with_note(
                "a hard limit holds the model's whole context window for a document or a video",
            ),
        Mode::Plain if is_over_budget => {
            let quote = soft_quote();
            if input_would_fit(&refusal, &quote) {
                refusal.with_note(&assumptions(meter, bound, &quote))
            } else {
                refusal
            }
        }
        _ => refusal,
    }
}
