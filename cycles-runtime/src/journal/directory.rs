//! Writes the records in one tenant's directory. Only the writer thread uses this module.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::disk::{self, Durability};
use super::log::{self, Entry, Log};
use super::record::Name;

/// A record that stays unsettled this long has its own file synced, and no longer needs the log.
const SYNC_AFTER: Duration = Duration::from_secs(1);
const MAX_SYNCS_AT_ONCE: usize = 32;
/// A log that is unused this long is closed, so that idle tenants use no file descriptor.
const IDLE: Duration = Duration::from_secs(10);

pub(super) struct Put {
    pub(super) name: Name,
    pub(super) json: Vec<u8>,
    pub(super) done: oneshot::Sender<io::Result<()>>,
}

/// Changes that are made together, with one sync.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) puts: Vec<Put>,
    pub(super) removals: Vec<Name>,
    /// Set when no file descriptor can be spared for a new log.
    pub(super) without_new_log: bool,
}

#[derive(Default)]
pub(super) struct Directory {
    /// The records that this client is settling, which a scan must not return again.
    pub(super) owned: HashSet<Name>,
    log: Option<Log>,
    /// The records that only the log makes durable, each with the time it was logged.
    logged: HashMap<Name, (Vec<u8>, Instant)>,
    last_write: Option<Instant>,
}

impl Directory {
    pub(super) fn has_log(&self) -> bool {
        self.log.is_some()
    }

    /// Whether the directory has no log and no owned records, so that this state can be dropped.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_log() && self.owned.is_empty()
    }

    /// Applies a batch. Each put receives its own result; the returned error comes from a removal.
    pub(super) fn apply(
        &mut self,
        dir: &Path,
        batch: Batch,
        durability: Durability,
    ) -> io::Result<()> {
        let now = Instant::now();
        self.last_write = Some(now);
        let mut frames = Vec::with_capacity(batch.puts.len() * 768);
        for name in &batch.removals {
            if self.logged.remove(name).is_some() {
                log::encode(&mut frames, *name, Entry::Settled);
            }
        }
        let must_sync = durability == Durability::PowerLoss && !batch.puts.is_empty();
        if must_sync {
            for put in &batch.puts {
                log::encode(&mut frames, put.name, Entry::Put(&put.json));
            }
        }
        let wait = if must_sync { Durability::PowerLoss } else { Durability::ProcessCrash };
        let may_log = self.has_log() || !batch.without_new_log;
        let in_log = may_log && !frames.is_empty() && self.append(dir, &frames, wait).is_ok();
        // Without a log, each file is synced separately.
        let file_wait = if in_log { Durability::ProcessCrash } else { durability };
        for Put { name, json, done } in batch.puts {
            self.owned.insert(name);
            drop(done.send(disk::publish(dir, &name.file(), &json, file_wait)));
            if in_log {
                self.logged.insert(name, (json, now));
            }
        }
        // A file that cannot be removed stays owned, so that scans do not keep resending it.
        let remove = |name: &Name| {
            disk::remove(&disk::inside(dir, &name.file()))?;
            self.owned.remove(name);
            Ok(())
        };
        batch.removals.iter().map(remove).fold(Ok(()), Result::and)
    }

    fn append(&mut self, dir: &Path, frames: &[u8], wait: Durability) -> io::Result<()> {
        let appended = match &mut self.log {
            Some(log) if log.has_space(frames) => log.append(frames, wait),
            _ => self.rotate(dir, frames),
        };
        // A failed log may end in a torn frame, and recovery would read nothing after that frame.
        appended.inspect_err(|_| drop(self.close(dir)))
    }

    /// Starts a new log with the records that only the old one makes durable, and then `frames`.
    fn rotate(&mut self, dir: &Path, frames: &[u8]) -> io::Result<()> {
        let mut carried = Vec::new();
        for (name, (json, _)) in &self.logged {
            log::encode(&mut carried, *name, Entry::Put(json));
        }
        carried.extend(frames);
        let fresh = Log::create(dir, carried, self.log.as_ref())?;
        self.log
            .replace(fresh)
            .map_or(Ok(()), |old| old.delete().and_then(|()| disk::sync_dir(dir)))
    }

    /// Makes these records durable without the log.
    pub(super) fn sync_records(&mut self, dir: &Path, names: &[Name]) -> io::Result<()> {
        let mut frames = Vec::new();
        for name in names.iter().filter(|name| self.logged.contains_key(name)) {
            disk::unless_missing(disk::sync_file(&dir.join(name.file())))?;
            log::encode(&mut frames, *name, Entry::Synced);
        }
        if frames.is_empty() {
            return Ok(());
        }
        disk::unless_missing(disk::sync_dir(dir))?;
        for name in names {
            self.logged.remove(name);
        }
        if self.has_log() { self.append(dir, &frames, Durability::ProcessCrash) } else { Ok(()) }
    }

    /// Leaves the directory as any other SDK would: with durable record files and no log.
    pub(super) fn close(&mut self, dir: &Path) -> io::Result<()> {
        let Some(log) = self.log.take() else { return Ok(()) };
        let names: Vec<Name> = self.logged.keys().copied().collect();
        let synced = self.sync_records(dir, &names);
        self.logged.clear();
        // On failure the log stays on disk, unlocked, and the next scan recovers from it.
        synced?;
        disk::unless_missing(disk::sync_dir(dir))?;
        log.delete()
    }

    pub(super) fn tidy(&mut self, dir: &Path, now: Instant) -> io::Result<()> {
        if self.last_write.is_some_and(|at| now - at >= IDLE) {
            return self.close(dir);
        }
        let lingering = self.logged.iter().filter(|(_, (_, since))| now - *since >= SYNC_AFTER);
        let names: Vec<Name> = lingering.map(|(name, _)| *name).take(MAX_SYNCS_AT_ONCE).collect();
        self.sync_records(dir, &names)
    }
}

#[cfg(test)]
mod tests;
