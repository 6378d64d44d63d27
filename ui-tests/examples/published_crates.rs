//! Puts `#[cycles]` on every function of published crates, and reports the errors and warnings that
//! rustc and clippy did not give before. It downloads the crates, and changes only copies of them.
//!
//! ```sh
//! cargo run -p cycles-ui-tests --example published_crates                # the whole list
//! cargo run -p cycles-ui-tests --example published_crates tower@0.5.3    # or any others
//! ```
//!
//! It exits with 1 if there is any such message, other than one for a documented limit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use serde::Deserialize;
use serde_json::Value;

/// Each is `name@version`, and then any features to turn on.
const CRATES: [&str; 15] = [
    "async-lock@3",
    "backon@1",
    "deadpool@0",
    "governor@0",
    "mini-redis@0",
    "ollama-rs@0,stream",
    "semver@1",
    "serde_json@1,raw_value",
    "tower@0,full",
    "walkdir@2",
    "async-channel@2",
    "futures-lite@2",
    "indexmap@2",
    "http@1",
    "tower-http@0,auth,cors,limit,request-id,timeout,trace,catch-panic,set-header",
];

/// It fits any return type, and has no line break, so that every line keeps its number.
const ATTRIBUTE: &str =
    "#[::cycles_runtime::cycles(estimate = 1, fallback = |_| ::core::unreachable!())] ";

/// The compiler gives one message for each parameter that lacks its bound.
const GENERIC_OUTPUT: &str = "generic output";

/// Words from the message of each limit that the attribute's reference lists.
const LIMITS: [(&str, &str); 4] = [
    ("const fn", "remove `const`"),
    ("stream", "this would be charged before its first item"),
    ("unguarded future", "runs outside the guard"),
    (GENERIC_OUTPUT, "may not live long enough"),
];

/// A function with a body, by its bytes in a file. The attribute goes at their start.
#[derive(Clone, PartialEq, Eq)]
struct Function {
    file: PathBuf,
    bytes: Range<usize>,
    lines: Range<usize>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    file_name: PathBuf,
    line_start: usize,
    line_end: usize,
}

impl Function {
    fn overlaps(&self, place: &Place) -> bool {
        let (first, last) = (place.line_start, place.line_end);
        self.file == place.file_name && self.lines.start <= last && first < self.lines.end
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Message {
    /// Where it points, and then each macro call that this came from.
    places: Vec<Place>,
    text: String,
    is_error: bool,
}

fn is_word(token: &TokenTree, words: &[&str]) -> bool {
    matches!(token, TokenTree::Ident(word) if words.iter().any(|it| word == it))
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Where the function whose `fn` ends `before` starts, after its attributes.
fn start_of_function(before: &[TokenTree]) -> usize {
    let mut start = before.len();
    loop {
        start -= match &before[..start] {
            [.., dollar, _] if is_punct(dollar, '$') => 2,
            [.., word] if is_word(word, &["async", "const", "extern", "pub", "unsafe"]) => 1,
            [.., word, _] if is_word(word, &["extern", "pub"]) => 2,
            _ => return start,
        };
    }
}

/// Reads tokens and not items, so that it finds the functions in `macro_rules!` too.
fn find_functions(file: &Path, tokens: TokenStream, found: &mut Vec<Function>) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            // What comes before `=>` is a macro's pattern.
            let is_pattern = matches!(&tokens[at + 1..], [equals, arrow, ..] if is_punct(equals, '=') && is_punct(arrow, '>'));
            if !is_pattern {
                find_functions(file, group.stream(), found);
            }
        }
        let is_named = !matches!(tokens.get(at + 1), None | Some(TokenTree::Group(_)));
        if !is_word(token, &["fn"]) || !is_named {
            continue;
        }
        let mut rest = tokens[at..].iter().take_while(|token| !is_punct(token, ';'));
        let body = rest
            .find(|it| matches!(it, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace));
        if let Some(body) = body {
            let (first, last) = (tokens[start_of_function(&tokens[..at])].span(), body.span());
            found.push(Function {
                file: file.to_owned(),
                bytes: first.byte_range().start..last.byte_range().end,
                lines: first.start().line..last.end().line + 1,
            });
        }
    }
}

fn cargo(directory: &Path, arguments: &[&str]) -> Result<std::process::Output> {
    // It is kept between runs, since the dependencies take a while.
    let target = std::env::current_exe()?.with_file_name("published-crates");
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(directory).env("CARGO_TARGET_DIR", target).env("CARGO_INCREMENTAL", "0");
    Ok(command.args(arguments).output()?)
}

fn cargo_stdout(directory: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = cargo(directory, arguments)?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// A downloaded crate, and a copy of it that depends on the runtime.
struct Package {
    original: PathBuf,
    copy: PathBuf,
    features: String,
}

impl Package {
    fn download(entry: &str, scratch: &Path) -> Result<Self> {
        let (wanted, features) = entry.split_once(',').unwrap_or((entry, ""));
        let name = wanted.split('@').next();
        cargo_stdout(scratch, &["init", "--lib", "--vcs=none", "--name=download"])?;
        cargo_stdout(scratch, &["add", wanted])?;
        let metadata = cargo_stdout(scratch, &["metadata", "--format-version=1"])?;
        let metadata: Value = serde_json::from_slice(&metadata)?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let package = packages.find(|package| package["name"].as_str() == name);
        let manifest = package.and_then(|package| package["manifest_path"].as_str());
        let original = Path::new(manifest.context("cargo did not download it")?).with_file_name("");

        let copy = scratch.join("copy");
        for entry in walkdir::WalkDir::new(&original) {
            let entry = entry?;
            let to = copy.join(entry.path().strip_prefix(&original)?);
            if entry.file_type().is_dir() {
                fs::create_dir_all(to)?;
            } else if entry.file_name() != "Cargo.lock" {
                fs::copy(entry.path(), to)?;
            }
        }
        let runtime = concat!(env!("CARGO_MANIFEST_DIR"), "/../cycles-runtime");
        cargo_stdout(&copy, &["add", "--no-default-features", "--path", runtime])?;
        Ok(Self { original, copy, features: features.to_owned() })
    }

    fn functions(&self) -> Result<Vec<Function>> {
        let mut found = Vec::new();
        for entry in walkdir::WalkDir::new(self.original.join("src")).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                let tokens = fs::read_to_string(&path)?.parse().ok();
                let tokens = tokens.with_context(|| format!("{} is not Rust", path.display()))?;
                find_functions(path.strip_prefix(&self.original)?, tokens, &mut found);
            }
        }
        Ok(found)
    }

    /// Writes the files of `all` anew, with the attribute on those that are not `left_out`.
    fn annotate(&self, all: &[Function], left_out: &[&Function]) -> Result<()> {
        for functions in all.chunk_by(|one, other| one.file == other.file) {
            let file = &functions[0].file;
            let mut source = fs::read_to_string(self.original.join(file))?;
            let annotated = functions.iter().filter(|function| !left_out.contains(function));
            let starts: BTreeSet<usize> = annotated.map(|function| function.bytes.start).collect();
            for start in starts.into_iter().rev() {
                source.insert_str(start, ATTRIBUTE);
            }
            fs::write(self.copy.join(file), source)?;
        }
        Ok(())
    }

    /// Gives each message with its full text. A lint that the crate denies counts as a warning.
    fn clippy(&self) -> Result<BTreeMap<Message, String>> {
        let arguments = ["clippy", "--lib", "--message-format=json", "--features", &self.features];
        let output = cargo(&self.copy, &[&arguments[..], &["--", "--cap-lints=warn"]].concat())?;
        let mut messages = BTreeMap::new();
        for line in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            let message = line?["message"].take();
            let mut spans = message["spans"].as_array().into_iter().flatten();
            let Some(span) = spans.find(|span| span["is_primary"] == true) else { continue };
            let spans = std::iter::successors(Some(span), |span| span["expansion"].get("span"));
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let key = Message {
                places: spans.map(Place::deserialize).collect::<Result<_, _>>()?,
                text: text(&message["message"]),
                is_error: message["level"] == "error",
            };
            messages.insert(key, text(&message["rendered"]));
        }
        let is_explained = output.status.success() || messages.keys().any(|it| it.is_error);
        ensure!(is_explained, "{}", String::from_utf8_lossy(&output.stderr));
        Ok(messages)
    }
}

#[derive(Clone)]
struct AtLimit<'a> {
    function: &'a Function,
    limit: &'static str,
    is_error: bool,
}

fn at_limit<'a>(message: &Message, functions: &'a [Function]) -> Option<AtLimit<'a>> {
    let (limit, _) = LIMITS.into_iter().find(|(_, words)| message.text.contains(words))?;
    let innermost = |place| functions.iter().rev().find(|function| function.overlaps(place));
    let function = message.places.iter().find_map(innermost)?;
    Some(AtLimit { function, limit, is_error: message.is_error })
}

/// Prints what the attribute adds to one crate, and gives the count of unexpected messages.
fn examine(entry: &str) -> Result<usize> {
    let scratch = tempfile::tempdir()?;
    let package = Package::download(entry, scratch.path())?;
    let (functions, before) = (package.functions()?, package.clippy()?);
    ensure!(before.keys().all(|message| !message.is_error), "it does not compile as it is");

    // An error hides the compiler's later checks, so a function that has one for a limit is left
    // out of the next round.
    let mut refused: Vec<AtLimit<'_>> = Vec::new();
    let (at_limits, mut unexpected) = loop {
        let left_out: Vec<&Function> = refused.iter().map(|it| it.function).collect();
        package.annotate(&functions, &left_out)?;
        let (mut at_limits, mut unexpected) = (Vec::new(), Vec::new());
        for (message, rendered) in package.clippy()? {
            // The attribute is one more macro call for a message to come from.
            let is_same =
                |old: &Message| old.text == message.text && old.places[0] == message.places[0];
            match at_limit(&message, &functions) {
                _ if before.keys().any(is_same) => {}
                Some(found) if !left_out.contains(&found.function) => at_limits.push(found),
                _ => unexpected.push(rendered),
            }
        }
        if !unexpected.is_empty() || at_limits.iter().all(|it| !it.is_error) {
            break (at_limits, unexpected);
        }
        refused.extend(at_limits.into_iter().filter(|it| it.is_error));
    };
    let (all, mut limits) = ([refused, at_limits].concat(), BTreeMap::<&str, usize>::new());
    for (at, found) in all.iter().enumerate() {
        if all[..at].iter().all(|earlier| earlier.function != found.function) {
            *limits.entry(found.limit).or_default() += 1;
        } else if found.limit != GENERIC_OUTPUT {
            let Function { file, lines, .. } = found.function;
            unexpected.push(format!("{}:{} has a second message", file.display(), lines.start));
        }
    }
    for rendered in &unexpected {
        println!("{rendered}");
    }
    let name = package.original.file_name().unwrap_or_default().display();
    let (functions, count) = (functions.len(), unexpected.len());
    println!("{name}: {functions} functions, {count} unexpected messages, at limits {limits:?}");
    Ok(count)
}

fn main() -> Result<ExitCode> {
    let mut entries: Vec<String> = std::env::args().skip(1).collect();
    if entries.is_empty() {
        entries = CRATES.map(str::to_owned).into();
    }
    let mut unexpected = 0;
    for entry in entries {
        unexpected += examine(&entry).with_context(|| format!("cannot examine {entry}"))?;
    }
    Ok(if unexpected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
