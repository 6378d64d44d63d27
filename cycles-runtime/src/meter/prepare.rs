//! Gets a request admitted, and edits it to stay within its hold.

use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use reqwest::Request;

use super::Meter;
use super::admit::{Admission, Admitted, Label};
use super::advice::explain;
use super::api::{Certainty, WireFormat};
use super::body::take_bytes;
use super::charge::PendingCharge;
use super::dropped::DropPolicy;
use super::estimate::{Estimator, OutputBounds};
use super::hosts::BilledError;
use super::json::set_field;
use super::quote::{Quote, cannot_be_bounded};
use super::read::read_bound;
use super::reply::ReplyReader;
use super::request::{Bound, Unbounded};
use super::requested_model::RequestedModel;
use super::route::RoutePrice;
use super::target::Target;
use super::traffic::Traffic;
use crate::call::context::Context;
use crate::call::{Call, Engine, Topic};
use crate::error::Error;
use crate::protocol::Unit;

/// A request that may be sent.
pub(super) struct Prepared {
    pub(super) charge: PendingCharge,
    pub(super) reader: Box<dyn ReplyReader>,
    pub(super) billed_errors: &'static [BilledError],
    pub(super) drop_policy: DropPolicy,
    /// The meter asked the stream for its usage, and the client had not.
    pub(super) has_added_usage: bool,
}

pub(super) async fn priced_request(
    meter: &Meter,
    context: &Context,
    target: &Target<'_>,
    price: &RoutePrice,
) -> Result<Prepared, Error> {
    let admission = Admission::new(meter, context)?.in_dollars();
    let route = target.route_name();
    let Admitted { payee, output_limit } =
        admission.admit(Label::of_priced(&route), &Ok(Quote::flat(price.hold))).await?;
    Ok(Prepared {
        charge: PendingCharge::new(meter, payee, admission.client, None, output_limit.is_some()),
        reader: price.reply_reader(),
        billed_errors: &[],
        drop_policy: DropPolicy::new(None, target.host),
        has_added_usage: false,
    })
}

/// Returns the enclosing call that has an `estimate`, if it is still running.
fn running_call(context: &Context) -> Option<&Call> {
    context.call.as_ref().filter(|call| !call.has_ended())
}

/// Lets a request that the meter cannot read pass with a warning, unless a hard limit forbids it.
pub(super) fn unmetered_request(
    meter: &Meter,
    context: &Context,
    target: &Target<'_>,
) -> Result<(), Error> {
    let admission = Admission::new(meter, context)?;
    let route = target.route_name();
    if let Some(call) = running_call(context) {
        call.note_unmetered_request();
    } else if meter.is_hard() && !admission.is_in_shadow() {
        return Err(cannot_be_bounded(format_args!(
            "the route {route}; give its price with `Meter::route`, or call it in a function that has an `estimate`"
        )));
    }
    admission.client.0.core.engine.notice_once(Topic::Route, &route, || {
        format!(
            "the meter cannot read what a request to {route} costs, and does not count it; give its price \
             with `Meter::route`, or guard it with `estimate` and `actual`"
        )
    });
    Ok(())
}

/// Returns `None` if the request turns out to need no hold.
pub(super) async fn model_request(
    meter: &Meter,
    context: &Context,
    target: &Target<'_>,
    (format, certainty): (&'static dyn WireFormat, Certainty),
    request: &mut Request,
) -> Result<Option<Prepared>, Error> {
    let Some(mut bound) = read_bound(target, format, certainty, request).await? else {
        if matches!(Traffic::of_unread(target, context), Traffic::Unmetered) {
            unmetered_request(meter, context, target)?;
        }
        return Ok(None);
    };
    let admission = Admission::new(meter, context)?;
    let core = &admission.client.0.core;
    core.config.check_counted_once(target.url)?;
    warn_of_new_fields(&core.engine, target, &bound);

    let mut model = RequestedModel::new(bound.model.clone(), format, target, &admission.client);
    if let Some(deployment) = target.model().filter(|name| model.yields_to(name)) {
        bound.model = deployment;
    }
    if let Some(images) = bound.images {
        bound.forecast_images(images, &model.family_of(&bound.model));
    }
    model.read(&bound);
    if admission.unit == Unit::UsdMicrocents && model.may_be_newer_than_old_lists() {
        admission.client.warn_of_old_prices(&model.name, &model.prices);
    }
    // Changing the body of a signed request would break its signature.
    bound.is_signed =
        request.headers().get(AUTHORIZATION).is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"));
    let quote = Quote::new(meter, &bound, admission.unit, &model, target);
    // At an unknown host, a common path may belong to the user's own free service.
    let may_be_free = certainty == Certainty::Possible && !meter.is_hard();
    let call = running_call(context);
    if let Err(problem) = &quote
        && bound.may_pass_uncounted
        && (call.is_some() || may_be_free)
    {
        if let Some(call) = call {
            call.note_unmetered_request();
        }
        let route = target.route_name();
        core.engine.notice_once(Topic::Route, &format!("{route} {}", bound.model), || {
            let payer =
                if call.is_some() { "is covered by its function's `estimate`" } else { "is sent" };
            format!("a request to {route} {payer}, and is not counted: {problem}")
        });
        return Ok(None);
    }
    let label = Label { kind: bound.operation.action_kind(), name: &bound.model };
    let admitted = admission.admit(label, &quote).await;
    let quote = quote.unwrap_or_default();
    let soft_quote = || {
        let soft = meter.clone().soft_limit();
        Quote::new(&soft, &bound, admission.unit, &model, target).unwrap_or(quote)
    };
    let admitted = admitted.map_err(|refusal| explain(refusal, meter, &bound, soft_quote))?;

    let call = admitted.payee.call().filter(|call| !call.request().is_shadow);
    let can_edit = !bound.is_signed && bound.unbounded != Some(Unbounded::NotJson);
    let cap = call.and_then(|call| call.caps()?.max_tokens);
    if let Some(cap) = cap {
        warn_if_cap_cannot_hold(&core.engine, meter, &bound, cap, can_edit);
    }
    let limits = admitted.output_limit.into_iter().chain(cap.filter(|_| !meter.is_soft()));
    let written = limits.min().filter(|_| can_edit);
    if can_edit {
        edit(request, &bound, written).await;
    }
    let output = OutputBounds { written, held: quote.wanted_output };
    let estimator = Estimator::new(meter, &bound, model.family.clone(), target.host, output);
    let (model, is_promised) = (Some((model, estimator)), admitted.output_limit.is_some());
    Ok(Some(Prepared {
        charge: PendingCharge::new(meter, admitted.payee, admission.client, model, is_promised),
        reader: format.reply_reader(target),
        billed_errors: target.host.billed_errors,
        drop_policy: DropPolicy::new(meter.time_to_finish, target.host),
        has_added_usage: can_edit && bound.usage_option.is_some(),
    }))
}

fn warn_of_new_fields(engine: &Engine, target: &Target<'_>, bound: &Bound) {
    for field in &bound.new_fields {
        engine.notice_once(Topic::RequestField, field, || {
            format!(
                "the meter does not know the field {field:?} of a request to {}, and holds only for its \
                 bytes; if it adds to the cost, a reply can cost more than was held",
                target.route_name()
            )
        });
    }
}

fn warn_if_cap_cannot_hold(
    engine: &Engine,
    meter: &Meter,
    bound: &Bound,
    cap: u64,
    can_edit: bool,
) {
    let output = &bound.output;
    let cause = if output.enforced().is_some_and(|limit| limit <= cap) {
        return;
    } else if meter.is_soft() {
        "a soft limit never changes a request's output limit; set the limit in the request"
    } else if can_edit && output.can_be_written() && cap >= output.lowest_valid() {
        return;
    } else {
        "a limit that low would make the request invalid; the request has the lowest valid limit instead"
    };
    engine.notice_once(Topic::Cap, &bound.model, || {
        format!(
            "caps.max_tokens = {cap} is not in force for the model {:?}, since {cause}",
            bound.model
        )
    });
}

async fn edit(request: &mut Request, bound: &Bound, output_limit: Option<u64>) {
    let limits = output_limit.map(|limit| bound.output.edits(limit)).unwrap_or_default();
    if bound.usage_option.is_none() && limits.is_empty() {
        return;
    }
    let mut body = take_bytes(request).await;
    if let Some(option) = bound.usage_option {
        set_field(&mut body, option, "true");
    }
    for (path, limit) in limits {
        set_field(&mut body, path, &limit.to_string());
    }
    *request.body_mut() = Some(body.into());
    request.headers_mut().remove(CONTENT_LENGTH);
}
