//! Decides when a function reserves: as it is awaited, before it returns, or in the future it returns.

use syn::{Expr, Type};

use crate::attr::{Entry, Given};
use crate::function::Function;
use crate::search::block_expression;
use crate::tokens::{ends_in_call, last_expression};
use crate::types::{FutureKind, future};

pub(crate) enum Timing {
    /// An `async fn`, also one that `#[async_trait]` has boxed.
    Async,
    /// A plain function, which waits by blocking its thread.
    Blocking,
    /// A plain function whose body runs at once, and whose future reserves when it is first polled.
    Deferred {
        kind: FutureKind,
        /// The function's `output` is then that of the future, if the words tell it.
        declared: Box<Type>,
    },
}

/// Whether a `fallback` closure's body gives a `Result`, and so surely not a future.
pub(crate) fn gives_result(body: &Expr) -> bool {
    match last_expression(body) {
        Expr::If(choice) => gives_result(&block_expression(choice.then_branch.clone())),
        Expr::Match(choice) => choice.arms.iter().any(|arm| gives_result(&arm.body)),
        last => ends_in_call(last, &[&["Ok"], &["Err"]]),
    }
}

/// `Self::Future` may be a type that cannot be wrapped. Then a `metered` function still compiles, as
/// does one with a `fallback` that gives the future itself, so those are left to the compiler.
fn defers_associated_type(entries: &[Entry]) -> bool {
    let given = |name: &str| entries.iter().find(|entry| entry.name == name).map(|it| &it.value);
    match given("fallback") {
        None => given("metered").is_none(),
        Some(Given::Expr(fallback)) => match last_expression(fallback) {
            Expr::Closure(closure) => gives_result(&closure.body),
            other => matches!(other, Expr::Path(it) if it.path.is_ident("Err")),
        },
        Some(_) => true,
    }
}

pub(crate) fn defer_if_future(function: &mut Function, entries: &[Entry]) {
    let Some(declared) = function.output.clone().filter(|_| function.is_blocking()) else { return };
    let Some(future) = future(&declared) else { return };
    let defers = match future.kind {
        FutureKind::Opaque | FutureKind::Boxed => true,
        FutureKind::Associated => defers_associated_type(entries),
        FutureKind::Unwrappable => false,
    };
    if defers {
        function.output = future.output.cloned();
        function.timing = Timing::Deferred { kind: future.kind, declared: Box::new(declared) };
    }
}
