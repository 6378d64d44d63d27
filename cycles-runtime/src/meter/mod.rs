//! Applies budgets to every model request that an HTTP client makes, without manual estimates.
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
//! Before sending a request, the meter holds (reserves) an upper bound on its cost, and refuses the
//! request if that does not fit the budget. As the reply is read, the meter charges the exact cost,
//! or an estimate if the reply is stopped early. If your users should be able to spend their whole
//! budget, use [`Meter::soft_limit`].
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
mod requested_model;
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
/// The version of the crate that the meter is built for. It re-exports the matching `reqwest`.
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
/// About 95% of recorded replies are at most this long.
const LIKELY_OUTPUT_TOKENS: u64 = 512;

/// A [`reqwest_middleware::Middleware`], and a tower [`Layer`](tower_layer::Layer) for services
/// that take a [`reqwest::Request`]. Put it inside any retry layer, so that each attempt is
/// metered.
///
/// When the meter refuses a request, the middleware's or the service's error contains an
/// [`Error`](crate::Error). Use [`refusal()`] to extract it.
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

/// Determines what is held for a request, and what happens when little budget remains.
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
    /// Creates a meter that changes a request only to ask a stream for its usage and to apply a
    /// budget's `caps.max_tokens`.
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

    /// Makes limits strict. The meter writes an output limit into each request, lowered to what the
    /// budgets and the run have left, and refuses a request whose cost it cannot bound.
    pub fn hard_limit(self) -> Self {
        Self { mode: Mode::HardLimit, ..self }
    }

    /// Lets users spend a budget completely, as a product with plans needs. The meter holds a
    /// request's likely cost, or the remaining budget if that is less, and admits the request as
    /// long as its input fits. It never changes an output limit, so a budget can be exceeded by
    /// what running requests spend above their holds.
    ///
    /// A request that is blocked only by other requests' holds waits for up to 30 seconds, unless a
    /// [`wait`](Self::wait) is set.
    pub fn soft_limit(self) -> Self {
        Self { mode: Mode::SoftLimit, ..self }
    }

    /// Reads a dropped reply to its end in the background, for up to `time_limit`, and charges its
    /// exact cost. Use it with a provider that bills the whole reply after a disconnect. At any
    /// other provider, it makes the model generate output that nobody reads.
    ///
    /// By default the meter does this for up to five minutes, and only at providers that say they
    /// keep generating after a disconnect. `Duration::ZERO` turns it off for those too.
    pub fn finish_dropped_replies(self, time_limit: Duration) -> Self {
        Self { time_to_finish: Some(time_limit), ..self }
    }

    /// Sets how long a request that [is busy](crate::Error::is_busy) waits for budget to become
    /// available. A `wait` on the request's function takes precedence. With a wait, a hard limit
    /// waits for other requests' holds instead of shortening the reply.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }

    /// Sets how many output tokens to hold for a request that has no output limit. The default is
    /// 4,096. With a [`hard_limit`](Self::hard_limit), this becomes the request's limit. A
    /// [`soft_limit`](Self::soft_limit) holds 512 by default, even if the request's limit is
    /// higher.
    pub fn assume_output_tokens(self, tokens: u64) -> Self {
        Self { assumed_output: Some(tokens.max(1)), ..self }
    }

    /// Sets how many extra input tokens to hold for a request that uses input outside its body,
    /// such as stored context, media by URL or a server-side tool. The default is 20,000, or 2,000
    /// under a [`soft_limit`](Self::soft_limit).
    pub fn assume_input_tokens(self, tokens: u64) -> Self {
        Self { assumed_input: Some(tokens), ..self }
    }

    /// Counts the requests made outside any function in tokens, instead of dollars.
    pub fn in_tokens(self) -> Self {
        Self { unit: Unit::Tokens, ..self }
    }

    /// Binds every request to the function, call, run and client that are current when `bind` is
    /// called, whichever task makes the request. Use it with libraries that spawn their own tasks.
    pub fn bind(self) -> Self {
        Self { caller: Some(Context::current()), ..self }
    }

    /// Meters requests to `url` as `route` specifies, overriding the meter's built-in handling.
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
    /// `url` is a host, a path or both, and `*` in either matches any text. An omitted host, path
    /// or port matches anything. The scheme and the query are ignored. If several routes match, the
    /// one that was added first applies.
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
