//! Reads `actual` and `metrics` from a call's return value.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};

use super::{Expander, borrow, local};
use crate::options::{Actual, Callback, Capture, Late};
use crate::tokens::ends;

/// What `actual` or `metrics` depends on, which limits when it can be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    OnlyArguments,
    ValueAndArguments,
    NoArgument,
}

impl Callback {
    /// Evaluates `call` with the variables that the callback's block declared in scope.
    pub(super) fn around(&self, call: TokenStream) -> TokenStream {
        match self.capture.as_ref().map(Capture::restore) {
            Some(restore) => quote!({ #restore #call }),
            None => call,
        }
    }
}

impl Expander<'_> {
    fn needs(&self, option: &str) -> Needs {
        let options = self.options.after_body(self.function);
        let uses_argument = |late: &&Late<'_>| self.passing.lent.iter().any(|it| late.may_use(it));
        match options.iter().find(|late| late.option == option).filter(uses_argument) {
            None => Needs::NoArgument,
            Some(late) if late.reads_value() => Needs::ValueAndArguments,
            Some(_) => Needs::OnlyArguments,
        }
    }

    pub(super) fn any_option_needs(&self, needs: Needs) -> bool {
        self.needs("actual") == needs || self.needs("metrics") == needs
    }

    fn actual(&self, actual: &Actual, value: &Ident) -> TokenStream {
        match actual {
            Actual::Expression(expr) => self.quantity(&borrow(expr), expr),
            Actual::Path(path) => {
                let at = ends(path).0;
                let private = self.private(at);
                quote_spanned!(at=> #private::read_path(#value, #path))
            }
            Actual::Closure(callback) => {
                let at = ends(&callback.function).0;
                let (private, function) = (self.private(at), &callback.function);
                let read = callback.around(quote_spanned!(at=> #private::apply(#value, #function)));
                self.quantity(&quote!(&#read), &callback.result)
            }
        }
    }

    fn metrics(&self, callback: &Callback, value: &Ident) -> TokenStream {
        let at = ends(&callback.function).0;
        let (runtime, private) = (self.options.runtime(at), self.private(at));
        let function = &callback.function;
        let read = quote_spanned!(at=> #private::apply::<_, #runtime::Metrics>(#value, #function));
        callback.around(read)
    }

    /// Reads the options that are `chosen`, if there are any. `hold` and `value` are references.
    pub(super) fn measure(&self, chosen: impl Fn(Needs) -> bool) -> Option<TokenStream> {
        let (private, [hold, value]) =
            (self.private(Span::mixed_site()), ["hold", "value"].map(local));
        let actual = self.options.actual.as_ref().map(|actual| self.actual(actual, &value));
        let metrics = self.options.metrics.as_ref().map(|metrics| self.metrics(metrics, &value));
        let mut statements = TokenStream::new();
        for (option, read) in [("actual", actual), ("metrics", metrics)] {
            if let Some(read) = read.filter(|_| chosen(self.needs(option))) {
                let method = Ident::new(option, Span::mixed_site());
                statements.extend(quote!(#private::Hold::#method(#hold, || #read);));
            }
        }
        (!statements.is_empty()).then_some(statements)
    }
}
