//! The charges that are made inside a future or a stream.

use std::future::pending;

use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{
    Amount, Error, ReceiptLine, current, cycles, inherit, receipt, receipt_stream,
};
use cycles_tests::{
    Inspect, Served, builder_with, in_every_store, on_both_authorities, quick, secs, spend, tokens,
};
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::whole_feed;

fn amounts(lines: &[ReceiptLine]) -> Vec<u64> {
    lines.iter().map(|line| line.amount.amount).collect()
}

async fn feed_ids(kit: &TestKit) -> Vec<String> {
    whole_feed(kit.client()).await.into_iter().map(|entry| entry.id).collect()
}

#[cycles(estimate = 9, unit = "tokens", settle = "background")]
async fn outer() -> Result<(), Error> {
    spend(5, 1).await?;
    tokio::spawn(inherit(spend(5, 2))).await.unwrap().map(drop)
}

#[cycles(estimate = 9, unit = "tokens")]
async fn stall_after(spent: u64) -> Result<(), Error> {
    current().unwrap().add_spend(spent);
    pending().await
}

/// Each item makes a call of its own.
#[cycles(estimate = 9, unit = "tokens", stream = |total| *total)]
async fn talk() -> Result<impl Stream<Item = u64>, Error> {
    Ok(stream::iter([10, 20]).then(async |total| spend(1, 1).await.map(|_| total).unwrap()))
}

#[tokio::test]
async fn it_has_nested_spawned_and_background_charges_which_can_be_refunded_at_once() {
    in_every_store(builder_with(&[tokens(100)]), async |kit| {
        let (outcome, lines) = receipt(kit.scope(outer())).await;
        outcome.unwrap();
        let facts = lines.iter().map(|line| (line.amount.amount, line.estimated, line.settled));
        assert_eq!(
            facts.collect::<Vec<_>>(),
            [(1, false, true), (2, false, true), (9, true, true)]
        );
        for line in &lines {
            assert_eq!(kit.client().refund(&line.id).await.unwrap(), line.amount);
        }
        assert_eq!(kit.spent_and_held().await, (0, 0));
    })
    .await;
}

#[tokio::test]
async fn receipts_side_by_side_are_apart_and_nested_ones_both_have_a_charge() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        let ((left, right), both) = receipt(client.scope(async {
            spend(500, 0).await.unwrap_err();
            tokio::join!(receipt(spend(5, 1)), receipt(spend(5, 2)))
        }))
        .await;
        assert_eq!((amounts(&left.1), amounts(&right.1), both.len()), (vec![1], vec![2], 2));
        let committed = kit.committed();
        let known = committed.iter().find(|entry| entry.amount.amount == 1).unwrap();
        assert_eq!(left.1[0].id, known.id);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_inside_it_is_on_it() {
    let kit = TestKit::unlimited();
    let (timed_out, lines) =
        receipt(tokio::time::timeout(secs(1), kit.scope(stall_after(4)))).await;
    assert!(timed_out.is_err());
    assert_eq!(amounts(&lines), [4]);
}

#[tokio::test(start_paused = true)]
async fn a_charge_keeps_its_id_through_a_retry_an_expiry_and_an_outage() {
    let allowing = builder_with(&[tokens(100)]).on_outage(cycles_runtime::OnOutage::Allow);
    let kit = TestKit::from_builder(quick(allowing).outage_limit(Amount::tokens(50))).unwrap();
    kit.script(Operation::Commit, Fault::lose_request());
    let (_, retried) = receipt(kit.scope(spend(5, 1))).await;
    assert!(!retried[0].settled);
    kit.client().flush(None).await;

    let guard = kit.client().reserve(Amount::tokens(5)).await.unwrap();
    let call = guard.call().clone();
    kit.advance(secs(600));
    let ((), expired) = receipt(async { guard.commit(2).await }).await;
    let ((), late) = receipt(async { call.add_spend(5) }).await;

    kit.intercept(|_| Some(Fault::lose_request()));
    let (_, in_outage) = receipt(kit.scope(spend(5, 4))).await;
    kit.intercept(|_| None);
    kit.client().flush(None).await;
    let lines = [retried, expired, late, in_outage].concat();
    assert_eq!(amounts(&lines), [1, 2, 3, 4]);
    assert_eq!(lines.into_iter().map(|line| line.id).collect::<Vec<_>>(), feed_ids(&kit).await);
}

#[tokio::test]
async fn with_a_server_an_event_has_the_servers_id() {
    let served = Served::new(100);
    let guard = served.client().reserve(Amount::tokens(5)).await.unwrap();
    served.kit.script(Operation::Commit, cycles_tests::error_reply(410, "RESERVATION_EXPIRED"));
    let applied = r#"{"status":"APPLIED","event_id":"the-servers-own"}"#;
    served.kit.script(Operation::Event, Fault::reply(201, &[], applied));
    let ((), lines) = receipt(async { guard.commit(2).await }).await;
    assert_eq!((&*lines[0].id, lines[0].settled), ("the-servers-own", true));
}

#[tokio::test]
async fn a_streams_receipt_comes_when_it_ends_or_is_dropped() {
    let kit = TestKit::unlimited();
    let (items, lines) = receipt_stream(kit.scope(talk()).await.unwrap());
    let (mut items, mut lines) = (Box::pin(items), lines.boxed());
    items.next().await;
    assert!((&mut lines).now_or_never().is_none());
    while items.next().await.is_some() {}
    assert_eq!(amounts(&lines.await), [1, 1, 20]);

    let (items, lines) = receipt_stream(kit.scope(talk()).await.unwrap());
    Box::pin(items).next().await;
    assert_eq!(amounts(&lines.await), [1, 10]);

    let (never_polled, lines) = receipt_stream(kit.scope(talk()).await.unwrap());
    drop(never_polled);
    assert_eq!(amounts(&lines.await), [9]);
}
