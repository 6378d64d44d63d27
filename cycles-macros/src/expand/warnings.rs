//! Emits code that triggers compiler warnings. The messages are in the runtime crate.

use proc_macro2::{Ident, TokenStream};
use quote::quote_spanned;
use syn::Expr;

use super::{Expander, local};
use crate::search::{Reach, block_expression, find};
use crate::tokens::{ends, has_word};
use crate::types::{first_future, is_plain_data};

const SPAWNS: [&str; 3] = ["spawn", "spawn_blocking", "spawn_local"];

/// Returns the name of the called function, if `expr` is a call that spawns a task.
fn spawn(expr: &Expr) -> Option<Ident> {
    let called = match expr {
        Expr::MethodCall(call) => &call.method,
        Expr::Call(call) => match &*call.func {
            Expr::Path(function) => &function.path.segments.last()?.ident,
            _ => return None,
        },
        _ => return None,
    };
    SPAWNS.iter().any(|name| called == name).then(|| called.clone())
}

impl Expander<'_> {
    /// Warns about a future in the written return type that will be left unguarded.
    pub(super) fn future_warning(&self) -> Option<TokenStream> {
        let at = ends(self.unguarded_future()?).0;
        let private = self.private(at);
        Some(if self.function.is_plain() || self.options.metered.is_some() {
            quote_spanned!(at=> #private::unguarded_future();)
        } else {
            quote_spanned!(at=> #private::future_of_async_fn();)
        })
    }

    /// Warns about a task that is spawned before the returned future has reserved.
    pub(super) fn spawn_warning(&self) -> Option<TokenStream> {
        let may_spawn = self.function.is_deferred()
            && self.options.metered.is_none()
            && has_word(&self.function.body, |word| SPAWNS.contains(&word));
        let body = block_expression(may_spawn.then(|| self.function.parsed_body())??);
        let at = ends(find(&body, Reach::Eager, &spawn)?).0;
        let private = self.private(at);
        Some(quote_spanned!(at=> #private::spawned_too_early();))
    }

    /// Warns about an option that is read before the returned future runs, if that future could
    /// change what the option reads.
    pub(super) fn early_read_warning(&self) -> Option<TokenStream> {
        let may_change =
            |name: &&Ident| !self.function.type_of(name).is_some_and(|it| is_plain_data(&it));
        let options = self.options.after_body(self.function);
        let early = options.iter().filter(|late| late.option != "fallback" && !late.reads_value());
        let mut uses = early.flat_map(|late| {
            self.passing.lent.iter().filter(may_change).filter_map(|name| late.use_of(name))
        });
        let (at, work) = (ends(uses.next()?).0, local("work"));
        Some(quote_spanned!(at=> #work.cycles_read_early();))
    }

    /// Warns if a `metered` function's value turns out to be a future in which a refusal can be
    /// lost.
    pub(super) fn future_refusal_warning(&self) -> TokenStream {
        let work = local("work");
        if let Some(fallback) = &self.options.fallback {
            quote_spanned!(ends(&fallback.result).0=> #work.cycles_check_fallback();)
        } else {
            quote_spanned!(ends(self.output_or_name()).0=> #work.cycles_check_output();)
        }
    }

    /// Warns about a `metered` function whose return type cannot carry a refusal.
    pub(super) fn lost_refusal_warning(&self) -> Option<TokenStream> {
        let is_passed_on = self.options.stream.is_some()
            || self.function.output.as_ref().and_then(first_future).is_some();
        let option = self.options.metered.as_ref().filter(|_| !is_passed_on)?;
        let (at, returns) = (ends(option).0, local("returns"));
        Some(quote_spanned!(at=> { #returns }.cycles_refusal();))
    }
}
