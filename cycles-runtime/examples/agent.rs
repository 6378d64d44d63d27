//! A runaway agent, stopped by its budget. It needs no key, server or network.

use cycles_runtime::{Budget, Client, Error, Price, Usd, cycles, usd};

const PRICE: Price = Price::per_million_tokens(usd!("$3"), usd!("$15"));
const MAX_OUTPUT_TOKENS: u64 = 1_000;
const BUDGET: Usd = usd!("$1");
const BAR_WIDTH: u64 = 40;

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
#[cycles(estimate = PRICE.cost(context_tokens, MAX_OUTPUT_TOKENS), actual = Reply::cost)]
async fn think(context_tokens: u64) -> Result<Reply, Error> {
    Ok(Reply { input_tokens: context_tokens, output_tokens: 800 })
}

fn bar(spent_microcents: u64) -> String {
    let is_spent = |cell| cell < spent_microcents * BAR_WIDTH / BUDGET.microcents();
    (0..BAR_WIDTH).map(|cell| if is_spent(cell) { '#' } else { '.' }).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let budget = Budget::new("tenant:acme", BUDGET).name("agent");
    let client = Client::builder().tenant("acme").budget(budget).build()?;
    cycles_runtime::set_default_client(client.clone());

    println!(
        "An agent loops on a simulated model, with a budget of {BUDGET}. No real money is spent.\n"
    );
    println!("step  context  cost    spent");
    for step in 1.. {
        // Each step reads the results of all earlier steps, so each costs more.
        let context_tokens = step * 8_000;
        match think(context_tokens).await {
            Ok(reply) => {
                let spent = client.budget("agent").standing().await?.spent;
                let (cost, bar) = (reply.cost(), bar(spent.amount));
                println!("{step:>4}  {context_tokens:>7}  {cost:<6}  {spent:<6}  [{bar}]");
            }
            Err(error) if error.is_ceiling() => {
                println!("\nStep {step} was refused before it ran:\n{error}");
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
