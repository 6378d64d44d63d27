//! Classifies a request by its method and URL.

use hyper::header::UPGRADE;
use reqwest::{Method, Request};

use super::api::{self, Certainty, WireFormat};
use super::route::{Metering, RoutePrice, UserRoute};
use super::target::Target;
use crate::call::context::Context;
use crate::client::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Post,
    /// A protocol upgrade, such as to a WebSocket.
    Upgrade,
    Other,
}

impl Verb {
    pub(super) fn of(request: &Request) -> Self {
        if request.method() == Method::POST {
            Self::Post
        } else if request.headers().contains_key(UPGRADE) || request.method() == Method::CONNECT {
            Self::Upgrade
        } else {
            Self::Other
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Traffic<'a> {
    Model(&'static dyn WireFormat, Certainty),
    Priced(&'a RoutePrice),
    /// It may cost money, in a way that the meter cannot read.
    Unmetered,
    /// It is free, or has nothing to do with models.
    Other,
}

/// Callers check this last, because unrelated traffic must not require a client.
fn has_prices(target: &Target<'_>, context: &Context) -> bool {
    Client::of(context).is_ok_and(|client| target.has_prices_in(&client.prices().book))
}

impl<'a> Traffic<'a> {
    pub(super) fn of(
        verb: Verb,
        target: &Target<'_>,
        routes: &'a [UserRoute],
        context: &Context,
    ) -> Self {
        for added in routes.iter().filter(|added| added.covers(target)) {
            match &added.route.0 {
                Metering::Priced(price) if price.is_free() => return Self::Other,
                Metering::Priced(price) => return Self::Priced(price),
                Metering::Format(format) if verb == Verb::Post => {
                    return Self::Model(*format, Certainty::Certain);
                }
                Metering::Format(_) if verb == Verb::Upgrade => return Self::Unmetered,
                Metering::Format(_) => {}
            }
        }
        let format = if verb == Verb::Post { api::format_at(&target.path) } else { None };
        match format {
            Some((format, Certainty::Possible | Certainty::OnlyAtAProvider))
                if target.host.is_provider_api(&target.path, || has_prices(target, context)) =>
            {
                Self::Model(format, Certainty::Certain)
            }
            Some((format, certainty)) if certainty != Certainty::OnlyAtAProvider => {
                Self::Model(format, certainty)
            }
            _ if verb == Verb::Other => Self::Other,
            _ => Self::of_unread(target, context),
        }
    }

    /// Classifies a POST or an upgrade that is not in a format that the meter reads.
    pub(super) fn of_unread(target: &Target<'_>, context: &Context) -> Self {
        if target.host.may_bill(&target.path, || has_prices(target, context)) {
            Self::Unmetered
        } else {
            Self::Other
        }
    }
}
