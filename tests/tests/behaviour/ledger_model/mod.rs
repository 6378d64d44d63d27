//! Random budgets and operations on every store, beside a plain model.
//!
//! Each step says which entries the feed must gain. The model learns of money only from the feed, and
//! every account must then stand as the model's does.

mod account;
mod books;
mod rule;

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use cycles_runtime::protocol::{
    CommitRequest, EventCreateRequest, ReleaseRequest, ReservationCreateRequest,
};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, ErrorKind, Occurrence, OnExpiry, Period};
use cycles_tests::{builder_with, in_every_store, monday, ms, reserve_request};
use jiff::ToSpan;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::books::{Books, unix_ms};
use self::rule::{KEYS, Rule, VALUES, Who};
use crate::accounts::tell;

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
/// A hold's default life, with its grace.
const HOLD: i64 = 65_000;

struct Hold {
    id: String,
    at: i64,
    who: Who,
    amount: u64,
}

/// The entries that a step must add, but for warnings and credit that expires.
type Expected = Vec<String>;

struct Run<'a> {
    kit: &'a TestKit,
    rng: StdRng,
    on_expiry: OnExpiry,
    now: i64,
    holds: Vec<Hold>,
    books: Books<'a>,
    cursor: String,
    /// The first word of every entry so far.
    seen: BTreeSet<String>,
}

fn request(who: Who, amount: u64) -> ReservationCreateRequest {
    let (mut request, [agent, user, action]) =
        (reserve_request(amount), [0, 1, 2].map(|key| VALUES[key][who[key]]));
    request.subject = request.subject.agent(agent).dimension("user", user);
    request.action.name = action.into();
    request
}

fn only_if(condition: bool, entry: impl Into<String>) -> Expected {
    condition.then(|| entry.into()).into_iter().collect()
}

impl Run<'_> {
    fn is_live(&self, hold: &Hold) -> bool {
        hold.at + HOLD >= self.now
    }

    fn held(&self, rule: &Rule, who: Who) -> i64 {
        let counts = |hold: &&Hold| {
            self.is_live(hold) && rule.covers(hold.who) && rule.holder(hold.who) == rule.holder(who)
        };
        self.holds.iter().filter(counts).map(|hold| hold.amount.cast_signed()).sum()
    }

    async fn reserve(&mut self, who: Who, amount: u64) -> Expected {
        let answer = self.kit.client().api().create_reservation(&request(who, amount)).await;
        let is_frozen = self.books.frozen.iter().any(|&(key, value)| who[key] == value);
        let fits = self.books.covering(who).into_iter().all(|number| {
            let held = self.held(&self.books.rules[number], who);
            let account = self.books.account(number, who);
            account.left() - held >= amount.cast_signed() && !account.has_debt()
        });
        assert_eq!(answer.is_ok(), fits && !is_frozen, "{answer:?}");
        assert_eq!(
            answer.as_ref().is_err_and(|it| it.kind() == ErrorKind::BudgetFrozen),
            is_frozen
        );
        let id = answer.ok().and_then(|answer| answer.body.reservation_id);
        self.holds.extend(id.map(|id| Hold { id, at: self.now, who, amount }));
        Vec::new()
    }

    /// Ends a hold with a release, a commit, or an event in place of a commit.
    async fn settle(&mut self, spent: u64) -> Expected {
        let hold = self.holds.swap_remove(self.rng.random_range(0..self.holds.len()));
        let (api, is_live) = (self.kit.client().api(), self.is_live(&hold));
        let can_settle = is_live || (self.on_expiry == OnExpiry::Charge && hold.amount > 0);
        let is_charged = self.books.charges.contains_key(&format!("{}-expired", hold.id));
        let mut expected = only_if(is_charged, format!("correction {}", hold.amount));
        let (choice, commit) =
            (self.rng.random_range(0..4), CommitRequest::new(Amount::tokens(spent)));
        if choice == 0 {
            let released = api.release_reservation(&hold.id, &ReleaseRequest::new("test")).await;
            assert_eq!(released.is_ok(), can_settle);
            return expected;
        }
        let asked = request(hold.who, spent);
        let mut event = EventCreateRequest::new(asked.subject, asked.action, asked.estimate);
        event.metadata.insert("recovered_reservation_id".into(), hold.id.clone().into());
        let is_event = choice == 1 && !is_live;
        for _ in 0..self.rng.random_range(1..3) {
            if is_event {
                api.create_event(&event).await.unwrap();
            } else {
                assert_eq!(api.commit_reservation(&hold.id, &commit).await.is_ok(), can_settle);
            }
        }
        expected.extend(only_if(is_event || can_settle, format!("charge {spent}")));
        expected
    }

    async fn event(&mut self, who: Who, amount: u64) -> Expected {
        let asked = request(who, amount);
        let event = EventCreateRequest::new(asked.subject, asked.action, asked.estimate);
        for _ in 0..self.rng.random_range(1..3) {
            self.kit.client().api().create_event(&event).await.unwrap();
        }
        vec![format!("charge {amount}")]
    }

    async fn refund(&mut self) -> Expected {
        let id = &self.books.refundable().choose(&mut self.rng).unwrap().clone();
        let amount = self.kit.client().refund(id).await.unwrap().amount;
        assert_eq!(self.kit.client().refund(id).await.unwrap().amount, 0);
        vec![format!("refund {amount}")]
    }

    /// A local midnight of the last 40 days, since an account knows older spend only by the day.
    fn random_anchor(&mut self, rule: &Rule) -> i64 {
        let today =
            jiff::Timestamp::from_millisecond(self.now).unwrap().in_tz(rule.zone).unwrap().date();
        let day = today.checked_sub(self.rng.random_range(1..40).days()).unwrap();
        let quarters =
            if rule.period == Some(Period::Hour) { self.rng.random_range(0..4) } else { 0 };
        day.in_tz(rule.zone).unwrap().timestamp().as_millisecond() + quarters * HOUR / 4
    }

    async fn change_account(&mut self, who: Who) -> Expected {
        let number = self.rng.random_range(0..self.books.rules.len());
        let (rule, size) = (&self.books.rules[number], self.rng.random_range(1..6_u64));
        let (real, key, amount) = (rule.account(self.kit, who), size.to_string(), size * 40);
        let (choice, anchor) = (self.rng.random_range(0..12), self.random_anchor(rule));
        let time = |unix_ms: i64| UNIX_EPOCH + ms(unix_ms.unsigned_abs());
        let account = self.books.account(number, who);
        let (done, expected) = match choice {
            0..5 => {
                // No two end together, which would leave their order open.
                let ends = time(self.now + size.cast_signed() * (DAY + 1));
                let done = match size % 2 {
                    0 => real.credit(Amount::tokens(amount), &key).await,
                    _ => real.credit_until(Amount::tokens(amount), &key, ends).await,
                };
                (done, only_if(!account.has_key(&key), format!("credit {amount}")))
            }
            5..8 if account.has_key(&key) => {
                (real.revoke(&key).await, only_if(!account.has_revoked(Some(&key)), "revoke"))
            }
            // The time of spend that a revocation turned into debt is not defined, so no new period recounts it.
            8 | 9
                if rule.period.is_some()
                    && !account.has_revoked(None)
                    && !account.is_anchored_at(anchor) =>
            {
                (real.set_anchor(time(anchor)).await, only_if(true, "anchor"))
            }
            10 => (real.reset().await, only_if(true, "reset 0")),
            _ if size < 3 => (real.clear_limit().await, only_if(true, "limit")),
            _ => {
                let limit = self.rng.random_range(0..400);
                (real.set_limit(Amount::tokens(limit)).await, vec![format!("limit {limit}")])
            }
        };
        done.unwrap();
        expected
    }

    async fn freeze_or_erase(&mut self, who: Who) -> Expected {
        let (client, key) = (self.kit.client(), self.rng.random_range(0..3));
        if let Some(&(key, value)) = self.books.frozen.first().filter(|_| self.rng.random_bool(0.6))
        {
            assert!(client.unfreeze(KEYS[key], VALUES[key][value]).await.unwrap());
            return only_if(true, "unfreeze");
        }
        let (name, value) = (KEYS[key], VALUES[key][who[key]]);
        if self.rng.random_bool(0.3) {
            let is_new = !self.books.frozen.contains(&(key, who[key]));
            assert_eq!(client.freeze(name, value).await.unwrap(), is_new);
            return only_if(is_new, "freeze");
        }
        let is_running =
            self.holds.iter().any(|hold| self.is_live(hold) && hold.who[key] == who[key]);
        let erased = client.erase(name, value).await;
        assert_eq!(
            erased.is_err(),
            is_running || self.books.has_credit(key, who[key]),
            "{erased:?}"
        );
        if erased.is_ok() {
            self.books.erase(key, who[key]);
            self.holds.retain(|hold| hold.who[key] != who[key]);
        }
        only_if(erased.unwrap_or(false), "erase")
    }

    fn pass_time(&mut self) -> Expected {
        let most = *[HOLD, HOLD, HOUR, DAY, 4 * DAY].choose(&mut self.rng).unwrap();
        let by = self.rng.random_range(0..most);
        self.kit.advance(ms(by.unsigned_abs()));
        let expires =
            |hold: &&Hold| self.is_live(hold) && hold.at + HOLD < self.now + by && hold.amount > 0;
        let charged =
            self.holds.iter().filter(expires).filter(|_| self.on_expiry == OnExpiry::Charge);
        let expected = charged.map(|hold| format!("estimate {}", hold.amount)).collect();
        self.now += by;
        expected
    }

    async fn step(&mut self, who: Who) -> Expected {
        let amount = self.rng.random_range(0..60);
        match self.rng.random_range(0..20) {
            0..5 => self.reserve(who, amount).await,
            5..9 if !self.holds.is_empty() => self.settle(amount).await,
            9 | 10 => self.event(who, amount * 3).await,
            11 | 12 if !self.books.charges.is_empty() => self.refund().await,
            13..17 => self.change_account(who).await,
            17 => self.freeze_or_erase(who).await,
            _ => self.pass_time(),
        }
    }

    async fn read_feed(&mut self, mut expected: Expected) {
        let page = self.kit.client().feed().after(&self.cursor).await.unwrap();
        let mut told = Vec::new();
        for entry in page.entries {
            self.books.enter(&entry);
            let words = tell(entry);
            let first = words.split(' ').next().unwrap().to_owned();
            match &*first {
                "warning" | "credit_expired" => {}
                "revoke" => told.push(first.clone()),
                _ => told.push(words),
            }
            self.seen.insert(first);
        }
        (self.cursor, self.books.now) = (page.cursor, self.now);
        self.books.finish_corrections();
        told.sort();
        expected.sort();
        assert_eq!(told, expected);
    }

    async fn compare(&mut self, who: Who) {
        for (number, rule) in self.books.rules.iter().enumerate() {
            let real = rule.account(self.kit, who).standing().await.unwrap();
            let figures = [real.spent, real.held, real.credit].map(|it| it.amount.cast_signed());
            let (held, account) = (self.held(rule, who), self.books.account(number, who));
            let modelled = ([account.spent(), held, account.credit()], account.left() - held);
            assert_eq!((figures, real.left.amount), modelled, "{rule:?} for {who:?}");
        }
        let occurrences = self.kit.occurrences();
        let reported =
            occurrences.iter().filter(|it| matches!(it, Occurrence::BudgetWarning { .. }));
        assert_eq!([reported.count(), self.books.warnings], [self.books.expected_warnings; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn every_account_equals_the_sum_of_its_feed() {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let rules: Vec<Rule> =
            (0..rng.random_range(2..6)).map(|number| Rule::random(number, &mut rng)).collect();
        let on_expiry = if seed % 2 == 0 { OnExpiry::Charge } else { OnExpiry::Release };
        let builder = builder_with(&rules.iter().map(Rule::budget).collect::<Vec<_>>());
        in_every_store(builder.ledger_on_expiry(on_expiry), async |kit| {
            println!("seed {seed} on {:?}", kit.client());
            let (now, rng) = (unix_ms(monday()), StdRng::seed_from_u64(!seed));
            let (holds, cursor, books) = (Vec::new(), String::new(), Books::new(&rules, now));
            let mut run = Run { kit, rng, on_expiry, now, holds, books, cursor, seen: seen.take() };
            for _ in 0..200 {
                let who = [(); 3].map(|()| run.rng.random_range(0..2));
                let expected = run.step(who).await;
                run.read_feed(expected).await;
                run.compare(who).await;
            }
            seen.replace(run.seen);
        })
        .await;
    }
    assert_eq!(seen.borrow().len(), 14, "not every sort of entry came up: {seen:?}");
}
