//! Statements, and values in the forms that PostgreSQL can store and index.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio_postgres::types::{ToSql, Type};

use crate::error::Error;
use crate::ledger::rows::AccountId;
use crate::ledger::store::columns::{signed, to_json, unit_code};
use crate::time::millis;

/// An index entry can have up to 2,704 bytes, and one of our indexes has two keys.
pub(super) const MAX_KEY_BYTES: usize = 1_000;

/// The database's clock, in Unix milliseconds.
pub(super) const NOW_MS: &str = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// Returns the SQL that begins a write transaction, which waits `lock_wait` for each lock. A client
/// that stalls in it is disconnected, which frees its locks. Its commit is synchronous, whatever
/// the server's default.
pub(super) fn begin_write(lock_wait: Duration) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; \
         SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL tcp_user_timeout = '2s'; \
         SET LOCAL lock_timeout = {}; \
         SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
        timeout_ms(lock_wait)
    )
}

/// Converts a timeout for PostgreSQL. The result is at least 1, since zero disables the timeout.
pub(super) fn timeout_ms(timeout: Duration) -> u64 {
    millis(timeout).clamp(1, i32::MAX.unsigned_abs().into())
}

/// The value of a parameter. Its text must be [`storable`].
pub(super) enum Parameter {
    Text(Option<String>),
    Texts(Vec<String>),
    Number(Option<i64>),
}

impl Parameter {
    pub(super) fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        match self {
            Self::Text(text) => (text, Type::TEXT),
            Self::Texts(texts) => (texts, Type::TEXT_ARRAY),
            Self::Number(number) => (number, Type::INT8),
        }
    }
}

/// SQL to run. Its text contains only the schema's name and this crate's own words and numbers.
pub(super) enum Statement {
    /// One or more statements with no parameters, whose rows are not wanted.
    Script(String),
    Query(Query),
}

pub(super) struct Query {
    pub(super) text: String,
    pub(super) parameters: Vec<Parameter>,
}

pub(super) fn script(text: impl Into<String>) -> Statement {
    Statement::Script(text.into())
}

pub(super) fn query(text: impl Into<String>) -> Query {
    Query { text: text.into(), parameters: Vec::new() }
}

/// Each method binds the next parameter, starting at `$1`.
impl Query {
    fn bind(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }

    pub(super) fn text(self, text: impl Into<String>) -> Self {
        self.bind(Parameter::Text(Some(text.into())))
    }

    pub(super) fn texts(self, texts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.bind(Parameter::Texts(texts.into_iter().map(Into::into).collect()))
    }

    pub(super) fn number(self, number: impl Into<Option<u64>>) -> Self {
        self.bind(Parameter::Number(number.into().map(signed)))
    }

    /// Binds the text of a JSON array, or `NULL` if there are no rows.
    pub(super) fn json(self, rows: &[impl Serialize]) -> Result<Self, Error> {
        let text = if rows.is_empty() { None } else { Some(to_json(&rows)?) };
        Ok(self.bind(Parameter::Text(text)))
    }

    /// Binds records as the lines of one text, since escaping them inside JSON would double the
    /// work.
    pub(super) fn lines<'a>(self, records: impl IntoIterator<Item = &'a str>) -> Self {
        self.text(records.into_iter().collect::<Vec<_>>().join("\n"))
    }
}

impl From<Query> for Statement {
    fn from(query: Query) -> Self {
        Self::Query(query)
    }
}

/// PostgreSQL text cannot contain U+0000, so U+0001 escapes both that and itself.
pub(super) fn storable(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte > 1) {
        return text.into();
    }
    text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into()
}

/// The reverse of [`storable`].
pub(super) fn restored(text: &str) -> Cow<'_, str> {
    if !text.contains('\u{1}') {
        return text.into();
    }
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}").into()
}

/// Converts text to an index key. Long text is truncated and followed by its hash, so that it sorts
/// almost as the whole text would.
pub(super) fn key(text: &str) -> String {
    let text = storable(text);
    if text.len() < MAX_KEY_BYTES {
        return text.into_owned();
    }
    let end =
        (MAX_KEY_BYTES..=text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or_default();
    format!("{}{}", &text[..end], const_hex::encode(Sha256::digest(&*text)))
}

/// These keys sort as account ids do, since a tab sorts before every character of a path.
pub(super) fn account_key(id: &AccountId) -> String {
    format!("{}\t{}", key(&id.path), unit_code(id.unit))
}
