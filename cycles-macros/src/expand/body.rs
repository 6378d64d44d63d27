//! Wraps the body in a future or a closure that owns the arguments, as the function did.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Pat;

use super::Expander;
use crate::function::Argument;
use crate::lower::Rebinding;
use crate::tokens::{ends, uses};

impl Expander<'_> {
    fn is_unused(&self, argument: &Ident) -> bool {
        let silent = argument == "self" || argument.to_string().starts_with('_');
        !silent && !uses(&self.function.body, argument) && !uses(&self.options.written, argument)
    }

    /// Returns all arguments except unused ones with an `#[expect]`, which must stay unused.
    fn arguments(&self) -> impl DoubleEndedIterator<Item = &Argument> {
        let is_expected =
            |argument: &Argument| argument.attributes_named("expect").next().is_some();
        self.function.arguments.iter().filter(move |a| !(is_expected(a) && self.is_unused(&a.name)))
    }

    /// Emits a statement that uses `value`, under the same `cfg` attributes as `argument`.
    fn consume(&self, argument: &Argument, value: &TokenStream) -> TokenStream {
        let (private, cfgs) = (self.private(Span::mixed_site()), argument.attributes_named("cfg"));
        // On the left of an assignment, using a name that starts with `_` triggers no lint.
        quote_spanned!(Span::mixed_site()=> #(#cfgs)* { *#private::consume(#value) = (); })
    }

    /// Prevents `unused_mut`: a rebound argument is declared `mut` twice, but may be mutated only
    /// once.
    fn allow_unused_mut(&self, applies: impl Fn(&Ident) -> bool) -> TokenStream {
        let allowance = |rebinding: &Rebinding| match rebinding {
            Rebinding::Name(argument @ Argument { name, mutability: Some(_), .. })
                if applies(name) =>
            {
                self.consume(argument, &quote_spanned!(Span::mixed_site()=> &mut #name))
            }
            _ => TokenStream::new(),
        };
        self.passing.rebindings.iter().map(allowance).collect()
    }

    fn rebindings(&self) -> TokenStream {
        let here = Span::mixed_site();
        let rebind = |rebinding: &Rebinding| match rebinding {
            Rebinding::Name(Argument { name, attributes, mutability }) => {
                let private = self.private(here);
                // As in `consume`, the argument is used only on the left of an assignment.
                let value = quote_spanned!(here=> {
                    let mut __cycles_slot = ::core::option::Option::None;
                    *#private::put(&mut __cycles_slot, #name) = ();
                    ::core::option::Option::unwrap(__cycles_slot)
                });
                quote_spanned!(here=> #(#attributes)* let #mutability #name = #value;)
            }
            Rebinding::Pattern { whole, pattern, cfgs } => {
                let parts = (!matches!(**pattern, Pat::Wild(_)))
                    .then(|| quote_spanned!(here=> #(#cfgs)* let #pattern = #whole;));
                quote_spanned!(here=> #(#cfgs)* let mut #whole = #whole; #parts)
            }
        };
        self.passing.rebindings.iter().map(rebind).collect()
    }

    /// Emits the body. `witness` represents the type that the body returns.
    pub(super) fn body(&self, witness: &Ident) -> TokenStream {
        let (here, block) = (Span::mixed_site(), &self.function.body);
        // Captures are dropped in the order in which they are first named, and a function drops its
        // arguments in reverse order.
        let owned = self.arguments().rev().filter(|it| !self.passing.lent.contains(&it.name));
        let captures =
            owned.map(|argument @ Argument { name, .. }| self.consume(argument, &quote!(#name)));
        let at = ends(self.function.signature.fn_token).0;
        let capture = self.passing.lent.is_empty().then(|| quote_spanned!(at=> move));
        let head = if self.function.is_plain() {
            // The compiler points at this if the body awaits.
            quote_spanned!(at=> #capture ||)
        } else {
            quote_spanned!(at=> async #capture)
        };
        let (rebindings, allowances) =
            (self.rebindings(), self.allow_unused_mut(|name| uses(&self.options.written, name)));
        let never = self.never(witness);
        quote_spanned! {here=>
            #head {
                #rebindings
                if false {
                    #allowances
                    #(#captures)*
                    return #never;
                }
                return if true #block else { #never };
            }
        }
    }

    /// Emits checks that fail with advice where the compiler would only report a use after move.
    pub(super) fn uses_after_move(&self) -> TokenStream {
        let check = |used: &Ident| {
            let at = ends(used).0;
            let private = self.private(at);
            quote_spanned!(at=> #private::still_there(&#used);)
        };
        self.passing.uses_after_move.iter().map(check).collect()
    }

    /// Restores the warning for an unused argument, which moving it into the body would hide. An
    /// unused variable with the same span triggers the warning instead.
    pub(super) fn unused_arguments(&self) -> TokenStream {
        let placeholders = self.arguments().filter(|argument| self.is_unused(&argument.name));
        let placeholders = placeholders
            .map(|Argument { name, attributes, .. }| quote!({ #(#attributes)* let #name = (); }));
        let allowances = self.allow_unused_mut(|_| true);
        let allowances = (!allowances.is_empty()).then(|| quote!(if false { #allowances }));
        quote!(#(#placeholders)* #allowances)
    }
}
