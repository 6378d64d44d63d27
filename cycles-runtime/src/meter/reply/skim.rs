//! Extracts a few fields from streaming JSON of any size, in bounded memory.

use std::cmp::Ordering;

use super::Report;
use crate::meter::json::{Json, closing_quote};

const MAX_KEY_BYTES: usize = 32;
const MAX_VALUE_BYTES: usize = 256 << 10;

/// A field of a reply that a parser `P` wants. It matches only at the named position, so a model's
/// output cannot imitate it.
pub(in crate::meter) struct Field<P: 'static> {
    name: &'static str,
    wanted: Wanted<P>,
}

enum Wanted<P: 'static> {
    Value(fn(&mut P, Json<'_>)),
    Inside { fields: &'static [Field<P>], on_end: fn(&mut P) },
}

impl<P> Field<P> {
    /// Calls `read` with the value, unless the value is null.
    pub(in crate::meter) const fn value(name: &'static str, read: fn(&mut P, Json<'_>)) -> Self {
        Self { name, wanted: Wanted::Value(read) }
    }

    /// Looks for `fields` inside an object, or inside each object of an array.
    pub(in crate::meter) const fn object(name: &'static str, fields: &'static [Self]) -> Self {
        Self::object_then(name, fields, |_| {})
    }

    /// Like `object`, and also calls `on_end` as each of those objects ends.
    pub(in crate::meter) const fn object_then(
        name: &'static str,
        fields: &'static [Self],
        on_end: fn(&mut P),
    ) -> Self {
        Self { name, wanted: Wanted::Inside { fields, on_end } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::meter) enum Framing {
    /// A document stands alone, or on a line of its own.
    Whole,
    /// Documents are server-sent events, or the items of an array.
    Stream,
}

/// Interprets the documents of one reply for a wire format.
pub(in crate::meter) trait ReplyParser: Send + Sync + Sized + 'static {
    const FIELDS: &'static [Field<Self>];

    /// Counts a whole `event` without parsing it, if it can contain only output. Returns whether it
    /// did.
    fn skip_output(&mut self, _event: &[u8]) -> bool {
        false
    }

    fn end_document(&mut self, framing: Framing);

    /// Called when the stream signals its end, with `[DONE]` or by closing its array.
    fn end_stream(&mut self) {}

    fn report(&mut self) -> &mut Report;

    /// Returns the report, with anything that the parser tracked separately until the end.
    fn take_report(&mut self) -> Report {
        std::mem::take(self.report())
    }
}

/// An object that has wanted fields, and that has not ended.
struct OpenObject<P: 'static> {
    fields: &'static [Field<P>],
    /// What is wanted from the object's current field.
    current: Option<&'static Wanted<P>>,
}

/// A wanted value that has not ended.
struct OpenValue<P> {
    read: fn(&mut P, Json<'_>),
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    BetweenStrings,
    InString,
    AfterBackslash,
}

/// Assumes that the JSON is well formed. If it is not, the extracted values fail to parse.
pub(super) struct Skimmer<P: 'static> {
    pub(super) parser: P,
    pub(super) framing: Framing,
    position: Position,
    objects: Vec<OpenObject<P>>,
    /// How many unwanted objects are open inside the last of `objects`.
    unwanted_depth: usize,
    /// The part of the latest string from earlier pieces. The string is a key if a colon follows.
    key_start: Vec<u8>,
    open_value: Option<OpenValue<P>>,
    /// The part of `open_value` from earlier pieces.
    value_start: Vec<u8>,
}

/// Keeps one byte more than `max`, so that truncated text never equals text within the limit.
fn append(buffer: &mut Vec<u8>, bytes: &[u8], max: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min((max + 1).saturating_sub(buffer.len()))]);
}

/// Concatenates `start` and `rest`, truncated as by [`append`]. Copies nothing if `start` is empty.
fn joined<'a>(start: &'a mut Vec<u8>, rest: &'a [u8], max: usize) -> &'a [u8] {
    if start.is_empty() {
        return &rest[..rest.len().min(max + 1)];
    }
    append(start, rest, max);
    start
}

impl<P: ReplyParser> Skimmer<P> {
    pub(super) fn new(parser: P) -> Self {
        Self {
            parser,
            framing: Framing::Whole,
            position: Position::BetweenStrings,
            objects: Vec::new(),
            unwanted_depth: 0,
            key_start: Vec::new(),
            open_value: None,
            value_start: Vec::new(),
        }
    }

    /// Forgets any document that did not end.
    pub(super) fn restart(&mut self) {
        self.position = Position::BetweenStrings;
        self.objects.clear();
        self.unwanted_depth = 0;
        self.open_value = None;
    }

    /// Takes the last line of an event.
    pub(super) fn feed_last_line(&mut self, line: &[u8]) {
        if !(self.objects.is_empty() && self.parser.skip_output(line)) {
            self.feed(line);
        }
    }

    /// Returns the index of the string's closing quote, or the length of `bytes`.
    fn pass_string(&mut self, bytes: &[u8], from: usize) -> usize {
        let end =
            closing_quote(bytes, from + usize::from(self.position == Position::AfterBackslash));
        self.position = match end.cmp(&bytes.len()) {
            Ordering::Less => Position::BetweenStrings,
            Ordering::Equal => Position::InString,
            Ordering::Greater => Position::AfterBackslash,
        };
        end.min(bytes.len())
    }

    fn begin_field(&mut self, rest_of_key: &[u8]) {
        let Some(object) = self.objects.last_mut() else { return };
        let key = joined(&mut self.key_start, rest_of_key, MAX_KEY_BYTES);
        let field = object.fields.iter().find(|field| field.name.as_bytes() == key);
        object.current = field.map(|field| &field.wanted);
        if let Some(&Wanted::Value(read)) = object.current {
            self.open_value = Some(OpenValue { read, depth: 0 });
            self.value_start.clear();
        }
    }

    fn end_value(&mut self, read: fn(&mut P, Json<'_>), rest: &[u8]) {
        self.open_value = None;
        let value = Json::unchecked(joined(&mut self.value_start, rest, MAX_VALUE_BYTES));
        if !value.is_null() {
            read(&mut self.parser, value);
        }
    }

    fn begin_object(&mut self) {
        let fields = match self.objects.last().map(|object| object.current) {
            None => P::FIELDS,
            Some(Some(Wanted::Inside { fields, .. })) if self.unwanted_depth == 0 => fields,
            Some(_) => return self.unwanted_depth += 1,
        };
        self.objects.push(OpenObject { fields, current: None });
    }

    fn end_object(&mut self) {
        if self.unwanted_depth > 0 {
            self.unwanted_depth -= 1;
        } else if self.objects.pop().is_some() {
            match self.objects.last().map(|outer| outer.current) {
                None => self.parser.end_document(self.framing),
                Some(Some(Wanted::Inside { on_end, .. })) => on_end(&mut self.parser),
                Some(_) => {}
            }
        }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let (mut at, mut value_from) = (0, 0);
        let mut latest_string: &[u8] = &[];
        while at < bytes.len() {
            if self.position != Position::BetweenStrings {
                let end = self.pass_string(bytes, at);
                (latest_string, at) = (&bytes[at..end], end + 1);
                continue;
            }
            let byte = bytes[at];
            at += 1;
            match (byte, &mut self.open_value) {
                (b'"', _) => {
                    self.position = Position::InString;
                    self.key_start.clear();
                    latest_string = &[];
                }
                (b',' | b'}', &mut Some(OpenValue { read, depth: 0 })) => {
                    self.end_value(read, &bytes[value_from..at - 1]);
                    if byte == b'}' {
                        self.end_object();
                    }
                }
                (b'{' | b'[', Some(value)) => value.depth += 1,
                (b'}' | b']', Some(value)) => value.depth = value.depth.saturating_sub(1),
                (b':', None) if self.unwanted_depth == 0 => {
                    self.begin_field(std::mem::take(&mut latest_string));
                    value_from = at;
                }
                (b'{', None) => self.begin_object(),
                (b'}', None) => self.end_object(),
                (b'[', None) if self.objects.is_empty() => self.framing = Framing::Stream,
                (b']', None) if self.objects.is_empty() => self.parser.end_stream(),
                _ => {}
            }
        }
        if self.open_value.is_some() {
            append(&mut self.value_start, &bytes[value_from..], MAX_VALUE_BYTES);
        } else if !self.objects.is_empty() {
            append(&mut self.key_start, latest_string, MAX_KEY_BYTES);
        }
    }
}
