//! Lets the arms of an `if` or a `match` name an argument or its field, as a whole value may.
//!
//! A whole value is borrowed. An arm is cloned instead, so that it keeps the type of the others.

use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;
use syn::visit::Visit;
use syn::{Block, Expr, PatIdent, Stmt};

use crate::function::Function;
use crate::tokens::{ends, peel, unbraced};

struct Arms<'a> {
    function: &'a Function,
    runtime: &'a TokenStream,
    /// Names that may mean something other than the argument.
    shadowed: Vec<Ident>,
}

impl Visit<'_> for Arms<'_> {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.shadowed.push(pattern.ident.clone());
        syn::visit::visit_pat_ident(self, pattern);
    }
}

impl Arms<'_> {
    fn is_in_argument(&self, expr: &Expr) -> bool {
        match peel(expr) {
            Expr::Field(field) => self.is_in_argument(&field.base),
            Expr::Index(index) => self.is_in_argument(&index.expr),
            Expr::Path(path) => path.path.get_ident().is_some_and(|name| {
                self.function.argument(name).is_some() && !self.shadowed.contains(name)
            }),
            _ => false,
        }
    }

    fn in_block(&self, block: &mut Block) {
        if let Some(Stmt::Expr(last, None)) = block.stmts.last_mut() {
            self.in_arm(last);
        }
    }

    fn in_arm(&self, arm: &mut Expr) {
        if self.is_in_argument(arm) {
            let runtime = &self.runtime;
            *arm = Expr::Verbatim(
                quote_spanned!(ends(&*arm).0=> #runtime::__private::Arm(&#arm).cycles_value()),
            );
        } else {
            self.in_value(arm);
        }
    }

    fn in_value(&self, value: &mut Expr) {
        match value {
            Expr::If(choice) => {
                self.in_block(&mut choice.then_branch);
                if let Some((_, otherwise)) = &mut choice.else_branch {
                    self.in_value(otherwise);
                }
            }
            Expr::Match(choice) => {
                choice.arms.iter_mut().for_each(|arm| self.in_arm(&mut arm.body));
            }
            Expr::Block(block) => self.in_block(&mut block.block),
            Expr::Group(inner) => self.in_value(&mut inner.expr),
            Expr::Paren(inner) => self.in_value(&mut inner.expr),
            _ => {}
        }
    }
}

pub(super) fn clone_arguments(value: &mut Expr, function: &Function, runtime: &TokenStream) {
    let mut arms = Arms { function, runtime, shadowed: Vec::new() };
    // Braces around a lone argument in a closure are removed later, and the argument is then
    // borrowed.
    if !arms.is_in_argument(&unbraced(value)) {
        arms.visit_expr(value);
        arms.in_value(value);
    }
}
