//! Expands a function that returns a stream. The stream takes over the hold or the payer.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Expr;

use super::{Expander, local};
use crate::options::Stream;
use crate::tokens::ends;
use crate::types::{self, has_impl, inferred, value_of};

impl Expander<'_> {
    fn totals(&self, stream: &Stream, source: &Ident) -> TokenStream {
        let Stream::Totals(callback) = stream else {
            let private = self.private(Span::mixed_site());
            return quote!(#private::no_totals(#private::Witness::of_item(&#source).cycles_shape()));
        };
        let [items, item] = ["items", "item"].map(local);
        let mut function = callback.function.clone();
        if let Expr::Closure(closure) = &mut function {
            // The closure is recreated for each item, and borrows from the enclosing closure.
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

    /// Emits the witness of the body's result type. Behind `impl Stream` the function returns our
    /// wrapper, and the body returns some other stream.
    pub(super) fn gives_stream(&self) -> TokenStream {
        let returns = local("returns");
        let loosen = has_impl(&self.function.output).then(|| quote!(.cycles_with_any_value()));
        quote!(#returns #loosen)
    }

    /// Evaluates to `source` in a wrapper, as the declared type.
    ///
    /// `wrap` emits that wrapper, given the closure or function that `per_item` evaluates to.
    /// `give` emits the code that returns such a value.
    pub(super) fn wrapped_stream(
        &self,
        source: &Ident,
        per_item: &TokenStream,
        wrap: &dyn Fn(&TokenStream) -> TokenStream,
        give: &dyn Fn(&TokenStream) -> TokenStream,
    ) -> TokenStream {
        let (private, [each, rebox]) =
            (self.private(Span::mixed_site()), ["each", "rebox"].map(local));
        let (output, wrapper) = (self.function.output.as_ref(), wrap(&quote!(#each)));
        if !has_impl(output) {
            let at = ends(output.map(value_of)).0;
            let (private, argument) = (self.private(at), Ident::new(&source.to_string(), at));
            let unbox = quote_spanned!(at=> #private::unbox_stream(#argument));
            return quote!({
                let (#source, #rebox) = #unbox;
                let #each = #per_item;
                #rebox(#wrapper)
            });
        }
        // Both hints let the compiler infer the declared item type before `per_item` needs it.
        // Inside a returned future a `return` is not enough, so the written item type is used.
        let hint = give(&wrap(&self.never(&each)));
        let item = inferred(output.filter(|_| self.function.is_deferred()).and_then(types::item));
        quote_spanned!(Span::mixed_site()=> {
            let #each = #private::Witness::NEW;
            if false { #hint; }
            let _ = #private::Witness::<#item>::of_item(&#source);
            let #each = #private::Witness::is(#each, #per_item);
            #wrapper
        })
    }

    pub(super) fn stream_ending(&self, stream: &Stream) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, gives, hold, shape, output, source, error] =
            ["returns", "gives", "hold", "shape", "output", "source", "error"].map(local);
        let (body, gives_type) = (self.work_of_body(&gives), self.gives_stream());
        let failure = quote!(#private::Shape::fail(#shape, #error));
        let (run, failed) = if self.function.is_blocking() {
            let run = quote!(#private::run_blocking(&mut #hold, #gives, #body));
            (run, quote!({ #private::fail_blocking(&mut #hold); #failure }))
        } else {
            let run = quote!(#private::Hold::run(&mut #hold, #body).await);
            (run, self.finish(&failure, &quote!(#private::HandOff)))
        };
        let at = ends(&self.function.output).0;
        let wrap = |totals: &TokenStream| quote_spanned!(at=> #private::Hold::stream(#hold, #source, #totals));
        let give = |stream: &TokenStream| quote_spanned!(at=> return #private::Shape::succeed(#shape, #stream));
        let guarded =
            give(&self.wrapped_stream(&source, &self.totals(stream, &source), &wrap, &give));
        quote! {
            let #gives = #gives_type;
            let #output = #run;
            let #shape = #returns.cycles_shape();
            match #private::Shape::split(#gives.cycles_shape(), #output) {
                ::core::result::Result::Ok(#source) => #guarded,
                ::core::result::Result::Err(#error) => #failed,
            }
        }
    }
}
