//! Credit that expires or is revoked, and limits that are lowered.

use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, ErrorKind};
use cycles_tests::{in_every_store, monday, ms, on_file};

use super::{ADA, DAY, ada, charge, figures, overspend, plan, story, with_plan};
use crate::ledger_file::home;

#[tokio::test(start_paused = true)]
async fn what_expires_first_is_spent_first_and_the_rest_of_it_is_lost() {
    in_every_store(with_plan(0), async |kit| {
        ada(kit).credit(Amount::tokens(100), "paid").await.unwrap();
        ada(kit).credit_until(Amount::tokens(20), "later", monday() + DAY * 10).await.unwrap();
        ada(kit).credit_until(Amount::tokens(10), "sooner", monday() + DAY).await.unwrap();
        charge(kit.client(), ADA, 15).await.unwrap();
        for (time, credit) in [(DAY, 115), (ms(10 * 86_400_000 - 1), 115), (DAY * 10, 100)] {
            kit.set_time(monday() + time);
            assert_eq!(figures(&ada(kit)).await.1, credit);
        }
        charge(kit.client(), ADA, 101).await.unwrap_err();
        // Its key is used, and keeps its first end.
        ada(kit).credit_until(Amount::tokens(20), "later", monday() + DAY * 99).await.unwrap();
        charge(kit.client(), ADA, 100).await.unwrap();
        assert_eq!(
            story(kit.client()).await[3..],
            ["charge 15", "credit_expired 15", "charge 100"]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn credit_that_comes_after_its_end_pays_for_nothing() {
    in_every_store(with_plan(10), async |kit| {
        overspend(kit.client(), ADA, 1, 15).await.unwrap();
        ada(kit).credit_until(Amount::tokens(20), "stale", monday() - DAY).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (15, 0, -5));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn revoked_credit_that_was_spent_is_owed_until_it_is_repaid() {
    in_every_store(with_plan(0), async |kit| {
        ada(kit).credit(Amount::tokens(50), "stolen").await.unwrap();
        charge(kit.client(), ADA, 30).await.unwrap();
        for _ in 0..2 {
            ada(kit).revoke("stolen").await.unwrap();
            ada(kit).credit(Amount::tokens(50), "stolen").await.unwrap();
            assert_eq!(figures(&ada(kit)).await, (30, 0, -30));
        }
        kit.advance(DAY * 70);
        assert!(charge(kit.client(), ADA, 1).await.unwrap_err().is_ceiling());
        ada(kit).credit(Amount::tokens(40), "honest").await.unwrap();
        charge(kit.client(), ADA, 11).await.unwrap_err();
        charge(kit.client(), ADA, 10).await.unwrap();
        assert_eq!(ada(kit).revoke("unknown").await.unwrap_err().kind(), ErrorKind::NotFound);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_account_that_can_pay_what_it_owes_is_not_refused() {
    in_every_store(with_plan(10), async |kit| {
        ada(kit).credit(Amount::tokens(4), "disputed").await.unwrap();
        charge(kit.client(), ADA, 14).await.unwrap();
        kit.advance(DAY * 3);
        assert_eq!(ada(kit).revoke("disputed").await.unwrap().left.amount, 6);
        charge(kit.client(), ADA, 6).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn what_expired_unspent_is_not_owed() {
    for is_written_in_between in [false, true] {
        in_every_store(with_plan(0), async |kit| {
            ada(kit).credit_until(Amount::tokens(20), "promo", monday() + DAY).await.unwrap();
            charge(kit.client(), ADA, 5).await.unwrap();
            kit.advance(DAY);
            if is_written_in_between {
                charge(kit.client(), ADA, 0).await.unwrap();
            }
            assert_eq!(ada(kit).revoke("promo").await.unwrap().left.amount, -5);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_has_at_most_100_credits_that_expire() {
    let kit = TestKit::new([plan(0)]);
    kit.set_time(monday());
    let give = async |key: u32| {
        ada(&kit).credit_until(Amount::tokens(1), key.to_string(), monday() + DAY).await
    };
    for key in 0..100 {
        give(key).await.unwrap();
    }
    assert!(give(100).await.unwrap_err().to_string().contains("has 100 credits"));
    charge(kit.client(), ADA, 1).await.unwrap();
    assert_eq!(give(100).await.unwrap().credit.amount, 100);
}

#[tokio::test(start_paused = true)]
async fn a_downgrade_takes_nothing_from_credit_bought_before_or_after_it() {
    for buys_first in [false, true] {
        in_every_store(with_plan(25), async |kit| {
            let buy = async || ada(kit).credit(Amount::tokens(10), "invoice").await.unwrap();
            ada(kit).set_limit(Amount::tokens(100)).await.unwrap();
            if buys_first {
                buy().await;
            }
            charge(kit.client(), ADA, 60).await.unwrap();
            assert_eq!(ada(kit).clear_limit().await.unwrap().limit.amount, 25);
            buy().await;
            charge(kit.client(), ADA, 1).await.unwrap();
            assert_eq!(figures(&ada(kit)).await, (61, 9, 9));
            // Going down and up again refills nothing, and the next period has the lower limit.
            assert_eq!(ada(kit).set_limit(Amount::tokens(100)).await.unwrap().left.amount, 49);
            ada(kit).clear_limit().await.unwrap();
            kit.advance(DAY * 3);
            assert_eq!(figures(&ada(kit)).await, (0, 9, 34));
        })
        .await;
    }
}

#[tokio::test]
async fn a_limit_lowered_in_the_configuration_leaves_only_real_overspending_to_pay() {
    let (_dir, path) = home(0);
    let unending = |limit| cycles_tests::tokens(limit).name("plan").per(super::USER);
    overspend(on_file(&path, unending(100)).client(), ADA, 1, 103).await.unwrap();
    let lowered = on_file(&path, unending(25));
    ada(&lowered).credit(Amount::tokens(10), "invoice").await.unwrap();
    assert_eq!(figures(&ada(&lowered)).await, (103, 7, 7));
}

#[tokio::test(start_paused = true)]
async fn the_feed_has_expired_credits_in_the_order_of_their_ends() {
    in_every_store(with_plan(10), async |kit| {
        ada(kit).credit_until(Amount::tokens(5), "later", monday() + DAY * 2).await.unwrap();
        ada(kit).credit_until(Amount::tokens(3), "sooner", monday() + DAY).await.unwrap();
        kit.advance(DAY * 3);
        charge(kit.client(), ADA, 1).await.unwrap();
        let told = story(kit.client()).await;
        assert_eq!(told[2..], ["credit_expired 3", "credit_expired 5", "charge 1"]);
    })
    .await;
}
