//! Finds the JSON in a body, which is plain or a stream of server-sent events.
//!
//! Events are not buffered, since the last one can repeat the whole output, including images.

use memchr::memchr2;

use super::skim::{Framing, ReplyParser, Skimmer};
use super::{ReplyReader, Report};

const DATA_FIELD: &[u8] = b"data:";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Only whitespace has arrived. The next byte decides the framing, which servers often
    /// mislabel.
    Start,
    PlainJson,
    /// A line has ended with `\r`, which a `\n` may follow.
    AfterReturn,
    /// This many bytes of a line have arrived, and they match the start of [`DATA_FIELD`].
    LineStart(usize),
    JsonLine,
    OtherLine,
}

struct JsonReader<P: 'static> {
    state: State,
    skimmer: Skimmer<P>,
}

pub(in crate::meter) fn json_reader(parser: impl ReplyParser) -> Box<dyn ReplyReader> {
    Box::new(JsonReader { state: State::Start, skimmer: Skimmer::new(parser) })
}

fn after_line_end(byte: u8) -> State {
    if byte == b'\r' { State::AfterReturn } else { State::LineStart(0) }
}

impl<P: ReplyParser> JsonReader<P> {
    /// Consumes the start of `bytes`, whose first byte is `byte`. Returns the next state and the
    /// number of bytes consumed.
    fn step(&mut self, byte: u8, bytes: &[u8]) -> (State, usize) {
        match (self.state, byte) {
            (State::Start, b'{' | b'[') => (State::PlainJson, 0),
            // Non-ASCII bytes here are a byte order mark.
            (State::Start, _) if !byte.is_ascii_graphic() => (State::Start, 1),
            (State::Start, _) => {
                self.skimmer.framing = Framing::Stream;
                (State::LineStart(0), 0)
            }
            (State::PlainJson, _) => {
                self.skimmer.feed(bytes);
                (State::PlainJson, bytes.len())
            }
            (State::AfterReturn, _) => (State::LineStart(0), usize::from(byte == b'\n')),
            (State::LineStart(0), b'\r' | b'\n') => {
                self.skimmer.restart();
                (after_line_end(byte), 1)
            }
            // Some servers break a stream off with an error that is plain JSON.
            (State::LineStart(0), b'{' | b'}' | b' ') => (State::JsonLine, 0),
            (State::LineStart(matched), _) if byte != DATA_FIELD[matched] => (State::OtherLine, 0),
            (State::LineStart(matched), _) if matched + 1 == DATA_FIELD.len() => {
                (State::JsonLine, 1)
            }
            (State::LineStart(matched), _) => (State::LineStart(matched + 1), 1),
            (State::JsonLine | State::OtherLine, _) => {
                let end = memchr2(b'\r', b'\n', bytes);
                let (line, after) = bytes.split_at(end.unwrap_or(bytes.len()));
                match self.state {
                    State::JsonLine if after.starts_with(b"\n\n") => {
                        self.skimmer.feed_last_line(line);
                    }
                    State::JsonLine => self.skimmer.feed(line),
                    _ => {}
                }
                end.map_or((self.state, bytes.len()), |end| (after_line_end(bytes[end]), end + 1))
            }
        }
    }
}

impl<P: ReplyParser> ReplyReader for JsonReader<P> {
    fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            let (state, taken) = self.step(byte, bytes);
            self.state = state;
            bytes = &bytes[taken..];
        }
    }

    fn peek(&mut self) -> Option<&Report> {
        Some(self.skimmer.parser.report())
    }

    fn take_report(&mut self) -> Report {
        self.skimmer.parser.take_report()
    }
}
