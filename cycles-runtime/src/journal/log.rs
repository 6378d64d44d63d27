//! The write-ahead log, which makes many records survive a power cut with a single fsync.
//!
//! Record files are written without fsync. Their content goes to the log first, and any process
//! that finds a log whose writer has died restores the lost files from it.
//!
//! A log starts as zeros, and frames overwrite it from the beginning. A frame is a length and a
//! CRC-32 (4 bytes each, little-endian), followed by a payload of that length: a kind, the record's
//! name and, for a put, the record's JSON.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::disk::{self, Durability};
use super::record::{Name, Record};
use crate::occurrence::Occurrence;
use crate::time::now_ms;

/// Part of the file's name, so that a later format is not mistaken for this one.
const FORMAT: &str = "v1";
const INITIAL_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 2 << 20;
/// How long the reference server remembers an event's idempotency key.
pub(crate) const EVENT_MEMORY_MS: u64 = 7 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry<'a> {
    Put(&'a [u8]),
    /// The record is settled, so recovery must not restore its file.
    Settled,
    /// The record's file is durable by itself, so recovery leaves it alone.
    Synced,
}

pub(super) fn encode(frames: &mut Vec<u8>, name: Name, entry: Entry<'_>) {
    let (kind, json): (u8, &[u8]) = match entry {
        Entry::Put(json) => (b'P', json),
        Entry::Settled => (b'D', &[]),
        Entry::Synced => (b'S', &[]),
    };
    let payload = [&[kind], &name.0[..], json];
    let mut checksum = crc32fast::Hasher::new();
    for part in payload {
        checksum.update(part);
    }
    let length: usize = payload.iter().map(|part| part.len()).sum();
    frames.extend(u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes());
    frames.extend(checksum.finalize().to_le_bytes());
    for part in payload {
        frames.extend_from_slice(part);
    }
}

/// Returns the last entry for each record, stopping at the first torn or blank frame.
fn decode(mut log: &[u8]) -> BTreeMap<Name, Entry<'_>> {
    let next = || {
        let (length, rest) = log.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        log = rest;
        let intact = crc32fast::hash(payload) == u32::from_le_bytes(*checksum);
        let (kind, payload) = payload.split_first().filter(|_| intact)?;
        let (name, json) = payload.split_first_chunk()?;
        let entry = match kind {
            b'P' => Entry::Put(json),
            b'D' => Entry::Settled,
            _ => Entry::Synced,
        };
        Some((Name(*name), entry))
    };
    std::iter::from_fn(next).collect()
}

/// A log that this process writes. Its file lock shows other processes that the writer is alive.
#[derive(Debug)]
pub(super) struct Log {
    file: File,
    path: PathBuf,
    size: usize,
    used: usize,
}

impl Log {
    /// Creates a durable log that starts with `frames`. Each log is larger than the one `before`
    /// it, up to a limit.
    pub(super) fn create(
        dir: &Path,
        mut frames: Vec<u8>,
        before: Option<&Self>,
    ) -> io::Result<Self> {
        let used = frames.len();
        let size = before.map_or(INITIAL_BYTES, |log| (log.size * 4).min(MAX_BYTES)).max(used * 2);
        // Write the full size now, so that later syncs have no file growth to record.
        frames.resize(size, 0);
        let (mut file, temporary) = disk::create_temporary(dir)?;
        let path = temporary.with_extension(format!("{FORMAT}.{}", disk::LOG));
        let mut prepare = || {
            file.lock()?;
            file.write_all(&frames)?;
            file.sync_all()?;
            file.seek(io::SeekFrom::Start(used as u64))?;
            fs::rename(&temporary, &path)
        };
        prepare().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        disk::sync_dir(dir)?;
        Ok(Self { file, path, size, used })
    }

    pub(super) fn has_space(&self, frames: &[u8]) -> bool {
        self.used + frames.len() <= self.size
    }

    pub(super) fn append(&mut self, frames: &[u8], wait: Durability) -> io::Result<()> {
        self.file.write_all(frames)?;
        self.used += frames.len();
        if wait == Durability::PowerLoss { self.file.sync_data() } else { Ok(()) }
    }

    /// Deletes the log before its lock is released, so that no process recovers from it.
    pub(super) fn delete(self) -> io::Result<()> {
        // On Windows, a deleted file can keep its name for as long as anyone has it open.
        let renamed = self.path.with_extension(disk::TEMPORARY);
        disk::unless_missing(fs::rename(&self.path, &renamed))?;
        disk::remove(&renamed)
    }
}

/// Opens the file for writing too, which NFS requires for an exclusive lock.
fn open_to_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Tries to lock an open log. Returns false if its writer is alive, or has deleted the log since it
/// was opened.
fn claim(file: &File, path: &Path) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(path.exists()),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Replays the log at `path` into `dir` and removes the log, unless its writer is alive.
pub(super) fn recover(dir: &Path, path: &Path) -> io::Result<Vec<Occurrence>> {
    let ours = path.file_stem().is_some_and(|stem| disk::extension(Path::new(stem)) == FORMAT);
    let Some(mut file) = disk::unless_missing(open_to_lock(path))?.filter(|_| ours) else {
        return Ok(Vec::new());
    };
    if !claim(&file, path)? {
        return Ok(Vec::new());
    }
    let mut log = Vec::new();
    file.read_to_end(&mut log)?;
    let mut set_aside = Vec::new();
    for (name, entry) in decode(&log) {
        match entry {
            Entry::Put(json) => set_aside.extend(restore(dir, name, json)?),
            Entry::Settled => disk::remove(&dir.join(name.file()))?,
            Entry::Synced => {}
        }
    }
    disk::sync_dir(dir)?;
    disk::remove(path)?;
    Ok(set_aside)
}

fn restore(dir: &Path, name: Name, json: &[u8]) -> io::Result<Option<Occurrence>> {
    let Ok((logged, _)) = Record::from_json(json) else { return Ok(None) };
    let path = dir.join(name.file());
    let progress = |record: &Record| (record.mode, record.not_before_ms);
    let found = disk::unless_missing(disk::read_record(&path))?;
    if let Some(Ok((record, _))) = &found
        && progress(record) >= progress(&logged)
    {
        return disk::unless_missing(disk::sync_file(&path)).map(|_| None);
    }
    disk::publish(dir, &name.file(), json, Durability::PowerLoss)?;
    // A missing file may have been settled by another SDK, which cannot mark this log. Resending it
    // is harmless only while the server would still recognize its fallback event.
    if found.is_some() || now_ms().saturating_sub(logged.recorded_at_ms) <= EVENT_MEMORY_MS {
        return Ok(None);
    }
    Ok(Some(Occurrence::RecordSetAside {
        reservation_id: Some(logged.reservation_id()),
        path: Some(disk::set_aside(&path, disk::UNRESOLVED)?),
        reason: "it was restored from a log over 7 days old, and may be settled already".to_owned(),
    }))
}

#[cfg(test)]
mod tests;
