//! Simulates a machine's journals, and which of their changes survive a power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tokio::time::Instant;

use super::rng::Rng;
use crate::authority::ReservationId;
use crate::journal::{Page, Record};

/// Small, so that scans have several pages.
const FILES_A_PAGE: usize = 3;

/// A journal's number, and the id of a record in it.
pub(super) type FileName = (usize, ReservationId);

pub(super) struct Disk {
    pub(super) files: BTreeMap<FileName, Vec<u8>>,
    synced: BTreeMap<FileName, Vec<u8>>,
    pub(super) full_until: Instant,
    pub(super) slow_until: Instant,
}

impl Disk {
    pub(super) fn new(now: Instant) -> Self {
        Self { files: BTreeMap::new(), synced: BTreeMap::new(), full_until: now, slow_until: now }
    }

    pub(super) fn write(&mut self, journal: usize, record: &Record, syncs: bool) {
        let (name, json) = ((journal, record.id.clone()), record.to_json("").unwrap());
        if syncs {
            self.synced.insert(name.clone(), json.clone());
        }
        self.files.insert(name, json);
    }

    /// Returns whether the file existed. The removal is not synced.
    pub(super) fn remove(&mut self, name: &FileName) -> bool {
        self.files.remove(name).is_some()
    }

    /// Keeps or undoes each unsynced change. Returns the files whose change was undone.
    pub(super) fn lose_power(&mut self, rng: &mut Rng) -> Vec<FileName> {
        let names: BTreeSet<&FileName> = self.files.keys().chain(self.synced.keys()).collect();
        let changed =
            names.into_iter().filter(|name| self.files.get(name) != self.synced.get(name));
        let undone: Vec<FileName> = changed.filter(|_| rng.percent(50)).cloned().collect();
        for name in &undone {
            match self.synced.remove(name) {
                Some(json) => self.files.insert(name.clone(), json),
                None => self.files.remove(name),
            };
        }
        self.synced = self.files.clone();
        undone
    }

    fn read(&self, name: &FileName) -> Option<Record> {
        Some(Record::from_json(self.files.get(name)?).unwrap().0)
    }

    fn names_in(&self, journal: usize) -> impl Iterator<Item = &FileName> {
        self.files.keys().filter(move |name| name.0 == journal)
    }

    pub(super) fn list(&self, journal: usize) -> Vec<Record> {
        self.names_in(journal).filter_map(|name| self.read(name)).collect()
    }

    /// Like a real scan, returns only the records that the process does not own yet.
    pub(super) fn page(
        &self,
        journal: usize,
        from: Option<Vec<PathBuf>>,
        owned: &mut BTreeSet<FileName>,
    ) -> Page {
        let all = || self.names_in(journal).map(|name| PathBuf::from(&*name.1)).collect();
        let mut rest: Vec<PathBuf> = from.unwrap_or_else(all);
        let paths = rest.split_off(rest.len().saturating_sub(FILES_A_PAGE));
        let found = paths.iter().filter_map(|path| self.read(&(journal, path.to_str()?.into())));
        let records = found.filter(|record| owned.insert((journal, record.id.clone()))).collect();
        Page { records, rest: (!rest.is_empty()).then_some(rest), ..Page::default() }
    }
}
