//! Inspects a message's headers, and removes those that a proxy must not forward.

use hyper::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, ORIGIN, TRANSFER_ENCODING, UPGRADE,
};
use hyper::header::{HeaderMap, HeaderName};
use hyper::http::request::Parts;

/// The hop-by-hop headers of RFC 9110, and those addressed to a proxy itself.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The items of a header whose value is a list.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let named: Vec<String> = items(headers, CONNECTION).map(str::to_owned).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// A page cannot stop a browser from sending these headers. `Sec-Fetch-Mode` is not checked,
/// because Node's `fetch` sends it too.
pub(super) fn is_from_a_web_page(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site")
}

/// Java's HTTP client offers `h2c` with any plain request, and expects an ordinary reply.
pub(super) fn asks_for_upgrade(headers: &HeaderMap) -> bool {
    items(headers, UPGRADE).any(|protocol| !protocol.eq_ignore_ascii_case("h2c"))
}

/// Whether a signature covers the host or path: AWS's, a scheme like it, or an HTTP signature.
pub(super) fn is_signed(request: &Parts) -> bool {
    let signs = |item: &str| {
        item.starts_with("AWS4-")
            || item.starts_with("Signature ")
            || item.contains("SignedHeaders=")
    };
    items(&request.headers, AUTHORIZATION).any(signs)
        || request.headers.contains_key("signature-input")
        || request.uri.query().is_some_and(|query| query.contains("X-Amz-Signature="))
}
