//! Connections that break or stall at the worst moment.

use std::sync::{Arc, Mutex};

use cycles_runtime::{Amount, Client};
use cycles_tests::database::Schema;
use cycles_tests::{PATIENCE, Seen, records_under, spend, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{builder, replica, spent_and_held};

/// What befalls the next message that ends a transaction with changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    CutBefore,
    CutHalfway,
    CutAfter,
    Stall,
}

struct Proxy {
    url: String,
    fault: Arc<Mutex<Option<Fault>>>,
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    fault: Arc<Mutex<Option<Fault>>>,
) -> std::io::Result<()> {
    let (mut asked, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let count = tokio::select! {
            count = client.read(&mut asked) => count?,
            count = server.read(&mut answer) => match count? {
                0 => return Ok(()),
                count => {
                    client.write_all(&answer[..count]).await?;
                    continue;
                }
            }
        };
        let is_saving = String::from_utf8_lossy(&asked[..count]).contains("\".save(");
        let fault = fault.lock().unwrap().take_if(|_| is_saving);
        match fault {
            None if count > 0 => server.write_all(&asked[..count]).await?,
            None | Some(Fault::CutBefore) => return Ok(()),
            Some(Fault::CutHalfway) => return server.write_all(&asked[..count / 2]).await,
            Some(Fault::CutAfter) => {
                server.write_all(&asked[..count]).await?;
                return server.read(&mut answer).await.map(drop);
            }
            Some(Fault::Stall) => std::future::pending().await,
        }
    }
}

impl Proxy {
    async fn before(schema: &Schema) -> Self {
        let mut url = reqwest::Url::parse(&schema.url).unwrap();
        let behind = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let proxy = Self { url: url.into(), fault: Arc::default() };
        let fault = Arc::clone(&proxy.fault);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(
                    client,
                    TcpStream::connect(&behind).await.unwrap(),
                    Arc::clone(&fault),
                ));
            }
        });
        proxy
    }

    fn arm(&self, fault: Fault) {
        assert_eq!(self.fault.lock().unwrap().replace(fault), None);
    }

    fn has_struck(&self) -> bool {
        self.fault.lock().unwrap().is_none()
    }
}

async fn charges(client: &Client) -> (u64, u64) {
    let report = client.spend().await.unwrap();
    (report.rows[0].calls, report.rows[0].amount)
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_connection_lost_before_during_or_after_commit_holds_once_and_charges_once() {
    for fault in [Fault::CutBefore, Fault::CutHalfway, Fault::CutAfter] {
        let (schema, dir) = (Schema::required(), tempfile::tempdir().unwrap());
        let proxy = Proxy::before(&schema).await;
        let journaled = builder(&proxy.url, 100)
            .ledger_schema(&schema.name)
            .journal_enabled(true)
            .journal_dir(dir.path());
        let client = journaled.clone().retry_enabled(false).build().unwrap();
        client.scope(spend(1, 1)).await.unwrap();

        proxy.arm(fault);
        let guard = client.reserve(Amount::tokens(10)).await.unwrap();
        assert_eq!(spent_and_held(&client).await, (1, 10), "{fault:?}");
        proxy.arm(fault);
        guard.commit(7).await;
        assert!(proxy.has_struck());
        assert_eq!(
            spent_and_held(&client).await,
            if fault == Fault::CutAfter { (8, 0) } else { (1, 10) }
        );
        until(|| records_under(dir.path()).len() == 1).await;

        let restarted = journaled.build().unwrap();
        assert!(restarted.flush(PATIENCE).await.is_settled());
        assert!(client.flush(PATIENCE).await.is_settled());
        assert_eq!(
            (spent_and_held(&restarted).await, charges(&restarted).await),
            ((8, 0), (2, 8)),
            "{fault:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_replica_that_freezes_with_a_lock_loses_it_and_other_accounts_never_wait() {
    let schema = Schema::required();
    let proxy = Proxy::before(&schema).await;
    let each = cycles_runtime::Budget::new("tenant:*", Amount::tokens(100));
    let [frozen, healthy] = [&proxy.url, &schema.url].map(|url| {
        builder(url, 100).ledger_schema(&schema.name).budget(each.clone()).build().unwrap()
    });
    frozen.scope(spend(1, 1)).await.unwrap();
    proxy.arm(Fault::Stall);
    let stalled = tokio::spawn(frozen.scope(spend(10, 10)));
    until(|| proxy.has_struck()).await;

    let is_locked = || {
        schema.sql("SELECT count(*) FROM (SELECT FROM accounts FOR UPDATE SKIP LOCKED) free")
            != schema.sql("SELECT count(*) FROM accounts")
    };
    healthy.for_tenant("other", "").unwrap().scope(spend(10, 7)).await.unwrap();
    assert!(is_locked());
    healthy.scope(spend(10, 7)).await.unwrap();
    stalled.abort();
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn connections_that_died_while_idle_fail_no_call() {
    let schema = Schema::required();
    let url = format!("{}?application_name={}", schema.url, schema.name);
    let client = builder(&url, 100).ledger_schema(&schema.name).build().unwrap();
    client.scope(spend(10, 7)).await.unwrap();
    let sessions = format!("FROM pg_stat_activity WHERE application_name = '{}'", schema.name);
    assert!(!schema.sql(&format!("SELECT pg_terminate_backend(pid) {sessions}")).is_empty());
    until(|| schema.sql(&format!("SELECT 1 {sessions}")).is_empty()).await;
    client.budget("shared").credit(Amount::tokens(5), "once").await.unwrap();
    assert_eq!(spent_and_held(&client).await, (7, 0));
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn a_schema_dropped_under_a_call_is_made_anew_and_named_and_the_call_is_charged() {
    let (schema, seen) = (Schema::required(), Seen::default());
    let client = seen.watch(schema.of(builder(&schema.url, 100))).build().unwrap();
    let guard = client.reserve(Amount::tokens(10)).await.unwrap();
    let before = seen.reported().len();
    schema.sql(&format!("DROP SCHEMA {} CASCADE", schema.name));
    guard.commit(7).await;
    assert!(client.flush(PATIENCE).await.is_settled());
    assert_eq!(seen.reported()[before], "Notice");
    assert_eq!(spent_and_held(&replica(&schema, 100)).await, (7, 0));
}
