//! The feed's entries, pages and cursors.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, ErrorKind, Metrics, id};
use cycles_tests::{builder_with, in_every_store, monday, on_file, secs, tokens};
use serde_json::json;

use super::{ADA, BOB, DAY, USER, ada, call, charge, plan, story, whole_feed, with_plan};
use crate::ledger_file::home;

#[tokio::test(start_paused = true)]
async fn each_sort_of_entry_has_its_fields() {
    in_every_store(builder_with(&[plan(10).warn_at(50)]), async |kit| {
        let client = kit.client();
        ada(kit).credit_until(Amount::tokens(2), "promo", monday() + DAY).await.unwrap();
        let guard = call(client, ADA, 5).agent(id("Bot 7")).action_name("answer").await.unwrap();
        let metrics = Metrics::new().model_version("m").tokens_input(9).tokens_output(2);
        guard.call().set_metrics(metrics.custom("cache_read_tokens", 4));
        guard.call().set_metadata("gen_ai.provider.name", "acme");
        let charge_id = guard.call().id().unwrap().to_owned();
        guard.commit(6).await;
        call(client, ADA, 1).shadow().await.unwrap().commit(1).await;
        client.refund(&charge_id).await.unwrap();
        client.freeze(USER, BOB).await.unwrap();

        let entries = whole_feed(client).await;
        assert_eq!(entries[1].id, charge_id);
        let mut lines = json!(entries);
        for line in lines.as_array_mut().unwrap() {
            let line = line.as_object_mut().unwrap();
            assert!(line.remove("cursor").unwrap().is_string() && line.remove("id").unwrap().is_string());
            assert_eq!(line.remove("at").unwrap(), "2028-02-28T10:30:00Z");
        }
        let keys = json!({ "tenant": "test", "dimensions.user": ADA });
        let charge = json!({ "type": "charge", "unit": "TOKENS", "amount": 6, "charged": 6, "estimated": false,
            "keys": { "tenant": "test", "agent": "Bot 7", "action_kind": "unknown", "action_name": "answer", "dimensions.user": ADA },
            "provider": "acme", "model": "m", "tokens_input": 9, "tokens_output": 2, "tokens_cache_read": 4, "tokens_cache_write": null });
        let mut refund = charge.clone();
        (refund["type"], refund["charge_id"], refund["correction"]) = (json!("refund"), json!(charge_id), json!(false));
        assert_eq!(lines, json!([
            { "type": "change", "change": "credit", "budget": "plan", "keys": keys, "unit": "TOKENS", "amount": 2, "key": "promo", "time": "2028-02-29T10:30:00Z" },
            charge,
            { "type": "warning", "budget": "plan", "keys": keys, "unit": "TOKENS", "percent": 50, "spent": 6, "limit": 12 },
            refund,
            { "type": "change", "change": "freeze", "budget": null, "keys": { "dimensions.user": BOB }, "unit": null, "amount": null, "key": null, "time": null },
        ]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn pages_give_each_entry_once_though_the_clock_goes_back() {
    in_every_store(with_plan(1_000), async |kit| {
        let (mut cursor, mut read, mut made) =
            (kit.client().feed().await.unwrap().cursor, Vec::new(), Vec::new());
        for round in 0..4 {
            for _ in 0..3 {
                made.push(charge(kit.client(), ADA, 1).await.unwrap());
            }
            for has_more in [true, false, false] {
                let page = kit.client().feed().after(&cursor).limit(2).await.unwrap();
                assert_eq!(page.has_more, has_more);
                read.extend(page.entries.into_iter().map(|entry| entry.id));
                cursor = page.cursor;
            }
            kit.set_time(monday() - secs(60) * round);
        }
        assert_eq!(read, made);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_cursor_that_is_too_old_is_an_error_unless_it_has_missed_nothing() {
    in_every_store(with_plan(1_000).ledger_keep_history(DAY), async |kit| {
        let client = kit.client();
        let start = client.feed().await.unwrap().cursor;
        for amount in [1, 2] {
            charge(client, ADA, amount).await.unwrap();
        }
        call(client, ADA, 1).shadow().await.unwrap().commit(1).await;
        let old = whole_feed(client).await;
        kit.advance(DAY * 2);
        // The old rows are deleted only after a few more writes.
        for count in 0..4 {
            for behind in [&start, &old[0].cursor] {
                assert_eq!(
                    client.feed().after(behind).await.unwrap_err().kind(),
                    ErrorKind::NotFound
                );
            }
            assert_eq!(client.feed().after(&old[1].cursor).await.unwrap().entries.len(), count);
            assert_eq!(story(client).await, vec!["charge 3"; count]);
            kit.advance(secs(120));
            charge(client, ADA, 3).await.unwrap();
        }
        // Nor does a clock that is set back hide the gap.
        kit.set_time(monday());
        assert_eq!(
            client.feed().after(&old[0].cursor).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_of_a_clock_far_ahead_does_not_keep_a_file_growing() {
    let (_dir, path) = home(0);
    let builder = builder_with(&[tokens(1_000)]).ledger_path(&path).ledger_keep_history(DAY);
    let kit = TestKit::from_builder(builder).unwrap();
    for days in [9_000, 0, 2, 4, 6, 8] {
        kit.set_time(monday() + DAY * days);
        charge(kit.client(), ADA, days.min(9).into()).await.unwrap();
    }
    let sql = "SELECT group_concat(amount) FROM history";
    let kept = rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0));
    assert_eq!(kept, Ok("6,8,9".to_owned()));
}

#[tokio::test]
async fn a_ledger_in_memory_keeps_the_last_10_000_entries() {
    let client = builder_with(&[tokens(1 << 40)]).build().unwrap();
    let start = client.feed().await.unwrap().cursor;
    for amount in 0..10_001 {
        charge(&client, ADA, amount).await.unwrap();
    }
    assert_eq!(client.feed().after(start).await.unwrap_err().kind(), ErrorKind::NotFound);
    let kept = story(&client).await;
    assert_eq!((kept.len(), &*kept[0]), (10_000, "charge 1"));
}

#[tokio::test]
async fn a_cursor_of_another_ledger_or_a_damaged_one_is_refused() {
    let (_dir, path) = home(0);
    let other = on_file(&path, tokens(10));
    charge(other.client(), ADA, 1).await.unwrap();
    let foreign = other.client().feed().await.unwrap().cursor;
    in_every_store(with_plan(10), async |kit| {
        for _ in 0..2 {
            for cursor in [&foreign, "7", "1-12", "-", "18446744073709551615-00000000"] {
                let error = kit.client().feed().after(cursor).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidRequest, "{cursor}: {error}");
            }
            charge(kit.client(), ADA, 1).await.unwrap();
        }
        // As an editor may have saved it.
        let saved = format!("\u{feff}{}\r\n", whole_feed(kit.client()).await[0].cursor);
        assert_eq!(kit.client().feed().after(saved).await.unwrap().entries.len(), 1);
        for limit in [0, 10_001] {
            assert!(
                kit.client().feed().limit(limit).await.unwrap_err().to_string().contains("limit")
            );
        }
    })
    .await;
}
