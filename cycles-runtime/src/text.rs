//! Makes outside text safe to show.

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

/// The first `most` characters, marked if there were more.
pub(crate) fn excerpt(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Whether one could be a slip for the other: at most one letter in four differs.
pub(crate) fn is_near(typed: &str, name: &str) -> bool {
    let [typed, name] = [typed, name].map(|text| excerpt(text, 128).to_lowercase());
    let longer = typed.chars().count().max(name.chars().count());
    strsim::damerau_levenshtein(&typed, &name) <= longer / 4
}

/// The known name that `typed` was most likely meant to be, if any is near.
pub(crate) fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = excerpt(typed, 64).to_lowercase();
    let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    // A key in the wrong section is as near as a slip of one letter.
    let distance = |name: &T| {
        let name = name.as_ref().to_lowercase();
        let whole = strsim::damerau_levenshtein(&typed, &name);
        whole.min(strsim::damerau_levenshtein(&last(&typed), &last(&name)) + 1)
    };
    // A section that both have does not make two keys alike.
    let is_a_slip = |name: &T| {
        let name = name.as_ref();
        is_near(&last(&typed), &last(name))
            || typed.replace(['_', '-'], ".") == name.replace('_', ".")
    };
    known.into_iter().filter(is_a_slip).min_by_key(distance)
}

/// An error and all that caused it, on one line.
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
