//! A stream's call lasts until its last item.

use std::panic::AssertUnwindSafe;

use cycles_runtime::testing::Operation::{Commit, Extend, Release, Reserve};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Error, ErrorKind, RunLimits, Subject, current, cycles, inherit_stream};
use cycles_tests::{Inspect, on_both_authorities, secs, spend, tokens};
use futures_util::future::lazy;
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

#[tokio::test]
async fn a_stream_of_nothing_but_errors_is_charged_as_an_error() {
    #[cycles(estimate = 50, unit = "tokens", stream)]
    async fn bare(items: Vec<Item>) -> Result<impl Stream<Item = Item>, Error> {
        Ok(stream::iter(items))
    }
    #[cycles(estimate = 40, unit = "tokens", stream, on_error = "estimate")]
    async fn strict(items: Vec<Item>) -> Result<impl Stream<Item = Item>, Error> {
        Ok(stream::iter(items))
    }
    let (kit, refused) = (TestKit::unlimited(), Err("refused"));
    kit.scope(totals(vec![refused, refused])).await.unwrap().count().await;
    kit.scope(totals(vec![refused, Ok(None)])).await.unwrap().take(1).count().await;
    kit.scope(bare(vec![refused])).await.unwrap().count().await;
    let reasons: Vec<_> = kit.sent(Release).iter().map(|it| it.body["reason"].clone()).collect();
    assert_eq!((reasons, kit.charges()), (vec!["error".into(); 3], vec![]));

    kit.scope(strict(vec![refused])).await.unwrap().count().await;
    kit.scope(totals(vec![Ok(None), refused])).await.unwrap().count().await;
    kit.scope(bare(vec![refused, Ok(None)])).await.unwrap().count().await;
    assert_eq!(kit.charges(), [40, 50, 50]);
}

#[tokio::test]
async fn a_total_that_falls_is_reported_once_and_a_fall_to_zero_is_ignored() {
    let kit = TestKit::unlimited();
    for all in [[0, 0, 0], [900, 16, 16], [0, 900, 0]] {
        kit.scope(totals(all.map(|total| Ok(Some(total))).into())).await.unwrap().count().await;
    }
    assert_eq!(kit.charges(), [0, 16, 900]);
    assert_eq!(kit.reported(), ["Committed", "Notice", "Committed", "Committed"]);
    assert!(kit.news()[1].to_string().contains("`totals` fell from 900 to 16"));
}

#[tokio::test]
async fn a_lazy_stream_stays_in_its_run_and_with_its_client() {
    let kit = TestKit::unlimited();
    let ada = kit.client().with_subject(Subject::new().agent("ada"));
    let turns = || stream::iter(0..20).then(|_| spend(1, 1));
    let steps = |steps| RunLimits::new().max_steps(steps);
    let streams = [
        ada.run(steps(3), lazy(|_| inherit_stream(turns()))).await,
        kit.client().run(steps(4), lazy(|_| ada.scope_stream(turns()))).await,
        ada.run_stream(steps(5), turns()),
        kit.client().run(steps(6), lazy(|_| ada.run_stream(steps(9), turns()))).await,
    ];
    for (stream, allowed) in streams.into_iter().zip(3..) {
        assert_eq!(stream.size_hint(), (20, Some(20)));
        let results: Vec<_> = tokio::spawn(stream.collect()).await.unwrap();
        assert_eq!(results.iter().flatten().count(), allowed);
        assert_eq!(results[19].as_ref().unwrap_err().kind(), ErrorKind::RunCeiling);
    }
    assert!(kit.committed().iter().all(|entry| entry.subject.agent.as_deref() == Some("ada")));
}
