//! Reads `actual` and `metrics` from the value that a call gave.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, Pat};

use super::{Expander, borrow, local};
use crate::options::{Actual, Callback, Capture};
use crate::tokens::{bindings, ends, uses};

/// What one of those options needs, which limits when it can be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    OnlyArguments,
    ValueAndArguments,
    NoArgument,
}

impl Callback {
    /// Evaluates `call` with what the callback's block had copied for it in scope.
    pub(super) fn around(&self, call: TokenStream) -> TokenStream {
        match self.capture.as_ref().map(Capture::restore) {
            Some(restore) => quote!({ #restore #call }),
            None => call,
        }
    }

    fn reads_value(&self) -> bool {
        let Expr::Closure(closure) = &self.function else { return true };
        let is_read = |parameter: &Pat| {
            !matches!(parameter, Pat::Wild(_) | Pat::Ident(_))
                || bindings(parameter).iter().any(|bound| uses(&closure.body, &bound.ident))
        };
        closure.inputs.iter().any(is_read)
    }
}

impl Expander<'_> {
    fn needs(&self, callback: &Callback) -> Needs {
        let uses_argument = self.passing.lent.iter().any(|name| callback.late("").may_use(name));
        match (uses_argument, callback.reads_value()) {
            (false, _) => Needs::NoArgument,
            (true, false) => Needs::OnlyArguments,
            (true, true) => Needs::ValueAndArguments,
        }
    }

    fn actual(&self, actual: &Actual, value: &Ident) -> (Needs, TokenStream) {
        match actual {
            Actual::Expression(expr) => {
                let uses_argument = self.passing.lent.iter().any(|name| uses(expr, name));
                let needs = if uses_argument { Needs::OnlyArguments } else { Needs::NoArgument };
                (needs, self.quantity(&borrow(expr), expr))
            }
            Actual::Path(path) => {
                let at = ends(path).0;
                let private = self.private(at);
                (Needs::NoArgument, quote_spanned!(at=> #private::read_path(#value, #path)))
            }
            Actual::Closure(callback) => {
                let at = ends(&callback.function).0;
                let (private, function) = (self.private(at), &callback.function);
                let read = callback.around(quote_spanned!(at=> #private::apply(#value, #function)));
                (self.needs(callback), self.quantity(&quote!(&#read), &callback.result))
            }
        }
    }

    fn metrics(&self, callback: &Callback, value: &Ident) -> (Needs, TokenStream) {
        let at = ends(&callback.function).0;
        let (runtime, private) = (self.options.runtime(at), self.private(at));
        let function = &callback.function;
        let read = quote_spanned!(at=> #private::apply::<_, #runtime::Metrics>(#value, #function));
        (self.needs(callback), callback.around(read))
    }

    /// Reads the options that are `chosen`, if there are any. `hold` and `value` are references.
    pub(super) fn measure(&self, chosen: impl Fn(Needs) -> bool) -> Option<TokenStream> {
        let (private, [hold, value]) =
            (self.private(Span::mixed_site()), ["hold", "value"].map(local));
        let actual = self.options.actual.as_ref().map(|actual| self.actual(actual, &value));
        let metrics = self.options.metrics.as_ref().map(|metrics| self.metrics(metrics, &value));
        let mut statements = TokenStream::new();
        for (method, option) in [(quote!(actual), actual), (quote!(metrics), metrics)] {
            if let Some((_, read)) = option.filter(|(needs, _)| chosen(*needs)) {
                statements.extend(quote!(#private::Hold::#method(#hold, || #read);));
            }
        }
        (!statements.is_empty()).then_some(statements)
    }
}
