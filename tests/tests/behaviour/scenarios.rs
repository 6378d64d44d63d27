//! The twelve scenarios of the protocol's SDK recovery profile. Restarts are real, by `kill -9`.

use cycles_runtime::testing::Operation::{Commit, Event, Extend, Release, Reserve};
use cycles_runtime::testing::{Fault, Gate, TestKit};
use cycles_runtime::{Amount, Error, cycles};
use cycles_tests::{
    Inspect, PATIENCE, Served, records_under, secs, spec_yaml, spend, tokens, until,
};
use serde_json::json;

use crate::journal::{Planted, standard_name};
use crate::process::{Running, finish, served_worker};

fn assert_identical(requests: &[cycles_runtime::testing::Received], count: usize) {
    assert_eq!(requests.len(), count);
    let key = |at: usize| requests[at].headers.get("x-idempotency-key");
    assert!((1..count).all(|at| requests[at].text == requests[0].text && key(at) == key(0)));
}

/// Declares the tests, and lists them for the check against the catalogue.
macro_rules! scenarios {
    ($($(#[$attribute:meta])* async fn $name:ident() $body:block)*) => {
        const TESTS: &[&str] = &[$(stringify!($name)),*];
        $($(#[$attribute])* async fn $name() $body)*
    };
}

#[test]
#[ignore = "needs CYCLES_SPEC_DIR"]
fn every_scenario_in_the_catalogue_has_a_test_and_a_row_in_the_docs() {
    let catalogue = spec_yaml("recovery-scenarios.yaml");
    let scenarios = catalogue["scenarios"].as_array().unwrap();
    assert!(scenarios.len() >= 12);
    let docs = include_str!("../../../docs/recovery.md");
    for id in scenarios.iter().map(|scenario| scenario["id"].as_str().unwrap()) {
        let test = TESTS.iter().find(|test| test.starts_with(&id.to_lowercase().replace('-', "_")));
        let test = test.unwrap_or_else(|| panic!("{id} has no test"));
        assert!(docs.contains(&format!("| {id} | `{test}` |")), "the docs lack {id}");
    }
}

/// Kills a worker whose first commit is in flight, and so leaves its record.
async fn killed_in_flight(served: &Served, fault: Fault) {
    served.kit.script(Commit, fault);
    let _worker = Running::start(&mut served_worker("spend", served));
    served.kit.wait_for(Commit, 1).await;
}

scenarios! {
    #[tokio::test]
    async fn cr_core_001_lost_commit_response_reuses_the_key() {
        let served = Served::new(100);
        served.kit.script(Commit, Fault::lose_reply());
        served.client().scope(spend(10, 7)).await.unwrap();
        served.kit.wait_until_reported("Committed").await;
        assert_eq!(served.kit.operations(), [Reserve, Commit, Commit]);
        assert_identical(&served.kit.sent(Commit), 2);
        assert_eq!(served.kit.spent_and_held().await, (7, 0));
    }

    #[tokio::test]
    async fn cr_core_002_expired_commit_falls_back_to_an_event() {
        #[cycles(estimate = 10, actual = 7, unit = "tokens", agent = "ada", action_tags = ["t"],
            overage_policy = "reject", metadata = { "job": 4 })]
        async fn slow(kit: &TestKit) -> Result<(), Error> {
            kit.advance(secs(100));
            Ok(())
        }
        let served = Served::new(100);
        served.client().scope(slow(&served.kit)).await.unwrap();
        served.kit.wait_until_reported("RecoveredByEvent").await;
        let [reserve, commit, event] = &served.kit.requests()[..] else { panic!() };
        assert_eq!((commit.operation, event.operation), (Commit, Event));
        let expected = json!({
            "idempotency_key": commit.body["idempotency_key"],
            "subject": reserve.body["subject"], "action": reserve.body["action"],
            "actual": commit.body["actual"], "metrics": commit.body["metrics"],
            "metadata": { "job": 4, "recovered_reservation_id": commit.reservation_id,
                "recovery_reason": "commit_after_reservation_expired" },
        });
        assert_eq!(event.body, expected);
        assert_eq!(served.kit.spent_and_held().await, (7, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn cr_core_003_heartbeat_failure_is_reported_and_not_fatal() {
        #[cycles(estimate = 10, actual = 7, unit = "tokens")]
        async fn slow() -> Result<&'static str, Error> {
            tokio::time::sleep(secs(70)).await;
            Ok("finished")
        }
        let kit = TestKit::new([tokens(100)]);
        kit.script(Extend, Fault::lose_request());
        assert_eq!(kit.scope(slow()).await.unwrap(), "finished");
        assert_eq!(kit.operations(), [Reserve, Extend, Extend, Commit]);
        assert_identical(&kit.sent(Extend), 2);
        let report = kit.news()[0].to_string();
        assert!(report.starts_with(&format!("{}: not extended, retrying", kit.reserved()[0].id)), "{report}");
    }

    #[tokio::test]
    async fn cr_core_004_an_invalid_success_stays_ambiguous() {
        let valid = r#"{"status":"COMMITTED","charged":{"unit":"TOKENS","amount":7}}"#;
        for (status, body) in [
            (202, valid),
            (204, ""),
            (200, "ok"),
            (200, r#"{"status":"COMMITTED"}"#),
            (200, &valid.replace("COMMITTED", "PENDING")),
            (200, &valid.replace('7', "-7")),
            (200, &valid.replace("TOKENS", "BEANS")),
        ] {
            let served = Served::new(100);
            served.kit.script(Commit, Fault::reply(status, &[], body));
            served.client().scope(spend(10, 7)).await.unwrap();
            served.kit.wait_until_reported("Committed").await;
            assert_identical(&served.kit.sent(Commit), 2);
            assert_eq!(served.kit.spent_and_held().await, (7, 0), "{status} {body}");
        }
    }

    #[tokio::test]
    async fn cr_durable_001_the_first_commit_is_journaled_before_it_leaves() {
        let (served, gate) = (Served::new(100), Gate::new());
        let (seen, on_disk) = std::sync::mpsc::channel();
        let dir = served.dir.path().to_owned();
        served.kit.intercept(move |request| {
            (request.operation == Commit).then(|| seen.send(records_under(&dir)))?.unwrap();
            Some(Fault::hold_reply(&gate))
        });
        let worker = Running::start(&mut served_worker("spend", &served));
        until(|| served.kit.charges() == [7]).await;
        drop(worker);
        assert_eq!(on_disk.recv().unwrap()[0]["commit_body"], served.kit.sent(Commit)[0].body);
        assert_eq!(served.records().len(), 1);

        served.kit.intercept(|_| None);
        let _restarted = Running::start(&mut served_worker("linger", &served));
        until(|| served.records().is_empty()).await;
        assert_identical(&served.kit.sent(Commit), 2);
        assert_eq!(served.kit.spent_and_held().await, (7, 0));
    }

    #[tokio::test]
    async fn cr_durable_002_a_replayed_expired_commit_switches_durably_to_an_event() {
        let served = Served::new(100);
        killed_in_flight(&served, Fault::hang()).await;
        served.kit.advance(secs(100));
        served.kit.script(Event, Fault::hold_reply(&Gate::new()));
        let second = Running::start(&mut served_worker("linger", &served));
        served.kit.wait_for(Event, 1).await;
        assert_eq!(served.records()[0]["mode"], "event");
        drop(second);

        finish(&mut served_worker("flush", &served));
        assert_eq!(served.kit.operations(), [Reserve, Commit, Commit, Event, Event]);
        assert_identical(&served.kit.sent(Event), 2);
        assert_eq!(served.kit.sent(Event)[0].body["idempotency_key"], served.kit.sent(Commit)[0].body["idempotency_key"]);
        assert_eq!((served.records(), served.kit.spent_and_held().await), (vec![], (7, 0)));
    }

    #[tokio::test]
    async fn cr_durable_003_the_rate_limit_floor_survives_a_restart() {
        let now_ms = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let (served, began) = (Served::new(100), now_ms());
        served.kit.script(Commit, Fault::throttle(2));
        let mut first = Running::start(&mut served_worker("spend-and-linger", &served));
        assert_eq!(first.line(), "7");
        drop(first);
        let floor = u128::from(served.records()[0]["not_before_ms"].as_u64().unwrap());
        assert!(floor >= began + 2_000);

        let (arrived, arrival) = std::sync::mpsc::channel();
        served.kit.intercept(move |_| arrived.send(now_ms()).ok().and(None));
        let _restarted = Running::start(&mut served_worker("linger", &served));
        until(|| served.records().is_empty()).await;
        assert!(arrival.recv().unwrap() >= floor);
        assert_identical(&served.kit.sent(Commit), 2);
    }

    #[tokio::test]
    async fn cr_durable_004_a_tenants_journal_survives_key_rotation() {
        let served = Served::new(100);
        killed_in_flight(&served, Fault::hang()).await;
        for file in cycles_tests::files_under(served.dir.path()) {
            let content = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
            assert!(!format!("{}{content}", file.display()).contains("first-secret-key"));
        }
        finish(served_worker("flush", &served).env("CYCLES_API_KEY", "second-key"));
        assert_identical(&served.kit.sent(Commit), 2);
        assert_eq!(served.kit.sent(Commit)[1].headers["x-cycles-api-key"], "second-key");
        assert_eq!(served.kit.charges(), [7]);
    }

    #[tokio::test]
    async fn cr_durable_005_corrupt_and_unsupported_records_are_set_aside() {
        let journal = Planted::new();
        let valid = journal.record().await;
        journal.put(&valid);
        let broken = [("version", json!(2)), ("mode", json!(null)), ("commit_body", json!([])), ("commit_body", json!(null)),
            ("reservation_id", json!("")), ("recorded_at_ms", json!(-1))];
        for (at, (field, value)) in broken.iter().enumerate() {
            let mut record = valid.clone();
            record[field] = value.clone();
            journal.write(&format!("broken-{at}.json"), record.to_string());
        }
        journal.write("torn.json", "{\"version\":1,");
        journal.write("empty.json", "");

        let mut worker = Running::start(&mut served_worker("linger", &journal.served));
        let reports: Vec<String> = (0..9).map(|_| worker.line()).collect();
        assert_eq!(reports.iter().filter(|line| line.contains("is set aside as")).count(), 8, "{reports:?}");
        assert!(reports.iter().any(|line| line.contains("it has version 2")));
        assert_eq!((journal.served.files("corrupt").len(), journal.served.kit.sent(Commit).len()), (8, 1));
        assert_eq!(journal.served.kit.charges(), [7]);
    }

    #[tokio::test]
    async fn cr_durable_006_concurrent_replay_charges_once() {
        let (served, gate) = (Served::new(100), Gate::new());
        killed_in_flight(&served, Fault::hang()).await;
        served.kit.script(Commit, Fault::hold_request(&gate));
        served.kit.script(Commit, Fault::hold_request(&gate));
        let mut workers = [(); 2].map(|()| Running::start(&mut served_worker("flush", &served)));
        served.kit.wait_for(Commit, 3).await;
        gate.open();
        assert!(workers.iter_mut().all(Running::succeeded));
        assert_identical(&served.kit.sent(Commit), 3);
        assert_eq!((served.records(), served.kit.spent_and_held().await), (vec![], (7, 0)));
    }

    #[tokio::test]
    async fn cr_durable_007_file_names_keep_colliding_ids_apart() {
        let journal = Planted::new();
        let template = journal.record().await;
        let named = |id: &str| {
            let mut record = template.clone();
            record["reservation_id"] = json!(id);
            record["not_before_ms"] = json!(u64::MAX);
            record
        };
        // All of these had the old name `rsv_a.json`.
        journal.write("rsv_a.json", named("rsv/a").to_string());
        journal.put(&named("rsv_a"));
        journal.put(&named("rsvéa"));
        journal.put(&named("twice"));
        journal.write("twice.json", named("twice").to_string());

        let client = journal.served.journaled().build().unwrap();
        until(|| journal.served.files("json").iter().all(|file| file.to_string_lossy().contains("v2-"))).await;
        for id in ["rsv/a", "rsv_a", "rsvéa", "twice"] {
            let stored: serde_json::Value = serde_json::from_slice(&std::fs::read(journal.folder.join(standard_name(id))).unwrap()).unwrap();
            assert_eq!(stored["reservation_id"], id);
        }
        assert_eq!(client.status().await.to_json()["pending_records"], 4);
        assert!(journal.served.kit.sent(Commit).is_empty());
    }

    #[tokio::test]
    async fn cr_boundary_001_without_an_actual_nothing_is_charged() {
        #[cycles(estimate = 10, actual = |spent| *spent, unit = "tokens")]
        async fn fails() -> anyhow::Result<u64> {
            anyhow::bail!("no usage came back")
        }
        let served = Served::new(100);
        let client = served.journaled().build().unwrap();
        assert_eq!(client.scope(fails()).await.unwrap_err().to_string(), "no usage came back");
        assert_eq!(served.kit.operations(), [Reserve, Release]);

        let mut killed = Running::start(&mut served_worker("hold", &served));
        assert_eq!(killed.line(), "held");
        drop(killed);
        assert!(client.flush(PATIENCE).await.is_settled());
        served.kit.advance(secs(100));
        assert_eq!(served.kit.operations(), [Reserve, Release, Reserve]);
        assert_eq!(served.kit.balance("tenant:test").await.spent, Some(Amount::tokens(0)));
    }
}
