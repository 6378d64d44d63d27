//! The names of the options, and the suggestions for an unknown name.

use proc_macro2::Ident;
use quote::ToTokens;
use syn::Expr;

use crate::attr::{Entry, Given};
use crate::tokens::literal;

/// Each option, and what follows its name in an example.
const OPTIONS: [(&str, &str); 32] = [
    ("estimate", " = 500"),
    ("actual", " = |value| value.cost"),
    ("use_estimate_if_actual_not_provided", " = true"),
    ("metered", ""),
    ("unit", r#" = "tokens""#),
    ("tenant", r#" = "name""#),
    ("workspace", r#" = "name""#),
    ("app", r#" = "name""#),
    ("workflow", r#" = "name""#),
    ("agent", r#" = "name""#),
    ("toolset", r#" = "name""#),
    ("action_kind", r#" = "llm.completion""#),
    ("action_name", r#" = "name""#),
    ("action_tags", r#" = ["tag"]"#),
    ("dimensions", r#" = { "key": value }"#),
    ("metadata", r#" = { "key": value }"#),
    ("metrics", " = |value| Metrics::new()"),
    ("ttl", r#" = "30s""#),
    ("ttl_ms", " = 30_000"),
    ("grace_period", r#" = "5s""#),
    ("grace_period_ms", " = 5_000"),
    ("wait", r#" = "30s""#),
    ("overage_policy", r#" = "reject""#),
    ("on_error", r#" = "estimate""#),
    ("on_cancel", r#" = "estimate""#),
    ("fallback", " = |error| .."),
    ("stream", " = |item| item.total"),
    ("dry_run", ""),
    ("shadow", ""),
    ("settle", r#" = "background""#),
    ("client", " = client"),
    ("crate", " = ::cycles_runtime"),
];

/// Names that users often try, whose spelling is unlike the option that they mean.
const SYNONYMS: [(&str, &str); 5] = [
    ("cost", "estimate"),
    ("amount", "estimate"),
    ("timeout", "ttl"),
    ("model", "action_name"),
    ("action", "action_name"),
];

/// Names for a payer that are not levels of a subject, and so belong in `dimensions`.
const DIMENSIONS: [&str; 9] =
    ["user", "customer", "account", "team", "org", "organization", "plan", "project", "session"];

fn names() -> impl Iterator<Item = &'static str> {
    OPTIONS.into_iter().map(|(name, _)| name)
}

fn is_dimension(typed: &str) -> bool {
    let typed = plain(typed);
    DIMENSIONS.contains(&typed.strip_suffix("id").unwrap_or(&typed))
}

/// Underscores and letter case are ignored, so the TypeScript SDK's `actionKind` is found too.
fn plain(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

fn example(name: &str) -> String {
    let rest = OPTIONS.into_iter().find(|option| option.0 == name).map_or("", |option| option.1);
    format!("{name}{rest}")
}

/// Returns the error message for a known option whose value is missing or malformed.
pub(super) fn usage(name: &Ident) -> String {
    format!("write it as in `{}`", example(&name.to_string()))
}

pub(super) fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

pub(super) fn nearest(typed: &str) -> Option<&'static str> {
    if is_dimension(typed) {
        return Some("dimensions");
    }
    let typed = plain(typed);
    let distance = |name: &&str| strsim::damerau_levenshtein(&typed, &plain(name));
    // A typo seldom changes the first letter: `grace` and `rate` are not typos for `crate`.
    let is_near = |name: &&str| {
        distance(name) <= typed.len().div_ceil(3) && name.chars().next() == typed.chars().next()
    };
    let typo = names().filter(is_near).min_by_key(distance);
    let synonym = SYNONYMS.into_iter().find(|synonym| synonym.0 == typed).map(|synonym| synonym.1);
    let starts_a_word = |name: &&str| name.split('_').any(|word| word.starts_with(&typed));
    let part = names().find(|name| typed.len() > 2 && starts_a_word(name));
    synonym.or(typo).or(part)
}

/// Returns the value as it was written, if it is short enough to quote in a message.
fn repeated(value: &Given) -> String {
    match value {
        Given::Expr(expr) if is_short(expr) => expr.to_token_stream().to_string(),
        _ => "..".to_owned(),
    }
}

fn is_short(expr: &Expr) -> bool {
    match expr {
        Expr::Field(field) => is_short(&field.base),
        _ => matches!(expr, Expr::Path(_)) || literal(expr).is_some(),
    }
}

pub(super) fn unknown(Entry { name: typed, value }: &Entry, all: &[Entry]) -> String {
    let advice = match nearest(&typed.to_string()) {
        _ if is_dimension(&typed.to_string()) => {
            let pair = format!("\"{typed}\": {}", repeated(value));
            if all.iter().any(|entry| entry.name == "dimensions") {
                format!("add `{pair}` to `dimensions`")
            } else {
                format!("write `dimensions = {{ {pair} }}`")
            }
        }
        Some(name) if matches!(value, Given::Malformed) => {
            format!("did you mean `{}`?", example(name))
        }
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the options are {}", names().collect::<Vec<_>>().join(", ")),
    };
    format!("unknown option `{typed}`; {advice}")
}
