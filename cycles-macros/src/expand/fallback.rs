//! What a function returns when it is refused.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

use super::{Expander, local};
use crate::options::Callback;
use crate::timing::{Timing, evaluates_to_result};
use crate::tokens::{bind, ends};

impl Expander<'_> {
    /// Returns `value`, after awaiting it if it is a future of the return type.
    fn return_or_await(&self, value: &TokenStream, written: &Expr) -> TokenStream {
        let (private, returns) = (self.private(Span::mixed_site()), local("returns"));
        let given = Ident::new("__cycles_given", ends(written).0);
        quote!({
            let #given = match #private::Fallback::new(#returns, #value).cycles_resolve() {
                ::core::ops::ControlFlow::Break(#given) => return #given,
                ::core::ops::ControlFlow::Continue(#given) => #given,
            };
            return #given.await;
        })
    }

    fn fall_back(&self, fallback: &Callback) -> TokenStream {
        let (error, returns) = (local("error"), local("returns"));
        match &fallback.function {
            Expr::Closure(closure) => {
                let parameter = &closure.inputs[0];
                let error = Ident::new(&error.to_string(), ends(parameter).1);
                let (bound, value) = (bind(parameter, &error), &closure.body);
                // The fallback of a function that returns a future may be a future too.
                let may_be_future =
                    self.function.is_deferred() && !evaluates_to_result(&fallback.result);
                let other = if may_be_future {
                    let private = self.private(Span::mixed_site());
                    quote!(#private::Witness::never(#private::Witness::NEW))
                } else {
                    self.never(&returns)
                };
                // The `match` keeps a closure that only panics from making the rest "unreachable".
                let value = quote!(match true { true => #value, false => #other });
                let give = if may_be_future {
                    self.return_or_await(&value, &fallback.result)
                } else {
                    quote!(return #value;)
                };
                fallback.around(quote!({ #bound #give }))
            }
            path if self.function.is_blocking() => {
                let at = ends(path).0;
                let private = self.private(at);
                quote_spanned!(at=> return #private::Fallback::new(#returns, #path(#error)).cycles_now())
            }
            path => self.return_or_await(&quote!(#path(#error)), path),
        }
    }

    /// Emits an expression that returns from the function with the refusal or the fallback.
    pub(super) fn refusal(&self) -> TokenStream {
        if let Some(fallback) = &self.options.fallback {
            let refusal = self.fall_back(fallback);
            return self.as_opaque_future(&refusal).unwrap_or(refusal);
        }
        let (first, last) = ends(self.output_or_name());
        let (private, error) = (self.private(first), local("error"));
        let argument = quote_spanned!(last=> (#error));
        quote_spanned!(first=> return #private::refuse #argument)
    }

    /// Returns the tokens that an error about the return type points at.
    pub(super) fn output_or_name(&self) -> TokenStream {
        match (&self.function.output, &self.function.timing) {
            (Some(output), _) => output.to_token_stream(),
            (None, Timing::Deferred { declared, .. }) => declared.to_token_stream(),
            (None, _) => self.function.signature.ident.to_token_stream(),
        }
    }
}
