//! Decides how each argument is passed into the body, which becomes a future or a closure.
//!
//! Most arguments are captured. A captured variable keeps the lifetimes of the signature, so a
//! `mut` argument is rebound inside the body, where it may be assigned a value that the body
//! created. A pattern that leaves a part unnamed also moves inside, or that part would be dropped
//! out of order. Variables are dropped before captures, so every later argument is rebound as well.

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use syn::{Attribute, FnArg, Pat, PatType, Type};

use crate::function::{Argument, Function, arguments_of};
use crate::options::{Late, Options};
use crate::search::{block_expression, moves};
use crate::tokens::{bindings, has_word, uses};
use crate::types::is_reference;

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
    /// The arguments that an option needs after the body. The body only borrows them.
    pub(crate) lent: Vec<Ident>,
    /// The places where an option uses a lent argument that the body takes by value.
    pub(crate) uses_after_move: Vec<Ident>,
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

/// Finds the uses, after the body, of arguments that the body moves unless they are `Copy`.
fn uses_after_move(function: &Function, late: &[Late<'_>], lent: &[Ident]) -> Vec<Ident> {
    // Code that `cfg` disables moves nothing, so a body with `cfg` is not checked.
    let can_check = !lent.is_empty() && !has_word(&function.body, |word| word == "cfg");
    let body = can_check.then(|| function.parsed_body()).flatten().map(block_expression);
    let Some(body) = body else { return Vec::new() };
    let owned =
        lent.iter().filter(|name| function.type_of(name).is_some_and(|it| !is_reference(&it)));
    let moved = owned.filter(|name| moves(&body, name));
    moved.filter_map(|name| late.iter().find_map(|option| option.use_of(name))).collect()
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
    let late = options.after_body(function);
    let lent: Vec<Ident> = names.filter(|name| late.iter().any(|it| it.may_use(name))).collect();
    let uses_after_move = uses_after_move(function, &late, &lent);
    let mut passing = Passing { lent, uses_after_move, rebindings: Vec::new() };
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
