//! Awaits the body, reads its cost, and gives what is left to wait for.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

use super::{Expander, local};
use crate::options::Stream;
use crate::return_type::{self, has_impl, inferred};
use crate::tokens::ends;

impl Expander<'_> {
    /// Returns at once with a result that cannot wait for its settlement.
    fn finish(&self, output: &TokenStream, value_carrier: &TokenStream) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [hold, shape, it] = ["hold", "shape", "it"].map(local);
        quote! {
            match #private::finish(&mut #hold, #shape, #output, #value_carrier, #private::Shape::error(#shape).cycles_carrier()) {
                ::core::ops::ControlFlow::Continue(#it) => #it,
                ::core::ops::ControlFlow::Break(#it) => return #it,
            }
        }
    }

    fn totals(&self, stream: &Stream, source: &Ident) -> TokenStream {
        let Stream::Totals(callback) = stream else {
            let private = self.private(Span::mixed_site());
            return quote!(#private::no_totals(#private::Witness::of_item(&#source).cycles_shape()));
        };
        let [items, item] = ["items", "item"].map(local);
        let mut function = callback.function.clone();
        if let Expr::Closure(closure) = &mut function {
            // It is made anew for each item, and borrows from the closure around it.
            closure.capture = None;
        }
        let at = ends(&callback.function).0;
        let private = self.private(at);
        let applied = quote_spanned!(at=> &#private::apply(#item, #function));
        let quantity = self.quantity(&applied, &callback.result);
        let totals = callback.around(quote!(#private::totals(#items, move |#item| #quantity)));
        quote!({
            let #items = #private::Witness::of_item(&#source).cycles_shape();
            #totals
        })
    }

    fn stream_ending(&self, stream: &Stream) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, gives, hold, shape, output, source, totals, error] =
            ["returns", "gives", "hold", "shape", "output", "source", "totals", "error"].map(local);
        // Behind `impl Stream` the function gives our wrapper, and the body some other stream.
        let opaque = has_impl(&self.function.output);
        let loosen = opaque.then(|| quote!(.cycles_with_any_value()));
        let (body, read) = (self.future_of_body(&gives), self.totals(stream, &source));
        let failed =
            self.finish(&quote!(#private::Shape::fail(#shape, #error)), &quote!(#private::HandOff));
        let at = ends(&self.function.output).0;
        let guarded = |totals| quote_spanned!(at=> return #private::Shape::succeed(#shape, #private::Hold::stream(#hold, #source, #totals)));
        // Tells inference the declared type of the items before the closure needs it.
        let hint = opaque.then(|| guarded(self.never(&totals)));
        // Inside a returned future that has no effect yet, so the words must tell it.
        let item = self.function.output.as_ref().filter(|_| self.function.is_deferred());
        let item = inferred(item.and_then(return_type::item));
        let guarded = guarded(totals.to_token_stream());
        quote! {
            let #gives = #returns #loosen;
            let #output = #private::Hold::run(&mut #hold, #body).await;
            let #shape = #returns.cycles_shape();
            match #private::Shape::split(#gives.cycles_shape(), #output) {
                ::core::result::Result::Ok(#source) => {
                    let #totals = #private::Witness::NEW;
                    if false { #hint; }
                    let _ = #private::Witness::<#item>::of_item(&#source);
                    let #totals = #private::Witness::is(#totals, #read);
                    #guarded;
                }
                ::core::result::Result::Err(#error) => #failed,
            }
        }
    }

    pub(super) fn ending(&self) -> TokenStream {
        if let Some(stream) = &self.options.stream {
            return self.stream_ending(stream);
        }
        let private = self.private(Span::mixed_site());
        let [returns, hold, shape, output] = ["returns", "hold", "shape", "output"].map(local);
        let (body, value) = (self.future_of_body(&returns), local("value"));
        let measure = self.measure(|_| true).map(|measure| {
            quote! {
                if let ::core::option::Option::Some(#value) = #private::Shape::peek(#shape, &#output) {
                    let #hold = &mut #hold;
                    #measure
                }
            }
        });
        // A returned future is declared to be `Send`, often with an output that need not be.
        let carrier = if self.options.in_background || self.function.is_deferred() {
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
