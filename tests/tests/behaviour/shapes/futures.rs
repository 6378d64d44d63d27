//! The shapes that only an `async fn` has.

use std::cell::Cell;
use std::future::Future;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::rc::Rc;

use async_trait::async_trait;
use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Error, cycles};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};

use super::{charging, sendable};

type Outcome<T> = Result<T, Error>;
type Later = Pin<Box<dyn Future<Output = u8> + Send>>;

struct Model {
    name: String,
    rate: u64,
}

fn model() -> Model {
    Model { name: "m".into(), rate: 3 }
}

fn base() -> u64 {
    100
}

#[tokio::test]
async fn axum_handlers_with_a_request_that_is_not_sync() {
    #[cycles(estimate = rate, action_name = request.uri().path(), fallback = |_| StatusCode::PAYMENT_REQUIRED)]
    async fn handle(
        State(rate): State<u32>,
        _: Option<Path<String>>,
        request: Request,
    ) -> StatusCode {
        axum::body::to_bytes(request.into_body(), 10)
            .await
            .map_or(StatusCode::BAD_REQUEST, |_| StatusCode::OK)
    }
    let _: axum::routing::MethodRouter<u32> = axum::routing::post(handle);
    let direct = handle(State(6), None, Request::default());
    assert_eq!(charging(&[6], sendable(direct)).await, StatusCode::OK);

    #[expect(clippy::items_after_statements, reason = "it belongs beside its use")]
    #[cycles(estimate = rate, fallback = |_| StatusCode::PAYMENT_REQUIRED)]
    async fn routed(State(rate): State<u32>, _request: Request) -> StatusCode {
        StatusCode::OK
    }
    assert_eq!(charging(&[7], routed.call(Request::default(), 7)).await.status(), StatusCode::OK);
}

#[async_trait]
trait Boxed: Send + Sync {
    async fn ask(&self, prompt: String, pair: (u64, u64), by: &str) -> anyhow::Result<String>;
    async fn notify(&mut self);
    async fn traced(&self) -> Result<u64, Error>;

    #[cycles(estimate = n)]
    async fn by_default(&self, n: u64) -> Result<Box<dyn std::fmt::Display + Send>, Error> {
        Ok(Box::new(n))
    }
}

#[async_trait]
impl Boxed for Model {
    #[cycles(estimate = self::base() + a + b, actual = |reply| reply.len() as u64 * self.rate, agent = by)]
    async fn ask(&self, prompt: String, (a, b): (u64, u64), by: &str) -> anyhow::Result<String> {
        Ok(prompt + &self.name)
    }

    #[cycles(estimate = self.rate, fallback = |_| ())]
    async fn notify(&mut self) {
        self.rate += 1;
    }

    #[cycles(estimate = self.rate)]
    #[tracing::instrument(skip(self))]
    async fn traced(&self) -> Result<u64, Error> {
        Ok(self.rate)
    }
}

#[tokio::test]
async fn async_trait_methods() {
    let mut it: Box<dyn Boxed> = Box::new(model());
    assert_eq!(charging(&[9], it.ask("hi".into(), (1, 2), "ada")).await.unwrap(), "him");
    charging(&[3], it.notify()).await;
    assert_eq!(charging(&[4], it.traced()).await.unwrap(), 4);
    assert_eq!(charging(&[7], it.by_default(7)).await.unwrap().to_string(), "7");
}

#[tokio::test]
async fn the_body_is_stored_on_the_heap() {
    #[cycles(estimate = 1)]
    async fn large() -> Result<u8, Error> {
        let buffer = [1; 4_000];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(&buffer)[9])
    }
    assert!(size_of_val(&large()) < 400, "{}", size_of_val(&large()));
    charging(&[1], large()).await.unwrap();
}

#[tokio::test]
async fn calls_nest_as_deep_as_without_the_attribute() {
    macro_rules! nested {
        ($innermost:ident) => {
            #[cycles(estimate = 1)]
            async fn $innermost() -> Outcome<u8> {
                Ok(1)
            }
        };
        ($outer:ident $inner:ident $($rest:ident)*) => {
            #[cycles(estimate = 1)]
            async fn $outer() -> Outcome<u8> {
                Ok($inner().await? + 1)
            }
            nested!($inner $($rest)*);
        };
    }
    nested!(
        a0 a1 a2 a3 a4 a5 a6 a7 b0 b1 b2 b3 b4 b5 b6 b7 c0 c1 c2 c3 c4 c5 c6 c7 d0 d1 d2 d3 d4 d5 d6 d7
    );
    assert_eq!(charging(&[1; 32], a0()).await.unwrap(), 32);
    assert_eq!(charging(&[1; 16], sendable(c0())).await.unwrap(), 16);
}

#[tokio::test]
async fn a_future_keeps_its_auto_traits_whatever_it_gives() {
    fn unchanged<F: Send + Sync + UnwindSafe + RefUnwindSafe>(future: F) -> F {
        future
    }
    async fn cheaper(_: Error) -> Cell<u8> {
        Cell::new(std::future::ready(0).await)
    }
    #[cycles(estimate = n, actual = Cell::get, fallback = cheaper)]
    async fn ask(n: u8) -> Cell<u8> {
        assert!(n > 0);
        Cell::new(n)
    }
    let kit = TestKit::unlimited();
    assert_eq!(kit.scope(unchanged(ask(2))).catch_unwind().await.unwrap().get(), 2);
    assert!(charging(&[], ask(0).catch_unwind()).await.is_err());
}

#[tokio::test]
async fn streams_opaque_boxed_and_borrowing() {
    super::blanket_trait!();

    #[cycles(estimate = 99, stream = |total| Some(*total * rate))]
    async fn opaque(rate: u32) -> Outcome<impl Stream<Item = Result<u32, Error>>> {
        Ok(stream::iter([Ok(1), Ok(2)]))
    }

    #[cycles(estimate = 99, stream = { let mut total = prompt.len(); move |word| { total += word.len(); total } })]
    async fn boxed(prompt: String) -> Outcome<BoxStream<'static, String>> {
        if prompt.is_empty() {
            return Ok(Box::pin(stream::empty()));
        }
        Ok(Box::pin(stream::iter([prompt, "!".to_owned()])))
    }

    #[cycles(estimate = 99, stream = |_| 5, fallback = |_| stream::empty().boxed())]
    async fn borrowing(text: &str) -> BoxStream<'_, char> {
        stream::iter(text.chars()).boxed()
    }
    let totals = async { sendable(sendable(opaque(10)).await?).try_collect::<Vec<_>>().await };
    assert_eq!(charging(&[20], totals).await.unwrap(), [1, 2]);
    charging(&[5], async { boxed("ab".into()).await.unwrap().count().await }).await;
    charging(&[5], async { borrowing("ab").await.count().await }).await;
}

#[tokio::test]
async fn a_plain_function_returns_a_stream() {
    #[cycles(estimate = 99, stream = |total| *total)]
    fn totals(text: &str) -> anyhow::Result<impl Stream<Item = u32>> {
        Ok(stream::iter(0..=text.parse()?))
    }
    assert_eq!(charging(&[3], async { totals("3").unwrap().count().await }).await, 4);
    assert!(charging(&[], async { totals("x").is_err() }).await);
}

#[tokio::test]
async fn a_future_as_a_value() {
    #[cycles(estimate = 2)]
    async fn later(early: bool) -> Outcome<Later> {
        if early {
            return Ok(Box::pin(async { 1 }));
        }
        Ok(Box::pin(std::future::ready(2)))
    }

    assert_eq!(charging(&[2], sendable(later(true))).await.unwrap().await, 1);
}

#[tokio::test]
async fn a_fallback_function_may_give_a_future_as_its_value_or_one_that_is_not_send() {
    fn later(_: Error) -> Later {
        Box::pin(async { 7 })
    }
    fn local(_: Error) -> Rc<u8> {
        Rc::new(8)
    }
    #[cycles(estimate = 1, fallback = later)]
    async fn deferred() -> Later {
        unreachable!()
    }
    #[cycles(estimate = 1, fallback = local, settle = "background")]
    async fn shared() -> Rc<u8> {
        unreachable!()
    }
    let no_budget =
        TestKit::new([cycles_runtime::Budget::new("tenant:test", cycles_runtime::usd!("$0"))]);
    assert_eq!(no_budget.scope(sendable(deferred())).await.await, 7);
    assert_eq!(*no_budget.scope(sendable(shared())).await, 8);
}

#[tokio::test]
async fn a_function_that_never_returns_draws_no_warning() {
    #[forbid(unreachable_code)]
    #[cycles(estimate = 4, on_error = "estimate", fallback = |error| panic!("{error}"))]
    fn crash(message: &'static str) -> ! {
        std::panic::resume_unwind(Box::new(message))
    }

    #[forbid(unreachable_code)]
    #[cycles(estimate = 5, on_error = "estimate", fallback = |error| panic!("{error}"))]
    async fn serve() -> ! {
        tokio::task::yield_now().await;
        crash("gone")
    }
    let panic = charging(&[4, 5], AssertUnwindSafe(serve()).catch_unwind()).await;
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"gone"));
}
