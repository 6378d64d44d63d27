//! One account as plain lists: every sum that it has spent, and every credit that it was given.

use std::ops::Range;

use cycles_runtime::Period;
use jiff::{Timestamp, ToSpan};

use super::rule::Rule;

const WARN_AT: [i64; 2] = [50, 90];

/// Spend, or with a minus sign what was given back of it.
struct Line {
    at: i64,
    of_allowance: i64,
    of_credit: i64,
}

struct Credit {
    key: String,
    given: i64,
    ends: Option<i64>,
    /// Credits that do not expire are all in `Account::lasting` instead.
    left: i64,
    is_revoked: bool,
}

/// How an account paid for one charge.
#[derive(Default)]
pub(super) struct Payment {
    at: i64,
    resets: u32,
    of_allowance: i64,
    of_lasting: i64,
    /// By their places in `Account::credits`.
    of_expiring: Vec<(usize, i64)>,
    unpaid: i64,
}

/// A period's overspending: what credit paid for afterwards, and what was left unpaid.
struct Arrears {
    period: Range<i64>,
    resets: u32,
    paid: i64,
    unpaid: i64,
}

pub(super) struct Account<'a> {
    rule: &'a Rule,
    now: i64,
    anchor: i64,
    /// How many periods after the anchor the present one starts.
    period: i64,
    own_limit: Option<i64>,
    /// The limit, or more for what was spent within an earlier one.
    allowance: i64,
    lines: Vec<Line>,
    credits: Vec<Credit>,
    lasting: i64,
    debt: i64,
    arrears: Vec<Arrears>,
    resets: u32,
    warned: i64,
}

/// Takes up to `most` off `from`, and gives what it took.
fn take(from: &mut i64, most: i64) -> i64 {
    let taken = most.min(*from).max(0);
    *from -= taken;
    taken
}

impl<'a> Account<'a> {
    pub(super) fn new(rule: &'a Rule, now: i64) -> Self {
        let first = if rule.period == Some(Period::Month) { 1 } else { 28 };
        let anchor = jiff::civil::date(2028, 2, first).in_tz(rule.zone).unwrap();
        let mut account = Self {
            rule,
            now,
            anchor: anchor.timestamp().as_millisecond(),
            period: 0,
            own_limit: None,
            allowance: rule.limit.cast_signed(),
            lines: Vec::new(),
            credits: Vec::new(),
            lasting: 0,
            debt: 0,
            arrears: Vec::new(),
            resets: 0,
            warned: 0,
        };
        account.advance_to(now);
        account
    }

    fn start_of(&self, period: i64) -> i64 {
        let span = match self.rule.period {
            None => return if period == 0 { 0 } else { i64::MAX },
            Some(Period::Hour) => period.hours(),
            Some(Period::Day) => period.days(),
            Some(Period::Week) => period.weeks(),
            Some(_) => period.months(),
        };
        let anchor =
            Timestamp::from_millisecond(self.anchor).unwrap().in_tz(self.rule.zone).unwrap();
        anchor.checked_add(span).unwrap().timestamp().as_millisecond()
    }

    fn present_arrears(&mut self) -> Option<&mut Arrears> {
        let present = (self.start_of(self.period), self.resets);
        self.arrears.iter_mut().find(|it| (it.period.start, it.resets) == present)
    }

    pub(super) fn advance_to(&mut self, now: i64) {
        let overspent = self.overspent();
        if let Some(arrears) = self.present_arrears() {
            arrears.unpaid = overspent;
        }
        while self.start_of(self.period + 1) <= now {
            self.period += 1;
            (self.now, self.allowance, self.warned) = (self.start_of(self.period), self.limit(), 0);
            self.repay(self.limit());
        }
        self.now = now;
    }

    fn limit(&self) -> i64 {
        self.own_limit.unwrap_or(self.rule.limit.cast_signed())
    }

    /// What the allowance and what credit have paid in this period.
    fn sums(&self) -> (i64, i64) {
        let start = self.start_of(self.period);
        let lines = self.lines.iter().filter(|line| line.at >= start);
        lines.fold((0, 0), |sums, line| (sums.0 + line.of_allowance, sums.1 + line.of_credit))
    }

    fn overspent(&self) -> i64 {
        (self.sums().0 - self.allowance).max(0)
    }

    fn unspent(&self) -> i64 {
        (self.limit() - self.sums().0).max(0)
    }

    fn has_expired(&self, credit: &Credit) -> bool {
        credit.ends.is_some_and(|ends| ends <= self.now)
    }

    pub(super) fn credit(&self) -> i64 {
        let live = self.credits.iter().filter(|credit| !self.has_expired(credit));
        self.lasting + live.map(|credit| credit.left).sum::<i64>()
    }

    pub(super) fn spent(&self) -> i64 {
        self.sums().0 + self.sums().1 + self.debt
    }

    /// Before any holds.
    pub(super) fn left(&self) -> i64 {
        self.allowance - self.sums().0 + self.credit() - self.debt
    }

    pub(super) fn has_debt(&self) -> bool {
        self.debt > 0
    }

    pub(super) fn has_key(&self, key: &str) -> bool {
        self.credits.iter().any(|credit| credit.key == key)
    }

    pub(super) fn has_revoked(&self, key: Option<&str>) -> bool {
        self.credits.iter().any(|it| it.is_revoked && key.is_none_or(|key| key == it.key))
    }

    pub(super) fn is_anchored_at(&self, anchor: i64) -> bool {
        self.anchor == anchor
    }

    fn percent(&self) -> i64 {
        (self.spent() * 100)
            .checked_div(self.allowance + self.sums().1 + self.credit())
            .unwrap_or(0)
    }

    pub(super) fn rearm(&mut self) {
        self.warned = self.warned.min(self.percent());
    }

    /// Gives how many thresholds it has newly reached.
    pub(super) fn warn(&mut self) -> usize {
        let reached = WARN_AT.into_iter().filter(|&it| self.warned < it && it <= self.percent());
        let reached: Vec<i64> = reached.collect();
        self.warned = reached.last().copied().unwrap_or(self.warned);
        reached.len()
    }

    /// Has credit pay for up to `most` of what is overspent: that which expires first, first.
    fn draw_credit(&mut self, most: i64) -> Payment {
        let (mut rest, mut payment) =
            (most.min(self.overspent()).min(self.credit()), Payment::default());
        self.lines.push(Line { at: self.now, of_allowance: -rest, of_credit: rest });
        let mut live: Vec<usize> = (0..self.credits.len()).collect();
        live.retain(|&at| !self.has_expired(&self.credits[at]));
        live.sort_by_key(|&at| self.credits[at].ends);
        for at in live {
            let taken = take(&mut self.credits[at].left, rest);
            payment.of_expiring.push((at, taken));
            rest -= taken;
        }
        payment.of_lasting = take(&mut self.lasting, rest);
        payment
    }

    fn pay_late(&mut self, most: i64) {
        let before = self.credit();
        self.draw_credit(most);
        let paid = before - self.credit();
        if let Some(arrears) = self.present_arrears() {
            arrears.paid += paid;
        } else if paid > 0 {
            let period = self.start_of(self.period)..self.start_of(self.period + 1);
            self.arrears.push(Arrears { period, resets: self.resets, paid, unpaid: 0 });
        }
    }

    /// Cancels what is still unpaid of a charge first. Gives what credit had paid of the rest.
    fn cancel_arrears(&mut self, payment: &Payment, counts: bool) -> i64 {
        let mut overspent = self.overspent();
        let mut own: Vec<&mut Arrears> = self.arrears.iter_mut().collect();
        own.retain(|it| it.resets == payment.resets && it.period.contains(&payment.at));
        let unpaid =
            if counts { Some(&mut overspent) } else { own.last_mut().map(|it| &mut it.unpaid) };
        let rest = payment.unpaid - unpaid.map_or(0, |unpaid| take(unpaid, payment.unpaid));
        let paid = own.into_iter().fold(0, |paid, it| paid + take(&mut it.paid, rest - paid));
        self.arrears.retain(|it| it.paid > 0);
        paid
    }

    pub(super) fn charge(&mut self, amount: i64) -> Payment {
        let (overspent, credit) = (self.overspent(), self.credit());
        self.lines.push(Line { at: self.now, of_allowance: amount, of_credit: 0 });
        let payment = self.draw_credit(amount);
        let unpaid = (self.overspent() - overspent).max(0);
        let of_allowance = amount - (credit - self.credit()) - unpaid;
        Payment { at: self.now, resets: self.resets, of_allowance, unpaid, ..payment }
    }

    fn repay(&mut self, funds: i64) {
        let repaid = take(&mut self.debt, funds);
        self.charge(repaid);
    }

    pub(super) fn add_credit(&mut self, key: &str, given: i64, ends: Option<i64>) {
        let left = if ends.is_some() { given } else { 0 };
        self.credits.push(Credit { key: key.into(), given, ends, left, is_revoked: false });
        self.lasting += given - left;
        let repaid = take(&mut self.debt, given);
        self.lines.push(Line { at: self.now, of_allowance: repaid, of_credit: 0 });
        self.pay_late(given);
        self.rearm();
    }

    pub(super) fn revoke(&mut self, key: &str) {
        let credit = self.credits.iter_mut().find(|credit| credit.key == key).unwrap();
        credit.is_revoked = true;
        // What is left of an expired one is unspent too.
        let unspent = if credit.ends.is_some() { &mut credit.left } else { &mut self.lasting };
        let owed = credit.given - take(unspent, credit.given);
        self.lines.push(Line {
            at: self.now,
            of_allowance: 0,
            of_credit: -owed.min(self.sums().1),
        });
        self.debt += owed;
        self.repay(self.unspent() + self.credit());
    }

    pub(super) fn set_limit(&mut self, limit: Option<i64>) {
        self.own_limit = limit;
        let raised_by = self.limit() - self.allowance;
        self.keep_allowance(self.allowance);
        if raised_by > 0 {
            self.repay(self.unspent().min(raised_by));
            self.rearm();
        }
    }

    fn keep_allowance(&mut self, earlier: i64) {
        self.allowance = self.limit().max(earlier.min(self.sums().0));
    }

    pub(super) fn set_anchor(&mut self, anchor: i64) {
        let overspent = self.overspent();
        (self.anchor, self.period) = (anchor, 0);
        while self.start_of(self.period + 1) <= self.now {
            self.period += 1;
        }
        self.keep_allowance(self.sums().0 - overspent);
        self.rearm();
    }

    pub(super) fn reset(&mut self) {
        self.lines.clear();
        (self.debt, self.warned, self.allowance) = (0, 0, self.limit());
        self.resets += 1;
    }

    pub(super) fn give_back(&mut self, payment: &Payment, amount: i64) {
        let is_listed = payment.resets == self.resets;
        let counts = is_listed && payment.at >= self.start_of(self.period);
        let paid_late = self.cancel_arrears(payment, counts);
        let claimed = payment.of_allowance + payment.unpaid - paid_late;
        let of_allowance = if counts { claimed.min(self.sums().0) } else { claimed };
        if is_listed {
            self.lines.push(Line { at: payment.at, of_allowance: -of_allowance, of_credit: 0 });
        }
        let lasting = payment.of_lasting + paid_late + (claimed - of_allowance).min(self.sums().1);
        let expiring = payment.of_expiring.iter().map(|&(at, part)| (Some(at), part));
        for (at, mut part) in [(None, lasting)].into_iter().chain(expiring) {
            let at = at.filter(|&at| !self.credits[at].is_revoked);
            if at.is_none_or(|at| !self.has_expired(&self.credits[at])) {
                part -= take(&mut self.debt, part);
            }
            let uncounted = if counts { part.min(self.sums().1) } else { part };
            if is_listed {
                self.lines.push(Line { at: payment.at, of_allowance: 0, of_credit: -uncounted });
            }
            *at.map_or(&mut self.lasting, |at| &mut self.credits[at].left) += part;
        }
        self.keep_allowance(self.allowance);
        self.pay_late(amount);
        self.repay(self.unspent().min(amount));
    }
}
