//! File operations for the journal. Every function here blocks.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::record::Record;
use crate::random::unique;

const MAX_RECORD_BYTES: u64 = 16 << 20;

pub(super) const RECORD: &str = "json";
pub(super) const TEMPORARY: &str = "tmp";
pub(super) const LOG: &str = "wal";
pub(super) const CORRUPT: &str = "corrupt";
pub(super) const UNRESOLVED: &str = "unresolved";

/// Whether a write waits until it would survive a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    ProcessCrash,
    PowerLoss,
}

pub(super) fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

/// `dir.join(name)` in one allocation, for the paths that every commit needs.
pub(super) fn inside(dir: &Path, name: &str) -> PathBuf {
    let mut path = PathBuf::with_capacity(dir.as_os_str().len() + name.len() + 1);
    path.extend([dir, name.as_ref()]);
    path
}

/// Turns `NotFound` into `None`, since another process may have moved or deleted the file first.
pub(super) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

pub(super) fn sync_file(path: &Path) -> io::Result<()> {
    OpenOptions::new().write(true).open(path)?.sync_all()
}

/// Makes the directory's entries durable. Windows cannot sync a directory, and journals its entries
/// itself.
pub(super) fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

/// Returns the directories that gain a new entry when `dir` is created.
fn changed_parents(dir: &Path) -> Vec<&Path> {
    dir.ancestors().take_while(|dir| !dir.exists()).filter_map(Path::parent).collect()
}

fn create_dir(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let changed = changed_parents(&dir);
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&dir)?;
    changed.into_iter().try_for_each(sync_dir)
}

/// Removes group and other permissions from an existing directory. This fails if another user owns
/// the directory, but the files in it are still private.
pub(super) fn make_private(dir: &Path) {
    #[cfg(unix)]
    if let Ok(metadata) = fs::metadata(dir) {
        use std::os::unix::fs::PermissionsExt;
        let mode = metadata.permissions().mode();
        if metadata.is_dir() && mode & 0o077 != 0 {
            drop(fs::set_permissions(dir, fs::Permissions::from_mode(mode & !0o077)));
        }
    }
    #[cfg(not(unix))]
    let _ = dir;
}

/// Creates a private file with a unique name, and its directory if necessary.
pub(super) fn create_temporary(dir: &Path) -> io::Result<(File, PathBuf)> {
    let path = inside(dir, &[&unique(), ".", TEMPORARY].concat());
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true);
    let file = match unless_missing(options.open(&path))? {
        Some(file) => file,
        None => create_dir(dir).and_then(|()| options.open(&path))?,
    };
    Ok((file, path))
}

/// Writes `bytes` to `name` in `dir` atomically, so that readers see all of them or none.
pub(super) fn publish(dir: &Path, name: &str, bytes: &[u8], wait: Durability) -> io::Result<()> {
    let (mut file, temporary) = create_temporary(dir)?;
    let sync = wait == Durability::PowerLoss;
    let published = file
        .write_all(bytes)
        .and_then(|()| if sync { file.sync_all() } else { Ok(()) })
        .and_then(|()| fs::rename(&temporary, inside(dir, name)));
    published.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    if sync { sync_dir(dir) } else { Ok(()) }
}

/// Reads a record and its base URL. The outer error is an I/O error; the inner one explains why the
/// content is not a valid record.
pub(super) fn read_record(path: &Path) -> io::Result<Result<(Record, String), String>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Ok(Err("it is not a regular file".to_owned()));
    }
    if metadata.len() > MAX_RECORD_BYTES {
        return Ok(Err(format!("it is over the limit of {} MiB", MAX_RECORD_BYTES >> 20)));
    }
    let mut bytes = Vec::with_capacity(1024);
    File::open(path)?.take(MAX_RECORD_BYTES).read_to_end(&mut bytes)?;
    Ok(Record::from_json(&bytes))
}

/// Renames a record so that replay skips it, without overwriting an earlier set-aside record.
pub(super) fn set_aside(path: &Path, extension: &str) -> io::Result<PathBuf> {
    let mut aside = path.with_extension(extension);
    if aside.exists() {
        aside = path.with_extension(format!("{}.{extension}", unique()));
    }
    fs::rename(path, &aside).map(|()| aside)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_sync_that_cannot_be_made_is_an_error() {
        let device = Path::new("/dev/null");
        assert!(sync_file(device).is_err() && sync_dir(device).is_err());
    }

    #[test]
    fn every_directory_that_gains_an_entry_is_synced() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(changed_parents(&dir.path().join("a/b")), [&dir.path().join("a"), dir.path()]);
    }
}
