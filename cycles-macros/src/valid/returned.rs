//! Checks the options against what the function returns.

use syn::Type;

use crate::errors::Errors;
use crate::function::Function;
use crate::return_type::{is_stream, value_of};

/// The options that were given, or misspelt.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) stream: bool,
    pub(super) metered: bool,
}

/// What is wrong with a plain function whose work would be done after it has returned.
fn too_lazy(function: &Function, has_stream: bool) -> Option<String> {
    let name = &function.signature.ident;
    (function.is_blocking() && has_stream)
        .then(|| format!("only an `async fn` can guard a stream; write `async fn {name}`"))
}

pub(super) fn returns_stream(function: &Function) -> bool {
    function.output.as_ref().and_then(|output| is_stream(value_of(output))) == Some(true)
}

pub(super) fn check(function: &Function, wanted: Wanted, errors: &mut Errors) {
    let has_stream = !wanted.metered && (wanted.stream || returns_stream(function));
    if let Some(message) = too_lazy(function, has_stream) {
        return errors.at(function.signature.fn_token, message);
    }
    let Some(output) = &function.output else { return };
    let message = match (wanted.stream, is_stream(value_of(output))) {
        (_, Some(true)) if wanted.metered => return,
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
