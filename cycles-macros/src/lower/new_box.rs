//! Finds a body whose future can be wrapped before it becomes a trait object.
//!
//! To wrap a `dyn Future<Output = T>` afterwards needs a lifetime bound on `T`, which a generic
//! function need not have.

use quote::ToTokens;
use syn::{Expr, Stmt, parse_quote};

use crate::function::Function;
use crate::timing::Timing;
use crate::tokens::{ends_in_call, has_question_mark, has_word, peel};
use crate::types::{FutureKind, future};

/// What a body gives where a boxed future is declared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GivenBox {
    /// Its only way out is a closing `Box::pin(..)`.
    New,
    Any,
}

fn returns_box(function: &Function) -> bool {
    let kind = match &function.timing {
        Timing::Deferred { kind, .. } => Some(*kind),
        _ => function.output.as_ref().and_then(future).map(|future| future.kind),
    };
    matches!(kind, Some(FutureKind::Boxed | FutureKind::Associated))
}

/// Rewrites a closing `async { .. }.boxed()` as `Box::pin(..)`.
pub(super) fn given_box(function: &mut Function) -> GivenBox {
    let body = returns_box(function).then(|| function.parsed_body()).flatten();
    let Some(mut body) = body else { return GivenBox::Any };
    let Some((Stmt::Expr(last, None), before)) = body.stmts.split_last_mut() else {
        return GivenBox::Any;
    };
    if before.iter().any(|it| has_word(it, |word| word == "return") || has_question_mark(it)) {
        return GivenBox::Any;
    }
    if let Expr::MethodCall(call) = peel(last)
        && (call.method == "boxed" || call.method == "boxed_local")
        && let (future @ Expr::Async(_), method) = (peel(&call.receiver), &call.method)
    {
        // The call that cannot run keeps its trait's import in use.
        *last = parse_quote!({
            if false { ::core::mem::drop(async {}.#method()); }
            ::std::boxed::Box::pin(#future)
        });
        function.body = body.into_token_stream();
        return GivenBox::New;
    }
    if ends_in_call(last, &[&["Box", "pin"]]) { GivenBox::New } else { GivenBox::Any }
}
