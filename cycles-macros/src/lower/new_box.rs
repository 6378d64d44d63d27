//! Finds a body whose future can be wrapped before it becomes a trait object.
//!
//! Wrapping a `dyn Future<Output = T>` afterwards needs a lifetime bound on `T`, which a generic
//! function may not have.

use quote::ToTokens;
use syn::{Expr, Stmt, parse_quote};

use crate::function::Function;
use crate::search::{Reach, block_expression, find};
use crate::timing::Timing;
use crate::tokens::{ends_in_call, has_word, peel};
use crate::types::{FutureKind, future, inside_option, inside_result};

/// Macros that return from their function only if their arguments do.
const PLAIN_MACROS: [&str; 20] = [
    "assert",
    "assert_eq",
    "assert_ne",
    "debug",
    "debug_assert",
    "debug_span",
    "eprintln",
    "error",
    "format",
    "info",
    "info_span",
    "json",
    "matches",
    "panic",
    "println",
    "span",
    "trace",
    "unreachable",
    "vec",
    "warn",
];

/// What the body returns when the function is declared to return a boxed future.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GivenBox {
    /// The only future that the body returns is in a final `Box::pin(..)`.
    New,
    Any,
}

/// Whether the function returns a boxed future, alone or wrapped, whose output may be generic.
fn returns_generic_box(function: &Function) -> bool {
    let declared = match (&function.timing, &function.output) {
        (Timing::Deferred { declared, .. }, _) => &**declared,
        (_, Some(output)) => inside_result(output).or(inside_option(output)).unwrap_or(output),
        (_, None) => return false,
    };
    future(declared).is_some_and(|it| matches!(it.kind, FutureKind::Boxed | FutureKind::Associated))
        && has_word(declared, |word| function.may_be_generic(word))
}

/// Returns `Some` if `expr` may return a future from the function. `?` and `return Err(..)` cannot.
fn returns_future(expr: &Expr) -> Option<()> {
    let may = match expr {
        Expr::Return(leave) => !leave.expr.as_ref().is_some_and(|it| ends_in_call(it, &[&["Err"]])),
        Expr::Macro(call) => {
            let name = call.mac.path.segments.last().map(|last| last.ident.to_string());
            !name.is_some_and(|name| PLAIN_MACROS.contains(&&*name))
                || has_word(&call.mac.tokens, |word| word == "return")
        }
        _ => false,
    };
    may.then_some(())
}

/// The future that the body ends in, inside any `Ok` or `Some`.
fn closing_future(last: &mut Expr) -> Option<&mut Expr> {
    if !ends_in_call(last, &[&["Ok"], &["Some"]]) {
        return Some(last);
    }
    if let Expr::Call(call) = last { call.args.first_mut() } else { None }
}

/// Rewrites a final `async { .. }.boxed()` as `Box::pin(..)` where the function would not compile
/// otherwise. A blocking function can instead leave its future unwrapped, with a warning.
pub(super) fn given_box(function: &mut Function) -> GivenBox {
    let body = returns_generic_box(function).then(|| function.parsed_body()).flatten();
    let has_one_future = |body: &syn::Block| {
        find(&block_expression(body.clone()), Reach::Eager, &returns_future).is_none()
    };
    let Some(mut body) = body.filter(has_one_future) else { return GivenBox::Any };
    let Some(Stmt::Expr(last, None)) = body.stmts.last_mut() else { return GivenBox::Any };
    let Some(last) = closing_future(last) else { return GivenBox::Any };
    if function.is_deferred()
        && let Expr::MethodCall(call) = peel(last)
        && (call.method == "boxed" || call.method == "boxed_local")
        && let (future @ Expr::Async(_), method) = (peel(&call.receiver), &call.method)
    {
        // The unreachable call keeps the import of its trait from being reported as unused.
        *last = parse_quote!({
            if false { ::core::mem::drop(async {}.#method()); }
            ::std::boxed::Box::pin(#future)
        });
        function.body = body.into_token_stream();
        return GivenBox::New;
    }
    if ends_in_call(last, &[&["Box", "pin"]]) { GivenBox::New } else { GivenBox::Any }
}
