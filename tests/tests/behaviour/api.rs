//! The typed operations, on both authorities.

use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::protocol::{
    BalanceQuery, CommitRequest, DecisionRequest, EventCreateRequest, Include, ReleaseRequest,
    ReservationExtendRequest, ReservationQuery, ReservationStatus, SortBy, SortDirection,
};
use cycles_runtime::testing::Operation::{Balances, Decide, List};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Budget, Caps, Client, Decision, ErrorKind, Subject};
use cycles_tests::{Inspect, Served, ms, on_both_authorities, reserve_request, secs, tokens};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

fn decision(estimate: Amount) -> DecisionRequest {
    let request = reserve_request(0);
    DecisionRequest::new(request.subject, request.action, estimate)
}

#[tokio::test]
async fn a_reservation_is_created_extended_read_and_committed() {
    on_both_authorities(&[tokens(100)], async |kit, client| {
        let (api, mut request) = (client.api(), reserve_request(30));
        request.metadata.insert("at".into(), "reserve".into());
        let created = api.create_reservation(&request).await.unwrap().body;
        let id = created.reservation_id.unwrap();
        let extended =
            api.extend_reservation(&id, &ReservationExtendRequest::new(5_000)).await.unwrap();
        assert_eq!(extended.expires_at_ms, created.expires_at_ms.unwrap() + 5_000);

        let mut commit = CommitRequest::new(Amount::tokens(20));
        commit.metadata.insert("at".into(), "commit".into());
        assert_eq!(
            api.commit_reservation(&id, &commit).await.unwrap().released,
            Some(Amount::tokens(10))
        );
        let detail = api.get_reservation(&id).await.unwrap().body;
        assert_eq!(
            (detail.status, detail.committed),
            (ReservationStatus::Committed, Some(Amount::tokens(20)))
        );
        assert_eq!(
            (detail.metadata, detail.committed_metadata),
            (request.metadata, commit.metadata)
        );
        let late = api.release_reservation(&id, &ReleaseRequest::new("late")).await.unwrap_err();
        assert_eq!(
            (late.kind(), late.code()),
            (ErrorKind::ReservationFinalized, Some("RESERVATION_FINALIZED"))
        );

        let event = EventCreateRequest::new(request.subject, request.action, Amount::tokens(5));
        assert_eq!(api.create_event(&event).await.unwrap().balances[0].remaining.amount, 75);

        let id = api
            .create_reservation(&reserve_request(30))
            .await
            .unwrap()
            .body
            .reservation_id
            .unwrap();
        kit.advance(secs(66));
        assert_eq!(
            api.get_reservation(&id).await.unwrap_err().kind(),
            ErrorKind::ReservationExpired
        );
        assert_eq!(kit.spent_and_held().await, (25, 0));
        assert_eq!(api.get_evidence_jwks().await.unwrap_err().kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test]
async fn decide_answers_with_a_reason_and_remembers_its_key() {
    on_both_authorities(&[tokens(10)], async |_, client| {
        let api = client.api();
        let mut first = decision(Amount::tokens(10));
        assert_eq!(api.decide(&first).await.unwrap().decision, Decision::Allow);
        api.create_reservation(&reserve_request(1)).await.unwrap();
        assert_eq!(api.decide(&first).await.unwrap().decision, Decision::Allow);
        let denied = api.decide(&decision(Amount::tokens(10))).await.unwrap().body;
        assert_eq!(
            (denied.decision, denied.reason_code.as_deref()),
            (Decision::Deny, Some("BUDGET_EXCEEDED"))
        );
        assert_eq!(
            api.decide(&decision(Amount::credits(1))).await.unwrap_err().kind(),
            ErrorKind::UnitMismatch
        );

        first.estimate.amount = 9;
        assert_eq!(api.decide(&first).await.unwrap_err().kind(), ErrorKind::IdempotencyMismatch);
        first.subject = Subject::new().tenant("stranger");
        assert_eq!(
            api.decide(&first).await.unwrap().reason_code.as_deref(),
            Some("BUDGET_NOT_FOUND")
        );
    })
    .await;
}

async fn amounts(client: &Client, filter: impl FnOnce(&mut ReservationQuery)) -> Vec<u64> {
    let mut query = ReservationQuery::default();
    (query.limit, query.sort_by, query.sort_dir) =
        (Some(2), Some(SortBy::Reserved), Some(SortDirection::Asc));
    filter(&mut query);
    client.api().reservations(query).map_ok(|row| row.reserved.amount).try_collect().await.unwrap()
}

#[tokio::test]
async fn lists_filter_sort_and_page() {
    let everyone = Budget::new("tenant:*", Amount::tokens(100));
    on_both_authorities(&[everyone], async |kit, client| {
        let (api, at) = (client.api(), |hours: u64| Some(UNIX_EPOCH + secs(hours * 3_600)));
        for (hour, amount, tenant, agent, ttl_hours) in
            [(10, 3, "b", "Ada", 24), (12, 1, "c", "bob", 1), (14, 2, "a", "ada", 12)]
        {
            kit.set_time(at(hour).unwrap() + secs(60));
            let mut request = reserve_request(amount);
            (request.subject, request.ttl_ms) =
                (Subject::new().tenant(tenant).agent(agent), Some(ttl_hours * 3_600_000));
            request.idempotency_key = format!("key-{amount}");
            request.metadata.insert("n".into(), amount.into());
            api.create_reservation(&request).await.unwrap();
        }
        api.release_reservation(&kit.reserved()[0].id, &ReleaseRequest::new("done")).await.unwrap();

        assert_eq!(amounts(client, |_| {}).await, [1, 2, 3]);
        assert_eq!(amounts(client, |q| (q.sort_by, q.sort_dir) = (None, None)).await, [2, 1, 3]);
        for (by, order) in [
            (SortBy::Tenant, [2, 3, 1]),
            (SortBy::ScopePath, [2, 3, 1]),
            (SortBy::Status, [2, 1, 3]),
            (SortBy::ExpiresAtMs, [1, 2, 3]),
        ] {
            assert_eq!(amounts(client, |q| q.sort_by = Some(by)).await, order, "{by:?}");
        }
        assert_eq!(amounts(client, |q| q.agent = Some("ADA".into())).await, [2, 3]);
        assert_eq!(amounts(client, |q| q.status = Some(ReservationStatus::Expired)).await, [1]);
        assert_eq!(amounts(client, |q| q.idempotency_key = Some("key-2".into())).await, [2]);
        assert_eq!(amounts(client, |q| (q.from, q.to) = (at(11), at(13))).await, [1]);
        assert_eq!(
            amounts(client, |q| (q.expires_from, q.expires_to) = (at(14), at(27))).await,
            [2]
        );
        assert_eq!(amounts(client, |q| q.finalized_from = at(0)).await, [3]);
        assert_eq!(amounts(client, |q| q.finalized_to = at(14)).await, [0; 0]);

        let mut query = ReservationQuery::default();
        assert!(api.list_reservations(&query).await.unwrap().reservations[0].metadata.is_empty());
        query.include = vec![Include::Metadata, Include::Evidence];
        assert_eq!(api.list_reservations(&query).await.unwrap().reservations[0].metadata["n"], 2);
        (query.from, query.to) = (at(2), at(1));
        assert_eq!(
            api.list_reservations(&query).await.unwrap_err().kind(),
            ErrorKind::InvalidRequest
        );

        let balances: Vec<_> =
            api.balances(Subject::new().tenant("a").into()).try_collect().await.unwrap();
        assert_eq!((balances.len(), balances[0].remaining.amount), (1, 98));
        assert_eq!(
            api.get_balances(&BalanceQuery::default()).await.unwrap_err().kind(),
            ErrorKind::InvalidRequest
        );
    })
    .await;
}

#[tokio::test]
async fn an_empty_last_page_ends_a_list_and_a_repeated_cursor_is_an_error() {
    let served = Served::new(100);
    let row =
        json!({ "scope": "t", "scope_path": "t", "remaining": { "unit": "TOKENS", "amount": 1 } });
    let list = async |pages: &[(usize, Option<&str>, Option<bool>)]| {
        for &(rows, next_cursor, has_more) in pages {
            let page = json!({ "balances": vec![&row; rows], "next_cursor": next_cursor, "has_more": has_more });
            served.kit.script(Balances, Fault::reply(200, &[], page.to_string()));
        }
        let rows = served.client().api().balances(Subject::new().tenant("test").into());
        rows.map(|row| row.is_ok()).collect::<Vec<_>>().await
    };
    assert_eq!(list(&[(2, Some("a"), Some(true)), (0, None, Some(false))]).await, [true; 2]);
    assert_eq!(list(&[(1, Some("a"), None), (0, Some("b"), None)]).await, [true]);
    assert_eq!(list(&[(0, Some("a"), Some(true)), (1, Some("b"), Some(false))]).await, [true]);
    let looping =
        [(1, Some("a"), Some(true)), (1, Some("b"), Some(true)), (1, Some("a"), Some(true))];
    assert_eq!(list(&looping).await, [true, true, true, false]);
    assert_eq!(served.kit.sent(Balances).len(), 9);
}

#[tokio::test]
async fn filters_stay_text_in_the_query() {
    let served = Served::new(100);
    let mut query = ReservationQuery::default();
    query.idempotency_key = Some("a&status=ACTIVE #é".into());
    query.from = Some(UNIX_EPOCH + ms(1_500));
    query.include = vec![Include::Metadata, Include::CommittedMetadata];
    served.client().api().list_reservations(&query).await.unwrap();
    assert_eq!(
        served.kit.sent(List)[0].target,
        "/v1/reservations?idempotency_key=a%26status%3DACTIVE+%23%C3%A9&from=1970-01-01T00%3A00%3A01.5Z\
         &include=metadata%2Ccommitted_metadata"
    );
    query.from = Some(UNIX_EPOCH + Duration::from_secs(1 << 39));
    assert!(served.client().api().list_reservations(&query).await.is_err());
    (query.from, query.limit) = (None, Some(201));
    assert!(served.client().api().list_reservations(&query).await.is_err());
    assert_eq!(served.kit.requests().len(), 1);
}

#[tokio::test]
async fn headers_are_readable_on_replies_and_errors() {
    let kit = TestKit::unlimited();
    let headers = [
        ("X-Request-Id", "r"),
        ("X-Cycles-Trace-Id", "t"),
        ("X-Cycles-Tenant", "acme"),
        ("X-RateLimit-Remaining", "4"),
        ("X-RateLimit-Reset", "1700"),
        ("Retry-After", "9"),
    ];
    kit.script(Decide, Fault::reply(200, &headers, r#"{"decision":"ALLOW"}"#));
    kit.script(Decide, Fault::reply(429, &headers, ""));
    kit.script(Decide, Fault::reply(429, &[("Retry-After", "Wed, 21 Oct 2026 07:28:00 GMT")], ""));
    let served = Served::of(kit);
    let (api, request) = (served.client().api(), decision(Amount::tokens(1)));
    for info in [
        api.decide(&request).await.unwrap().info,
        api.decide(&request).await.unwrap_err().info().clone(),
    ] {
        assert_eq!(
            [info.request_id, info.trace_id, info.tenant].map(Option::unwrap),
            ["r", "t", "acme"]
        );
        assert_eq!(
            (info.rate_limit_remaining, info.rate_limit_reset, info.retry_after),
            (Some(4), Some(1_700), Some(secs(9)))
        );
    }
    assert_eq!(api.decide(&request).await.unwrap_err().retry_after(), None);
}

#[tokio::test]
async fn a_newer_servers_codes_reasons_and_values_are_tolerated() {
    let served = Served::new(100);
    let (client, request) = (served.client(), decision(Amount::tokens(1)));
    served.kit.script(
        Decide,
        Fault::reply(
            200,
            &[],
            r#"{"decision":"MAYBE","caps":null,"affected_scopes":null,"new":1}"#,
        ),
    );
    assert!(!client.api().decide(&request).await.unwrap().decision.is_allowed());

    served.kit.script(Decide, cycles_tests::error_reply(409, "QUOTA_GONE"));
    let error = client.api().decide(&request).await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Unknown, Some("QUOTA_GONE")));

    let denial = r#"{"decision":"DENY","reason_code":"ACTION_KIND_DENIED","retry_after_ms":5,"affected_scopes":[]}"#;
    served.kit.script(cycles_runtime::testing::Operation::Reserve, Fault::reply(200, &[], denial));
    let error = client.reserve(Amount::tokens(1)).await.unwrap_err();
    assert_eq!(
        (error.is_ceiling(), error.code(), error.retry_after()),
        (true, Some("ACTION_KIND_DENIED"), Some(ms(5)))
    );
}

#[test]
fn an_allowlist_overrides_a_denylist_and_letter_case_counts() {
    let mut caps = Caps::default();
    let allowed =
        |caps: &Caps| ["search", "Search", "shell"].map(|tool| caps.is_tool_allowed(tool));
    assert_eq!(allowed(&caps), [true; 3]);
    caps.tool_denylist = vec!["search".into()];
    assert_eq!(allowed(&caps), [false, true, true]);
    caps.tool_allowlist = vec!["search".into()];
    assert_eq!(allowed(&caps), [true, false, false]);
}
