//! Model prices: builds a rate card for each host, model and tier from the user's entries and the
//! price lists.

mod book;
mod card;
#[cfg(feature = "cli")]
mod describe;
mod entries;
mod gap;
pub(crate) mod lists;
mod model;
mod published;
mod rates;
mod resolve;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub(crate) use self::book::PriceBook;
use self::book::PriceFile;
pub(crate) use self::card::{Origin, RateCard};
pub(crate) use self::entries::{Entries, OwnEntry};
pub(crate) use self::gap::{Gap, GapKind};
use self::lists::PriceList;
pub(crate) use self::model::{ImageOptions, Model, Seller, Service, VendorPrice};
pub(crate) use self::rates::{Rates, whole_amount};
pub(crate) use self::usage::Usage;
use crate::error::{Error, ErrorKind};
pub(crate) use crate::price_entry::{Item, MILLION, ServiceTier};
use crate::sync::lock;
use crate::time::unix_ms;

/// How often the file is checked for changes while requests are being made.
const CHECK_EVERY_MS: u64 = 10_000;

/// Identifies one version of a file. A missing file has no version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileVersion {
    modified: SystemTime,
    bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let about = path.metadata().ok()?;
        Some(Self { modified: about.modified().ok()?, bytes: about.len() })
    }
}

#[derive(Debug)]
struct Current {
    book: Arc<PriceBook>,
    /// The version that was last read, whether or not it was valid.
    version: Option<FileVersion>,
    checked_at_ms: u64,
}

/// A client's prices, which are reloaded when the `meter.price_data` file is replaced.
#[derive(Debug)]
pub(crate) struct Pricing {
    path: Option<PathBuf>,
    current: Mutex<Current>,
}

fn load(
    path: &Path,
    version: Option<FileVersion>,
    parse: fn(&str) -> Result<Vec<PriceList>, String>,
) -> Result<PriceFile, String> {
    let lists = lists::read_file(path).and_then(|text| parse(&text));
    let lists = lists
        .map_err(|cause| format!("meter.price_data: cannot use {}: {cause}", path.display()))?;
    let modified = version.map_or_else(SystemTime::now, |version| version.modified);
    Ok(PriceFile { path: path.to_owned(), modified, lists })
}

impl Pricing {
    pub(crate) fn new(entries: Entries, path: Option<&Path>) -> Result<Self, Error> {
        let version = path.and_then(FileVersion::of);
        let file =
            path.map(|path| load(path, version, lists::parse)).transpose().map_err(|problem| {
                Error::new(
                    ErrorKind::InvalidConfig,
                    format!("{problem}; `cycles prices update` writes it"),
                )
            })?;
        let book = Arc::new(PriceBook::new(Arc::new(entries), file));
        let current = Mutex::new(Current { book, version, checked_at_ms: 0 });
        Ok(Self { path: path.map(Path::to_owned), current })
    }

    /// The prices as they were last read.
    pub(crate) fn latest(&self) -> Arc<PriceBook> {
        Arc::clone(&lock(&self.current).book)
    }

    /// Reloads the file if it has changed. An invalid file leaves the prices unchanged, and its
    /// error is returned once.
    pub(crate) fn refresh(&self, now: SystemTime) -> Result<(), String> {
        let Some(path) = &self.path else { return Ok(()) };
        let (entries, known_version) = {
            let mut current = lock(&self.current);
            if unix_ms(now).abs_diff(current.checked_at_ms) < CHECK_EVERY_MS {
                return Ok(());
            }
            current.checked_at_ms = unix_ms(now);
            (Arc::clone(&current.book.entries), current.version)
        };
        // The lock is not held while loading, so other requests continue with the old prices.
        let version = FileVersion::of(path);
        if version == known_version {
            return Ok(());
        }
        let file = load(path, version, lists::parse_replacement);
        let mut current = lock(&self.current);
        current.version = version;
        let file = file.map_err(|problem| format!("{problem}; the previous prices stay in use"))?;
        current.book = Arc::new(PriceBook::new(entries, Some(file)));
        Ok(())
    }
}
