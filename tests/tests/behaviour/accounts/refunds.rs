//! Giving a charge back.

use cycles_runtime::{Amount, ErrorKind, OveragePolicy};
use cycles_tests::{builder_with, in_every_store, monday, secs};
use futures_util::future::join_all;

use super::{
    ADA, DAY, USER, ada, call, charge, figures, org_spent, overspend, plan, story, whole_feed,
    with_plan,
};

#[tokio::test(start_paused = true)]
async fn a_charge_goes_back_once_to_what_paid_for_it_on_every_budget() {
    in_every_store(with_plan(10), async |kit| {
        let client = kit.client();
        ada(kit).credit(Amount::tokens(20), "invoice").await.unwrap();
        charge(client, ADA, 6).await.unwrap();
        let id = charge(client, ADA, 9).await.unwrap();
        let before = whole_feed(client).await;
        let given = join_all([(); 4].map(|()| client.refund(&id))).await;
        assert_eq!(given.into_iter().map(|it| it.unwrap().amount).sum::<u64>(), 9);
        assert_eq!((figures(&ada(kit)).await, org_spent(client).await), ((6, 20, 24), 6));

        assert_eq!(story(client).await[3..], ["refund 9"]);
        assert_eq!(whole_feed(client).await[..3], before);
        let row = &client.spend().by(USER).await.unwrap().rows[0];
        assert_eq!((row.amount, row.charged, row.calls, row.refunded), (6, 6, 1, 9));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_its_period_only_the_credit_comes_back() {
    in_every_store(with_plan(10), async |kit| {
        ada(kit).credit(Amount::tokens(20), "invoice").await.unwrap();
        let id = charge(kit.client(), ADA, 15).await.unwrap();
        kit.advance(DAY * 3);
        charge(kit.client(), ADA, 8).await.unwrap();
        kit.client().refund(&id).await.unwrap();
        assert_eq!((figures(&ada(kit)).await, org_spent(kit.client()).await), ((8, 20, 22), 8));
        let months = kit.client().spend().by("month").await.unwrap().rows;
        assert_eq!(
            months.iter().map(|it| (it.amount, it.refunded)).collect::<Vec<_>>(),
            [(0, 15), (8, 0)]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn credit_comes_back_with_its_end() {
    in_every_store(with_plan(0), async |kit| {
        ada(kit).credit_until(Amount::tokens(10), "promo", monday() + DAY).await.unwrap();
        let ids = [charge(kit.client(), ADA, 4).await, charge(kit.client(), ADA, 6).await];
        let [first, second] = ids.map(Result::unwrap);
        kit.client().refund(&first).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (6, 4, 4));
        kit.advance(DAY);
        kit.client().refund(&second).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (0, 0, 0));
        assert_eq!(ada(kit).revoke("promo").await.unwrap().left.amount, 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_steps_back_does_not_revive_credit() {
    in_every_store(with_plan(0), async |kit| {
        let end = monday() + secs(60);
        ada(kit).credit_until(Amount::tokens(10), "promo", end).await.unwrap();
        let id = charge(kit.client(), ADA, 4).await.unwrap();
        kit.set_time(end);
        charge(kit.client(), ADA, 0).await.unwrap();
        kit.set_time(monday());
        kit.client().refund(&id).await.unwrap();
        assert_eq!(figures(&ada(kit)).await, (0, 0, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refund_cancels_what_is_owed_for_revoked_credit() {
    for ends_at in [None, Some(monday() + DAY)] {
        in_every_store(with_plan(0), async |kit| {
            match ends_at {
                Some(end) => ada(kit).credit_until(Amount::tokens(10), "k", end).await.unwrap(),
                None => ada(kit).credit(Amount::tokens(10), "k").await.unwrap(),
            };
            let id = charge(kit.client(), ADA, 7).await.unwrap();
            ada(kit).revoke("k").await.unwrap();
            kit.advance(DAY);
            kit.client().refund(&id).await.unwrap();
            assert_eq!(figures(&ada(kit)).await, (0, 0, 0));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn overspending_that_a_top_up_paid_for_comes_back_as_credit() {
    for days in [0, 3] {
        in_every_store(with_plan(10), async |kit| {
            charge(kit.client(), ADA, 10).await.unwrap();
            let id = overspend(kit.client(), ADA, 0, 5).await.unwrap();
            ada(kit).credit(Amount::tokens(20), "invoice").await.unwrap();
            kit.advance(DAY * days);
            kit.client().refund(&id).await.unwrap();
            assert_eq!(figures(&ada(kit)).await.1, 20);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn overspending_that_nothing_paid_for_gives_no_credit() {
    // The top-up pays for other overspending: of the same period, of an earlier one, or of a later one.
    for (paid_month, unpaid_month) in [(0, 0), (0, 1), (1, 0)] {
        in_every_store(with_plan(0), async |kit| {
            let mut unpaid = String::new();
            for month in 0..2 {
                if month == paid_month {
                    overspend(kit.client(), ADA, 0, 7).await.unwrap();
                    ada(kit).credit(Amount::tokens(7), "invoice").await.unwrap();
                }
                if month == unpaid_month {
                    unpaid = overspend(kit.client(), ADA, 0, 5).await.unwrap();
                }
                kit.advance(DAY * 31);
            }
            kit.client().refund(&unpaid).await.unwrap();
            assert_eq!(figures(&ada(kit)).await, (0, 0, 0), "{paid_month} {unpaid_month}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_account_remembers_what_a_top_up_paid_for() {
    in_every_store(with_plan(0), async |kit| {
        let id = overspend(kit.client(), ADA, 0, 5).await.unwrap();
        ada(kit).credit(Amount::tokens(5), "invoice").await.unwrap();
        for _ in 0..4 {
            kit.advance(DAY * 20);
            charge(kit.client(), super::BOB, 0).await.unwrap();
        }
        kit.client().refund(&id).await.unwrap();
        assert_eq!(figures(&ada(kit)).await.1, 5);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refund_cancels_an_overdraft_and_lifts_a_block() {
    let builder = builder_with(&[plan(10).overdraft_limit(Amount::tokens(50))]);
    for policy in [OveragePolicy::AllowWithOverdraft, OveragePolicy::AllowIfAvailable] {
        in_every_store(builder.clone(), async |kit| {
            call(kit.client(), ADA, 1).overage_policy(policy).await.unwrap().commit(30).await;
            kit.client().refund(&whole_feed(kit.client()).await[0].id).await.unwrap();
            assert_eq!(figures(&ada(kit)).await, (0, 0, 10));
            charge(kit.client(), ADA, 10).await.unwrap();
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_a_reset_forgave_frees_no_more_allowance() {
    in_every_store(with_plan(10), async |kit| {
        let id = charge(kit.client(), ADA, 10).await.unwrap();
        ada(kit).reset().await.unwrap();
        charge(kit.client(), ADA, 8).await.unwrap();
        kit.client().refund(&id).await.unwrap();
        assert_eq!((figures(&ada(kit)).await, org_spent(kit.client()).await), ((8, 0, 2), 8));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_charge_that_is_kept_can_be_refunded() {
    in_every_store(with_plan(10).ledger_keep_history(DAY), async |kit| {
        let old = charge(kit.client(), ADA, 1).await.unwrap();
        kit.advance(DAY * 2);
        ada(kit).credit(Amount::tokens(1), "k").await.unwrap();
        kit.client().refund(&charge(kit.client(), ADA, 1).await.unwrap()).await.unwrap();
        let entries = whole_feed(kit.client()).await;
        for id in [&old, &entries[0].id, &entries[2].id, "", "row_1_1", "'\0\\"] {
            assert_eq!(
                kit.client().refund(id).await.unwrap_err().kind(),
                ErrorKind::NotFound,
                "{id}"
            );
        }
    })
    .await;
}
