//! Small helpers for inspecting and rewriting syntax.

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{Expr, Lit, Pat, PatIdent, Stmt};

/// Looks through parentheses, and the invisible ones that `macro_rules!` adds.
pub(crate) fn peel(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(inner) => peel(&inner.expr),
        Expr::Paren(inner) => peel(&inner.expr),
        _ => expr,
    }
}

/// Removes the braces around a single expression, which would trigger `unused_braces` once inlined.
pub(crate) fn unbraced(body: &Expr) -> Expr {
    let Expr::Block(syn::ExprBlock { attrs, label: None, block }) = body else {
        return body.clone();
    };
    match (&attrs[..], &block.stmts[..]) {
        ([], [Stmt::Expr(only, None)]) => only.clone(),
        ([], [Stmt::Macro(only)]) if only.semi_token.is_none() => Expr::Verbatim(quote!(#only)),
        _ => body.clone(),
    }
}

/// Returns the expression that provides the value of `expr`, which may be a block.
pub(crate) fn last_expression(expr: &Expr) -> &Expr {
    match peel(expr) {
        Expr::Block(block) => match block.block.stmts.last() {
            Some(Stmt::Expr(last, None)) => last_expression(last),
            _ => expr,
        },
        only => only,
    }
}

/// Whether `expr` ends in a call of a function with one of these last segments.
pub(crate) fn ends_in_call(expr: &Expr, ends: &[&[&str]]) -> bool {
    let Expr::Call(call) = last_expression(expr) else { return false };
    let Expr::Path(function) = &*call.func else { return false };
    let segments: Vec<String> =
        function.path.segments.iter().map(|it| it.ident.to_string()).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    ends.iter().any(|end| segments.ends_with(end))
}

pub(crate) fn literal(expr: &Expr) -> Option<&Lit> {
    if let Expr::Lit(literal) = peel(expr) { Some(&literal.lit) } else { None }
}

pub(crate) fn string(expr: &Expr) -> Option<String> {
    if let Lit::Str(text) = literal(expr)? { Some(text.value()) } else { None }
}

/// The names that a pattern binds, in order.
pub(crate) fn bindings(pattern: &Pat) -> Vec<PatIdent> {
    struct Names(Vec<PatIdent>);
    impl Visit<'_> for Names {
        fn visit_pat_ident(&mut self, pattern: &PatIdent) {
            // A capital means a unit struct or a constant, which binds nothing.
            if !pattern.ident.to_string().starts_with(char::is_uppercase) {
                self.0.push(pattern.clone());
            }
            syn::visit::visit_pat_ident(self, pattern);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat(pattern);
    names.0
}

fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

fn starts_path(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(p), next, ..]
        if p.as_char() == ':' && p.spacing() == Spacing::Joint && is_punct(Some(next), ':'))
}

fn any_token(tokens: TokenStream, is: &dyn Fn(&[TokenTree], usize) -> bool) -> bool {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Group(group) => any_token(group.stream(), is),
        _ => is(&tokens, at),
    })
}

pub(crate) fn has_word(tokens: impl ToTokens, is: impl Fn(&str) -> bool) -> bool {
    any_token(
        tokens.into_token_stream(),
        &|tokens, at| matches!(&tokens[at], TokenTree::Ident(word) if is(&word.to_string())),
    )
}

pub(crate) fn has_question_mark(tokens: impl ToTokens) -> bool {
    any_token(tokens.into_token_stream(), &|tokens, at| is_punct(tokens.get(at), '?'))
}

/// Whether `tokens` may use the variable `name`, as opposed to a field or module of that name.
pub(crate) fn uses(tokens: impl ToTokens, name: &Ident) -> bool {
    let name = name.unraw().to_string();
    let in_format = [format!("{{{name}}}"), format!("{{{name}:"), format!("{name}$")];
    any_token(tokens.into_token_stream(), &|tokens, at| match &tokens[at] {
        TokenTree::Ident(word) if word.unraw() == name => {
            let before = |back| at.checked_sub(back).map(|at| &tokens[at]);
            let is_field = is_punct(before(1), '.') && !is_punct(before(2), '.');
            !is_field && !starts_path(&tokens[at + 1..])
        }
        TokenTree::Literal(text) => in_format.iter().any(|form| text.to_string().contains(form)),
        _ => false,
    })
}

fn has_invisible_group(group: &Group) -> bool {
    let inside = |token| matches!(token, TokenTree::Group(inner) if has_invisible_group(&inner));
    group.delimiter() == Delimiter::None || group.stream().into_iter().any(inside)
}

/// Respans a `$body:block` of `macro_rules!` as that macro's own code. As the caller's code, its
/// braces would trigger `unused_braces`.
fn forwarded_block(group: &Group) -> Option<Group> {
    let inner = syn::parse2::<Group>(group.stream()).ok();
    let inner = inner.filter(|_| group.delimiter() == Delimiter::None);
    let inner = inner.filter(|inner| inner.delimiter() == Delimiter::Brace)?;
    let mut block = Group::new(Delimiter::Brace, keep_precedence(inner.stream()));
    block.set_span(inner.span().resolved_at(group.span()));
    let mut invisible = Group::new(Delimiter::None, TokenTree::from(block).into());
    invisible.set_span(group.span());
    Some(invisible)
}

/// Puts real parentheses around each `$operand:expr` of `macro_rules!` that needs them. The
/// compiler ignores the invisible ones once they have passed through an attribute, which would
/// turn `2 * $sum` into `2 * 1 + 1`.
pub(crate) fn keep_precedence(tokens: TokenStream) -> TokenStream {
    let keep = |token| {
        // Groups are rebuilt only if necessary, since that loses the span of the closing delimiter.
        let group = match token {
            TokenTree::Group(group) if has_invisible_group(&group) => group,
            token => return token,
        };
        let is_operation = || {
            matches!(
                syn::parse2(group.stream()),
                Ok(Expr::Binary(_)
                    | Expr::Cast(_)
                    | Expr::Closure(_)
                    | Expr::Range(_)
                    | Expr::Unary(_)
                    | Expr::Reference(_))
            )
        };
        if let Some(block) = forwarded_block(&group) {
            return block.into();
        }
        let (delimiter, span) = match group.delimiter() {
            Delimiter::None if is_operation() => (Delimiter::Parenthesis, ends(&group).0),
            delimiter => (delimiter, group.span()),
        };
        let mut kept = Group::new(delimiter, keep_precedence(group.stream()));
        kept.set_span(span);
        kept.into()
    };
    tokens.into_iter().map(keep).collect()
}

/// Replaces the value `self`, but not the path `self::`.
pub(crate) fn replace_self(tokens: TokenStream, with: &Ident) -> TokenStream {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let replace = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Group(group) => {
            let mut replaced = Group::new(group.delimiter(), replace_self(group.stream(), with));
            replaced.set_span(group.span());
            replaced.into()
        }
        TokenTree::Ident(word) if word == "self" && !starts_path(&tokens[at + 1..]) => {
            Ident::new(&with.to_string(), with.span().located_at(word.span())).into()
        }
        _ => token.clone(),
    };
    tokens.iter().enumerate().map(replace).collect()
}

/// Binds a closure's parameter to `value`.
pub(crate) fn bind(parameter: &Pat, value: &Ident) -> TokenStream {
    // Without the `match`, clippy reports `let _name = value` as a binding with no effect.
    quote!(let #parameter = match () { () => #value };)
}

/// Spans for generated code that stands for `tokens`: errors point at the user's first and last
/// token, while lints and name resolution treat the code as the macro's.
pub(crate) fn ends(tokens: impl ToTokens) -> (Span, Span) {
    let mut spans = tokens.into_token_stream().into_iter().map(|token| token.span());
    let first = spans.next().unwrap_or_else(Span::call_site);
    let last = spans.last().unwrap_or(first);
    (Span::mixed_site().located_at(first), Span::mixed_site().located_at(last))
}
