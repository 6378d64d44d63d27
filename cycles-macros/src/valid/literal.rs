//! Checks literals against the protocol's bounds.

use std::time::Duration;

use proc_macro2::Literal;
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{Expr, Lit, UnOp};

use super::dollars::microcents;
use crate::errors::fail;
use crate::limits;
use crate::options::{Constant, Time};
use crate::tokens::{literal, peel, string};

/// Parses an integer literal with its sign, saturating at `i128::MAX`.
fn integer(expr: &Expr) -> Option<i128> {
    match (peel(expr), literal(expr)) {
        (Expr::Unary(unary), _) if matches!(unary.op, UnOp::Neg(_)) => Some(-integer(&unary.expr)?),
        (_, Some(Lit::Int(int))) if !int.suffix().starts_with('f') => {
            Some(int.base10_parse().unwrap_or(i128::MAX))
        }
        _ => None,
    }
}

/// Checks an amount that is a literal. For a dollar literal, returns its value in microcents.
pub(super) fn amount(expr: &Expr) -> syn::Result<Option<Expr>> {
    if let Some(text) = string(expr) {
        let mut count =
            Literal::u64_suffixed(microcents(&text).or_else(|problem| fail(expr, problem))?);
        count.set_span(expr.span());
        return Ok(Some(Expr::Verbatim(count.into_token_stream())));
    }
    match (integer(expr), literal(expr)) {
        (Some(count), _) if !(0..=limits::AMOUNT.into()).contains(&count) => {
            fail(expr, "an amount must be from 0 to `i64::MAX`")
        }
        (None, Some(Lit::Float(_) | Lit::Int(_))) => fail(
            expr,
            "an amount is not a float; write dollars as a string, as in \"$0.02\", or use `Usd::from_dollars`",
        ),
        (None, Some(_)) => {
            fail(expr, "an amount is an integer; write dollars as a string, as in \"$0.02\"")
        }
        _ => Ok(None),
    }
}

pub(super) fn text(option: &str, expr: &Expr, max: usize) -> syn::Result<()> {
    match string(expr).map(|text| text.encode_utf16().count()) {
        Some(length) if length > max => {
            fail(expr, format!("this has {length} characters; `{option}` takes at most {max}"))
        }
        None if literal(expr).is_some() => {
            fail(expr, format!("`{option}` takes text; put it in double quotes"))
        }
        _ => Ok(()),
    }
}

pub(super) fn action(option: &str, expr: &Expr, max: usize) -> syn::Result<()> {
    if string(expr).is_some_and(|name| name.chars().all(|c| c <= ' ')) {
        return fail(expr, format!("`{option}` is blank; leave it out to take the default"));
    }
    text(option, expr, max)
}

pub(super) fn subject(option: &str, expr: &Expr) -> syn::Result<()> {
    text(option, expr, limits::SUBJECT_CHARS)?;
    let Some(value) = string(expr) else { return Ok(()) };
    match value.chars().find(|&c| !limits::fits_subject(c)) {
        Some(c) => fail(
            expr,
            format!(
                "`{option}` cannot hold {c:?}; use only a-z, A-Z, 0-9, `_`, `.` and `-`, or write `cycles_runtime::id({value:?})`"
            ),
        ),
        None if value.is_empty() => {
            fail(expr, format!("`{option}` is empty; leave it out to take the client's"))
        }
        None => Ok(()),
    }
}

/// Returns the variant that a string literal names, ignoring case.
pub(super) fn choice(
    option: &str,
    expr: &Expr,
    choices: &[(&str, &'static str)],
) -> syn::Result<&'static str> {
    let word = string(expr).unwrap_or_default();
    let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&word));
    found.map(|choice| choice.1).ok_or_else(|| {
        let words: Vec<String> = choices.iter().map(|choice| format!("{:?}", choice.0)).collect();
        syn::Error::new_spanned(expr, format!("`{option}` takes one of {}", words.join(", ")))
    })
}

/// Checks a duration. `option` is the name as written, which ends in `_ms` if it takes an integer.
pub(super) fn time(option: &str, time: Time, expr: &Expr) -> syn::Result<Constant> {
    let duration = match (option.strip_suffix("_ms"), integer(expr), string(expr)) {
        (Some(_), Some(ms), _) => u64::try_from(ms).map_or(Duration::MAX, Duration::from_millis),
        (Some(_), ..) if literal(expr).is_none() => return Ok(Constant::Integer(expr.clone())),
        (Some(name), ..) => {
            return fail(expr, format!("`{option}` takes an integer; or write `{name} = \"30s\"`"));
        }
        (None, None, None) if literal(expr).is_none() => {
            return Ok(Constant::Duration(expr.clone()));
        }
        (None, _, text) => match text.map(|text| humantime::parse_duration(&text.to_lowercase())) {
            Some(Ok(duration)) => duration,
            _ if matches!(time, Time::Wait) => {
                return fail(expr, "`wait` takes a time with its unit, as in `wait = \"30s\"`");
            }
            _ => {
                return fail(
                    expr,
                    format!(
                        "`{option}` needs a unit, as in \"30s\"; or write `{option}_ms = 30_000`"
                    ),
                );
            }
        },
    };
    let range = match time {
        Time::Ttl => limits::TTL_MS,
        Time::GracePeriod => limits::GRACE_MS,
        Time::Wait => limits::WAIT_MS,
    };
    let within = (Duration::from_millis(*range.start())..=Duration::from_millis(*range.end()))
        .contains(&duration);
    match u64::try_from(duration.as_millis()) {
        Ok(ms) if within => Ok(Constant::Millis(ms)),
        _ => fail(expr, time.rule()),
    }
}
