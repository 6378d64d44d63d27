//! Reads the feed a page at a time. The feed is the history in the order in which it became final.

use std::fmt;

use super::{Reader, STEP};
use crate::error::{Error, ErrorKind};
use crate::ledger::history::Entry;

/// Identifies the last entry that a reader has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    position: u64,
    /// A checksum of the entry's id. It detects a cursor that comes from another ledger, or is
    /// newer than a restored backup.
    checksum: u32,
}

impl Cursor {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self { position: entry.place.position, checksum: crc32fast::hash(entry.id.as_bytes()) }
    }

    /// Parses a cursor. Blank text means the start of the feed.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>, Error> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let read = || {
            let (position, checksum) = text.split_once('-').filter(|parts| parts.1.len() == 8)?;
            let checksum = u32::from_str_radix(checksum, 16).ok()?;
            Some(Self { position: position.parse().ok()?, checksum })
        };
        let malformed =
            || Error::invalid("that is not a cursor; give the `cursor` of an entry or a page");
        (!text.is_empty()).then(|| read().ok_or_else(malformed)).transpose()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.position, self.checksum)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FeedScan {
    pub(crate) after: Option<Cursor>,
    pub(crate) most: usize,
}

pub(crate) struct FeedSlice {
    pub(crate) entries: Vec<Entry>,
    pub(crate) next: Cursor,
    pub(crate) has_more: bool,
}

fn too_old() -> Error {
    Error::new(
        ErrorKind::NotFound,
        "the cursor is too old: entries after it are older than ledger.keep_history, or exceed the \
         number that a ledger in memory keeps. Without a cursor, the feed starts at the \
         oldest entry that is kept",
    )
}

fn foreign() -> Error {
    Error::invalid(
        "the cursor does not belong to this ledger, which may have been replaced, migrated or \
         restored; read the feed from its start, and skip the ids that you have already \
         processed",
    )
}

impl Reader<'_> {
    fn is_past_retention(&self, entry: &Entry) -> bool {
        entry.at_ms < self.kept_from_ms()
    }

    /// Returns the cursor just before the oldest entry that is still retained.
    fn start_of_feed(&self, forgotten: u64, settled: u64) -> Result<Cursor, Error> {
        let (mut start, mut step) = (Cursor { position: forgotten, checksum: 0 }, 1);
        loop {
            let entries = self.view.feed(start.position + 1, step)?;
            let is_skipped =
                |it: &&Entry| it.place.position <= settled && self.is_past_retention(it);
            let skipped: Vec<&Entry> = entries.iter().take_while(is_skipped).collect();
            start = skipped.last().map_or(start, |last| Cursor::of(last));
            if skipped.len() < step {
                return Ok(start);
            }
            step = STEP;
        }
    }

    /// Reads one page. The caller guarantees that no new entry can appear at or before the position
    /// `settled`.
    pub(in crate::ledger) fn feed(&self, scan: FeedScan, settled: u64) -> Result<FeedSlice, Error> {
        let forgotten = self.view.forgotten_position()?;
        let cursor = scan.after.map_or_else(|| self.start_of_feed(forgotten, settled), Ok)?;
        // Read two extra entries: the cursor's own, and one to show whether more pages follow.
        let mut entries = self.view.feed(cursor.position, scan.most + 2)?;
        // Read this again, since a ledger in memory may have pruned more entries meanwhile.
        let forgotten = self.view.forgotten_position()?;
        if cursor.position < forgotten {
            return if scan.after.is_none() { self.feed(scan, settled) } else { Err(too_old()) };
        }
        let has_own = entries.first().is_some_and(|it| it.place.position == cursor.position);
        let own = has_own.then(|| entries.remove(0));
        if cursor.position > forgotten && own.as_ref().map(Cursor::of) != Some(cursor) {
            return Err(foreign());
        }
        entries.retain(|entry| entry.place.position <= settled);
        let is_old = |entry: &Entry| self.is_past_retention(entry);
        if own.as_ref().is_none_or(is_old) && entries.first().is_some_and(is_old) {
            return Err(too_old());
        }
        let has_more = entries.len() > scan.most;
        entries.truncate(scan.most);
        Ok(FeedSlice { next: entries.last().map_or(cursor, Cursor::of), entries, has_more })
    }
}
