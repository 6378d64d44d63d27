//! Every shape of function that the attribute takes. Crates of two editions include this, and
//! both are linted with `clippy::pedantic`.

mod arguments;
mod futures;
mod generated;
mod integrations;
mod methods;
mod plain;
mod preserved;
mod returns;

use std::future::Future;
use std::pin::Pin;

use cycles_runtime::testing::TestKit;

/// Runs `future`, and checks what its guarded calls were charged.
async fn charging<T>(expected: &[u64], future: impl Future<Output = T>) -> T {
    let kit = TestKit::unlimited();
    let output = kit.scope(future).await;
    let charges: Vec<u64> = kit.committed().iter().map(|entry| entry.amount.amount).collect();
    assert_eq!(charges, expected);
    output
}

fn sendable<T: Send>(future: T) -> T {
    future
}

fn boxed<F: Future>(future: F) -> Pin<Box<F>> {
    Box::pin(future)
}
