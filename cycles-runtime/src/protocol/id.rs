//! Encodes any id as a valid subject value, and decodes it again.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use sha2::{Digest, Sha256};

use super::limits;

/// Marks a value as escaped, so that an unescaped value is never decoded.
const MARK: &str = "id--";
/// Precedes a hash of the whole id. No escape sequence starts with it.
const HASHED: &str = "_h";

fn is_kept(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-')
}

/// Converts a UUID, a number, an email address or any other id into a valid subject value.
///
/// A subject's levels accept only a few characters, and are case-insensitive. This function maps
/// different ids to different values, so they never share a budget. An id that is already a valid
/// lower-case value is unchanged. Status and reports show the original id, unless it was too long
/// and was hashed.
///
/// ```
/// use cycles_runtime::id;
///
/// assert_eq!(id(1042), "1042");
/// assert_eq!(id("ada@example.com"), "id--ada_40example.com");
/// assert_ne!(id("aB3x"), id("Ab3X"));
/// ```
pub fn id(value: impl Display) -> String {
    let text = value.to_string();
    let is_plain =
        text.bytes().all(|byte| is_kept(byte) || byte == b'_') && !text.starts_with(MARK);
    if is_plain && (1..=limits::SUBJECT_CHARS).contains(&text.len()) {
        return text;
    }
    let mut level = MARK.to_owned();
    for byte in text.bytes().take(limits::SUBJECT_CHARS) {
        match byte {
            _ if is_kept(byte) => level.push(byte.into()),
            b'A'..=b'Z' => level.extend(['_', '_', byte.to_ascii_lowercase().into()]),
            _ => write!(level, "_{byte:02x}").unwrap_or_default(),
        }
    }
    if level.len() <= limits::SUBJECT_CHARS {
        return level;
    }
    let hash = const_hex::encode(Sha256::digest(&text));
    level.truncate(limits::SUBJECT_CHARS - HASHED.len() - hash.len());
    [level.trim_end_matches('_'), HASHED, &hash].concat()
}

fn unescape(level: &str) -> Option<String> {
    let (mut rest, mut bytes) = (level.strip_prefix(MARK)?.as_bytes(), Vec::new());
    loop {
        let (byte, used) = match rest {
            [] => return String::from_utf8(bytes).ok(),
            [b'_', b'_', letter, ..] => (letter.to_ascii_uppercase(), 3),
            [b'_', high, low, ..] => {
                (const_hex::decode_to_array::<_, 1>([*high, *low]).ok()?[0], 3)
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[used..];
    }
}

/// Returns the id that [`id`] encoded as `level`, if it can be recovered, or otherwise `level`
/// itself.
pub(crate) fn original(level: &str) -> Cow<'_, str> {
    unescape(level).filter(|text| id(text) == level).map_or(level.into(), Into::into)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn ids_give_valid_levels_that_differ_and_are_read_back_unless_hashed() {
        let pieces = ["a", "A", "_", "__", "_41", "_h", "id--", "@", "é", "/", " ", "h", "0"];
        let (mut rng, mut seen) = (StdRng::seed_from_u64(1), HashMap::new());
        for _ in 0..20_000 {
            let length = if rng.random_bool(0.9) {
                rng.random_range(0..5)
            } else {
                rng.random_range(30..90)
            };
            let text: String = (0..length).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let level = id(&text);
            limits::subject_value("agent", &level).unwrap();
            assert!(
                original(&level) == text || (text.len() > 40 && original(&level) == level),
                "{text}"
            );
            assert_eq!(
                *seen.entry(level.to_ascii_lowercase()).or_insert_with(|| text.clone()),
                text
            );
        }
        assert_ne!(id("a".repeat(500)), id("a".repeat(501)));
        assert_eq!(original("user_42"), "user_42");
    }
}
