//! Expands a plain function that returns a future. Its body runs immediately, and the reserve and
//! settlement run in the returned future.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Type;

use super::{Expander, local};
use crate::lower::GivenBox;
use crate::tokens::ends;
use crate::types::{self, FutureKind, has_impl, inferred};

impl Expander<'_> {
    /// Emits the closure or future that does the body's work. `witness` represents its result type.
    pub(super) fn work_of_body(&self, witness: &Ident) -> TokenStream {
        if self.function.is_deferred() {
            let future = local("future");
            quote!(#future)
        } else {
            self.body(witness)
        }
    }

    /// `work` is what an `async fn` would do once its options are gathered.
    pub(super) fn deferred(
        &self,
        kind: FutureKind,
        written: &Type,
        work: &TokenStream,
    ) -> TokenStream {
        let (private, at) = (self.private(Span::mixed_site()), ends(written).0);
        let [declared, expected, gives, future, returns, payer] =
            ["declared", "expected", "gives", "future", "returns", "payer"].map(local);
        let output = inferred(types::future(written).and_then(|future| future.output));
        let types = if kind == FutureKind::Opaque {
            quote! {
                let #declared = #private::Witness::<#private::Opaque>::NEW;
                let #expected = #private::Witness::<#output>::NEW;
                let #gives = #private::Witness::NEW;
            }
        } else {
            let (learn, private) = (self.learn_return_type(), self.private(at));
            let argument = Ident::new(&returns.to_string(), at);
            let of_box = quote_spanned!(at=> #private::declared_box(#argument));
            let of_body = if self.given_box == GivenBox::New {
                quote!(#private::Witness::NEW)
            } else {
                quote!(#returns)
            };
            quote!(#learn let (#declared, #expected) = #of_box; let #gives = #of_body;)
        };
        let body = self.body(&gives);
        let (run, resume) = if self.options.metered.is_some() {
            let resume = quote!(let #payer = #private::Payer::resume(#payer););
            (quote!(#private::run_metered(&#payer, #gives, #body)), Some(resume))
        } else {
            (quote!(#private::Witness::call(#gives, #body)), None)
        };
        // The witness is created inside the future, since a captured one would require the output
        // to outlive the future.
        let witness = if self.options.stream.is_some() && has_impl(&self.function.output) {
            quote!(#private::Witness::<#output>::NEW)
        } else {
            quote!(#private::Witness::of_output(&#future))
        };
        let (returns, made) = (self.declare_returns(&witness), Ident::new("__cycles_made", at));
        let spanned = self.private(at);
        let take = quote_spanned!(at=> #spanned::take_future(#expected, #made));
        quote_spanned! {Span::mixed_site()=>
            #types
            let #made = #run;
            let #future = #take;
            #private::box_future(#declared, async move {
                #returns
                #resume
                #work
            })
        }
    }
}
