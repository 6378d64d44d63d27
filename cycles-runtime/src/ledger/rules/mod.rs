//! The ledger's rules, as pure functions. They take a request, the rows that it touches and the
//! time, and produce changed rows and a response. They use no storage, lock or clock, and new ids
//! come from a generator that is passed in.

mod adjust;
mod admit;
mod credit;
mod erase;
mod expiry;
mod finish;
mod freeze;
mod op;
mod refund;
mod refusal;
mod shadow;
mod tally;
mod wanted;
mod warn;

use std::borrow::Cow;

pub(super) use erase::{EraseStep, Traces};
pub(super) use finish::{expired, not_found};
pub(crate) use op::Adjustment;
pub(super) use op::{Op, Outcome, needs_upgrade};
pub(super) use refund::no_such_charge;
pub(crate) use tally::Tally;

use super::history::{Change, ChangeKind, Entry, Fact, Warning};
use super::plan::{Cover, Overage, Plan, Planned};
use super::rows::{AccountId, Format, Memo, Remembered, Snapshot};
use super::working_set::Rows;
use crate::authority::Response;
use crate::error::{Error, ErrorKind};
use crate::occurrence::Occurrence;
use crate::protocol::{Amount, Balance, OveragePolicy, Unit};
use crate::random::Generator;

pub(super) struct Rules<'a> {
    pub(super) plan: &'a Plan,
    pub(super) rows: &'a mut Rows,
    pub(super) random: &'a mut Generator,
    pub(super) now_ms: u64,
    /// False while expired holds still reserve budget. The *sweep* ends those holds in small steps.
    pub(super) is_swept: bool,
}

/// The reason that an operation stopped. A stopped operation has changed no amounts.
pub(super) enum Stop {
    Refused(Error),
    /// The result could depend on expired holds. Apply the operation again after more sweeping.
    Unswept,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

fn mismatch() -> Stop {
    let message = "this idempotency key was already used for a different request";
    Error::new(ErrorKind::IdempotencyMismatch, message).into()
}

fn balances(accounts: &[Snapshot], unit: Unit) -> Vec<Balance> {
    accounts.iter().map(|account| account.balance(unit)).collect()
}

fn snapshots(tallies: &[Tally<'_>]) -> Vec<Snapshot> {
    tallies.iter().map(Tally::snapshot).collect()
}

impl Warning {
    fn occurrence(&self, budget: &Planned) -> Occurrence {
        Occurrence::BudgetWarning {
            budget: budget.display_name().to_owned(),
            account: budget.holder(&self.account.path),
            percent: self.percent,
            spent: Amount::new(self.account.unit, self.spent),
            limit: Amount::new(self.account.unit, self.limit),
        }
    }
}

impl<'a> Rules<'a> {
    pub(super) fn apply(&mut self, op: &Op) -> Result<Outcome, Stop> {
        if self.rows.format != Format::Current
            && let Some(feature) = op.newer_feature()
        {
            return Err(needs_upgrade(feature).into());
        }
        Ok(Outcome::Answered(match op {
            Op::Decide(request, cover) => Response::Decide(self.decide(request, cover)?.into()),
            Op::Reserve(request, cover) => Response::Reserve(self.reserve(request, cover)?.into()),
            Op::Event(request, cover) => Response::Event(self.event(request, cover)?.into()),
            Op::Commit(id, request) => Response::Commit(self.commit(id, request)?.into()),
            Op::Release(id, request) => Response::Release(self.release(id, request)?.into()),
            Op::Extend(id, request) => Response::Extend(self.extend(id, request)?.into()),
            Op::Adjust(id, adjustment) => return self.adjust(id, adjustment),
            Op::Refund(id, accounts) => return self.refund(id, accounts),
            Op::Freeze(target) => return Ok(self.freeze(target)),
            Op::Unfreeze(target) => return Ok(self.unfreeze(target)),
            Op::Erase(step) => return self.erase(step),
            Op::EndShadow(spend, cover) => {
                self.end_shadow(spend, cover);
                return Ok(Outcome::Done);
            }
            Op::Balances(cover) => {
                let balances = self.covered(cover).iter().map(Tally::balance).collect();
                return Ok(Outcome::Balances(balances));
            }
            Op::Upkeep => return Ok(Outcome::Done),
        }))
    }

    fn memo(&self, key: &str) -> Option<&Remembered> {
        let memo = self.rows.memos.get(key).filter(|memo| memo.keep_until_ms >= self.now_ms)?;
        Some(&memo.remembered)
    }

    /// Returns the memo for `key`, which an erasure may have moved, and its current key.
    fn memo_here_or_moved(&self, key: &str) -> Option<(String, &Remembered)> {
        let moved = self.rows.hashing().map_or_else(Vec::new, |hashing| hashing.moved_keys(key));
        let mut keys = std::iter::once(key.to_owned()).chain(moved);
        keys.find_map(|key| self.memo(&key).map(|remembered| (key, remembered)))
    }

    /// Loads an account that a hold or charge refers to. Only other processes may have its budget.
    fn stored_tally(&self, id: AccountId, at_ms: u64) -> Tally<'a> {
        let stored = self.rows.accounts.get(&id).cloned().unwrap_or_default();
        let budget = self.plan.covering(&id.path, id.unit);
        Tally::new(id, budget, stored, at_ms, self.rows.times.horizon_ms)
    }

    /// Loads the current state of an account that a request refers to, merged with anything that an
    /// erasure kept of it.
    fn tally(&self, id: AccountId, budget: Option<&'a Planned>) -> Tally<'a> {
        let mut account = self.rows.accounts.get(&id).map(Cow::Borrowed);
        let mut erased_as = Vec::new();
        for key in self.rows.hashing().map_or_else(Vec::new, |hashing| hashing.account_keys(&id)) {
            if let Some(erased) = self.rows.memos.get(&key).and_then(Memo::erased_account) {
                account = Some(Cow::Owned(erased.added_to(account.as_deref())));
                erased_as.push(key);
            }
        }
        let account = account.map(Cow::into_owned).unwrap_or_default();
        let mut tally = Tally::new(id, budget, account, self.now_ms, self.rows.times.horizon_ms);
        tally.erased_as = erased_as;
        tally
    }

    fn covered(&self, cover: &Cover) -> Vec<Tally<'a>> {
        let tally =
            |(id, index): &(AccountId, _)| self.tally(id.clone(), Some(self.plan.budget(*index)));
        cover.accounts.iter().map(tally).collect()
    }

    fn record(&mut self, entry: Entry) {
        self.rows.changes.history.push(entry);
    }

    fn record_change(&mut self, change: Change) {
        let id = self.random.unique("chg_", self.now_ms);
        self.record(Entry::new(id.into(), self.now_ms, Fact::Change(Box::new(change))));
    }

    /// Writes the changes to other rows that resulted from bringing `tally` up to date.
    fn save_side_effects(&mut self, tally: &mut Tally<'_>) {
        for key in tally.erased_as.drain(..) {
            self.rows.put_memo(key, Memo::NOTHING);
        }
        for grant in tally.expired_grants.drain(..) {
            let mut end = self.rows.grant_end(&grant.id);
            end.expired += grant.amount;
            self.rows.put_grant_end(&grant.id, end);
            self.record_change(Change {
                amount: Some(grant.amount),
                time_ms: Some(grant.ends_ms),
                ..Change::new(ChangeKind::CreditExpired, tally.id.clone())
            });
        }
    }

    fn save(&mut self, mut tallies: Vec<Tally<'_>>) {
        for tally in &mut tallies {
            self.save_side_effects(tally);
        }
        for Tally { id, account, .. } in tallies {
            self.rows.put_account(id, account);
        }
    }

    /// Saves accounts that were charged and the `entry` for that charge, and records a warning for
    /// each threshold that the accounts have crossed.
    fn save_charged(&mut self, mut tallies: Vec<Tally<'_>>, mut entry: Entry) {
        for tally in &mut tallies {
            self.save_side_effects(tally);
        }
        if let Fact::Charge(charge) = &mut entry.fact {
            charge.shares = Some(tallies.iter().map(|tally| tally.share(entry.at_ms)).collect());
        }
        let at_ms = entry.at_ms;
        self.record(entry);
        for tally in &mut tallies {
            for warning in tally.new_warnings() {
                self.rows.changes.occurrences.extend(tally.budget.map(|it| warning.occurrence(it)));
                let id = self.random.unique("wrn_", self.now_ms);
                self.record(Entry::new(id.into(), at_ms, Fact::Warning(Box::new(warning))));
            }
        }
        self.save(tallies);
    }

    /// Charges `amount`, which no hold covers, to every account or to none. Returns the amount
    /// charged.
    fn charge(
        &self,
        tallies: &mut [Tally<'_>],
        amount: u64,
        named: Option<OveragePolicy>,
    ) -> Result<u64, Stop> {
        let policy = match (named, self.plan.overage) {
            (Some(policy), _) => policy,
            (None, Overage::AllowIfAvailable) => OveragePolicy::AllowIfAvailable,
            (None, Overage::ChargeInFull) => {
                for tally in tallies {
                    tally.spend(amount);
                }
                return Ok(amount);
            }
        };
        if !self.is_swept && tallies.iter().any(|it| it.is_short_of(amount)) {
            return Err(Stop::Unswept);
        }
        tally::charge_what_fits(tallies, amount, policy)
            .map_err(|(at, kind)| tallies[at].refuse(kind, amount).into())
    }
}
