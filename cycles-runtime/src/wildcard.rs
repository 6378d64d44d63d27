//! Wildcard patterns for hosts, paths and model names.

/// Whether `text` matches `pattern`, in which each `*` matches zero or more characters.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    // Fast path: different names mostly differ at the end, and many patterns begin with a star.
    if pattern.last() != text.last() && pattern.last() != Some(&b'*') {
        return false;
    }
    let (mut in_pattern, mut in_text) = (0, 0);
    // Where to backtrack to if the latest star must match more of the text.
    let mut after_star = None;
    while in_text < text.len() {
        match (pattern.get(in_pattern), after_star) {
            (Some(b'*'), _) => {
                in_pattern += 1;
                after_star = Some((in_pattern, in_text));
            }
            (Some(&byte), _) if byte == text[in_text] => {
                in_pattern += 1;
                in_text += 1;
            }
            (_, Some((pattern_at, text_at))) => {
                (in_pattern, in_text) = (pattern_at, text_at + 1);
                after_star = Some((in_pattern, in_text));
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|&byte| byte == b'*')
}

pub(crate) fn matches_any(patterns: &[&str], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}
