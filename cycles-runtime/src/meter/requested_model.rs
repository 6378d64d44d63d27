//! The model that a request names, and everything else that its price depends on.

use std::sync::Arc;

use super::api::WireFormat;
use super::models::Family;
use super::request::{Bound, Forecast, Region, Tier};
use super::target::Target;
use crate::client::Client;
use crate::client::prices::PricesNow;
use crate::pricing::{
    Gap, GapKind, Item, Model, Origin, RateCard, Seller, Service, ServiceTier, VendorPrice,
};

pub(super) struct RequestedModel {
    pub(super) name: String,
    /// The family of the underlying model. It is set once the request has been read.
    pub(super) family: Family,
    pub(super) service: Service,
    /// OpenTelemetry's name for the provider.
    pub(super) provider: &'static str,
    /// The model that the request's image tool uses.
    pub(super) image_model: Option<String>,
    pub(super) forecast: Option<Box<Forecast>>,
    pub(super) prices: PricesNow,
    seller: Seller,
    /// The model's rate card, cached once the request has been read because every step needs it.
    card: Option<Arc<RateCard>>,
}

impl RequestedModel {
    pub(super) fn new(
        name: String,
        format: &dyn WireFormat,
        target: &Target<'_>,
        client: &Client,
    ) -> Self {
        let prices = client.prices();
        Self {
            name,
            family: Family::of(""),
            service: Service { is_regional: target.has_regional_prices(), ..Service::default() },
            provider: target.host.provider.unwrap_or(format.provider()),
            image_model: None,
            forecast: None,
            card: None,
            seller: target.seller(&prices.book, format.serves_open_models()),
            prices,
        }
    }

    /// Copies the details that affect the price from the request's body.
    pub(super) fn read(&mut self, bound: &Bound) {
        self.name.clone_from(&bound.model);
        if let Tier::Asked(tier) = bound.tier {
            self.service.tier = tier;
        }
        self.service.is_regional |= bound.region == Region::One;
        self.service.image = bound.images.map(|images| images.each.options());
        self.image_model = bound.image_tool.as_ref().map(|tool| tool.model.clone());
        self.forecast.clone_from(&bound.forecast);
        self.card = self.card_of(&self.name, self.service);
        self.family = self.family_of(&self.name);
    }

    /// Returns the rate card of any model at the same host and time.
    pub(super) fn card_of(&self, name: &str, service: Service) -> Option<Arc<RateCard>> {
        if self.card.is_some() && name == self.name && service == self.service {
            return self.card.clone();
        }
        self.prices.book.card(&Model { name, seller: &self.seller, service }, self.prices.at)
    }

    /// Returns the family of `name`, or of the model that its price entry is `like`.
    pub(super) fn family_of(&self, name: &str) -> Family {
        let card = self.card_of(name, self.service);
        Family::of(card.as_ref().and_then(|card| card.like.as_deref()).unwrap_or(name))
    }

    /// Returns the service for a tool's own model, which is always at the standard tier.
    pub(super) fn service_of_tools(&self) -> Service {
        Service { tier: ServiceTier::Standard, ..self.service }
    }

    pub(super) fn gap(&self, kind: GapKind, model: &str) -> Gap {
        Gap::new(kind, model, &self.seller.host)
    }

    /// Whether the price lists in use are old and do not contain the model.
    pub(super) fn may_be_newer_than_old_lists(&self) -> bool {
        if !self.prices.book.is_old(self.prices.at) {
            return false;
        }
        let is_on_own_server =
            self.seller.vendor_price == VendorPrice::Irrelevant && self.seller.genai_id.is_none();
        let card = self.card_of(&self.name, self.service);
        !is_on_own_server && card.is_none_or(|card| card.origin <= Origin::WildcardEntry)
    }

    /// Whether the hold should be priced by `other`, another name for the same model. The more
    /// reliable price wins, and then the higher output rate.
    pub(super) fn yields_to(&self, other: &str) -> bool {
        let rank = |name| {
            let card = self.card_of(name, self.service)?;
            Some((card.origin, card.rates_for(0).highest([Item::Output])))
        };
        self.name != other && rank(&self.name) < rank(other)
    }
}
