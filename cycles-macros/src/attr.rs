//! Splits the attribute into `name = value` entries, and keeps parsing after a mistake.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, LitStr, Token};

use crate::errors::Errors;

pub(crate) struct Entry {
    pub(crate) name: Ident,
    pub(crate) value: Given,
}

pub(crate) enum Given {
    /// The name alone.
    Flag,
    Expr(Expr),
    Map(Vec<Pair>),
    /// What follows the name is not `= value`.
    Malformed,
    /// The value could not be parsed, and the error is already reported.
    Unreadable,
}

pub(crate) struct Pair {
    pub(crate) key: LitStr,
    pub(crate) value: Expr,
}

impl Parse for Pair {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let wrong = input.error("write each entry as `\"key\": value`");
        let key = match input.parse() {
            Ok(key) => key,
            Err(_) => Ident::parse_any(input)
                .map(|key| LitStr::new(&key.unraw().to_string(), key.span()))
                .map_err(|_| wrong.clone())?,
        };
        input.parse::<Token![:]>().map_err(|_| wrong)?;
        Ok(Self { key, value: input.parse()? })
    }
}

impl ToTokens for Given {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Flag | Self::Malformed | Self::Unreadable => {}
            Self::Expr(expr) => expr.to_tokens(tokens),
            Self::Map(pairs) => {
                tokens.extend(pairs.iter().map(|Pair { key, value }| quote!(#key: #value)));
            }
        }
    }
}

fn at_end(input: ParseStream<'_>) -> bool {
    input.is_empty() || input.peek(Token![,])
}

fn given(name: &Ident, input: ParseStream<'_>) -> syn::Result<Given> {
    if at_end(input) {
        return Ok(Given::Flag);
    }
    if input.parse::<Token![=]>().is_err() || at_end(input) {
        // Skips only the group in `dimensions(..)`, since `skip` would also skip a following flag.
        if input.peek(syn::token::Paren) {
            input.parse::<TokenTree>()?;
        }
        if !at_end(input) {
            skip(input)?;
        }
        return Ok(Given::Malformed);
    }
    let value = match input.cursor().group(Delimiter::Brace) {
        Some((inside, ..)) if name == "dimensions" || name == "metadata" => {
            input.parse::<TokenTree>()?;
            let pairs =
                Punctuated::<Pair, Token![,]>::parse_terminated.parse2(inside.token_stream())?;
            Given::Map(pairs.into_iter().collect())
        }
        _ => Given::Expr(input.parse()?),
    };
    if at_end(input) { Ok(value) } else { Err(input.error("expected a `,` between options")) }
}

/// Moves to where the next option seems to start.
fn skip(input: ParseStream<'_>) -> syn::Result<()> {
    let starts_option =
        || input.peek(Ident::peek_any) && input.peek2(Token![=]) && !input.peek2(Token![==]);
    while !input.is_empty() && !starts_option() {
        input.parse::<TokenTree>()?;
    }
    Ok(())
}

pub(crate) fn parse(tokens: TokenStream, errors: &mut Errors) -> Vec<Entry> {
    let mut entries = Vec::new();
    let parser = |input: ParseStream<'_>| {
        while !input.is_empty() {
            let Ok(name) = Ident::parse_any(input) else {
                errors.at(
                    input.parse::<TokenTree>()?,
                    "write options as `name = value`, as in `estimate = 500`",
                );
                // A value with no name was most likely meant as the estimate.
                let name = Ident::new("estimate", proc_macro2::Span::call_site());
                entries.push(Entry { name, value: Given::Unreadable });
                skip(input)?;
                continue;
            };
            let ahead = input.fork();
            let value = errors.take(given(&name, &ahead));
            if value.is_some() {
                input.advance_to(&ahead);
                input.parse::<Option<Token![,]>>()?;
            } else {
                skip(input)?;
            }
            entries.push(Entry { name, value: value.unwrap_or(Given::Unreadable) });
        }
        Ok(())
    };
    let parsed = parser.parse2(tokens);
    errors.take(parsed);
    entries
}
