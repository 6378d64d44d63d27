//! Occurrences reach the observer and `tracing`.

use std::io::{Read, Seek};
use std::sync::Arc;

use cycles_runtime::testing::Operation::{Commit, Event, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Client, Error, ErrorKind, Metrics, Occurrence, cycles};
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
    let levels = ["DEBUG", "DEBUG", " INFO", " WARN", "DEBUG", " WARN", "ERROR"]
        .into_iter()
        .zip(kit.occurrences());
    let expected: Vec<String> =
        levels.map(|(level, seen)| format!("{level} cycles: {seen}")).collect();
    let sentences: Vec<&str> =
        log.lines().map(|line| line.split(" kind=").next().unwrap()).collect();
    assert_eq!((sentences, expected.len()), (expected.iter().map(String::as_str).collect(), 7));
    let fields = " scope=\"tenant:test\" action_kind=\"test\" action_name=\"spend\" unit=\"TOKENS\" estimate=";
    let lines: Vec<&str> = log.lines().collect();
    assert!(lines[1].ends_with(&format!("{fields}1 actual=1 charged=1")), "{log}");
    assert!(
        lines[2].ends_with(&format!(
            "kind=\"denied\"{fields}101 budget=\"tenant:test\" error_kind=BudgetExceeded"
        )),
        "{log}"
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
    let Occurrence::RecordSetAside { reservation_id, path, .. } = &served.kit.news()[1] else {
        panic!("{:?}", served.kit.reported());
    };
    assert_eq!(
        (reservation_id.as_deref(), path.as_slice()),
        (call.id(), &*served.files("unresolved"))
    );
    assert!(path.is_some());
}

#[cycles(estimate = 10, actual = 7, unit = "tokens", agent = "ada", action_kind = "llm.completion", action_name = "m",
    metrics = |()| Metrics::new().tokens_input(5).tokens_output(2).model_version("m-2"))]
async fn complete() -> Result<(), Error> {
    tracing::info!(target: "body", "inside");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn occurrences_about_a_call_carry_its_subject_action_amounts_and_metrics() {
    let kit = TestKit::new([tokens(100)]);
    kit.script(Commit, Fault::lose_request());
    kit.scope(complete()).await.unwrap();
    kit.client().flush(None).await;
    let all = kit.occurrences();
    let [
        Occurrence::Reserved { estimate: held, .. },
        Occurrence::Retry { .. },
        Occurrence::Committed { estimate, actual, metrics, .. },
    ] = &all[..]
    else {
        panic!("{all:?}");
    };
    assert_eq!(
        (held.amount, *estimate, actual.amount, metrics.tokens_input),
        (10, Some(*held), 7, Some(5))
    );
    for seen in &all {
        assert_eq!(
            (seen.subject().unwrap().agent.as_deref(), &*seen.action().unwrap().name),
            (Some("ada"), "m")
        );
    }
}

#[tokio::test]
async fn a_calls_span_has_opentelemetrys_names_and_leaves_the_body_in_its_callers() {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .without_time();
    let _logging =
        tracing::subscriber::set_default(subscriber.with_writer(Arc::clone(&file)).finish());
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let kit = TestKit::new([tokens(10)]);
    for _ in 0..2 {
        drop(
            tracing::Instrument::instrument(kit.scope(complete()), tracing::info_span!("outer"))
                .await,
        );
    }
    let mut log = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut log).unwrap();
    for part in [
        " INFO outer: body: inside",
        "outer:cycles.call{otel.name=\"chat m\" gen_ai.operation.name=\"chat\" gen_ai.request.model=\"m\" gen_ai.agent.id=\"ada\"",
        "cycles.outcome=\"success\"",
        "cycles.actual=7 gen_ai.response.model=\"m-2\" gen_ai.usage.input_tokens=5 gen_ai.usage.output_tokens=2}",
        "cycles.outcome=\"denied\"}",
    ] {
        assert!(log.contains(part), "{part} in {log}");
    }
}
