//! Decides whether a model request may be sent, and with what limit on its output.

use std::time::{Duration, SystemTime};

use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use reqwest::Request;
use serde_json::Value;

use super::endpoint::{ModelApi, model_in};
use super::request::{Bound, at};
use super::tab::{Payee, Tab};
use super::{Meter, edit};
use crate::call::context::Context;
use crate::call::{Call, Hold, Leniency, Mode, Spec, begin};
use crate::client::Client;
use crate::client::assemble::Backend;
use crate::error::{Error, ErrorKind};
use crate::money::Usd;
use crate::pricing::{Model, Rates, Seller};
use crate::protocol::{Amount, ReservationCreateRequest, Unit, limits};
use crate::random::unique;
use crate::text::excerpt;

/// The Responses API takes no lower limit, and little can be said in fewer.
const LEAST_OUTPUT_TOKENS: u64 = 16;
/// Anthropic's thinking takes at least this many, which must be under the limit.
const LEAST_THINKING_TOKENS: u64 = 1_024;
const THINKING: [&str; 2] = ["thinking", "budget_tokens"];
/// Other calls may take the room that a lowered request was sized for.
const MOST_TRIES: usize = 3;

/// A model request, and all that was worked out of it.
pub(super) struct ModelRequest<'a> {
    meter: &'a Meter,
    around: &'a Context,
    client: Client,
    api: ModelApi,
    body: Value,
    model: Model,
    bound: Bound,
    at: SystemTime,
    /// Changing its body would break its signature.
    is_signed: bool,
}

fn unpriced(model: &str) -> Error {
    let name = Value::from(excerpt(model, 256));
    Error::of_lines(
        ErrorKind::InvalidConfig,
        [
            &format!(
                "the meter has no price for the model {name}. Count it with unit = \"tokens\", or add its price to cycles.toml:"
            ),
            "    [[price]]",
            &format!("    model = {name}"),
            "    input_per_million = \"$0.30\"",
            "    output_per_million = \"$1.20\"",
        ],
    )
}

pub(super) fn cannot_be_bounded(cause: &str) -> Error {
    Error::invalid(format!(
        "the meter has a hard limit, and cannot bound the cost of a request with {cause}"
    ))
}

impl<'a> ModelRequest<'a> {
    pub(super) fn new(
        meter: &'a Meter,
        around: &'a Context,
        client: Client,
        api: ModelApi,
        request: &Request,
        body: Value,
    ) -> Self {
        let (url, core) = (request.url(), &client.0.core);
        let name =
            model_in(url.path()).filter(|_| api != ModelApi::Chat || !body["model"].is_string());
        let name = name
            .or_else(|| body["model"].as_str().map(|name| excerpt(name, 253)))
            .unwrap_or_default();
        let seller = match core.pricing.provider_at(url.host_str().unwrap_or_default(), url.path())
        {
            Some(id) => Seller::Known(id),
            None if matches!(api, ModelApi::Ollama | ModelApi::OllamaEmbeddings)
                || url.port() == Some(11_434) =>
            {
                Seller::SelfHosted
            }
            None => Seller::Unknown,
        };
        // A cheaper tier may not be granted, and the reply says which was.
        let tier = body["service_tier"]
            .as_str()
            .filter(|tier| matches!(*tier, "priority" | "fast"))
            .map(Into::into);
        let bytes = request.body().and_then(reqwest::Body::as_bytes).map_or(0, <[u8]>::len);
        let at = match &core.backend {
            Backend::Ledger(embedded) => {
                SystemTime::UNIX_EPOCH + Duration::from_millis(embedded.ledger.now_ms())
            }
            _ => SystemTime::now(),
        };
        let is_signed = request
            .headers()
            .get(AUTHORIZATION)
            .is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"));
        let (bound, model) = (Bound::of(api, &name, &body, bytes), Model { name, seller, tier });
        Self { meter, around, client, api, body, model, bound, at, is_signed }
    }

    fn input(&self) -> u64 {
        let Bound { text_tokens, media_tokens, media_bytes, unbounded, .. } = self.bound;
        let media = if self.meter.is_hard { media_tokens.max(media_bytes) } else { media_tokens };
        (text_tokens + media).saturating_add(unbounded.map_or(0, |_| self.meter.assumed_input))
    }

    fn wanted_output(&self) -> u64 {
        self.bound.output_limit.unwrap_or(self.meter.assumed_output)
    }

    fn rates(&self, unit: Unit) -> Result<Rates, Error> {
        let pricing = &self.client.0.core.pricing;
        let rates = match unit {
            Unit::Tokens => Rates::TOKENS,
            Unit::UsdMicrocents => pricing
                .rates(&self.model, self.input(), self.bound.caches_long, self.at)
                .ok_or_else(|| unpriced(&self.model.name))?,
            _ => {
                return Err(Error::invalid(format!(
                    "the meter counts dollars or tokens, not {unit}"
                )));
            }
        };
        let unsigned = (self.is_signed && self.bound.output_limit.is_none())
            .then_some("a signature and no output limit");
        match self.bound.unbounded.or(unsigned).filter(|_| self.meter.is_hard && !rates.is_free()) {
            Some(cause) => Err(cannot_be_bounded(cause)),
            None => Ok(rates),
        }
    }

    fn cost(&self, rates: Rates, output: u64) -> u64 {
        rates.cost(self.input(), output.saturating_mul(self.bound.replies))
    }

    /// The output limit that `left` pays for, unless that is too low to be of use.
    fn lowered(&self, rates: Rates, left: u64) -> Option<u64> {
        let (wanted, thinks) = (self.wanted_output(), at(&self.body, &THINKING).is_number());
        let least = if self.is_signed {
            wanted
        } else if thinks {
            LEAST_THINKING_TOKENS + 1
        } else {
            LEAST_OUTPUT_TOKENS
        };
        let most = rates.output_within(self.input(), left) / self.bound.replies.max(1);
        Some(most.min(wanted))
            .filter(|&limit| limit >= least.min(wanted) && self.cost(rates, limit) <= left)
    }

    /// The call that the request would be, but for its estimate.
    fn spec(&self) -> Spec {
        let mut spec = self
            .around
            .metering
            .as_ref()
            .map_or_else(|| Spec::metered(self.meter.unit), |it| it.spec.clone());
        let request = &mut spec.0.request;
        if let (None, Some(call)) = (&self.around.metering, &self.around.call) {
            request.subject = call.subject().clone();
        }
        request.idempotency_key = unique();
        if request.action.kind.is_empty() {
            request.action.kind =
                if self.api.is_embedding() { "llm.embedding" } else { "llm.completion" }.into();
        }
        if request.action.name.is_empty() {
            let name = &self.model.name;
            request.action.name.push_str(if limits::is_blank(name) { "unknown" } else { name });
            limits::shorten(&mut request.action.name, limits::NAME_CHARS);
        }
        spec
    }

    /// The least that any of the call's budgets has left.
    async fn left_in_budgets(&self, spec: &Spec) -> Option<u64> {
        let ReservationCreateRequest { mut subject, action, estimate, .. } = spec.0.request.clone();
        subject.fill_from(&self.client.0.defaults);
        let nothing = ReservationCreateRequest::new(subject, action, Amount::new(estimate.unit, 0));
        let answer = self
            .client
            .api()
            .create_reservation(&ReservationCreateRequest { dry_run: true, ..nothing })
            .await;
        answer
            .ok()?
            .balances
            .iter()
            .map(|balance| balance.remaining.amount.try_into().unwrap_or(0))
            .min()
    }

    fn left_in_run(&self, unit: Unit) -> Option<u64> {
        let left = self.around.run_of(&*self.client.0)?.left();
        if unit == Unit::Tokens { left.tokens } else { left.cost.map(Usd::microcents) }
    }

    /// Gives the hold, and the output limit that it is for if that is to be written.
    async fn hold(&self) -> Result<(Hold, Option<u64>), Error> {
        let mut spec = self.spec();
        let ask = |spec| begin(spec, self.client.clone().into_host(), self.around.clone());
        let unit = spec.0.request.estimate.unit;
        let rates = match self.rates(unit) {
            Ok(rates) => rates,
            // A shadow call runs anyway, and any other is reported as refused.
            Err(problem) => {
                spec.0.problem = Some(problem);
                return Ok((ask(spec).await?, None));
            }
        };
        let in_shadow = spec.0.shadow || self.client.0.core.engine.mode == Mode::Shadow;
        let sized = |mut spec: Spec, output, leniency| {
            let draft = &mut spec.0;
            (draft.request.estimate.amount, draft.leniency) = (self.cost(rates, output), leniency);
            spec
        };
        let mut output = self.wanted_output();
        if rates.is_free() || !self.meter.is_hard || in_shadow {
            let leniency = if rates.is_free() { Leniency::Free } else { Leniency::None };
            return Ok((ask(sized(spec, output, leniency)).await?, None));
        }
        output =
            self.left_in_run(unit).and_then(|left| self.lowered(rates, left)).unwrap_or(output);
        for _ in 0..MOST_TRIES {
            match ask(sized(self.spec(), output, Leniency::Tentative)).await {
                Err(error) if error.kind() == ErrorKind::BudgetExceeded => {}
                held => return Ok((held?, Some(output))),
            }
            match self.left_in_budgets(&spec).await.and_then(|left| self.lowered(rates, left)) {
                Some(lower) => output = output.min(lower),
                None => break,
            }
        }
        Ok((ask(sized(spec, output, Leniency::None)).await?, Some(output)))
    }

    /// Inside a call that has an estimate, a hard limit keeps to what is left of that.
    fn share(&self, call: &Call) -> Result<(Payee, Option<u64>), Error> {
        let (estimate, in_shadow) = (call.held(), call.request().is_shadow);
        let rates = match self.rates(estimate.unit) {
            Err(_) if in_shadow => return Ok((Payee::Recorded(call.clone(), 0), None)),
            rates => rates?,
        };
        let left = estimate.amount.saturating_sub(call.spend().map_or(0, |spent| spent.amount));
        let limit = (self.meter.is_hard && !in_shadow && !rates.is_free()).then(|| {
            self.lowered(rates, left).ok_or_else(|| {
                let left = Amount::new(estimate.unit, left);
                let message = format!(
                    "the request does not fit the {left} left of the estimate of `{}`",
                    call.action().name
                );
                Error::new(ErrorKind::BudgetExceeded, message)
            })
        });
        let limit = limit.transpose()?;
        Ok((
            Payee::Recorded(call.clone(), self.cost(rates, limit.unwrap_or(self.wanted_output()))),
            limit,
        ))
    }

    /// The members to set in the request.
    fn changes(&self, limit: Option<u64>) -> Vec<(&'static [&'static str], String)> {
        let (mut changes, body, places) = (Vec::new(), &self.body, self.api.limits());
        let seller = if let Seller::Known(id) = &self.model.seller { id.as_str() } else { "" };
        // Mistral always gives the usage, and refuses members that it does not know.
        if self.api == ModelApi::Chat
            && body["stream"] == true
            && body["stream_options"]["include_usage"] != true
            && seller != "mistral"
        {
            changes.push((&["stream_options", "include_usage"][..], "true".to_owned()));
        }
        let Some(limit) =
            limit.filter(|&limit| self.bound.output_limit.is_none_or(|own| limit < own))
        else {
            return changes;
        };
        let mut used: Vec<_> =
            places.iter().copied().filter(|place| !at(body, place).is_null()).collect();
        if used.is_empty() {
            // OpenAI's reasoning models take only its newer name, which few other hosts know.
            let is_openai = matches!(seller, "openai" | "azure")
                || ["gpt-5", "o1", "o3", "o4"].iter().any(|it| self.model.name.starts_with(it));
            let is_snake_case = body["generation_config"].is_object();
            used.extend(
                places
                    .get(if self.api == ModelApi::Chat {
                        is_openai.into()
                    } else {
                        2 * usize::from(is_snake_case)
                    })
                    .or(places.first()),
            );
        }
        changes.extend(used.into_iter().map(|place| (place, limit.to_string())));
        if at(body, &THINKING).as_u64().is_some_and(|thinking| thinking >= limit) {
            changes.push((&THINKING, limit.saturating_sub(1).to_string()));
        }
        changes
    }

    pub(super) async fn admit(self, request: &mut Request) -> Result<Tab, Error> {
        let is_countable = |call: &&Call| {
            !call.has_ended() && matches!(call.estimate().unit, Unit::Tokens | Unit::UsdMicrocents)
        };
        let (payee, limit) =
            match (&self.around.metering, self.around.call.as_ref().filter(is_countable)) {
                (None, Some(call)) => self.share(call)?,
                _ => self.hold().await.map(|(hold, limit)| (Payee::Own(hold), limit))?,
            };
        let call = payee.call();
        let cap =
            call.caps().and_then(|caps| caps.max_tokens).filter(|_| !call.request().is_shadow);
        let changes = self.changes(limit.into_iter().chain(cap).min());
        if !self.is_signed && self.body.is_object() {
            for (place, value) in changes {
                let edited = edit::set(
                    request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default(),
                    place,
                    &value,
                );
                *request.body_mut() = Some(edited.into());
                request.headers_mut().remove(CONTENT_LENGTH);
            }
        }
        let Self { client, model, at, api, body, .. } = self;
        let asked_for_a_stream = body["stream"] == true && api != ModelApi::Ollama;
        Ok(Tab { payee: Some(payee), client, model, at, api, asked_for_a_stream, reader: None })
    }
}
