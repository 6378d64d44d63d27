//! A client's prices.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Client;
use super::assemble::Backend;
use crate::call::Topic;
use crate::config::Config;
use crate::error::Error;
use crate::occurrence::Occurrence;
use crate::pricing::{Entries, Gap, GapKind, OwnEntry, PriceBook, Pricing};

/// Loads the prices: the entries of `config` first, then the lists in `file`, then the bundled
/// list.
pub(crate) fn load(config: &Config, file: Option<&Path>) -> Result<Pricing, Error> {
    let entries = config.prices.iter().map(|(selector, (entry, source))| OwnEntry {
        selector: selector.clone(),
        entry: entry.clone(),
        place: source.to_string().into(),
    });
    Pricing::new(Entries { own: entries.collect(), last_resort: config.last_resort_price }, file)
}

/// A snapshot of the prices. A request's hold and its charge use the same snapshot.
#[derive(Clone, Debug)]
pub(crate) struct PricesNow {
    pub(crate) book: Arc<PriceBook>,
    pub(crate) at: SystemTime,
}

impl Client {
    pub(crate) fn prices(&self) -> PricesNow {
        let core = &self.0.core;
        let at = match &core.backend {
            Backend::Ledger(embedded) => {
                SystemTime::UNIX_EPOCH + Duration::from_millis(embedded.ledger.now_ms())
            }
            _ => SystemTime::now(),
        };
        if let Err(message) = core.pricing.refresh(at) {
            core.engine.settler.reporter.report(&Occurrence::Notice { message });
        }
        PricesNow { book: core.pricing.latest(), at }
    }

    pub(crate) fn warn_of_gap(&self, gap: &Gap, prices: &PricesNow) {
        self.0.core.engine.notice_once(Topic::MissingRate, &gap.subject(), || {
            let may_be_newer = matches!(gap.kind, GapKind::HostsOwnPrice | GapKind::Model(_));
            let advice = prices.book.advice_if_old(prices.at).filter(|_| may_be_newer);
            gap.warning(&advice.map(|advice| format!(" {advice}")).unwrap_or_default())
        });
    }

    /// Warns once that the price lists may be outdated. Call it for a model that is in no list.
    pub(crate) fn warn_of_old_prices(&self, model: &str, prices: &PricesNow) {
        self.0.core.engine.notice_once(Topic::OldPrices, "", || {
            let advice = prices.book.advice_if_old(prices.at).unwrap_or_default();
            format!("no price list has the model {model:?}. {advice}")
        });
    }
}
