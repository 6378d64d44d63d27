//! Decompresses a copy of a reply for its reader. The caller gets the bytes as they came.

use std::io::{self, Read, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::CONTENT_ENCODING;
use ruzstd::decoding::StreamingDecoder;

use super::{ReplyReader, Report};

/// A few compressed bytes can expand to any size, so decoding needs a limit.
const MAX_DECODED_BYTES: usize = 1 << 30;
const MAX_CODINGS: usize = 2;
const BUFFER_BYTES: usize = 16 << 10;

/// Puts `reader` behind a decoder for each coding in `headers`.
pub(in crate::meter) fn decoding(
    headers: &HeaderMap,
    mut reader: Box<dyn ReplyReader>,
) -> Box<dyn ReplyReader> {
    let lists = headers.get_all(CONTENT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    for coding in lists.flat_map(|list| list.split(',')).take(MAX_CODINGS) {
        let output = Output { reader, bytes_left: MAX_DECODED_BYTES };
        reader = match &*coding.trim().to_ascii_lowercase() {
            "gzip" | "x-gzip" => {
                Decoding::boxed(MultiGzDecoder::new(output), MultiGzDecoder::get_mut)
            }
            "deflate" => Decoding::boxed(ZlibDecoder::new(output), ZlibDecoder::get_mut),
            "br" => Decoding::boxed(
                DecompressorWriter::new(output, BUFFER_BYTES),
                DecompressorWriter::get_mut,
            ),
            "zstd" => Box::new(Zstd { compressed: Vec::new(), output }),
            _ => output.reader,
        };
    }
    reader
}

/// Where a decoder writes.
struct Output {
    reader: Box<dyn ReplyReader>,
    bytes_left: usize,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes_left =
            self.bytes_left.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.reader.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Decoding<D> {
    decoder: D,
    output: fn(&mut D) -> &mut Output,
    has_failed: bool,
}

impl<D: Write + Send + Sync + 'static> Decoding<D> {
    fn boxed(decoder: D, output: fn(&mut D) -> &mut Output) -> Box<dyn ReplyReader> {
        Box::new(Self { decoder, output, has_failed: false })
    }
}

impl<D: Write + Send + Sync> ReplyReader for Decoding<D> {
    fn feed(&mut self, bytes: &[u8]) {
        if !self.has_failed {
            let written = self.decoder.write_all(bytes);
            self.has_failed = self.decoder.flush().and(written).is_err();
        }
    }

    fn end(&mut self) {
        if !self.has_failed {
            (self.output)(&mut self.decoder).reader.end();
        }
    }

    fn peek(&mut self) -> Option<&Report> {
        (self.output)(&mut self.decoder).reader.peek()
    }

    fn take_report(&mut self) -> Report {
        (self.output)(&mut self.decoder).reader.take_report()
    }
}

/// ruzstd can only pull its input, so the compressed bytes are kept until the reply is over.
struct Zstd {
    compressed: Vec<u8>,
    output: Output,
}

impl Zstd {
    const MAX_COMPRESSED_BYTES: usize = 16 << 20;
    /// An empty last block and a checksum, which make the decoder output a truncated frame.
    const FRAME_END: &[u8] = &[1, 0, 0, 0, 0, 0, 0];

    fn decode(&mut self) -> io::Result<()> {
        let compressed = std::mem::take(&mut self.compressed);
        let mut rest = &compressed[..];
        while !rest.is_empty() {
            let input = Read::chain(&mut rest, Self::FRAME_END);
            io::copy(
                &mut StreamingDecoder::new(input).map_err(io::Error::other)?,
                &mut self.output,
            )?;
        }
        Ok(())
    }
}

impl ReplyReader for Zstd {
    fn feed(&mut self, bytes: &[u8]) {
        let room = Self::MAX_COMPRESSED_BYTES - self.compressed.len();
        self.compressed.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn end(&mut self) {
        if self.decode().is_ok() {
            self.output.reader.end();
        }
    }

    fn take_report(&mut self) -> Report {
        // An error is ignored, because everything before it has been read.
        drop(self.decode());
        self.output.reader.take_report()
    }
}
