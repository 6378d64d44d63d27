//! Expands a `metered` function, which reserves nothing itself and sets the payer for the model
//! requests made inside it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Type;

use super::{Expander, local};
use crate::tokens::ends;

impl Expander<'_> {
    /// Evaluates to the stream `source`, wrapped to carry the function's context. `give` emits the
    /// code that returns such a value.
    fn carried(&self, source: &Ident, give: &dyn Fn(&TokenStream) -> TokenStream) -> TokenStream {
        let (private, payer) = (self.private(Span::mixed_site()), local("payer"));
        let map_error = quote!(#private::Witness::of_item(&#source).cycles_mender());
        let wrap =
            |map_error: &TokenStream| quote!(#private::Payer::stream(&#payer, #source, #map_error));
        self.wrapped_stream(source, &map_error, &wrap, give)
    }

    /// Runs the body and returns its result, unless a refusal stopped it and there is a fallback.
    pub(super) fn metered(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, gives, payer, shape, output, source, error, work, map_error] =
            ["returns", "gives", "payer", "shape", "output", "value", "error", "work", "map_error"]
                .map(local);
        let (body, at) = (self.work_of_body(&gives), ends(self.output_or_name()).0);
        let run = if self.function.is_blocking() {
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
        let mut types = self.types();
        if is_stream {
            types.gives = self.gives_stream();
        }
        let value = if is_stream {
            self.carried(
                &source,
                &|stream| quote!(return #private::Shape::succeed(#shape, #stream)),
            )
        } else {
            let (work_type, warning) = (&types.work, self.future_refusal_warning());
            quote!({
                let #work = #work_type;
                #warning
                let #map_error = #work.cycles_output(&#source).cycles_mender();
                let #source = #work.cycles_pay_for(&#payer, #source, #map_error);
                #private::Witness::of(&#source).cycles_carry(&#payer, #source)
            })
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
            let warning = self.lost_refusal_warning();
            quote_spanned!(at=> #warning #shape.cycles_with_refusal(#output, &#payer))
        };
        let result = self.as_declared(&types, &run, &value, &TokenStream::new());
        quote! {
            let #output = #result;
            let #shape = #returns.cycles_shape();
            #end
        }
    }

    pub(super) fn begin_payer(&self, option: &Ident) -> TokenStream {
        let (private, needs) = (self.private(Span::mixed_site()), self.private(option.span()));
        let [spec, payer] = ["spec", "payer"].map(local);
        let feature = quote_spanned!(option.span()=> const _: () = #needs::require_meter(););
        quote!({ #feature } let #payer = #private::Payer::begin(&mut #spec);)
    }
}
