//! What the words of a return type say. An alias hides them.

use syn::{GenericArgument, Path, PathArguments, Type, TypeParamBound};

/// The type inside any `Result`, `Pin` and `Box`.
pub(crate) fn value_of(output: &Type) -> &Type {
    let inner = match output {
        Type::Group(inner) => Some(&*inner.elem),
        Type::Paren(inner) => Some(&*inner.elem),
        Type::Path(path) => path.path.segments.last().and_then(|last| {
            let name = last.ident.to_string();
            let wraps = name.ends_with("Result") || name == "Pin" || name == "Box";
            let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
            match arguments.args.first()? {
                GenericArgument::Type(inner) if wraps => Some(inner),
                _ => None,
            }
        }),
        _ => None,
    };
    inner.map_or(output, value_of)
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

fn has_bound(value: &Type, traits: &[&str]) -> bool {
    let bounds = match value {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        _ => return false,
    };
    bounds.iter().any(|bound| matches!(bound, TypeParamBound::Trait(it) if traits.contains(&&*last_name(&it.path))))
}

pub(crate) fn is_future(output: &Type) -> bool {
    let is_named =
        |it: &Type, end| matches!(it, Type::Path(it) if last_name(&it.path).ends_with(end));
    let value = value_of(output);
    !is_named(output, "Result")
        && (is_named(value, "BoxFuture") || has_bound(value, &["Future", "IntoFuture"]))
}

/// Gives `None` where the words do not tell, as with an alias.
pub(crate) fn is_stream(value: &Type) -> Option<bool> {
    const STREAMS: [&str; 3] = ["Stream", "TryStream", "FusedStream"];
    const OTHERS: [&str; 11] =
        ["String", "Vec", "Option", "bool", "u8", "u16", "u32", "u64", "usize", "i32", "i64"];
    match value {
        Type::Path(path) if last_name(&path.path).ends_with("BoxStream") => Some(true),
        Type::Path(path) => OTHERS.contains(&&*last_name(&path.path)).then_some(false),
        Type::Tuple(_) | Type::Array(_) => Some(false),
        _ => has_bound(value, &STREAMS).then_some(true),
    }
}
