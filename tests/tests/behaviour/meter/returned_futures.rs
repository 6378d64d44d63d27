//! `metered` on a function whose requests are made by the future that it returns.

use cycles_runtime::meter::Meter;
use cycles_runtime::{Error, cycles};
use cycles_tests::Inspect;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{COST, HOLD, Wire, kit};

type Reply = anyhow::Result<usize>;
type Later = BoxFuture<'static, Reply>;

/// Asks until it is refused, and keeps only the text of that error.
async fn runaway(wire: Wire) -> Reply {
    for _ in 0..9 {
        wire.ask().await.map_err(|error| anyhow::anyhow!("HttpError: {error}"))?;
    }
    Ok(9)
}

trait Service {
    type Future;

    fn call(&mut self, wire: Wire) -> Self::Future;
}

struct Customer(&'static str);

impl Service for Customer {
    type Future = Later;

    #[cycles(metered, agent = self.0)]
    fn call(&mut self, wire: Wire) -> Self::Future {
        runaway(wire).boxed()
    }
}

#[tokio::test]
async fn every_shape_pays_for_its_requests_and_gives_the_refusal_whole() {
    #[cycles(metered, agent = user)]
    fn opaque(wire: Wire, user: &str) -> impl Future<Output = Reply> + use<> {
        runaway(wire)
    }
    #[cycles(metered, agent = user)]
    fn boxed(wire: Wire, user: &str) -> BoxFuture<'static, Reply> {
        Box::pin(runaway(wire))
    }
    #[cycles(metered, agent = user)]
    fn checked(wire: Wire, user: &str) -> Result<impl Future<Output = Reply> + use<>, Error> {
        Ok(runaway(wire))
    }
    #[cycles(metered, agent = user)]
    fn aliased(wire: Wire, user: &str) -> Result<Later, Error> {
        Ok(runaway(wire).boxed())
    }
    #[cycles(metered, agent = "ada")]
    async fn of_async_fn(wire: Wire) -> Result<impl Future<Output = Reply>, Error> {
        Ok(runaway(wire))
    }
    for shape in 0..6 {
        let (kit, wire) = (kit(HOLD + COST), Wire::new(Meter::new()));
        let future = match shape {
            0 => opaque(wire, "ada").boxed(),
            1 => boxed(wire, "ada"),
            2 => checked(wire, "ada").unwrap().boxed(),
            3 => aliased(wire, "ada").unwrap(),
            4 => of_async_fn(wire).await.unwrap().boxed(),
            _ => Customer("ada").call(wire),
        };
        let error = tokio::spawn(kit.scope(future)).await.unwrap().unwrap_err();
        assert!(error.downcast_ref().is_some_and(Error::is_ceiling), "{shape}: {error}");
        assert_eq!(kit.charges(), [COST; 2], "{shape}");
        assert_eq!(kit.committed()[1].subject.agent.as_deref(), Some("ada"), "{shape}");
    }
}

#[tokio::test]
async fn a_future_is_paid_for_where_it_is_polled_as_an_async_fn_is() {
    #[cycles(metered, agent = "ada", fallback = |_| Ok(0))]
    fn ask(wire: Wire) -> impl Future<Output = Reply> {
        runaway(wire)
    }
    #[cycles(metered, app = "support")]
    async fn in_support(work: impl Future<Output = Reply>) -> Reply {
        work.await
    }
    let (maker, poller) = (kit(HOLD), kit(HOLD));
    let future = maker.scope_blocking(|| ask(Wire::new(Meter::new())));
    assert_eq!(poller.scope(in_support(future)).await.unwrap(), 0);
    assert_eq!((maker.charges(), poller.charges()), (vec![], vec![COST]));
    assert_eq!(poller.committed()[0].subject.app.as_deref(), Some("support"));

    let poller = kit(HOLD);
    let future = maker.scope_blocking(|| Customer("bob").call(Wire::new(Meter::new())));
    poller.scope(in_support(future)).await.unwrap_err();
    let subject = &poller.committed()[0].subject;
    assert_eq!((subject.app.as_deref(), subject.agent.as_deref()), (Some("support"), Some("bob")));
}

#[tokio::test]
async fn a_meter_that_is_bound_before_the_future_reaches_the_fallback() {
    #[cycles(metered, agent = "ada", fallback = |_| Ok(0))]
    fn ask() -> impl Future<Output = Reply> {
        let wire = Wire::new(Meter::new().bind());
        async move { tokio::spawn(runaway(wire)).await? }
    }
    let kit = kit(HOLD);
    assert_eq!(kit.scope(async { ask().await }).await.unwrap(), 0);
    assert_eq!(kit.committed()[0].subject.agent.as_deref(), Some("ada"));
}
