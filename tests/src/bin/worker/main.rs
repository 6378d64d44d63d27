//! A program that uses the library, for tests that need a process to kill or an environment.
//!
//! It takes its configuration from `cycles.toml` and `CYCLES_*`, and its job from its arguments.

mod export;
mod request_memory;

use std::future::pending;

use cycles_runtime::testing::{Fault, Operation, TestKit};
use cycles_runtime::{ClientBuilder, Error, Subject, current, cycles};
use cycles_tests::spend;
use futures_util::FutureExt;

#[cycles(estimate = 10, unit = "tokens")]
async fn spend_and_stall(
    spent: u64,
    stalled: tokio::sync::oneshot::Sender<()>,
) -> Result<(), Error> {
    current().unwrap().add_spend(spent);
    stalled.send(()).unwrap();
    pending().await
}

#[cycles(estimate = 10, actual = 7, unit = "tokens", settle = "background")]
async fn spend_in_background() -> Result<(), Error> {
    Ok(())
}

#[cycles(estimate = 1, unit = "tokens", toolset = "attribute")]
async fn subject() -> Result<Subject, Error> {
    Ok(current().unwrap().subject().clone())
}

#[cycles(estimate = 1, shadow)]
async fn in_shadow() -> Result<(), Error> {
    println!("ran");
    Ok(())
}

#[cycles(estimate = 1, unit = "tokens", ttl = "8s", dimensions = { "call": name })]
async fn named_call(name: &str) -> Result<(), Error> {
    println!("started {name}");
    Ok(())
}

/// Makes calls through every failure, until the budget `shared` is all spent.
async fn race(lane: u32) -> Result<(), Error> {
    let budget = cycles_runtime::Client::current()?.budget("shared");
    for count in 0.. {
        let name = format!("{}-{lane}-{count}", std::process::id());
        match named_call(&name).await {
            Ok(()) => println!("returned {name}"),
            Err(error) if !error.is_ceiling() && !error.is_outage() => eprintln!("{error:?}"),
            Err(_)
                if budget.standing().await.is_ok_and(|it| it.spent.amount >= it.limit.amount) =>
            {
                break;
            }
            Err(_) => tokio::time::sleep(cycles_tests::ms(100)).await,
        }
    }
    Ok(())
}

async fn metrics_page() -> Result<String, Error> {
    let recorder =
        metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let kit = TestKit::from_builder(ClientBuilder::load()?.retry_enabled(false))?;
    kit.scope(spend(10, 7)).await?;
    kit.scope(spend(101, 0)).await.unwrap_err();
    kit.script(Operation::Commit, Fault::lose_request());
    kit.scope(spend(10, 5)).await?;
    let guard = kit.client().reserve(cycles_runtime::Amount::tokens(1)).shadow().await?;
    guard.call().set_metrics(cycles_runtime::Metrics::new().tokens_input(3).model_version("m-2"));
    guard.commit(1).await;
    Ok(recorder.render())
}

/// Lives until it is killed, or the test that started it is gone.
async fn linger() {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

#[cycles(estimate = 10, unit = "tokens", settle = "background")]
fn plain(panics: bool) -> Result<(), Error> {
    current().unwrap().add_spend(7);
    assert!(!panics);
    Ok(())
}

fn main() -> Result<(), Error> {
    match std::env::args().nth(1).unwrap().as_str() {
        "plain-in-background" => plain(false),
        "plain-panic" => std::panic::catch_unwind(|| plain(true)).unwrap_or(Ok(())),
        job => on_a_runtime(job),
    }
}

#[tokio::main]
async fn on_a_runtime(job: &str) -> Result<(), Error> {
    let (stalled, is_stalled) = tokio::sync::oneshot::channel();
    match job {
        "spend" => println!("{}", spend(10, 7).await?),
        "spend-and-flush" => {
            spend(10, 7).await?;
            assert!(cycles_runtime::Client::current()?.flush(None).await.is_settled());
        }
        "spend-beside-other-work" => {
            let (spent, ()) = tokio::join!(biased; spend(10, 7), async { println!("other work") });
            println!("{}", spent?);
        }
        "spend-with-curious-subscriber" => {
            let writer = || {
                cycles_runtime::Client::current().unwrap();
                println!("the subscriber found a client");
                std::io::sink()
            };
            tracing_subscriber::fmt().with_writer(writer).init();
            println!("{}", spend(10, 7).await?);
        }
        "spend-for-test" => {
            let client =
                cycles_runtime::Client::load()?.with_subject(Subject::new().tenant("test"));
            client.scope(spend(10, 7)).await?;
        }
        "spend-and-linger" => {
            println!("{}", spend(10, 7).await?);
            linger().await;
        }
        "spend-in-background" => {
            spend_in_background().await?;
            std::process::exit(1);
        }
        "linger" => {
            let _client = ClientBuilder::load()?.observer(|seen| println!("{seen}")).build()?;
            linger().await;
        }
        "flush" => println!("{}", cycles_runtime::Client::load()?.flush(None).await),
        "cancel-and-exit" => {
            let call = spend_and_stall(7, stalled).boxed();
            drop(futures_util::future::select(call, is_stalled).await);
        }
        "exit-while-running" => {
            tokio::spawn(spend_and_stall(7, stalled));
            is_stalled.await.unwrap();
        }
        "spend-until-refused" => loop {
            match spend(1, 1).await {
                Ok(_) => println!("spent"),
                Err(error) if error.is_ceiling() => break,
                Err(error) => return Err(error),
            }
        },
        "race" => {
            futures_util::future::try_join_all((0..3).map(race)).await?;
            assert!(
                cycles_runtime::Client::current()?.flush(cycles_tests::PATIENCE).await.is_settled()
            );
        }
        "time" => println!("{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()),
        "hold" => {
            let client = cycles_runtime::Client::load()?;
            let _guard = client.reserve(cycles_runtime::Amount::tokens(10)).await?;
            println!("held");
            linger().await;
        }
        "commit-when-told" => {
            let client = cycles_runtime::Client::load()?;
            let guard = client.reserve(cycles_runtime::Amount::tokens(10)).await?;
            println!("held");
            std::io::stdin().lines().next();
            guard.commit(7).await;
            println!("returned");
            linger().await;
        }
        "request-memory" => request_memory::report(&std::env::args().nth(2).unwrap()).await,
        "charge-numbered" => export::charge_numbered().await?,
        "export" => export::follow_feed().await?,
        "shadow" => in_shadow().await?,
        "metrics" => print!("{}", metrics_page().await?),
        "burst" => {
            let calls: tokio::task::JoinSet<_> = (0..5_000).map(|_| spend(1, 1)).collect();
            println!("{}", calls.join_all().await.into_iter().flatten().count());
        }
        "layers" => {
            let builder =
                ClientBuilder::load()?.app("builder").workflow("builder").agent("builder");
            let scoped = Subject::new().agent("scope").toolset("scope");
            let client = builder.toolset("builder").build()?.with_subject(scoped);
            println!("{}", serde_json::json!(client.scope(subject()).await?));
        }
        other => panic!("no such job: {other}"),
    }
    Ok(())
}
