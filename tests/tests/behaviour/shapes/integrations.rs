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
