//! Run ceilings.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{
    Amount, Budget, Client, Error, ErrorKind, Metrics, Mode, RunLimits, cycles, inherit, run_left,
    usd,
};
use cycles_tests::{Inspect, on_both_authorities, secs, spend, tokens};
use tokio::time::sleep;

/// How many calls ran before one was refused, and the refusal.
pub(crate) async fn until_refused<T>(call: impl AsyncFn() -> Result<T, Error>) -> (usize, String) {
    for ran in 0..100 {
        if let Err(error) = call().await {
            assert_eq!(
                (error.kind(), error.is_ceiling()),
                (ErrorKind::RunCeiling, true),
                "{error}"
            );
            return (ran, error.to_string().replace("the run is at its ceiling, ", ""));
        }
    }
    panic!("nothing was refused");
}

#[cycles(estimate = "$0.30", actual = "$0.20", metrics = |()| Metrics::new().tokens_input(30).tokens_output(10))]
pub(crate) async fn priced() -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
async fn each_ceiling_refuses_the_next_call_with_its_key_limit_and_use() {
    on_both_authorities(
        &[tokens(1_000), Budget::new("tenant:test", usd!("$9"))],
        async |kit, client| {
            let limits = RunLimits::new();
            let steps = client.run(limits.max_steps(2), until_refused(|| spend(1, 1))).await;
            assert_eq!(steps, (2, "run.max_steps = 2 steps: 2 steps used, 1 step asked".into()));
            let amounts = client.run(limits.max_tokens(24), until_refused(|| spend(10, 7))).await;
            assert_eq!(
                amounts,
                (3, "run.max_tokens = 24 tokens: 21 tokens used, 10 tokens asked".into())
            );
            let metrics = client.run(limits.max_tokens(80), until_refused(priced)).await;
            assert_eq!(metrics, (2, "run.max_tokens = 80 tokens: 80 tokens used".into()));
            let cost = client.run(limits.max_cost(usd!("$0.69")), until_refused(priced)).await;
            assert_eq!(cost, (2, "run.max_cost = $0.69: $0.40 used, $0.30 asked".into()));
            assert_eq!(kit.reserved().len(), 9);
        },
    )
    .await;
}

#[cycles(estimate = 10, actual = 10, unit = "tokens")]
pub(crate) async fn slow() -> Result<(), Error> {
    sleep(secs(4)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_duration_refuses_the_next_call_and_never_kills_a_running_one() {
    let kit = TestKit::unlimited();
    let run = kit.client().run(RunLimits::new().max_duration(secs(10)), until_refused(slow));
    sleep(secs(100)).await;
    assert_eq!(run.await, (3, "run.max_duration = 10s: 12s used".into()));
    assert_eq!(kit.charges(), [10; 3]);
}

#[tokio::test(start_paused = true)]
async fn concurrent_and_inherited_calls_cannot_overshoot() {
    let kit = TestKit::unlimited();
    let calls = async {
        futures_util::future::try_join_all((0..20).map(|_| tokio::spawn(inherit(slow())))).await
    };
    let results = kit.client().run(RunLimits::new().max_tokens(35), calls).await.unwrap();
    assert_eq!(kit.charges(), [10; 3]);
    assert!(
        results[19].as_ref().unwrap_err().to_string().contains("30 tokens held by running calls")
    );
}

#[tokio::test]
async fn an_inner_run_cannot_exceed_its_outer_one_and_nested_calls_count() {
    #[cycles(estimate = 1, unit = "tokens")]
    async fn nesting() -> Result<u64, Error> {
        spend(1, 1).await
    }
    let kit = TestKit::unlimited();
    let inner = |steps| kit.client().run(RunLimits::new().max_steps(steps), until_refused(nesting));
    let both = async { (inner(2).await.0, inner(100).await.0) };
    assert_eq!(kit.client().run(RunLimits::new().max_steps(6), both).await, (1, 2));
}

#[tokio::test(start_paused = true)]
async fn what_is_left_is_the_least_of_the_enclosing_runs() {
    let (kit, outer) = (TestKit::new([tokens(50)]), RunLimits::new().max_steps(5).max_tokens(100));
    let inner = RunLimits::new().max_steps(9).max_duration(secs(10)).max_cost(usd!("$1"));
    let work = async {
        slow().await.unwrap();
        spend(41, 1).await.unwrap_err();
        kit.client().reserve(Amount::tokens(9)).await.unwrap().release().await;
        let _held = kit.client().reserve(Amount::tokens(5)).await.unwrap();
        run_left()
    };
    let left = kit.client().run(outer, kit.client().run(inner, work)).await;
    assert_eq!(
        (left.steps, left.tokens, left.cost, left.duration),
        (Some(2), Some(85), Some(usd!("$1")), Some(secs(6)))
    );
    assert_eq!(kit.scope(async { run_left() }).await, cycles_runtime::RunLeft::default());
}

#[tokio::test]
async fn the_clients_limits_are_each_runs_defaults_and_bound_calls_outside_any() {
    let builder = Client::builder()
        .tenant("test")
        .budget(tokens(1_000))
        .run_limits(RunLimits::new().max_steps(3));
    let kit = TestKit::from_builder(builder).unwrap();
    let calls = || until_refused(|| spend(1, 1));
    assert_eq!(kit.client().run(RunLimits::new(), calls()).await.0, 3);
    assert_eq!(kit.client().run(RunLimits::new().max_steps(5), calls()).await.0, 5);
    assert_eq!(kit.scope(async { run_left().steps }).await, Some(3));
    assert_eq!((kit.scope(calls()).await.0, kit.scope(calls()).await.0), (3, 0));
}

#[tokio::test]
async fn a_call_that_a_ceiling_cannot_count_is_named_once() {
    let kit = TestKit::unlimited();
    let calls = async {
        for _ in 0..3 {
            kit.client()
                .reserve(Amount::credits(1))
                .action_name("search")
                .await
                .unwrap()
                .commit(1)
                .await;
            priced().await.unwrap();
        }
    };
    kit.client().run(RunLimits::new().max_tokens(900).max_cost(usd!("$5")), calls).await;
    let notices: Vec<String> = kit
        .occurrences()
        .iter()
        .map(ToString::to_string)
        .filter(|n| n.starts_with("run."))
        .collect();
    assert_eq!(
        notices,
        [
            "run.max_tokens cannot count `search`, which is in CREDITS and reports no token metrics",
            "run.max_cost cannot count `search`, which is in CREDITS",
        ]
    );
}

#[tokio::test]
async fn shadow_mode_reports_a_ceiling_and_one_shadow_call_uses_none_of_it() {
    let limits = RunLimits::new().max_steps(1);
    let kit = TestKit::from_builder(
        Client::builder().tenant("test").budget(tokens(9)).mode(Mode::Shadow),
    )
    .unwrap();
    kit.client().run(limits, async { spend(1, 1).await.and(spend(1, 1).await) }).await.unwrap();
    assert_eq!(kit.reported(), ["ShadowAllowed", "ShadowDenied"]);

    let kit = TestKit::unlimited();
    let calls = async {
        kit.client().reserve(Amount::tokens(1)).shadow().await.unwrap().commit(1).await;
        until_refused(|| spend(1, 1)).await.0
    };
    assert_eq!(kit.client().run(limits, calls).await, 1);
}

#[tokio::test]
async fn neither_inherit_nor_a_guards_scope_escapes_a_run() {
    let kit = TestKit::unlimited();
    let (client, steps) = (kit.client(), |most| RunLimits::new().max_steps(most));
    let calls = || async {
        (run_left().steps, spend(1, 1).await.and(spend(1, 1).await).and(spend(1, 1).await).is_ok())
    };
    let guard = client.reserve(Amount::tokens(1)).await.unwrap();
    assert_eq!(client.run(steps(2), guard.scope(calls())).await, (Some(2), false));

    let spawned =
        async |most| tokio::spawn(client.run(steps(most), inherit(calls()))).await.unwrap();
    let both = async { (spawned(2).await, spawned(9).await) };
    assert_eq!(client.run(steps(4), both).await, ((Some(2), false), (Some(2), false)));
    let in_place = async { client.run(steps(9), inherit(calls())).await };
    assert_eq!(client.run(steps(3), in_place).await, (Some(3), true));
}
