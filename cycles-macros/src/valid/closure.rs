//! Checks closures: those that name arguments, and those that are called after the body.

use proc_macro2::Ident;
use quote::{ToTokens, quote};
use syn::{Expr, ExprClosure, Pat, PatIdent, Stmt};

use crate::errors::{Errors, fail};
use crate::function::Function;
use crate::options::{Callback, Capture, Typed, Value, View};
use crate::tokens::{bindings, has_word, peel, uses};

fn no_such_argument(pattern: &Pat, function: &Function) -> String {
    let names = function.arguments.iter().map(|argument| argument.name.to_string());
    let names: Vec<String> = names
        .filter(|name| name != "self" && !name.starts_with("__"))
        .map(|n| format!("`{n}`"))
        .collect();
    let (written, function) = (pattern.to_token_stream(), &function.signature.ident);
    let choices = if names.is_empty() {
        "which has none".to_owned()
    } else {
        format!("which are {}", names.join(", "))
    };
    format!(
        "`{written}` is not an argument; a parameter here names one of the arguments of `{function}`, {choices}"
    )
}

pub(super) fn value(expr: &Expr, function: &Function, errors: &mut Errors) -> Value {
    let Expr::Closure(closure) = peel(expr) else {
        return Value { typed: Vec::new(), expr: expr.clone() };
    };
    let mut typed = Vec::new();
    for parameter in &closure.inputs {
        let (pattern, declared) = match parameter {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            _ => (parameter, None),
        };
        match pattern {
            Pat::Ident(name) if function.argument(&name.ident).is_some() => {
                if let Some(mutability) = name.mutability {
                    let name = &name.ident;
                    let message = format!(
                        "this would change the argument itself; remove `mut`, and start the closure with `let mut {name} = {name};`"
                    );
                    errors.at(mutability, message);
                }
                // A `let` cannot have an `impl Trait` type, so such a type cannot be checked.
                let declared =
                    declared.filter(|declared| !has_word(declared, |word| word == "impl"));
                typed.extend(declared.map(|declared| Typed {
                    name: name.ident.clone(),
                    declared: declared.clone(),
                    view: View::Unchanged,
                }));
            }
            _ => errors.at(pattern, no_such_argument(pattern, function)),
        }
    }
    Value { typed, expr: expr.clone() }
}

/// Rejects a closure that does not take exactly one parameter, as `example` does.
fn takes_one(option: &Ident, closure: &ExprClosure, example: &str) -> syn::Result<()> {
    if closure.inputs.len() == 1 {
        return Ok(());
    }
    let ExprClosure { inputs_begin, inputs, inputs_end, .. } = closure;
    fail(
        quote!(#inputs_begin #inputs #inputs_end),
        format!(
            "`{option}` takes one parameter, as in `{example}`; its body can use the arguments directly"
        ),
    )
}

fn capture(option: &Ident, statements: &[Stmt], closure: &ExprClosure) -> Capture {
    let declared = statements.iter().rev().flat_map(|statement| match statement {
        Stmt::Local(local) => bindings(&local.pat),
        _ => Vec::new(),
    });
    let mut variables: Vec<PatIdent> = Vec::new();
    for variable in declared.filter(|variable| uses(closure, &variable.ident)) {
        if variables.iter().all(|later| later.ident != variable.ident) {
            variables.push(variable);
        }
    }
    Capture { option: option.clone(), statements: statements.to_vec(), variables }
}

/// Returns the closure that `expr` is or that its block ends in, and the statements before it.
pub(super) fn ending_in_closure(expr: &Expr) -> Option<(&ExprClosure, &[Stmt])> {
    let (last, statements) = match peel(expr) {
        Expr::Block(block) => match block.block.stmts.split_last()? {
            (Stmt::Expr(last, None), statements) => (peel(last), statements),
            _ => return None,
        },
        only => (only, &[][..]),
    };
    if let Expr::Closure(closure) = last { Some((closure, statements)) } else { None }
}

/// Returns `None` if `expr` is neither a closure nor a block that ends in one.
pub(super) fn callback(
    option: &Ident,
    expr: &Expr,
    example: &str,
) -> Option<syn::Result<Callback>> {
    let (closure, statements) = ending_in_closure(expr)?;
    let callback = Callback {
        function: Expr::Closure(closure.clone()),
        result: (*closure.body).clone(),
        capture: (!statements.is_empty()).then(|| capture(option, statements, closure)),
    };
    Some(takes_one(option, closure, example).map(|()| callback))
}

/// Makes a callback from the path of a function.
pub(super) fn function(path: &Expr) -> Callback {
    Callback { function: path.clone(), result: path.clone(), capture: None }
}
