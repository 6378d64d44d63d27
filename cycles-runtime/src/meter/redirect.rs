//! Meters requests that are redirected to a paid route.
//!
//! The HTTP client follows redirects below the meter, so the meter detects the first such request
//! only from its reply, and charges it from that reply. Later requests to the same URL are held
//! before they are sent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reqwest::{Response, Url};

use super::Meter;
use super::admit::{Admission, Label};
use super::api::Certainty;
use super::body::follow;
use super::charge::PendingCharge;
use super::dropped::DropPolicy;
use super::estimate::Estimator;
use super::request::Operation;
use super::requested_model::RequestedModel;
use super::target::Target;
use super::traffic::{Traffic, Verb};
use crate::call::context::Context;
use crate::call::{Call, Topic};
use crate::sync::lock;

const MAX_REMEMBERED: usize = 256;

/// The most recent destination of each redirected URL, shared by a meter's clones.
#[derive(Clone, Default)]
pub(super) struct Redirects(Arc<Mutex<HashMap<Url, Url>>>);

/// Removes the query, which may contain an API key that must not be stored.
fn without_query(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_query(None);
    url
}

impl Redirects {
    pub(super) fn destination_of(&self, url: &Url) -> Option<Url> {
        let known = lock(&self.0);
        if known.is_empty() { None } else { known.get(&without_query(url)).cloned() }
    }

    fn remember(&self, from: &Url, to: &Url) {
        let mut known = lock(&self.0);
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(without_query(from), without_query(to));
    }
}

fn was_redirected(sent_to: &Url, answered_at: &Url) -> bool {
    // reqwest gives this host to a reply that a middleware has made, such as from a cache.
    answered_at.host_str() != Some("no.url.provided.local")
        && (answered_at.path() != sent_to.path() || answered_at.origin() != sent_to.origin())
}

/// Takes the reply to a POST that was sent with no hold, and charges it if it came from a paid route.
pub(super) fn charge_if_paid(
    meter: &Meter,
    context: &Context,
    sent_to: &Url,
    response: Response,
) -> Response {
    if !was_redirected(sent_to, response.url()) {
        return response;
    }
    let target = Target::of(response.url());
    let traffic = Traffic::of(Verb::Post, &target, &meter.routes, context);
    if matches!(traffic, Traffic::Other) || !response.status().is_success() {
        return response;
    }
    let Ok(admission) = Admission::new(meter, context) else { return response };
    meter.redirects.remember(sent_to, target.url);
    let route = target.route_name();
    let certainty = match traffic {
        Traffic::Model(_, certainty) => certainty,
        _ => Certainty::Certain,
    };
    if certainty == Certainty::Certain {
        admission.client.0.core.engine.notice_once(Topic::Redirect, &route, || {
            format!(
                "a request to {} was redirected to {route}, so the meter could not hold or limit it \
                 before it was sent; send it there directly",
                Target::of(sent_to).route_name()
            )
        });
    }
    let (admission, label, model, reader) = match traffic {
        Traffic::Model(format, _) => {
            let name = target.model().unwrap_or_default();
            let model = RequestedModel::new(name, format, &target, &admission.client);
            let label = Label { kind: Operation::Completion.action_kind(), name: &route };
            (admission, label, Some((model, Estimator::of_unread())), format.reply_reader(&target))
        }
        Traffic::Priced(price) => {
            (admission.in_dollars(), Label::of_priced(&route), None, price.reply_reader())
        }
        Traffic::Unmetered | Traffic::Other => {
            context.call.iter().for_each(Call::note_unmetered_request);
            return response;
        }
    };
    let payee = admission.after_sending(label, certainty);
    let drop_policy = DropPolicy::new(meter.time_to_finish, target.host);
    let charge = PendingCharge::new(meter, payee, admission.client, model, false);
    follow(response, reader, charge, drop_policy)
}
