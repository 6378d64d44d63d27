//! Budgets every model request that an HTTP client makes, with no estimate to write.
//!
//! ```no_run
//! use cycles_runtime::cycles;
//! use cycles_runtime::meter::Meter;
//! use cycles_runtime::meter::reqwest_middleware::{ClientBuilder, ClientWithMiddleware, reqwest};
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
//! As the reply is read, it charges the exact cost, or an estimate if the reply is stopped. A product
//! whose users should get all of their budget wants [`Meter::soft_limit`].
//!
//! | A model request made | Is |
//! |---|---|
//! | inside `#[cycles(metered)]`, or a stream that it returns | a guarded call of its own, with that function's subject, tags, metadata and policies |
//! | inside a call that has an `estimate` in dollars or tokens | that call's recorded spend |
//! | anywhere else | a guarded call with the scope's or client's subject |

mod adapters;
mod added_usage;
mod admit;
mod advice;
mod api;
mod asked;
mod bill;
mod body;
mod charge;
mod dropped;
mod estimate;
mod form;
mod hosts;
mod json;
mod model_price;
mod models;
mod prepare;
#[cfg(feature = "proxy")]
mod proxy;
mod quote;
mod read;
mod redirect;
mod refusal;
mod reply;
mod request;
mod route;
mod send;
mod target;
mod traffic;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use adapters::MeterService;
pub use model_price::ModelPrice;
#[cfg(feature = "cli")]
pub(crate) use model_price::find_card;
#[cfg(feature = "proxy")]
pub use proxy::Proxy;
#[cfg(feature = "cli")]
pub(crate) use proxy::stop_listening;
pub use refusal::refusal;
/// The version that the meter is written for, which in turn re-exports its `reqwest`.
pub use reqwest_middleware;
pub use route::Route;
#[cfg(feature = "cli")]
pub(crate) use watch::Event;

use self::added_usage::AddedUsage;
use self::redirect::Redirects;
use self::route::UserRoute;
use self::watch::Watcher;
use crate::call::context::Context;
use crate::protocol::Unit;

const ASSUMED_INPUT_TOKENS: u64 = 20_000;
const ASSUMED_OUTPUT_TOKENS: u64 = 4_096;
/// About 95% of recorded replies are no longer.
const LIKELY_OUTPUT_TOKENS: u64 = 512;

/// A [`reqwest_middleware::Middleware`], and a tower [`Layer`](tower_layer::Layer) for services that
/// take a [`reqwest::Request`]. Put it inside any retries, so that each try is metered.
///
/// A refusal is an [`Error`](crate::Error) in the middleware's or the service's error; see [`refusal()`].
#[derive(Clone)]
#[must_use]
pub struct Meter {
    mode: Mode,
    wait: Option<Duration>,
    unit: Unit,
    assumed_input: Option<u64>,
    assumed_output: Option<u64>,
    time_to_finish: Option<Duration>,
    caller: Option<Context>,
    routes: Arc<Vec<UserRoute>>,
    redirects: Redirects,
    added_usage: AddedUsage,
    watcher: Watcher,
}

/// What is held for a request, and what becomes of one when little is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    HardLimit,
    SoftLimit,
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
            mode: Mode::Plain,
            wait: None,
            unit: Unit::UsdMicrocents,
            assumed_input: None,
            assumed_output: None,
            time_to_finish: None,
            caller: None,
            routes: Arc::default(),
            redirects: Redirects::default(),
            added_usage: AddedUsage::Shown,
            watcher: Watcher::default(),
        }
    }

    /// Makes the ceiling absolute. It writes the output limit into each request, lowered to what
    /// the budgets and the run have left, and refuses a request whose cost it cannot bound.
    pub fn hard_limit(self) -> Self {
        Self { mode: Mode::HardLimit, ..self }
    }

    /// Lets a budget be used to its end, as a product with plans needs. It holds a request's likely
    /// cost, and at most what is left, and admits it while its input fits. It never changes an output
    /// limit, so a budget can be passed by what running requests spend above their holds.
    ///
    /// A busy request waits 30 seconds, unless a [`wait`](Self::wait) is set.
    pub fn soft_limit(self) -> Self {
        Self { mode: Mode::SoftLimit, ..self }
    }

    /// Reads a dropped reply to its end in the background, for up to `time_limit`, and charges its
    /// exact cost. It is for a provider that bills the whole reply after a disconnect. At any other,
    /// it has the model write a rest that nobody reads.
    ///
    /// By default that is done, for five minutes, only where the provider says that it goes on.
    /// `Duration::ZERO` turns it off there too.
    pub fn finish_dropped_replies(self, time_limit: Duration) -> Self {
        Self { time_to_finish: Some(time_limit), ..self }
    }

    /// Sets how long a request that [is busy](crate::Error::is_busy) waits for room, unless its
    /// function has a `wait`. A hard limit then waits rather than shorten a reply for others' holds.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }

    /// Sets the output to hold for a request that has no limit, 4,096 tokens by default. With a
    /// [`hard_limit`](Self::hard_limit), that becomes its limit. A
    /// [`soft_limit`](Self::soft_limit) holds 512 by default, also under a higher limit.
    pub fn assume_output_tokens(self, tokens: u64) -> Self {
        Self { assumed_output: Some(tokens.max(1)), ..self }
    }

    /// Sets the further input to hold for a request that brings in what it does not carry, such as
    /// stored context, media by URL or a server-side tool. It is 20,000 tokens by default, and 2,000
    /// under a [`soft_limit`](Self::soft_limit).
    pub fn assume_input_tokens(self, tokens: u64) -> Self {
        Self { assumed_input: Some(tokens), ..self }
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

    /// Meters the requests to `url` as `route` says, in place of anything that the meter knows of it.
    ///
    /// ```
    /// use cycles_runtime::meter::{Meter, Route};
    /// use cycles_runtime::{Usd, usd};
    ///
    /// let meter = Meter::new()
    ///     .route("gateway.internal/llm/ask", Route::OPENAI_CHAT)
    ///     .route("search.example/v1/*", Route::flat(usd!("$0.008")))
    ///     .route("scraper.example", Route::cost_from_reply(usd!("$0.05"), |headers, _body| {
    ///         Usd::from_dollars(headers.get("x-cost")?.to_str().ok()?.parse().ok()?)
    ///     }));
    /// ```
    ///
    /// `url` is a host, a path or both, and `*` in either stands for any text. A part that is left
    /// out matches anything, and so does a port. A scheme and a query are not compared. Of the
    /// routes that match, the first that was added counts.
    pub fn route(mut self, url: impl AsRef<str>, route: Route) -> Self {
        Arc::make_mut(&mut self.routes).push(UserRoute::new(url.as_ref(), route));
        self
    }

    fn caller(&self) -> Context {
        self.caller.clone().unwrap_or_else(Context::current)
    }

    fn is_hard(&self) -> bool {
        self.mode == Mode::HardLimit
    }

    fn is_soft(&self) -> bool {
        self.mode == Mode::SoftLimit
    }

    fn assumed_input(&self) -> u64 {
        self.assumed_input.unwrap_or(ASSUMED_INPUT_TOKENS)
    }

    fn likely_output(&self) -> u64 {
        self.assumed_output.unwrap_or(LIKELY_OUTPUT_TOKENS)
    }

    fn assumed_output(&self) -> u64 {
        self.assumed_output.unwrap_or(ASSUMED_OUTPUT_TOKENS)
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter")
            .field("mode", &self.mode)
            .field("unit", &self.unit)
            .finish_non_exhaustive()
    }
}
