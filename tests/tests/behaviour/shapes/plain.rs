//! The same shapes as plain functions, which `tests/build` writes from their sources.

#![expect(clippy::redundant_closure, reason = "every call is wrapped in the same way")]
#![expect(
    clippy::trivially_copy_pass_by_ref,
    clippy::unnecessary_wraps,
    reason = "they spare only async ones"
)]

use std::convert::{identity as boxed, identity as sendable};

use cycles_runtime::testing::TestKit;

macro_rules! plain {
    ($($name:ident),*) => {$(
        mod $name {
            include!(concat!(env!("OUT_DIR"), "/plain_", stringify!($name), ".rs"));
        }
    )*};
}
plain!(arguments, integrations, methods, preserved, returns);

fn charging<T>(expected: &[u64], work: impl FnOnce() -> T) -> T {
    let kit = TestKit::unlimited();
    let output = kit.scope_blocking(work);
    let charges: Vec<u64> = kit.committed().iter().map(|entry| entry.amount.amount).collect();
    assert_eq!(charges, expected);
    output
}
