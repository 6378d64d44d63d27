//! Helpers for reading `cycles.toml`: its values, and the line number of each problem.

use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Config, Source};
use crate::text::{excerpt, nearest};

pub(super) type Item<'a> = Spanned<DeValue<'a>>;

/// The file being read, and where its problems go.
pub(super) struct FileReader<'a> {
    pub(super) config: &'a mut Config,
    path: Arc<Path>,
    line_starts: Vec<usize>,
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

impl<'a> FileReader<'a> {
    pub(super) fn new(config: &'a mut Config, path: &Path, text: &str) -> Self {
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        Self { config, path: path.into(), line_starts }
    }

    /// Returns the zero-based line number of `offset`.
    pub(super) fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub(super) fn source(&self, offset: usize) -> Source {
        Source::File { path: Arc::clone(&self.path), line: self.line_of(offset) + 1 }
    }

    /// Reports an unknown key, and suggests the nearest one in `known`.
    pub(super) fn unknown(&mut self, at: usize, key: &str, known: &[&str]) {
        if self.config.has_enough_problems() {
            return;
        }
        let source = self.source(at);
        if key.to_lowercase().replace(['_', '-'], "").ends_with("apikey") {
            let problem = "the key never comes from a file; remove it here and set CYCLES_API_KEY";
            return self.config.problem(source, key, problem);
        }
        let problem = match nearest(key, known.iter().copied()) {
            Some(nearest) => format!("there is no such key; the nearest is {nearest}"),
            None => "there is no such key; docs/configuration.md lists them".to_owned(),
        };
        self.config.problem(source, &excerpt(key, 64), problem);
    }

    pub(super) fn keys(&self) -> Vec<&'static str> {
        let secret = self.config.settings.api_key.key;
        self.config.settings.all().iter().map(|s| s.key()).filter(|key| *key != secret).collect()
    }
}
