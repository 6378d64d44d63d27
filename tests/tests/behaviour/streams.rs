//! A stream's call lasts until its last item.

use std::panic::AssertUnwindSafe;

use cycles_runtime::testing::Operation::{Commit, Extend, Release, Reserve};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Error, current, cycles};
use cycles_tests::{Inspect, on_both_authorities, secs, tokens};
use futures_util::{FutureExt, Stream, StreamExt, stream};

type Item = Result<Option<i64>, &'static str>;

#[cycles(estimate = 50, unit = "tokens", stream = |total| { assert_ne!(*total, Some(13)); *total })]
async fn totals(items: Vec<Item>) -> Result<impl Stream<Item = Item>, Error> {
    Ok(stream::iter(items))
}

#[tokio::test]
async fn a_finished_stream_commits_its_last_total_and_leaves_items_untouched() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        let items =
            vec![Ok(Some(4)), Err("glitch"), Ok(Some(9)), Ok(Some(13)), Ok(Some(-1)), Ok(None)];
        let mut stream = client.scope(totals(items.clone())).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (0, 50));
        assert_eq!(stream.by_ref().collect::<Vec<_>>().await, items);
        assert_eq!(kit.spent_and_held().await, (9, 0));
        assert_eq!(stream.next().await, None);
        drop(stream);
        assert_eq!(kit.reported(), ["ValueIgnored", "Committed"]);
    })
    .await;
}

#[tokio::test]
async fn dropped_stream_commits_last_total() {
    #[cycles(estimate = 50, unit = "tokens", on_cancel = "estimate", stream = |total| *total)]
    async fn at_least(items: [u8; 2]) -> Result<impl Stream<Item = u8>, Error> {
        Ok(stream::iter(items))
    }
    let kit = TestKit::unlimited();
    for polls in 0..3 {
        kit.scope(totals(vec![Ok(Some(4)), Ok(Some(9))])).await.unwrap().take(polls).count().await;
    }
    for polls in 1..4 {
        kit.scope(at_least([4, 60 - polls * 10])).await.unwrap().take(polls.into()).count().await;
    }
    kit.scope(at_least([4, 70])).await.unwrap().take(2).count().await;
    assert_eq!(kit.charges(), [50, 4, 9, 50, 50, 30, 70]);
    assert_eq!(kit.committed()[0].metadata["actual_source"], "estimate");
}

#[tokio::test]
async fn a_bare_stream_records_its_usage_after_the_last_item() {
    #[cycles(estimate = 50, unit = "tokens", stream)]
    async fn late() -> Result<impl Stream<Item = u8>, Error> {
        let usage = stream::once(async { current().unwrap().set_spend(21) })
            .filter_map(|()| async { None });
        Ok(stream::iter([1, 2]).chain(usage))
    }
    let kit = TestKit::unlimited();
    let stream = kit.scope(late()).await.unwrap();
    assert_eq!(tokio::spawn(stream.count()).await.unwrap(), 2);
    assert_eq!(kit.charges(), [21]);
}

#[tokio::test]
async fn a_stream_that_never_opens_is_released_and_one_that_panics_is_charged() {
    #[cycles(estimate = 50, unit = "tokens", on_error = "recorded", stream = |total| *total)]
    async fn open(works: bool) -> anyhow::Result<impl Stream<Item = u8>> {
        anyhow::ensure!(works, "no stream");
        Ok(stream::iter([3, 0]).inspect(|total| assert_ne!(*total, 0)))
    }
    let kit = TestKit::unlimited();
    assert!(kit.scope(open(false)).await.is_err());
    let stream = kit.scope(open(true)).await.unwrap();
    assert!(AssertUnwindSafe(stream.count()).catch_unwind().await.is_err());
    assert_eq!(
        (kit.operations(), kit.charges()),
        (vec![Reserve, Release, Reserve, Commit], vec![3])
    );
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_stream_keeps_its_lease() {
    let kit = TestKit::new([tokens(100)]);
    let stream = kit.scope(totals(vec![Ok(Some(4))])).await.unwrap();
    tokio::time::sleep(secs(200)).await;
    stream.count().await;
    assert_eq!(kit.operations(), [Reserve, Extend, Extend, Extend, Commit]);
}

#[tokio::test]
async fn a_total_may_be_borrowed_from_its_item_or_added_up_by_the_closure() {
    #[cycles(estimate = 50, stream = |(_, total): &(char, Option<u8>)| -> Option<&u8> { total.as_ref() })]
    async fn borrowed() -> Result<impl Stream<Item = (char, Option<u8>)>, Error> {
        Ok(stream::iter([('a', Some(4)), ('b', None)]))
    }
    #[cycles(estimate = 50, stream = { let mut total = base; move |part| { total += part; total } })]
    async fn added(base: u8) -> Result<impl Stream<Item = u8>, Error> {
        Ok(stream::iter([2, 3]))
    }
    let kit = TestKit::unlimited();
    kit.scope(borrowed()).await.unwrap().count().await;
    kit.scope(added(10)).await.unwrap().count().await;
    assert_eq!(kit.charges(), [4, 15]);
}
