//! What a ledger forgets, and what it must not.

use std::path::Path;

use cycles_runtime::protocol::{EventCreateRequest, ReleaseRequest, ReservationCreateRequest};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Client, ErrorKind};
use cycles_tests::{
    Inspect, builder_with, monday, ms, on_file, reserve_request, secs, spend, tokens,
};
use rusqlite::Connection;

use super::{DAY, with_budgets};
use crate::ledger_file::home;

fn dry_run() -> ReservationCreateRequest {
    let mut request = reserve_request(1);
    request.dry_run = true;
    request
}

fn event() -> EventCreateRequest {
    let asked = reserve_request(1);
    EventCreateRequest::new(asked.subject, asked.action, asked.estimate)
}

fn numbers(path: &Path, sql: &str) -> (u32, u32) {
    Connection::open(path).unwrap().query_row(sql, [], |row| row.try_into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn keys_and_finished_reservations_are_forgotten_with_age() {
    with_budgets(&[tokens(100)], async |kit| {
        let (api, request) = (kit.client().api(), reserve_request(1));
        let (event, mut dry) = (event(), dry_run());
        let ids = async || {
            let reservation =
                api.create_reservation(&request).await.unwrap().body.reservation_id.unwrap();
            (reservation, api.create_event(&event).await.unwrap().body.event_id)
        };
        let first = ids().await;
        api.release_reservation(&first.0, &ReleaseRequest::new("done")).await.unwrap();
        api.create_reservation(&dry).await.unwrap();
        dry.dry_run = false;

        kit.advance(DAY);
        assert_eq!(ids().await, first);
        assert_eq!(
            api.create_reservation(&dry).await.unwrap_err().kind(),
            ErrorKind::IdempotencyMismatch
        );
        kit.advance(ms(1));
        assert!(ids().await.0 != first.0 && api.create_reservation(&dry).await.is_ok());
        kit.advance((DAY * 6).saturating_sub(ms(1)));
        assert_eq!(ids().await.1, first.1);
        kit.advance(ms(1));
        assert_ne!(ids().await.1, first.1);

        kit.advance((DAY * 23).saturating_sub(ms(1)));
        let latest = ids().await;
        assert!(api.get_reservation(&first.0).await.is_ok());
        kit.advance(ms(1));
        assert_eq!((ids().await, ids().await), (latest.clone(), latest));
        assert_eq!(api.get_reservation(&first.0).await.unwrap_err().kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test]
async fn memory_keeps_a_bounded_past_and_every_active_hold() {
    let client = Client::builder().tenant("test").budget(tokens(1_000_000)).build().unwrap();
    let (api, mut ids, mut events) = (client.api(), Vec::new(), Vec::new());
    let active = client.reserve(Amount::tokens(1)).await.unwrap();
    let forgotten = async |events: &[(String, EventCreateRequest)]| {
        let mut count = 0;
        for (id, event) in events.iter().rev() {
            count += usize::from(api.create_event(event).await.unwrap().event_id != *id);
        }
        count
    };
    for done in 0..10_001 {
        if done == 10_000 {
            assert_eq!(forgotten(&events).await, 0);
        }
        let guard = client.reserve(Amount::tokens(1)).await.unwrap();
        ids.push(guard.call().id().unwrap().to_owned());
        let event = EventCreateRequest::new(
            guard.call().subject().clone(),
            guard.call().action().clone(),
            Amount::tokens(0),
        );
        guard.commit(1).await;
        events.push((api.create_event(&event).await.unwrap().body.event_id, event));
    }
    let forgotten = forgotten(&events).await;
    assert!((1..100).contains(&forgotten), "{forgotten}");
    assert!(
        api.get_reservation(&ids[10_000 - 256]).await.is_err()
            && api.get_reservation(&ids[10_001 - 256]).await.is_ok()
    );
    assert!(api.get_reservation(active.call().id().unwrap()).await.is_ok());
}

#[tokio::test]
async fn dry_runs_push_out_each_other_and_never_the_key_of_an_event() {
    let ((_dir, path), builder) = (home(0), builder_with(&[tokens(100)]));
    let [in_memory, in_file]: [Client; 2] =
        [builder.clone(), builder.ledger_path(&path)].map(|it| it.build().unwrap());
    // As if the file had all but three of the dry runs that it keeps.
    Connection::open(&path).unwrap().execute("UPDATE ledger SET questions = 99997", []).unwrap();
    for (client, dry_runs) in [(in_memory, 10_100), (in_file, 20)] {
        let (api, event, mut oldest) = (client.api(), event(), dry_run());
        let first = api.create_event(&event).await.unwrap().body.event_id;
        api.create_reservation(&oldest).await.unwrap();
        // A file forgets in order of time, to the millisecond.
        std::thread::sleep(ms(2));
        for _ in 0..dry_runs {
            api.create_reservation(&dry_run()).await.unwrap();
        }
        assert_eq!(api.create_event(&event).await.unwrap().event_id, first);
        // While its key is known, this is a mismatch.
        oldest.dry_run = false;
        api.create_reservation(&oldest).await.unwrap();
    }
    let sql = "SELECT questions, (SELECT count(*) FROM answers WHERE NOT guards_money) FROM ledger";
    assert_eq!(numbers(&path, sql), (100_000, 3));
}

/// A file is pruned by two counters, and not by counting its rows.
#[tokio::test(start_paused = true)]
async fn a_files_counters_follow_its_rows_through_an_upgrade_and_as_they_age() {
    let (_dir, path) = home(0);
    std::fs::write(&path, include_bytes!("../../../fixtures/ledger-format-1.db")).unwrap();
    let kit = on_file(&path, tokens(100));
    let rows = "SELECT (SELECT count(*) FROM holds), count(*) FROM answers WHERE NOT guards_money";
    kit.set_time(monday());
    for wait in [secs(0), secs(60), DAY * 2, secs(60), DAY * 31, secs(60)] {
        kit.advance(wait);
        kit.client().api().create_reservation(&dry_run()).await.unwrap();
        kit.client().api().create_event(&event()).await.unwrap();
        kit.scope(spend(1, 1)).await.unwrap();
        assert_eq!(
            numbers(&path, "SELECT holds_ahead, questions FROM ledger"),
            numbers(&path, rows)
        );
    }
    assert_eq!(numbers(&path, rows), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_hold_lost_to_a_power_cut_is_still_charged_after_older_ones_were_forgotten() {
    for (holds_since, wait) in [(100_256, secs(2)), (0, DAY * 31)] {
        let (_dir, path) = home(0);
        let (kit, file) = (on_file(&path, tokens(100)), Connection::open(&path).unwrap());
        futures_util::future::try_join_all((0..256).map(|_| kit.scope(spend(0, 0)))).await.unwrap();
        for wait in [wait, secs(60)] {
            kit.advance(wait);
            file.execute("UPDATE ledger SET holds_ahead = ?", [holds_since]).unwrap();
            kit.scope(spend(0, 0)).await.unwrap();
        }
        assert_eq!(numbers(&path, "SELECT count(*), 0 FROM holds").0, 2);

        let running = kit.client().reserve(Amount::tokens(10)).await.unwrap();
        file.execute("DELETE FROM holds WHERE status = 0", []).unwrap();
        running.commit(7).await;
        assert_eq!(kit.spent_and_held().await.0, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_history_in_memory_drops_the_keys_of_its_oldest_charges_first() {
    const USERS: usize = 10_100;
    let builder = builder_with(&[tokens(1 << 40)]).ledger_keep_history(DAY);
    let kit = TestKit::from_builder(builder).unwrap();
    let everyone_calls = async |time| {
        kit.set_time(time);
        for user in 0..USERS {
            let mut event = event();
            event.subject.agent = Some(user.to_string());
            kit.client().api().create_event(&event).await.unwrap();
        }
        kit.client().spend().by("agent").await.unwrap()
    };
    everyone_calls(monday()).await;
    let report = everyone_calls(monday() + secs(3_600)).await;
    assert_eq!((report.rows.len(), report.data_from), (USERS + 1, monday() + ms(1)));
    assert_eq!((&report.rows[0].by["agent"], report.rows[0].amount), (&None, USERS as u64));

    // What has aged out leaves room for as many again.
    kit.set_time(monday() + DAY * 2);
    kit.client().api().create_reservation(&dry_run()).await.unwrap();
    let report = everyone_calls(monday() + DAY * 2 + secs(60)).await;
    assert_eq!(report.rows.len(), USERS);
}
