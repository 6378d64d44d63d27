//! `cycles.toml`: its syntax and its sections.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::reader::{FileReader, in_order, scalar};
use super::{Config, budgets, prices};

const MAX_BYTES: u64 = 4 << 20;
const SECTIONS: [&str; 6] = ["server", "retry", "journal", "ledger", "meter", "run"];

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
    let mut reader = FileReader::new(config, path, &text);
    let (document, errors) = DeTable::parse_recoverable(&text);
    if errors.is_empty() {
        return read_table(&mut reader, "", document.get_ref());
    }
    // Report one error for each line. Never quote the line, since it could contain an API key.
    let mut errors: Vec<_> =
        errors.iter().map(|e| (e.span().unwrap_or_default().start, e)).collect();
    errors.sort_by_key(|(at, _)| *at);
    errors.dedup_by_key(|(at, _)| reader.source(*at));
    let lines: Vec<&str> = text.lines().collect();
    for (at, error) in errors {
        let source = reader.source(at);
        // Word processors and web pages insert these characters, which look like the ASCII ones.
        let line = lines.get(reader.line_of(at)).copied();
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

fn read_table(reader: &mut FileReader<'_>, section: &str, table: &DeTable<'_>) {
    let keys = reader.keys();
    for (name, item) in in_order(table) {
        let (at, key) = (name.span().start, format!("{section}{}", name.get_ref()));
        let source = reader.source(at);
        match item.get_ref() {
            _ if key == "budget" => budgets::read(reader, item),
            _ if key == "price" => prices::read(reader, item),
            _ if keys.contains(&key.as_str()) => match scalar(item) {
                Ok(text) => reader.config.read(&key, &text, &source),
                Err(problem) => reader.config.problem(source, &key, problem),
            },
            DeValue::Table(inner) if SECTIONS.contains(&key.as_str()) => {
                read_table(reader, &format!("{key}."), inner);
            }
            _ if SECTIONS.contains(&key.as_str()) => {
                reader.config.problem(source, &key, format!("this is a section; write [{key}]"));
            }
            _ => reader.unknown(at, &key, &[&keys[..], &SECTIONS, &["budget", "price"]].concat()),
        }
    }
}
