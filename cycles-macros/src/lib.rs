//! The `#[cycles]` attribute. Depend on `cycles-runtime`, which re-exports and documents it.
//!
//! `attr` and `function` parse, `timing` decides when to reserve, `valid` checks, `lower` rewrites
//! the user's closures and patterns, and `expand` writes calls into the runtime.

mod attr;
mod errors;
mod expand;
mod function;
mod limits;
mod lower;
mod options;
mod search;
mod timing;
mod tokens;
mod types;
mod valid;

use proc_macro::TokenStream;

use crate::errors::Errors;
use crate::function::Function;

#[proc_macro_attribute]
pub fn cycles(options: TokenStream, item: TokenStream) -> TokenStream {
    let (options, item) = (options.into(), proc_macro2::TokenStream::from(item));
    let mut errors = Errors::default();
    let function = Function::parse(item.clone(), &mut errors);
    let expanded = function.map(|mut function| {
        let entries = attr::parse(function.map_self(tokens::keep_precedence(options)), &mut errors);
        timing::defer_if_future(&mut function, &entries);
        (valid::options(&entries, &function, &mut errors), function)
    });
    // After a mistake the item is emitted too, so that its callers and editors keep working.
    match expanded {
        Some((options, function)) if errors.is_empty() => {
            expand::function(&lower::lower(function, options)).into()
        }
        // The options are not emitted, and they may have been the only use of an argument.
        Some(_) => errors.with_item(quote::quote!(#[allow(unused_variables)] #item)).into(),
        None => errors.with_item(item).into(),
    }
}
