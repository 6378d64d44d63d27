//! Decides when a function reserves: as it is awaited, before it returns, or in the future it
//! returns.

use syn::{Expr, Type};

use crate::attr::{Entry, Given};
use crate::function::Function;
use crate::search::block_expression;
use crate::tokens::{ends_in_call, last_expression};
use crate::types::{FutureKind, future};

pub(crate) enum Timing {
    /// An `async fn`, including one that `#[async_trait]` has boxed.
    Async,
    /// A plain function, which waits by blocking its thread.
    Blocking,
    /// A plain function whose body runs at once, and whose future reserves when it is first polled.
    Deferred {
        kind: FutureKind,
        /// The declared future type. The function's `output` is then the future's output, if that
        /// is written out.
        declared: Box<Type>,
    },
}

/// Whether a `fallback` closure's body evaluates to a `Result`, and so is definitely not a future.
pub(crate) fn evaluates_to_result(body: &Expr) -> bool {
    match last_expression(body) {
        Expr::If(choice) => evaluates_to_result(&block_expression(choice.then_branch.clone())),
        Expr::Match(choice) => choice.arms.iter().any(|arm| evaluates_to_result(&arm.body)),
        last => ends_in_call(last, &[&["Ok"], &["Err"]]),
    }
}

/// Whether to defer a function that returns `Self::Future`, which may be a type that cannot be
/// wrapped. A `metered` function still compiles with such a type, as does one whose `fallback`
/// returns the future itself, so those cases are left to the compiler.
fn defers_associated_type(entries: &[Entry]) -> bool {
    let given = |name: &str| entries.iter().find(|entry| entry.name == name).map(|it| &it.value);
    match given("fallback") {
        None => given("metered").is_none(),
        Some(Given::Expr(fallback)) => match last_expression(fallback) {
            Expr::Closure(closure) => evaluates_to_result(&closure.body),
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
