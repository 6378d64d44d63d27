//! Improves clap's error messages for an invalid command line.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::number::NumberError;
use crate::text::nearest;

/// These commands cannot be undone, so they are never suggested for a typo.
const IRREVERSIBLE: [&str; 4] = ["erase", "refund", "reset", "revoke"];

pub(super) fn reword(mut error: clap::Error) -> clap::Error {
    // clap parses `-5` and `-$5` as options.
    if let Some(ContextValue::String(option)) = error.get(ContextKind::InvalidArg)
        && matches!(option.as_bytes(), [b'-', b'$' | b'0'..=b'9', ..])
    {
        let message = format!("cannot read the amount: {}\n", NumberError::Negative.message());
        return clap::Error::raw(ErrorKind::InvalidValue, message);
    }
    if let Some(ContextValue::Strings(offered)) = error.remove(ContextKind::SuggestedSubcommand)
        && let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
        && let Some(meant) = nearest(typed, offered)
        && !IRREVERSIBLE.contains(&&*meant)
    {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(meant));
    }
    error
}
