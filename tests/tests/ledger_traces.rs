//! Replays traces recorded from the reference server's scripts, on each of the ledger's stores.

use std::collections::HashMap;

use cycles_runtime::testing::{Seed, TestKit};
use cycles_runtime::{Amount, Budget, Client, ClientBuilder, Error, Overage, Unit};
use cycles_tests::database::Schema;
use cycles_tests::{files_under, ms, spec_dir};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

async fn ledger(budgets: &[Value], store: ClientBuilder) -> TestKit {
    let number = |budget: &Value, field: &str| budget[field].as_u64().unwrap_or(0);
    let mut builder = store.ledger_overage(Overage::AllowIfAvailable);
    for budget in budgets {
        let amount = |field| Amount::new(typed(&budget["unit"]), number(budget, field));
        let defined = Budget::new(typed::<String>(&budget["scope"]), amount("allocated"));
        builder = builder.budget(defined.overdraft_limit(amount("overdraft_limit")));
    }
    let kit = TestKit::from_builder(builder).unwrap();
    for budget in budgets {
        let mut seed = Seed::default();
        (seed.spent, seed.debt) = (number(budget, "spent"), number(budget, "debt"));
        seed.is_over_limit = budget["is_over_limit"] == true;
        kit.seed(budget["scope"].as_str().unwrap(), typed::<Unit>(&budget["unit"]), seed)
            .await
            .unwrap();
    }
    kit
}

/// Gives the reply's body with its HTTP status as `status`.
async fn send(kit: &TestKit, operation: &str, id: &str, request: &Value) -> Value {
    let (api, before) = (kit.client().api(), kit.requests().len());
    let sent: Result<(), Error> = match operation {
        "reserve" => api.create_reservation(&typed(request)).await.map(drop),
        "commit" => api.commit_reservation(id, &typed(request)).await.map(drop),
        "release" => api.release_reservation(id, &typed(request)).await.map(drop),
        "extend" => api.extend_reservation(id, &typed(request)).await.map(drop),
        "event" => api.create_event(&typed(request)).await.map(drop),
        other => panic!("unknown op {other}"),
    };
    let Some(received) = kit.requests().into_iter().nth(before) else {
        return json!({ "status": 400, "error": sent.unwrap_err().code() });
    };
    let (status, mut body) = received.reply.unwrap();
    assert_eq!(sent.as_ref().err().and_then(Error::code), body["error"].as_str());
    body["status"] = status.into();
    body
}

async fn balances(kit: &TestKit) -> Map<String, Value> {
    let row = |balance: cycles_runtime::protocol::Balance| {
        let [reserved, spent, debt] =
            [balance.reserved, balance.spent, balance.debt].map(|a| a.map_or(0, |a| a.amount));
        let figures = json!({ "remaining": balance.remaining.amount, "reserved": reserved, "spent": spent,
            "debt": debt, "is_over_limit": balance.is_over_limit });
        (format!("{}|{}", balance.scope_path, balance.remaining.unit), figures)
    };
    kit.balances().await.unwrap().into_iter().map(row).collect()
}

async fn replay(trace: &Value, store: ClientBuilder) {
    let kit = ledger(trace["budgets"].as_array().unwrap(), store).await;
    let mut ids: HashMap<&str, String> = HashMap::new();
    for (at, step) in trace["steps"].as_array().unwrap().iter().enumerate() {
        let place = format!("{}, step {at}", trace["name"]);
        match step["op"].as_str().unwrap() {
            "advance" => kit.advance(ms(typed(&step["ms"]))),
            operation => {
                let id = step["on"]
                    .as_str()
                    .and_then(|label| ids.get(label))
                    .map_or("never-existed", String::as_str);
                let reply = send(&kit, operation, id, &step["request"]).await;
                let expected = step["expect"].as_object().unwrap();
                // These two are left out of a reply exactly when a trace leaves them out.
                for field in expected.keys().map(String::as_str).chain(["charged", "released"]) {
                    assert_eq!(reply[field], step["expect"][field], "{place}: {field} in {reply}");
                }
                if let Some((label, id)) = step["as"].as_str().zip(reply["reservation_id"].as_str())
                {
                    assert!(
                        ids.iter().all(|(known, its)| (*known == label) == (its == id)),
                        "{place}: id"
                    );
                    ids.insert(label, id.to_owned());
                }
            }
        }
        assert_eq!(Value::Object(balances(&kit).await), step["balances"], "{place}");
    }
}

fn traces() -> Vec<Value> {
    let mut files = files_under(&spec_dir().join("ledger-traces"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    let text: Vec<String> =
        files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let lines = text.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty());
    let traces: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let steps: usize = traces.iter().map(|trace| trace["steps"].as_array().unwrap().len()).sum();
    assert!(steps > 0, "no traces were found");
    println!("{} traces, {steps} steps", traces.len());
    traces
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_SPEC_DIR"]
async fn the_memory_store_follows_every_trace() {
    for trace in traces() {
        replay(&trace, Client::builder()).await;
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_SPEC_DIR"]
async fn the_sqlite_store_follows_every_trace() {
    for trace in traces() {
        let dir = tempfile::tempdir().unwrap();
        replay(&trace, Client::builder().ledger_path(dir.path().join("ledger.db"))).await;
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs CYCLES_SPEC_DIR and CYCLES_TEST_POSTGRES_URL"]
async fn the_postgres_store_follows_every_trace() {
    for trace in traces() {
        let schema = Schema::required();
        replay(&trace, schema.of(Client::builder())).await;
    }
}
