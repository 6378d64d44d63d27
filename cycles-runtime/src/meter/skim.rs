//! Picks a few members out of JSON as it passes, in little memory however large that is.

use memchr::memchr2;

const LONGEST_KEY: usize = 24;
const LONGEST_VALUE: usize = 256 << 10;

/// What the reader of a reply wants to be told.
pub(super) trait Sink {
    type Member: Copy;

    /// `depth` is 1 for a member of the document itself, whose latest such member is `top`.
    fn wants(&mut self, key: &[u8], depth: usize, top: &[u8]) -> Option<Self::Member>;
    fn member(&mut self, member: Self::Member, json: &[u8]);
    /// An object has ended that is a document: the whole text, a line of it, or an item of its array.
    fn document(&mut self, is_in_array: bool);
}

/// It takes the JSON to be well formed. If it is not, what it picks out does not parse.
pub(super) struct Skimmer<M> {
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of the latest string, which is a key if a colon follows.
    string: Vec<u8>,
    top: Vec<u8>,
    /// The member whose value is being copied, and its depth.
    wanted: Option<(M, usize)>,
    value: Vec<u8>,
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], most: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min((most + 1).saturating_sub(buffer.len()))]);
}

impl<M: Copy> Skimmer<M> {
    pub(super) fn new() -> Self {
        let [string, top, value] = Default::default();
        Self {
            depth: 0,
            is_in_array: false,
            is_in_string: false,
            is_escaped: false,
            string,
            top,
            wanted: None,
            value,
        }
    }

    /// Forgets any document that did not end.
    pub(super) fn restart(&mut self) {
        (self.depth, self.is_in_array, self.is_in_string, self.is_escaped, self.wanted) =
            (0, false, false, false, None);
    }

    /// Gives where the string ends in `bytes`, or their length.
    fn pass_string(&mut self, bytes: &[u8], from: usize) -> usize {
        let mut at = from + usize::from(std::mem::take(&mut self.is_escaped));
        while let Some(found) = memchr2(b'"', b'\\', &bytes[at..]).map(|offset| at + offset) {
            if bytes[found] == b'"' {
                self.is_in_string = false;
                append(&mut self.string, &bytes[from..found], LONGEST_KEY);
                return found + 1;
            }
            self.is_escaped = found + 1 == bytes.len();
            at = bytes.len().min(found + 2);
        }
        append(&mut self.string, &bytes[from..], LONGEST_KEY);
        bytes.len()
    }

    pub(super) fn feed(&mut self, bytes: &[u8], sink: &mut impl Sink<Member = M>) {
        let (mut at, mut value_from) = (0, 0);
        while at < bytes.len() {
            if self.is_in_string {
                at = self.pass_string(bytes, at);
                continue;
            }
            let byte = bytes[at];
            at += 1;
            if matches!(byte, b',' | b'}')
                && let Some((member, _)) = self.wanted.take_if(|it| it.1 == self.depth)
            {
                append(&mut self.value, &bytes[value_from..at - 1], LONGEST_VALUE);
                sink.member(member, self.value.trim_ascii());
            }
            match byte {
                b'"' => {
                    self.is_in_string = true;
                    self.string.clear();
                }
                b':' if self.wanted.is_none() => {
                    self.wanted = sink
                        .wants(&self.string, self.depth, &self.top)
                        .map(|member| (member, self.depth));
                    self.value.clear();
                    value_from = at;
                    if self.depth == 1 {
                        std::mem::swap(&mut self.top, &mut self.string);
                    }
                }
                b'[' if self.depth == 0 => self.is_in_array = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 0 => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        sink.document(self.is_in_array);
                    }
                }
                _ => {}
            }
        }
        if self.wanted.is_some() {
            append(&mut self.value, &bytes[value_from..], LONGEST_VALUE);
        }
    }
}
