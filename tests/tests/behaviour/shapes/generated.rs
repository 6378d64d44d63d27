//! Pairs of functions that `tests/build` writes from a grammar, alike but for the attribute.

use std::cell::RefCell;
use std::fmt::{self, Debug};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Error, cycles};

thread_local! {
    static DROPPED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Says when it is dropped.
#[derive(Debug)]
struct Noisy(u64);

impl Drop for Noisy {
    fn drop(&mut self) {
        DROPPED.with_borrow_mut(|dropped| dropped.push(self.0));
    }
}

trait Worth {
    fn worth(&self) -> u64;
}

impl Worth for Noisy {
    fn worth(&self) -> u64 {
        self.0
    }
}

struct Pair {
    left: Noisy,
    right: Noisy,
}

struct Fault(u64);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        panic!("a call was refused: {error}")
    }
}

impl Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fault {}", self.0)
    }
}

fn check(sum: u64) -> Result<u64, Fault> {
    if sum.is_multiple_of(5) { Err(Fault(sum)) } else { Ok(sum) }
}

/// What `call` gave, or `None` for a panic, and what was dropped, in order.
fn observe(call: fn() -> String) -> (Option<String>, Vec<u64>) {
    (catch_unwind(AssertUnwindSafe(call)).ok(), DROPPED.take())
}

fn awaited<T>(future: impl std::future::Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

type Twins = (&'static str, fn() -> String, fn() -> String);

/// The compiler has no warning for a function without the attribute, so any is the attribute's.
#[deny(warnings)]
#[allow(clippy::all, clippy::pedantic, reason = "a grammar has no taste")]
mod twins {
    use super::*;
    include!(concat!(env!("OUT_DIR"), "/twins.rs"));
}

#[test]
fn the_attribute_changes_no_value_and_no_order_of_drops() {
    let kit = TestKit::unlimited();
    for &(source, bare, guarded) in twins::ALL {
        assert_eq!(kit.scope_blocking(|| observe(guarded)), observe(bare), "{source}");
    }
    let (commits, releases) = (kit.committed().len(), kit.released().len());
    assert_eq!((commits + releases, releases > 10), (twins::ALL.len(), true));
}
