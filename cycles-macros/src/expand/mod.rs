//! Writes the guarded function: gather the options, reserve, run the body, settle.
//!
//! The return type is never written out. A zero-sized witness learns it from a `return` that
//! cannot run, and passes it to the body, so aliases, `impl Trait`, coercions and `?` all work.
//!
//! Everything is called by its path, since a user's blanket trait could answer a method call. The
//! exceptions choose a method by the receiver's type, and their names start with `cycles_`.

mod before;
mod body;
mod ending;
mod metered;

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Expr;

use crate::function::{Boxed, Function};
use crate::lower::{Lowered, Passing};
use crate::options::{Options, Unit};
use crate::tokens::{bind, ends};

/// A variable that the user's code can neither see nor shadow.
fn local(name: &str) -> Ident {
    Ident::new(&format!("__cycles_{name}"), Span::mixed_site())
}

/// `&(expr)`, covering all of the user's expression in an error.
fn borrow(expr: &Expr) -> TokenStream {
    let (first, last) = ends(expr);
    let (ampersand, inside) = (quote_spanned!(first=> &), quote_spanned!(last=> (#expr)));
    quote!(#ampersand #inside)
}

struct Expander<'a> {
    function: &'a Function,
    options: &'a Options,
    passing: &'a Passing,
}

pub(crate) fn function(Lowered { function, options, passing }: &Lowered) -> TokenStream {
    let Function { attributes, visibility, signature, inner_attributes, braces, boxed, .. } =
        function;
    let expander = Expander { function, options, passing };
    let guarded = options
        .metered
        .as_ref()
        .map_or_else(|| expander.guarded(), |option| expander.metered(option));
    let statements = match boxed {
        None => guarded,
        Some(Boxed { before, preamble }) => {
            quote!(#(#before)* ::std::boxed::Box::pin(async move { #(#preamble)* #guarded }))
        }
    };
    let mut block = Group::new(Delimiter::Brace, quote!(#(#inner_attributes)* #statements));
    block.set_span(*braces);
    quote!(#(#attributes)* #visibility #signature #block)
}

impl Expander<'_> {
    fn private(&self, at: Span) -> TokenStream {
        let runtime = self.options.runtime(at);
        quote_spanned!(at=> #runtime::__private)
    }

    /// A value of the type that `witness` stands for, in a branch that cannot run.
    fn never(&self, witness: &Ident) -> TokenStream {
        let private = self.private(Span::mixed_site());
        quote!(#private::Witness::never(#witness))
    }

    /// Declares the witness of the type that `return` takes here.
    fn learn_return_type(&self) -> TokenStream {
        let (private, returns) = (self.private(Span::mixed_site()), local("returns"));
        let never = self.never(&returns);
        quote_spanned! {Span::mixed_site()=>
            let #returns = #private::Witness::NEW;
            if false {
                return #never;
            }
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

    fn refusal(&self) -> TokenStream {
        let (error, returns) = (local("error"), local("returns"));
        match &self.options.fallback {
            Some(Expr::Closure(closure)) => {
                let parameter = &closure.inputs[0];
                let error = Ident::new(&error.to_string(), ends(parameter).1);
                let (bound, value) = (bind(parameter, &error), &closure.body);
                let never = self.never(&returns);
                quote!({
                    #bound
                    return match true { true => #value, false => #never };
                })
            }
            Some(path) if self.function.is_plain() => quote!(return #path(#error)),
            Some(path) => {
                let (private, given) =
                    (self.private(Span::mixed_site()), Ident::new("__cycles_given", ends(path).0));
                quote!({
                    let #given = match #private::Fallback::new(#returns, #path(#error)).cycles_resolve() {
                        ::core::ops::ControlFlow::Break(#given) => return #given,
                        ::core::ops::ControlFlow::Continue(#given) => #given,
                    };
                    return #given.await;
                })
            }
            None => {
                let name = self.function.signature.ident.to_token_stream();
                let (first, last) =
                    ends(self.function.output.as_ref().map_or(name, ToTokens::to_token_stream));
                let (private, argument) = (self.private(first), quote_spanned!(last=> (#error)));
                quote_spanned!(first=> return #private::refuse #argument)
            }
        }
    }

    fn guarded(&self) -> TokenStream {
        let private = self.private(Span::mixed_site());
        let [spec, hold, error, wait] = ["spec", "hold", "error", "wait"].map(local);
        let (before, refusal, ending) = (self.before(), self.refusal(), self.ending());
        let (returns, unused) = (self.learn_return_type(), self.unused_arguments());
        let (begin, ending) = if self.function.is_plain() {
            (quote!(#private::begin_blocking(#spec)), ending)
        } else {
            // The result lives only in this block, so the future holds no more than what waits.
            (quote!(#private::begin(#spec).await), quote!(let #wait = { #ending }; #wait.await))
        };
        quote_spanned! {Span::mixed_site()=>
            use #private::prelude::*;
            #returns
            #unused
            #before
            let mut #hold = match #begin {
                ::core::result::Result::Ok(#hold) => #hold,
                ::core::result::Result::Err(#error) => #refusal,
            };
            #ending
        }
    }
}
