//! Rejects an option that awaits outside an async context.

use proc_macro2::{Ident, TokenStream};
use quote::ToTokens;
use syn::{Expr, ExprClosure};

use super::closure::ending_in_closure;
use crate::attr::{Entry, Given};
use crate::errors::fail;
use crate::function::Function;
use crate::search::{Reach, find};
use crate::timing::Timing;
use crate::tokens::{peel, unbraced};

fn await_in(expr: &Expr) -> Option<TokenStream> {
    find(expr, Reach::Eager, &|part| match part {
        Expr::Await(awaited) => Some(awaited.await_token.to_token_stream()),
        _ => None,
    })
}

/// Returns the `async` or `await` token of the closure at the end of `value`, if it has one.
fn await_in_closure(value: &Expr) -> Option<TokenStream> {
    let (closure, _) = ending_in_closure(value)?;
    match peel(&unbraced(&closure.body)) {
        Expr::Async(block) => Some(block.async_token.to_token_stream()),
        body => await_in(body),
    }
}

fn any_await(value: &Expr) -> Option<TokenStream> {
    match value {
        Expr::Array(list) => list.elems.iter().find_map(any_await),
        _ => await_in(value).or_else(|| await_in_closure(value)),
    }
}

/// Returns the token where `value` awaits although it cannot, and the error message.
fn problem(option: &Ident, value: &Expr, function: &Function) -> Option<(TokenStream, String)> {
    if option == "actual" || option == "metrics" || option == "stream" {
        let waiting = match ending_in_closure(value) {
            Some((ExprClosure { asyncness: Some(keyword), .. }, _)) => {
                Some(keyword.to_token_stream())
            }
            Some(_) => await_in_closure(value),
            None => await_in(value),
        };
        if let Some(token) = waiting {
            let advice = "await in the body, and record with `current()`";
            return Some((token, format!("`{option}` cannot wait; {advice}")));
        }
    }
    let (name, beforehand) =
        (&function.signature.ident, "await before the call and pass the result in");
    let (token, advice) = match (&function.timing, option == "fallback") {
        (Timing::Async, _) => return None,
        (Timing::Deferred { .. }, true) => {
            (await_in(value)?, "await inside the closure".to_owned())
        }
        (Timing::Deferred { .. }, false) => (any_await(value)?, beforehand.to_owned()),
        (Timing::Blocking, true) => {
            (any_await(value)?, format!("write `async fn {name}`, or give a value that is at hand"))
        }
        (Timing::Blocking, false) => {
            (any_await(value)?, format!("write `async fn {name}`, or {beforehand}"))
        }
    };
    Some((token, format!("a plain function cannot wait; {advice}")))
}

pub(super) fn check(Entry { name, value }: &Entry, function: &Function) -> syn::Result<()> {
    let found = match value {
        Given::Expr(expr) => problem(name, expr, function),
        Given::Map(pairs) => pairs.iter().find_map(|pair| problem(name, &pair.value, function)),
        Given::Flag | Given::Malformed | Given::Unreadable => None,
    };
    found.map_or(Ok(()), |(token, message)| fail(token, message))
}
