//! Checks the options against what the function returns.

use syn::Type;

use crate::errors::Errors;
use crate::function::Function;
use crate::options::Options;
use crate::timing::Timing;
use crate::types::{is_iterator, is_short_borrow, is_static, is_stream, unboxed, value_of};

/// The options that were given, including misspelled ones.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) stream: bool,
    pub(super) metered: bool,
    pub(super) fallback: bool,
}

pub(super) fn returns_stream(function: &Function) -> bool {
    function.output.as_ref().and_then(|output| is_stream(value_of(output))) == Some(true)
}

/// Describes a mismatch between `stream` and the return type. The advice lists every change needed.
fn stream_problem(output: &Type, wanted: Wanted) -> Option<String> {
    const ADD_STREAM: &str = "add `stream = |item| ..` giving the total so far, or a bare `stream` \
                              if the body records its spend";
    const ADD_RESULT: &str = "return `Result<impl Stream<..>, E>`";
    let value = value_of(output);
    // A fallback cannot return the one concrete type behind `impl Stream`.
    let is_opaque = matches!(unboxed(output), Type::ImplTrait(_));
    let needs_result = is_opaque || (std::ptr::eq(unboxed(output), value) && !wanted.fallback);
    Some(match (wanted.stream, is_stream(value)) {
        (_, Some(true)) if wanted.metered => return None,
        (true, _) if is_iterator(value) => {
            let result = if needs_result { ADD_RESULT } else { "return an `impl Stream<..>`" };
            format!("an iterator is not a stream; {result}, and wrap it in `stream::iter(..)`")
        }
        (true, Some(false)) => {
            "this is not a stream; remove `stream`, and give its cost with `actual`".to_owned()
        }
        (true, _) if is_opaque => format!("a refusal has no way out of this; {ADD_RESULT}"),
        (false, Some(true)) if needs_result => {
            format!("this would be charged before its first item; {ADD_RESULT}, and {ADD_STREAM}")
        }
        (false, Some(true)) => format!("this would be charged before its first item; {ADD_STREAM}"),
        _ => return None,
    })
}

/// Rejects an option that would keep a borrowed argument in a future or stream that borrows
/// nothing.
fn check_borrows(function: &Function, options: &Options, errors: &mut Errors) {
    let is_future_static = match &function.timing {
        Timing::Deferred { declared, .. } => is_static(declared),
        Timing::Async | Timing::Blocking => false,
    };
    let is_stream_static = function.output.as_ref().is_some_and(|it| is_static(value_of(it)));
    for late in options.after_body(function) {
        let kept_in = match late.option {
            _ if is_future_static => "future",
            "stream" if is_stream_static => "stream",
            _ => continue,
        };
        let names = function.arguments.iter().map(|argument| &argument.name);
        let mut borrowed =
            names.filter(|name| function.type_of(name).is_some_and(|it| is_short_borrow(&it)));
        if let Some(used) = borrowed.find_map(|name| late.use_of(name)) {
            let option = late.option;
            let message = format!(
                "`{used}` is borrowed, and `{option}` runs in a {kept_in} that outlives it; copy what \
                 is needed first, as in `{option} = {{ let copy = ..; move |..| .. }}`"
            );
            errors.at(used, message);
        }
    }
}

pub(super) fn check(function: &Function, options: &Options, wanted: Wanted, errors: &mut Errors) {
    check_borrows(function, options, errors);
    if let Some(output) = &function.output
        && let Some(problem) = stream_problem(output, wanted)
    {
        errors.at(value_of(output), problem);
    }
}
