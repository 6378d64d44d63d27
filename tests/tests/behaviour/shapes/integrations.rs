//! Beside other crates' macros and traits.

use cycles_runtime as renamed;
use cycles_runtime::{Error, cycles};

use super::{charging, sendable};

#[tokio::test]
async fn tracing_instrument_in_both_orders() {
    #[tracing::instrument(err)]
    #[cycles(estimate = n)]
    async fn above(n: u32) -> Result<u32, Error> {
        Ok(n)
    }

    #[cycles(estimate = n)]
    #[tracing::instrument(ret)]
    async fn below(n: u32) -> Result<u32, Error> {
        Ok(n)
    }
    assert_eq!(charging(&[1], sendable(above(1))).await.unwrap(), 1);
    assert_eq!(charging(&[2], sendable(below(2))).await.unwrap(), 2);
}

#[tokio::test]
async fn a_renamed_dependency() {
    #[renamed::cycles(crate = renamed, estimate = "$0.00000002", overage_policy = "reject")]
    async fn ask() -> Result<(), renamed::Error> {
        Ok(())
    }
    charging(&[2], ask()).await.unwrap();
}

#[tokio::test]
async fn a_blanket_trait_answers_none_of_the_generated_calls() {
    crate::shapes::blanket_trait!();

    #[cycles(estimate = n, actual = |n| *n + 1, agent = if n > 1 { user } else { "nobody" },
        action_tags = ["a"], dimensions = { "user": user }, metadata = { "n": n }, ttl = "5s",
        wait = "1s", on_error = "estimate", settle = "await", dry_run = false,
        metrics = |_| cycles_runtime::Metrics::new(), fallback = Err)]
    async fn ask(user: &str, mut n: u32) -> Result<u32, Error> {
        n += 1;
        Ok(n)
    }
    assert_eq!(charging(&[4], ask("ada", 2)).await.unwrap(), 3);
}

#[test]
#[deny(clippy::non_canonical_clone_impl, clippy::non_canonical_partial_ord_impl)]
fn clippy_asks_for_no_other_body() {
    #[derive(Copy, PartialEq, Eq)]
    struct Unit;

    #[expect(clippy::expl_impl_clone_on_copy)]
    impl Clone for Unit {
        #[cycles(estimate = 1, fallback = |_| Self)]
        fn clone(&self) -> Self {
            *self
        }
    }
    let kit = cycles_runtime::testing::TestKit::unlimited();
    assert!(kit.scope_blocking(|| Clone::clone(&Unit)) == Unit && kit.committed().len() == 1);
}
