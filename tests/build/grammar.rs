//! Writes functions at random, each with and without the attribute.
//!
//! In a template, `$a` and `$b` are fresh names, and each `$n` is a fresh number.

use fastrand::Rng;

/// What a body may do with a variable. Each adds to `sum`.
type Uses = &'static [&'static str];

const OWNED: Uses = &[
    "sum += $a.worth();",
    "drop($a);",
    "if sum % 2 == 0 { drop($a); }",
    "let moved = $a; sum += moved.worth();",
    "let later = move || $a.worth(); sum += later();",
    "let $a = Noisy($a.worth() + 1); sum += $a.0;",
];
const MUTABLE: Uses = &["sum += $a.0; $a = Noisy($n); sum += $a.0;", "$a.0 += 1; sum += $a.0;"];
const BORROWED: Uses = &["sum += $a.worth();", "sum += [$a].iter().map(|it| it.0).sum::<u64>();"];
/// Only an `async fn` may point its argument at a variable of the body.
const REPOINTED: Uses = &["let made = Noisy($a.0 + 1); $a = &made; sum += $a.0;"];
const NUMBER: Uses = &["sum += $a;", "for step in 0..$a { if step > 2 { break; } sum += step; }"];
const OPTION: Uses =
    &["if let Some(it) = $a { sum += it.0; }", "sum += $a.as_ref().map_or(0, Worth::worth);"];

/// A parameter, an argument for it, and the uses of `$a` and of `$b`.
const PARAMETERS: [(&str, &str, &[Uses]); 18] = [
    ("$a: Noisy", "Noisy($n)", &[OWNED]),
    ("mut $a: Noisy", "Noisy($n)", &[MUTABLE]),
    ("_$a: Noisy", "Noisy($n)", &[]),
    ("_: Noisy", "Noisy($n)", &[]),
    ("ref $a: Noisy", "Noisy($n)", &[BORROWED]),
    ("($a, $b): (Noisy, Noisy)", "(Noisy($n), Noisy($n))", &[OWNED, OWNED]),
    ("($a, _): (Noisy, Noisy)", "(Noisy($n), Noisy($n))", &[OWNED]),
    ("($a, mut $b): (Noisy, Noisy)", "(Noisy($n), Noisy($n))", &[OWNED, MUTABLE]),
    (
        "Pair { right: $a, left: $b }: Pair",
        "Pair { left: Noisy($n), right: Noisy($n) }",
        &[OWNED, OWNED],
    ),
    ("Pair { left: mut $a, .. }: Pair", "Pair { left: Noisy($n), right: Noisy($n) }", &[MUTABLE]),
    ("[$a, .., $b]: [Noisy; 3]", "[Noisy($n), Noisy($n), Noisy($n)]", &[OWNED, OWNED]),
    ("$a: &Noisy", "&Noisy($n)", &[BORROWED]),
    ("mut $a: &Noisy", "&Noisy($n)", &[REPOINTED]),
    ("$a: impl Worth", "Noisy($n)", &[OWNED]),
    ("$a: Option<Noisy>", "Some(Noisy($n))", &[OPTION]),
    ("$a: u64", "$n", &[NUMBER]),
    ("&$a: &u64", "&$n", &[NUMBER]),
    ("#[cfg(false)] $a: Missing", "#[cfg(false)] 0", &[]),
];

/// A receiver, its argument, and its use.
const RECEIVERS: [(&str, &str, &str); 6] = [
    ("", "", ""),
    ("self,", "Noisy($n),", "sum += self.0;"),
    ("mut self,", "Noisy($n),", "self.0 += 1; sum += self.0;"),
    ("&self,", "&Noisy($n),", "sum += self.0;"),
    ("&mut self,", "&mut Noisy($n),", "*self = Noisy($n);"),
    ("self: Box<Self>,", "Box::new(Noisy($n)),", "if sum % 2 == 0 { drop(self); }"),
];

/// A return type, a value of it, and a way out with an error.
const OUTPUTS: [(&str, &str, &str); 6] = [
    ("Result<u64, Fault>", "Ok(Noisy($n).worth() + sum)", "check(sum)?;"),
    ("Result<Noisy, Fault>", "Ok(Noisy(check(sum)?))", "check(sum + 1)?;"),
    ("Result<Box<dyn Debug>, Fault>", "Ok(Box::new(Noisy(sum)))", "check(sum)?;"),
    ("Result<impl Debug, Fault>", "Ok((sum, Noisy($n)))", "check(sum)?;"),
    ("Option<u64>", "Some(sum)", "check(sum).ok()?;"),
    ("()", "drop(Noisy(sum))", ""),
];

const STATEMENTS: Uses = &[
    "let $a = Noisy($n); sum += $a.0;",
    "let _$a = Noisy($n);",
    "sum += Noisy($n).worth();",
    "if sum % 7 == 0 { std::panic::resume_unwind(Box::new(sum)); }",
    "sum = '$a: { if sum > 20 { break '$a sum + 1; } sum };",
    "fn $a() -> u64 { $n } sum += $a();",
];

const OPTIONS: Uses = &[
    "",
    "actual = |_| 2,",
    "actual = { let cost = 3; move |_| cost },",
    "settle = \"background\",",
    "on_error = \"estimate\", metrics = |_| cycles_runtime::Metrics::new(),",
];

struct Writer {
    rng: Rng,
    count: u64,
}

impl Writer {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    fn number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    fn name(&mut self) -> String {
        format!("v{}", self.number())
    }

    fn fill(&mut self, template: &str, name: &str) -> String {
        let mut text = template.replace("$a", name);
        while text.contains("$n") {
            text = text.replacen("$n", &self.number().to_string(), 1);
        }
        text
    }

    /// Gives the two functions, and their row of the table.
    fn pair(&mut self, at: usize) -> (String, String) {
        let is_async = at.is_multiple_of(2);
        let (receiver, this, uses_self) = self.pick(&RECEIVERS);
        let (output, value, fail) = self.pick(&OUTPUTS);
        let (mut parameters, mut arguments) =
            (vec![receiver.to_owned()], vec![self.fill(this, "")]);
        let mut statements = vec![self.fill(uses_self, ""), fail.to_owned()];
        let mut estimate = "1".to_owned();
        for _ in 0..self.rng.usize(..6) {
            let ((parameter, argument, uses), names) =
                (self.pick(&PARAMETERS), [self.name(), self.name()]);
            parameters.push(parameter.replace("$a", &names[0]).replace("$b", &names[1]) + ",");
            arguments.push(self.fill(argument, "") + ",");
            for (name, uses) in names.iter().zip(uses) {
                let chosen = self
                    .pick(uses)
                    .replace("&made", if is_async { "&made" } else { "Box::leak(Box::new(made))" });
                statements.push(self.fill(&chosen, name));
            }
            if parameter.ends_with("$a: Noisy") && !uses.is_empty() && !parameter.starts_with("ref")
            {
                let form =
                    self.pick(&["$a.0", "|$a| $a.worth()", "if $a.0 > 9 { $a.0 } else { 9 }"]);
                estimate = self.fill(form, &names[0]);
            }
        }
        for _ in 0..self.rng.usize(..4) {
            let (statement, name) = (self.pick(STATEMENTS), self.name());
            statements.push(self.fill(statement, &name));
        }
        statements.push(format!("if sum % 4 == 3 {{ return {}; }}", self.fill(value, "")));
        statements.extend(is_async.then(|| "tokio::task::yield_now().await;".to_owned()));
        self.rng.shuffle(&mut statements);

        let (keyword, run) =
            if is_async { ("async fn", "awaited") } else { ("fn", "std::convert::identity") };
        let (parameters, arguments, statements) =
            (parameters.join(" "), arguments.join(" "), statements.join(" "));
        let (start, value) = (self.number(), self.fill(value, ""));
        let rest = format!(
            "({parameters}) -> {output} {{ let mut sum: u64 = {start}; sum += 1; {statements} {value} }}"
        );
        let fallback = if output.starts_with("Result") { "" } else { "fallback = |_| panic!()" };
        let attribute =
            format!("#[cycles(estimate = {estimate}, {} {fallback})]", self.pick(OPTIONS));
        let guarded = format!("{attribute} {keyword} guarded_{at}{rest}");
        let call = |name| format!("|| format!(\"{{:?}}\", {run}(Noisy::{name}_{at}({arguments})))");
        let row = format!("({guarded:?}, {}, {}),\n", call("bare"), call("guarded"));
        (format!("{keyword} bare_{at}{rest}\n{guarded}\n"), row)
    }
}

pub(crate) fn twins(count: usize) -> String {
    let mut writer = Writer { rng: Rng::with_seed(18), count: 0 };
    let (functions, rows): (String, String) = (0..count).map(|at| writer.pair(at)).unzip();
    format!("impl Noisy {{\n{functions}}}\n\npub(super) const ALL: &[Twins] = &[\n{rows}];\n")
}
