//! Turns entries into options, and reports every mistake at the tokens that caused it.

mod awaits;
mod closure;
mod dollars;
mod literal;
mod names;
mod returned;
mod together;

use proc_macro2::Ident;
use quote::quote;
use syn::{Expr, Lit, parse_quote};

use crate::attr::{Entry, Given, Pair};
use crate::errors::{Errors, fail};
use crate::function::Function;
use crate::limits;
use crate::options::{Actual, Options, Step, Stream, Time, Unit, Value};
use crate::tokens::{literal, peel, string, uses};

const UNITS: [(&str, &str); 4] = [
    ("usd_microcents", "UsdMicrocents"),
    ("tokens", "Tokens"),
    ("credits", "Credits"),
    ("risk_points", "RiskPoints"),
];
const POLICIES: [(&str, &str); 3] = [
    ("reject", "Reject"),
    ("allow_if_available", "AllowIfAvailable"),
    ("allow_with_overdraft", "AllowWithOverdraft"),
];
const CHARGES: [(&str, &str); 2] = [("recorded", "Recorded"), ("estimate", "Estimate")];
const SETTLES: [(&str, &str); 2] = [("await", "Await"), ("background", "Background")];

pub(crate) fn options(entries: &[Entry], function: &Function, errors: &mut Errors) -> Options {
    let values = entries.iter().map(|entry| &entry.value);
    let options = Options { written: quote!(#(#values),*), ..Options::default() };
    let mut checker = Checker { options, function, errors };
    let readable = |entry: &&Entry| !matches!(entry.value, Given::Unreadable);
    for (at, entry) in entries.iter().enumerate().filter(|(_, entry)| readable(entry)) {
        let name = &entry.name;
        let outcome = if !names::is_known(&name.to_string()) {
            fail(name, names::unknown(entry, entries))
        } else if matches!(entry.value, Given::Malformed) {
            fail(name, names::usage(name))
        } else if entries[..at].iter().filter(readable).any(|earlier| earlier.name == *name) {
            fail(name, format!("`{name}` is given twice; keep one"))
        } else {
            awaits::check(entry, function).and_then(|()| checker.entry(entry))
        };
        checker.errors.take(outcome);
    }
    together::check(entries, &checker.options, function, checker.errors);
    if checker.options.metered.is_some() && returned::returns_stream(function) {
        checker.options.stream.get_or_insert(Stream::Bare);
    }
    checker.options
}

struct Checker<'a> {
    options: Options,
    function: &'a Function,
    errors: &'a mut Errors,
}

fn is_none(expr: &Expr) -> bool {
    matches!(peel(expr), Expr::Path(path) if path.path.is_ident("None"))
}

fn flag(name: &Ident, expr: &Expr) -> syn::Result<bool> {
    match literal(expr) {
        Some(Lit::Bool(flag)) => Ok(flag.value),
        _ => fail(expr, format!("`{name}` takes `true` or `false`")),
    }
}

impl Checker<'_> {
    fn entry(&mut self, Entry { name, value }: &Entry) -> syn::Result<()> {
        match (name.to_string().as_str(), value) {
            (_, Given::Map(pairs)) => self.map(name, pairs),
            ("dimensions" | "metadata", _) => return fail(name, names::usage(name)),
            (option, Given::Expr(expr)) => return self.valued(name, option, expr),
            ("stream", _) => self.options.stream = Some(Stream::Bare),
            (
                option @ ("dry_run" | "shadow" | "metered" | "use_estimate_if_actual_not_provided"),
                _,
            ) => {
                return self.valued(name, option, &parse_quote!(true));
            }
            _ => return fail(name, names::usage(name)),
        }
        Ok(())
    }

    fn valued(&mut self, name: &Ident, option: &str, expr: &Expr) -> syn::Result<()> {
        let choice = |of, choices: &[_]| {
            let variant = literal::choice(option, expr, choices)?;
            syn::Result::Ok(Some(Step::Choice { method: name.clone(), of, variant }))
        };
        let step = match option {
            "estimate" => Some(Step::Estimate(self.amount(expr)?)),
            "actual" => self.actual(name, expr)?,
            "action_tags" => self.tags(expr)?,
            "ttl" | "ttl_ms" => Some(self.time(option, Time::Ttl, expr)?),
            "grace_period" | "grace_period_ms" => {
                Some(self.time(option, Time::GracePeriod, expr)?)
            }
            "wait" => Some(self.time(option, Time::Wait, expr)?),
            "overage_policy" => choice("OveragePolicy", &POLICIES)?,
            "on_error" | "on_cancel" => choice("Charge", &CHARGES)?,
            "settle" => {
                self.options.in_background =
                    literal::choice(option, expr, &SETTLES)? == "Background";
                choice("Settle", &SETTLES)?
            }
            "dry_run" => {
                literal(expr).map(|_| flag(name, expr)).transpose()?;
                Some(Step::DryRun(self.value(expr)))
            }
            "shadow" => flag(name, expr)?.then_some(Step::Shadow),
            "metered" => {
                self.options.metered = flag(name, expr)?.then(|| name.clone());
                None
            }
            "client" => Some(Step::Client(self.value(expr))),
            "metrics" | "stream" => self.after_body(name, expr)?,
            "fallback" => self.fallback(name, expr)?,
            "unit" | "crate" | "use_estimate_if_actual_not_provided" => {
                return self.setting(name, option, expr);
            }
            _ => self.text(name, option, expr)?,
        };
        self.options.steps.extend(step);
        Ok(())
    }

    /// Handles the options that add no step.
    fn setting(&mut self, name: &Ident, option: &str, expr: &Expr) -> syn::Result<()> {
        match (option, peel(expr)) {
            ("unit", Expr::Lit(_)) => {
                self.options.unit = Some(Unit::Named(literal::choice(option, expr, &UNITS)?));
            }
            ("unit", _) => {
                // Catches a unit's name that was written without quotes, and so is not a constant.
                let word = quote!(#expr).to_string();
                if UNITS.iter().any(|unit| unit.0 == word) && self.constant(option, expr).is_ok() {
                    return fail(expr, format!("write it in quotes: `unit = \"{word}\"`"));
                }
                self.options.unit = Some(Unit::Const(self.constant(option, expr)?.clone()));
            }
            ("crate", Expr::Path(path)) => self.options.runtime = Some(path.path.clone()),
            ("crate", Expr::Lit(syn::ExprLit { lit: Lit::Str(path), .. })) => {
                self.options.runtime = Some(path.parse()?);
            }
            ("crate", _) => {
                return fail(
                    expr,
                    "`crate` takes the path of cycles-runtime, as in `crate = ::budget`",
                );
            }
            _ => drop(flag(name, expr)?),
        }
        Ok(())
    }

    fn value(&mut self, expr: &Expr) -> Value {
        closure::value(expr, self.function, self.errors)
    }

    fn constant<'e>(&self, option: &str, expr: &'e Expr) -> syn::Result<&'e Expr> {
        let uses_argument =
            self.function.arguments.iter().any(|argument| uses(expr, &argument.name));
        if uses_argument || matches!(peel(expr), Expr::Closure(_)) {
            let message = format!(
                "`{option}` is fixed at compile time; give a literal or a const, or use `Client::reserve`"
            );
            return fail(expr, message);
        }
        Ok(expr)
    }

    fn time(&self, option: &str, time: Time, expr: &Expr) -> syn::Result<Step> {
        Ok(Step::Time(time, literal::time(option, time, self.constant(option, expr)?)?))
    }

    fn amount(&mut self, expr: &Expr) -> syn::Result<Value> {
        let value = self.value(expr);
        if is_none(&value.result()) {
            return fail(expr, "this is never an amount; write a number");
        }
        let Some(microcents) = literal::amount(&value.result())? else { return Ok(value) };
        self.options.dollars.get_or_insert_with(|| expr.clone());
        Ok(Value { expr: microcents, ..value })
    }

    fn actual(&mut self, name: &Ident, expr: &Expr) -> syn::Result<Option<Step>> {
        let is_item = matches!(peel(expr), Expr::Path(path)
            if path.path.get_ident().is_none_or(|name| name != "None" && self.function.argument(name).is_none()));
        let (actual, step) =
            match closure::callback(name, expr, "|value| value.cost").transpose()? {
                Some(callback) => {
                    let step = callback.capture.clone().map(Step::Capture);
                    (Actual::Closure(Box::new(callback)), step)
                }
                None if is_item => (Actual::Path(expr.clone()), None),
                None => (Actual::Expression(self.amount(expr)?.expr), None),
            };
        self.options.actual = Some(actual);
        Ok(step)
    }

    fn fallback(&mut self, name: &Ident, expr: &Expr) -> syn::Result<Option<Step>> {
        let callback = match (closure::callback(name, expr, "|error| ..").transpose()?, peel(expr))
        {
            (Some(callback), _) => callback,
            (None, Expr::Path(_)) if !is_none(expr) => closure::function(expr),
            (None, _) => {
                return fail(
                    expr,
                    "`fallback` is a closure over the error; write `|_| ` before this",
                );
            }
        };
        let step = callback.capture.clone().map(Step::Capture);
        self.options.fallback = Some(callback);
        Ok(step)
    }

    fn after_body(&mut self, name: &Ident, expr: &Expr) -> syn::Result<Option<Step>> {
        let example = if name == "stream" { "|item| item.total" } else { "|value| Metrics::new()" };
        let callback = match (closure::callback(name, expr, example).transpose()?, peel(expr)) {
            (Some(callback), _) => callback,
            (None, Expr::Path(_)) => closure::function(expr),
            (None, _) => return fail(expr, format!("`{name}` takes a closure, as in `{example}`")),
        };
        let step = callback.capture.clone().map(Step::Capture);
        if name == "stream" {
            self.options.stream = Some(Stream::Totals(Box::new(callback)));
        } else {
            self.options.metrics = Some(callback);
        }
        Ok(step)
    }

    fn text(&mut self, name: &Ident, option: &str, expr: &Expr) -> syn::Result<Option<Step>> {
        let value = self.value(expr);
        match option {
            "action_kind" => literal::action(option, &value.result(), limits::KIND_CHARS)?,
            "action_name" => literal::action(option, &value.result(), limits::NAME_CHARS)?,
            _ => literal::subject(option, &value.result())?,
        }
        Ok((!is_none(&value.result())).then(|| Step::Text(name.clone(), value)))
    }

    fn tags(&mut self, expr: &Expr) -> syn::Result<Option<Step>> {
        let list = match peel(expr) {
            Expr::Array(list) => &list.elems,
            Expr::Lit(_) => {
                let tag = string(expr).unwrap_or_else(|| "prod".to_owned());
                return fail(expr, format!("`action_tags` is a list; write `[{tag:?}]`"));
            }
            _ => return Ok(Some(Step::Tags(self.value(expr)))),
        };
        if let Some(extra) = list.iter().nth(limits::TAGS) {
            self.errors
                .at(extra, format!("an action has at most {} tags; remove this one", limits::TAGS));
        }
        for tag in list {
            let tag = self.value(tag);
            self.errors.take(literal::text("action_tags", &tag.result(), limits::TAG_CHARS));
            self.options.steps.push(Step::Tag(tag));
        }
        Ok(None)
    }

    fn map(&mut self, name: &Ident, pairs: &[Pair]) {
        let is_dimensions = name == "dimensions";
        if let Some(extra) = pairs.get(limits::DIMENSIONS).filter(|_| is_dimensions) {
            let message = format!(
                "a subject has at most {} dimensions; move this to `metadata`",
                limits::DIMENSIONS
            );
            self.errors.at(&extra.key, message);
        }
        for (at, Pair { key, value }) in pairs.iter().enumerate() {
            if pairs[..at].iter().any(|earlier| earlier.key.value() == key.value()) {
                self.errors.at(key, "this key is given twice; keep one");
            }
            if is_dimensions && key.value().encode_utf16().count() > limits::DIMENSION_CHARS {
                let max = limits::DIMENSION_CHARS;
                self.errors.at(
                    key,
                    format!("a dimension's name has at most {max} characters; shorten it"),
                );
            }
            let value = self.value(value);
            self.options.steps.push(if is_dimensions {
                self.errors.take(literal::text(
                    "dimensions",
                    &value.result(),
                    limits::DIMENSION_CHARS,
                ));
                Step::Dimension(key.clone(), value)
            } else {
                Step::Metadata(key.clone(), value)
            });
        }
    }
}
