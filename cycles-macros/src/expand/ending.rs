//! Runs the body, reads its cost, and gives what is left to wait for.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

use super::{Expander, borrow, local};
use crate::options::{Actual, Callback, Capture, Stream};
use crate::tokens::{ends, has_word};

impl Callback {
    /// Evaluates `call` with what the callback's block had copied for it in scope.
    fn around(&self, call: TokenStream) -> TokenStream {
        match self.capture.as_ref().map(Capture::restore) {
            Some(restore) => quote!({ #restore #call }),
            None => call,
        }
    }
}

impl Expander<'_> {
    fn apply(&self, callback: &Callback, value: &Ident) -> TokenStream {
        let at = ends(&callback.function).0;
        let (private, function) = (self.private(at), &callback.function);
        callback.around(quote_spanned!(at=> #private::apply(#value, #function)))
    }

    fn measure(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [hold, shape, output, value] = ["hold", "shape", "output", "value"].map(local);
        let actual = self.options.actual.as_ref().map(|given| match given {
            Actual::Expression(expr) => self.quantity(&borrow(expr), expr),
            Actual::Path(path) => {
                let private = self.private(ends(path).0);
                quote_spanned!(ends(path).0=> #private::read_path(#value, #path))
            }
            Actual::Closure(callback) => {
                let applied = self.apply(callback, &value);
                self.quantity(&quote!(&#applied), &callback.result)
            }
        });
        let actual = actual.map(|it| quote!(#private::Hold::actual(&mut #hold, || #it);));
        let metrics = self.options.metrics.as_ref().map(|callback| {
            let at = ends(&callback.function).0;
            let (runtime, private) = (self.options.runtime(at), self.private(at));
            let function = &callback.function;
            let read = callback.around(
                quote_spanned!(at=> #private::apply::<_, #runtime::Metrics>(#value, #function)),
            );
            quote!(#private::Hold::metrics(&#hold, || #read);)
        });
        if actual.is_none() && metrics.is_none() {
            return TokenStream::new();
        }
        quote!(if let ::core::option::Option::Some(#value) = #private::Shape::peek(#shape, &#output) { #actual #metrics })
    }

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
        let opaque = has_word(&self.function.output, |word| word == "impl");
        let loosen = opaque.then(|| quote!(#private::Witness::with_any_value));
        let (body, read) = (self.body(&gives), self.totals(stream, &source));
        let failed =
            self.finish(&quote!(#private::Shape::fail(#shape, #error)), &quote!(#private::HandOff));
        let at = ends(&self.function.output).0;
        let guarded = |totals| quote_spanned!(at=> return #private::Shape::succeed(#shape, #private::Hold::stream(#hold, #source, #totals)));
        // Tells inference the declared type of the items before the closure needs it.
        let hint = opaque.then(|| guarded(self.never(&totals)));
        let guarded = guarded(totals.to_token_stream());
        quote! {
            let #gives = #loosen(#returns);
            let #output = #private::Hold::run(&mut #hold, #body).await;
            let #shape = #returns.cycles_shape();
            match #private::Shape::split(#gives.cycles_shape(), #output) {
                ::core::result::Result::Ok(#source) => {
                    let #totals = #private::Witness::NEW;
                    if false { #hint; }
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
        let (body, measure) = (self.body(&returns), self.measure());
        if self.function.is_plain() {
            return quote! {
                let #output = #private::run_blocking(&mut #hold, #returns, #body);
                let #shape = #returns.cycles_shape();
                #measure
                #private::finish_blocking(&mut #hold, #shape, #output)
            };
        }
        let carrier = if self.options.in_background {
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
