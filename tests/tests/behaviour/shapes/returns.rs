//! Return types that need inference or coercion.

use std::fmt::Debug;

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Budget, Error, cycles, usd};

use super::{charging, sendable};

type Outcome<T> = Result<T, Error>;

#[tokio::test]
async fn opaque_values() {
    #[cycles(estimate = 1, actual = |numbers| numbers.size_hint().0)]
    async fn numbers(n: u8) -> Outcome<impl Iterator<Item = u8>> {
        Ok(0..n)
    }

    #[cycles(estimate = 2)]
    async fn adder(n: u8) -> Outcome<impl Fn(u8) -> u8> {
        Ok(move |m| m + n)
    }

    #[cycles(estimate = 3, fallback = |_| 0)]
    async fn plain() -> impl Debug {
        7
    }
    assert_eq!(charging(&[4], sendable(numbers(4))).await.unwrap().count(), 4);
    assert_eq!(charging(&[2], adder(1)).await.unwrap()(2), 3);
    assert_eq!(format!("{:?}", charging(&[3], plain()).await), "7");
}

#[tokio::test]
async fn a_closure_takes_its_signature_from_the_return_type() {
    struct Prefix<T>(T);

    impl<T: AsRef<str>> Prefix<T> {
        #[cycles(estimate = 1, fallback = |_| unreachable!())]
        async fn stripper(self) -> impl for<'a> Fn(&Self, &'a str) -> &'a str {
            |prefix, text| text.trim_start_matches(prefix.0.as_ref())
        }
    }

    #[cycles(estimate = 2, fallback = |_| unreachable!())]
    async fn counter(mut count: usize) -> impl FnMut(&str) -> usize + Copy {
        return move |text| {
            count += text.len();
            count
        };
    }

    type Erased = Box<dyn Debug>;

    #[cycles(estimate = 3, fallback = |_| unreachable!())]
    async fn pair() -> (impl FnOnce(&[u8]) -> Erased, impl AsyncFn(&str) -> usize) {
        (|bytes| Box::new(bytes.len()), async |text| text.len())
    }
    let strip = charging(&[1], Prefix("").stripper()).await;
    assert_eq!(strip(&Prefix("un"), "untie"), "tie");
    assert_eq!(charging(&[2], counter(1)).await("ab"), 3);
    let (boxing, measuring) = charging(&[3], pair()).await;
    assert_eq!(format!("{:?}", boxing(&[0])), "1");
    assert_eq!(futures_util::FutureExt::now_or_never(measuring("abc")), Some(3));
}

#[tokio::test]
async fn values_that_coerce() {
    #[cycles(estimate = 1)]
    async fn once(text: String) -> Outcome<Box<dyn FnOnce() -> String>> {
        Ok(Box::new(move || text))
    }

    #[cycles(estimate = 3, fallback = |_| &())]
    async fn erased(thing: &u8) -> &dyn Debug {
        return thing;
    }
    assert_eq!(charging(&[1], once("a".into())).await.unwrap()(), "a");
    assert_eq!(format!("{:?}", charging(&[3], erased(&9)).await), "9");
}

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Budget(#[from] Error),
    #[error(transparent)]
    Number(#[from] std::num::ParseIntError),
}

#[tokio::test]
async fn anyhow_thiserror_and_boxed_errors() {
    #[cycles(estimate = 1)]
    async fn with_anyhow(text: &str) -> anyhow::Result<u8> {
        anyhow::ensure!(!text.is_empty(), "empty");
        Ok(text.parse()?)
    }

    #[cycles(estimate = 2)]
    async fn with_thiserror(text: &str) -> Result<u8, AppError> {
        Ok(text.parse()?)
    }

    #[cycles(estimate = 3)]
    async fn with_box(text: &str) -> Result<u8, Box<dyn std::error::Error>> {
        Ok(text.parse()?)
    }

    #[cycles(estimate = 4)]
    async fn with_any<E: From<Error>>() -> Result<(), E> {
        Ok(())
    }
    assert_eq!(charging(&[], sendable(with_anyhow(""))).await.unwrap_err().to_string(), "empty");
    assert!(matches!(charging(&[], with_thiserror("x")).await, Err(AppError::Number(_))));
    assert_eq!(charging(&[3], sendable(with_box("5"))).await.unwrap(), 5);
    assert!(charging(&[], sendable(with_box("x"))).await.is_err());
    charging(&[4], sendable(with_any::<Box<dyn std::error::Error>>())).await.unwrap();
}

#[tokio::test]
async fn a_users_own_result_ok_and_box_are_left_alone() {
    #[expect(dead_code, non_snake_case, reason = "they only have to be in scope")]
    mod shadowed {
        struct Result;
        struct Box;
        struct Option;
        fn Ok() {}
        fn Err() {}
        fn Some() {}
        mod core {}
        mod std {}

        #[cycles_runtime::cycles(estimate = 1, actual = |n| *n, ttl = "5s", dry_run = false)]
        pub(super) async fn ask() -> super::Outcome<u8> {
            super::Outcome::Ok(8)
        }
    }
    assert_eq!(charging(&[8], shadowed::ask()).await.unwrap(), 8);
}

#[tokio::test]
async fn a_fallback_may_be_any_function_of_the_error() {
    async fn cheaper(error: Error) -> Outcome<u8> {
        tokio::task::yield_now().await;
        if error.is_ceiling() { Ok(1) } else { Err(error) }
    }
    fn nothing<T: Default>(_: Error) -> T {
        T::default()
    }
    #[cycles(estimate = 1, fallback = cheaper)]
    async fn awaited() -> Outcome<u8> {
        Ok(9)
    }
    #[cycles(estimate = 1, fallback = nothing)]
    async fn inferred() -> u8 {
        9
    }
    #[cycles(estimate = 1, fallback = Box::new)]
    async fn coerced() -> Box<dyn Debug> {
        Box::new(9)
    }
    let kit = TestKit::new([Budget::new("tenant:test", usd!("$0"))]);
    assert_eq!(kit.scope(sendable(awaited())).await.unwrap(), 1);
    assert_eq!(kit.scope(inferred()).await, 0);
    assert!(format!("{:?}", kit.scope(coerced()).await).contains("BudgetExceeded"));
}
