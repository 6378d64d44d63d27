//! Decides how each argument gets into the body, which is a future or a closure of its own.
//!
//! Most are captured. A captured variable keeps the lifetimes of the signature, so a `mut` argument
//! is bound again inside, where it may be given something that the body made. A pattern that leaves
//! a part unnamed moves inside too, or that part would be dropped out of turn. Variables are dropped
//! before captures, so every argument after those is bound again as well.

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use syn::{Attribute, Expr, FnArg, Pat, PatType, Type};

use crate::function::{Argument, Function, arguments_of};
use crate::options::{Actual, Callback, Options, Stream};
use crate::tokens::{bindings, has_word, uses};

/// Any other attribute may be a macro that has yet to read the signature.
const INERT_ATTRIBUTES: [&str; 11] = [
    "allow",
    "cfg",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "warn",
];

pub(crate) struct Passing {
    /// An option needs these after the body, which only borrows them.
    pub(crate) lent: Vec<Ident>,
    pub(crate) rebindings: Vec<Rebinding>,
}

pub(crate) enum Rebinding {
    Name(Argument),
    /// The parameter has been given the name `whole`.
    Pattern {
        whole: Ident,
        pattern: Box<Pat>,
        cfgs: Vec<Attribute>,
    },
}

impl Callback {
    pub(crate) fn uses(&self, argument: &Ident) -> bool {
        let Expr::Closure(closure) = &self.function else { return uses(&self.function, argument) };
        let captured = self.capture.iter().flat_map(|capture| capture.names().cloned());
        let mut own =
            closure.inputs.iter().flat_map(bindings).map(|bound| bound.ident).chain(captured);
        !own.any(|name| name == *argument) && uses(&closure.body, argument)
    }
}

fn is_needed_afterwards(argument: &Ident, function: &Function, options: &Options) -> bool {
    let is_late = options.metered.is_some() || function.is_deferred();
    let late_fallback = options.fallback.as_ref().filter(|_| is_late);
    matches!(&options.actual, Some(Actual::Closure(actual)) if actual.uses(argument))
        || matches!(&options.actual, Some(Actual::Expression(actual)) if uses(actual, argument))
        || matches!(&options.stream, Some(Stream::Totals(totals)) if totals.uses(argument))
        || options.metrics.as_ref().is_some_and(|metrics| metrics.uses(argument))
        || late_fallback.is_some_and(|fallback| fallback.uses(argument))
}

fn must_move(PatType { attrs, pat, ty, .. }: &PatType, options: &Options) -> bool {
    let has_unnamed_part = has_word(pat, |word| word == "_" || word == "ref")
        || pat.to_token_stream().to_string().contains("..");
    has_unnamed_part
        && !matches!(**ty, Type::Reference(_))
        && attrs.iter().all(|attribute| attribute.path().is_ident("cfg"))
        && !bindings(pat).iter().any(|bound| uses(&options.written, &bound.ident))
}

impl Passing {
    fn rebind(&mut self, arguments: Vec<Argument>) {
        for argument in arguments {
            let stays = argument.name == "self"
                || self.lent.contains(&argument.name)
                || argument.attributes_named("expect").next().is_some();
            if !stays && (argument.mutability.is_some() || !self.rebindings.is_empty()) {
                self.rebindings.push(Rebinding::Name(argument));
            }
        }
    }
}

pub(super) fn passing(function: &mut Function, options: &Options) -> Passing {
    let names = function.arguments.iter().map(|argument| argument.name.clone());
    let lent = names.filter(|name| is_needed_afterwards(name, function, options)).collect();
    let mut passing = Passing { lent, rebindings: Vec::new() };
    if function.boxed.is_some() {
        passing.rebind(function.arguments.clone());
        return passing;
    }
    let is_inert = |it: &Attribute| INERT_ATTRIBUTES.iter().any(|name| it.path().is_ident(name));
    let may_rename = function.attributes.iter().all(is_inert);
    for (at, input) in function.signature.inputs.iter_mut().enumerate() {
        let FnArg::Typed(typed) = input else { continue };
        if may_rename && must_move(typed, options) {
            let whole = Ident::new(&format!("_arg{at}"), Span::mixed_site());
            let pattern =
                std::mem::replace(&mut typed.pat, Box::new(Pat::Verbatim(whole.to_token_stream())));
            passing.rebindings.push(Rebinding::Pattern {
                whole,
                pattern,
                cfgs: typed.attrs.clone(),
            });
        } else {
            passing.rebind(arguments_of(&typed.pat, &typed.attrs));
        }
    }
    passing
}
