//! Gives a returned closure the signature that `impl Fn(..)` declares.
//!
//! The compiler does that for a closure which the function itself returns. The body is now a
//! closure or a future of its own, whose return type has no bounds to take a signature from.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Block, Expr, ExprClosure, ExprReturn, Pat, PathArguments, Stmt, TraitBound, Type};

use crate::function::Function;
use crate::tokens::has_word;
use crate::types::{is_one_of, peel_type, traits};

const CLOSURES: [&str; 3] = ["Fn", "FnMut", "FnOnce"];
const ASYNC_CLOSURES: [&str; 3] = ["AsyncFn", "AsyncFnMut", "AsyncFnOnce"];

struct Returns<'a> {
    output: &'a Type,
    runtime: &'a TokenStream,
    has_changed: bool,
}

/// Annotates the parameters of an async closure, which has no trait object to infer them from.
fn type_parameters(closure: &mut ExprClosure, bound: &TraitBound) {
    let arguments = bound.path.segments.last().map(|last| &last.arguments);
    let Some(PathArguments::Parenthesized(signature)) = arguments else { return };
    // Higher-ranked lifetimes cannot be named here.
    if bound.lifetimes.is_some() {
        return;
    }
    for (parameter, declared) in closure.inputs.iter_mut().zip(&signature.inputs) {
        if !matches!(parameter, Pat::Type(_)) {
            let declared = &declared.ty;
            *parameter = Pat::Verbatim(quote!(#parameter: #declared));
        }
    }
}

impl Returns<'_> {
    fn in_block(&mut self, block: &mut Block, declared: &Type) {
        if let Some(Stmt::Expr(last, None)) = block.stmts.last_mut() {
            self.in_value(last, declared);
        }
    }

    /// Descends only as far as the compiler would, so not into an `if` or a call.
    fn in_value(&mut self, value: &mut Expr, declared: &Type) {
        match (value, peel_type(declared)) {
            (Expr::Block(inner), _) => self.in_block(&mut inner.block, declared),
            (Expr::Unsafe(inner), _) => self.in_block(&mut inner.block, declared),
            (Expr::Group(inner), _) => self.in_value(&mut inner.expr, declared),
            (Expr::Paren(inner), _) => self.in_value(&mut inner.expr, declared),
            (Expr::Tuple(values), Type::Tuple(types)) => {
                for (value, declared) in values.elems.iter_mut().zip(&types.elems) {
                    self.in_value(value, declared);
                }
            }
            (value @ Expr::Closure(_), Type::ImplTrait(_)) => self.declare(value, declared),
            _ => {}
        }
    }

    fn declare(&mut self, value: &mut Expr, declared: &Type) {
        let bound = |names| traits(declared).find(|bound| is_one_of(bound, names));
        if let Some(bound) = bound(&CLOSURES) {
            let runtime = self.runtime;
            *value = Expr::Verbatim(quote_spanned!(Span::mixed_site()=> {
                let mut __cycles_slot = ::core::option::Option::None;
                let _: &dyn #bound = #runtime::__private::stash(&mut __cycles_slot, #value);
                ::core::option::Option::unwrap(__cycles_slot)
            }));
            self.has_changed = true;
        } else if let (Some(bound), Expr::Closure(closure)) = (bound(&ASYNC_CLOSURES), value) {
            type_parameters(closure, bound);
            self.has_changed = true;
        }
    }
}

impl VisitMut for Returns<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Closure(_) | Expr::Async(_) => {}
            Expr::Return(ExprReturn { expr: Some(value), .. }) => self.in_value(value, self.output),
            _ => syn::visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

pub(super) fn declare_signatures(function: &mut Function, runtime: &TokenStream) {
    let is_closure = |word: &str| CLOSURES.contains(&word) || ASYNC_CLOSURES.contains(&word);
    let output = function.output.as_ref().filter(|output| has_word(output, is_closure));
    // The body of a function that returns a future evaluates to the future, not to its output.
    let Some(output) = output.filter(|_| !function.is_deferred()) else { return };
    let Some(mut body) = function.parsed_body() else { return };
    let mut returns = Returns { output, runtime, has_changed: false };
    returns.visit_block_mut(&mut body);
    returns.in_block(&mut body, output);
    if returns.has_changed {
        function.body = body.into_token_stream();
    }
}
