//! The annotated function. Its body stays unparsed, so its syntax errors are the compiler's own.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{
    Attribute, Block, Expr, FnArg, GenericParam, Local, Pat, PatIdent, PatType, ReceiverKind,
    ReturnType, Signature, Stmt, Token, Type, Visibility, parse_quote,
};

use crate::errors::Errors;
use crate::timing::Timing;
use crate::tokens::{bindings, keep_precedence, replace_self};

pub(crate) struct Function {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) visibility: Visibility,
    pub(crate) signature: Signature,
    pub(crate) inner_attributes: Vec<Attribute>,
    /// With the user's own braces, whose edition decides when its temporaries are dropped.
    pub(crate) body: TokenStream,
    pub(crate) braces: Span,
    pub(crate) output: Option<Type>,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) boxed: Option<Boxed>,
    pub(crate) timing: Timing,
}

/// One name that the function's parameters bind, `self` included.
#[derive(Clone)]
pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) mutability: Option<Token![mut]>,
}

impl Argument {
    pub(crate) fn attributes_named(&self, name: &str) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(move |attribute| attribute.path().is_ident(name))
    }
}

/// What `#[async_trait]`, which expands first, has put around the body.
pub(crate) struct Boxed {
    /// The statements before `Box::pin(async move { .. })`.
    pub(crate) before: Vec<Stmt>,
    /// The statements in that block that move the arguments into it.
    pub(crate) preamble: Vec<Stmt>,
}

pub(crate) fn arguments_of(pattern: &Pat, attributes: &[Attribute]) -> Vec<Argument> {
    let argument = |bound: PatIdent| Argument {
        name: bound.ident,
        attributes: attributes.to_vec(),
        mutability: bound.mutability.filter(|_| bound.by_ref.is_none()),
    };
    bindings(pattern).into_iter().map(argument).collect()
}

type Parts = (Vec<Attribute>, Visibility, Signature, Option<Group>);

fn split(input: ParseStream<'_>) -> syn::Result<Parts> {
    let attributes = input.call(Attribute::parse_outer)?;
    let (visibility, signature): (Visibility, Signature) = (input.parse()?, input.parse()?);
    let mut body = input.parse()?;
    // A `$body:block` of `macro_rules!` arrives inside invisible delimiters.
    while let TokenTree::Group(group) = &body
        && group.delimiter() == Delimiter::None
    {
        body = syn::parse2(group.stream())?;
    }
    let body = if let TokenTree::Group(group) = body { Some(group) } else { None };
    Ok((attributes, visibility, signature, body))
}

impl Function {
    /// Returns `None` only if `item` is not a function, so that other mistakes are still found.
    pub(crate) fn parse(item: TokenStream, errors: &mut Errors) -> Option<Self> {
        let Ok((attributes, visibility, signature, body)) = split.parse2(item) else {
            errors.at(
                TokenStream::new(),
                "`#[cycles]` goes on a function; move it to the one that spends",
            );
            return None;
        };
        let inner =
            |input: ParseStream<'_>| Ok((input.call(Attribute::parse_inner)?, input.parse()?));
        let content = body.as_ref().map(Group::stream).unwrap_or_default();
        let (inner_attributes, statements) = errors.take(inner.parse2(content)).unwrap_or_default();
        let braces = body.as_ref().map_or_else(Span::call_site, Group::span);
        let mut block = Group::new(Delimiter::Brace, keep_precedence(statements));
        block.set_span(braces);

        let arguments = signature.inputs.iter().flat_map(|input| match input {
            FnArg::Typed(typed) => arguments_of(&typed.pat, &typed.attrs),
            FnArg::Receiver(receiver) => {
                let name = Ident::new("self", receiver.self_token.span);
                vec![Argument { name, attributes: receiver.attrs.clone(), mutability: None }]
            }
        });
        let mut function = Self {
            attributes,
            visibility,
            inner_attributes,
            body: block.into_token_stream(),
            braces,
            output: if let ReturnType::Type(_, output) = &signature.output {
                Some((**output).clone())
            } else {
                None
            },
            arguments: arguments.collect(),
            boxed: None,
            timing: if signature.asyncness.is_some() { Timing::Async } else { Timing::Blocking },
            signature,
        };
        if body.is_none() {
            errors.at(
                &function.signature.ident,
                "this method has no body to guard; put `#[cycles]` on each implementation",
            );
        }
        if let Some(constness) = function.signature.constness {
            errors.at(constness, "a reservation is made when the program runs; remove `const`");
        }
        if function.signature.asyncness.is_none() {
            function.unbox();
        }
        Some(function)
    }

    /// Whether the function is not async, so that its body becomes a closure rather than a future.
    pub(crate) fn is_plain(&self) -> bool {
        !matches!(self.timing, Timing::Async)
    }

    pub(crate) fn is_blocking(&self) -> bool {
        matches!(self.timing, Timing::Blocking)
    }

    pub(crate) fn is_deferred(&self) -> bool {
        matches!(self.timing, Timing::Deferred { .. })
    }

    /// Finds the user's body inside the expansion of `#[async_trait]`.
    fn unbox(&mut self) -> Option<()> {
        self.signature.generics.lifetimes().find(|l| l.lifetime.ident == "async_trait")?;
        let mut before = self.parsed_body()?.stmts;
        let Stmt::Expr(Expr::Call(call), None) = before.pop()? else { return None };
        let Expr::Async(future) = call.args.first()? else { return None };

        // The body is the value of the last `let`, unless another attribute has rewritten it.
        let statements = &future.block.stmts;
        let found = statements.iter().enumerate().rev().find_map(|(at, statement)| {
            let Stmt::Local(Local { pat: Pat::Type(typed), init: Some(init), .. }) = statement
            else {
                return None;
            };
            let is_result = bindings(&typed.pat).iter().all(|bound| bound.ident == "__ret");
            is_result.then_some((at, &*typed.ty, &*init.expr))
        });
        let preamble = found.map_or(&[][..], |(at, ..)| &statements[..at]).to_vec();
        self.output = found.map(|(_, output, _)| output.clone());
        self.body =
            found.map_or_else(|| future.block.to_token_stream(), |found| found.2.to_token_stream());

        let declared = preamble.iter().flat_map(|statement| match statement {
            Stmt::Local(local) => arguments_of(&local.pat, &local.attrs),
            _ => Vec::new(),
        });
        let mut arguments: Vec<Argument> = declared.collect();
        let is_replaced = |name: &Ident| {
            (name == "self" && found.is_some())
                || name.to_string().starts_with("__arg")
                || arguments.iter().any(|argument| argument.name == *name)
        };
        self.arguments.retain(|argument| !is_replaced(&argument.name));
        arguments.append(&mut self.arguments);
        self.arguments = arguments;
        self.boxed = Some(Boxed { before, preamble });
        self.timing = Timing::Async;
        Some(())
    }

    /// Parses the body, for the few checks that tokens are not enough for. Returns `None` if the
    /// body has a syntax error.
    pub(crate) fn parsed_body(&self) -> Option<Block> {
        syn::parse2(self.body.clone()).ok()
    }

    pub(crate) fn argument(&self, name: &Ident) -> Option<&Argument> {
        use syn::ext::IdentExt;
        self.arguments.iter().find(|argument| argument.name.unraw() == name.unraw())
    }

    /// Whether `word` may name a generic parameter. The parameters of an enclosing `impl` are
    /// recognized by their one-letter names.
    pub(crate) fn may_be_generic(&self, word: &str) -> bool {
        let is_named = |parameter: &GenericParam| match parameter {
            GenericParam::Type(parameter) => parameter.ident == word,
            GenericParam::Const(parameter) => parameter.ident == word,
            GenericParam::Lifetime(_) => false,
        };
        word == "Self"
            || (word.len() == 1 && word.starts_with(char::is_uppercase))
            || self.signature.generics.params.iter().any(is_named)
    }

    /// Returns the declared type of an argument, or `None` if it is only part of a parameter's
    /// pattern.
    pub(crate) fn type_of(&self, name: &Ident) -> Option<Type> {
        self.signature.inputs.iter().find_map(|input| match input {
            FnArg::Receiver(receiver) if name == "self" => Some(match &receiver.kind {
                ReceiverKind::Reference(_, lifetime, mutability) => {
                    parse_quote!(&#lifetime #mutability Self)
                }
                ReceiverKind::Typed(_, written) => (**written).clone(),
                _ => parse_quote!(Self),
            }),
            FnArg::Typed(PatType { pat, ty, .. }) => match &**pat {
                Pat::Ident(it) if it.ident == *name && it.by_ref.is_none() => Some((**ty).clone()),
                _ => None,
            },
            FnArg::Receiver(_) => None,
        })
    }

    /// `#[async_trait]` has moved `self` into `__self`, in the body but not in our options.
    pub(crate) fn map_self(&self, options: TokenStream) -> TokenStream {
        match self.arguments.iter().find(|argument| argument.name == "__self") {
            Some(receiver) if self.boxed.is_some() => replace_self(options, &receiver.name),
            _ => options,
        }
    }
}
