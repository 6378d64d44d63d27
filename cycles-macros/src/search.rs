//! Searches parsed code for what it definitely does. Macro calls are not searched.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{Block, Expr, ExprAsync, ExprClosure, ExprMacro, Item, PatIdent, StmtMacro};

use crate::tokens::peel;

/// Whether a search goes into closures and async blocks, which do not run where they are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Eager,
    Everything,
}

struct Search<'a, T> {
    reach: Reach,
    test: &'a dyn Fn(&Expr) -> Option<T>,
    found: Option<T>,
}

impl<T> Visit<'_> for Search<'_, T> {
    fn visit_expr(&mut self, expr: &Expr) {
        self.found = self.found.take().or_else(|| (self.test)(expr));
        let is_lazy = matches!(expr, Expr::Closure(_) | Expr::Async(_));
        if self.found.is_none() && (self.reach == Reach::Everything || !is_lazy) {
            syn::visit::visit_expr(self, expr);
        }
    }

    fn visit_stmt_macro(&mut self, statement: &StmtMacro) {
        self.visit_expr(&Expr::Macro(ExprMacro { attrs: Vec::new(), mac: statement.mac.clone() }));
    }

    fn visit_item(&mut self, _: &Item) {}
}

/// Returns the first `Some` that `test` returns for `expr` or one of its subexpressions.
pub(crate) fn find<T>(expr: &Expr, reach: Reach, test: &dyn Fn(&Expr) -> Option<T>) -> Option<T> {
    let mut search = Search { reach, test, found: None };
    search.visit_expr(expr);
    search.found
}

pub(crate) fn block_expression(block: Block) -> Expr {
    Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block })
}

fn is_shadowed(expr: &Expr, name: &Ident) -> bool {
    struct Bindings<'a>(&'a Ident, bool);
    impl Visit<'_> for Bindings<'_> {
        fn visit_pat_ident(&mut self, pattern: &PatIdent) {
            self.1 |= pattern.ident.unraw() == self.0.unraw();
            syn::visit::visit_pat_ident(self, pattern);
        }
    }
    let mut bindings = Bindings(name, false);
    bindings.visit_expr(expr);
    bindings.1
}

fn as_variable(expr: &Expr, name: &Ident) -> Option<Ident> {
    let Expr::Path(path) = peel(expr) else { return None };
    path.path.get_ident().filter(|found| found.unraw() == name.unraw()).cloned()
}

/// The first token in `expr` that is the variable `name`.
pub(crate) fn use_of(expr: &Expr, name: &Ident) -> Option<Ident> {
    let found = find(expr, Reach::Everything, &|part| as_variable(part, name));
    found.filter(|_| !is_shadowed(expr, name))
}

/// Whether `expr` takes all of the variable `name` by value.
pub(crate) fn moves(expr: &Expr, name: &Ident) -> bool {
    let is_it = |operand: &Expr| as_variable(operand, name).is_some();
    // A `move` closure that names only a field captures only that field.
    let uses_whole = |part: &Expr| match part {
        Expr::MethodCall(call) => is_it(&call.receiver).then_some(()),
        Expr::Reference(reference) => is_it(&reference.expr).then_some(()),
        _ => None,
    };
    let takes = |part: &Expr| match part {
        Expr::Call(call) => call.args.iter().any(is_it),
        Expr::MethodCall(call) => call.args.iter().any(is_it),
        Expr::Array(array) => array.elems.iter().any(is_it),
        Expr::Tuple(tuple) => tuple.elems.iter().any(is_it),
        Expr::Struct(value) => value.fields.iter().any(|field| is_it(&field.expr)),
        Expr::Closure(ExprClosure { capture: Some(_), .. })
        | Expr::Async(ExprAsync { capture: Some(_), .. }) => {
            find(part, Reach::Everything, &uses_whole).is_some()
        }
        _ => false,
    };
    let is_assigned =
        |part: &Expr| matches!(part, Expr::Assign(it) if use_of(&it.left, name).is_some());
    let any = |test: &dyn Fn(&Expr) -> bool| {
        find(expr, Reach::Everything, &|it| test(it).then_some(())).is_some()
    };
    any(&takes) && !any(&is_assigned) && !is_shadowed(expr, name)
}
