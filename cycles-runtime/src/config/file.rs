//! `cycles.toml`: its syntax, its sections and the line of each key.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Config, Source, budgets, prices};
use crate::text::{excerpt, nearest};

const MAX_BYTES: u64 = 4 << 20;
const SECTIONS: [&str; 6] = ["server", "retry", "journal", "ledger", "meter", "run"];

pub(super) type Item<'a> = Spanned<DeValue<'a>>;

/// The file being read, and where its problems go.
pub(super) struct Reader<'a> {
    pub(super) config: &'a mut Config,
    path: Arc<Path>,
    line_starts: Vec<usize>,
}

fn text_of(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

pub(super) fn read(config: &mut Config, path: &Path) {
    let text = match text_of(path) {
        Ok(text) => text,
        Err(cause) => return config.problem(path.display(), "cannot be read", cause),
    };
    let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let mut reader = Reader { config, path: path.into(), line_starts };
    let (document, errors) = DeTable::parse_recoverable(&text);
    if errors.is_empty() {
        return reader.table("", document.get_ref());
    }
    // One message a line, and none that quotes it, since it could hold a key.
    let mut errors: Vec<_> =
        errors.iter().map(|e| (e.span().unwrap_or_default().start, e)).collect();
    errors.sort_by_key(|(at, _)| *at);
    errors.dedup_by_key(|(at, _)| reader.source(*at));
    for (at, error) in errors {
        let source = reader.source(at);
        // Word processors and web pages put these in, and they look like the real thing.
        let line = text.lines().nth(reader.line_starts.partition_point(|&start| start <= at));
        let problem = match line.unwrap_or_default() {
            line if line.contains('\u{a0}') => "it has a no-break space; type an ordinary one",
            line if line.contains(['“', '”', '‘', '’']) => {
                "it has curly quotes; type straight ones"
            }
            _ => error.message(),
        };
        reader.config.problem(source, "not TOML", problem);
    }
}

/// A table's entries in the order they were written.
pub(super) fn in_order<'t, 'a>(
    table: &'t DeTable<'a>,
) -> Vec<(&'t Spanned<DeString<'a>>, &'t Item<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

/// A single value as text, which is how variables arrive too.
pub(super) fn scalar(item: &Item<'_>) -> Result<String, String> {
    match item.get_ref() {
        DeValue::String(text) => Ok(text.trim().to_owned()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|cause| cause.to_string()),
        other => Err(format!("write one value here, not this {}", other.type_str())),
    }
}

impl Reader<'_> {
    pub(super) fn source(&self, offset: usize) -> Source {
        let line = self.line_starts.partition_point(|&start| start <= offset) + 1;
        Source::File { path: Arc::clone(&self.path), line }
    }

    /// `known` are the keys that could have been meant.
    pub(super) fn unknown(&mut self, at: usize, key: &str, known: &[&str]) {
        let source = self.source(at);
        if key.to_lowercase().replace(['_', '-'], "").ends_with("apikey") {
            let problem = "the key never comes from a file; remove it here and set CYCLES_API_KEY";
            return self.config.problem(source, key, problem);
        }
        let nearest = nearest(key, known.iter().copied()).unwrap_or_default();
        let problem = format!("there is no such key; the nearest is {nearest}");
        self.config.problem(source, &excerpt(key, 64), problem);
    }

    pub(super) fn keys(&self) -> Vec<&'static str> {
        let secret = self.config.settings.api_key.key;
        self.config.settings.all().iter().map(|s| s.key()).filter(|key| *key != secret).collect()
    }

    fn table(&mut self, section: &str, table: &DeTable<'_>) {
        let keys = self.keys();
        for (name, item) in in_order(table) {
            let (at, key) = (name.span().start, format!("{section}{}", name.get_ref()));
            let source = self.source(at);
            match item.get_ref() {
                _ if key == "budget" => budgets::read(self, item),
                _ if key == "price" => prices::read(self, item),
                _ if keys.contains(&key.as_str()) => match scalar(item) {
                    Ok(text) => self.config.read(&key, &text, &source),
                    Err(problem) => self.config.problem(source, &key, problem),
                },
                DeValue::Table(inner) if SECTIONS.contains(&key.as_str()) => {
                    self.table(&format!("{key}."), inner);
                }
                _ if SECTIONS.contains(&key.as_str()) => {
                    self.config.problem(source, &key, format!("this is a section; write [{key}]"));
                }
                _ => self.unknown(at, &key, &[&keys[..], &SECTIONS, &["budget", "price"]].concat()),
            }
        }
    }
}
