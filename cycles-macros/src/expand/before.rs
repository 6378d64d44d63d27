//! Emits the statements that run before anything is reserved.
//!
//! Each option gets its own statement, so that none of its borrows or temporaries is held across an
//! await.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, PatIdent, Stmt};

use super::{Expander, borrow, local};
use crate::options::{Capture, Constant, Step, Time, Typed, Unit, Value, View};
use crate::tokens::{ends, has_word, peel};

impl Value {
    /// Runs `statement` with the closure's parameters checked against the arguments they name.
    fn around(&self, statement: &TokenStream) -> TokenStream {
        let checks = self.typed.iter().map(|Typed { name, declared, view }| {
            let at = ends(name).0;
            match view {
                View::Unchanged => quote_spanned!(at=> let _: &#declared = &#name;),
                View::Reference => quote_spanned!(at=> let #name: #declared = &#name;),
                View::Copy => quote_spanned!(at=> let #name: &#declared = &#name; let #name = *#name; let _ = #name;),
            }
        });
        quote!({ #(#checks)* #statement })
    }
}

impl Capture {
    fn variable(&self) -> Ident {
        local(&format!("for_{}", self.option))
    }

    /// Prevents `unused_mut`: each variable is declared twice, and may need its `mut` only once.
    fn allow_unused_mut(&self) -> TokenStream {
        let mutable = self.variables.iter().filter(|variable| variable.mutability.is_some());
        mutable.map(|PatIdent { ident, .. }| quote!(let _ = &mut #ident;)).collect()
    }

    /// Runs the statements in a block, so that the body cannot see what they declare.
    fn take(&self) -> TokenStream {
        let (variable, statements) = (self.variable(), self.statements.iter().map(twice_declared));
        let (allowance, names) = (self.allow_unused_mut(), self.names());
        let tuple = (!self.variables.is_empty()).then(|| quote!((#(#names,)*)));
        quote!(let #variable = { #(#statements)* #allowance #tuple };)
    }

    /// Brings what the statements declared back into scope, after the body.
    pub(super) fn restore(&self) -> TokenStream {
        let items = self.statements.iter().filter(|statement| matches!(statement, Stmt::Item(_)));
        let items = items.map(twice_declared);
        let patterns = self
            .variables
            .iter()
            .map(|PatIdent { mutability, ident, .. }| quote!(#mutability #ident));
        let (variable, allowance) = (self.variable(), self.allow_unused_mut());
        quote!(#(#items)* let (#(#patterns,)*) = #variable; #allowance)
    }
}

/// An item is declared before the body and after it, and may be used in only one place.
fn twice_declared(statement: &Stmt) -> TokenStream {
    let allowance = matches!(statement, Stmt::Item(_)).then(|| quote!(#[allow(unused)]));
    quote!(#allowance #statement)
}

impl Expander<'_> {
    /// Calls `method` on the `Spec`. Errors about the call point at `at`.
    fn set(&self, method: &str, at: Span, arguments: &TokenStream) -> TokenStream {
        let (private, method, spec) = (self.private(at), Ident::new(method, at), local("spec"));
        quote_spanned!(at=> #private::Spec::#method(&mut #spec, #arguments);)
    }

    /// Evaluates `value` at compile time, and fails with `rule` unless it passes `check`.
    fn constant(
        &self,
        kind: &TokenStream,
        value: &TokenStream,
        check: &str,
        rule: &str,
        written: &Expr,
    ) -> TokenStream {
        let (at, last) = ends(written);
        let (private, check, it) = (self.private(at), Ident::new(check, at), local("value"));
        let arguments = quote_spanned!(last=> (#private::#check(#it), #rule));
        let checked =
            quote_spanned!(at=> { let #it: #kind = #value; ::core::assert! #arguments; #it });
        // A const item fails `cargo check`, whereas an inline const fails only a build. However, an
        // item cannot use generics.
        if has_word(written, |word| self.function.may_be_generic(word)) {
            quote_spanned!(at=> const #checked)
        } else {
            quote_spanned!(at=> { const CYCLES_OPTION: #kind = #checked; CYCLES_OPTION })
        }
    }

    fn unit(&self) -> TokenStream {
        let runtime = self.options.runtime(Span::mixed_site());
        let variant = match &self.options.unit {
            None => "UsdMicrocents",
            Some(Unit::Named(variant)) => variant,
            Some(Unit::Const(unit)) => {
                let (check, rule) = match self.options.dollars {
                    Some(_) => (
                        "is_dollars",
                        "a dollar amount needs `Unit::UsdMicrocents`; write a plain count, or remove `unit`",
                    ),
                    None => ("is_unit", "`Unit::Unknown` cannot be reserved"),
                };
                return self.constant(
                    &quote!(#runtime::Unit),
                    &unit.to_token_stream(),
                    check,
                    rule,
                    unit,
                );
            }
        };
        let variant = Ident::new(variant, Span::mixed_site());
        quote!(#runtime::Unit::#variant)
    }

    fn time(&self, time: Time, constant: &Constant) -> TokenStream {
        let duration = quote!(::core::time::Duration);
        let (method, check) = match time {
            Time::Ttl => ("ttl", "is_ttl"),
            Time::GracePeriod => ("grace_period", "is_grace_period"),
            Time::Wait => ("wait", "is_wait"),
        };
        let value = match constant {
            Constant::Millis(ms) => quote!(#duration::from_millis(#ms)),
            Constant::Duration(expr) => self.constant(
                &quote_spanned!(ends(expr).0=> ::core::time::Duration),
                &expr.to_token_stream(),
                check,
                time.rule(),
                expr,
            ),
            Constant::Integer(expr) => {
                let at = ends(expr).0;
                let private = self.private(at);
                let value =
                    quote_spanned!(at=> #private::from_millis((#expr) as ::core::primitive::i128));
                self.constant(&duration, &value, check, time.rule(), expr)
            }
        };
        self.set(method, Span::mixed_site(), &value)
    }

    fn step(&self, step: &Step) -> TokenStream {
        let (spec, here) = (local("spec"), Span::mixed_site());
        let call = |method: &str, key: TokenStream, value: &Value| {
            let borrowed = borrow(&value.expr);
            value.around(&self.set(method, ends(&value.expr).0, &quote!(#key #borrowed)))
        };
        match step {
            Step::Estimate(value) => {
                let quantity = self.quantity(&borrow(&value.expr), &value.expr);
                value.around(&self.set("estimate", here, &quantity))
            }
            Step::Capture(capture) => capture.take(),
            Step::Text(option, value) => call(&option.to_string(), TokenStream::new(), value),
            Step::Tag(value) => call("tag", TokenStream::new(), value),
            Step::Tags(value @ Value { expr, .. }) => {
                let (tag, at) = (Ident::new("tag", ends(expr).0), ends(expr).0);
                let add = self.set("tag", at, &tag.to_token_stream());
                value.around(&quote_spanned!(at=> for #tag in (#expr).iter() { #add }))
            }
            Step::Dimension(key, value) => call("dimension", quote!(#key,), value),
            Step::Metadata(key, value) => call("metadata", quote!(#key,), value),
            Step::Time(time, constant) => self.time(*time, constant),
            Step::Choice { method, of, variant } => {
                let runtime = self.options.runtime(here);
                let [of, variant] = [of, variant].map(|name| Ident::new(name, here));
                self.set(&method.to_string(), here, &quote!(#runtime::#of::#variant))
            }
            Step::DryRun(value @ Value { expr, .. }) => {
                value.around(&self.set("dry_run", ends(expr).0, &peel(expr).to_token_stream()))
            }
            Step::Shadow => self.set("shadow", here, &TokenStream::new()),
            Step::Client(value) => {
                let at = ends(&value.expr).0;
                let (private, client) = (self.private(at), borrow(&value.expr));
                // Bound to a variable first. Otherwise the expected type would propagate into the
                // expression and rule out a reference.
                let name = Ident::new("__cycles_client", at);
                value.around(&quote_spanned!(at=> let #name = #client; #private::use_client(&mut #spec, #name);))
            }
        }
    }

    pub(super) fn before(&self) -> TokenStream {
        let (private, spec) = (self.private(Span::mixed_site()), local("spec"));
        let (name, unit) = (self.function.signature.ident.unraw().to_string(), self.unit());
        let steps = self.options.steps.iter().map(|step| self.step(step));
        let new = if self.options.metered.is_some() {
            quote!(#private::Spec::metered(#unit))
        } else {
            quote!(#private::Spec::new(#name, #unit))
        };
        quote!(let mut #spec = #new; #(#steps)*)
    }
}
