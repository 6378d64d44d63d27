use super::*;

fn json(id: &str, mode: &str, recorded_at_ms: u64) -> Vec<u8> {
    let record = serde_json::json!({ "version": 1, "reservation_id": id, "mode": mode,
        "commit_body": {}, "event_fallback_body": {}, "recorded_at_ms": recorded_at_ms });
    record.to_string().into()
}

fn log_of(entries: &[(&str, Entry<'_>)]) -> Vec<u8> {
    let mut frames = Vec::new();
    for &(id, entry) in entries {
        encode(&mut frames, Name::of(id), entry);
    }
    frames
}

/// Recovers `dir` from a log with these bytes, and returns the content of each id's file.
fn recovered<const N: usize>(dir: &Path, log: &[u8], ids: [&str; N]) -> [Option<Vec<u8>>; N] {
    let path = dir.join("dead.v1.wal");
    fs::write(&path, log).unwrap();
    recover(dir, &path).unwrap();
    assert!(!path.exists());
    ids.map(|id| fs::read(dir.join(Name::of(id).file())).ok())
}

#[test]
fn a_log_cut_at_any_byte_restores_exactly_its_whole_frames() {
    let (a, b, b_later) = (
        json("a", "commit", now_ms()),
        json("b", "commit", now_ms()),
        json("b", "event", now_ms()),
    );
    let entries = [
        ("a", Entry::Put(&a)),
        ("b", Entry::Put(&b)),
        ("a", Entry::Settled),
        ("b", Entry::Put(&b_later)),
    ];
    let states = [
        [None, None],
        [Some(&a), None],
        [Some(&a), Some(&b)],
        [None, Some(&b)],
        [None, Some(&b_later)],
    ];
    let log = log_of(&entries);
    for cut in 0..=log.len() {
        let whole =
            (0..=entries.len()).rfind(|&count| log_of(&entries[..count]).len() <= cut).unwrap();
        // The log is either truncated, or still has its initial zeros after the cut.
        for tail in [0, log.len() - cut] {
            let dir = tempfile::tempdir().unwrap();
            let found = recovered(dir.path(), &[&log[..cut], &vec![0; tail]].concat(), ["a", "b"]);
            assert_eq!(found, states[whole].map(Option::<&Vec<u8>>::cloned), "cut at {cut}");
        }
    }
}

#[test]
fn a_file_is_replaced_only_if_it_is_damaged_or_behind_the_log() {
    let (commit, event, same_stage) =
        (json("a", "commit", 1), json("a", "event", 1), json("a", "commit", 2));
    for (on_disk, entry, expected) in [
        (&Vec::new(), Entry::Put(&commit), Some(&commit)),
        (&commit, Entry::Put(&event), Some(&event)),
        (&event, Entry::Put(&commit), Some(&event)),
        (&same_stage, Entry::Put(&commit), Some(&same_stage)),
        (&commit, Entry::Synced, Some(&commit)),
        (&commit, Entry::Settled, None),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(Name::of("a").file()), on_disk).unwrap();
        assert_eq!(recovered(dir.path(), &log_of(&[("a", entry)]), ["a"]), [expected.cloned()]);
    }
}

#[test]
fn a_missing_record_is_not_replayed_once_it_was_synced_or_is_too_old() {
    let dir = tempfile::tempdir().unwrap();
    let [synced, old, recent] = [("synced", 0), ("old", 8), ("recent", 6)]
        .map(|(id, days)| json(id, "commit", now_ms() - days * 86_400_000));
    let log = log_of(&[
        ("synced", Entry::Put(&synced)),
        ("synced", Entry::Synced),
        ("old", Entry::Put(&old)),
        ("recent", Entry::Put(&recent)),
    ]);
    assert_eq!(
        recovered(dir.path(), &log, ["synced", "old", "recent"]),
        [None, None, Some(recent)]
    );
    assert_eq!(
        fs::read(dir.path().join(Name::of("old").file()).with_extension("unresolved")).unwrap(),
        old
    );
}

/// Every release must be able to restore from these bytes.
#[test]
fn a_log_of_format_1_is_read() {
    let frame = const_hex::decode(concat!(
        "2200000017fcaa0850",
        "0707070707070707070707070707070707070707070707070707070707070707",
        "78",
    ));
    assert_eq!(decode(&frame.unwrap()), BTreeMap::from([(Name([7; 32]), Entry::Put(b"x"))]));
}

#[test]
fn a_log_is_full_at_its_size() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::create(dir.path(), vec![1; 10], None).unwrap();
    log.append(&[1; 20], Durability::ProcessCrash).unwrap();
    let fits = |bytes| log.has_space(&vec![1; bytes]);
    assert_eq!([INITIAL_BYTES - 30, INITIAL_BYTES - 29].map(fits), [true, false]);
}

/// A pipe accepts writes but fails on fsync.
#[cfg(unix)]
#[test]
fn an_append_waits_for_the_disk_only_against_power_loss() {
    let (_reader, writer) = io::pipe().unwrap();
    let file = std::os::fd::OwnedFd::from(writer).into();
    let mut log = Log { file, path: PathBuf::new(), size: INITIAL_BYTES, used: 0 };
    assert!(log.append(b"a", Durability::ProcessCrash).is_ok());
    assert!(log.append(b"a", Durability::PowerLoss).is_err());
}

#[test]
fn a_log_that_its_writer_holds_or_has_just_deleted_is_not_claimed() {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::create(dir.path(), Vec::new(), None).unwrap();
    let (opened, path) = (File::open(&log.path).unwrap(), log.path.clone());
    assert!(!claim(&opened, &path).unwrap());
    log.delete().unwrap();
    assert!(!claim(&opened, &path).unwrap());
}

#[test]
fn a_log_is_opened_for_writing_before_it_is_locked() {
    let log = tempfile::NamedTempFile::new().unwrap();
    assert!(open_to_lock(log.path()).unwrap().write_all(b"0").is_ok());
}
