//! The body as a future that owns the arguments, just as the function would have.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Expr;

use super::Expander;
use crate::function::Argument;
use crate::options::{Actual, Callback, Stream};
use crate::tokens::{bindings, uses};

impl Callback {
    fn uses(&self, argument: &Ident) -> bool {
        let Expr::Closure(closure) = &self.function else { return uses(&self.function, argument) };
        let captured = self.capture.iter().flat_map(|capture| capture.names().cloned());
        let mut own =
            closure.inputs.iter().flat_map(bindings).map(|bound| bound.ident).chain(captured);
        !own.any(|name| name == *argument) && uses(&closure.body, argument)
    }
}

impl Argument {
    fn attributes_named(&self, name: &'static str) -> impl Iterator<Item = &syn::Attribute> {
        self.attributes.iter().filter(move |attribute| attribute.path().is_ident(name))
    }
}

impl Expander<'_> {
    fn is_unused(&self, argument: &Ident) -> bool {
        let silent = argument == "self" || argument.to_string().starts_with('_');
        !silent && !uses(&self.function.body, argument) && !uses(&self.options.written, argument)
    }

    /// All but those that are expected to be unused, which must really stay so.
    fn arguments(&self) -> impl DoubleEndedIterator<Item = &Argument> {
        let is_expected =
            |argument: &Argument| argument.attributes_named("expect").next().is_some();
        self.function.arguments.iter().filter(move |a| !(is_expected(a) && self.is_unused(&a.name)))
    }

    fn is_needed_afterwards(&self, argument: &Ident) -> bool {
        let options = self.options;
        matches!(&options.actual, Some(Actual::Closure(actual)) if actual.uses(argument))
            || matches!(&options.actual, Some(Actual::Expression(actual)) if uses(actual, argument))
            || matches!(&options.stream, Some(Stream::Totals(totals)) if totals.uses(argument))
            || options.metrics.as_ref().is_some_and(|metrics| metrics.uses(argument))
            || options
                .metered
                .as_ref()
                .and(options.fallback.as_ref())
                .is_some_and(|it| uses(it, argument))
    }

    /// `witness` stands for the type that the body gives.
    pub(super) fn body(&self, witness: &Ident) -> TokenStream {
        let (here, block) = (Span::mixed_site(), &self.function.body);
        // A future drops what it captured in the order it first named them, and a function drops
        // its arguments last first.
        let arguments = self.arguments().rev();
        let (lent, owned): (Vec<_>, Vec<_>) =
            arguments.partition(|a| self.is_needed_afterwards(&a.name));
        let private = self.private(here);
        let captures = owned.iter().map(|argument @ Argument { name, .. }| {
            let cfgs = argument.attributes_named("cfg");
            // On the left of an assignment, a name that starts with `_` draws no lint for being used.
            quote_spanned!(here=> #(#cfgs)* { *#private::consume(#name) = (); })
        });
        let capture = lent.is_empty().then(|| quote_spanned!(here=> move));
        quote_spanned! {here=>
            async #capture {
                if false {
                    #(#captures)*
                    return #witness.never();
                }
                if true #block else { #witness.never() }
            }
        }
    }

    /// Moving an argument into the body hides that nothing uses it. An unused variable at the same
    /// place in the source gives the warning back.
    pub(super) fn unused_arguments(&self) -> TokenStream {
        let stand_ins = self.arguments().filter(|argument| self.is_unused(&argument.name));
        stand_ins
            .map(|Argument { name, attributes }| quote!({ #(#attributes)* let #name = (); }))
            .collect()
    }
}
