//! Handles the body's return value, which may be a future that has not run yet.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::Type;

use super::measure::Needs;
use super::{Expander, local};
use crate::lower::GivenBox;
use crate::tokens::{ends, has_word};
use crate::types::{
    FutureKind, FutureType, first_future, future, has_impl, inferred, inside_option,
    inside_possible_result, is_plain_data, is_shared_reference,
};

/// The types of a function's result, as expressions.
pub(super) struct Types {
    /// The witness of the type that the body returns.
    pub(super) gives: TokenStream,
    /// The method that finds the `Shape` of that type, and of the function's return type.
    pub(super) shape: TokenStream,
    /// A `Finished` or an `Unfinished`, once `shape` is declared.
    pub(super) work: TokenStream,
}

/// Where the future is in a function's return type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Whole,
    InOption,
    /// In a type that may be an alias of `Result`. If it is not, the compiler emits the warning.
    InResult,
}

impl Expander<'_> {
    /// Returns the future in the written return type, unless its syntax shows that it cannot be
    /// wrapped.
    fn wrapped_future(&self) -> Option<(Place, FutureType<'_>)> {
        // An `async fn` has done its work when it returns, so its result is not wrapped. A
        // `metered` one is the exception: it pays for requests wherever it can.
        let wraps = self.function.is_blocking() || self.options.metered.is_some();
        let output = self.function.output.as_ref().filter(|_| wraps)?;
        let places = [
            (Place::Whole, Some(output)),
            (Place::InOption, inside_option(output)),
            (Place::InResult, inside_possible_result(output)),
        ];
        let found = places.into_iter().find_map(|(place, it)| Some((place, future(it?)?)));
        found.filter(|(_, future)| future.kind != FutureKind::Unwrappable)
    }

    /// Returns a future in the written return type that will be left unguarded.
    pub(super) fn unguarded_future(&self) -> Option<&Type> {
        match self.wrapped_future() {
            Some((_, future)) => first_future(future.output?),
            None => first_future(self.function.output.as_ref()?),
        }
    }

    pub(super) fn types(&self) -> Types {
        let (private, [returns, shape]) =
            (self.private(Span::mixed_site()), ["returns", "shape"].map(local));
        let at = ends(self.output_or_name()).0;
        let value = quote!(#private::Shape::value(#shape));
        let by_type = |made: TokenStream| {
            let returned = quote!(#private::Returned::new(#value, #private::#made));
            quote_spanned!(at=> #returned.cycles_work())
        };
        let Some((place, future)) = self.wrapped_future() else {
            // A type that is still being inferred would be mistaken for a future.
            let work = if has_impl(&self.function.output) || self.unguarded_future().is_some() {
                quote!(#private::Finished::new(#value))
            } else {
                by_type(quote!(AnyBox))
            };
            return Types { gives: quote!(#returns), shape: quote!(cycles_shape), work };
        };
        let output = inferred(future.output);
        let output = quote!(#private::Witness::<#output>::NEW);
        // Where the function returns our wrapper, the body returns some other future.
        let any_future = match place {
            Place::Whole => quote!(#private::Witness::NEW),
            Place::InOption => quote!(#private::Witness::<::core::option::Option<_>>::NEW),
            Place::InResult => quote!(#returns.cycles_with_any_value()),
        };
        let (gives, work) = match (future.kind, self.given_box) {
            (FutureKind::Opaque, _) if place == Place::InResult => {
                (any_future, quote_spanned!(at=> #shape.cycles_opaque_work(#output)))
            }
            (FutureKind::Opaque, _) => (any_future, quote!(#private::Unfinished::opaque(#output))),
            (_, GivenBox::New) => (any_future, by_type(quote!(NewBox))),
            (_, GivenBox::Any) => (quote!(#returns), by_type(quote!(AnyBox))),
        };
        let shape = match place {
            Place::Whole => quote!(cycles_plain_shape),
            Place::InOption => quote!(cycles_optional_shape),
            Place::InResult => quote!(cycles_shape),
        };
        Types { gives, shape, work }
    }

    /// Evaluates `run`, which yields the body's result, and converts that to the function's result.
    ///
    /// `convert` builds the declared value from the body's `value`. `on_error` runs before an error
    /// is returned.
    pub(super) fn as_declared(
        &self,
        Types { gives: gives_type, shape: shape_of, .. }: &Types,
        run: &TokenStream,
        convert: &TokenStream,
        on_error: &TokenStream,
    ) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [returns, gives, shape, output, value, error] =
            ["returns", "gives", "shape", "output", "value", "error"].map(local);
        quote_spanned!(Span::mixed_site()=> {
            let #gives = #gives_type;
            let #output = #run;
            let #shape = #returns.#shape_of();
            match #private::Shape::split(#gives.#shape_of(), #output) {
                ::core::result::Result::Ok(#value) => {
                    let #value = #convert;
                    #private::Shape::succeed(#shape, #value)
                }
                ::core::result::Result::Err(#error) => {
                    #on_error
                    #private::Shape::fail(#shape, #error)
                }
            }
        })
    }

    /// Converts the value that `refusal` returns to the declared type. Behind `impl Future`, a
    /// `fallback` has the body's type, which differs from the type that the function returns.
    pub(super) fn as_opaque_future(&self, refusal: &TokenStream) -> Option<TokenStream> {
        self.wrapped_future().filter(|(_, future)| future.kind == FutureKind::Opaque)?;
        let (types, [gives, value]) = (self.types(), ["gives", "value"].map(local));
        let (run, work) = (self.returning(&gives, &TokenStream::new(), refusal), &types.work);
        let unguarded = quote!(#work.cycles_unguarded(#value));
        let converted = self.as_declared(&types, &run, &unguarded, &TokenStream::new());
        Some(quote_spanned!(Span::mixed_site()=> return #converted))
    }

    /// Whether the closure that reads the cost can own the arguments that it uses, as it must to be
    /// stored in a future. A mutable reference is only lent, since the value may borrow from it.
    fn measure_can_move(&self) -> bool {
        let is_movable = |name: &Ident| {
            self.function
                .type_of(name)
                .is_some_and(|it| is_plain_data(&it) || is_shared_reference(&it))
        };
        self.wrapped_future().is_some()
            || !self.any_option_needs(Needs::ValueAndArguments)
            || self.passing.lent.iter().all(is_movable)
    }

    /// Runs the body of a plain function that has reserved, and settles either now or when the
    /// returned future ends.
    pub(super) fn blocking_ending(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [gives, hold, shape, output, value, work, carrier] =
            ["gives", "hold", "shape", "output", "value", "work", "carrier"].map(local);
        let (types, body) = (self.types(), self.body(&gives));
        let work_type = &types.work;
        // A future may outlive the arguments, so an option that needs only them is read
        // immediately.
        let now = self.measure(|needs| needs == Needs::OnlyArguments).map(|measure| {
            let warning = self.early_read_warning();
            quote!({ #warning let #hold = &mut #hold; let #value = &#value; #measure })
        });
        let later = self.measure(|needs| needs != Needs::OnlyArguments);
        let capture = self.measure_can_move().then(|| quote!(move));
        // The compiler may not know yet whether an `impl Trait` is `Send`, and would then require
        // it.
        let is_unknown = |output: &Type| has_impl(output) && !has_word(output, |it| it == "Send");
        let carrier_type =
            if self.wrapped_future().and_then(|it| it.1.output).is_some_and(is_unknown) {
                quote!(#private::HandOff)
            } else {
                quote!(#carrier.cycles_carrier())
            };
        let measure = quote_spanned! {Span::mixed_site()=>
            #capture |#hold, #output| {
                let #shape = #private::Witness::of(#output).cycles_shape();
                match #private::Shape::peek(#shape, #output) {
                    ::core::option::Option::Some(#value) => { #later true }
                    ::core::option::Option::None => false,
                }
            }
        };
        let guarded = quote_spanned!(Span::mixed_site()=> {
            let #work = #work_type;
            #now
            let #carrier = #work.cycles_output(&#value);
            let #carrier = #carrier_type;
            #work.cycles_guard(#hold, #value, #carrier, #measure)
        });
        let run = quote!(#private::run_blocking(&mut #hold, #gives, #body));
        self.as_declared(&types, &run, &guarded, &quote!(#private::fail_blocking(&mut #hold);))
    }
}
