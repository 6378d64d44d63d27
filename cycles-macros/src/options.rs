//! The options once they are known to be valid.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Expr, LitStr, Pat, PatIdent, Path, ReturnType, Stmt, Type};

use crate::function::Function;
use crate::search;
use crate::tokens::{bindings, peel, unbraced, uses};

#[derive(Default)]
pub(crate) struct Options {
    /// Every value as written, for finding which arguments the options use.
    pub(crate) written: TokenStream,
    pub(crate) runtime: Option<Path>,
    pub(crate) unit: Option<Unit>,
    /// What happens before anything is reserved, in the order written.
    pub(crate) steps: Vec<Step>,
    pub(crate) actual: Option<Actual>,
    pub(crate) metrics: Option<Callback>,
    pub(crate) stream: Option<Stream>,
    pub(crate) fallback: Option<Callback>,
    pub(crate) in_background: bool,
    /// The `metered` option, if it is on.
    pub(crate) metered: Option<Ident>,
    /// The first dollar literal, which the unit must agree with.
    pub(crate) dollars: Option<Expr>,
}

impl Options {
    /// The options that are evaluated after the body.
    pub(crate) fn after_body(&self, function: &Function) -> Vec<Late<'_>> {
        let actual = match &self.actual {
            Some(Actual::Expression(expr)) => Some(Late { option: "actual", expr, capture: None }),
            Some(Actual::Closure(callback)) => Some(callback.late("actual")),
            Some(Actual::Path(_)) | None => None,
        };
        let stream = match &self.stream {
            Some(Stream::Totals(callback)) => Some(callback.late("stream")),
            Some(Stream::Bare) | None => None,
        };
        let metrics = self.metrics.as_ref().map(|callback| callback.late("metrics"));
        let fallback = self.fallback.as_ref().filter(|_| self.has_late_fallback(function));
        let fallback = fallback.map(|callback| callback.late("fallback"));
        [actual, stream, metrics, fallback].into_iter().flatten().collect()
    }

    /// Whether `fallback` is evaluated after the body. Otherwise it runs instead of the body.
    pub(crate) fn has_late_fallback(&self, function: &Function) -> bool {
        self.metered.is_some() || function.is_deferred()
    }

    /// Returns the path of the runtime crate. It is spanned at `at`, since errors about a call
    /// begin at the first token of its path.
    pub(crate) fn runtime(&self, at: Span) -> TokenStream {
        let given = self.runtime.as_ref().map(ToTokens::to_token_stream);
        given.unwrap_or_else(|| quote_spanned!(at=> ::cycles_runtime))
    }
}

pub(crate) enum Unit {
    Named(&'static str),
    Const(Expr),
}

/// An expression that uses the arguments, or a closure that names them. `lower` turns the closure
/// into an expression.
pub(crate) struct Value {
    /// The closure's parameters that have a type.
    pub(crate) typed: Vec<Typed>,
    pub(crate) expr: Expr,
}

pub(crate) struct Typed {
    pub(crate) name: Ident,
    pub(crate) declared: Type,
    pub(crate) view: View,
}

/// How the closure's body sees the argument after its type is checked. If the view has the declared
/// type, a type mismatch is not reported again at each use.
pub(crate) enum View {
    Unchanged,
    /// The argument is reborrowed, so that `&str` accepts a `String` as well as a `&str`.
    Reference,
    Copy,
}

impl Value {
    /// The expression, or the body of a closure that declares no type.
    pub(crate) fn result(&self) -> Expr {
        match peel(&self.expr) {
            Expr::Closure(closure) if matches!(closure.output, ReturnType::Default) => {
                unbraced(&closure.body)
            }
            _ => self.expr.clone(),
        }
    }
}

pub(crate) enum Step {
    Estimate(Value),
    /// Copies from arguments for a closure that runs after the body.
    Capture(Capture),
    /// Calls the method of this name with text.
    Text(Ident, Value),
    Tag(Value),
    Tags(Value),
    Dimension(LitStr, Value),
    Metadata(LitStr, Value),
    Time(Time, Constant),
    /// Calls the method of this name with a variant of one of the runtime's enums.
    Choice {
        method: Ident,
        of: &'static str,
        variant: &'static str,
    },
    DryRun(Value),
    Shadow,
    Client(Value),
}

impl Step {
    pub(crate) fn value_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Estimate(value)
            | Self::Text(_, value)
            | Self::Tag(value)
            | Self::Tags(value)
            | Self::Dimension(_, value)
            | Self::Metadata(_, value)
            | Self::DryRun(value)
            | Self::Client(value) => Some(value),
            Self::Capture(_) | Self::Time(..) | Self::Choice { .. } | Self::Shadow => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Time {
    Ttl,
    GracePeriod,
    Wait,
}

impl Time {
    pub(crate) fn rule(self) -> &'static str {
        match self {
            Self::Ttl => "the ttl must be from 1 second to 24 hours",
            Self::GracePeriod => "the grace period must be from 0 to 60 seconds",
            Self::Wait => "the wait must be from 0 to 24 hours",
        }
    }
}

pub(crate) enum Constant {
    /// A literal whose range is already checked.
    Millis(u64),
    Duration(Expr),
    Integer(Expr),
}

pub(crate) enum Actual {
    /// An expression that does not need the result, but may read what the body changed.
    Expression(Expr),
    Closure(Box<Callback>),
    /// A function or a constant.
    Path(Expr),
}

pub(crate) enum Stream {
    /// The body records its own spend.
    Bare,
    Totals(Box<Callback>),
}

/// A closure or function that is called after the body, or instead of it.
pub(crate) struct Callback {
    pub(crate) function: Expr,
    /// The expression that an error about the callback's result points at.
    pub(crate) result: Expr,
    pub(crate) capture: Option<Capture>,
}

impl Callback {
    fn late(&self, option: &'static str) -> Late<'_> {
        Late { option, expr: &self.function, capture: self.capture.as_ref() }
    }
}

/// An option that is evaluated after the body, and so shares the arguments with it.
pub(crate) struct Late<'a> {
    pub(crate) option: &'static str,
    pub(crate) expr: &'a Expr,
    pub(crate) capture: Option<&'a Capture>,
}

impl Late<'_> {
    pub(crate) fn may_use(&self, argument: &Ident) -> bool {
        let Expr::Closure(closure) = self.expr else { return uses(self.expr, argument) };
        let captured = self.capture.into_iter().flat_map(|capture| capture.names().cloned());
        let mut own =
            closure.inputs.iter().flat_map(bindings).map(|bound| bound.ident).chain(captured);
        !own.any(|name| name == *argument) && uses(&closure.body, argument)
    }

    /// Whether the option takes the function's return value, and does not ignore it.
    pub(crate) fn reads_value(&self) -> bool {
        let Expr::Closure(closure) = self.expr else { return false };
        let is_read = |parameter: &Pat| {
            !matches!(parameter, Pat::Wild(_) | Pat::Ident(_))
                || bindings(parameter).iter().any(|bound| uses(&closure.body, &bound.ident))
        };
        closure.inputs.iter().any(is_read)
    }

    /// Returns a token where the option definitely uses `argument`.
    pub(crate) fn use_of(&self, argument: &Ident) -> Option<Ident> {
        search::use_of(self.expr, argument).filter(|_| self.may_use(argument))
    }
}

/// The statements of a block that ends in a closure.
#[derive(Clone)]
pub(crate) struct Capture {
    pub(crate) option: Ident,
    pub(crate) statements: Vec<Stmt>,
    /// The variables that the statements declare and the closure uses.
    pub(crate) variables: Vec<PatIdent>,
}

impl Capture {
    pub(crate) fn names(&self) -> impl Iterator<Item = &Ident> {
        self.variables.iter().map(|variable| &variable.ident)
    }
}
