//! Plain functions whose work is in the future that they return.

use std::cell::Cell;
use std::future::{Future, IntoFuture, Ready, pending, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Budget, Error, Metrics, RunLimits, current, cycles, usd};
use futures_util::future::{BoxFuture, LocalBoxFuture, join};
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::{charging, sendable};

type Outcome<T = u8> = Result<T, Error>;
type Later<T = Outcome> = Pin<Box<dyn Future<Output = T> + Send>>;

#[derive(Clone, Copy, Debug)]
enum Ending {
    Success,
    Error,
    Panic,
    Hang,
    ErrorAfterSpending,
}

async fn work(ending: Ending) -> Outcome {
    tokio::task::yield_now().await;
    let call = current().expect("the work is inside its call");
    match ending {
        Ending::Success => return Ok(3),
        Ending::Panic => std::panic::resume_unwind(Box::new(())),
        Ending::Hang => pending().await,
        Ending::ErrorAfterSpending => call.add_spend(2),
        Ending::Error => {}
    }
    Err(Error::from_kind(cycles_runtime::ErrorKind::Unreachable))
}

trait Service {
    type Future: Future;

    fn call(&mut self, ending: Ending) -> Self::Future;
}

struct Deferring;
struct Blocking;

impl Service for Deferring {
    type Future = Later;

    #[cycles(estimate = 9, actual = |cost| *cost)]
    fn call(&mut self, ending: Ending) -> Self::Future {
        work(ending).boxed()
    }
}

impl Service for Blocking {
    type Future = Later;

    #[cycles(estimate = 9, actual = |cost| *cost, fallback = |error| Box::pin(ready(Err(error))))]
    fn call(&mut self, ending: Ending) -> Self::Future {
        Box::pin(work(ending))
    }
}

/// Calls a function of each shape, and awaits what it returns.
fn every_shape(ending: Ending) -> Vec<(&'static str, LocalBoxFuture<'static, Outcome>)> {
    macro_rules! shapes {
        ($($output:ty, |$work:ident| $body:expr, |$returned:ident| $future:expr;)*) => {vec![$({
            #[cycles(estimate = 9, actual = |cost| *cost, fallback = refused::Refused::new)]
            fn ask(ending: Ending) -> $output {
                let $work = work(ending);
                $body
            }
            (stringify!($output), async move { let $returned = ask(ending); $future.await }.boxed_local())
        }),*]};
    }
    mod refused {
        use super::{Error, Later, Outcome};

        pub(super) trait Refused {
            fn new(error: Error) -> Self;
        }
        impl<T> Refused for Outcome<T> {
            fn new(error: Error) -> Self {
                Err(error)
            }
        }
        impl<T> Refused for Option<T> {
            fn new(_: Error) -> Self {
                None
            }
        }
        impl Refused for Later {
            fn new(error: Error) -> Self {
                Box::pin(std::future::ready(Err(error)))
            }
        }
    }
    let ceiling = || Error::from_kind(cycles_runtime::ErrorKind::BudgetExceeded);
    let mut shapes = shapes! {
        impl Future<Output = Outcome> + Send, |it| it, |it| sendable(it);
        impl Future<Output = Outcome> + Unpin, |it| Box::pin(it), |it| it;
        impl IntoFuture<Output = Outcome>, |it| it, |it| it;
        Pin<Box<impl Future<Output = Outcome>>>, |it| Box::pin(it), |it| it;
        BoxFuture<'static, Outcome>, |it| it.boxed(), |it| it;
        LocalBoxFuture<'static, Outcome>, |it| Box::pin(it), |it| it;
        Pin<Box<dyn Future<Output = Outcome> + Send + Sync>>, |it| Box::pin(it), |it| it;
        Box<dyn Future<Output = Outcome> + Send + Unpin>, |it| Box::new(Box::pin(it)), |it| it;
        Pin<Box<dyn Future<Output = Outcome> + Unpin>>, |it| Box::pin(Box::pin(it)), |it| it;
        Later, |it| Box::pin(it), |it| it;
        Outcome<impl Future<Output = Outcome> + Send>, |it| Ok(it), |it| sendable(it?);
        Outcome<BoxFuture<'static, Outcome>>, |it| Ok(Box::pin(it)), |it| it?;
        Outcome<Later>, |it| Ok(Box::pin(it)), |it| it?;
        Option<impl Future<Output = Outcome>>, |it| Some(it), |it| it.ok_or_else(ceiling)?;
        Option<BoxFuture<'static, Outcome>>, |it| Some(Box::pin(it)), |it| it.ok_or_else(ceiling)?;
    };
    shapes.push(("Self::Future", Deferring.call(ending)));
    let blocking = async move { Blocking.call(ending).await };
    shapes.push(("Self::Future with a fallback", blocking.boxed_local()));
    shapes
}

#[tokio::test(start_paused = true)]
async fn every_shape_is_charged_as_an_async_fn_is() {
    for (ending, charges) in [
        (Ending::Success, &[3][..]),
        (Ending::Error, &[]),
        (Ending::Panic, &[]),
        (Ending::Hang, &[]),
        (Ending::ErrorAfterSpending, &[2]),
    ] {
        for (shape, call) in every_shape(ending) {
            let kit = TestKit::unlimited();
            let call = std::panic::AssertUnwindSafe(kit.scope(call)).catch_unwind();
            let ended = tokio::time::timeout(Duration::from_secs(1), call).await;
            assert!(
                matches!(
                    (ending, &ended),
                    (Ending::Success, Ok(Ok(Ok(3))))
                        | (Ending::Error | Ending::ErrorAfterSpending, Ok(Ok(Err(_))))
                        | (Ending::Panic, Ok(Err(_)))
                        | (Ending::Hang, Err(_))
                ),
                "{shape}, {ending:?}: {ended:?}"
            );
            kit.client().flush(None).await;
            let charged: Vec<u64> = kit.committed().iter().map(|it| it.amount.amount).collect();
            let settled = charged.len() + kit.released().len();
            assert_eq!((&charged[..], settled), (charges, 1), "{shape}, {ending:?}");
        }
    }
}

fn no_budget() -> TestKit {
    TestKit::new([Budget::new("tenant:test", usd!("$0"))])
}

#[tokio::test]
async fn no_shape_polls_a_future_that_was_refused() {
    for (shape, call) in every_shape(Ending::Panic) {
        assert!(no_budget().scope(call).await.is_err_and(|error| error.is_ceiling()), "{shape}");
    }
}

#[tokio::test]
async fn a_written_future_reserves_when_it_is_polled_and_its_body_runs_at_once() {
    #[cycles(estimate = calls.get() + 1)]
    fn ask(calls: &Cell<u8>) -> BoxFuture<'static, Outcome<()>> {
        calls.set(calls.get() + 1);
        Box::pin(async { Ok(()) })
    }
    let calls = Cell::new(0);
    charging(&[], async { drop(ask(&calls)) }).await;
    // It is made outside the scope whose client it then uses.
    let future = ask(&calls);
    assert_eq!(calls.get(), 2);
    charging(&[2], future).await.unwrap();
}

/// On this one thread, a call that blocked to wait would keep the other from ending.
#[tokio::test(start_paused = true)]
async fn a_written_future_waits_for_room_without_blocking_its_thread() {
    #[cycles(estimate = "$1", actual = 0, wait = "1s")]
    fn opaque() -> impl Future<Output = Outcome> {
        work(Ending::Success)
    }
    #[cycles(estimate = "$1", actual = 0, wait = "1s")]
    fn boxed() -> BoxFuture<'static, Outcome> {
        work(Ending::Success).boxed()
    }
    struct Waiting;
    impl Service for Waiting {
        type Future = Later;

        #[cycles(estimate = "$1", actual = 0, wait = "1s", fallback = |_| Ok(0))]
        fn call(&mut self, ending: Ending) -> Self::Future {
            Box::pin(work(ending))
        }
    }
    let kit = TestKit::new([Budget::new("tenant:test", usd!("$1"))]);
    let all = async {
        join(join(opaque(), opaque()), join(boxed(), Waiting.call(Ending::Success))).await
    };
    let ((a, b), (c, d)) = kit.scope(all).await;
    assert_eq!([a, b, c, d].map(Result::unwrap), [3; 4]);
}

#[tokio::test]
async fn a_fallback_gives_the_output_or_a_future_of_it() {
    async fn cheaper(_: Error) -> u8 {
        ready(1).await
    }
    #[cycles(estimate = 1, fallback = cheaper)]
    fn by_path() -> impl Future<Output = u8> {
        ready(0)
    }
    #[cycles(estimate = 1, fallback = |error| cheaper(error).await + *more)]
    fn awaiting(more: &u8) -> impl Future<Output = u8> + '_ {
        async move { *more }
    }
    #[cycles(estimate = 1, fallback = |_| Box::pin(async { 3 }))]
    fn boxing() -> BoxFuture<'static, u8> {
        Box::pin(ready(0))
    }
    #[cycles(estimate = 1, fallback = { let length = text.len(); move |_| Ok(Box::new(length)) })]
    fn copying(text: &str) -> BoxFuture<'static, Outcome<Box<dyn ToString>>> {
        Box::pin(async { Ok(Box::new(0) as Box<dyn ToString>) })
    }
    let kit = no_budget();
    assert_eq!([kit.scope(by_path()).await, kit.scope(awaiting(&1)).await], [1, 2]);
    assert_eq!(kit.scope(boxing()).await, 3);
    assert_eq!(kit.scope(copying("four")).await.unwrap().to_string(), "4");
}

#[tokio::test]
async fn an_alias_of_a_boxed_future_carries_a_refusal() {
    #[cycles(estimate = 1)]
    fn ask() -> Later {
        Box::pin(work(Ending::Panic))
    }
    assert!(no_budget().scope(async { ask().await }).await.unwrap_err().is_ceiling());
}

#[tokio::test]
async fn an_actual_of_borrowed_arguments_is_read_at_once_and_charged_only_on_success() {
    #[cycles(estimate = 9, actual = prompt.len(), metrics = |_| Metrics::new().model_version(prompt))]
    fn ask(prompt: &str, ending: Ending) -> Outcome<BoxFuture<'static, Outcome>> {
        Ok(work(ending).boxed())
    }
    #[cycles(estimate = 9, actual = |cost| *cost * rate)]
    fn rated(rate: u8) -> Outcome<impl Future<Output = Outcome>> {
        Ok(work(Ending::Success))
    }
    #[cycles(estimate = 9, actual = { let copy = Rc::clone(used); move |()| copy.get() })]
    fn counting(used: &Rc<Cell<u8>>) -> Outcome<impl Future<Output = ()>> {
        let used = Rc::clone(used);
        Ok(async move { used.set(5) })
    }
    charging(&[5], async { counting(&Rc::default()).unwrap().await }).await;
    let asked = |ending| async move { ask("four", ending)?.await };
    charging(&[4], asked(Ending::Success)).await.unwrap();
    charging(&[], asked(Ending::Error)).await.unwrap_err();
    charging(&[6], async { rated(2)?.await }).await.unwrap();
}

#[tokio::test]
async fn an_error_or_none_in_place_of_the_future_is_charged_nothing() {
    #[cycles(estimate = 9)]
    fn parsed(text: &str) -> anyhow::Result<impl Future<Output = u8>> {
        Ok(ready(text.parse()?))
    }
    #[cycles(estimate = 9, fallback = |_| None)]
    fn found(number: Option<u8>) -> Option<impl Future<Output = u8>> {
        number.map(ready)
    }
    assert!(charging(&[], async { parsed("x").is_err() && found(None).is_none() }).await);
}

#[tokio::test]
async fn a_future_stays_send_with_an_output_that_is_not() {
    #[cycles(estimate = 1)]
    fn opaque() -> impl Future<Output = Outcome<Rc<u8>>> + Send {
        async { Ok(Rc::new(1)) }
    }
    #[cycles(estimate = 2)]
    fn checked() -> Outcome<BoxFuture<'static, Result<u8, Box<dyn std::error::Error>>>> {
        Ok(Box::pin(async { Ok(2) }))
    }
    assert_eq!(*charging(&[1], opaque()).await.unwrap(), 1);
    assert_eq!(charging(&[2], async { checked().unwrap().await.unwrap() }).await, 2);
}

/// The bounds are those of a usual middleware: nothing says that the output is `Send` or `'static`.
#[tokio::test]
async fn a_generic_middleware_needs_no_more_bounds() {
    type Output<S> = <<S as Service>::Future as Future>::Output;
    struct Layered<S>(S);

    impl<S: Service<Future: Send + 'static>> Layered<S> {
        #[cycles(estimate = 4, fallback = |_| unreachable!())]
        fn written(&mut self, ending: Ending) -> BoxFuture<'static, Output<S>> {
            Box::pin(self.0.call(ending))
        }

        #[cycles(estimate = 7, fallback = |_| unreachable!())]
        fn in_futures_style(&mut self, ending: Ending) -> BoxFuture<'static, Output<S>> {
            let inner = self.0.call(ending);
            async move {
                tokio::task::yield_now().await;
                inner.await
            }
            .boxed()
        }

        // Its output may not outlive a box around this one.
        #[expect(deprecated)]
        #[cycles(estimate = 6, fallback = |_| unreachable!())]
        fn erased(&mut self, ending: Ending) -> Later<Output<S>> {
            self.0.call(ending).boxed()
        }
    }

    impl<S: Service<Future: Send + 'static>> Service for Layered<S> {
        type Future = Later<Output<S>>;

        #[cycles(estimate = 5, fallback = |_| unreachable!())]
        fn call(&mut self, ending: Ending) -> Self::Future {
            Box::pin(self.0.call(ending))
        }
    }
    let mut layered = Layered(Deferring);
    charging(&[3, 4], layered.written(Ending::Success)).await.unwrap();
    charging(&[3, 7], layered.in_futures_style(Ending::Success)).await.unwrap();
    charging(&[3, 5], async { layered.call(Ending::Success).await }).await.unwrap();
    charging(&[6, 3], async { layered.erased(Ending::Success).await }).await.unwrap();
}

#[tokio::test]
async fn a_future_may_give_a_stream_or_an_opaque_value() {
    #[cycles(estimate = 9, stream = |total| *total)]
    fn totals() -> impl Future<Output = Outcome<impl Stream<Item = u8>>> {
        async { Ok(stream::iter([1, 2])) }
    }
    #[cycles(estimate = 9, actual = |it| 2 * it.len())]
    fn numbers() -> impl Future<Output = Outcome<impl ExactSizeIterator>> {
        async { Ok(0..4) }
    }
    #[cycles(estimate = 1)]
    fn local() -> impl Future<Output = Outcome<impl Fn() -> u8>> {
        let shared = Rc::new(1);
        ready(Ok(move || *shared))
    }
    #[cycles(estimate = 1)]
    fn checked() -> Outcome<impl Future<Output = impl Fn() -> u8>> {
        let shared = Rc::new(2);
        Ok(ready(move || *shared))
    }
    assert_eq!(charging(&[1], local()).await.unwrap()(), 1);
    let closure = charging(&[1], async { checked().unwrap().await }).await;
    assert_eq!(closure(), 2);
    assert_eq!(charging(&[2], async { totals().await.unwrap().count().await }).await, 2);
    assert_eq!(charging(&[8], numbers()).await.unwrap().count(), 4);
}

#[tokio::test]
async fn a_future_that_cannot_be_wrapped_has_a_warning_and_is_charged_when_it_is_returned() {
    #[expect(deprecated)]
    #[cycles(estimate = 1, actual = |_| 5)]
    fn concrete() -> Outcome<Ready<u8>> {
        Ok(ready(1))
    }
    #[expect(deprecated)]
    #[cycles(estimate = 2, fallback = |_| unreachable!())]
    fn cloned() -> impl Future<Output = u8> + Clone {
        ready(2)
    }
    #[expect(deprecated)]
    #[cycles(estimate = 3)]
    fn pair() -> Outcome<(u8, impl Future<Output = u8>)> {
        Ok((0, ready(3)))
    }
    #[expect(deprecated)]
    #[cycles(estimate = 4, fallback = |_| None)]
    fn aliased() -> Option<Later<u8>> {
        Some(Box::pin(ready(4)))
    }
    assert_eq!(charging(&[4], async { aliased() }).await.unwrap().await, 4);
    let all = async { (concrete().unwrap(), cloned(), pair().unwrap().1) };
    let (a, b, c) = charging(&[5, 2, 3], all).await;
    assert_eq!([a.await, b.await, c.await], [1, 2, 3]);
}

#[tokio::test]
async fn a_future_that_has_its_hold_is_still_bound_by_the_run_that_polls_it() {
    #[cycles(estimate = 1)]
    async fn step() -> Outcome<()> {
        Ok(())
    }
    #[cycles(estimate = 1)]
    fn plan() -> Outcome<impl Future<Output = u8>> {
        Ok(async {
            let mut steps = 0;
            while steps < 9 && step().await.is_ok() {
                steps += 1;
            }
            steps
        })
    }
    let (maker, poller) = (TestKit::unlimited(), TestKit::unlimited());
    let future = maker.scope_blocking(plan).unwrap();
    assert_eq!(poller.client().run(RunLimits::new().max_steps(3), future).await, 3);
    assert_eq!((maker.committed().len(), poller.committed().len()), (1, 3));
}

#[tokio::test]
async fn a_fallback_may_give_the_same_future_as_the_body() {
    #[cycles(estimate = 1, fallback = |_| Ok(ready(0)))]
    fn checked() -> Outcome<impl Future<Output = u8>> {
        Ok(ready(1))
    }
    #[cycles(estimate = 1, fallback = |_| Some(ready(number + 1)))]
    fn found(number: u8) -> Option<impl Future<Output = u8>> {
        Some(ready(number))
    }
    let both = || async { [checked().unwrap().await, found(2).unwrap().await] };
    assert_eq!(no_budget().scope(both()).await, [0, 3]);
    assert_eq!(charging(&[1, 1], both()).await, [1, 2]);
}

#[tokio::test]
async fn a_generic_box_may_follow_an_error_or_an_early_return() {
    macro_rules! leave_if {
        ($condition:expr) => {
            if $condition {
                return Box::pin(async { Ok(T::from(1)) });
            }
        };
    }
    #[cycles(estimate = 1)]
    fn early<T: From<u8> + 'static>(leaves: bool) -> BoxFuture<'static, Outcome<T>> {
        leave_if!(leaves);
        Box::pin(async { Ok(T::from(2)) })
    }
    #[cycles(estimate = 2)]
    fn parsed<T: From<u8> + Send>(text: &str) -> anyhow::Result<BoxFuture<'static, T>> {
        let number: u8 = text.parse()?;
        Ok(Box::pin(async move { T::from(number) }))
    }
    #[cycles(estimate = 9, actual = |cost| *cost + more)]
    fn aliased(more: u8) -> Outcome<Later> {
        Ok(Box::pin(work(Ending::Success)))
    }
    assert_eq!(charging(&[1], early::<u8>(true)).await.unwrap(), 1);
    assert_eq!(charging(&[2], async { parsed::<u8>("7").unwrap().await }).await, 7);
    charging(&[4], async { aliased(1)?.await }).await.unwrap();
}
