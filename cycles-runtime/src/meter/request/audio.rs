//! Estimates an audio file's duration from its size and its first bytes.

use memchr::memmem;

/// Opus at its lowest bitrate, 6 kbit/s. No other codec that the APIs accept goes lower.
const MIN_BYTES_PER_SECOND: u64 = 750;
/// 32 kbit/s, which is typical of voice messages.
const USUAL_OPUS_BYTES_PER_SECOND: u64 = 4_000;
/// 128 kbit/s, which is typical of MP3 and AAC files.
const USUAL_BYTES_PER_SECOND: u64 = 16_000;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::meter) struct AudioLength {
    pub(in crate::meter) likely_seconds: u64,
    pub(in crate::meter) max_seconds: u64,
}

/// Uses the channels, sample rate and bits per sample, as a decoder does, and ignores the rest of
/// the header. Returns `None` for a compressed file.
fn seconds_of_wav(start: &[u8], bytes: u64) -> Option<u64> {
    const UNCOMPRESSED: [u64; 5] = [1, 3, 6, 7, 0xFFFE];
    let header = start.strip_prefix(b"RIFF")?;
    let format = header.get(memmem::find(header, b"fmt ")? + 8..)?;
    let number = |at: usize, length: usize| {
        Some(format.get(at..at + length)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    let bits_per_sample = number(14, 2)?.min(64);
    let bytes_per_second = number(2, 2)? * number(4, 4)? * bits_per_sample / 8;
    let header_bytes = memmem::find(start, b"data").map_or(0, |at| at as u64 + 8);
    (UNCOMPRESSED.contains(&number(0, 2)?) && bytes_per_second > 0)
        .then(|| bytes.saturating_sub(header_bytes).div_ceil(bytes_per_second))
}

/// The first block contains the sample rate, channels, bits per sample and number of samples.
fn seconds_of_flac(start: &[u8], bytes: u64) -> Option<u64> {
    let bits = u64::from_be_bytes(*start.strip_prefix(b"fLaC")?.get(14..)?.first_chunk()?);
    let (samples_per_second, stated_samples) = (bits >> 44, bits & ((1 << 36) - 1));
    let bits_per_sample = ((bits >> 41 & 7) + 1) * ((bits >> 36 & 31) + 1);
    // A decoder ignores the stated number, and a file has at least as many samples as an
    // uncompressed file of its size.
    let samples = stated_samples.max(bytes.saturating_mul(8) / bits_per_sample);
    (samples_per_second > 0 && stated_samples > 0).then(|| samples.div_ceil(samples_per_second))
}

impl AudioLength {
    pub(in crate::meter) fn of_file(start: &[u8], bytes: u64) -> Self {
        if let Some(seconds) = seconds_of_wav(start, bytes) {
            return Self { likely_seconds: seconds, max_seconds: seconds };
        }
        let is_ogg_or_webm = start.starts_with(b"OggS") || start.starts_with(b"\x1a\x45\xdf\xa3");
        let usual =
            if is_ogg_or_webm { USUAL_OPUS_BYTES_PER_SECOND } else { USUAL_BYTES_PER_SECOND };
        let likely_seconds = seconds_of_flac(start, bytes).unwrap_or(bytes.div_ceil(usual));
        Self {
            likely_seconds,
            max_seconds: bytes.div_ceil(MIN_BYTES_PER_SECOND).max(likely_seconds),
        }
    }
}
