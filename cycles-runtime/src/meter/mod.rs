//! Budgets every model request that an HTTP client makes, with no estimate to write.
//!
//! ```no_run
//! use cycles_runtime::cycles;
//! use cycles_runtime::meter::Meter;
//! use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
//!
//! #[cycles(metered, dimensions = { "user": user })]
//! async fn ask(http: &ClientWithMiddleware, user: &str, body: String) -> Result<String, Box<dyn std::error::Error>> {
//!     Ok(http.post("https://api.openai.com/v1/responses").body(body).send().await?.text().await?)
//! }
//!
//! let http = ClientBuilder::new(reqwest::Client::new()).with(Meter::new()).build();
//! ```
//!
//! Before a request, the meter holds a bound of its cost, and does not send one that does not fit.
//! As the reply is read, it charges the exact cost.
//!
//! | A model request made | Is |
//! |---|---|
//! | inside `#[cycles(metered)]`, or a stream that it returns | a guarded call of its own, with that function's subject, tags, metadata and policies |
//! | inside a call that has an `estimate` in dollars or tokens | that call's recorded spend |
//! | anywhere else | a guarded call with the scope's or client's subject |

mod adapters;
mod admit;
mod bill;
mod edit;
mod endpoint;
mod reply;
mod request;
mod skim;
mod tab;

use std::error::Error as StdError;
use std::fmt;

use http_body_util::{BodyExt, Limited};
use hyper::header::CONTENT_TYPE;
use reqwest::{Method, Request, Response};
use serde_json::Value;

pub use adapters::MeterService;

use self::admit::{ModelRequest, cannot_be_bounded};
use self::endpoint::Endpoint;
use self::tab::Tab;
use crate::call::context::Context;
use crate::call::{End, Mode};
use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::protocol::Unit;

/// Of a request whose body is a stream, which has to be gathered to be read.
const MOST_GATHERED: usize = 128 << 20;
/// Comes before the kind in the text of each refusal, so that one can be found in another error's text.
const MARK: &str = "the meter did not send the request: ";

/// A [`reqwest_middleware::Middleware`], and a tower [`Layer`](tower_layer::Layer) for services that
/// take a [`reqwest::Request`]. Put it inside any retries, so that each try is metered.
///
/// A refusal is an [`Error`] in the middleware's or the service's error; see [`refusal`].
#[derive(Clone)]
#[must_use]
pub struct Meter {
    is_hard: bool,
    unit: Unit,
    assumed_input: u64,
    assumed_output: u64,
    caller: Option<Context>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new()
    }
}

impl Meter {
    /// A meter that changes nothing in a request, except to ask a stream for its usage and to
    /// apply a budget's `caps.max_tokens`.
    pub fn new() -> Self {
        Self {
            is_hard: false,
            unit: Unit::UsdMicrocents,
            assumed_input: 20_000,
            assumed_output: 4_096,
            caller: None,
        }
    }

    /// Makes the ceiling absolute. It writes the output limit into each request, lowered to what
    /// the budgets and the run have left, and refuses a request whose cost it cannot bound.
    pub fn hard_limit(self) -> Self {
        Self { is_hard: true, ..self }
    }

    /// Sets the output to hold for a request that has no limit, 4,096 tokens by default. With a
    /// [`hard_limit`](Self::hard_limit), that becomes its limit.
    pub fn assume_output_tokens(self, tokens: u64) -> Self {
        Self { assumed_output: tokens.max(1), ..self }
    }

    /// Sets the further input to hold for a request that brings in what it does not carry, such as
    /// stored context, media by URL or a server-side tool. It is 20,000 tokens by default.
    pub fn assume_input_tokens(self, tokens: u64) -> Self {
        Self { assumed_input: tokens, ..self }
    }

    /// Counts the requests made outside any function in tokens, instead of dollars.
    pub fn in_tokens(self) -> Self {
        Self { unit: Unit::Tokens, ..self }
    }

    /// Ties every request to the function, call, run and client that are around this line, on
    /// whatever task it is made. It is for libraries that spawn tasks of their own.
    pub fn bind(self) -> Self {
        Self { caller: Some(Context::current()), ..self }
    }

    /// Gives `None` for a request that is not metered.
    async fn open(&self, request: &mut Request, around: &Context) -> Result<Option<Tab>, Error> {
        let (host, path) = (request.url().host_str().unwrap_or_default(), request.url().path());
        let is_a_provider = || {
            // Google's hosts serve much else.
            let is_for_models = !host.ends_with("googleapis.com")
                || host.contains("aiplatform")
                || host.contains("language");
            is_for_models
                && Client::of(around)
                    .is_ok_and(|it| it.0.core.pricing.provider_at(host, path).is_some())
        };
        let (api, is_certain) = match Endpoint::at(path, is_a_provider) {
            Endpoint::Other => return Ok(None),
            Endpoint::Unmetered(part) => return self.pass_unmetered(part, around).map(|()| None),
            Endpoint::Model(api) => (api, true),
            Endpoint::Perhaps(api) => (api, is_a_provider()),
        };
        let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_likely =
            is_certain || (path.contains("/v1/") && kind.is_none_or(|kind| kind.contains("json")));
        if let Some(stream) =
            request.body_mut().take_if(|body| is_likely && body.as_bytes().is_none())
        {
            let gathered = Limited::new(stream, MOST_GATHERED).collect().await;
            let gathered = gathered
                .map_err(|cause| Error::invalid(format!("its body cannot be read: {cause}")))?;
            *request.body_mut() = Some(gathered.to_bytes().into());
        }
        let bytes = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let body: Value = serde_json::from_slice(bytes).unwrap_or_default();
        if !(is_certain || body["model"].is_string() || (is_likely && !body.is_object())) {
            return Ok(None);
        }
        let admission = ModelRequest::new(self, around, Client::of(around)?, api, request, body);
        admission.admit(request).await.map(Some)
    }

    fn pass_unmetered(&self, part: &str, around: &Context) -> Result<(), Error> {
        let client = Client::of(around)?;
        let engine = &client.0.core.engine;
        if self.is_hard && engine.mode == Mode::Enforce && around.call.is_none() {
            return Err(cannot_be_bounded(&format!(
                "the path {part}, outside a function that has an `estimate`"
            )));
        }
        engine.notice_once(part, || {
            format!("the meter cannot read what a request to {part} costs, so no budget counts it; guard it with `estimate` and `actual`")
        });
        Ok(())
    }

    /// The outer error is a refusal, and the inner one is that of `send`.
    async fn send<E, F>(
        &self,
        mut request: Request,
        send: impl FnOnce(Request) -> F,
        cause: impl FnOnce(&E) -> Option<&reqwest::Error>,
    ) -> Result<Result<Response, E>, Error>
    where
        F: Future<Output = Result<Response, E>>,
    {
        if request.method() != Method::POST {
            return Ok(send(request).await);
        }
        let around = self.caller.clone().unwrap_or_else(Context::current);
        let Some(opened) = self.open(&mut request, &around).await.transpose() else {
            return Ok(send(request).await);
        };
        around.metering.inspect(|metering| metering.answered(opened.as_ref().err()));
        let mut tab = opened.map_err(|error| {
            let note = format!("{MARK}{:?}", error.kind());
            error.with_note(&note)
        })?;
        let outcome = send(request).await;
        let is_free = match &outcome {
            Ok(response) => !response.status().is_success(),
            Err(error) => {
                cause(error).is_some_and(|cause| cause.is_connect() || cause.is_builder())
            }
        };
        if is_free {
            tab.waive().await;
            return Ok(outcome);
        }
        let Err(error) = outcome else { return Ok(outcome.map(|response| tab.follow(response))) };
        if let Some(settling) = tab.close(End::Error) {
            settling.await;
        }
        Ok(Err(error))
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter")
            .field("hard_limit", &self.is_hard)
            .field("unit", &self.unit)
            .finish_non_exhaustive()
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The meter's refusal, if that is what a library's `error` comes from.
///
/// A `metered` function does this by itself. Where the library kept only the text, the refusal has
/// only its kind and that text.
#[must_use]
pub fn refusal(error: &(dyn StdError + 'static)) -> Option<Error> {
    let whole = causes(error).find_map(|cause| match cause.downcast_ref() {
        Some(reqwest_middleware::Error::Middleware(inner)) => inner.downcast_ref::<Error>(),
        _ => cause.downcast_ref(),
    });
    whole.cloned().or_else(|| {
        causes(error).map(ToString::to_string).find_map(|text| {
            let name =
                text.rsplit_once(MARK)?.1.split(|c: char| !c.is_ascii_alphabetic()).next()?;
            Some(Error::new(ErrorKind::named(name)?, &text))
        })
    })
}
