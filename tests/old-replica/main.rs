//! A replica that is built against release 06194be, for the tests of a rolling deploy.
//!
//! With arguments it is that release's `cycles` command. With none it reads orders, one a line, and
//! answers each with a line. Its budgets are those of `cycles.toml`.

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Client, ClientBuilder, Error, Guard, Metrics};

fn tokens(count: &str) -> Amount {
    Amount::tokens(count.parse().unwrap())
}

/// A client whose clock is set, which is how the fixtures are written.
fn kit_at(seconds: &str, store: &[&str]) -> Result<TestKit, Error> {
    let builder = match store {
        [url, schema] => ClientBuilder::load()?.ledger_url(*url).ledger_schema(*schema),
        _ => ClientBuilder::load()?.ledger_path(store[0]),
    };
    let kit = TestKit::from_builder(builder)?;
    kit.set_time(UNIX_EPOCH + Duration::from_secs(seconds.parse().unwrap()));
    Ok(kit)
}

async fn obey(client: &mut Client, held: &mut Vec<Guard>, order: &[&str]) -> Result<(), Error> {
    let hold = |user: &str, count| client.reserve(tokens(count)).dimension("user", user);
    let account = |user: &str| client.budget("plan").of(user);
    match *order {
        ["spend", user, count] => {
            let guard = hold(user, count).await?;
            guard.call().set_metrics(Metrics::new().model_version("old").tokens_input(3));
            guard.commit(tokens(count)).await;
        }
        ["shadow", user, count] => hold(user, count).shadow().await?.commit(tokens(count)).await,
        ["hold", user, count] => held.push(hold(user, count).await?),
        ["commit", count] => held.remove(0).commit(tokens(count)).await,
        ["credit", user, count, key] => _ = account(user).credit(tokens(count), key).await?,
        ["limit", user, count] => _ = account(user).set_limit(tokens(count)).await?,
        ["at", seconds, ref store @ ..] => *client = kit_at(seconds, store)?.client().clone(),
        // As a crash would, this leaves the holds in the ledger.
        ["forget"] => std::mem::forget(std::mem::take(held)),
        _ => panic!("no such order: {order:?}"),
    }
    Ok(())
}

#[tokio::main]
async fn serve() -> Result<(), Error> {
    let (mut client, mut held) = (Client::load()?, Vec::new());
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        match obey(&mut client, &mut held, &line.split(' ').collect::<Vec<_>>()).await {
            Ok(()) => println!("ok"),
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    if std::env::args().len() > 1 {
        return cycles_runtime::__private::cli();
    }
    serve()
        .inspect_err(|error| println!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
