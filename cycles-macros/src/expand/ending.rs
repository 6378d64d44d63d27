//! Awaits the body, reads its cost, and evaluates to the future that waits for the settlement.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};

use super::{Expander, local};
use crate::types::has_impl;

impl Expander<'_> {
    /// Ends the hold. A result that cannot be kept across the wait for settlement is returned at
    /// once.
    pub(super) fn finish(&self, output: &TokenStream, value_carrier: &TokenStream) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [hold, shape, it] = ["hold", "shape", "it"].map(local);
        quote! {
            match #private::finish(&mut #hold, #shape, #output, #value_carrier, #private::Shape::error(#shape).cycles_carrier()) {
                ::core::ops::ControlFlow::Continue(#it) => #it,
                ::core::ops::ControlFlow::Break(#it) => return #it,
            }
        }
    }

    pub(super) fn ending(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, hold, shape, output] = ["returns", "hold", "shape", "output"].map(local);
        let (body, value) = (self.work_of_body(&returns), local("value"));
        let measure = self.measure(|_| true).map(|measure| {
            quote! {
                if let ::core::option::Option::Some(#value) = #private::Shape::peek(#shape, &#output) {
                    let #hold = &mut #hold;
                    #measure
                }
            }
        });
        // A returned future is declared to be `Send`, often with an output that need not be. For an
        // `impl Trait` the compiler may not know yet whether it is `Send`, and would then require
        // it.
        let may_ask = self.function.is_deferred() && !has_impl(&self.function.output);
        let carrier = if self.options.in_background || may_ask {
            quote!(#private::Shape::value(#shape).cycles_carrier())
        } else {
            quote!(#private::Across)
        };
        let finish = self.finish(&output.to_token_stream(), &carrier);
        quote! {
            let #output = #private::Hold::run(&mut #hold, #body).await;
            let #shape = #returns.cycles_shape();
            #measure
            #finish
        }
    }
}
