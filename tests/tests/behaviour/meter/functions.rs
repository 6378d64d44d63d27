//! Who pays for a request, and how a function learns that one was refused.

use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::{self, Poll};

use cycles_runtime::meter::Meter;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Error, ErrorKind, Mode, RunLimits, cycles};
use cycles_tests::provider::http_client;
use cycles_tests::{Inspect, tokens};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use reqwest::{Request, Response};
use tower::{BoxError, Layer, Service, ServiceExt};

use super::{COST, HOLD, Wire, kit, priced, question, refusal};

/// A library's loop, which keeps only the text of an error.
async fn turns(wire: &Wire, count: usize) -> anyhow::Result<usize> {
    for _ in 0..count {
        wire.ask().await.map_err(|error| anyhow::anyhow!("HttpError: {error}"))?;
    }
    Ok(count)
}

#[cycles(metered, agent = user, dimensions = { "plan": "free" }, action_tags = ["chat"], metadata = { "count": count })]
async fn answer(wire: &Wire, user: &str, count: usize) -> anyhow::Result<usize> {
    turns(wire, count).await
}

#[tokio::test]
async fn each_request_is_a_call_of_its_own_with_the_functions_labels() {
    let (kit, wire) = (kit(10_000), Wire::new(Meter::new()));
    kit.scope(answer(&wire, "ada", 0)).await.unwrap();
    assert!(kit.requests().is_empty(), "the function holds nothing itself");

    kit.scope(answer(&wire, "ada", 2)).await.unwrap();
    assert_eq!((kit.charges(), kit.reserved()[0].amount.amount), (vec![COST; 2], HOLD));
    let charge = &kit.committed()[1];
    assert_eq!(charge.subject.agent.as_deref(), Some("ada"));
    assert_eq!(charge.subject.dimensions["plan"], "free");
    assert_eq!((&*charge.action.kind, &*charge.action.name), ("llm.completion", "m"));
    assert_eq!((&*charge.action.tags[0], &charge.metadata["count"]), ("chat", &2.into()));
    let metrics = charge.metrics.as_ref().unwrap();
    assert_eq!((metrics.tokens_input, metrics.tokens_output), (Some(30), Some(7)));
    assert!(!format!("{:?}{:?}", kit.requests(), kit.occurrences()).contains("secret"));
}

#[tokio::test]
async fn a_ceiling_reaches_the_caller_whole_through_a_library_that_flattens_errors() {
    let (kit, wire) = (kit(HOLD + 2 * COST), Wire::new(Meter::new()));
    let error = kit.scope(answer(&wire, "ada", 10)).await.unwrap_err();
    assert!(error.downcast_ref().is_some_and(Error::is_ceiling), "{error}");
    assert_eq!((wire.received().len(), kit.spent_and_held().await), (3, (3 * COST, 0)));

    let flattened = kit.scope(turns(&wire, 1)).await.unwrap_err();
    assert!(refusal(&flattened.into()).is_ceiling());
    assert!(cycles_runtime::meter::refusal(&std::fmt::Error).is_none());
}

#[tokio::test]
async fn a_fallback_applies_to_a_refusal_and_to_no_other_error() {
    #[cycles(metered, fallback = |error| Ok(format!("{name}: {:?}", error.kind())))]
    async fn greet(wire: &Wire, name: String, recovers: bool) -> Result<String, String> {
        let refused = wire.ask().await.is_err();
        if refused && recovers { Ok("cached".into()) } else { Err(format!("no {name}")) }
    }
    #[cycles(metered, fallback = |_| 0)]
    async fn length(wire: &Wire) -> usize {
        wire.ask().await.map_or(1, |text| text.len())
    }
    let (kit, wire) = (kit(HOLD), Wire::new(Meter::new()));
    assert_eq!(kit.scope(greet(&wire, "ada".into(), false)).await, Err("no ada".into()));
    assert_eq!(kit.scope(greet(&wire, "ada".into(), false)).await.unwrap(), "ada: BudgetExceeded");
    assert_eq!(kit.scope(greet(&wire, "ada".into(), true)).await.unwrap(), "cached");
    assert_eq!(kit.scope(length(&wire)).await, 0);
}

#[tokio::test]
async fn an_inner_function_keeps_the_levels_that_it_does_not_set() {
    #[cycles(metered, app = "support", agent = "outer", unit = "tokens", action_name = "triage")]
    async fn outer(wire: &Wire) -> anyhow::Result<usize> {
        turns(wire, 1).await?;
        answer(wire, "inner", 1).await
    }
    let kit = TestKit::from_builder(priced(10_000).budget(tokens(10_000))).unwrap();
    kit.scope(outer(&Wire::new(Meter::new()))).await.unwrap();
    let [first, second] = &kit.committed()[..] else { panic!("{:?}", kit.committed()) };
    assert_eq!((first.amount, &*first.action.name), (Amount::tokens(37), "triage"));
    assert_eq!(second.amount.amount, COST);
    assert_eq!(second.subject.app.as_deref(), Some("support"));
    assert_eq!(second.subject.agent.as_deref(), Some("inner"));
}

#[tokio::test]
async fn inside_a_call_with_an_estimate_a_request_is_its_recorded_spend() {
    #[cycles(estimate = 5_000)]
    async fn estimated(wire: &Wire, fails: bool) -> anyhow::Result<()> {
        turns(wire, 3).await?;
        anyhow::ensure!(!fails, "after it was paid for");
        Ok(())
    }
    let (kit, wire) = (kit(10_000), Wire::new(Meter::new()));
    kit.scope(estimated(&wire, false)).await.unwrap();
    kit.scope(estimated(&wire, true)).await.unwrap_err();
    assert_eq!((kit.reserved().len(), kit.charges()), (2, vec![3 * COST; 2]));
    assert_eq!(kit.committed()[0].metrics.as_ref().unwrap().tokens_input, Some(90));
}

#[tokio::test]
async fn a_run_counts_each_request_as_a_step() {
    let (kit, wire) = (kit(100_000), Wire::new(Meter::new()));
    let run = kit.client().run(RunLimits::new().max_steps(3), answer(&wire, "ada", 10));
    let error: Error = run.await.unwrap_err().downcast().unwrap();
    assert_eq!((error.kind(), wire.received().len()), (ErrorKind::RunCeiling, 3));
}

#[tokio::test]
async fn in_shadow_mode_every_request_is_sent_unchanged() {
    let kit = TestKit::from_builder(priced(1).mode(Mode::Shadow)).unwrap();
    let wire = Wire::new(Meter::new().hard_limit());
    kit.scope(answer(&wire, "ada", 2)).await.unwrap();
    assert_eq!((wire.last(), kit.spent_and_held().await), (question(), (0, 0)));
    let row = &kit.client().spend().shadow().await.unwrap().rows[0];
    assert_eq!((row.amount, row.calls_denied), (2 * COST, 2));
}

fn lazily(wire: Wire) -> impl Stream<Item = Result<String, BoxError>> + Send {
    stream::repeat(wire).then(|wire| async move { wire.ask().await })
}

#[tokio::test]
async fn a_returned_stream_keeps_its_payer_and_run_wherever_it_is_polled() {
    type Item = Result<String, BoxError>;
    type Alias = Pin<Box<dyn Stream<Item = Item> + Send>>;

    #[cycles(metered, agent = "ada")]
    async fn opaque(wire: Wire) -> impl Stream<Item = Item> {
        lazily(wire)
    }
    #[cycles(metered, agent = "ada")]
    async fn fallible(wire: Wire) -> Result<impl Stream<Item = Item>, Error> {
        Ok(lazily(wire))
    }
    #[cycles(metered, agent = "ada")]
    async fn boxed(wire: Wire) -> Result<BoxStream<'static, Item>, Error> {
        Ok(lazily(wire).boxed())
    }
    #[cycles(metered, agent = "ada")]
    async fn aliased(wire: Wire) -> Result<Alias, Error> {
        Ok(lazily(wire).boxed())
    }
    for shape in 0..4 {
        let (kit, wire) = (kit(100_000), Wire::new(Meter::new()));
        let made = kit.client().run(RunLimits::new().max_steps(2), async {
            match shape {
                0 => opaque(wire).await.boxed(),
                1 => fallible(wire).await.unwrap().boxed(),
                2 => boxed(wire).await.unwrap(),
                _ => aliased(wire).await.unwrap(),
            }
        });
        let items: Vec<_> = tokio::spawn(made.await.take(3).collect()).await.unwrap();
        assert_eq!(refusal(items[2].as_ref().unwrap_err()).kind(), ErrorKind::RunCeiling);
        assert_eq!(kit.charges(), [COST; 2]);
        assert_eq!(kit.committed()[1].subject.agent.as_deref(), Some("ada"));
    }
}

#[tokio::test]
async fn a_bound_meter_charges_its_caller_from_any_task() {
    #[cycles(metered, agent = "ada")]
    async fn spawning() -> anyhow::Result<usize> {
        let wire = Wire::new(Meter::new().bind());
        tokio::spawn(async move { turns(&wire, 2).await }).await?
    }
    let kit = kit(HOLD);
    assert!(kit.scope(spawning()).await.unwrap_err().downcast_ref().is_some_and(Error::is_ceiling));
    assert_eq!(kit.committed()[0].subject.agent.as_deref(), Some("ada"));
}

#[test]
fn a_plain_function_pays_for_the_requests_that_it_blocks_on() {
    #[cycles(metered, agent = user)]
    fn plain(wire: &Wire, user: &str) -> anyhow::Result<usize> {
        tokio::runtime::Builder::new_current_thread().build()?.block_on(turns(wire, 9))
    }
    let (kit, wire) = (kit(HOLD + COST), Wire::new(Meter::new()));
    let error = kit.scope_blocking(|| plain(&wire, "ada")).unwrap_err();
    assert!(error.downcast_ref().is_some_and(Error::is_ceiling), "{error}");
    assert_eq!(kit.charges(), [COST; 2]);
    assert_eq!(kit.committed()[1].subject.agent.as_deref(), Some("ada"));
}

#[tokio::test]
async fn a_request_that_outlives_its_call_is_held_by_itself() {
    #[expect(deprecated, reason = "the future is meant to run after the call")]
    #[cycles(estimate = 1, actual = 0, agent = "ada")]
    async fn leaves_work(wire: Wire) -> Result<impl Future<Output = bool>, Error> {
        Ok(cycles_runtime::inherit(async move { turns(&wire, 9).await.is_ok() }))
    }
    let kit = kit(HOLD + COST);
    assert!(!kit.scope(leaves_work(Wire::new(Meter::new()))).await.unwrap().await);
    assert_eq!(kit.charges(), [0, COST, COST]);
    assert_eq!(kit.committed()[2].subject.agent.as_deref(), Some("ada"));
}

#[tokio::test]
async fn a_refusal_is_found_whole_in_the_middlewares_error() {
    let http = reqwest_middleware::ClientBuilder::new(http_client()).with(Meter::new()).build();
    let request = http.post("http://127.0.0.1:1/v1/chat/completions").body(question().to_string());
    let error = refusal(&kit(0).scope(request.send()).await.unwrap_err().into());
    assert!(error.is_ceiling() && !error.details().is_empty(), "{error:?}");
}

#[tokio::test]
async fn the_layer_is_ready_only_when_its_service_is() {
    #[derive(Clone)]
    struct Closed;

    impl Service<Request> for Closed {
        type Response = Response;
        type Error = &'static str;
        type Future = Pending<Result<Response, &'static str>>;

        fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("closed"))
        }

        fn call(&mut self, _: Request) -> Self::Future {
            pending()
        }
    }
    let error = Meter::new().layer(Closed).ready_oneshot().await.err().unwrap();
    assert_eq!(error.to_string(), "closed");
}

#[tokio::test]
async fn a_blanket_trait_answers_none_of_the_generated_calls() {
    mod beside {
        use super::{BoxError, Error, Stream, Wire, cycles, lazily};

        crate::shapes::blanket_trait!();

        #[cycles(metered, agent = "ada")]
        pub(super) async fn replies(
            wire: Wire,
        ) -> Result<impl Stream<Item = Result<String, BoxError>>, Error> {
            Ok(lazily(wire))
        }

        #[cycles(metered, fallback = |_| 0)]
        pub(super) async fn length(wire: &Wire) -> usize {
            wire.ask().await.map_or(1, |text| text.len())
        }
    }
    let (kit, wire) = (kit(HOLD), Wire::new(Meter::new()));
    let replies = kit.scope(beside::replies(wire.clone())).await.unwrap();
    assert_eq!(replies.take(1).count().await, 1);
    assert_eq!((kit.scope(beside::length(&wire)).await, kit.charges()), (0, vec![COST]));
}
