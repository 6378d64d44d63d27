//! Matches scope paths, such as `tenant:acme/agent:ada`, against patterns and filters.
//!
//! A *segment* is the text between two slashes. In a pattern or a filter, it may end in `*`.

use super::key::{Key, escape, unescape};
use crate::protocol::id::original;

/// Whether `segment` matches `wanted`, in which a trailing `*` matches any text.
fn matches(segment: &str, wanted: &str) -> bool {
    wanted.strip_suffix('*').map_or(segment == wanted, |start| segment.starts_with(start))
}

/// Whether `path` has every segment of `filter`.
pub(crate) fn has_segments(path: &str, filter: &[String]) -> bool {
    filter.iter().all(|wanted| path.split('/').any(|segment| matches(segment, wanted)))
}

/// Whether `path` matches `pattern`, segment for segment.
pub(super) fn fits(path: &str, pattern: &str) -> bool {
    let mut rest = path.bytes().peekable();
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            while rest.next_if(|&byte| byte != b'/').is_some() {}
        } else if rest.next() != Some(wanted) {
            return false;
        }
    }
    rest.next().is_none()
}

/// Returns the text that each `*` of `pattern` matches in `path`, which must match the pattern.
pub(super) fn wildcard_values<'a>(path: &'a str, pattern: &str) -> impl Iterator<Item = &'a str> {
    let pairs = pattern.split('/').zip(path.split('/'));
    pairs.filter_map(|(wanted, segment)| segment.strip_prefix(wanted.strip_suffix('*')?))
}

/// Returns a scope with each id in it decoded to the form that the user would write.
pub(crate) fn readable(scope: &str) -> String {
    let segment = |it: &str| {
        it.split_once(':')
            .map_or(it.to_owned(), |(level, value)| format!("{level}:{}", original(value)))
    };
    scope.split('/').map(segment).collect::<Vec<_>>().join("/")
}

/// Parses a filter such as `tenant:acme/agent:ada@example.com` into the segments that a path must
/// have.
pub(crate) fn filter_segments(filter: &str) -> Vec<String> {
    let segment = |written: &str| {
        let Some((name, value)) = written.split_once(':') else { return written.to_lowercase() };
        let (value, star) = value.strip_suffix('*').map_or((value, ""), |start| (start, "*"));
        match Key::parse(name, &[]) {
            Ok(key) if value.is_empty() => [&key.prefix(), star].concat(),
            Ok(key) => [&key.prefix(), &*escape(&key.normalize(&unescape(value))), star].concat(),
            Err(_) => written.to_owned(),
        }
    };
    filter.trim().split('/').filter(|it| !it.is_empty()).map(segment).collect()
}
