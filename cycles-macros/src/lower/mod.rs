//! Rewrites valid options and arguments into the forms that `expand` writes out. It cannot fail.

mod arguments;
mod arms;
mod closure;
mod new_box;
mod returned_closure;

use proc_macro2::Span;
use syn::Expr;

pub(crate) use arguments::{Passing, Rebinding};
pub(crate) use new_box::GivenBox;

use crate::function::Function;
use crate::options::{Actual, Callback, Options, Step, Stream};

pub(crate) struct Lowered {
    pub(crate) function: Function,
    /// No value is a closure any more, and the body of a `fallback` closure can stand alone.
    pub(crate) options: Options,
    pub(crate) passing: Passing,
    pub(crate) given_box: GivenBox,
}

pub(crate) fn lower(mut function: Function, mut options: Options) -> Lowered {
    // This must come first, since it reads the closures as they were written.
    let passing = arguments::passing(&mut function, &options);
    let runtime = options.runtime(Span::mixed_site());
    returned_closure::declare_signatures(&mut function, &runtime);
    for value in options.steps.iter_mut().filter_map(Step::value_mut) {
        closure::inline_value(value, &function, &runtime);
    }
    match &mut options.actual {
        Some(Actual::Closure(callback)) => closure::untype_parameter(callback),
        Some(Actual::Expression(expr)) => arms::clone_arguments(expr, &function, &runtime),
        Some(Actual::Path(_)) | None => {}
    }
    options.metrics.as_mut().map(closure::untype_parameter);
    if let Some(Stream::Totals(callback)) = &mut options.stream {
        closure::untype_parameter(callback);
    }
    if let Some(Callback { function: Expr::Closure(fallback), .. }) = &mut options.fallback {
        *fallback.body = closure::inlined(fallback);
    }
    let given_box = new_box::given_box(&mut function);
    Lowered { function, options, passing, given_box }
}
