//! Corrects what clap says of a command line that it cannot read.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::number::Flaw;
use crate::text::nearest;

/// Nothing undoes these, so they are never offered as a guess.
const IRREVERSIBLE: [&str; 4] = ["erase", "refund", "reset", "revoke"];

pub(super) fn reword(mut error: clap::Error) -> clap::Error {
    // It takes `-5` and `-$5` for options.
    if let Some(ContextValue::String(option)) = error.get(ContextKind::InvalidArg)
        && matches!(option.as_bytes(), [b'-', b'$' | b'0'..=b'9', ..])
    {
        let message = format!("cannot read the amount: {}\n", Flaw::Negative.message());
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
