//! Finds the records in a directory, and cleans up after earlier processes.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk::{self, extension, unless_missing};
use super::log;
use super::record::{Name, Record};
use super::writer::failure;
use crate::occurrence::Occurrence;

/// Small enough that a live commit does not wait long behind a page.
const FILES_PER_PAGE: usize = 32;
const STALE: Duration = Duration::from_secs(3600);

/// One step of a scan.
#[derive(Debug, Default)]
pub(crate) struct Page {
    /// The records that this client now owns and must settle.
    pub(crate) records: Vec<Record>,
    pub(crate) occurrences: Vec<Occurrence>,
    /// The files still to read, or `None` if the scan is over. Unlike an open directory, a list
    /// uses no file descriptor.
    pub(crate) rest: Option<Vec<PathBuf>>,
    /// Whether this is the first page and the directory had no files at all.
    pub(crate) found_nothing: bool,
}

impl Page {
    pub(super) fn read(
        dir: &Path,
        from: Option<Vec<PathBuf>>,
        base_url: &str,
        owned: &mut HashSet<Name>,
    ) -> Self {
        let mut page = Self::default();
        let mut files = from.unwrap_or_else(|| {
            disk::make_private(dir);
            page.found_nothing = page.tidy(dir);
            let mut files = page.checked(dir, files_in(dir)).unwrap_or_default();
            files.retain(|path| extension(path) == disk::RECORD);
            files
        });
        for path in files.split_off(files.len().saturating_sub(FILES_PER_PAGE)) {
            let found = unless_missing(page.adopt(dir, &path, base_url));
            let record = page.checked(&path, found).flatten().flatten();
            page.records.extend(record.filter(|record| owned.insert(Name::of(&record.id))));
        }
        Self { rest: (!files.is_empty()).then_some(files), ..page }
    }

    fn checked<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        result.inspect_err(|cause| self.occurrences.push(failure(path, cause))).ok()
    }

    /// Recovers logs and removes stale temporary files. This runs before records are read, since a
    /// log can fix record files that would otherwise look corrupt.
    ///
    /// Returns whether the directory is empty.
    fn tidy(&mut self, dir: &Path) -> bool {
        let Some(files) = self.checked(dir, files_in(dir)) else { return false };
        for path in &files {
            let tidied = match extension(path) {
                disk::LOG => log::recover(dir, path).map(|found| self.occurrences.extend(found)),
                disk::TEMPORARY if is_stale(path) => disk::remove(path),
                _ => Ok(()),
            };
            self.checked(path, tidied);
        }
        files.is_empty()
    }

    /// Returns the record at `path` if it is for this server, and renames the file to its standard
    /// name if necessary.
    fn adopt(&mut self, dir: &Path, path: &Path, base_url: &str) -> io::Result<Option<Record>> {
        let Some((record, _)) = self.valid(path)?.filter(|(_, url)| url == base_url) else {
            return Ok(None);
        };
        let standard = dir.join(Name::of(&record.id).file());
        if path == standard {
            return Ok(Some(record));
        }
        // Old-style file names can collide, so only the id inside a file identifies its record.
        match unless_missing(self.valid(&standard))?.flatten() {
            None => fs::rename(path, &standard).map(|()| Some(record)),
            Some((newer, _)) if newer.id == record.id => disk::remove(path).map(|()| None),
            Some(_) => Ok(None),
        }
    }

    fn valid(&mut self, path: &Path) -> io::Result<Option<(Record, String)>> {
        let reason = match disk::read_record(path)? {
            Ok(found) => return Ok(Some(found)),
            Err(reason) => reason,
        };
        let path = Some(disk::set_aside(path, disk::CORRUPT)?);
        self.occurrences.push(Occurrence::RecordSetAside { reservation_id: None, path, reason });
        Ok(None)
    }
}

pub(super) fn recover(dir: &Path) -> Vec<Occurrence> {
    let mut page = Page::default();
    page.tidy(dir);
    page.occurrences
}

fn files_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = unless_missing(fs::read_dir(dir))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn is_stale(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STALE))
}

/// A file in the journal, as reported by a read-only listing.
#[derive(Debug)]
pub(crate) enum Listed {
    Pending(Record),
    /// Already set aside, or corrupt, so that the next scan will set it aside.
    SetAside(#[cfg_attr(not(feature = "cli"), expect(dead_code))] PathBuf),
}

/// Calls `visit` for every record for `base_url`, without changing anything.
pub(super) fn list(dir: &Path, base_url: &str, mut visit: impl FnMut(Listed)) -> io::Result<()> {
    for path in files_in(dir)? {
        match extension(&path) {
            disk::CORRUPT | disk::UNRESOLVED => visit(Listed::SetAside(path)),
            disk::RECORD => match unless_missing(disk::read_record(&path))? {
                Some(Ok((record, url))) if url == base_url => visit(Listed::Pending(record)),
                Some(Err(_)) => visit(Listed::SetAside(path)),
                _ => {}
            },
            _ => {}
        }
    }
    Ok(())
}
