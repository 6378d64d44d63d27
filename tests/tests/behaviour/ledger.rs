//! Wildcards, bounds and conservation, in every store.

mod clock;
mod periods;
mod retention;

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::protocol::{
    CommitRequest, EventCreateRequest, Include, ReleaseRequest, ReservationExtendRequest,
    ReservationQuery, ReservationStatus,
};
use cycles_runtime::testing::{Seed, TestKit};
use cycles_runtime::{
    Amount, Budget, Caps, Client, Error, ErrorKind, Overage, OveragePolicy, Period, Subject, Unit,
};
use cycles_tests::{
    Inspect, Seen, builder_with, in_every_store, ms, reserve_request, secs, spend, tokens,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const DAY: Duration = secs(86_400);
const POLICIES: [OveragePolicy; 3] =
    [OveragePolicy::Reject, OveragePolicy::AllowIfAvailable, OveragePolicy::AllowWithOverdraft];

async fn with_budgets(budgets: &[Budget], test: impl AsyncFn(&TestKit)) {
    in_every_store(builder_with(budgets), test).await;
}

async fn under_the_servers_rules(budgets: &[Budget], test: impl AsyncFn(&TestKit)) {
    in_every_store(builder_with(budgets).ledger_overage(Overage::AllowIfAvailable), test).await;
}

async fn refusal(kit: &TestKit, estimate: u64) -> Error {
    kit.scope(spend(estimate, 0)).await.unwrap_err()
}

#[tokio::test]
async fn each_value_of_a_wildcard_has_its_own_budget_and_the_most_exact_one_wins() {
    let scopes = [
        ("tenant:*/agent:*", 1),
        ("tenant:*/agent:bob", 2),
        ("tenant:test/agent:*", 3),
        ("tenant:test/agent:vip", 4),
    ];
    with_budgets(
        &scopes.map(|(scope, limit)| Budget::new(scope, Amount::tokens(limit))),
        async |kit| {
            for (tenant, agent, limit) in [
                ("x", "a", 1),
                ("x", "b", 1),
                ("x", "bob", 2),
                ("test", "bob", 3),
                ("test", "a", 3),
                ("test", "VIP", 4),
            ] {
                let client = kit.client().with_subject(Subject::new().tenant(tenant).agent(agent));
                client.scope(spend(limit, limit)).await.unwrap();
                assert!(
                    client.scope(spend(1, 1)).await.unwrap_err().is_ceiling(),
                    "{tenant}/{agent}"
                );
            }
            let other_level = kit.client().reserve(Amount::tokens(1)).app("a").await.unwrap_err();
            assert_eq!(other_level.kind(), ErrorKind::NotFound);
        },
    )
    .await;
}

#[tokio::test]
async fn caps_come_only_from_the_budget_of_the_narrowest_scope() {
    with_budgets(&[tokens(10).caps(Caps::new().max_tokens(5))], async |kit| {
        let call = || kit.client().reserve(Amount::tokens(1));
        assert!(call().await.unwrap().call().caps().is_some());
        assert!(call().agent("ada").await.unwrap().call().caps().is_none());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_shows_balances_and_if_denied_when_to_ask_again_but_no_hold_or_caps() {
    let budget = tokens(10).period(Period::Hour).caps(Caps::new().max_tokens(5));
    with_budgets(&[budget], async |kit| {
        kit.scope(spend(1, 1)).await.unwrap();
        for (estimate, allowed) in [(9, true), (10, false)] {
            let mut request = reserve_request(estimate);
            request.dry_run = true;
            let answer = kit.client().api().create_reservation(&request).await.unwrap().body;
            assert_eq!(answer.balances, kit.balances().await.unwrap());
            assert_eq!(
                (answer.reserved.is_some(), answer.caps.is_some(), answer.retry_after_ms),
                (allowed, allowed, (!allowed).then_some(30 * 60_000))
            );
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_says_what_is_left_of_it_and_can_be_extended_up_to_its_last_millisecond() {
    with_budgets(&[tokens(10)], async |kit| {
        let api = kit.client().api();
        let held = api.create_reservation(&reserve_request(1)).await.unwrap().body;
        let id = held.reservation_id.unwrap();
        let extend =
            async || api.extend_reservation(&id, &ReservationExtendRequest::new(2_000)).await;
        assert_eq!(held.remaining_ttl_ms, Some(60_000));
        kit.advance(secs(60));
        assert_eq!(extend().await.unwrap().remaining_ttl_ms, Some(2_000));
        kit.advance(ms(2_001));
        assert_eq!(extend().await.unwrap_err().kind(), ErrorKind::ReservationExpired);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn sweeping_an_overdue_hold_spares_one_in_its_last_millisecond() {
    with_budgets(&[tokens(10)], async |kit| {
        let api = kit.client().api();
        api.create_reservation(&reserve_request(1)).await.unwrap();
        kit.advance(ms(1));
        let id = api.create_reservation(&reserve_request(2)).await.unwrap().body.reservation_id;
        kit.advance(secs(65));
        api.commit_reservation(&id.unwrap(), &CommitRequest::new(Amount::tokens(2))).await.unwrap();
        assert_eq!(kit.spent_and_held().await, (2, 0));
    })
    .await;
}

#[tokio::test]
async fn a_refusal_names_the_debt_the_block_or_the_overdraft_that_caused_it() {
    let budget = |agent, overdraft| {
        Budget::new(format!("tenant:test/agent:{agent}"), Amount::tokens(10))
            .overdraft_limit(Amount::tokens(overdraft))
    };
    under_the_servers_rules(
        &[budget("owing", 0), budget("blocked", 0), budget("deep", 5)],
        async |kit| {
            let ask = |agent| kit.client().reserve(Amount::tokens(1)).agent(agent);
            let mut owing = Seed::default();
            owing.debt = 3;
            kit.seed("tenant:test/agent:owing", Unit::Tokens, owing).await.unwrap();
            ask("blocked").await.unwrap().commit(11).await;
            let deep = ask("deep").overage_policy(OveragePolicy::AllowWithOverdraft).await.unwrap();
            let (api, commit) = (kit.client().api(), CommitRequest::new(Amount::tokens(16)));
            let overdrawn = api.commit_reservation(deep.call().id().unwrap(), &commit).await;
            for (said, cause) in [
                (ask("owing").await.unwrap_err().to_string(), "owing has a debt of 3 tokens"),
                (ask("blocked").await.unwrap_err().to_string(), "blocked is blocked, since"),
                (overdrawn.unwrap_err().to_string(), "deep would pass its overdraft of 5 tokens"),
            ] {
                assert!(said.contains(cause), "{said}");
            }
            assert_eq!(kit.balance("tenant:test/agent:owing").await.overdraft_limit, None);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_list_holds_at_its_edges_and_gives_committed_metadata_only_if_asked() {
    with_budgets(&[tokens(10)], async |kit| {
        let (api, mut query) = (kit.client().api(), ReservationQuery::default());
        let id = api.create_reservation(&reserve_request(1)).await.unwrap().body.reservation_id;
        kit.advance(secs(65));
        let created = Some(UNIX_EPOCH + secs(1_835_346_600));
        (query.from, query.to, query.limit) = (created, created, Some(1));
        let page = api.list_reservations(&query).await.unwrap().body;
        assert_eq!(
            (page.reservations[0].status, page.next_cursor),
            (ReservationStatus::Active, None)
        );

        let mut commit = CommitRequest::new(Amount::tokens(1));
        commit.metadata.insert("n".into(), 1.into());
        api.commit_reservation(&id.unwrap(), &commit).await.unwrap();
        for (include, shown) in [(Include::Metadata, 0), (Include::CommittedMetadata, 1)] {
            query.include = vec![include];
            let page = api.list_reservations(&query).await.unwrap().body;
            assert_eq!(page.reservations[0].committed_metadata.len(), shown);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn random_operations_conserve_every_budget() {
    for seed in 0..12 {
        let each = Budget::new("tenant:test/agent:*", Amount::tokens(300))
            .overdraft_limit(Amount::tokens(seed * 20));
        with_budgets(
            &[tokens(700).overdraft_limit(Amount::tokens(seed % 3 * 150)), each],
            async |kit| {
                let (api, mut rng) = (kit.client().api(), StdRng::seed_from_u64(seed));
                for _ in 0..100 {
                    let mut request = reserve_request(rng.random_range(0..60));
                    request.subject.agent = Some(rng.random_range(0..3).to_string());
                    request.overage_policy = Some(POLICIES[rng.random_range(0..3)]);
                    let held = kit.reserved();
                    let id = held
                        .get(held.len().saturating_sub(rng.random_range(1..4)))
                        .map_or("none", |entry| &entry.id);
                    let mut event = EventCreateRequest::new(
                        request.subject.clone(),
                        request.action.clone(),
                        request.estimate,
                    );
                    event.overage_policy = request.overage_policy;
                    match rng.random_range(0..10) {
                        0..4 => drop(api.create_reservation(&request).await),
                        4..7 => drop(
                            api.commit_reservation(id, &CommitRequest::new(request.estimate)).await,
                        ),
                        7 => {
                            drop(api.release_reservation(id, &ReleaseRequest::new("random")).await);
                        }
                        8 => drop(api.create_event(&event).await),
                        _ => kit.advance(secs(40)),
                    }
                    assert_conserved(kit).await;
                }
                assert!(kit.charges().len() > 5);
            },
        )
        .await;
    }
}

/// Checks each balance against the charges that were answered and the holds that are listed.
async fn assert_conserved(kit: &TestKit) {
    let mut query = ReservationQuery::default();
    (query.status, query.limit) = (Some(ReservationStatus::Active), Some(200));
    let active = kit.client().api().list_reservations(&query).await.unwrap().body.reservations;
    for balance in kit.balances().await.unwrap() {
        let covers = |subject: &Subject| {
            balance.scope == "tenant:test"
                || balance.scope == format!("agent:{}", subject.agent.as_ref().unwrap())
        };
        let charged: u64 =
            kit.committed().iter().filter(|e| covers(&e.subject)).map(|e| e.amount.amount).sum();
        let held: u64 =
            active.iter().filter(|row| covers(&row.subject)).map(|row| row.reserved.amount).sum();
        let [allocated, reserved, spent, debt, most_debt] = [
            balance.allocated,
            balance.reserved,
            balance.spent,
            balance.debt,
            balance.overdraft_limit,
        ]
        .map(|a| a.map_or(0, |a| a.amount));
        assert_eq!(
            (reserved + spent + debt).checked_add_signed(balance.remaining.amount),
            Some(allocated)
        );
        assert!(
            (spent + debt, reserved) == (charged, held)
                && spent + reserved <= allocated
                && debt <= most_debt,
            "{balance:?}"
        );
    }
}

#[tokio::test]
async fn a_call_that_outlives_its_hold_is_told_it_expired_however_many_others_have_finished() {
    let client = Client::builder().tenant("test").budget(tokens(1_000)).build().unwrap();
    let (api, mut request) = (client.api(), reserve_request(10));
    (request.ttl_ms, request.grace_period_ms) = (Some(1_000), Some(0));
    let id = api.create_reservation(&request).await.unwrap().body.reservation_id.unwrap();
    // This ledger runs on the system's clock.
    while api.get_reservation(&id).await.is_ok() {
        std::thread::sleep(ms(20));
    }
    for _ in 0..300 {
        client.scope(spend(1, 1)).await.unwrap();
    }
    let late = api.commit_reservation(&id, &CommitRequest::new(Amount::tokens(7))).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::ReservationExpired);
}

/// A kit's calls go the way that a server's do, and those of a plain client take a short cut.
#[tokio::test]
async fn a_plain_client_settles_every_call_as_a_kit_does() {
    let builder = Client::builder().tenant("test").budget(tokens(400));
    let (kit, seen) = (TestKit::from_builder(builder.clone()).unwrap(), Seen::default());
    let plain = seen.watch(builder).build().unwrap();
    let mut stories = Vec::new();
    for client in [kit.client(), &plain] {
        let (mut rng, mut story) = (StdRng::seed_from_u64(3), Vec::new());
        for _ in 0..60 {
            let policy = POLICIES[rng.random_range(0..3)];
            let asked = client.reserve(Amount::tokens(rng.random_range(1..30)));
            let asked = if rng.random_ratio(1, 6) { asked.shadow() } else { asked };
            let actual = rng.random_ratio(3, 4).then(|| rng.random_range(0..30_u64));
            let guard = asked.overage_policy(policy).await;
            story.push(guard.as_ref().map(|it| it.call().balances().to_vec()).map_err(Error::kind));
            match (guard, actual) {
                (Ok(guard), Some(actual)) => guard.commit(actual).await,
                (Ok(guard), None) => guard.release().await,
                (Err(_), _) => {}
            }
        }
        stories.push(story);
    }
    assert_eq!((&stories[0], kit.reported()), (&stories[1], seen.reported()));
    for expected in ["Committed", "Released", "Capped", "ShadowAllowed", "Denied"] {
        assert!(seen.reported().iter().any(|name| name == expected), "{expected}");
    }
}

#[tokio::test]
async fn the_key_of_a_guarded_call_finds_its_reservation_again_within_its_tenant() {
    let each = Budget::new("tenant:*", Amount::tokens(100));
    let client = Client::builder().tenant("test").budget(each).build().unwrap();
    let guard =
        client.reserve(Amount::tokens(10)).action_kind("test").action_name("raw").await.unwrap();
    let (api, id, mut again) = (client.api(), guard.call().id(), reserve_request(10));
    let held = api.get_reservation(id.unwrap()).await.unwrap().body;
    (again.idempotency_key, again.ttl_ms) = (held.idempotency_key.unwrap(), Some(60_000));
    assert_eq!(api.create_reservation(&again).await.unwrap().reservation_id.as_deref(), id);
    for tenant in 0..500 {
        again.subject.tenant = Some(tenant.to_string());
        assert_ne!(api.create_reservation(&again).await.unwrap().reservation_id.as_deref(), id);
    }
}

#[test]
fn a_call_on_the_ledger_in_memory_never_waits_and_needs_no_runtime() {
    let client = Client::builder().tenant("test").budget(tokens(10)).build().unwrap();
    let call = || futures_util::FutureExt::now_or_never(client.scope(spend(10, 7))).unwrap();
    assert!(call().is_ok() && call().unwrap_err().is_ceiling());
}
