//! The cost that routers and some providers add to the usage of any format.

use crate::meter::json::Json;
use crate::money::Usd;

/// xAI reports cost in ticks.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// Returns `None` for a cost of zero, which a host also sends when it does not know the cost.
pub(super) fn in_usage(usage: Json<'_>) -> Option<Usd> {
    if !usage.mentions("cost") {
        return None;
    }
    let [cost, ticks, is_byok, details] =
        usage.pick(["cost", "cost_in_usd_ticks", "is_byok", "cost_details"]);
    let in_ticks = || Some(ticks.number()? / TICKS_PER_DOLLAR);
    let mut dollars =
        cost.number().or_else(|| cost.get("total_cost").number()).or_else(in_ticks)?;
    // With the user's own key at the provider, OpenRouter's figure is only its fee.
    if is_byok.is_true() {
        dollars += details.get("upstream_inference_cost").number()?;
    }
    Usd::from_dollars(dollars).filter(|cost| cost.microcents() > 0)
}
