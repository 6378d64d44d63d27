//! Estimates a request's input tokens without a tokenizer.
//!
//! The constants are fitted to recorded exchanges. "Stopped replies" in `docs/meter.md` gives their
//! error.

use super::{Bound, OVERHEAD_TOKENS};
use crate::meter::json::Json;
use crate::meter::models::Family;

/// The typical input from outside a request's body, such as a tool's results.
const LIKELY_UNSEEN_TOKENS: u64 = 2_000;
/// The bytes of JSON keys and punctuation for each quotation mark.
const BYTES_PER_QUOTE: u64 = 6;
/// Text with few spaces, such as code, is assumed to have one word for this many bytes.
const MAX_BYTES_PER_WORD: u64 = 8;

/// Statistics of the text in a request's body. Base64 does not add to the first three fields.
#[derive(Debug, Default)]
pub(in crate::meter) struct PromptText {
    words: u64,
    quotes: u64,
    /// Characters of three bytes or more, as in Chinese, where each is nearly a token.
    wide_characters: u64,
    /// The bytes of signatures and encrypted reasoning.
    opaque_bytes: u64,
}

impl PromptText {
    pub(in crate::meter) fn read(&mut self, body: &[u8]) {
        // The compiler vectorizes `u8` sums, so the runs are short enough not to overflow one.
        const RUN: usize = 255;
        for (run, next) in body.chunks(RUN).zip(body.get(1..).unwrap_or_default().chunks(RUN)) {
            let (mut words, mut quotes, mut wide) = (0_u8, 0_u8, 0_u8);
            for (&byte, &next) in run.iter().zip(next) {
                words += u8::from(byte == b' ' && next != b' ' && next != b'"');
                quotes += u8::from(byte == b'"');
                wide += u8::from(byte >= 0xE0);
            }
            self.words += u64::from(words);
            self.quotes += u64::from(quotes);
            self.wide_characters += u64::from(wide);
        }
    }

    pub(in crate::meter) fn leave_out(&mut self, opaque: Json<'_>) {
        self.opaque_bytes += opaque.len();
    }

    fn tokens(&self, bytes: u64) -> u64 {
        let bytes = bytes.saturating_sub(self.opaque_bytes);
        let fewest_words = bytes.saturating_sub(BYTES_PER_QUOTE * self.quotes) / MAX_BYTES_PER_WORD;
        let hundredths = 10 * bytes.saturating_sub(self.quotes)
            + 60 * self.words.max(fewest_words)
            + 35 * self.wide_characters;
        hundredths.div_ceil(100)
    }
}

impl Bound {
    /// Estimates the input in the request's body.
    pub(in crate::meter) fn likely_input_tokens(&self, family: &Family) -> u64 {
        // The hold for provider-defined tools is about twice their real size.
        let client_tools = self.added_tokens.saturating_sub(OVERHEAD_TOKENS) / 2;
        let added = family.likely_added_tokens(self.has_tools).min(self.added_tokens);
        self.text.tokens(self.text_bytes()) + added + client_tools + self.media.likely_tokens
    }

    /// Estimates the input from outside the body, unless the user has `assumed` a figure.
    pub(in crate::meter) fn likely_unseen_tokens(&self, assumed: Option<u64>) -> u64 {
        if self.adds_external_input() { assumed.unwrap_or(LIKELY_UNSEEN_TOKENS) } else { 0 }
    }
}
