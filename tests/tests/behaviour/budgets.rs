//! Budgets by name, for each user and by plan, and changing them while the program runs.

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{
    Amount, Budget, Caps, Error, ErrorKind, Metrics, Occurrence, OveragePolicy, Period, Subject,
    cycles, id, usd,
};
use cycles_tests::{Inspect, Served, builder_with, in_every_store, on_file, secs, spend, tokens};

use crate::ledger_file::home;

const HOUR: Duration = secs(3_600);

#[cycles(estimate = cost, unit = "tokens", workflow = workflow, dimensions = { "user": user, "plan": plan })]
async fn ask(
    user: Option<&str>,
    plan: Option<&str>,
    workflow: Option<&str>,
    cost: u64,
) -> Result<(), Error> {
    Ok(())
}

fn plan(name: &str, limit: u64) -> Budget {
    tokens(limit).name(name).per("dimensions.user").when("dimensions.plan", name)
}

async fn free_ada(kit: &TestKit, cost: u64) -> Result<(), Error> {
    kit.scope(ask(Some("ada@example.com"), Some("free"), None, cost)).await
}

fn said(kit: &TestKit, part: &str) -> Vec<String> {
    kit.occurrences().iter().map(ToString::to_string).filter(|text| text.contains(part)).collect()
}

#[tokio::test]
async fn a_users_budget_holds_whatever_other_levels_the_call_sets_and_its_denial_names_it() {
    in_every_store(builder_with(&[tokens(100), plan("free", 10), plan("pro", 50)]), async |kit| {
        free_ada(kit, 6).await.unwrap();
        let error = kit
            .scope(ask(Some("ada@example.com"), Some("free"), Some("summarise"), 5))
            .await
            .unwrap_err();
        assert!(
            error.is_ceiling()
                && error
                    .to_string()
                    .starts_with("the budget \"free\" for ada@example.com has too little left"),
            "{error}"
        );
        assert_eq!(
            [&error.details()["budget"], &error.details()["account"]],
            ["free", "ada@example.com"]
        );
        kit.scope(ask(Some("Ada@example.com"), Some("free"), None, 10)).await.unwrap();
        kit.scope(ask(Some("ada@example.com"), Some("pro"), None, 50)).await.unwrap();
        // The refused call held nothing on the tenant.
        assert_eq!(kit.spent_and_held().await, (66, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn several_windows_on_one_key_all_hold() {
    let window =
        |name, limit, period| tokens(limit).name(name).per("dimensions.user").period(period);
    in_every_store(
        builder_with(&[window("hourly", 2, Period::Hour), window("daily", 5, Period::Day)]),
        async |kit| {
            let mut refusers = Vec::new();
            for _ in 0..4 {
                let error = loop {
                    if let Err(error) = free_ada(kit, 1).await {
                        break error;
                    }
                };
                refusers.push(error.details()["budget"].clone());
                kit.advance(error.retry_after().unwrap());
            }
            assert_eq!(
                (refusers, kit.charges().len()),
                (["hourly", "hourly", "daily", "hourly"].map(Into::into).into(), 7)
            );
        },
    )
    .await;
}

#[tokio::test]
async fn unnamed_budgets_of_one_scope_all_hold_if_their_keys_differ_and_their_caps_combine() {
    let per_model = tokens(5)
        .per(["action_name", "agent"])
        .caps(Caps::new().max_tokens(9).allow_tool("a").allow_tool("b"));
    let kit = TestKit::new([
        tokens(12),
        per_model,
        tokens(99).when("agent", "Ada").caps(Caps::new().max_tokens(20).deny_tool("a")),
    ]);
    let call = |model: &'static str, cost| {
        kit.client().reserve(Amount::tokens(cost)).agent("ADA").action_name(model)
    };
    let first = call("a/b", 5).await.unwrap();
    assert_eq!(
        first.call().caps(),
        Some(&Caps::new().max_tokens(9).allow_tool("b").deny_tool("a"))
    );
    let _second = call("c", 5).await.unwrap();
    assert!(
        call("a/b", 1)
            .await
            .unwrap_err()
            .to_string()
            .contains("per action_name and agent for a/b, ada")
    );
    assert!(
        call("d", 3).await.unwrap_err().to_string().starts_with("the budget of tenant:test has")
    );
    assert_eq!(
        kit.client().budget("tenant:test").of("c").of("Ada").standing().await.unwrap().held.amount,
        5
    );
    assert!(
        kit.client()
            .budget("tenant:test")
            .standing()
            .await
            .unwrap_err()
            .to_string()
            .contains("give each a `name`")
    );
}

#[tokio::test]
async fn a_budget_that_is_passed_by_is_named_once_with_the_line_that_would_cover_the_call() {
    let each = Budget::new("tenant:test/agent:*", Amount::tokens(1));
    let dollars = Budget::new("tenant:test", usd!("$1"));
    let kit = TestKit::new([tokens(1_000), each, plan("free", 1), plan("pro", 1), dollars]);
    for _ in 0..2 {
        kit.client()
            .with_subject(Subject::new().workspace("red").agent("ada"))
            .scope(ask(None, Some("x"), None, 5))
            .await
            .unwrap();
        kit.scope(ask(None, Some("pro"), None, 5)).await.unwrap();
        kit.scope(ask(Some("ada"), None, None, 5)).await.unwrap();
        let guard = kit.client().reserve(usd!("$0.01")).action_name("priced").await.unwrap();
        guard.call().set_metrics(Metrics::new().tokens_input(7));
        guard.commit(1).await;
    }
    assert_eq!(
        said(&kit, "the budget"),
        [
            "the budget of tenant:test/agent:* does not cover `ask`, which also sets `workspace`; to cover calls whatever other levels they set, write scope = \"tenant:test\" and per = \"agent\"",
            "the budget \"pro\" does not cover `ask`, which has no dimensions.user; to cover it, give the call `dimensions = { \"user\": .. }`",
            "the budget \"free\" does not cover `ask`, which has no dimensions.plan; to cover it, give the call `dimensions = { \"plan\": .. }`",
            "the budget of tenant:test does not count the tokens that `priced` reports, since that call is in USD_MICROCENTS; to cover it, give the call `unit = \"tokens\"`",
        ]
    );
}

#[tokio::test]
async fn a_budget_for_other_calls_is_not_named_for_lacking_their_plan() {
    let in_dollars = Budget::new("tenant:test", usd!("$1"))
        .per("dimensions.user")
        .when("dimensions.plan", "pro");
    for other in [plan("free", 1).when("workflow", "other"), in_dollars] {
        let kit = TestKit::new([tokens(10), other]);
        kit.scope(ask(Some("ada"), None, None, 5)).await.unwrap();
        assert_eq!(said(&kit, "does not cover"), [""; 0]);
    }
}

#[tokio::test]
async fn a_call_that_only_a_budget_in_another_unit_would_cover_is_told_so() {
    let kit = TestKit::new([Budget::new("tenant:test", usd!("$1")).name("org")]);
    let error = kit.scope(spend(1, 1)).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::UnitMismatch && error.to_string().contains("\"org\" counts USD"),
        "{error}"
    );
}

#[tokio::test]
async fn ids_that_differ_never_share_a_budget_and_status_shows_the_original() {
    let kit = TestKit::new([Budget::new("tenant:test/agent:*", Amount::tokens(10))]);
    for user in ["ada@example.com", "idp|123", "vendor/model:0", "aB3x", "Ab3X", "ab3x", ""] {
        kit.client().reserve(Amount::tokens(10)).agent(id(user)).await.unwrap().commit(10).await;
    }
    let again = kit.client().reserve(Amount::tokens(1)).agent(id("idp|123")).await.unwrap_err();
    assert!(
        again.to_string().starts_with("the budget of tenant:test/agent:idp|123 has"),
        "{again}"
    );
    let status = kit.client().status_of("agent:ada@example.com").await;
    assert!(
        status
            .to_string()
            .contains("  tenant:test/agent:ada@example.com\n    [....................] 0%"),
        "{status}"
    );
    assert!(kit.client().status_of("agent:*").await.to_string().contains("agent:ada@example.com"));
    let raw = kit.client().reserve(Amount::tokens(1)).agent("ada@example.com").await.unwrap_err();
    assert!(raw.to_string().contains("cycles_runtime::id"), "{raw}");
}

#[tokio::test(start_paused = true)]
async fn a_day_ends_at_midnight_in_its_zone_however_long_that_makes_it() {
    for (zone, period, start, hours) in [
        ("America/New_York", Period::Day, "2028-03-12T05:00:00Z", 23.0),
        ("america/new_york", Period::Day, "2028-11-05T04:00:00Z", 25.0),
        ("Australia/Lord_Howe", Period::Day, "2028-04-01T13:00:00Z", 24.5),
        // This day has no midnight, and starts at one.
        ("America/Santiago", Period::Day, "2028-09-03T04:00:00Z", 23.0),
        ("Asia/Kathmandu", Period::Hour, "2028-03-01T00:15:00Z", 1.0),
        ("Asia/Tokyo", Period::Month, "2028-01-31T15:00:00Z", 29.0 * 24.0),
    ] {
        let kit = TestKit::new([tokens(1).period(period).timezone(zone)]);
        let start = UNIX_EPOCH
            + secs(start.parse::<jiff::Timestamp>().unwrap().as_second().cast_unsigned());
        for at in [start - secs(1), start] {
            kit.set_time(at);
            kit.scope(spend(1, 1)).await.unwrap();
        }
        assert_eq!(
            kit.scope(spend(1, 1)).await.unwrap_err().retry_after(),
            Some(HOUR.mul_f64(hours)),
            "{zone}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_comes_once_among_all_processes_and_again_only_after_a_reset_or_a_raise() {
    let (_dir, path) = home(0);
    let kits = [(); 2]
        .map(|()| on_file(&path, plan("free", 10).period(Period::Day).warn_at(80).warn_at(50)));
    let heard = || {
        let percent = |seen| {
            if let Occurrence::BudgetWarning { percent, .. } = seen { Some(percent) } else { None }
        };
        kits.each_ref()
            .map(|kit| kit.occurrences().into_iter().filter_map(percent).collect::<Vec<_>>())
    };
    for (kit, cost) in [(0, 4), (1, 1), (0, 1), (0, 2), (1, 1)] {
        free_ada(&kits[kit], cost).await.unwrap();
    }
    assert_eq!(heard(), [[80], [50]]);
    assert_eq!(
        said(&kits[0], "%"),
        ["the budget \"free\" for ada@example.com has reached 80%: 8 tokens spent of 10 tokens"]
    );

    kits[0]
        .client()
        .budget("free")
        .of("ada@example.com")
        .set_limit(Amount::tokens(15))
        .await
        .unwrap();
    free_ada(&kits[1], 3).await.unwrap();
    kits[0].advance(HOUR * 24);
    free_ada(&kits[0], 15).await.unwrap();
    assert_eq!(heard(), [vec![80, 50, 80], vec![50, 80]]);
}

#[tokio::test(start_paused = true)]
async fn credit_is_used_after_the_allowance_lasts_across_periods_and_counts_once_for_each_key() {
    in_every_store(builder_with(&[plan("free", 10).period(Period::Day)]), async |kit| {
        let ada = kit.client().budget("free").of("ada@example.com");
        let figures = async || {
            let standing = ada.standing().await.unwrap();
            (standing.spent.amount, standing.credit.amount, standing.left.amount)
        };
        assert_eq!(figures().await, (0, 0, 10));
        ada.credit(Amount::tokens(20), "invoice-1").await.unwrap();
        free_ada(kit, 14).await.unwrap();
        assert_eq!(figures().await, (14, 16, 16));
        // Long enough for any other key, and any empty account, to be forgotten.
        for _ in 0..3 {
            kit.advance(HOUR * 24 * 50);
            kit.scope(ask(Some("bob"), Some("free"), None, 1)).await.unwrap();
        }
        ada.credit(Amount::tokens(20), "invoice-1").await.unwrap();
        assert_eq!(figures().await, (0, 16, 26));
        for (amount, kind) in [
            (Amount::tokens(21), ErrorKind::IdempotencyMismatch),
            (usd!("$1").into(), ErrorKind::UnitMismatch),
        ] {
            assert_eq!(ada.credit(amount, "invoice-1").await.unwrap_err().kind(), kind);
        }
        assert_eq!(
            ada.credit(Amount::tokens(1), "").await.unwrap_err().kind(),
            ErrorKind::InvalidRequest
        );
    })
    .await;
}

#[tokio::test]
async fn a_limit_of_zero_with_credit_is_a_wallet_whose_top_up_pays_for_an_overshoot() {
    in_every_store(builder_with(&[tokens(0).name("wallet")]), async |kit| {
        let wallet = kit.client().budget("wallet");
        assert_eq!(kit.scope(spend(1, 1)).await.unwrap_err().retry_after(), None);
        wallet.credit(Amount::tokens(10), "a").await.unwrap();
        kit.scope(spend(10, 13)).await.unwrap();
        let standing = wallet.credit(Amount::tokens(10), "b").await.unwrap();
        assert_eq!(
            standing.to_string(),
            "7 tokens left (limit 0 tokens, credit 7 tokens, spent 13 tokens, held 0 tokens)"
        );
    })
    .await;
}

#[tokio::test]
async fn a_top_up_pays_off_debt_first() {
    let budget = tokens(10).overdraft_limit(Amount::tokens(50));
    in_every_store(builder_with(&[budget]), async |kit| {
        let asked = kit.client().reserve(Amount::tokens(1));
        asked.overage_policy(OveragePolicy::AllowWithOverdraft).await.unwrap().commit(40).await;
        for (key, debt, left) in [("a", Some(Amount::tokens(10)), -10), ("b", None, 10)] {
            kit.client().budget("tenant:test").credit(Amount::tokens(20), key).await.unwrap();
            let balance = kit.balance("tenant:test").await;
            assert_eq!((balance.debt, balance.remaining.amount), (debt, left));
        }
    })
    .await;
}

#[tokio::test]
async fn a_change_is_seen_by_another_process_at_its_next_call_and_is_in_the_history() {
    let (_dir, path) = home(0);
    let [ours, theirs] = [(); 2].map(|()| on_file(&path, plan("free", 10)));
    let ada = ours.client().budget("free").of("ada@example.com");
    ada.set_limit(Amount::tokens(30)).await.unwrap();
    free_ada(&theirs, 30).await.unwrap();
    assert_eq!(ada.clear_limit().await.unwrap().left.amount, 0);
    ada.credit(Amount::tokens(25), "k").await.unwrap();
    free_ada(&theirs, 25).await.unwrap();
    free_ada(&theirs, 1).await.unwrap_err();
    let sql = "SELECT group_concat(kind || ' ' || ifnull(amount, '-'), ', ') FROM history";
    let history: String =
        rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(history, "limit 30, charge 30, limit -, credit 25, charge 25");
}

#[tokio::test]
async fn an_account_that_cannot_be_found_or_changed_says_why() {
    let each = Budget::new("tenant:*", Amount::tokens(3)).name("each").per("agent");
    let any_app = Budget::new("tenant:test/app:*", Amount::tokens(1));
    let served = Served::of(TestKit::new([plan("free", 10), tokens(1).name("org"), each, any_app]));
    let client = served.kit.client();
    for (account, why) in [
        (client.budget("fre").of("ada"), "there is no budget \"fre\"; the nearest is \"free\""),
        (client.budget("free"), "has an account for each dimensions.user"),
        (client.budget("tenant:test/app:*"), "has an account for each app"),
        (client.budget("org").of("ada"), "has one account"),
        (served.client().budget("free").of("ada"), "use that server's admin API"),
    ] {
        for error in
            [account.standing().await.unwrap_err(), account.clear_limit().await.unwrap_err()]
        {
            assert!(error.to_string().contains(why), "{error}");
        }
    }
    client.budget("each").of("Ada").credit(Amount::tokens(1), "k").await.unwrap();
    assert_eq!(client.budget("each").of("test").of("ada").standing().await.unwrap().left.amount, 4);
}

#[tokio::test(start_paused = true)]
async fn spend_that_is_stuck_keeps_its_room_on_a_named_budget_across_tenants() {
    let kit = TestKit::new([Budget::new("app:shop", Amount::tokens(100)).name("shop")]);
    kit.intercept(|it| {
        (it.body["actual"]["amount"] == 60).then(|| cycles_tests::error_reply(403, "FORBIDDEN"))
    });
    let call = |tenant, cost| {
        kit.client().reserve(Amount::tokens(cost)).tenant(tenant).app("shop").ttl(secs(2))
    };
    call("one", 60).await.unwrap().commit(60).await;
    tokio::time::sleep(secs(100)).await;
    assert!(
        call("another", 41).await.unwrap_err().is_ceiling() && call("another", 40).await.is_ok()
    );
}

#[tokio::test]
async fn a_call_that_lacks_a_budgets_keys_is_told_to_set_them() {
    let kit = TestKit::new([tokens(10).per("dimensions.user").when("dimensions.plan", "free")]);
    let refusal = kit.scope(spend(1, 1)).await.unwrap_err().to_string();
    assert!(refusal.contains("add one for tenant:test, or set the keys"), "{refusal}");
}
