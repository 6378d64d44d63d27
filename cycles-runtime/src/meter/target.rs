//! The destination of a request: its host, path and prices.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::hosts::{self, Host, Regions};
use crate::pricing::{PriceBook, Seller, VendorPrice};
use crate::text::excerpt;

pub(super) struct Target<'a> {
    pub(super) url: &'a Url,
    pub(super) host: &'static Host,
    /// Percent-decoded, and without a trailing slash.
    pub(super) path: Cow<'a, str>,
}

/// Whether a path segment is a resource id and not a fixed part of the route.
fn is_id(segment: &str) -> bool {
    let is_version = segment.len() <= 8
        && segment
            .strip_prefix('v')
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    !is_version && (segment.len() > 32 || segment.contains(|c: char| c.is_ascii_digit()))
}

impl<'a> Target<'a> {
    pub(super) fn of(url: &'a Url) -> Self {
        let path = percent_decode_str(url.path().trim_end_matches('/')).decode_utf8_lossy();
        Self { url, host: Host::of(url), path }
    }

    pub(super) fn host_name(&self) -> &str {
        hosts::name_in(self.url)
    }

    /// The model or deployment that the path names.
    pub(super) fn model(&self) -> Option<String> {
        let mut segments = self.url.path_segments()?.peekable();
        let mut found = None;
        while let Some(segment) = segments.next() {
            if matches!(segment, "models" | "model" | "deployments") {
                found = segments.next().map(|name| (name, segments.peek().is_none())).or(found);
            }
        }
        let (name, ends_the_path) = found?;
        let name = percent_decode_str(name).decode_utf8_lossy();
        // A name at the end of the path is followed by a colon and a method.
        let name = if ends_the_path { name.rsplit_once(':')?.0 } else { &*name };
        Some(excerpt(name.rsplit('/').next()?, 253))
    }

    /// The host and path with `*` for each id, to name the route in a message.
    pub(super) fn route_name(&self) -> String {
        let segments = self.path.split('/').map(|segment| match segment.rsplit_once(':') {
            Some((_, method)) if !is_id(method) => format!("*:{method}"),
            _ if is_id(segment) => "*".to_owned(),
            _ => segment.to_owned(),
        });
        let path = segments.collect::<Vec<_>>().join("/");
        crate::text::printable(&excerpt(&format!("{}{path}", self.host_name()), 200))
    }

    pub(super) fn has_prices_in(&self, book: &PriceBook) -> bool {
        book.provider_at(self.host_name(), self.url.path()).is_some()
    }

    /// Whether the URL pins a request to one region, at a provider that may charge more for that.
    pub(super) fn has_regional_prices(&self) -> bool {
        let Regions::SurchargedExcept(global_names) = self.host.prices.regions else {
            return false;
        };
        match self.path.split_once("/locations/") {
            Some((_, location)) => !location.starts_with("global/"),
            None => !global_names.contains(&self.host_name()),
        }
    }

    fn region_with_own_prices(&self) -> Option<String> {
        if self.host.prices.regions != Regions::PricedApart {
            return None;
        }
        let mut labels = self.host_name().split('.').skip_while(|it| !it.starts_with("bedrock-"));
        labels.nth(1).map(str::to_owned)
    }

    /// Returns whose prices apply. An open model's name does not determine what a server charges.
    pub(super) fn seller(&self, book: &PriceBook, serves_open_models: bool) -> Seller {
        let prices = &self.host.prices;
        let by_url = book.provider_at(self.host_name(), self.url.path());
        let genai_id = by_url.or_else(|| prices.genai_id.map(Into::into));
        let vendor_price = prices.vendor_price.unwrap_or(match self.host.provider {
            _ if genai_id.is_some() || serves_open_models => VendorPrice::Irrelevant,
            Some(_) => VendorPrice::Estimate,
            None => VendorPrice::Assumed,
        });
        Seller {
            host: self.host_name().to_owned(),
            port: self.url.port_or_known_default(),
            genai_id,
            litellm_ids: prices.litellm_ids,
            region: self.region_with_own_prices(),
            vendor_price,
        }
    }
}
