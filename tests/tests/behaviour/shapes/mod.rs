//! Every shape of function that the attribute takes. Crates of two editions include this, and
//! both are linted with `clippy::pedantic`.

mod arguments;
mod futures;
mod generated;
mod integrations;
mod methods;
mod plain;
mod preserved;
mod returned_futures;
mod returns;

use std::future::Future;
use std::pin::Pin;

use cycles_runtime::testing::TestKit;

/// Gives every type a method of each name that generated code could call.
macro_rules! blanket_trait {
    () => {
        $crate::shapes::blanket_trait!(
            actual agent carrier carry dimension dry_run error estimate fail is mender metadata
            metrics never on_error peek quantity resolve run scope settle shape split stream succeed
            tag ttl unless_stopped value wait with_any_value with_refusal
        );
    };
    ($($name:ident)+) => {
        #[expect(dead_code, reason = "none of them may be called")]
        trait Blanket: Sized {
            $(fn $name(self) {})+
        }
        impl<T> Blanket for T {}
    };
}
pub(crate) use blanket_trait;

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
