//! Holds the wire against the protocol's own JSON Schemas.

use std::collections::BTreeSet;

use cycles_runtime::protocol as types;
use cycles_runtime::testing::{Fault, Operation, Received, TestKit};
use cycles_runtime::{
    Amount, Budget, Caps, Client, Error, ErrorKind, Metrics, OveragePolicy, Period, cycles,
};
use cycles_tests::{Inspect, Served, ms, reserve_request, secs, spec_yaml, spend, tokens};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

struct Spec(Value);

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Spec {
    fn load() -> Self {
        Self(spec_yaml("cycles-protocol-v0.yaml"))
    }

    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |to| self.resolve(self.0.pointer(&to[1..]).unwrap()))
    }

    fn schema(&self, name: &str) -> &Value {
        &self.0["components"]["schemas"][name]
    }

    fn validate(&self, schema: &Value, instance: &Value) {
        assert!(schema.is_object(), "the spec has no schema for {instance}");
        let root = json!({ "allOf": [schema], "components": self.0["components"] });
        jsonschema::draft202012::validate(&root, instance)
            .unwrap_or_else(|error| panic!("{error} in {instance}"));
    }

    fn operations(&self) -> impl Iterator<Item = (&String, &String, &Value)> {
        members(&self.0["paths"])
            .flat_map(|(path, verbs)| members(verbs).map(move |(verb, it)| (path, verb, it)))
    }

    /// Checks one exchange, and gives its operation's id.
    fn check(&self, exchange: &Received) -> &str {
        let url = reqwest::Url::parse(&format!("http://localhost{}", exchange.target)).unwrap();
        let fits = |template: &str| {
            template.split('/').count() == url.path().split('/').count()
                && template
                    .split('/')
                    .zip(url.path().split('/'))
                    .all(|(a, b)| a == b || a.starts_with('{'))
        };
        let verb = if exchange.text.is_empty() { "get" } else { "post" };
        let (.., operation) =
            self.operations().find(|(path, its, _)| *its == verb && fits(path)).unwrap();
        if verb == "post" {
            self.validate(
                &operation["requestBody"]["content"]["application/json"]["schema"],
                &exchange.body,
            );
            assert_eq!(exchange.body["idempotency_key"], exchange.headers["x-idempotency-key"]);
        }
        for (name, text) in url.query_pairs() {
            let parameter =
                self.parameters(operation).find(|parameter| parameter["name"] == *name).unwrap();
            let value = match self.resolve(&parameter["schema"])["type"].as_str().unwrap() {
                "string" => json!(text),
                "array" => text.split(',').collect(),
                _ => serde_json::from_str(&text).unwrap(),
            };
            self.validate(&parameter["schema"], &value);
        }
        self.validate(
            &self.0["components"]["headers"]["X-Cycles-Trace-Id"]["schema"],
            &json!(exchange.headers["x-cycles-trace-id"]),
        );
        let (status, body) = exchange.reply.as_ref().unwrap();
        self.validate(&self.resolve(&operation["responses"][status.to_string()])["content"]["application/json"]["schema"], body);
        operation["operationId"].as_str().unwrap()
    }

    fn parameters<'a>(&'a self, operation: &'a Value) -> impl Iterator<Item = &'a Value> {
        items(&operation["parameters"]).map(|parameter| self.resolve(parameter))
    }

    /// An instance with every property, in which each enum has its `nth` value.
    fn sample(&self, schema: &Value, nth: usize) -> Value {
        let schema = self.resolve(schema);
        if let Some(values) = schema["enum"].as_array() {
            return values[nth % values.len()].clone();
        }
        match (schema["type"].as_str().unwrap_or("integer"), &schema["const"]) {
            (_, constant @ Value::String(_)) => constant.clone(),
            ("string", _) if schema["format"] == "date-time" => json!("2026-01-02T03:04:05Z"),
            ("string", _) => json!("text"),
            ("integer", _) => json!(7),
            ("boolean", _) => json!(true),
            ("array", _) => json!([self.sample(&schema["items"], nth)]),
            _ if schema["properties"].is_null() => json!({ "key": "text" }),
            _ => members(&schema["properties"])
                .map(|(name, it)| (name.clone(), self.sample(it, nth)))
                .collect(),
        }
    }
}

fn through<T: Serialize + DeserializeOwned>(value: &Value) -> Value {
    json!(
        serde_json::from_value::<T>(value.clone())
            .unwrap_or_else(|error| panic!("{error} in {value}"))
    )
}

macro_rules! round_trips {
    ($($same:ident),*; $($schema:literal => $type:ty),*) => {
        [$((stringify!($same), through::<types::$same> as fn(&Value) -> Value),)* $(($schema, through::<$type>),)*]
    };
}

#[test]
#[ignore = "needs CYCLES_SPEC_DIR"]
fn the_types_keep_every_schema_property_and_enum_value() {
    let spec = Spec::load();
    let types = round_trips!(
        Action, Amount, Balance, BalanceResponse, Caps, CommitRequest, CommitResponse, DecisionRequest, DecisionResponse,
        EventCreateRequest, EventCreateResponse, ReleaseRequest, ReleaseResponse, ReservationCreateRequest,
        ReservationCreateResponse, ReservationDetail, ReservationEvidence, ReservationExtendRequest,
        ReservationExtendResponse, ReservationListResponse, ReservationStatus, SignedAmount, SortDirection, Subject;
        "CommitOveragePolicy" => types::OveragePolicy, "CyclesEvidenceEnvelope" => types::Envelope,
        "CyclesEvidenceJwk" => types::Jwk, "CyclesEvidenceJwks" => types::Jwks, "CyclesEvidenceRef" => types::EvidenceRef,
        "DecisionEnum" => types::Decision, "DecisionReasonCode" => String, "IdempotencyKey" => String,
        "ReservationSummary" => types::ReservationDetail, "StandardMetrics" => types::Metrics, "UnitEnum" => types::Unit
    );
    for (name, schema) in
        members(&spec.0["components"]["schemas"]).filter(|(name, _)| !name.starts_with("Error"))
    {
        let (_, through) = types
            .iter()
            .find(|known| known.0 == name)
            .unwrap_or_else(|| panic!("no type for {name}"));
        for sample in (0..20).map(|nth| spec.sample(schema, nth)) {
            assert_eq!(through(&sample), sample, "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_SPEC_DIR"]
async fn every_error_code_has_a_kind_of_its_own_and_every_field_is_kept() {
    let (spec, kit, mut kinds) =
        (Spec::load(), TestKit::unlimited(), std::collections::HashSet::new());
    for nth in 0..items(&spec.schema("ErrorCode")["enum"]).count() {
        let sample = spec.sample(spec.schema("ErrorResponse"), nth);
        kit.script(Operation::Get, Fault::reply(400, &[], sample.to_string()));
        let error = kit.client().api().get_reservation("id").await.unwrap_err();
        assert!(error.kind() != ErrorKind::Unknown && kinds.insert(error.kind()), "{error}");
        let kept = json!({ "error": error.code(), "message": error.to_string().split(' ').nth(1), "request_id": error.request_id(),
            "trace_id": error.trace_id(), "details": error.details(), "cycles_evidence": error.evidence() });
        assert_eq!(kept, sample);
    }
    assert!(kinds.len() >= 17);
}

#[tokio::test]
#[ignore = "needs CYCLES_SPEC_DIR"]
async fn every_list_parameter_and_value_is_sent() {
    let (spec, served) = (Spec::load(), Served::new(1));
    let api = served.client().api();
    for (path, nth) in ["/v1/reservations", "/v1/balances"]
        .into_iter()
        .flat_map(|path| (0..8).map(move |nth| (path, nth)))
    {
        let sample = |parameter: &Value| match parameter["name"].as_str().unwrap() {
            "include" => ("include".to_owned(), json!("metadata,committed_metadata,evidence")),
            name => (name.to_owned(), spec.sample(&parameter["schema"], nth)),
        };
        let query: Map<String, Value> =
            spec.parameters(&spec.0["paths"][path]["get"]).map(sample).collect();
        if path == "/v1/balances" {
            drop(api.get_balances(&serde_json::from_value(json!(query)).unwrap()).await);
        } else {
            drop(api.list_reservations(&serde_json::from_value(json!(query)).unwrap()).await);
        }
        let sent = served.kit.requests().pop().unwrap();
        spec.check(&sent);
        let url = reqwest::Url::parse(&format!("http://localhost{}", sent.target)).unwrap();
        let found: BTreeSet<(String, String)> = url.query_pairs().into_owned().collect();
        assert_eq!(
            found,
            query
                .iter()
                .map(|(name, value)| (name.clone(), value.to_string().replace('"', "")))
                .collect()
        );
    }
}

#[cycles(estimate = 10, actual = actual, unit = "tokens", workspace = "w", app = "a", workflow = "f", agent = "g",
    toolset = "t", action_tags = ["tag"], dimensions = { "d": "v" }, metadata = { "m": [1] }, ttl = "2s",
    grace_period = "1s", overage_policy = "allow_with_overdraft", dry_run = dry_run,
    metrics = |()| Metrics::new().tokens_input(1).tokens_output(2).model_version("m").custom("c", 1))]
async fn everything(
    actual: u64,
    dry_run: bool,
    during: impl Future<Output = ()>,
) -> Result<(), Error> {
    during.await;
    Ok(())
}

/// Every request that guarded calls make, and every answer and refusal that the ledger gives.
async fn guarded_calls(client: &Client, kit: &TestKit) {
    everything(5, false, kit.wait_for(Operation::Extend, 1)).await.unwrap();
    everything(5, true, async {}).await.unwrap_err();
    everything(5, false, async { kit.advance(secs(100)) }).await.unwrap();
    client.reserve(Amount::tokens(1)).await.unwrap().release().await;
    client
        .reserve(Amount::tokens(1))
        .overage_policy(OveragePolicy::Reject)
        .await
        .unwrap()
        .commit(2)
        .await;
    client.reserve(Amount::credits(1)).await.unwrap_err();
    client.reserve(Amount::tokens(1)).tenant("stranger").await.unwrap_err();
    client.reserve(Amount::tokens(999)).shadow().await.unwrap().release().await;
    spend(999, 1).await.unwrap_err();
    client.flush(None).await;
    everything(120, false, async {}).await.unwrap();
}

#[tokio::test]
#[ignore = "needs CYCLES_SPEC_DIR"]
async fn every_request_of_the_client_and_reply_of_the_ledger_fits_the_spec() {
    let spec = Spec::load();
    let caps: Caps = serde_json::from_value(spec.sample(spec.schema("Caps"), 0)).unwrap();
    let narrowest = Budget::new(
        "tenant:test/workspace:w/app:a/workflow:f/agent:g/toolset:t",
        Amount::tokens(500),
    );
    let widest = tokens(100).overdraft_limit(Amount::tokens(50)).period(Period::Month);
    let served = Served::of(TestKit::new([widest, narrowest.caps(caps)]));
    let (client, kit) = (served.client(), &served.kit);
    client.scope(guarded_calls(&client, kit)).await;

    let (api, request) = (client.api(), reserve_request(1));
    api.decide(&types::DecisionRequest::new(
        request.subject.clone(),
        request.action.clone(),
        request.estimate,
    ))
    .await
    .unwrap();
    api.create_event(&types::EventCreateRequest::new(
        request.subject.clone(),
        request.action,
        request.estimate,
    ))
    .await
    .unwrap();
    for id in kit.reserved().iter().map(|entry| entry.id.as_str()).chain(["unknown"]) {
        drop(api.get_reservation(id).await);
        drop(api.extend_reservation(id, &types::ReservationExtendRequest::new(1)).await);
    }
    let mut query = types::ReservationQuery::default();
    (query.limit, query.include) =
        (Some(4), vec![types::Include::Metadata, types::Include::CommittedMetadata]);
    api.list_reservations(&query).await.unwrap();
    api.get_balances(&request.subject.into()).await.unwrap();
    api.get_evidence(&"a".repeat(64)).await.unwrap_err();
    api.get_evidence_jwks().await.unwrap_err();
    client.shutdown(ms(100)).await;

    let exchanges = kit.requests();
    let seen: BTreeSet<&str> = exchanges.iter().map(|exchange| spec.check(exchange)).collect();
    assert_eq!(
        seen,
        spec.operations().map(|(.., it)| it["operationId"].as_str().unwrap()).collect()
    );
}
