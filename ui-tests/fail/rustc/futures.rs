#![deny(deprecated)]

use std::future::{Ready, ready};
use std::pin::Pin;

use cycles_runtime::{Error, cycles};

type Outcome = Result<u32, Error>;

trait Service<const CASE: u8> {
    type Future;

    fn call(&mut self) -> Self::Future;
}

// Fix: `Ready<Outcome>` to `Pin<Box<dyn Future<Output = Outcome> + Send>>`
// Fix: `ready(Ok(1))` to `Box::pin(ready(Ok(1)))`
impl Service<1> for () {
    type Future = Ready<Outcome>;

    #[cycles(estimate = 1)]
    fn call(&mut self) -> Self::Future {
        ready(Ok(1))
    }
}

// Fix: `Ready<Outcome>` to `Pin<Box<dyn Future<Output = Outcome> + Send>>`
// Fix: `ready(Err(error))` to `Box::pin(ready(Err(error)))`
// Fix: `ready(Ok(1))` to `Box::pin(ready(Ok(1)))`
impl Service<2> for () {
    type Future = Ready<Outcome>;

    #[cycles(estimate = 1, fallback = |error| ready(Err(error)))]
    fn call(&mut self) -> Self::Future {
        ready(Ok(1))
    }
}

// Fix: `Ready<u32>` to `impl Future<Output = u32>`
#[cycles(estimate = 1)]
fn case_3() -> Result<Ready<u32>, Error> {
    Ok(ready(1))
}

// Fix: `(u8, impl Future<Output = u32>)` to `impl Future<Output = u32>`
// Fix: `(0, ready(1))` to `ready(1)`
#[cycles(estimate = 1)]
fn case_4() -> Result<(u8, impl Future<Output = u32>), Error> {
    Ok((0, ready(1)))
}

// Fix: `std::task::Poll<impl` to `Option<impl`
// Fix: `|_| std::task::Poll::Pending` to `|_| None`
// Fix: `std::task::Poll::Ready` to `Some`
#[cycles(estimate = 1, fallback = |_| std::task::Poll::Pending)]
fn case_5() -> std::task::Poll<impl Future<Output = u32>> {
    std::task::Poll::Ready(ready(1))
}

// Fix: `async fn case_6() -> Result<impl Future<Output = u32>` to `async fn case_6() -> Result<u32` or `fn case_6() -> Result<impl Future<Output = u32>`
// Fix: `ready(1)` to `ready(1).await` or `ready(1)`
#[cycles(estimate = 1)]
async fn case_6() -> Result<impl Future<Output = u32>, Error> {
    Ok(ready(1))
}

// Fix: `let task = tokio::spawn(ready(1));` to ``
// Fix: `task.await` to `tokio::spawn(ready(1)).await`
#[cycles(estimate = 1)]
fn case_7() -> impl Future<Output = Outcome> {
    let task = tokio::spawn(ready(1));
    async move { Ok(task.await.unwrap_or(0)) }
}

// Fix: `= u32>` to `= Outcome>` or `= u32>`
// Fix: `estimate = 1` to `estimate = 1` or `estimate = 1, fallback = |error| 0`
// Fix: `ready(1)` to `ready(Ok(1))` or `ready(1)`
#[cycles(estimate = 1)]
fn case_8() -> impl Future<Output = u32> {
    ready(1)
}

// Fix: `<T>(` to `<T: 'static>(`
#[cycles(estimate = 1, fallback = |_| unreachable!())]
fn case_9<T>(inner: Pin<Box<dyn Future<Output = T>>>) -> Pin<Box<dyn Future<Output = T>>> {
    inner
}

// Fix: `used.get()` to `{ let copy = used.clone(); move |_| copy.get() }`
#[cycles(estimate = 1, actual = used.get())]
fn case_10(used: &std::rc::Rc<std::cell::Cell<u32>>) -> Result<impl Future<Output = ()>, Error> {
    let used = used.clone();
    Ok(async move { used.set(5) })
}

// Fix: `"one"` to `1`
#[cycles(estimate = 1)]
fn case_11() -> impl Future<Output = Outcome> {
    async { Ok("one") }
}

type Later = Pin<Box<dyn Future<Output = u32> + Send>>;

// Fix: `Option<Later>` to `Option<futures_util::future::BoxFuture<'static, u32>>`
#[cycles(estimate = 1, fallback = |_| None)]
fn case_12() -> Option<Later> {
    Some(Box::pin(ready(1)))
}

fn main() {}
