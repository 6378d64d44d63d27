//! A `metered` function: it holds nothing, and says who pays for the model requests made inside it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Type;

use super::{Expander, local};
use crate::tokens::{ends, has_word};

impl Expander<'_> {
    /// Evaluates to `source`, a stream, carrying the function's context. `give` returns such a value.
    fn carried(&self, source: &Ident, give: &dyn Fn(TokenStream) -> TokenStream) -> TokenStream {
        let (private, [payer, mend]) =
            (self.private(Span::mixed_site()), ["payer", "mend"].map(local));
        // Tells inference the declared type of the items before their errors are looked at.
        let hint = has_word(&self.function.output, |word| word == "impl")
            .then(|| give(quote!(#private::Payer::stream(&#payer, #source, #private::Witness::never(#private::Witness::NEW)))));
        quote!({
            if false { #hint; }
            let #mend = #private::Witness::of_item(&#source).cycles_mender();
            #private::Payer::stream(&#payer, #source, #mend)
        })
    }

    /// Runs the body and returns, unless a refusal stopped it and there is a fallback.
    fn metered_ending(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, gives, payer, shape, output, source, error] =
            ["returns", "gives", "payer", "shape", "output", "source", "error"].map(local);
        let (body, at) = (self.body(&gives), ends(&self.function.output).0);
        let run = if self.function.is_plain() {
            quote!(#private::run_metered(&#payer, #gives, #body))
        } else {
            quote!(#private::Payer::run(&#payer, #body).await)
        };
        let is_stream = self.options.stream.is_some();
        if is_stream && matches!(self.function.output, Some(Type::ImplTrait(_))) {
            let carried = self.carried(&source, &|stream| quote!(return #stream));
            return quote! {
                let #gives = #private::Witness::NEW;
                let #source = #run;
                #carried
            };
        }
        // Behind `impl Stream` the function gives our wrapper, and the body some other stream.
        let opaque = is_stream && has_word(&self.function.output, |word| word == "impl");
        let loosen = opaque.then(|| quote!(#private::Witness::with_any_value));
        let value = if is_stream {
            self.carried(
                &source,
                &|stream| quote!(return #private::Shape::succeed(#shape, #stream)),
            )
        } else {
            quote!(#private::Shape::value(#shape).cycles_carry(&#payer, #source))
        };
        let end = if self.options.fallback.is_some() {
            let refusal = self.refusal();
            quote! {
                let #error = match #shape.cycles_unless_stopped(#output, &#payer) {
                    ::core::result::Result::Ok(#output) => return #output,
                    ::core::result::Result::Err(#error) => #error,
                };
                #refusal
            }
        } else {
            quote_spanned!(at=> #shape.cycles_with_refusal(#output, &#payer))
        };
        quote! {
            let #gives = #loosen(#returns);
            let #output = #run;
            let #shape = #returns.cycles_shape();
            let #output = match #private::Shape::split(#gives.cycles_shape(), #output) {
                ::core::result::Result::Ok(#source) => {
                    let #source = #value;
                    #private::Shape::succeed(#shape, #source)
                }
                ::core::result::Result::Err(#error) => #private::Shape::fail(#shape, #error),
            };
            #end
        }
    }

    pub(super) fn metered(&self, option: &Ident) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [spec, payer] = ["spec", "payer"].map(local);
        let returns = self.learn_return_type();
        let (before, ending, unused) =
            (self.before(), self.metered_ending(), self.unused_arguments());
        let needs = self.private(option.span());
        let feature = quote_spanned!(option.span()=> const _: () = #needs::require_meter(););
        quote_spanned! {Span::mixed_site()=>
            use #private::prelude::*;
            #feature
            #returns
            #unused
            #before
            let #payer = #private::Payer::begin(&mut #spec);
            #ending
        }
    }
}
