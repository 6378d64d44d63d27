//! Recovers the meter's refusal from the error that a library wrapped it in.
//!
//! Some libraries keep only an error's text, so the text of a refusal ends with all that is needed
//! to rebuild it: `KIND (FACTS) {DETAILS}`. Both lists are URL-encoded, which no quoting changes.

use std::error::Error as StdError;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, ErrorKind};
use crate::protocol::ReplyInfo;
use crate::time::millis;

const MARK: &str = "the meter did not send the request: ";

/// The parts of an error other than its kind and details.
#[derive(Default, Deserialize, Serialize)]
struct Facts {
    busy: Option<bool>,
    retry_after_ms: Option<u64>,
    code: Option<String>,
    status: Option<u16>,
    request_id: Option<String>,
    trace_id: Option<String>,
}

/// Omits a string's quotes, unless it would then parse as another JSON value.
fn detail_to_text(value: &Value) -> String {
    match value {
        Value::String(text) if text.parse::<Value>().is_err() => text.clone(),
        _ => value.to_string(),
    }
}

pub(super) fn mark(refusal: Error) -> Error {
    let facts = Facts {
        busy: refusal.is_busy().then_some(true),
        retry_after_ms: refusal.retry_after().map(millis),
        code: refusal.code().filter(|&code| Some(code) != refusal.kind().code()).map(str::to_owned),
        status: refusal.info().status,
        request_id: refusal.request_id().map(str::to_owned),
        trace_id: refusal.trace_id().map(str::to_owned),
    };
    let details: Vec<_> =
        refusal.details().iter().map(|(key, value)| (key, detail_to_text(value))).collect();
    let mut note = format!("{MARK}{:?}", refusal.kind());
    for (open, list, close) in [
        (" (", serde_urlencoded::to_string(facts), ")"),
        (" {", serde_urlencoded::to_string(details), "}"),
    ] {
        if let Some(list) = list.ok().filter(|list| !list.is_empty()) {
            note.extend([open, &list, close]);
        }
    }
    refusal.with_note(&note)
}

/// Splits `text` into its leading list, which may be absent, and the rest.
fn split_list<'a>(text: &'a str, open: &str, close: char) -> (&'a str, &'a str) {
    text.strip_prefix(open).and_then(|rest| rest.split_once(close)).unwrap_or(("", text))
}

fn from_text(text: &str) -> Option<Error> {
    let marked = text.rsplit_once(MARK)?.1;
    let rest = marked.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let kind = ErrorKind::named(&marked[..marked.len() - rest.len()])?;
    let (facts, rest) = split_list(rest, " (", ')');
    let (details, _) = split_list(rest, " {", '}');

    let Facts { busy, retry_after_ms, code, status, request_id, trace_id } =
        serde_urlencoded::from_str(facts).unwrap_or_default();
    let retry_after = retry_after_ms.map(Duration::from_millis);
    let info = ReplyInfo { status, request_id, trace_id, retry_after, ..ReplyInfo::default() };
    let mut refusal = Error::new(kind, text).with_info(info).with_code(code);
    if busy == Some(true) {
        refusal = refusal.into_busy();
    }
    for (key, text) in
        serde_urlencoded::from_str::<Vec<(String, String)>>(details).unwrap_or_default()
    {
        refusal = refusal.with_detail(&key, text.parse().unwrap_or(Value::String(text)));
    }
    Some(refusal)
}

pub(super) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Returns the meter's refusal, if that is what caused a library's `error`.
///
/// A `metered` function does this automatically. Even if the library kept only the error's text,
/// the refusal has its kind, code, `is_busy`, `retry_after` and details.
#[must_use]
pub fn refusal(error: &(dyn StdError + 'static)) -> Option<Error> {
    let whole = causes(error).find_map(|cause| match cause.downcast_ref() {
        Some(reqwest_middleware::Error::Middleware(inner)) => inner.downcast_ref::<Error>(),
        _ => cause.downcast_ref(),
    });
    whole.cloned().or_else(|| causes(error).find_map(|cause| from_text(&cause.to_string())))
}
