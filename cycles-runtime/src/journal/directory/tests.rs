use std::fs;
use std::path::PathBuf;

use super::*;

struct Bench {
    dir: tempfile::TempDir,
    directory: Directory,
}

impl Bench {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), directory: Directory::default() }
    }

    fn apply(&mut self, puts: &[&str], removals: &[&str], padding: usize) {
        let mut batch = Batch {
            puts: Vec::new(),
            removals: removals.iter().map(|id| Name::of(id)).collect(),
            without_new_log: false,
        };
        let mut results = Vec::new();
        for id in puts {
            let json = serde_json::json!({ "version": 1, "reservation_id": id, "commit_body": {},
                "recorded_at_ms": crate::time::now_ms(), "padding": " ".repeat(padding) });
            let (done, result) = oneshot::channel();
            batch.puts.push(Put { name: Name::of(id), json: json.to_string().into(), done });
            results.push(result);
        }
        self.directory.apply(self.dir.path(), batch, Durability::PowerLoss).unwrap();
        assert!(results.into_iter().all(|mut result| result.try_recv().unwrap().is_ok()));
    }

    fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| disk::extension(path) == extension).collect()
    }

    fn log_sizes(&self) -> Vec<u64> {
        Self::files(self.dir.path(), disk::LOG)
            .iter()
            .map(|log| log.metadata().unwrap().len())
            .collect()
    }

    /// Returns which of `ids` could be restored from the log alone.
    fn in_log<const N: usize>(&self, ids: [&str; N]) -> [bool; N] {
        let copy = tempfile::tempdir().unwrap();
        for log in Self::files(self.dir.path(), disk::LOG) {
            let copied = copy.path().join(log.file_name().unwrap());
            fs::copy(log, &copied).unwrap();
            log::recover(copy.path(), &copied).unwrap();
        }
        ids.map(|id| copy.path().join(Name::of(id).file()).exists())
    }
}

#[test]
fn the_log_stays_bounded_and_carries_unsettled_records_forward() {
    let mut bench = Bench::new();
    bench.apply(&["lingering", "0"], &[], 0);
    let mut sizes = bench.log_sizes();
    for n in 1..400 {
        bench.apply(&[&n.to_string()], &[&(n - 1).to_string()], 20_000);
        sizes.extend(bench.log_sizes());
    }
    assert_eq!(sizes.len(), 400);
    sizes.dedup();
    assert_eq!(sizes, [64 << 10, 256 << 10, 1 << 20, 2 << 20]);
    assert_eq!(bench.in_log(["lingering", "0", "398", "399"]), [true, false, false, true]);
    assert_eq!(Bench::files(bench.dir.path(), disk::RECORD).len(), 2);
}

#[test]
fn a_record_larger_than_the_log_still_fits() {
    let mut bench = Bench::new();
    bench.apply(&["large"], &[], 100_000);
    let first = Bench::files(bench.dir.path(), disk::LOG);
    bench.apply(&["next"], &[], 90_000);
    assert_eq!(
        (bench.in_log(["large", "next"]), Bench::files(bench.dir.path(), disk::LOG)),
        ([true; 2], first)
    );
}

#[test]
fn a_settled_record_is_marked_at_once_and_is_no_longer_owned() {
    let mut bench = Bench::new();
    bench.apply(&["a", "b"], &[], 0);
    bench.apply(&[], &["a"], 0);
    assert_eq!(
        (bench.in_log(["a", "b"]), &bench.directory.owned),
        ([false, true], &HashSet::from([Name::of("b")]))
    );
}

#[test]
fn a_lingering_record_leaves_the_log_and_an_idle_log_is_removed() {
    let mut bench = Bench::new();
    bench.apply(&["a"], &[], 0);
    let written = bench.directory.last_write.unwrap();
    let mut tidy = |after| {
        bench.directory.tidy(bench.dir.path(), written + after).unwrap();
        (bench.in_log(["a"])[0], bench.directory.has_log(), bench.log_sizes().len())
    };
    assert_eq!(
        [tidy(SYNC_AFTER / 2), tidy(SYNC_AFTER), tidy(IDLE)],
        [(true, true, 1), (false, true, 1), (false, false, 0)]
    );
    assert_eq!(Bench::files(bench.dir.path(), disk::RECORD).len(), 1);
}

#[test]
fn removing_a_record_that_the_log_never_had_starts_no_log() {
    let mut bench = Bench::new();
    bench.apply(&[], &["replayed"], 0);
    assert_eq!(bench.log_sizes(), [0; 0]);
}

#[test]
fn a_record_that_cannot_be_removed_stays_owned() {
    let (mut bench, name) = (Bench::new(), Name::of("stuck"));
    fs::create_dir(bench.dir.path().join(name.file())).unwrap();
    bench.directory.owned.insert(name);
    let batch = Batch { puts: Vec::new(), removals: vec![name], without_new_log: false };
    assert!(bench.directory.apply(bench.dir.path(), batch, Durability::PowerLoss).is_err());
    assert!(bench.directory.owned.contains(&name));
}
