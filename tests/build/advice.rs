//! Applies the advice of each compile error to the program in `ui-tests/fail` that causes it.
//!
//! The comment ``// Fix: `old` to `new` or `other` `` edits the first `old` after it. Each choice
//! makes a program of its own, in which a fix with fewer choices takes its last.

use std::fmt::Write;
use std::path::Path;

use walkdir::WalkDir;

const MARK: &str = "// Fix: ";

struct Fix<'a> {
    /// The line of code that follows the comment.
    line: usize,
    old: &'a str,
    choices: Vec<&'a str>,
}

/// Gives the lines of code, and the fixes between them.
fn parse(source: &str) -> (Vec<&str>, Vec<Fix<'_>>) {
    let (mut code, mut fixes) = (Vec::new(), Vec::new());
    for line in source.lines() {
        if let Some(fix) = line.trim_start().strip_prefix(MARK) {
            let mut quoted = fix.split('`').skip(1).step_by(2);
            let old = quoted.next().expect("a fix quotes what it replaces");
            fixes.push(Fix { line: code.len(), old, choices: quoted.collect() });
        } else {
            code.push(line);
        }
    }
    (code, fixes)
}

fn fixed(code: &[&str], fixes: &[Fix<'_>], choice: usize) -> String {
    let mut lines: Vec<String> = code.iter().map(|&line| line.to_owned()).collect();
    for Fix { line, old, choices } in fixes {
        let found = lines[*line..].iter_mut().find(|line| line.contains(old));
        let found = found.unwrap_or_else(|| panic!("no `{old}` follows its fix"));
        *found = found.replacen(old, choices[choice.min(choices.len() - 1)], 1);
    }
    lines.join("\n")
}

/// A module for each program and choice, and `FIXED`: each file's errors, and its count of fixes.
pub(crate) fn followed(fail: &Path) -> String {
    let (mut modules, mut rows) = (String::new(), String::new());
    for entry in WalkDir::new(fail).sort_by_file_name() {
        let entry = entry.expect("the UI tests can be read");
        let Some(stem) = entry.file_name().to_str().and_then(|it| it.strip_suffix(".rs")) else {
            continue;
        };
        let name = if entry.depth() > 1 { format!("rustc_{stem}") } else { stem.to_owned() };
        let source = std::fs::read_to_string(entry.path()).expect("it is text");
        let (code, fixes) = parse(&source);
        for choice in 0..fixes.iter().map(|fix| fix.choices.len()).max().unwrap_or(1) {
            let program = fixed(&code, &fixes, choice);
            writeln!(modules, "mod {name}_{choice} {{\n{program}\n}}").unwrap();
        }
        let messages = entry.path().with_extension("stderr").display().to_string();
        writeln!(rows, "({name:?}, include_str!({messages:?}), {}),", fixes.len()).unwrap();
    }
    format!("{modules}\npub(super) const FIXED: &[(&str, &str, usize)] = &[\n{rows}];\n")
}
