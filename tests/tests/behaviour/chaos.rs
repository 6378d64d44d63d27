//! Thousands of calls under random faults. The ledger must end with exactly the known spend.
//!
//! The seed fixes the mix of calls and faults; threads and sockets still vary their order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cycles_runtime::testing::Operation::{Commit, Event, Release, Reserve};
use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{Amount, Budget, Client, Error, ErrorKind, Metrics, current, cycles};
use cycles_tests::{
    Inspect, PATIENCE, Served, builder_with, error_reply, in_every_store, ms, quick, secs, tokens,
};
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const CALLS_A_LIFE: u64 = 250;

#[derive(Clone, Copy)]
struct Plan {
    recorded: Option<u64>,
    /// The body fails without one.
    actual: Option<u64>,
    /// The call is dropped after this many polls.
    polls: u32,
    expire_holds: bool,
    /// Its value for each of the keys.
    values: [u8; KEYS.len()],
}

const KEYS: [&str; 4] = ["agent", "dimensions.user", "action_name", "model"];

#[cycles(
    estimate = 10,
    actual = |spent| *spent,
    unit = "tokens",
    agent = plan.values[0].to_string(),
    dimensions = { "user": plan.values[1].to_string() },
    action_name = plan.values[2].to_string(),
)]
async fn call(plan: Plan, known: &AtomicU64, kit: &TestKit) -> anyhow::Result<u64> {
    current().unwrap().set_metrics(Metrics::new().model_version(plan.values[3].to_string()));
    tokio::task::yield_now().await;
    if let Some(spent) = plan.recorded {
        current().unwrap().add_spend(spent);
        known.store(spent, Ordering::SeqCst);
    }
    tokio::task::yield_now().await;
    if plan.expire_holds {
        kit.advance(secs(70));
    }
    let actual = plan.actual.ok_or_else(|| anyhow::anyhow!("failed"))?;
    known.store(actual, Ordering::SeqCst);
    Ok(actual)
}

/// Gives the spend that the call came to know.
async fn run(plan: Plan, client: &Client, kit: &TestKit) -> u64 {
    let known = AtomicU64::new(0);
    within_polls(plan.polls, client.scope(call(plan, &known, kit))).await;
    known.into_inner()
}

/// Drops `future` if it has not ended after so many polls.
async fn within_polls<T>(mut polls: u32, future: impl Future<Output = T>) -> Option<T> {
    let mut future = Box::pin(future);
    std::future::poll_fn(|cx| {
        polls -= 1;
        match future.as_mut().poll(cx) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

/// Eight requests in `every` get a fault.
fn random_fault(rng: &Mutex<StdRng>, every: u32) -> Option<Fault> {
    match rng.lock().unwrap().random_range(0..every) {
        0..2 => Some(Fault::lose_request()),
        2..4 => Some(Fault::lose_reply()),
        4 => Some(error_reply(503, "INTERNAL_ERROR")),
        5 => Some(Fault::throttle(0)),
        6 => Some(Fault::edit_reply(|reply| *reply = "garbled".into())),
        7 => Some(Fault::delay(ms(3))),
        _ => None,
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn under_random_faults_the_ledger_ends_with_exactly_the_known_spend() {
    in_every_store(builder_with(&[tokens(1 << 40)]), async |kit| {
        Box::pin(random_faults(kit)).await;
    })
    .await;
}

async fn random_faults(kit: &TestKit) {
    let (calls, seed) = (setting("CHAOS_CALLS", 2_000), setting("CHAOS_SEED", 1));
    let (served, mut rng) = (Served::of(kit.clone()), StdRng::seed_from_u64(seed));
    let faults = Arc::new(Mutex::new(StdRng::seed_from_u64(!seed)));
    let mut spends = Vec::new();
    for life in 0..calls / CALLS_A_LIFE {
        let faults = Arc::clone(&faults);
        served.kit.intercept(move |_| random_fault(&faults, 30));
        let client = quick(served.journaled()).retry_max_attempts(life % 3).build().unwrap();
        let plans = (0..CALLS_A_LIFE).map(|_| Plan {
            recorded: rng.random_bool(0.5).then(|| rng.random_range(1..20)),
            actual: rng.random_bool(0.7).then(|| rng.random_range(1..20)),
            polls: if rng.random_bool(0.4) { rng.random_range(1..6) } else { u32::MAX },
            expire_holds: rng.random_bool(0.01),
            values: KEYS.map(|_| rng.random_range(0..3)),
        });
        let spend = async |plan: Plan| (plan.values, run(plan, &client, kit).await);
        spends
            .extend(stream::iter(plans).map(spend).buffer_unordered(16).collect::<Vec<_>>().await);
        // A restart: what has not landed is left in the journal for the next client.
        client.shutdown(ms(0)).await;
    }
    served.kit.intercept(|_| None);
    let last = quick(served.journaled()).build().unwrap();
    assert!(last.flush(secs(300)).await.is_settled());

    // A reserve that got no answer twice may have left a hold whose id nobody knows, and a
    // release is not journaled. Only expiry ends those.
    let (_, stranded) = served.kit.spent_and_held().await;
    assert!(stranded / 10 < calls / 20, "{stranded}");
    served.kit.advance(secs(70));
    let known: u64 = spends.iter().map(|(_, spent)| spent).sum();
    assert_eq!(served.kit.spent_and_held().await, (known, 0), "seed {seed}");
    for (at, key) in KEYS.into_iter().enumerate() {
        let mut spent = BTreeMap::new();
        for (values, amount) in &spends {
            *spent.entry(Some(values[at].to_string())).or_default() += amount;
        }
        let rows = kit.client().spend().by(key).await.unwrap().rows;
        assert_eq!(
            rows.iter().map(|row| (row.by[key].clone(), row.amount)).collect::<BTreeMap<_, u64>>(),
            spent,
            "{key}"
        );
    }
    assert_eq!(
        cycles_tests::records_under(served.dir.path()).len() + served.files("unresolved").len(),
        0
    );
    let counts =
        [Reserve, Commit, Event, Release].map(|operation| served.kit.sent(operation).len());
    assert!(counts.iter().all(|&count| count > 0));
    println!(
        "{calls} calls spent {known} tokens; reserves, commits, events, releases sent: {counts:?}"
    );
}

/// Each agent's budget runs out in the course of its lives.
const AGENT_LIMIT: u64 = 4_000;
const LIVES_AN_AGENT: u64 = 4;
/// The kit remembers every request, so a long run starts afresh now and then.
const LIVES_A_SERVER: u64 = 100;
const UPPER_BOUND: u64 = 20;

/// What one agent's bodies have paid, and how its calls ended.
#[derive(Default)]
struct Tally {
    paid: AtomicU64,
    ceilings: AtomicU64,
    shed: AtomicU64,
    in_outages: AtomicU64,
}

#[cycles(estimate = UPPER_BOUND, unit = "tokens")]
async fn bounded(cost: u64, fails: bool, tally: &Tally) -> anyhow::Result<()> {
    let known = tally.paid.load(Ordering::SeqCst);
    assert!(known + UPPER_BOUND <= AGENT_LIMIT, "a call was admitted with {known} already spent");
    tokio::task::yield_now().await;
    current().unwrap().add_spend(cost);
    tally.paid.fetch_add(cost, Ordering::SeqCst);
    tokio::task::yield_now().await;
    anyhow::ensure!(!fails);
    Ok(())
}

async fn make_calls(client: &Client, calls: u64, at_once: usize, rng: &mut StdRng, tally: &Tally) {
    let plans = (0..calls).map(|_| {
        let polls = if rng.random_bool(0.2) { rng.random_range(1..6) } else { u32::MAX };
        (rng.random_range(1..=UPPER_BOUND), rng.random_bool(0.2), polls)
    });
    let one = async |(cost, fails, polls)| {
        let ended = within_polls(polls, client.scope(bounded(cost, fails, tally))).await;
        let count = match ended.and_then(|it| it.err()?.downcast::<Error>().ok()) {
            None => return,
            Some(error) if error.is_ceiling() => &tally.ceilings,
            Some(error) if error.kind() == ErrorKind::Overloaded => &tally.shed,
            Some(_) => &tally.in_outages,
        };
        count.fetch_add(1, Ordering::SeqCst);
    };
    stream::iter(plans).for_each_concurrent(at_once, one).await;
}

/// One client's life. It ends with an outage that lasts until its holds have expired.
async fn live(served: &Served, life: u64, rng: &mut StdRng, tally: &Tally) {
    let (kit, is_overloaded) = (&served.kit, life % 12 == 1);
    let builder = served.journaled().agent((life / LIVES_AN_AGENT).to_string());
    // Its rounds are one attempt long, so a flush returns as soon as everything has had one.
    let builder = builder.retry_max_attempts(0).retry_initial_delay(PATIENCE);
    let builder =
        if is_overloaded { builder.max_requests(2).read_timeout(secs(1)) } else { builder };
    let client = builder.build().unwrap();
    for half in 0..2 {
        let (faults, served_first) =
            (Mutex::new(StdRng::from_rng(rng)), rng.random_range(100..220));
        let requests = AtomicU64::new(0);
        kit.intercept(move |_| match requests.fetch_add(1, Ordering::SeqCst) {
            _ if is_overloaded => Some(Fault::delay(ms(20))),
            seen if seen > served_first => Some(error_reply(503, "INTERNAL_ERROR")),
            _ => random_fault(&faults, 80),
        });
        if is_overloaded {
            client.flush(PATIENCE).await;
        }
        make_calls(&client, CALLS_A_LIFE / 2, if is_overloaded { 125 } else { 16 }, rng, tally)
            .await;
        if half == 0 {
            client.flush(PATIENCE).await
        } else {
            client.shutdown(PATIENCE).await
        };
        kit.advance(secs(70));
    }
}

#[tokio::test]
async fn through_outages_overload_and_late_restarts_no_call_is_admitted_against_known_spend() {
    let (calls, seed) = (setting("CHAOS_CALLS", 3_000), setting("CHAOS_SEED", 1));
    let (mut rng, lives, mut totals) = (StdRng::seed_from_u64(seed), calls / CALLS_A_LIFE, [0; 5]);
    for first in (0..lives).step_by(LIVES_A_SERVER.try_into().unwrap()) {
        let each = Budget::new("tenant:test/agent:*", Amount::tokens(AGENT_LIMIT));
        let (served, mut tallies) =
            (Served::of(cycles_tests::like_a_server(&[each])), BTreeMap::new());
        for life in first..lives.min(first + LIVES_A_SERVER) {
            live(&served, life, &mut rng, tallies.entry(life / LIVES_AN_AGENT).or_default()).await;
        }
        served.kit.intercept(|_| None);
        let left = served.journaled().build().unwrap().flush(PATIENCE).await;
        assert!(left.is_settled() && left.set_aside == 0, "{left}");
        for (agent, Tally { paid, ceilings, shed, in_outages }) in tallies {
            let counts = [paid, ceilings, shed, in_outages].map(AtomicU64::into_inner);
            let charged = served.kit.balance(&format!("tenant:test/agent:{agent}")).await.spent;
            assert_eq!(charged, Some(Amount::tokens(counts[0])), "seed {seed}, agent {agent}");
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        totals[4] += served.kit.sent(Event).len() as u64;
    }
    println!("{calls} calls; paid, ceilings, shed, refused in outages, events: {totals:?}");
    assert!(totals.iter().all(|&total| total > 0));
}
