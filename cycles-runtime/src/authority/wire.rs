//! Encodes requests and decodes responses for HTTP, with no I/O.

use std::borrow::Cow;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::{Answer, Request, Response};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Reply, ReplyInfo, Unit};
use crate::text::excerpt;

pub(crate) const API_KEY: HeaderName = HeaderName::from_static("x-cycles-api-key");
pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("x-idempotency-key");
pub(crate) const TRACE_ID: HeaderName = HeaderName::from_static("x-cycles-trace-id");
#[cfg(feature = "testing")]
pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// A request, encoded for HTTP.
#[derive(Debug)]
pub(crate) struct Encoded {
    /// The path and query, which are appended to the base URL.
    pub(crate) target: String,
    /// JSON for a POST; a GET has none.
    pub(crate) body: Option<Vec<u8>>,
    pub(crate) idempotency_key: Option<String>,
}

fn segment(id: &str) -> Result<Cow<'_, str>, Error> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    // URL parsers and proxies normalize these segments, however they are encoded.
    if matches!(id, "" | "." | "..") {
        return Err(Error::invalid(format!("the id {id:?} cannot be part of a URL")));
    }
    Ok(utf8_percent_encode(id, RESERVED).into())
}

fn post(target: String, body: &impl Serialize, key: Option<String>) -> Result<Encoded, Error> {
    let mut json = Vec::with_capacity(256);
    serde_json::to_writer(&mut json, body).map_err(|cause| Error::invalid(cause.to_string()))?;
    Ok(Encoded { target, body: Some(json), idempotency_key: key })
}

fn get(path: &str, query: &impl Serialize) -> Result<Encoded, Error> {
    let query =
        serde_urlencoded::to_string(query).map_err(|cause| Error::invalid(cause.to_string()))?;
    let target = if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") };
    Ok(Encoded { target, body: None, idempotency_key: None })
}

pub(crate) fn encode(request: &Request) -> Result<Encoded, Error> {
    let on = |id: &str, verb: &str| Ok(["/v1/reservations/", &segment(id)?, verb].concat());
    let key = |key: &String| Some(key.clone());
    match request {
        Request::Decide(body) => post("/v1/decide".into(), body, key(&body.idempotency_key)),
        Request::Reserve(body) => post("/v1/reservations".into(), body, key(&body.idempotency_key)),
        Request::Commit(id, body) => {
            post(on(id, "/commit")?, body, body.key(|b| &b.idempotency_key))
        }
        Request::Release(id, body) => post(on(id, "/release")?, body, key(&body.idempotency_key)),
        Request::Extend(id, body) => post(on(id, "/extend")?, body, key(&body.idempotency_key)),
        Request::Event(body) => post("/v1/events".into(), body, body.key(|b| &b.idempotency_key)),
        Request::Get(id) => get(&on(id, "")?, &()),
        Request::List(query) => get("/v1/reservations", query),
        Request::Balances(query) => get("/v1/balances", query),
        Request::Evidence(id) => get(&format!("/v1/evidence/{}", segment(id)?), &()),
        Request::Jwks => get("/v1/.well-known/cycles-jwks.json", &()),
    }
}

pub(crate) fn success_status(request: &Request) -> u16 {
    if matches!(request, Request::Event(_)) { 201 } else { 200 }
}

pub(crate) fn reply_info(status: u16, headers: &HeaderMap) -> ReplyInfo {
    let mut info = ReplyInfo { status: Some(status), ..ReplyInfo::default() };
    for (name, value) in headers {
        let text = || value.to_str().ok().map(|text| text.trim().to_owned());
        // Only digits are accepted. A number that overflows a u64 means a very long wait, and is
        // not malformed.
        let number = || {
            let digits = text().filter(|t| !t.is_empty() && t.bytes().all(|b| b.is_ascii_digit()));
            digits.map(|digits| digits.parse().unwrap_or(u64::MAX))
        };
        match name.as_str() {
            "x-request-id" => info.request_id = text(),
            "x-cycles-trace-id" => info.trace_id = text(),
            "x-cycles-tenant" => info.tenant = text(),
            "x-ratelimit-remaining" => info.rate_limit_remaining = number(),
            "x-ratelimit-reset" => info.rate_limit_reset = number(),
            "retry-after" => info.retry_after = number().map(Duration::from_secs),
            _ => {}
        }
    }
    info
}

/// Decodes a response. Success needs both the operation's own status code and a well-formed body.
pub(crate) fn decode(request: &Request, info: ReplyInfo, body: &[u8]) -> Answer {
    let status = info.status.unwrap_or_default();
    let mut unreadable = None;
    let problem = match status {
        _ if status == success_status(request) => match success(request, body) {
            Ok(body) => return Ok(Reply { body, info }),
            Err(cause) => {
                format!("a body that does not follow the protocol ({})", unreadable.insert(cause))
            }
        },
        200..300 => format!("success, where the protocol requires {}", success_status(request)),
        300..400 => "a redirect, which is not followed; set the base URL to its target".to_owned(),
        _ => match serde_json::from_slice(body) {
            Ok(body) => return Err(Error::from_response(body, info)),
            Err(_) => "no Cycles error code; check the base URL and any proxy".to_owned(),
        },
    };
    let kind = match status {
        401 => ErrorKind::Unauthorized,
        403 => ErrorKind::Forbidden,
        410 => ErrorKind::ReservationExpired,
        429 => ErrorKind::LimitExceeded,
        _ => ErrorKind::UnexpectedReply,
    };
    let start = excerpt(String::from_utf8_lossy(body).trim(), 120);
    let problem = excerpt(&problem, 200);
    let message = format!("the server answered HTTP {status} with {problem}. It sent: \"{start}\"");
    Err(unreadable.into_iter().fold(Error::new(kind, message).with_info(info), Error::with_source))
}

fn success(request: &Request, body: &[u8]) -> serde_json::Result<Response> {
    use serde::de::Error;
    use serde_json::from_slice;

    let response = match request {
        Request::Decide(_) => Response::Decide(from_slice(body)?),
        Request::Reserve(_) => Response::Reserve(from_slice(body)?),
        Request::Commit(..) => Response::Commit(from_slice(body)?),
        Request::Release(..) => Response::Release(from_slice(body)?),
        Request::Extend(..) => Response::Extend(from_slice(body)?),
        Request::Event(_) => Response::Event(from_slice(body)?),
        Request::Get(_) => Response::Get(from_slice(body)?),
        Request::List(_) => Response::List(from_slice(body)?),
        Request::Balances(_) => Response::Balances(from_slice(body)?),
        Request::Evidence(_) => Response::Evidence(from_slice(body)?),
        Request::Jwks => Response::Jwks(from_slice(body)?),
    };
    match &response {
        Response::Commit(commit) if commit.charged.unit == Unit::Unknown => {
            Err(Error::custom("`charged` is in an unknown unit"))
        }
        Response::Event(event) if event.event_id.is_empty() => {
            Err(Error::custom("`event_id` is empty"))
        }
        _ => Ok(response),
    }
}
