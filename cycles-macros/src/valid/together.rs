//! Checks the options against each other and against the function.

use proc_macro2::TokenStream;
use syn::Lit;

use super::names;
use super::returned::{self, Wanted};
use crate::attr::{Entry, Given};
use crate::errors::Errors;
use crate::function::Function;
use crate::options::{Options, Stream, Unit};
use crate::tokens::literal;

/// Pairs of mutually exclusive options, and the advice for each pair.
const EXCLUSIVE: [(&str, &str, &str); 10] = [
    ("ttl", "ttl_ms", "they set the same thing, so keep one"),
    ("grace_period", "grace_period_ms", "they set the same thing, so keep one"),
    (
        "dry_run",
        "shadow",
        "a dry run never runs the body and a shadow call always does, so keep one",
    ),
    ("stream", "actual", "give the running total with `stream = |item| ..`"),
    ("stream", "metrics", "call `current()` and `set_metrics` while the stream is polled"),
    ("metered", "estimate", "the meter holds a bound for each model request, so keep one"),
    ("metered", "actual", "the meter charges what each model request cost, so remove `actual`"),
    ("metered", "metrics", "the meter reads each request's tokens and model, so remove `metrics`"),
    ("metered", "dry_run", "there is nothing to ask until the body makes a request; use `shadow`"),
    (
        "metered",
        "use_estimate_if_actual_not_provided",
        "a reply with no usage is charged its hold, so remove that option",
    ),
];

fn is_false(entry: &Entry) -> bool {
    matches!(&entry.value, Given::Expr(expr) if matches!(literal(expr), Some(Lit::Bool(b)) if !b.value))
}

fn check_metered(entries: &[Entry], options: &Options, errors: &mut Errors) {
    let given = |name: &str| entries.iter().find(|entry| entry.name == name).map(|it| &it.value);
    if let Some(Stream::Totals(_)) = options.stream {
        errors.at(given("stream"), "the meter reads what each request cost; write a bare `stream`");
    }
    if let Some(Unit::Named("Credits" | "RiskPoints")) = options.unit {
        errors.at(
            given("unit"),
            "the meter counts dollars or tokens; write `unit = \"tokens\"`, or leave it out",
        );
    }
}

pub(super) fn check(
    entries: &[Entry],
    options: &Options,
    function: &Function,
    errors: &mut Errors,
) {
    let find = |name: &str| entries.iter().position(|entry| entry.name == name && !is_false(entry));
    // A misspelled option is one mistake, so it is not also reported as missing.
    let meant = |name: &str| {
        entries.iter().any(|entry| names::nearest(&entry.name.to_string()) == Some(name))
    };

    let is_metered =
        meant("metered") && !entries.iter().any(|it| it.name == "metered" && is_false(it));
    if is_metered {
        check_metered(entries, options, errors);
    } else if !meant("estimate") {
        let message = "`#[cycles]` needs an estimate to reserve, as in `estimate = 500` or `estimate = \"$0.02\"`";
        errors.at(TokenStream::new(), message);
    }
    for (one, other, advice) in EXCLUSIVE {
        if let Some((a, b)) = find(one).zip(find(other)) {
            errors
                .at(&entries[a.max(b)].name, format!("`{one}` cannot go with `{other}`; {advice}"));
        }
    }
    let strict =
        entries.iter().find(|e| e.name == "use_estimate_if_actual_not_provided" && is_false(e));
    if let Some(strict) = strict.filter(|_| !meant("actual") && !meant("stream")) {
        errors.at(
            &strict.name,
            "with this off the call needs its real cost; add `actual = |value| ..`",
        );
    }
    if let (Some(dollars), Some(Unit::Named(unit))) = (&options.dollars, &options.unit)
        && *unit != "UsdMicrocents"
    {
        errors.at(
            dollars,
            "this is in dollars and `unit` is not; write a plain count, or remove `unit`",
        );
    }
    let has_copies = options.fallback.as_ref().is_some_and(|it| it.capture.is_some());
    if let Some(at) =
        find("fallback").filter(|_| has_copies && !options.has_late_fallback(function))
    {
        errors.at(
            &entries[at].value,
            "`fallback` runs instead of the body, so it needs no copies; move these statements into the closure",
        );
    }
    let wanted =
        Wanted { stream: meant("stream"), metered: is_metered, fallback: meant("fallback") };
    returned::check(function, options, wanted, errors);
}
