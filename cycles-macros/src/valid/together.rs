//! Checks the options against each other and against the function.

use proc_macro2::TokenStream;
use syn::{GenericArgument, Lit, Path, PathArguments, Type, TypeParamBound};

use super::names;
use crate::attr::{Entry, Given};
use crate::errors::Errors;
use crate::function::Function;
use crate::options::{Options, Stream, Unit};
use crate::tokens::literal;

/// Options that exclude each other, and what to do about it.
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

/// The type inside any `Result`, `Pin` and `Box`.
fn value_of(output: &Type) -> &Type {
    let inner = match output {
        Type::Group(inner) => Some(&*inner.elem),
        Type::Paren(inner) => Some(&*inner.elem),
        Type::Path(path) => path.path.segments.last().and_then(|last| {
            let name = last.ident.to_string();
            let wraps = name.ends_with("Result") || name == "Pin" || name == "Box";
            let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
            match arguments.args.first()? {
                GenericArgument::Type(inner) if wraps => Some(inner),
                _ => None,
            }
        }),
        _ => None,
    };
    inner.map_or(output, value_of)
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

fn has_bound(value: &Type, traits: &[&str]) -> bool {
    let bounds = match value {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        _ => return false,
    };
    bounds.iter().any(|bound| matches!(bound, TypeParamBound::Trait(it) if traits.contains(&&*last_name(&it.path))))
}

fn is_future(output: &Type) -> bool {
    let is_named =
        |it: &Type, end| matches!(it, Type::Path(it) if last_name(&it.path).ends_with(end));
    let value = value_of(output);
    !is_named(output, "Result")
        && (is_named(value, "BoxFuture") || has_bound(value, &["Future", "IntoFuture"]))
}

/// Gives `None` where the words do not tell, as with an alias.
fn is_stream(value: &Type) -> Option<bool> {
    const STREAMS: [&str; 3] = ["Stream", "TryStream", "FusedStream"];
    const OTHERS: [&str; 11] =
        ["String", "Vec", "Option", "bool", "u8", "u16", "u32", "u64", "usize", "i32", "i64"];
    match value {
        Type::Path(path) if last_name(&path.path).ends_with("BoxStream") => Some(true),
        Type::Path(path) => OTHERS.contains(&&*last_name(&path.path)).then_some(false),
        Type::Tuple(_) | Type::Array(_) => Some(false),
        _ => has_bound(value, &STREAMS).then_some(true),
    }
}

/// What is wrong with a plain function whose work would be done after it has returned.
fn too_lazy(function: &Function, has_stream: bool) -> Option<String> {
    let problem = match &function.output {
        _ if !function.is_plain() => return None,
        Some(output) if is_future(output) => "this would be charged before its future runs",
        _ if has_stream => "only an `async fn` can guard a stream",
        _ => return None,
    };
    Some(format!("{problem}; write `async fn {}`", function.signature.ident))
}

pub(super) fn returns_stream(function: &Function) -> bool {
    function.output.as_ref().and_then(|output| is_stream(value_of(output))) == Some(true)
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
    // A misspelt option is one mistake, so it is not also missing.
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
    let has_stream = !is_metered && (meant("stream") || returns_stream(function));
    if let Some(message) = too_lazy(function, has_stream) {
        return errors.at(function.signature.fn_token, message);
    }
    let Some(output) = &function.output else { return };
    let message = match (meant("stream"), is_stream(value_of(output))) {
        (_, Some(true)) if is_metered => return,
        (true, _) if matches!(output, Type::ImplTrait(_)) => {
            "a refusal has no way out of this; return `Result<impl Stream<..>, E>`"
        }
        (true, Some(false)) => {
            "this is not a stream; remove `stream`, and give its cost with `actual`"
        }
        (false, Some(true)) => {
            "this would be charged before its first item; add `stream = |item| ..` giving the \
             total so far, or a bare `stream` if the body records its spend"
        }
        _ => return,
    };
    errors.at(value_of(output), message);
}
