//! Random budgets and calls on every store, beside a plain model: lists of charges and of holds.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use cycles_runtime::protocol::{CommitRequest, EventCreateRequest, ReleaseRequest};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, BudgetAccount, Occurrence, Period};
use cycles_tests::{builder_with, in_every_store, monday, ms, reserve_request};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
/// A hold's default life, with its grace.
const HOLD: u64 = 65_000;
const KEYS: [&str; 3] = ["agent", "dimensions.user", "action_name"];
const VALUES: [[&str; 2]; 3] = [["a", "b"], ["Ada/*", "ada/*"], ["small", "large"]];
const WARN_AT: [u64; 2] = [50, 90];

/// Which of its two values a call has for each key.
type Who = [usize; 3];

#[derive(Clone, Debug)]
struct Rule {
    /// Without one, it is a scope path: the tenant, or each agent.
    name: Option<String>,
    per: Vec<usize>,
    when: Option<(usize, usize)>,
    limit: u64,
    period: Option<Period>,
    zone: &'static str,
}

#[derive(Default)]
struct Account {
    /// The period, the amount, and the part of it that credit paid for.
    charges: Vec<(i64, u64, u64)>,
    credit: u64,
    credit_keys: Vec<u8>,
    own_limit: Option<u64>,
    /// The period, and the threshold.
    warned: Vec<(i64, u64)>,
}

struct Hold {
    id: String,
    at: u64,
    who: Who,
    amount: u64,
}

struct Model<'a> {
    rules: &'a [Rule],
    now: u64,
    accounts: HashMap<(usize, Vec<usize>), Account>,
    holds: Vec<Hold>,
    warnings: usize,
}

impl Rule {
    fn random(number: usize, rng: &mut StdRng) -> Self {
        let periods =
            [None, Some(Period::Hour), Some(Period::Day), Some(Period::Week), Some(Period::Month)];
        let is_named = number > 1;
        Self {
            name: is_named.then(|| format!("budget {number}")),
            per: if is_named {
                (0..3).filter(|_| rng.random_bool(0.4)).collect()
            } else {
                vec![0; number]
            },
            when: (is_named && rng.random_bool(0.5))
                .then(|| (rng.random_range(0..3), rng.random_range(0..2))),
            limit: if is_named && rng.random_bool(0.1) { 0 } else { rng.random_range(100..900) },
            period: *periods.choose(rng).unwrap(),
            zone: ["UTC", "America/New_York", "Asia/Kathmandu", "Europe/London"]
                .choose(rng)
                .unwrap(),
        }
    }

    fn scope(&self) -> &'static str {
        if self.name.is_none() && !self.per.is_empty() {
            "tenant:test/agent:*"
        } else {
            "tenant:test"
        }
    }

    fn budget(&self) -> Budget {
        let budget = Budget::new(self.scope(), Amount::tokens(self.limit)).warn_at(50).warn_at(90);
        let budget = self.period.into_iter().fold(budget.timezone(self.zone), Budget::period);
        let Some(name) = &self.name else { return budget };
        let budget =
            budget.name(name).per(self.per.iter().map(|&key| KEYS[key]).collect::<Vec<_>>());
        self.when
            .into_iter()
            .fold(budget, |budget, (key, value)| budget.when(KEYS[key], VALUES[key][value]))
    }

    fn holder(&self, who: Who) -> Vec<usize> {
        self.per.iter().map(|&key| who[key]).collect()
    }

    fn covers(&self, who: Who) -> bool {
        self.when.is_none_or(|(key, value)| who[key] == value)
    }

    fn account(&self, kit: &TestKit, who: Who) -> BudgetAccount {
        let budget = kit.client().budget(self.name.as_deref().unwrap_or(self.scope()));
        self.per.iter().fold(budget, |account, &key| account.of(VALUES[key][who[key]]))
    }

    fn period_of(&self, at: u64) -> i64 {
        let time = jiff::Timestamp::from_millisecond(at.try_into().unwrap()).unwrap();
        let local = time.in_tz(self.zone).unwrap();
        let seconds = time.as_second() + i64::from(local.offset().seconds());
        match self.period {
            None => 0,
            Some(Period::Hour) => seconds / 3_600,
            Some(Period::Day) => seconds / 86_400,
            // The first day of Unix time was a Thursday.
            Some(Period::Week) => (seconds / 86_400 + 3) / 7,
            Some(_) => i64::from(local.year()) * 12 + i64::from(local.month()),
        }
    }
}

impl Account {
    /// What it has spent in `period`, and what it has had to spend.
    fn spent_of(&self, rule: &Rule, period: i64) -> (u64, u64) {
        let charges = || self.charges.iter().filter(|charge| charge.0 == period);
        let from_credit: u64 = charges().map(|charge| charge.2).sum();
        (
            charges().map(|charge| charge.1).sum(),
            self.own_limit.unwrap_or(rule.limit) + self.credit + from_credit,
        )
    }

    fn pay_from_credit(&mut self, rule: &Rule, period: i64, most: u64) {
        let (spent, allowed) = self.spent_of(rule, period);
        let paid = (spent + self.credit).saturating_sub(allowed).min(self.credit).min(most);
        self.charges.push((period, 0, paid));
        self.credit -= paid;
    }

    fn has_reached(&self, rule: &Rule, period: i64, percent: u64) -> bool {
        let (spent, allowed) = self.spent_of(rule, period);
        allowed > 0 && spent * 100 >= allowed * percent
    }

    fn after_a_raise(&mut self, rule: &Rule, period: i64) {
        let still = |&(_, percent): &(i64, u64)| self.has_reached(rule, period, percent);
        self.warned = self.warned.iter().copied().filter(still).collect();
    }
}

impl<'a> Model<'a> {
    fn account(&mut self, number: usize, who: Who) -> (&'a Rule, i64, &mut Account) {
        let rule = &self.rules[number];
        (
            rule,
            rule.period_of(self.now),
            self.accounts.entry((number, rule.holder(who))).or_default(),
        )
    }

    fn covering(&self, who: Who) -> Vec<usize> {
        (0..self.rules.len()).filter(|&number| self.rules[number].covers(who)).collect()
    }

    /// What it has spent, what it holds, its credit, and what is left.
    fn standing(&mut self, number: usize, who: Who) -> (u64, u64, u64, i64) {
        let (rule, period, account) = self.account(number, who);
        let ((spent, allowed), credit) = (account.spent_of(rule, period), account.credit);
        let counts = |hold: &&Hold| {
            hold.at + HOLD >= self.now
                && rule.covers(hold.who)
                && rule.holder(hold.who) == rule.holder(who)
        };
        let held: u64 = self.holds.iter().filter(counts).map(|hold| hold.amount).sum();
        (spent, held, credit, allowed.cast_signed() - (spent + held).cast_signed())
    }

    fn charge(&mut self, who: Who, amount: u64) {
        for number in self.covering(who) {
            let (rule, period, account) = self.account(number, who);
            account.charges.push((period, amount, 0));
            account.pay_from_credit(rule, period, amount);
            let is_new = |&percent: &u64| {
                account.has_reached(rule, period, percent)
                    && !account.warned.contains(&(period, percent))
            };
            let crossed: Vec<_> =
                WARN_AT.into_iter().filter(is_new).map(|percent| (period, percent)).collect();
            account.warned.extend(&crossed);
            self.warnings += crossed.len();
        }
    }

    async fn change(&mut self, kit: &TestKit, who: Who, rng: &mut StdRng) {
        let (number, key, amount) = (
            rng.random_range(0..self.rules.len()),
            rng.random_range(1..5),
            rng.random_range(0..900),
        );
        let (rule, period, account) = self.account(number, who);
        let (real, before) = (rule.account(kit, who), account.own_limit.unwrap_or(rule.limit));
        if rng.random_bool(0.6) {
            let amount = u64::from(key) * 40;
            real.credit(Amount::tokens(amount), key.to_string()).await.unwrap();
            if !account.credit_keys.contains(&key) {
                account.credit_keys.push(key);
                account.credit += amount;
                account.pay_from_credit(rule, period, amount);
                account.after_a_raise(rule, period);
            }
            return;
        }
        account.own_limit = rng.random_bool(0.6).then_some(amount);
        match account.own_limit {
            Some(limit) => real.set_limit(Amount::tokens(limit)).await.unwrap(),
            None => real.clear_limit().await.unwrap(),
        };
        if account.own_limit.unwrap_or(rule.limit) > before {
            account.after_a_raise(rule, period);
        }
    }

    async fn step(&mut self, kit: &TestKit, who: Who, rng: &mut StdRng) {
        let (api, amount) = (kit.client().api(), rng.random_range(0..60));
        let (mut request, [agent, user, action]) =
            (reserve_request(amount), [0, 1, 2].map(|key| VALUES[key][who[key]]));
        (request.subject, request.action.name) =
            (request.subject.agent(agent).dimension("user", user), action.into());
        match rng.random_range(0..13) {
            0..5 => {
                let id = api
                    .create_reservation(&request)
                    .await
                    .map(|it| it.body.reservation_id.unwrap());
                let fits = self
                    .covering(who)
                    .into_iter()
                    .all(|it| self.standing(it, who).3 >= amount.cast_signed());
                assert_eq!(id.is_ok(), fits, "{id:?}");
                self.holds.extend(id.ok().map(|id| Hold { id, at: self.now, who, amount }));
            }
            choice @ 5..9 if !self.holds.is_empty() => {
                let Hold { id, at, who, .. } =
                    self.holds.swap_remove(rng.random_range(0..self.holds.len()));
                let (is_live, commit) =
                    (at + HOLD >= self.now, CommitRequest::new(request.estimate));
                if choice == 5 {
                    return assert_eq!(
                        api.release_reservation(&id, &ReleaseRequest::new("test")).await.is_ok(),
                        is_live
                    );
                }
                for _ in 0..rng.random_range(1..3) {
                    assert_eq!(api.commit_reservation(&id, &commit).await.is_ok(), is_live);
                }
                if is_live {
                    self.charge(who, amount);
                }
            }
            9 => {
                let event = EventCreateRequest::new(
                    request.subject,
                    request.action,
                    Amount::tokens(amount * 3),
                );
                for _ in 0..rng.random_range(1..3) {
                    api.create_event(&event).await.unwrap();
                }
                self.charge(who, amount * 3);
            }
            10 => self.change(kit, who, rng).await,
            _ => {
                let most = *[HOLD, HOLD, HOUR, DAY, 8 * DAY].choose(rng).unwrap();
                let by = rng.random_range(0..most);
                kit.advance(ms(by));
                self.now += by;
            }
        }
    }

    async fn compare(&mut self, kit: &TestKit, who: Who) {
        for (number, rule) in self.rules.iter().enumerate() {
            let real = rule.account(kit, who).standing().await.unwrap();
            let real = (real.spent.amount, real.held.amount, real.credit.amount, real.left.amount);
            assert_eq!(real, self.standing(number, who), "{rule:?} for {who:?}");
        }
        let warnings = kit
            .occurrences()
            .iter()
            .filter(|it| matches!(it, Occurrence::BudgetWarning { .. }))
            .count();
        assert_eq!(warnings, self.warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn every_account_equals_the_sum_of_its_charges() {
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let rules: Vec<Rule> =
            (0..rng.random_range(2..6)).map(|number| Rule::random(number, &mut rng)).collect();
        in_every_store(
            builder_with(&rules.iter().map(Rule::budget).collect::<Vec<_>>()),
            async |kit| {
                let now = monday().duration_since(UNIX_EPOCH).unwrap().as_secs() * 1_000;
                let mut model = Model {
                    rules: &rules,
                    now,
                    accounts: HashMap::new(),
                    holds: Vec::new(),
                    warnings: 0,
                };
                let mut rng = StdRng::seed_from_u64(!seed);
                for _ in 0..200 {
                    let who = [(); 3].map(|()| rng.random_range(0..2));
                    model.step(kit, who, &mut rng).await;
                    model.compare(kit, who).await;
                }
                assert!(kit.committed().len() > 5);
            },
        )
        .await;
    }
}
