//! Inspects types by their syntax alone, which cannot see through an alias.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::visit_mut::VisitMut;
use syn::{
    GenericArgument, Lifetime, Path, PathArguments, Token, Type, TypeParamBound, parse_quote,
};

use crate::tokens::has_word;

const CONTAINERS: [&str; 5] = ["Option", "Vec", "VecDeque", "HashMap", "BTreeMap"];

/// Looks through parentheses, and the invisible ones that `macro_rules!` adds.
pub(crate) fn peel_type(written: &Type) -> &Type {
    match written {
        Type::Group(inner) => peel_type(&inner.elem),
        Type::Paren(inner) => peel_type(&inner.elem),
        _ => written,
    }
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// Returns the last segment of the type's path, or an empty string if the type is not a path.
fn name(written: &Type) -> String {
    if let Type::Path(it) = peel_type(written) { last_name(&it.path) } else { String::new() }
}

fn arguments(path: &Path) -> Vec<&GenericArgument> {
    match path.segments.last().map(|last| &last.arguments) {
        Some(PathArguments::AngleBracketed(arguments)) => arguments.args.iter().collect(),
        _ => Vec::new(),
    }
}

fn type_arguments(written: &Type) -> Vec<&Type> {
    let Type::Path(it) = peel_type(written) else { return Vec::new() };
    let types = arguments(&it.path).into_iter().filter_map(|argument| match argument {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    });
    types.collect()
}

/// The `T` of a `Wrapper<T, ..>` whose name `is_wrapper` accepts.
fn inside(written: &Type, is_wrapper: impl Fn(&str) -> bool) -> Option<&Type> {
    type_arguments(written).first().copied().filter(|_| is_wrapper(&name(written)))
}

pub(crate) fn inside_result(written: &Type) -> Option<&Type> {
    inside(written, |name| name.ends_with("Result"))
}

/// The `T` of a `Wrapper<T, ..>` that may be `Result` or an alias of it.
pub(crate) fn inside_possible_result(written: &Type) -> Option<&Type> {
    inside(written, |name| !CONTAINERS.contains(&name))
}

pub(crate) fn inside_option(written: &Type) -> Option<&Type> {
    inside(written, |name| name == "Option")
}

/// The type inside any `Pin` and `Box`.
pub(crate) fn unboxed(written: &Type) -> &Type {
    inside(written, |name| name == "Pin" || name == "Box").map_or(peel_type(written), unboxed)
}

/// The type inside any `Pin`, `Box` and `Result`.
pub(crate) fn value_of(output: &Type) -> &Type {
    let output = unboxed(output);
    inside_result(output).map_or(output, value_of)
}

/// Whether a future or a stream of this type certainly borrows none of the function's arguments.
pub(crate) fn is_static(written: &Type) -> bool {
    let written = unboxed(written);
    let is_static = |lifetime: &Lifetime| lifetime.ident == "static";
    let mut lifetimes = bounds(written).into_iter().flatten().filter_map(|bound| match bound {
        TypeParamBound::Lifetime(lifetime) => Some(lifetime),
        _ => None,
    });
    match written {
        Type::TraitObject(_) => lifetimes.all(is_static),
        Type::ImplTrait(_) => lifetimes.any(is_static),
        Type::Path(it) => match arguments(&it.path).first() {
            Some(GenericArgument::Lifetime(lifetime)) => {
                is_static(lifetime) && name(written).contains("Box")
            }
            Some(_) => false,
            None => future(written).is_some_and(|future| future.kind == FutureKind::Associated),
        },
        _ => false,
    }
}

pub(crate) fn is_iterator(value: &Type) -> bool {
    let is_iterator = traits(value).any(|bound| last_name(&bound.path).ends_with("Iterator"));
    is_iterator && is_stream(value) != Some(true)
}

const PRIMITIVES: [&str; 16] = [
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32",
    "u64", "u128", "usize",
];

pub(crate) fn is_primitive(written: &Type) -> bool {
    PRIMITIVES.contains(&&*written.to_token_stream().to_string())
}

/// Whether the type is made only of numbers and text, and so has no interior mutability.
pub(crate) fn is_plain_data(written: &Type) -> bool {
    const OTHERS: [&str; 6] = ["str", "String", "Vec", "Option", "static", "_"];
    !has_word(written, |word| !PRIMITIVES.contains(&word) && !OTHERS.contains(&word))
}

pub(crate) fn is_reference(written: &Type) -> bool {
    matches!(peel_type(written), Type::Reference(_))
}

pub(crate) fn is_shared_reference(written: &Type) -> bool {
    matches!(peel_type(written), Type::Reference(it) if it.mutability.is_none())
}

/// Whether the type is a reference with an elided lifetime, which ends with the caller's borrow.
pub(crate) fn is_short_borrow(written: &Type) -> bool {
    let Type::Reference(reference) = peel_type(written) else { return false };
    reference.lifetime.as_ref().is_none_or(|lifetime| lifetime.ident == "_")
}

pub(crate) fn has_impl(written: impl ToTokens) -> bool {
    has_word(written, |word| word == "impl")
}

fn bounds(written: &Type) -> Option<&Punctuated<TypeParamBound, Token![+]>> {
    match peel_type(written) {
        Type::ImplTrait(opaque) => Some(&opaque.bounds),
        Type::TraitObject(object) => Some(&object.bounds),
        _ => None,
    }
}

/// The traits of an `impl` or `dyn` type.
pub(crate) fn traits(written: &Type) -> impl Iterator<Item = &syn::TraitBound> {
    bounds(written).into_iter().flatten().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(bound),
        _ => None,
    })
}

/// The `T` of `impl Trait<Name = T>` or `dyn Trait<Name = T>`.
fn associated_type<'a>(written: &'a Type, name: &str) -> Option<&'a Type> {
    traits(written).flat_map(|bound| arguments(&bound.path)).find_map(|argument| match argument {
        GenericArgument::AssocType(it) if it.ident == name => Some(&it.ty),
        _ => None,
    })
}

/// The type of the items of the stream in a result.
pub(crate) fn item(output: &Type) -> Option<&Type> {
    associated_type(output, "Item").or_else(|| item(inside_possible_result(output)?))
}

pub(crate) fn is_one_of(bound: &syn::TraitBound, names: &[&str]) -> bool {
    names.contains(&&*last_name(&bound.path))
}

/// Returns `None` if the syntax does not show whether it is a stream, as with an alias.
pub(crate) fn is_stream(value: &Type) -> Option<bool> {
    const STREAMS: [&str; 3] = ["Stream", "TryStream", "FusedStream"];
    const OTHERS: [&str; 11] =
        ["String", "Vec", "Option", "bool", "u8", "u16", "u32", "u64", "usize", "i32", "i64"];
    match value {
        Type::Path(_) if name(value).ends_with("BoxStream") => Some(true),
        _ if traits(value).any(|bound| is_one_of(bound, &STREAMS)) => Some(true),
        Type::Tuple(_) | Type::Array(_) => Some(false),
        _ if future(value).is_some_and(|it| it.kind != FutureKind::Associated) => Some(false),
        _ => OTHERS.contains(&&*name(value)).then_some(false),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FutureKind {
    /// `impl Future`, which can also be a guarded future.
    Opaque,
    /// A boxed trait object, which can contain a guarded future.
    Boxed,
    /// An associated type such as `Self::Future`, which only the compiler can resolve.
    Associated,
    /// A type with a bound that a guarded future does not meet, such as `impl Future + Clone`.
    Unwrappable,
}

pub(crate) struct FutureType<'a> {
    pub(crate) kind: FutureKind,
    pub(crate) output: Option<&'a Type>,
}

pub(crate) fn future(written: &Type) -> Option<FutureType<'_>> {
    const FUTURES: [&str; 3] = ["Future", "IntoFuture", "TryFuture"];
    const KEPT: [&str; 6] = ["Send", "Sync", "Unpin", "Sized", "UnwindSafe", "RefUnwindSafe"];
    if let Type::Path(it) = peel_type(written) {
        if name(written).ends_with("BoxFuture") {
            // A library's alias that has more parameters than the one in `futures` has a different
            // output.
            let output = <[_; 1]>::try_from(type_arguments(written)).ok().map(|[output]| output);
            return Some(FutureType { kind: FutureKind::Boxed, output });
        }
        let is_of_self = it.path.segments.len() == 2 && it.path.segments[0].ident == "Self";
        if name(written).ends_with("Future") && (is_of_self || it.qself.is_some()) {
            return Some(FutureType { kind: FutureKind::Associated, output: None });
        }
    }
    let pinned = inside(written, |name| name == "Pin");
    let boxed = inside(pinned.unwrap_or(written), |name| name == "Box");
    let inner = peel_type(boxed.unwrap_or(written));
    traits(inner).find(|it| is_one_of(it, &FUTURES) || is_one_of(it, &["FusedFuture"]))?;
    let is_unpin = traits(inner).any(|it| is_one_of(it, &["Unpin"]));
    let kind = match inner {
        _ if !traits(inner).all(|it| is_one_of(it, &FUTURES) || is_one_of(it, &KEPT)) => {
            FutureKind::Unwrappable
        }
        _ if associated_type(inner, "IntoFuture").is_some() => FutureKind::Unwrappable,
        Type::ImplTrait(_) if pinned.is_some() == boxed.is_some() => FutureKind::Opaque,
        Type::TraitObject(_) if pinned.is_some() || is_unpin => FutureKind::Boxed,
        _ => FutureKind::Unwrappable,
    };
    Some(FutureType { kind, output: associated_type(inner, "Output") })
}

/// Returns the first future that a value of this type contains.
pub(crate) fn first_future(written: &Type) -> Option<&Type> {
    let is_holder = CONTAINERS.contains(&&*name(written)) || inside_result(written).is_some();
    let parts = match peel_type(written) {
        _ if future(written).is_some() => return Some(written),
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        Type::Array(array) => vec![&*array.elem],
        Type::ImplTrait(_) => associated_type(written, "Item").into_iter().collect(),
        // Any other type may mention a named future without containing one, as a channel's sender
        // does.
        _ => type_arguments(written).into_iter().filter(|it| is_holder || has_impl(it)).collect(),
    };
    parts.into_iter().find_map(first_future)
}

/// Returns the type in a form that a `let` accepts, with `_` for each `impl Trait` and for an
/// unknown type.
pub(crate) fn inferred(written: Option<&Type>) -> TokenStream {
    struct Inferred;
    impl VisitMut for Inferred {
        fn visit_type_mut(&mut self, written: &mut Type) {
            if let Type::ImplTrait(_) = written {
                *written = parse_quote!(_);
            }
            syn::visit_mut::visit_type_mut(self, written);
        }
    }
    let Some(mut written) = written.cloned() else { return quote!(_) };
    Inferred.visit_type_mut(&mut written);
    written.into_token_stream()
}
