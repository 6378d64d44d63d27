//! Random budgets and calls on every store, beside a plain model: a list of charges and of holds.

use std::time::UNIX_EPOCH;

use cycles_runtime::protocol::{CommitRequest, EventCreateRequest, ReleaseRequest};
use cycles_runtime::testing::TestKit;
use cycles_runtime::{Amount, Budget, Period};
use cycles_tests::{builder_with, in_every_store, monday, ms, reserve_request};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
/// A hold's default life, with its grace.
const HOLD: u64 = 65_000;
const AGENTS: u64 = 3;

#[derive(Clone, Copy)]
struct Rule {
    per_agent: bool,
    limit: u64,
    period: Option<Period>,
}

struct Spend {
    at: u64,
    agent: u64,
    amount: u64,
}

struct Model {
    rules: [Rule; 2],
    now: u64,
    charges: Vec<Spend>,
    holds: Vec<(String, Spend)>,
}

impl Rule {
    fn budget(self) -> Budget {
        let scope = if self.per_agent { "tenant:test/agent:*" } else { "tenant:test" };
        self.period.into_iter().fold(Budget::new(scope, Amount::tokens(self.limit)), Budget::period)
    }

    fn period_of(self, at: u64) -> u64 {
        match self.period {
            None => 0,
            Some(Period::Hour) => at / HOUR,
            Some(Period::Day) => at / DAY,
            // The first day of Unix time was a Thursday.
            Some(_) => (at / DAY + 3) / 7,
        }
    }
}

impl Model {
    fn spent_and_held(&self, rule: Rule, agent: u64) -> (u64, u64) {
        let counts = |spend: &&Spend| !rule.per_agent || spend.agent == agent;
        let charges =
            self.charges.iter().filter(|it| rule.period_of(it.at) == rule.period_of(self.now));
        let holds = self.holds.iter().map(|hold| &hold.1).filter(|it| it.at + HOLD >= self.now);
        (
            charges.filter(counts).map(|it| it.amount).sum(),
            holds.filter(counts).map(|it| it.amount).sum(),
        )
    }

    fn fits(&self, agent: u64, estimate: u64) -> bool {
        self.rules.iter().all(|&rule| {
            let (spent, held) = self.spent_and_held(rule, agent);
            spent + held + estimate <= rule.limit
        })
    }

    async fn step(&mut self, kit: &TestKit, rng: &mut StdRng) {
        let (api, agent, amount) =
            (kit.client().api(), rng.random_range(0..AGENTS), rng.random_range(0..60));
        let (mut request, spend) = (reserve_request(amount), Spend { at: self.now, agent, amount });
        request.subject.agent = Some(agent.to_string());
        match rng.random_range(0..12) {
            0..5 => {
                let id = api
                    .create_reservation(&request)
                    .await
                    .map(|it| it.body.reservation_id.unwrap());
                assert_eq!(id.is_ok(), self.fits(agent, amount), "{id:?}");
                self.holds.extend(id.ok().map(|id| (id, spend)));
            }
            choice @ 5..9 if !self.holds.is_empty() => {
                let (id, hold) = self.holds.swap_remove(rng.random_range(0..self.holds.len()));
                let (is_live, commit) =
                    (hold.at + HOLD >= self.now, CommitRequest::new(request.estimate));
                if choice == 5 {
                    return assert_eq!(
                        api.release_reservation(&id, &ReleaseRequest::new("test")).await.is_ok(),
                        is_live
                    );
                }
                for _ in 0..rng.random_range(1..3) {
                    assert_eq!(api.commit_reservation(&id, &commit).await.is_ok(), is_live);
                }
                self.charges.extend(is_live.then_some(Spend { agent: hold.agent, ..spend }));
            }
            9 => {
                let event =
                    EventCreateRequest::new(request.subject, request.action, request.estimate);
                for _ in 0..rng.random_range(1..3) {
                    api.create_event(&event).await.unwrap();
                }
                self.charges.push(spend);
            }
            _ => {
                let most = *[HOLD, HOLD, HOUR, DAY, 4 * DAY].choose(rng).unwrap();
                let by = rng.random_range(0..most);
                kit.advance(ms(by));
                self.now += by;
            }
        }
    }

    async fn compare(&self, kit: &TestKit) {
        let balances = kit.balances().await.unwrap();
        for (rule, agent) in
            self.rules.into_iter().flat_map(|rule| (0..AGENTS).map(move |agent| (rule, agent)))
        {
            let scope =
                if rule.per_agent { format!("agent:{agent}") } else { "tenant:test".into() };
            let found = balances.iter().find(|balance| balance.scope == scope);
            let found =
                found.map_or((0, 0), |it| (it.spent.unwrap().amount, it.reserved.unwrap().amount));
            assert_eq!(found, self.spent_and_held(rule, agent), "{scope}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_account_equals_the_sum_of_its_charges() {
    for seed in 0..16 {
        let mut rng = StdRng::seed_from_u64(seed);
        let periods = [None, Some(Period::Hour), Some(Period::Day), Some(Period::Week)];
        let rules = [false, true].map(|per_agent| Rule {
            per_agent,
            limit: rng.random_range(60..600),
            period: *periods.choose(&mut rng).unwrap(),
        });
        in_every_store(builder_with(&rules.map(Rule::budget)), async |kit| {
            let now = monday().duration_since(UNIX_EPOCH).unwrap().as_secs() * 1_000;
            let (mut model, mut rng) = (
                Model { rules, now, charges: Vec::new(), holds: Vec::new() },
                StdRng::seed_from_u64(!seed),
            );
            for _ in 0..150 {
                model.step(kit, &mut rng).await;
                model.compare(kit).await;
            }
            assert!(model.charges.len() > 5);
        })
        .await;
    }
}
