//! What a price depends on: the model, who sells it, and how it is served.

use std::sync::Arc;

use super::ServiceTier;

/// A model, as one request or reply names it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model<'a> {
    pub(crate) name: &'a str,
    pub(crate) seller: &'a Seller,
    pub(crate) service: Service,
}

/// How a request is served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Service {
    pub(crate) tier: ServiceTier,
    /// The request must run in one region, for which some providers charge more.
    pub(crate) is_regional: bool,
    pub(crate) image: Option<ImageOptions>,
}

/// What the price of a generated image can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageOptions {
    pub(crate) quality: &'static str,
    pub(crate) width: u32,
    pub(crate) height: u32,
}

/// A host, and what the price lists call it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seller {
    /// Empty for the model's own vendor.
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    pub(crate) genai_id: Option<Arc<str>>,
    pub(crate) litellm_ids: &'static [&'static str],
    /// For a cloud whose prices are listed by region.
    pub(crate) region: Option<String>,
    pub(crate) vendor_price: VendorPrice,
}

/// How the vendor's price applies at a host for which no list has the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum VendorPrice {
    /// The host says that it charges exactly the vendor's price.
    #[default]
    PassedOn,
    /// The host is not known. It may be a gateway, so the price is used, with a warning.
    Assumed,
    /// The host sets its own prices, so the vendor's price is only an estimate.
    Estimate,
    /// The vendor's price does not apply, so the model has no price at this host.
    Irrelevant,
}

impl Seller {
    pub(super) fn is_vendor(&self) -> bool {
        self.host.is_empty()
    }
}
