//! Occurrences reach the observer and `tracing`.

use std::io::{Read, Seek};
use std::sync::Arc;

use cycles_runtime::testing::Operation::{Commit, Event, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Client, ErrorKind, Occurrence};
use cycles_tests::{Inspect, Served, spend, tokens};

#[tokio::test(start_paused = true)]
async fn each_occurrence_is_logged_at_a_fitting_level_and_a_ceiling_is_no_error() {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).without_time();
    let _logging =
        tracing::subscriber::set_default(subscriber.with_writer(Arc::clone(&file)).finish());
    // While there is only one subscriber, a thread without it would switch a message off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());

    let kit = TestKit::new([tokens(100)]);
    kit.scope(spend(1, 1)).await.unwrap();
    kit.scope(spend(101, 1)).await.unwrap_err();
    kit.script(Reserve, Fault::deny(ErrorKind::Unauthorized));
    kit.scope(spend(1, 1)).await.unwrap_err();
    kit.script(Commit, Fault::lose_request());
    kit.script(Commit, Fault::deny(ErrorKind::TenantClosed));
    kit.scope(spend(1, 1)).await.unwrap();
    kit.client().flush(None).await;

    let mut log = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut log).unwrap();
    let levels = ["DEBUG", " INFO", " WARN", " WARN", "ERROR"].into_iter().zip(kit.occurrences());
    let expected: Vec<String> =
        levels.map(|(level, seen)| format!("{level} cycles: {seen}")).collect();
    assert_eq!(
        (log.lines().collect::<Vec<_>>(), expected.len()),
        (expected.iter().map(String::as_str).collect(), 5)
    );
}

#[tokio::test]
async fn an_observer_that_panics_costs_no_settlement() {
    let builder = Client::builder()
        .tenant("test")
        .budget(tokens(100))
        .observer(|_| panic!("in the observer"));
    let kit = TestKit::from_builder(builder).unwrap();
    assert_eq!(kit.scope(spend(10, 7)).await.unwrap(), 7);
    assert_eq!((kit.charges(), kit.reported()), (vec![7], vec!["Committed".to_owned()]));
}

#[tokio::test]
async fn a_denial_says_who_asked_for_what() {
    let kit = TestKit::new([tokens(5)]);
    let ask = |amount| kit.client().reserve(Amount::tokens(amount)).agent("ada").action_name("m");
    ask(6).await.unwrap_err();
    drop((ask(7).shadow().await, ask(5).shadow().await));
    let asked = kit.occurrences().into_iter().map(|seen| match seen {
        Occurrence::Denied { subject, action, estimate, .. }
        | Occurrence::ShadowDenied { subject, action, estimate, .. }
        | Occurrence::ShadowAllowed { subject, action, estimate, .. } => {
            format!("{} {} {estimate}", subject.agent.unwrap(), action.name)
        }
        other => panic!("{other}"),
    });
    assert_eq!(asked.collect::<Vec<_>>(), ["ada m 6 tokens", "ada m 7 tokens", "ada m 5 tokens"]);
}

#[tokio::test]
async fn late_spend_is_reported_under_its_reservations_id() {
    let served = Served::new(100);
    let client = served.journaled().build().unwrap();
    let guard = client.reserve(Amount::tokens(10)).await.unwrap();
    let call = guard.call().clone();
    guard.commit(1).await;
    served.kit.script(Event, Fault::deny(ErrorKind::NotFound));
    call.add_spend(5);
    served.kit.wait_until_reported("RecordSetAside").await;
    let Occurrence::RecordSetAside { reservation_id, path, .. } = &served.kit.occurrences()[1]
    else {
        panic!("{:?}", served.kit.reported());
    };
    assert_eq!(
        (reservation_id.as_deref(), path.as_slice()),
        (call.id(), &*served.files("unresolved"))
    );
    assert!(path.is_some());
}
