//! Writes the guarded function: gather the options, reserve, run the body, settle.
//!
//! The return type is never written out. A zero-sized witness infers it from an unreachable
//! `return`, and passes it to the body, so aliases, `impl Trait`, coercions and `?` all work.
//!
//! Everything is called by its path, since a user's blanket trait could intercept a method call.
//! The exceptions choose a method by the receiver's type, and their names start with `cycles_`.

mod before;
mod body;
mod deferred;
mod ending;
mod fallback;
mod measure;
mod metered;
mod returned;
mod stream;
mod warnings;

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, Type};

use crate::function::{Boxed, Function};
use crate::lower::{GivenBox, Lowered, Passing};
use crate::options::{Options, Unit};
use crate::timing::Timing;
use crate::tokens::ends;
use crate::types::peel_type;

/// A variable that the user's code can neither see nor shadow.
fn local(name: &str) -> Ident {
    Ident::new(&format!("__cycles_{name}"), Span::mixed_site())
}

/// Emits `&(expr)`, spanned so that an error covers all of the user's expression.
fn borrow(expr: &Expr) -> TokenStream {
    let (first, last) = ends(expr);
    let (ampersand, inside) = (quote_spanned!(first=> &), quote_spanned!(last=> (#expr)));
    quote!(#ampersand #inside)
}

struct Expander<'a> {
    function: &'a Function,
    options: &'a Options,
    passing: &'a Passing,
    given_box: GivenBox,
}

pub(crate) fn function(Lowered { function, options, passing, given_box }: &Lowered) -> TokenStream {
    let Function { attributes, visibility, signature, inner_attributes, braces, boxed, .. } =
        function;
    let expander = Expander { function, options, passing, given_box: *given_box };
    let guarded = expander.statements();
    let statements = match boxed {
        None => guarded,
        Some(Boxed { before, preamble }) => {
            quote!(#(#before)* ::std::boxed::Box::pin(async move { #(#preamble)* #guarded }))
        }
    };
    let mut block = Group::new(Delimiter::Brace, quote!(#(#inner_attributes)* #statements));
    // Clippy requires a canonical body for these methods, unless a macro generated it.
    let is_canonical = signature.ident == "clone" || signature.ident == "partial_cmp";
    block.set_span(if is_canonical { Span::mixed_site().located_at(*braces) } else { *braces });
    quote!(#(#attributes)* #visibility #signature #block)
}

impl Expander<'_> {
    fn private(&self, at: Span) -> TokenStream {
        let runtime = self.options.runtime(at);
        quote_spanned!(at=> #runtime::__private)
    }

    /// Emits a value of the type that `witness` represents, for use in an unreachable branch.
    fn never(&self, witness: &Ident) -> TokenStream {
        let private = self.private(Span::mixed_site());
        quote!(#private::Witness::never(#witness))
    }

    /// Declares `returns` as `witness`, and ties it to the type that `return` takes here.
    fn declare_returns(&self, witness: &TokenStream) -> TokenStream {
        let returns = local("returns");
        let never = self.never(&returns);
        quote_spanned! {Span::mixed_site()=>
            let #returns = #witness;
            if false {
                return #never;
            }
        }
    }

    /// Like `declare_returns`, with a witness whose type is still to be inferred.
    fn learn_return_type(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        self.declare_returns(&quote!(#private::Witness::NEW))
    }

    /// Runs `statements` in a closure or future of their own, where `return` takes `witness`'s
    /// type.
    fn returning(
        &self,
        witness: &Ident,
        capture: &TokenStream,
        statements: &TokenStream,
    ) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let returns = self.declare_returns(&quote!(#witness));
        if self.function.is_blocking() {
            quote!(#private::Witness::call(#witness, #capture || { #returns #statements }))
        } else {
            quote!(async #capture { #returns #statements }.await)
        }
    }

    /// Reads a borrowed value as an amount. Errors point at `written`.
    fn quantity(&self, borrowed: &TokenStream, written: &Expr) -> TokenStream {
        let at = ends(written).0;
        let private = self.private(at);
        let unit = match self.options.unit {
            Some(Unit::Named(unit)) if unit != "UsdMicrocents" => quote_spanned!(at=> NotDollars),
            _ => quote_spanned!(at=> Dollars),
        };
        quote_spanned!(at=> #private::Reading::of(#private::#unit, #borrowed).cycles_quantity())
    }

    /// Reserves, and then runs the body or returns the refusal.
    fn guarded(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [spec, hold, error, wait] = ["spec", "hold", "error", "wait"].map(local);
        let ending = match &self.options.stream {
            Some(stream) => self.stream_ending(stream),
            None if self.function.is_blocking() => self.blocking_ending(),
            None => self.ending(),
        };
        let (begin, ending) = if self.function.is_blocking() {
            (quote!(#private::begin_blocking(#spec)), ending)
        } else {
            // The result lives only in this block, so the future stores only `wait` across the
            // await.
            (quote!(#private::begin(#spec).await), quote!(let #wait = { #ending }; #wait.await))
        };
        let refusal = self.refusal();
        quote_spanned! {Span::mixed_site()=>
            let mut #hold = match #begin {
                ::core::result::Result::Ok(#hold) => #hold,
                ::core::result::Result::Err(#error) => #refusal,
            };
            #ending
        }
    }

    /// Runs `work` for a function that returns `!`. Code after any value of that type is reported
    /// as unreachable, so a substitute type is used.
    fn diverging(&self, work: &TokenStream) -> TokenStream {
        let (private, returns) = (self.private(Span::mixed_site()), local("returns"));
        let done = self.returning(&returns, &quote!(move), work);
        quote_spanned! {Span::mixed_site()=>
            let #returns = #private::Witness::<#private::Never>::NEW;
            #private::Never::diverge(#done)
        }
    }

    /// Emits the whole new body of the function.
    fn statements(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let (warning, unused, before) = (
            self.future_warning().or(self.spawn_warning()),
            self.unused_arguments(),
            self.before(),
        );
        let moved = self.uses_after_move();
        let payer = self.options.metered.as_ref().map(|option| self.begin_payer(option));
        let work = if payer.is_some() { self.metered() } else { self.guarded() };
        let output = self.function.output.as_ref().map(peel_type);
        let (returns, work) = match &self.function.timing {
            Timing::Deferred { kind, declared } => (None, self.deferred(*kind, declared, &work)),
            _ if matches!(output, Some(Type::Never(_))) => (None, self.diverging(&work)),
            Timing::Async | Timing::Blocking => (Some(self.learn_return_type()), work),
        };
        quote_spanned! {Span::mixed_site()=>
            use #private::prelude::*;
            #returns
            #warning
            #unused
            #moved
            #before
            #payer
            #work
        }
    }
}
