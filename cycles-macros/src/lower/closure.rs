//! Turns closures into code that can be inlined.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprClosure, ExprReturn, FnArg, Pat, ReturnType, Stmt, Type};

use super::arms;
use crate::function::Function;
use crate::options::{Callback, Typed, Value, View};
use crate::tokens::{bind, ends, has_question_mark, has_word, peel, unbraced, uses};
use crate::types::is_primitive;

/// Replaces `return` with `break` in an inlined closure, where it would exit the whole function.
struct ReturnsToBreaks(bool);

impl VisitMut for ReturnsToBreaks {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Closure(_) | Expr::Async(_)) {
            return;
        }
        syn::visit_mut::visit_expr_mut(self, expr);
        if let Expr::Return(ExprReturn { expr: value, .. }) = expr {
            *expr = Expr::Verbatim(quote!(break '__cycles_value #value));
            self.0 = true;
        }
    }

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}

/// Unwraps a body that is only a `return`, which would become a `break` that triggers lints.
fn without_lone_return(body: &Expr) -> Expr {
    let statements = if let Expr::Block(block) = body { &block.block.stmts[..] } else { &[] };
    let only = if let [Stmt::Expr(only, _)] = statements { only } else { body };
    if let Expr::Return(ExprReturn { expr: Some(value), .. }) = only {
        (**value).clone()
    } else {
        body.clone()
    }
}

/// Adds parentheses where needed: at the start of a statement, `match a { .. } * b` would be parsed
/// as two statements.
fn standalone(body: Expr) -> Expr {
    let is_operation =
        matches!(body, Expr::Binary(_) | Expr::Cast(_) | Expr::Index(_) | Expr::Range(_));
    let starts_with_block =
        body.to_token_stream().into_iter().next().is_some_and(|first| match first {
            TokenTree::Ident(word) => ["if", "loop", "match", "unsafe"].iter().any(|it| word == it),
            TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
            _ => false,
        });
    if is_operation && starts_with_block { Expr::Verbatim(quote!((#body))) } else { body }
}

/// A closure's body, as an expression with the closure's value.
pub(super) fn inlined(closure: &ExprClosure) -> Expr {
    // A closure that uses `?` with its own return type must stay a closure, or become a future.
    if let ExprClosure { output: ReturnType::Type(_, output), body, .. } = closure
        && has_question_mark(body)
    {
        return Expr::Verbatim(if has_word(body, |word| word == "await") {
            quote!(::core::convert::identity::<#output>(async #body.await))
        } else {
            quote!((|| -> #output #body)())
        });
    }
    let (mut body, mut returns) =
        (unbraced(&without_lone_return(&closure.body)), ReturnsToBreaks(false));
    returns.visit_expr_mut(&mut body);
    let body = standalone(body);
    let body = match (peel(&body), returns.0) {
        (Expr::Async(_), _) => quote!(#body.await),
        (_, true) => quote!('__cycles_value: { #body }),
        _ if matches!(closure.output, ReturnType::Default) => return body,
        _ => body.into_token_stream(),
    };
    Expr::Verbatim(match &closure.output {
        // The `match` keeps a body that only panics from making what follows "unreachable".
        ReturnType::Type(_, output) => quote!(::core::convert::identity::<#output>(
            match true { true => #body, false => ::core::option::Option::unwrap(::core::option::Option::None) }
        )),
        ReturnType::Default => body,
    })
}

fn choose_view(Typed { name, declared, view }: &mut Typed, body: &mut Expr, function: &Function) {
    let is_whole_body = matches!(peel(body), Expr::Path(only) if only.path.is_ident(name));
    // A copy cannot be used if the argument is mutable, or if it may be a reference to this type.
    let written = declared.to_token_stream().to_string();
    let may_differ = function.signature.inputs.iter().any(|input| {
        matches!(input, FnArg::Typed(it) if uses(&it.pat, name) && has_word(it, |word| word == "mut" || word == written))
    });
    *view = match &*declared {
        _ if has_word(&*declared, |word| word == "dyn") => View::Unchanged,
        Type::Reference(to) if to.mutability.is_none() => View::Reference,
        _ if is_primitive(declared) && !may_differ => View::Copy,
        _ if is_whole_body => {
            *declared = Type::Verbatim(quote!(&#declared));
            *body = Expr::Verbatim(quote_spanned!(ends(&*body).0=> *#body));
            View::Reference
        }
        _ => View::Unchanged,
    };
}

pub(super) fn inline_value(value: &mut Value, function: &Function, runtime: &TokenStream) {
    if let Expr::Closure(closure) = peel(&value.expr) {
        let mut closure = closure.clone();
        arms::clone_arguments(&mut closure.body, function, runtime);
        value.expr = inlined(&closure);
        for typed in &mut value.typed {
            choose_view(typed, &mut value.expr, function);
        }
    } else {
        arms::clone_arguments(&mut value.expr, function, runtime);
    }
}

/// Moves the parameter's type to a `let`, so that `&str` fits a `String` too.
pub(super) fn untype_parameter(callback: &mut Callback) {
    if let Expr::Closure(closure) = &mut callback.function
        && let Some(typed @ Pat::Type(_)) = closure.inputs.first_mut()
    {
        let given = Ident::new("__cycles_given", ends(&*typed).0);
        let (bound, body) = (bind(typed, &given), standalone(unbraced(&closure.body)));
        *closure.body = Expr::Verbatim(quote!({ #bound #body }));
        *typed = Pat::Verbatim(given.into_token_stream());
    }
}
