//! All the accounts, as a reader of the feed would keep them.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use cycles_runtime::{ChangeKind, FeedAccount, FeedEntry, FeedKind};

use super::account::{Account, Payment};
use super::rule::{KEYS, Rule, VALUES, Who};

/// A budget's number, and the values of its `per`.
type AccountKey = (usize, Vec<usize>);

pub(super) struct Books<'a> {
    pub(super) rules: &'a [Rule],
    pub(super) now: i64,
    accounts: HashMap<AccountKey, Account<'a>>,
    /// The charges that have not been refunded, by their ids.
    pub(super) charges: HashMap<String, Vec<(AccountKey, Payment)>>,
    /// The id of every charge, in order.
    ids: Vec<String>,
    /// The accounts of a correction, whose warnings are rearmed once its call is charged.
    corrected: Vec<AccountKey>,
    /// Each a key's number and a value's.
    pub(super) frozen: Vec<(usize, usize)>,
    pub(super) expected_warnings: usize,
    pub(super) warnings: usize,
}

pub(super) fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

fn who_has(value_of: impl Fn(&str) -> Option<String>) -> Who {
    [0, 1, 2].map(|key| usize::from(value_of(KEYS[key]).as_deref() == Some(VALUES[key][1])))
}

impl<'a> Books<'a> {
    pub(super) fn new(rules: &'a [Rule], now: i64) -> Self {
        let (accounts, charges, ids, corrected, frozen) = Default::default();
        Self {
            rules,
            now,
            accounts,
            charges,
            ids,
            corrected,
            frozen,
            expected_warnings: 0,
            warnings: 0,
        }
    }

    fn by_key(&mut self, key: &AccountKey) -> &mut Account<'a> {
        let new = || Account::new(&self.rules[key.0], self.now);
        let account = self.accounts.entry(key.clone()).or_insert_with(new);
        account.advance_to(self.now);
        account
    }

    pub(super) fn account(&mut self, number: usize, who: Who) -> &mut Account<'a> {
        self.by_key(&(number, self.rules[number].holder(who)))
    }

    pub(super) fn covering(&self, who: Who) -> Vec<usize> {
        (0..self.rules.len()).filter(|&number| self.rules[number].covers(who)).collect()
    }

    fn is_named_by(&self, (number, holder): &AccountKey, key: usize, value: usize) -> bool {
        self.rules[*number].per.iter().zip(holder).any(|pair| pair == (&key, &value))
    }

    pub(super) fn has_credit(&mut self, key: usize, value: usize) -> bool {
        let named = self.accounts.keys().filter(|it| self.is_named_by(it, key, value));
        named.cloned().collect::<Vec<_>>().iter().any(|it| self.by_key(it).credit() > 0)
    }

    /// Its accounts go on as they were, but no charge leads to them any more.
    pub(super) fn erase(&mut self, key: usize, value: usize) {
        let mut charges = std::mem::take(&mut self.charges);
        for payments in charges.values_mut() {
            payments.retain(|(account, _)| !self.is_named_by(account, key, value));
        }
        self.charges = charges;
    }

    /// The latest charges that have not been refunded.
    pub(super) fn refundable(&self) -> Vec<String> {
        self.ids
            .iter()
            .rev()
            .filter(|id| self.charges.contains_key(*id))
            .take(12)
            .cloned()
            .collect()
    }

    pub(super) fn finish_corrections(&mut self) {
        for key in std::mem::take(&mut self.corrected) {
            self.by_key(&key).rearm();
        }
    }

    fn charge(&mut self, id: &str, who: Who, amount: i64) {
        let keys = self.covering(who).into_iter().map(|it| (it, self.rules[it].holder(who)));
        let keys: Vec<AccountKey> = keys.collect();
        let payments =
            keys.iter().map(|key| (key.clone(), self.by_key(key).charge(amount))).collect();
        assert!(self.charges.insert(id.to_owned(), payments).is_none());
        self.ids.push(id.to_owned());
        self.finish_corrections();
        for key in keys {
            self.expected_warnings += self.by_key(&key).warn();
        }
    }

    fn changed_account(&mut self, named: &FeedAccount) -> &mut Account<'a> {
        let number = self.rules.iter().position(|it| Some(it.goes_by()) == named.budget.as_deref());
        self.account(number.unwrap(), who_has(|key| named.keys.get(key)?.clone()))
    }

    pub(super) fn enter(&mut self, FeedEntry { id, at, kind, .. }: &FeedEntry) {
        self.now = self.now.max(unix_ms(*at));
        match kind {
            FeedKind::Charge(charge) => {
                self.charge(
                    id,
                    who_has(|key| charge.keys.get(key).cloned()),
                    charge.amount.cast_signed(),
                );
            }
            FeedKind::Refund { charge_id, charge, correction, .. } => {
                for (key, payment) in self.charges.remove(charge_id).unwrap() {
                    self.by_key(&key).give_back(&payment, charge.amount.cast_signed());
                    self.corrected.push(key);
                }
                if !correction {
                    self.finish_corrections();
                }
            }
            FeedKind::Warning { .. } => self.warnings += 1,
            FeedKind::Change {
                change: change @ (ChangeKind::Freeze | ChangeKind::Unfreeze),
                account,
                ..
            } => {
                let key = KEYS.iter().position(|key| account.keys.contains_key(*key)).unwrap();
                let frozen = (key, who_has(|key| account.keys.get(key)?.clone())[key]);
                self.frozen.retain(|it| *it != frozen);
                self.frozen.extend((*change == ChangeKind::Freeze).then_some(frozen));
            }
            FeedKind::Change { change: ChangeKind::Erase | ChangeKind::CreditExpired, .. } => {}
            FeedKind::Change { change, account, amount, key, time, .. } => {
                let (account, key) =
                    (self.changed_account(account), key.as_deref().unwrap_or_default());
                let (amount, time) = (amount.map(u64::cast_signed), time.map(unix_ms));
                match change {
                    ChangeKind::Credit => account.add_credit(key, amount.unwrap(), time),
                    ChangeKind::Revoke => account.revoke(key),
                    ChangeKind::Limit => account.set_limit(amount),
                    ChangeKind::Anchor => account.set_anchor(time.unwrap()),
                    ChangeKind::Reset => account.reset(),
                    other => panic!("{other}"),
                }
            }
            other => panic!("{other:?}"),
        }
    }
}
