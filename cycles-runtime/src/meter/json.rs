//! Reads and edits JSON in place, without building a tree of values.

use std::borrow::Cow;

use memchr::memchr2;
use serde::de::{Deserialize, Deserializer, IgnoredAny};
use serde_json::value::RawValue;

/// A longer string cannot be a key, name or keyword, and is never copied.
const MAX_TEXT_BYTES: usize = 2_048;

/// The keys that lead from a request's body to one of its values.
pub(super) type FieldPath = &'static [&'static str];

/// The text of one JSON value. Accessors return null or nothing for whatever is missing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub(super) const NULL: Self = Self("null");

    /// `None` unless `bytes` are one well-formed object.
    pub(super) fn object(bytes: &'a [u8]) -> Option<Self> {
        let json = Self(str::from_utf8(bytes).ok()?.trim_ascii());
        (json.is_object() && json.parse::<IgnoredAny>().is_some()).then_some(json)
    }

    /// Treats `bytes` as a value without validating them. Invalid input reads as an empty value.
    pub(super) fn unchecked(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes.trim_ascii()).map_or(Self::NULL, Self)
    }

    pub(super) fn len(self) -> u64 {
        self.0.len() as u64
    }

    pub(super) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(super) fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub(super) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(super) fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub(super) fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Whether it is an object, an array or a string with nothing inside.
    pub(super) fn is_empty(self) -> bool {
        let inside = self.0.strip_prefix(['{', '[', '"']).map(str::trim_ascii_start);
        matches!(inside, Some("}" | "]" | "\""))
    }

    /// Whether an option with this value is enabled. An empty object enables an option.
    pub(super) fn is_set(self) -> bool {
        self.is_object() || !(self.is_null() || self.0 == "false" || self.is_empty())
    }

    /// Whether `word` appears anywhere in the text.
    pub(super) fn mentions(self, word: &str) -> bool {
        self.0.contains(word)
    }

    /// Returns a short string's text. Any other value returns the empty string.
    pub(super) fn text(self) -> Cow<'a, str> {
        let quoted = self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        match quoted.filter(|text| text.len() <= MAX_TEXT_BYTES) {
            Some(text) if text.bytes().any(|byte| byte == b'\\') => {
                self.parse::<String>().unwrap_or_default().into()
            }
            text => text.unwrap_or_default().into(),
        }
    }

    /// The first characters of a string of any length.
    pub(super) fn text_start(self) -> String {
        let text = self.0.strip_prefix('"').unwrap_or_default();
        // Some encoders write a slash as `\/`.
        text.chars().filter(|&c| c != '\\').take(128).collect()
    }

    /// Also parses a quoted number such as `"100"`, because providers accept that.
    pub(super) fn number(self) -> Option<f64> {
        self.0.trim_matches('"').trim().parse().ok().filter(|number: &f64| !number.is_nan())
    }

    /// A number that is not negative, rounded up.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub(super) fn count(self) -> Option<u64> {
        let rounded = || self.number().filter(|&number| number >= 0.0).map(|it| it.ceil() as u64);
        self.0.parse().ok().or_else(rounded)
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0).ok()
    }

    /// Returns the first value, when the text continues after it.
    pub(super) fn first(self) -> Self {
        Self(self.0.get(..value_length(self.0.as_bytes())).unwrap_or_default().trim_ascii())
    }

    /// Iterates over an array's items, or an object's alternating keys and values. Iteration stops
    /// at malformed input.
    ///
    /// This avoids serde, which would validate each child's text again at every level.
    fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.0.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (child, after) = rest.split_at_checked(value_length(rest.as_bytes()))?;
            rest = after.get(1..)?;
            Some(Self(child.trim_ascii())).filter(|child| !child.0.is_empty())
        })
    }

    pub(super) fn for_each_field(self, mut visit: impl FnMut(&str, Json<'a>)) {
        if self.is_object() {
            let mut children = self.children();
            while let (Some(key), Some(value)) = (children.next(), children.next()) {
                visit(&key.text(), value);
            }
        }
    }

    /// An object counts as an array of one, as some APIs allow.
    pub(super) fn for_each_item(self, mut visit: impl FnMut(Self)) {
        if self.is_array() {
            self.children().for_each(visit);
        } else if self.is_object() {
            visit(self);
        }
    }

    /// If a key is repeated, the last value wins, as it does at providers.
    fn find(self, key: &str) -> Option<Self> {
        let mut found = None;
        self.for_each_field(|name, value| {
            if name == key {
                found = Some(value);
            }
        });
        found
    }

    pub(super) fn get(self, key: &str) -> Self {
        self.find(key).unwrap_or(Self::NULL)
    }

    /// Like [`get`](Self::get) for several keys, in one pass.
    pub(super) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut values = [Self::NULL; N];
        self.for_each_field(|name, value| {
            if let Some(place) = keys.iter().position(|&key| key == name) {
                values[place] = value;
            }
        });
        values
    }
}

/// The length of the value that `text` starts with, up to the comma, colon or bracket after it.
fn value_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = text.get(at) {
        match byte {
            b',' | b':' | b'}' | b']' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => at = closing_quote(text, at + 1),
            _ => {}
        }
        at += 1;
    }
    at
}

/// Returns the index of the quote that closes the string whose text starts at `from`. If there is
/// none, returns the length of `text`, or one more if `text` ends inside an escape.
pub(super) fn closing_quote(text: &[u8], mut from: usize) -> usize {
    while let Some(offset) = text.get(from..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if text[from + offset] == b'"' {
            return from + offset;
        }
        from += offset + 2;
    }
    text.len().max(from)
}

/// Sets `path` to `value` in the JSON `document`. Every other byte is preserved, because a model
/// writes a schema's properties in the order in which they appear.
pub(super) fn set_field(document: &mut Vec<u8>, path: FieldPath, value: &str) {
    let Ok(text) = str::from_utf8(document) else { return };
    let (mut reached, mut missing) = (Json(text.trim_ascii()), path);
    while let Some(child) = missing.first().and_then(|key| reached.find(key)) {
        (reached, missing) = (child, &missing[1..]);
    }
    let start = reached.0.as_ptr().addr() - text.as_ptr().addr();
    let end = start + reached.0.len();
    let new = missing.iter().rfold(value.to_owned(), |inner, key| format!("{{\"{key}\":{inner}}}"));
    let (replaced, new) = match new.strip_prefix('{') {
        // The new field replaces the closing brace, and ends with a brace of its own.
        Some(field) if reached.is_object() && !reached.is_empty() => {
            (end - 1..end, format!(",{field}"))
        }
        _ => (start..end, new),
    };
    document.reserve_exact(new.len());
    document.splice(replaced, new.into_bytes());
}

impl Default for Json<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(from).map(|raw| Self(raw.get()))
    }
}

/// A count in a reply. A non-number counts as 0, so one malformed field does not affect others.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count(pub(super) u64);

impl From<Json<'_>> for Count {
    fn from(value: Json<'_>) -> Self {
        // Far above any real count, and low enough that no sum of a few can overflow.
        const MAX: u64 = 1 << 53;
        Self(value.count().unwrap_or(0).min(MAX))
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Json::deserialize(from).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use serde_json::{Map, Value, json};

    use super::Json;

    fn any_text(rng: &mut StdRng) -> String {
        let awkward = ['"', '\\', ',', ':', '{', '}', '[', ']', ' ', '\n', 'é', 'a'];
        (0..rng.random_range(0..6)).filter_map(|_| awkward.choose(rng)).collect()
    }

    fn any_value(rng: &mut StdRng, depth: u8) -> Value {
        let children = 0..rng.random_range(0..4);
        match rng.random_range(0..if depth == 0 { 3 } else { 6 }) {
            0 => Value::Null,
            1 => rng.random::<i32>().into(),
            2 => any_text(rng).into(),
            3 => children.map(|_| any_value(rng, depth - 1)).collect(),
            _ => children.map(|_| (any_text(rng), any_value(rng, depth - 1))).collect(),
        }
    }

    fn tree_of(json: Json<'_>) -> Value {
        let (mut fields, mut items) = (Map::new(), Vec::new());
        if json.is_object() {
            json.for_each_field(|name, value| drop(fields.insert(name.into(), tree_of(value))));
            fields.into()
        } else if json.is_array() {
            json.for_each_item(|item| items.push(tree_of(item)));
            items.into()
        } else {
            json.parse().unwrap_or_default()
        }
    }

    #[test]
    fn it_splits_json_as_serde_does_and_survives_any_cut() {
        let mut rng = StdRng::seed_from_u64(23);
        for _ in 0..500 {
            let value = json!({ "a": any_value(&mut rng, 4) });
            for text in [format!("{value}"), format!("{value:#}\r\n")] {
                assert_eq!(tree_of(Json::object(text.as_bytes()).unwrap()), value, "{text}");
                let cut = &text.as_bytes()[..rng.random_range(0..text.trim_end().len())];
                assert!(Json::object(cut).is_none());
                assert_ne!(tree_of(Json::unchecked(cut)), value, "{text}");
            }
        }
    }
}
