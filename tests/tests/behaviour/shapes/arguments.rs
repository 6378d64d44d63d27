//! Generics and patterns.

use std::fmt::Display;
use std::time::Duration;

use cycles_runtime::{Error, cycles};

use super::{boxed, charging, sendable};

#[tokio::test]
async fn generics_lifetimes_and_impl_trait_arguments() {
    #[cycles(estimate = N + items.len(), actual = |first| first.to_string().len(), action_name = label.to_string())]
    async fn first<'a, T, const N: usize>(
        items: &'a [T; N],
        other: &T,
        label: impl Display,
    ) -> Result<&'a T, Error>
    where
        T: Display + PartialEq,
    {
        Ok(items.iter().find(|item| *item != other).unwrap())
    }
    assert_eq!(*charging(&[3], sendable(first(&[1, 200], &1, 'x'))).await.unwrap(), 200);
}

#[tokio::test]
async fn destructured_ignored_mutable_raw_and_conditional_arguments() {
    struct Point {
        x: u32,
        y: u32,
    }
    struct Marker;

    #[cycles(estimate = a + b + x + r#type, unit = "tokens")]
    async fn sum(
        (a, b): (u32, u32),
        Point { x, y: down }: Point,
        _: String,
        Marker: Marker,
        mut total: u32,
        r#type: u32,
        #[cfg(any())] absent: Missing,
        #[cfg(test)] present: u32,
    ) -> Result<u32, Error> {
        total += a + b + x + down + r#type + present;
        Ok(total)
    }
    let (point, text) = (Point { x: 3, y: 4 }, String::new());
    assert_eq!(charging(&[12], sum((1, 2), point, text, Marker, 5, 6, 7)).await.unwrap(), 28);
}

#[tokio::test]
async fn arguments_named_like_generated_variables() {
    #[cycles(estimate = hold + spec, actual = |output| output + __cycles_hold)]
    async fn clash(
        hold: u32,
        spec: u32,
        __cycles_hold: u32,
        __cycles_output: u32,
    ) -> Result<u32, Error> {
        let __cycles_returns = __cycles_output + hold;
        Ok(__cycles_returns + spec)
    }
    assert_eq!(charging(&[1_111], clash(1, 10, 100, 1_000)).await.unwrap(), 1_011);
}

#[tokio::test]
async fn closures_bind_by_name_in_any_order() {
    #[cycles(estimate = |n: u32, prompt: &str| prompt.len() * n as usize, agent = |user| user)]
    async fn ask(prompt: String, user: &str, n: u32) -> Result<String, Error> {
        Ok(prompt)
    }
    #[cycles(estimate = |n: usize| *n, agent = |user: String| user, dry_run = |dry: bool| dry)]
    async fn by_value(n: &usize, user: String, dry: bool) -> Result<String, Error> {
        Ok(user)
    }
    assert_eq!(charging(&[4], by_value(&4, "ada".into(), false)).await.unwrap(), "ada");
    assert_eq!(charging(&[6], ask("abc".into(), "ada", 2)).await.unwrap(), "abc");
}

#[tokio::test]
async fn return_in_a_closure_leaves_only_the_closure() {
    #[cycles(estimate = |n| -> u64 { if n == 0 { return 9; } n })]
    async fn ask(n: u64) -> Result<u64, Error> {
        Ok(n)
    }
    assert_eq!(charging(&[9], ask(0)).await.unwrap(), 0);
}

#[tokio::test]
async fn a_closure_may_be_one_expression_an_async_block_or_declare_its_type() {
    #[cycles(estimate = |n| match n { 0 => return 9, n => n })]
    async fn bare(n: u64) -> Result<(), Error> {
        Ok(())
    }
    #[cycles(estimate = |n| async { n + 1 })]
    async fn waiting(n: u64) -> Result<(), Error> {
        Ok(())
    }
    #[cycles(estimate = |text| -> u8 { text.parse().unwrap_or(7) })]
    async fn typed(text: &str) -> Result<(), Error> {
        Ok(())
    }
    charging(&[9], bare(0)).await.unwrap();
    charging(&[3], waiting(2)).await.unwrap();
    charging(&[7], typed("256")).await.unwrap();
}

#[tokio::test]
async fn a_block_before_actual_may_declare_several_variables_and_shadow_them() {
    #[cycles(estimate = 1, actual = { let a = text.trim(); let (a, b) = (a.len(), 10); move |()| a * b })]
    async fn ask(text: String) -> Result<(), Error> {
        drop(text);
        Ok(())
    }
    charging(&[20], ask(" ab ".into())).await.unwrap();
}

#[tokio::test]
async fn actual_may_use_an_argument_or_copy_from_one() {
    #[cycles(estimate = 1, actual = |reply| reply.len() * rates[0])]
    async fn borrowing(rates: Vec<usize>, prompt: String) -> Result<String, Error> {
        assert!(!rates.is_empty());
        Ok(prompt)
    }

    #[cycles(estimate = 1, actual = { let length = prompt.len(); move |reply| length + reply.len() })]
    async fn copying(
        prompt: String,
    ) -> Result<impl Display + AsRef<str> + std::ops::Deref<Target = str>, Error> {
        Ok(prompt + "!")
    }
    charging(&[6], sendable(borrowing(vec![3], "ab".into()))).await.unwrap();
    assert_eq!(charging(&[5], sendable(copying("ab".into()))).await.unwrap().as_ref(), "ab!");
}

#[tokio::test]
async fn an_actual_that_is_an_expression_is_read_after_the_body() {
    struct Meter(u64);
    impl Meter {
        #[cycles(estimate = 9, actual = self.0)]
        async fn run(&mut self) -> Result<(), Error> {
            self.0 = 8;
            Ok(())
        }
    }
    #[cycles(estimate = 9, actual = written.len())]
    async fn write(written: &mut Vec<u8>) -> Result<(), Error> {
        written.extend([1, 2]);
        Ok(())
    }
    #[cycles(estimate = 9, actual = left)]
    async fn count_down(mut left: u8) -> Result<(), Error> {
        left -= 1;
        Ok(())
    }
    charging(&[8], sendable(Meter(0).run())).await.unwrap();
    charging(&[2], sendable(write(&mut Vec::new()))).await.unwrap();
    charging(&[4], count_down(5)).await.unwrap();
}

async fn echo(text: &str) -> &str {
    tokio::task::yield_now().await;
    text
}

#[tokio::test]
async fn a_question_mark_leaves_only_a_closure_that_declares_its_type() {
    #[cycles(estimate = 1, agent = |name| -> Option<&str> { Some(name?.trim()) },
        app = |name| -> Option<String> { Some(echo(name?).await.trim().into()) })]
    async fn ask(name: Option<&str>) -> Result<[Option<String>; 2], Error> {
        let subject = cycles_runtime::current().unwrap().subject().clone();
        Ok([subject.agent, subject.app])
    }
    assert_eq!(charging(&[1], sendable(ask(None))).await.unwrap(), [None, None]);
    assert_eq!(charging(&[1], ask(Some(" a "))).await.unwrap().map(Option::unwrap), ["a", "a"]);
}

#[tokio::test]
async fn a_closure_from_a_macro_stays_whole() {
    macro_rules! priced {
        ($price:expr, $actual:expr) => {
            #[cycles(estimate = $price(n), actual = { $actual })]
            async fn ask(n: u64) -> Result<u64, Error> {
                Ok($price(n))
            }
        };
    }
    priced!(|n: u64| n + 1, |given| given * 2);
    assert_eq!(charging(&[8], ask(3)).await.unwrap(), 4);
}

#[tokio::test]
async fn callbacks_raise_no_warning_that_a_plain_closure_would_not() {
    #[cycles(estimate = 1, actual = { use std::cmp::max; let most = max(n, 2); move |_| most },
        metrics = { const TOKENS: u8 = 3; |_| cycles_runtime::Metrics::new().tokens_input(TOKENS) },
        dry_run = (n > 5), fallback = |_refusal| 0)]
    async fn ask(n: u8) -> u8 {
        n
    }
    assert_eq!(charging(&[2], ask(1)).await, 1);
}

fn helper() -> u8 {
    4
}

#[tokio::test]
async fn inner_attributes_and_module_paths() {
    #[cycles(estimate = self::helper())]
    async fn quiet() -> Result<(), Error> {
        #![allow(unused_variables)]
        let unused = 1;
        Ok(())
    }
    charging(&[4], quiet()).await.unwrap();
}

#[tokio::test]
async fn constants_may_come_from_generics() {
    trait Plan {
        const TTL: Duration;
    }
    impl Plan for u8 {
        const TTL: Duration = Duration::from_secs(9);
    }

    #[cycles(estimate = 2, ttl = Chosen::TTL, grace_period_ms = GRACE)]
    async fn planned<Chosen: Plan, const GRACE: u32>() -> Result<(), Error> {
        Ok(())
    }
    charging(&[2], planned::<u8, 100>()).await.unwrap();
}

#[tokio::test]
async fn recursion_reserves_at_each_level() {
    #[cycles(estimate = depth)]
    async fn descend(depth: u32) -> Result<u32, Error> {
        if depth == 1 {
            return Ok(1);
        }
        Ok(boxed(descend(depth - 1)).await? + 1)
    }
    assert_eq!(charging(&[1, 2, 3], sendable(descend(3))).await.unwrap(), 3);
}

#[tokio::test]
async fn an_argument_may_be_given_something_that_the_body_made() {
    #[cycles(estimate = prompt.len())]
    async fn ask(mut prompt: &str, (mut words, _): (Vec<&str>, u8)) -> Result<String, Error> {
        let short = format!("{}..", &prompt[..prompt.len().min(3)]);
        prompt = &short;
        words.push(prompt);
        Ok(words.concat())
    }
    assert_eq!(charging(&[6], sendable(ask("prompt", (vec!["a "], 0)))).await.unwrap(), "a pro..");
}

#[tokio::test]
async fn an_option_may_change_a_mutable_argument() {
    #[cycles(estimate = sizes.pop())]
    async fn ask(mut sizes: Vec<u8>) -> Result<Vec<u8>, Error> {
        Ok(sizes)
    }
    assert_eq!(charging(&[2], ask(vec![1, 2])).await.unwrap(), [1]);
}

#[tokio::test]
async fn the_arms_of_an_if_or_a_match_may_be_arguments_and_their_fields() {
    struct User {
        id: String,
        rate: u64,
    }
    #[cycles(
        estimate = if user.rate > 0 { user.rate } else { 5 },
        agent = if team.is_empty() { user.id } else if user.rate > 1 { team } else { "shared".to_owned() },
        app = |team| match team.len() { 0 => user.id, _ => team },
    )]
    async fn ask(user: &User, team: String) -> Result<String, Error> {
        let subject = cycles_runtime::current().unwrap().subject().clone();
        Ok([subject.agent.unwrap(), subject.app.unwrap(), team].join(" "))
    }
    let ada = |rate| User { id: "ada".into(), rate };
    assert_eq!(charging(&[5], ask(&ada(0), String::new())).await.unwrap(), "ada ada ");
    assert_eq!(charging(&[2], ask(&ada(2), "red".into())).await.unwrap(), "red red red");
}

#[tokio::test]
async fn closures_and_arms_keep_their_meaning_when_written_in_place() {
    #[cycles(
        estimate = |n: u64| { n = n.min(9); n },
        agent = if n > 99 { "anonymous" } else { name },
        metadata = { "length": |shared| { let other = std::sync::Arc::clone(&shared); return other.lock().unwrap().len(); } },
        actual = |reply: &u64| match reply { 0 => 1, _ => 2 } * reply,
    )]
    async fn ask(
        mut n: u64,
        name: &mut String,
        shared: std::sync::Arc<std::sync::Mutex<String>>,
    ) -> Result<u64, Error> {
        name.push_str(&shared.lock().unwrap());
        drop(shared);
        Ok(n)
    }
    assert_eq!(
        charging(&[18], ask(50, &mut "ada".into(), std::sync::Arc::default())).await.unwrap(),
        9
    );
}
