//! Values as SQL, in the forms that PostgreSQL can store and index.

use std::borrow::Cow;

use postgres_protocol::escape::escape_literal;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::ledger::rows::AccountId;
use crate::ledger::store::columns::{signed, to_json, unit_code};

/// An index takes rows of up to 2,704 bytes, and one of ours has two keys.
pub(super) const MOST_KEY_BYTES: usize = 1_000;

/// The database's clock, in Unix milliseconds.
pub(super) const NOW_MS: &str = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// Begins a transaction whose first statement calls `load`, which makes the settings of [`BEGIN_WRITE`].
pub(super) const BEGIN_LOAD: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Begins a transaction that writes. A client that stalls in it is cut off, which frees its locks
/// before those who wait for them give up. What it commits is on disk, whatever the server's default.
pub(super) const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL tcp_user_timeout = '2s'; \
    SET LOCAL lock_timeout = '3s'; \
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// PostgreSQL's text cannot have U+0000, so U+0001 escapes that and itself.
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

/// Text for an index. A long one keeps its start, so that it sorts nearly as it would whole.
pub(super) fn key(text: &str) -> String {
    let text = storable(text);
    if text.len() < MOST_KEY_BYTES {
        return text.into_owned();
    }
    let end =
        (MOST_KEY_BYTES..=text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or_default();
    format!("{}{}", &text[..end], const_hex::encode(Sha256::digest(&*text)))
}

/// These sort as ids do, since a tab comes before every character of a path.
pub(super) fn account_key(id: &AccountId) -> String {
    format!("{}\t{}", key(&id.path), unit_code(id.unit))
}

/// Takes text that is [`storable`].
pub(super) fn literal(text: &str) -> String {
    let is_plain = !text.contains('\'') && !text.contains('\\');
    if is_plain { ["'", text, "'"].concat() } else { escape_literal(text) }
}

pub(super) fn array(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| literal(item.as_ref())).collect();
    if items.is_empty() { "'{}'".to_owned() } else { format!("ARRAY[{}]", items.join(",")) }
}

/// No rows are `NULL`.
pub(super) fn json(rows: &[impl Serialize]) -> Result<String, Error> {
    Ok(if rows.is_empty() { "NULL".to_owned() } else { literal(&to_json(&rows)?) })
}

/// Records travel as lines of one text, since escaping them inside JSON would double the work.
pub(super) fn lines<'a>(records: impl IntoIterator<Item = &'a str>) -> String {
    literal(&records.into_iter().collect::<Vec<_>>().join("\n"))
}

pub(super) fn number(value: Option<u64>) -> String {
    value.map_or("NULL".to_owned(), |value| signed(value).to_string())
}
