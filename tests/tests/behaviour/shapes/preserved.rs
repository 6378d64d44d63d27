//! What annotating must not change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cycles_runtime::{Error, cycles};

use super::{charging, sendable};

struct Noisy<'a>(&'static str, &'a RefCell<Vec<&'static str>>);

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.1.borrow_mut().push(self.0);
    }
}

macro_rules! twins {
    ($plain:ident, $guarded:ident, $parameters:tt $body:block) => {
        async fn $plain $parameters -> Result<usize, Error> $body

        #[cycles(estimate = 1)]
        async fn $guarded $parameters -> Result<usize, Error> $body
    };
}

#[tokio::test]
async fn arguments_locals_and_temporaries_drop_in_the_same_order() {
    twins!(plain, guarded, (a: Noisy<'_>, _b: Noisy<'_>, (c, _d): (Noisy<'_>, Noisy<'_>), e: Noisy<'_>) {
        let local = Noisy("local", c.1);
        Ok(Noisy("temporary", e.1).0.len() + a.0.len() + local.0.len())
    });
    let (expected, found) = (RefCell::default(), RefCell::default());
    let n = |name| Noisy(name, &expected);
    plain(n("a"), n("b"), (n("c"), n("d")), n("e")).await.unwrap();
    let n = |name| Noisy(name, &found);
    charging(&[1], guarded(n("a"), n("b"), (n("c"), n("d")), n("e"))).await.unwrap();
    assert_eq!(found, expected);
    assert_eq!(found.borrow().len(), 7);
}

#[tokio::test]
async fn a_body_need_not_be_send() {
    #[cycles(estimate = 1)]
    async fn local() -> Result<u8, Error> {
        let shared = Rc::new(4);
        tokio::task::yield_now().await;
        Ok(*shared)
    }
    assert_eq!(charging(&[1], local()).await.unwrap(), 4);
}

#[tokio::test]
async fn send_survives_arguments_that_are_not_sync_and_values_that_are_not_send() {
    #[cycles(estimate = cell.get(), settle = "background",
        agent = |cell| -> Option<String> { Some(cell.get().checked_sub(1)?.to_string()) })]
    async fn shared(cell: Cell<u8>) -> Result<Rc<u8>, Error> {
        tokio::task::yield_now().await;
        Ok(Rc::new(cell.get()))
    }
    assert_eq!(*charging(&[3], sendable(shared(Cell::new(3)))).await.unwrap(), 3);
}

#[tokio::test]
async fn an_unused_argument_still_warns_and_one_used_by_an_option_does_not() {
    #[cycles(estimate = n, action_name = format!("{label}"))]
    #[deny(unused_variables)]
    async fn ask(n: u8, label: u8, #[expect(unused_variables)] forgotten: u8) -> Result<(), Error> {
        Ok(())
    }
    charging(&[2], ask(2, 0, 0)).await.unwrap();
}

#[forbid(
    unused,
    unreachable_code,
    unused_braces,
    unused_parens,
    unused_qualifications,
    unused_results
)]
#[forbid(clippy::pedantic, clippy::style, clippy::complexity, clippy::suspicious)]
mod strict {
    use cycles_runtime::{Error, Metrics, cycles};

    const TTL_MS: u32 = 2_000;

    #[cycles(estimate = |text: &str| text.len(), actual = 3, ttl_ms = TTL_MS, action_tags = tags,
        metrics = |_| Metrics::new(), fallback = |error| panic!("{error}"))]
    pub(super) async fn ask(
        text: &str,
        tags: &[&str],
        mut count: u8,
        _spare: u8,
        _: String,
    ) -> Result<u8, Error> {
        count += 1;
        Ok(count)
    }

    #[cycles(estimate = || -> u8 { todo!() }, agent = |n: u8| { return n.to_string(); }, fallback = |_| -> Result<(), Error> { todo!() })]
    pub(super) async fn diverges(n: u8) -> Result<(), Error> {
        unreachable!()
    }
}

#[tokio::test]
async fn generated_code_raises_no_lints_under_forbid() {
    let _ = strict::diverges;
    assert_eq!(charging(&[3], strict::ask("a", &["t"], 1, 0, String::new())).await.unwrap(), 2);
}

#[tokio::test]
async fn a_function_that_a_macro_writes_draws_no_warning() {
    macro_rules! doubled {
        ($name:ident, $block:block, $value:expr) => {
            #[forbid(unused_braces, unused_parens)]
            #[cycles(estimate = $value)]
            async fn $name() -> Result<u8, Error> {
                let first = $block;
                Ok(u8::max($block, $value) * $value + first)
            }
        };
    }
    doubled!(ask, { 1 }, 1 + 2);
    assert_eq!(charging(&[3], ask()).await.unwrap(), 10);
}
