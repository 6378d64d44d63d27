//! Makes untrusted text safe to display, and suggests corrections for typos.

/// Whether `c` could move a terminal's cursor, forge a log line or reorder what is shown.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Returns the first `max` characters, followed by `...` if there were more.
pub(crate) fn excerpt(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether `typed` could be a typo for `name`: at most one letter in four differs.
pub(crate) fn is_near(typed: &str, name: &str) -> bool {
    let [typed, name] = [typed, name].map(|text| excerpt(text, 128).to_lowercase());
    let longer = typed.chars().count().max(name.chars().count());
    strsim::damerau_levenshtein(&typed, &name) <= longer / 4
}

/// Returns the known name that `typed` was most likely meant to be, if any is similar.
pub(crate) fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = excerpt(typed, 64).to_lowercase();
    let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    // A key in the wrong section counts as a one-letter typo.
    let distance = |name: &T| {
        let name = name.as_ref().to_lowercase();
        let whole = strsim::damerau_levenshtein(&typed, &name);
        whole.min(strsim::damerau_levenshtein(&last(&typed), &last(&name)) + 1)
    };
    // Sharing a section does not make two keys similar.
    let is_typo = |name: &T| {
        let name = name.as_ref();
        is_near(&last(&typed), &last(name))
            || typed.replace(['_', '-'], ".") == name.replace('_', ".")
    };
    known.into_iter().filter(is_typo).min_by_key(distance)
}

/// Formats an error and its chain of sources on one line.
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
