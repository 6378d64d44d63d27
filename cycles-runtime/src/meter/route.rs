//! Routes that the user adds: a gateway's path, or a paid API that has no model.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use reqwest::header::HeaderMap;

use super::api::WireFormat;
use super::reply::{ReplyReader, ReplyState, Report};
use super::target::Target;
use crate::money::Usd;
use crate::wildcard::matches;

/// How much of a reply is kept for the closure of [`Route::cost_from_reply`].
const MAX_REPLY_BYTES: usize = 16 << 20;

type ReadCost = dyn Fn(&HeaderMap, &[u8]) -> Option<Usd> + Send + Sync;

/// Describes how to meter requests to a URL that the meter does not know. Pass it to
/// [`Meter::route`](super::Meter::route).
///
/// Each constant is a wire format: POST requests are held and charged as they are at that format's
/// usual path. The functions are for any other paid API. They count requests of any method, always
/// in dollars.
#[derive(Clone, Debug)]
pub struct Route(pub(super) Metering);

#[derive(Clone, Debug)]
pub(super) enum Metering {
    Format(&'static dyn WireFormat),
    Priced(RoutePrice),
}

#[derive(Clone)]
pub(super) struct RoutePrice {
    pub(super) hold: Usd,
    /// With `None`, the hold is the price.
    read_cost: Option<Arc<ReadCost>>,
}

impl Route {
    pub(super) const fn in_format(format: &'static dyn WireFormat) -> Self {
        Self(Metering::Format(format))
    }

    /// Charges `price` for each request that gets a successful status. At $0 the route is free, and
    /// its requests are sent even under a hard limit with an exhausted budget.
    #[must_use]
    pub fn flat(price: Usd) -> Self {
        Self(Metering::Priced(RoutePrice { hold: price, read_cost: None }))
    }

    /// Holds `hold`, and charges what `read` finds in the headers and the decompressed body of a
    /// successful reply.
    ///
    /// The hold is charged, as an estimate, if `read` returns `None` or panics, or if the body is
    /// cut off or larger than 16 MiB.
    pub fn cost_from_reply(
        hold: Usd,
        read: impl Fn(&HeaderMap, &[u8]) -> Option<Usd> + Send + Sync + 'static,
    ) -> Self {
        Self(Metering::Priced(RoutePrice { hold, read_cost: Some(Arc::new(read)) }))
    }
}

fn costing(cost: Usd) -> Report {
    Report { state: ReplyState::Finished, cost: Some(cost), ..Report::default() }
}

impl RoutePrice {
    pub(super) fn is_free(&self) -> bool {
        self.hold.microcents() == 0 && self.read_cost.is_none()
    }

    pub(super) fn reply_reader(&self) -> Box<dyn ReplyReader> {
        match &self.read_cost {
            None => Box::new(costing(self.hold)),
            Some(read_cost) => Box::new(CostReader {
                read_cost: Arc::clone(read_cost),
                headers: HeaderMap::new(),
                body: Vec::new(),
                length: 0,
                has_ended: false,
            }),
        }
    }
}

impl fmt::Debug for RoutePrice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutePrice").field("hold", &self.hold).finish_non_exhaustive()
    }
}

struct CostReader {
    read_cost: Arc<ReadCost>,
    headers: HeaderMap,
    body: Vec<u8>,
    /// The length of the whole body. `body` stops growing at the limit.
    length: usize,
    has_ended: bool,
}

impl ReplyReader for CostReader {
    fn begin(&mut self, headers: &HeaderMap) {
        self.headers.clone_from(headers);
    }

    fn feed(&mut self, bytes: &[u8]) {
        self.length = self.length.saturating_add(bytes.len());
        if self.length <= MAX_REPLY_BYTES {
            self.body.extend_from_slice(bytes);
        }
    }

    fn end(&mut self) {
        self.has_ended = true;
    }

    fn take_report(&mut self) -> Report {
        if !self.has_ended || self.length > MAX_REPLY_BYTES {
            return Report::default();
        }
        // A panic in the closure must not lose a reply that the caller has paid for.
        let read = catch_unwind(AssertUnwindSafe(|| (self.read_cost)(&self.headers, &self.body)));
        read.ok().flatten().map(costing).unwrap_or_default()
    }
}

/// A route, and the URLs that it matches.
#[derive(Clone, Debug)]
pub(super) struct UserRoute {
    host: String,
    port: Option<u16>,
    path: String,
    pub(super) route: Route,
}

impl UserRoute {
    pub(super) fn new(pattern: &str, route: Route) -> Self {
        let pattern = pattern.trim().split(['?', '#']).next().unwrap_or_default();
        let pattern = pattern.split_once("://").map_or(pattern, |(_, rest)| rest);
        let (authority, path) = pattern.split_at(pattern.find('/').unwrap_or(pattern.len()));
        let with_port =
            authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.map_or((authority, None), |(host, port)| (host, Some(port)));
        let host = if host.is_empty() && !path.is_empty() { "*" } else { host };
        let path =
            percent_encoding::percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy();
        let path = if path.is_empty() { "*" } else { &path };
        Self { host: host.to_ascii_lowercase(), port, path: path.to_owned(), route }
    }

    pub(super) fn covers(&self, target: &Target<'_>) -> bool {
        matches(&self.host, target.host_name())
            && self.port.is_none_or(|port| Some(port) == target.url.port_or_known_default())
            && matches(&self.path, &target.path)
    }
}
