//! A runaway agent, stopped by its budget. It needs no key, server or network.

use std::time::Duration;

use cycles_runtime::{Budget, Client, Error, Price, Usd, current, cycles, usd};

const PRICE: Price = Price::per_million_tokens(usd!("$3"), usd!("$15"));
const MAX_OUTPUT_TOKENS: u64 = 1_000;

struct Reply {
    input_tokens: u64,
    output_tokens: u64,
}

impl Reply {
    fn cost(&self) -> Usd {
        PRICE.cost(self.input_tokens, self.output_tokens)
    }
}

/// A simulated model, which never thinks that the task is done.
#[cycles(
    estimate = PRICE.cost(context_tokens, MAX_OUTPUT_TOKENS),
    actual = Reply::cost,
    agent = user,
    action_kind = "llm.completion",
    action_name = "simulated-model",
)]
async fn think(user: &str, context_tokens: u64) -> Result<Reply, Error> {
    if let Some(call) = current() {
        let left: Vec<_> =
            call.balances().iter().map(|b| format!("{} {}", b.scope, b.remaining)).collect();
        println!("{user:>5} holds {:<7} left: {}", call.estimate(), left.join(", "));
    }
    tokio::time::sleep(Duration::from_millis(40)).await;
    Ok(Reply { input_tokens: context_tokens, output_tokens: 800 })
}

/// Each step feeds on the ones before, so each costs more.
async fn agent(user: &'static str, mut context_tokens: u64) -> Result<(), Error> {
    loop {
        match think(user, context_tokens).await {
            Ok(reply) => context_tokens += 5 * reply.output_tokens,
            Err(error) if error.is_ceiling() => {
                println!("{user:>5} is stopped: {error}");
                return Ok(());
            }
            Err(error) => return Err(error),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = Client::builder()
        .tenant("acme")
        .budget(Budget::new("tenant:acme", usd!("$1")))
        .budget(Budget::new("tenant:acme", usd!("$0.35")).name("each agent").per("agent"))
        .build()?;
    cycles_runtime::set_default_client(client.clone());

    println!("Three agents loop on a simulated model; no real money is spent.");
    println!("Each may spend $0.35, and together $1.\n");
    tokio::try_join!(agent("ada", 2_000), agent("bob", 9_000), agent("cyd", 30_000))?;
    println!("\n{}", client.status().await.line());
    Ok(())
}
