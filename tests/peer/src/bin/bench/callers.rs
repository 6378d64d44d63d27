//! One guarded call, as each contender makes it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cycles_runtime::{Amount, Budget, Client, Error, cycles};
use runcycles::models::Subject;
use runcycles::{CyclesClient, WithCyclesConfig, with_cycles};

pub enum Caller {
    Ours(Client),
    Peer(CyclesClient),
    /// Two bare POSTs.
    Floor(reqwest::Client, String),
}

#[cycles(estimate = 10, actual = |spent| *spent, unit = "tokens", action_kind = "llm", client = client)]
async fn guarded(client: &Client, work: impl Future<Output = ()>) -> Result<u64, Error> {
    work.await;
    Ok(7)
}

impl Caller {
    /// Every setting but the journal is the default.
    pub fn new(name: &str, url: &str, journal: Option<&Path>) -> Arc<Self> {
        let (ours, dir) =
            (Client::builder().tenant("bench"), journal.unwrap_or(Path::new("unused")));
        Arc::new(match name {
            "ours" | "ours-on-reqwest" => {
                let ours =
                    if name == "ours" { ours } else { ours.http_client(reqwest::Client::new()) };
                let ours = ours.base_url(url).api_key("key").journal_enabled(journal.is_some());
                Self::Ours(ours.journal_dir(dir).build().unwrap())
            }
            "embedded" => Self::Ours(
                ours.budget(Budget::new("tenant:bench", Amount::tokens(1 << 60))).build().unwrap(),
            ),
            "peer" => {
                let peer = CyclesClient::builder("key", url).tenant("bench");
                Self::Peer(peer.journal_enabled(journal.is_some()).journal_dir(dir).build())
            }
            _ => Self::Floor(reqwest::Client::new(), url.to_owned()),
        })
    }

    pub async fn call(&self, work: impl Future<Output = ()> + Send) {
        // Boxed, so that a task is only as large as the contender that it runs.
        match self {
            Self::Ours(client) => drop(Box::pin(guarded(client, work)).await.unwrap()),
            Self::Peer(client) => Box::pin(peer(client, work)).await,
            Self::Floor(client, url) => Box::pin(floor(client, url)).await,
        }
    }
}

async fn peer(client: &CyclesClient, work: impl Future<Output = ()> + Send) {
    let tokens = runcycles::models::Amount::tokens;
    let subject = Subject { tenant: Some("bench".into()), ..Subject::default() };
    let config = WithCyclesConfig::new(tokens(10)).action("llm", "guarded").subject(subject);
    let body = |_| async move {
        work.await;
        Ok(((), tokens(7)))
    };
    with_cycles(client, config, body).await.unwrap();
}

async fn floor(client: &reqwest::Client, url: &str) {
    static KEYS: AtomicU64 = AtomicU64::new(0);
    let key = KEYS.fetch_add(1, Ordering::Relaxed);
    let reserve = r#""subject":{"tenant":"bench"},"action":{"kind":"llm","name":"guarded"},"estimate":{"unit":"TOKENS","amount":10}"#;
    for (path, fields) in
        [("", reserve), ("/rsv/commit", r#""actual":{"unit":"TOKENS","amount":7}"#)]
    {
        let request =
            client.post(format!("{url}/v1/reservations{path}")).header("x-cycles-api-key", "key");
        let request = request.header("content-type", "application/json");
        let reply =
            request.body(format!(r#"{{"idempotency_key":"{key:032}",{fields}}}"#)).send().await;
        reply.unwrap().bytes().await.unwrap();
    }
}
