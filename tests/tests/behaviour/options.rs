//! What each option sends, and the bounds on values that are known only at run time.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cycles_runtime::testing::Operation::{Commit, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{
    Amount, AmountValue, Caps, Client, Decision, Error, ErrorKind, Metrics, Subject, SubjectValue,
    Unit, Usd, current, cycles, usd,
};
use cycles_tests::{Inspect, ms, on_both_authorities, tokens};
use serde_json::{Value, json};

use crate::limits;

struct Id(Option<u8>);

impl SubjectValue for Id {
    fn subject_value(&self) -> Option<Cow<'_, str>> {
        self.0.map(|id| format!("id-{id}").into())
    }
}

fn with_defaults(kit: &TestKit) -> Client {
    kit.client()
        .with_subject(Subject::new().workspace("d").app("d").workflow("d").agent("d").toolset("d"))
}

macro_rules! field_tests {
    ($($field:ident: $pointer:literal, $default:literal;)*) => {$(
        #[tokio::test]
        async fn $field() {
            #[cycles(estimate = 1, $field = id.as_ref().map_err(|text| anyhow::anyhow!(*text))?)]
            async fn ask(id: Result<impl SubjectValue, &'static str>) -> anyhow::Result<()> {
                Ok(())
            }
            let kit = TestKit::unlimited();
            let client = with_defaults(&kit);
            client.scope(ask(Ok(String::from("computed")))).await.unwrap();
            client.scope(ask(Ok(Id(Some(7))))).await.unwrap();
            client.scope(ask(Ok(Id(None)))).await.unwrap();
            client.scope(ask(Ok(None::<&str>))).await.unwrap();
            let failed = client.scope(ask(Err::<&str, _>("no such user"))).await.unwrap_err();
            assert_eq!(failed.to_string(), "no such user");
            let too_long = client.scope(ask(Ok("x".repeat(257)))).await.unwrap_err();
            assert!(too_long.to_string().contains(concat!("`", stringify!($field), "`")), "{too_long}");

            let sent: Vec<Value> = kit.sent(Reserve).iter().map(|r| r.body.pointer($pointer).unwrap().clone()).collect();
            assert_eq!(sent, ["computed", "id-7", $default, $default]);
        }
    )*};
}

mod computed_defaulted_and_failing {
    use super::{Id, Inspect, Reserve, SubjectValue, TestKit, Value, cycles, with_defaults};

    field_tests! {
        tenant: "/subject/tenant", "test";
        workspace: "/subject/workspace", "d";
        app: "/subject/app", "d";
        workflow: "/subject/workflow", "d";
        agent: "/subject/agent", "d";
        toolset: "/subject/toolset", "d";
        action_kind: "/action/kind", "unknown";
        action_name: "/action/name", "ask";
    }
}

#[tokio::test]
async fn every_option_reaches_the_wire() {
    const GRACE: Duration = Duration::from_secs(2);
    const UNIT: Unit = Unit::Credits;

    #[cycles(estimate = 5, unit = UNIT, workspace = shared, app = cow, action_tags = ["prod", tier, None::<&str>],
        dimensions = { "region": tier, skipped: None::<String> }, metadata = { "ids": [1, 2], "tier": tier },
        ttl_ms = 2_500 * 4, grace_period = GRACE, overage_policy = "Allow_With_Overdraft",
        metrics = |n| Metrics::new().tokens_input(*n).model_version(tier))]
    async fn ask(shared: Arc<str>, cow: Cow<'_, str>, tier: &str) -> Result<u8, Error> {
        Ok(3)
    }
    let kit = TestKit::unlimited();
    kit.scope(ask("w".into(), "a".into(), "gold")).await.unwrap();
    let mut reserve = kit.sent(Reserve).remove(0).body;
    reserve["idempotency_key"].take();
    let expected = json!({
        "idempotency_key": null,
        "subject": { "tenant": "test", "workspace": "w", "app": "a", "dimensions": { "region": "gold" } },
        "action": { "kind": "unknown", "name": "ask", "tags": ["prod", "gold"] },
        "estimate": { "unit": "CREDITS", "amount": 5 },
        "ttl_ms": 10_000, "grace_period_ms": 2_000, "overage_policy": "ALLOW_WITH_OVERDRAFT",
        "metadata": { "ids": [1, 2], "tier": "gold" },
    });
    assert_eq!(reserve, expected);
    let commit = kit.sent(Commit).remove(0).body;
    assert_eq!(
        commit["metadata"],
        json!({ "ids": [1, 2], "tier": "gold", "actual_source": "estimate" })
    );
    assert_eq!(
        (&commit["metrics"]["tokens_input"], &commit["metrics"]["model_version"]),
        (&json!(3), &json!("gold"))
    );
}

#[tokio::test]
async fn values_are_evaluated_once_in_order_before_reserving_and_actual_after_the_body() {
    async fn note<T>(log: &RefCell<Vec<&'static str>>, name: &'static str, value: T) -> T {
        tokio::task::yield_now().await;
        log.borrow_mut().push(name);
        value
    }
    #[cycles(agent = note(log, "agent", "a").await, actual = { log.borrow_mut().push("actual"); 2 },
        estimate = note(log, "estimate", kit.requests().len() + 5).await, tenant = note(log, "tenant", "t").await)]
    async fn ask(kit: &TestKit, log: &RefCell<Vec<&'static str>>) -> Result<(), Error> {
        note(log, "body", Ok(())).await
    }
    let (kit, log) = (TestKit::unlimited(), RefCell::default());
    kit.scope(ask(&kit, &log)).await.unwrap();
    assert_eq!(*log.borrow(), ["agent", "estimate", "tenant", "body", "actual"]);
    assert_eq!((kit.reserved()[0].amount.amount, kit.charges()), (5, vec![2]));
}

#[tokio::test]
async fn untyped_integers_are_64_bit_and_dollars_are_exact() {
    #[cycles(estimate = (if big { 3_000_000 } else { 1 }) * 1000, actual = |()| Some(5_000_000_000))]
    async fn large(big: bool) -> Result<(), Error> {
        Ok(())
    }
    #[cycles(estimate = "$1,000.29", actual = "$0.00000001")]
    async fn dollars() -> Result<(), Error> {
        Ok(())
    }
    #[cycles(estimate = "$92,233,720,368.54775807", actual = usd!("$0.07"))]
    async fn largest() -> Result<(), Error> {
        Ok(())
    }
    let kit = TestKit::unlimited();
    kit.scope(async { large(true).await.and(dollars().await) }).await.unwrap();
    let estimates: Vec<u64> = kit.reserved().iter().map(|entry| entry.amount.amount).collect();
    assert_eq!(
        (estimates, kit.charges()),
        (vec![3_000_000_000, 100_029_000_000], vec![5_000_000_000, 1])
    );

    let kit = TestKit::unlimited();
    kit.scope(largest()).await.unwrap();
    assert_eq!((kit.reserved()[0].amount.amount, kit.charges()), (limits::AMOUNT, vec![7_000_000]));
}

#[tokio::test]
async fn actual_takes_a_function_a_constant_and_a_type_of_ones_own() {
    const FLAT: u16 = 8;
    struct Cost(u64);
    impl AmountValue for Cost {
        fn amount(&self) -> Option<u64> {
            Some(self.0)
        }
    }
    #[cycles(estimate = Cost(9), actual = String::len)]
    async fn by_path() -> Result<String, Error> {
        Ok("abc".into())
    }
    #[cycles(estimate = 9, actual = FLAT, use_estimate_if_actual_not_provided = false)]
    async fn by_constant() -> Result<(), Error> {
        Ok(())
    }
    #[cycles(estimate = 9, actual = |cost| cost)]
    async fn by_type() -> Result<Cost, Error> {
        Ok(Cost(4))
    }
    let kit = TestKit::unlimited();
    assert!(
        kit.scope(async { by_path().await.and(by_constant().await).and(by_type().await) })
            .await
            .is_ok()
    );
    assert_eq!(kit.charges(), [3, 8, 4]);
}

#[tokio::test]
async fn an_estimate_that_is_no_amount_refuses_the_call() {
    #[cycles(estimate = estimate, unit = "tokens")]
    async fn ask(estimate: impl AmountValue) -> Result<(), Error> {
        unreachable!("it must be refused")
    }
    let kit = TestKit::unlimited();
    let errors = kit.scope(async {
        let (negative, huge) = (ask(-1).await, ask(limits::AMOUNT + 1).await);
        [negative, huge, ask(None::<u8>).await, ask("x".parse::<u8>()).await, ask(usd!("$1")).await]
    });
    for error in errors.await.map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        assert!(error.to_string().starts_with("`estimate`"), "{error}");
    }
    assert!(kit.requests().is_empty());
}

#[tokio::test]
async fn metadata_that_is_not_json_refuses_the_call() {
    #[cycles(estimate = 1, metadata = { "grid": HashMap::from([((1, 2), 3)]) })]
    async fn ask() -> Result<(), Error> {
        Ok(())
    }
    let error = TestKit::unlimited().scope(ask()).await.unwrap_err();
    assert!(error.to_string().contains("metadata.grid"), "{error}");
}

#[tokio::test]
async fn run_time_bounds_equal_the_compile_time_ones() {
    let kit = TestKit::unlimited();
    let call = || kit.client().reserve(Amount::tokens(1));
    let text = |length: usize| "é".repeat(length);
    let cases = |over: u8| {
        let (more, later) = (usize::from(over), u64::from(over));
        let tags = (0..limits::TAGS + more).fold(call(), |call, _| call.tag("t"));
        let dimensions =
            (0..limits::DIMENSIONS + more).fold(call(), |c, n| c.dimension(&n.to_string(), "v"));
        [
            ("agent", call().agent("a".repeat(limits::SUBJECT_CHARS + more))),
            ("agent", call().agent("a".repeat(1 - more))),
            ("action_kind", call().action_kind(text(limits::KIND_CHARS + more))),
            ("action_name", call().action_name(text(limits::NAME_CHARS + more))),
            ("action_tags", call().tag(text(limits::TAG_CHARS + more))),
            ("action_tags", tags),
            ("dimensions.k", call().dimension("k", text(limits::DIMENSION_CHARS + more))),
            ("dimensions", dimensions),
            ("ttl_ms", call().ttl(ms(limits::TTL_MS.end() + later))),
            ("ttl_ms", call().ttl(ms(limits::TTL_MS.start() - later))),
            ("grace_period_ms", call().grace_period(ms(limits::GRACE_MS.end() + later))),
            ("estimate", kit.client().reserve(Amount::credits(limits::AMOUNT + later))),
        ]
    };
    for (field, call) in cases(1) {
        let error = call.await.unwrap_err();
        assert!(error.to_string().starts_with(&format!("`{field}`")), "{field}: {error}");
    }
    assert!(kit.requests().is_empty());
    for (field, call) in cases(0) {
        call.await.expect(field).release().await;
    }
    for c in ('\0'..='\u{7f}').chain(['é', '١']) {
        assert_eq!(call().agent(c.to_string()).await.is_ok(), limits::fits_subject(c), "{c:?}");
    }
    let dollars =
        |places: usize| format!("$0.{:0>places$}", 1).parse::<Usd>().map(Usd::microcents).ok();
    assert_eq!(
        [dollars(limits::DOLLAR_PLACES), dollars(limits::DOLLAR_PLACES + 1)],
        [Some(1), None]
    );
}

fn capped() -> Caps {
    Caps::new().max_tokens(50)
}

#[tokio::test]
async fn a_dry_run_answers_and_never_runs_the_body() {
    #[cycles(estimate = estimate, unit = "tokens", dry_run = dry)]
    async fn ask(estimate: u8, dry: bool) -> Result<&'static str, Error> {
        Ok("ran")
    }
    on_both_authorities(&[tokens(10).caps(capped())], async |kit, client| {
        let answer = client.scope(ask(10, true)).await.unwrap_err();
        assert_eq!((answer.kind(), answer.is_ceiling()), (ErrorKind::DryRun, false));
        assert_eq!(
            (answer.decision(), answer.caps()),
            (Some(Decision::AllowWithCaps), Some(&capped()))
        );

        let denial = client.scope(ask(11, true)).await.unwrap_err();
        assert_eq!(
            (denial.kind(), denial.decision()),
            (ErrorKind::BudgetExceeded, Some(Decision::Deny))
        );
        assert!(
            denial.to_string().contains("asked 11 tokens for tenant:test, with 10 tokens left"),
            "{denial}"
        );
        assert_eq!(
            (kit.operations(), kit.reported()),
            (vec![Reserve, Reserve], vec!["Denied".to_owned()])
        );
        assert_eq!(client.scope(ask(10, false)).await.unwrap(), "ran");
    })
    .await;
}

#[tokio::test]
async fn a_shadow_call_reports_runs_and_is_not_charged() {
    #[cycles(estimate = estimate, unit = "tokens", shadow)]
    async fn ask(estimate: u8) -> Result<Decision, Error> {
        let call = current().unwrap();
        call.add_spend(3);
        assert_eq!(call.id(), None);
        Ok(call.decision())
    }
    on_both_authorities(&[tokens(10)], async |kit, client| {
        assert_eq!(client.scope(ask(10)).await.unwrap(), Decision::Allow);
        assert_eq!(client.scope(ask(11)).await.unwrap(), Decision::Deny);
        kit.intercept(|_| Some(Fault::lose_request()));
        assert_eq!(client.scope(ask(1)).await.unwrap(), Decision::Unknown);
        assert!(kit.requests().iter().all(|request| request.body["dry_run"] == true));
        assert_eq!(kit.reported(), ["ShadowAllowed", "ShadowDenied", "ShadowDenied"]);
        assert_eq!(kit.spent_and_held().await, (0, 0));
    })
    .await;
}

#[tokio::test]
async fn a_fallback_degrades_to_a_cheaper_model() {
    #[cycles(estimate = 5, unit = "tokens")]
    async fn small(prompt: String) -> Result<String, Error> {
        Ok(format!("small: {prompt}"))
    }
    #[cycles(estimate = 50, unit = "tokens",
        fallback = |error| if error.is_ceiling() { small(prompt).await } else { Err(error) })]
    async fn large(prompt: String) -> Result<String, Error> {
        Ok(format!("large: {prompt}"))
    }
    fn kind_of(error: Error) -> Option<ErrorKind> {
        Some(error).as_ref().map(Error::kind)
    }
    #[cycles(estimate = 50, unit = "tokens", fallback = kind_of)]
    async fn by_path() -> Option<ErrorKind> {
        None
    }
    on_both_authorities(&[tokens(57)], async |kit, client| {
        assert_eq!(client.scope(large("a".into())).await.unwrap(), "large: a");
        assert_eq!(client.scope(large("b".into())).await.unwrap(), "small: b");
        assert!(client.scope(large("c".into())).await.unwrap_err().is_ceiling());
        assert_eq!(client.scope(by_path()).await, Some(ErrorKind::BudgetExceeded));
        assert_eq!(kit.charges(), [50, 5]);
    })
    .await;
}
