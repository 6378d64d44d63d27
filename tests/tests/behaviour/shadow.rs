//! Shadow mode runs every body, and predicts what enforcing would do.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, Client, Error, Mode, Period, cycles};
use cycles_tests::{Inspect, builder_with, in_every_store, ms, secs, spend, tokens};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::ledger_file::home;
use crate::process::{finish, worker};

#[tokio::test(start_paused = true)]
async fn it_predicts_exactly_the_calls_that_enforcing_refuses() {
    let budgets = [
        tokens(400).period(Period::Hour),
        tokens(150).name("user").per("agent").period(Period::Hour),
    ];
    let stories = std::sync::Mutex::new(Vec::new());
    for mode in [Mode::Enforce, Mode::Shadow] {
        in_every_store(builder_with(&budgets).mode(mode), async |kit| {
            let (mut rng, mut running, mut story) =
                (StdRng::seed_from_u64(2), Vec::new(), Vec::new());
            for _ in 0..200 {
                let asked = kit
                    .client()
                    .reserve(Amount::tokens(rng.random_range(1..40)))
                    .agent(rng.random_range(0..4).to_string());
                let guard = asked.ttl(secs(86_400)).await.ok();
                story.push(guard.as_ref().is_some_and(|it| it.call().decision().is_allowed()));
                running.push((guard, rng.random_range(0..50_u64)));
                if running.len() > 3
                    && let (Some(guard), actual) = running.swap_remove(rng.random_range(0..4))
                {
                    if actual < 5 { guard.release() } else { guard.commit(actual) }.await;
                }
                kit.advance(secs(1));
            }
            stories.lock().unwrap().push(story);
        })
        .await;
    }
    let stories = stories.into_inner().unwrap();
    assert!(
        stories.iter().all(|story| *story == stories[0])
            && (10..190).contains(&stories[0].iter().filter(|it| **it).count())
    );
}

#[tokio::test(start_paused = true)]
async fn its_spend_adds_up_apart_from_real_spend_and_resets_with_the_period() {
    #[cycles(estimate = 10, unit = "tokens", shadow)]
    async fn trial() -> Result<bool, Error> {
        Ok(cycles_runtime::current().unwrap().decision().is_allowed())
    }
    in_every_store(builder_with(&[tokens(50).period(Period::Day)]), async |kit| {
        kit.scope(spend(20, 20)).await.unwrap();
        let mut allowed = 0;
        for _ in 0..8 {
            allowed += u8::from(kit.scope(trial()).await.unwrap());
        }
        kit.scope(spend(30, 30)).await.unwrap();
        assert_eq!(
            (allowed, kit.spent_and_held().await, kit.charges()),
            (3, (50, 0), vec![20, 30])
        );
        let [real, shadow] = [kit.client().spend(), kit.client().spend().shadow()];
        let (real, shadow) = (&real.await.unwrap().rows[0], &shadow.await.unwrap().rows[0]);
        assert_eq!((real.amount, shadow.amount, shadow.calls, shadow.calls_denied), (50, 80, 8, 5));
        assert!(kit.client().status().await.to_string().contains("shadow_spent: 30 tokens"));
        kit.advance(secs(86_400));
        assert!(kit.scope(trial()).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_shadow_body_runs_whatever_is_wrong() {
    #[cycles(estimate = estimate, unit = "tokens", agent = user)]
    async fn ask(user: &str, estimate: i64) -> Result<(), Error> {
        Ok(())
    }
    let kit = TestKit::from_builder(
        builder_with(&[Budget::new("app:x", Amount::tokens(1))]).mode(Mode::Shadow),
    )
    .unwrap();
    for (user, estimate) in [("ada@example.com", 1), ("ada", -1), ("uncovered", 1)] {
        kit.scope(ask(user, estimate)).await.unwrap();
    }
    kit.client().shutdown(None).await;
    kit.scope(ask("late", 1)).await.unwrap();
    assert_eq!(kit.reported().iter().filter(|name| *name == "ShadowDenied").count(), 4);
    Client::builder()
        .mode(Mode::Shadow)
        .build()
        .unwrap()
        .scope(ask("unconfigured", 1))
        .await
        .unwrap();

    let (dir, path) = home(1);
    let builder =
        builder_with(&[tokens(1)]).mode(Mode::Shadow).ledger_path(&path).read_timeout(ms(20));
    let (client, lock) = (builder.build().unwrap(), rusqlite::Connection::open(&path).unwrap());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    cycles_tests::soon(client.scope(ask("locked-out", 1))).await.unwrap();

    std::fs::write(dir.path().join("cycles.toml"), "not = a key").unwrap();
    assert_eq!(finish(&mut worker("shadow", dir.path())), "ran\n");
}

#[tokio::test(start_paused = true)]
async fn a_long_call_gives_its_estimate_back_though_others_have_spent_since() {
    in_every_store(builder_with(&[tokens(100)]).mode(Mode::Shadow), async |kit| {
        let reserve = async |amount| kit.client().reserve(Amount::tokens(amount)).await.unwrap();
        let long = reserve(60).await;
        kit.advance(secs(3_600));
        reserve(10).await.commit(10).await;
        long.commit(5).await;
        assert!(!reserve(86).await.call().decision().is_allowed());
        assert!(reserve(85).await.call().decision().is_allowed());
    })
    .await;
}
