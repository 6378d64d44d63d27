//! Writes the guarded function: gather the options, reserve, run the body, settle.
//!
//! The return type is never written out. A zero-sized witness learns it from a `return` that
//! cannot run, and passes it to the body, so aliases, `impl Trait`, coercions and `?` all work.

mod before;
mod body;
mod ending;
mod metered;

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Pat};

use crate::function::{Boxed, Function};
use crate::options::{Options, Unit};
use crate::tokens::ends;
use crate::valid::inlined;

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

/// Binds a closure's parameter to `value`.
fn bind(parameter: &Pat, value: &Ident) -> TokenStream {
    // Without the `match`, clippy calls `let _name = value` a binding with no effect.
    quote!(let #parameter = match () { () => #value };)
}

struct Expander<'a> {
    function: &'a Function,
    options: &'a Options,
}

pub(crate) fn function(function: &Function, options: &Options) -> TokenStream {
    let Function { head, inner_attributes, braces, boxed, .. } = function;
    let expander = Expander { function, options };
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
    quote!(#head #block)
}

impl Expander<'_> {
    /// The runtime crate. A path's first token is where errors about its call begin.
    fn runtime(&self, at: Span) -> TokenStream {
        let given = self.options.runtime.as_ref().map(ToTokens::to_token_stream);
        given.unwrap_or_else(|| quote_spanned!(at=> ::cycles_runtime))
    }

    fn private(&self, at: Span) -> TokenStream {
        let runtime = self.runtime(at);
        quote_spanned!(at=> #runtime::__private)
    }

    /// Reads a borrowed value as an amount. Errors point at `written`.
    fn quantity(&self, borrowed: &TokenStream, written: &Expr) -> TokenStream {
        let at = ends(written).0;
        let private = self.private(at);
        let unit = match self.options.unit {
            Some(Unit::Named(unit)) if unit != "UsdMicrocents" => quote_spanned!(at=> NotDollars),
            _ => quote_spanned!(at=> Dollars),
        };
        quote_spanned!(at=> #private::Reading::of(#private::#unit, #borrowed).quantity())
    }

    fn refusal(&self) -> TokenStream {
        let (error, returns) = (local("error"), local("returns"));
        match &self.options.fallback {
            Some(Expr::Closure(closure)) => {
                let parameter = &closure.inputs[0];
                let error = Ident::new(&error.to_string(), ends(parameter).1);
                let (bound, value) = (bind(parameter, &error), inlined(closure));
                quote!({
                    #bound
                    return match true { true => #value, false => #returns.never() };
                })
            }
            Some(path) => quote!(return #path(#error)),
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
        let [returns, spec, hold, error, wait] =
            ["returns", "spec", "hold", "error", "wait"].map(local);
        let (before, refusal, ending) = (self.before(), self.refusal(), self.ending());
        let unused = self.unused_arguments();
        quote_spanned! {Span::mixed_site()=>
            use #private::prelude::*;
            let #returns = #private::Witness::NEW;
            if false {
                return #returns.never();
            }
            #unused
            #before
            let mut #hold = match #private::begin(#spec).await {
                ::core::result::Result::Ok(#hold) => #hold,
                ::core::result::Result::Err(#error) => #refusal,
            };
            // The result lives only in this block, so the future holds no more than what waits.
            let #wait = { #ending };
            #wait.await
        }
    }
}
