//! A model's price, for a function that computes its own `estimate` and `actual`.

use std::sync::Arc;

use reqwest::Url;

use super::target::Target;
use crate::client::Client;
use crate::client::prices::PricesNow;
use crate::error::Error;
use crate::money::Usd;
use crate::pricing::{Gap, GapKind, Item, Model, RateCard, Seller, Service, ServiceTier, Usage};

/// What the meter would charge for a model's tokens at the standard tier. [`Client::price`] returns
/// it.
///
/// Unlike a [`Price`](crate::Price), it includes the higher rates for long context. It is a
/// snapshot that does not follow price changes, so get a new one for each call.
#[derive(Clone, Debug)]
pub struct ModelPrice(Arc<RateCard>);

impl ModelPrice {
    /// Returns the cost of one request, rounded up to a microcent.
    #[must_use]
    pub fn cost(&self, input_tokens: u64, output_tokens: u64) -> Usd {
        self.cost_with_cache(input_tokens, 0, 0, output_tokens)
    }

    /// Like [`cost`](Self::cost), where `input_tokens` includes those read from a cache and those
    /// written to one.
    #[must_use]
    pub fn cost_with_cache(
        &self,
        input_tokens: u64,
        cached_tokens: u64,
        cache_write_tokens: u64,
        output_tokens: u64,
    ) -> Usd {
        let uncached =
            input_tokens.saturating_sub(cached_tokens).saturating_sub(cache_write_tokens);
        let usage = Usage::of([
            (Item::Input, uncached),
            (Item::CacheRead, cached_tokens),
            (Item::CacheWrite, cache_write_tokens),
            (Item::Output, output_tokens),
        ]);
        self.0.cost(&usage).unwrap_or_default()
    }
}

fn parse_host_or_url(text: &str) -> Result<Url, Error> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{}", text.trim())).ok().filter(Url::has_host);
    url.ok_or_else(|| Error::invalid("write a host or a base URL, as in \"api.groq.com\""))
}

/// Returns the rate card of `name` at a host or base URL, or at its vendor if `host` is `None`.
pub(crate) fn find_card(
    prices: &PricesNow,
    host: Option<&str>,
    name: &str,
    tier: ServiceTier,
) -> Result<Arc<RateCard>, Error> {
    let mut seller = Seller::default();
    let mut service = Service { tier, ..Service::default() };
    if let Some(url) = host.map(parse_host_or_url).transpose()? {
        let target = Target::of(&url);
        seller = target.seller(&prices.book, false);
        service.is_regional = target.has_regional_prices();
    }
    let card = prices.book.card(&Model { name, seller: &seller, service }, prices.at);
    card.ok_or_else(|| unpriced(name))
}

fn unpriced(model: &str) -> Error {
    Gap::new(GapKind::Model(Item::Input), model, "").refusal()
}

impl Client {
    /// Returns the price of `model` at its vendor, from the same entries and lists that the meter
    /// uses. Requires the `meter` feature.
    ///
    /// ```
    /// use cycles_runtime::{Client, Error, cycles};
    /// use cycles_runtime::meter::ModelPrice;
    ///
    /// struct Reply { input_tokens: u64, output_tokens: u64 }
    ///
    /// #[cycles(
    ///     estimate = price.cost(prompt.len() as u64, 1_000),
    ///     actual = |reply| price.cost(reply.input_tokens, reply.output_tokens),
    /// )]
    /// async fn ask(price: &ModelPrice, prompt: &str) -> Result<Reply, Error> {
    ///     // Call the model here.
    /// #   Ok(Reply { input_tokens: 9, output_tokens: 20 })
    /// }
    ///
    /// async fn greet() -> Result<Reply, Error> {
    ///     ask(&Client::current()?.price("gpt-5.5")?, "Hello").await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the model has no token price. The message contains the lines to add to
    /// `cycles.toml`.
    pub fn price(&self, model: &str) -> Result<ModelPrice, Error> {
        self.price_of_tokens(None, model)
    }

    /// Like [`price`](Self::price), at a host or a base URL such as `api.groq.com`. If only the
    /// price at the model's vendor is known, returns that price and logs one warning.
    ///
    /// # Errors
    ///
    /// Fails as `price` does, or if `host` cannot be parsed.
    pub fn price_at(&self, host: &str, model: &str) -> Result<ModelPrice, Error> {
        self.price_of_tokens(Some(host), model)
    }

    fn price_of_tokens(&self, host: Option<&str>, model: &str) -> Result<ModelPrice, Error> {
        let prices = self.prices();
        let card = find_card(&prices, host, model, ServiceTier::Standard)?;
        if !card.rates_for(0).bills_by_token() {
            return Err(unpriced(model));
        }
        for gap in &card.gaps {
            self.warn_of_gap(gap, &prices);
        }
        Ok(ModelPrice(card))
    }
}
