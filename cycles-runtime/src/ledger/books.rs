//! One transaction on the ledger: finding budgets, sweeping expired holds, routing a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::plan::Plan;
use super::standing::Standing;
use super::store::{Reservation, State, Store};
use crate::authority::{Request, Response};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Balance, Unit, scopes};

pub(super) struct Books<'a> {
    pub(super) store: &'a mut dyn Store,
    pub(super) plan: &'a Plan,
    pub(super) now_ms: u64,
}

pub(super) fn balances(standings: &[Standing<&str>]) -> Vec<Balance> {
    standings.iter().map(Standing::balance).collect()
}

impl Books<'_> {
    pub(super) fn answer(&mut self, request: &Request) -> Result<Response, Error> {
        Ok(match request {
            Request::Decide(body) => Response::Decide(self.decide(body)?),
            Request::Reserve(body) => Response::Reserve(self.reserve(body)?),
            Request::Commit(id, body) => {
                Response::Commit(self.commit(id, body.typed()?, balances)?)
            }
            Request::Release(id, body) => Response::Release(self.release(id, body)?),
            Request::Extend(id, body) => Response::Extend(self.extend(id, body)?),
            Request::Event(body) => Response::Event(self.event(body.typed()?)?),
            Request::Get(id) => Response::Get(Arc::new(self.get(id)?)),
            Request::List(query) => Response::List(Arc::new(self.list(query)?)),
            Request::Balances(query) => Response::Balances(Arc::new(self.balances(query)?)),
            Request::Evidence(_) | Request::Jwks => {
                let message = "the embedded ledger signs no evidence; a Cycles server does";
                return Err(Error::new(ErrorKind::NotFound, message));
            }
        })
    }

    /// See [`Authority::answer_at_once`](crate::authority::Authority::answer_at_once).
    pub(super) fn answer_call(&mut self, request: &Request) -> Result<Response, Error> {
        match request {
            Request::Reserve(body) if !body.dry_run => self.hold(body).map(Response::Reserve),
            Request::Commit(id, body) => {
                self.commit(id, body.typed()?, |_| Vec::new()).map(Response::Commit)
            }
            _ => self.answer(request),
        }
    }

    /// Runs before every write, so that an overdue hold is never seen as active.
    pub(super) fn sweep(&mut self) -> Result<(), Error> {
        for overdue in self.store.overdue(self.now_ms)? {
            self.end_hold(&overdue)?;
            let state = State::Expired { at_ms: self.now_ms };
            self.store.put_reservation(Reservation { state, ..overdue })?;
        }
        self.store.prune(self.now_ms)
    }

    fn standing<'s>(&self, scope: &'s str, unit: Unit) -> Result<Option<Standing<&'s str>>, Error> {
        let Some(budget) = self.plan.covering(scope, unit) else { return Ok(None) };
        Ok(Some(Standing::new(scope, budget, self.store.account(scope, unit)?, self.now_ms)))
    }

    /// The budgets along `path` in `unit`, of which there must be one.
    pub(super) fn along<'s>(
        &self,
        path: &'s str,
        unit: Unit,
    ) -> Result<Vec<Standing<&'s str>>, Error> {
        let mut found = Vec::with_capacity(2);
        for scope in scopes(path) {
            found.extend(self.standing(scope, unit)?);
        }
        if found.is_empty() { Err(self.no_budget(path, unit)) } else { Ok(found) }
    }

    fn no_budget(&self, path: &str, asked: Unit) -> Error {
        for scope in scopes(path) {
            let units = Unit::KNOWN.into_iter().filter(|&u| self.plan.covering(scope, u).is_some());
            let units: Vec<&str> = units.map(Unit::as_str).collect();
            if !units.is_empty() {
                let message = format!(
                    "the budget of {scope} counts {}, not {asked}; change the call's `unit`, \
                     or add a budget in {asked}",
                    units.join(" and ")
                );
                return Error::new(ErrorKind::UnitMismatch, message)
                    .with_detail("scope", scope)
                    .with_detail("requested_unit", asked.as_str())
                    .with_detail("expected_units", units);
            }
        }
        let tried = scopes(path).collect::<Vec<_>>().join(" or ");
        Error::new(ErrorKind::NotFound, format!("no budget covers this call; add one for {tried}"))
    }

    /// The accounts that `reservation` is held on, also those whose budget has since been removed.
    pub(super) fn holding<'s>(
        &self,
        reservation: &'s Reservation,
    ) -> Result<Vec<Standing<&'s str>>, Error> {
        let unit = reservation.created.request.estimate.unit;
        let without_budget = |scope| {
            let account = self.store.account(scope, unit)?.unwrap_or_default();
            Ok(Standing { scope, unit, account, period: None })
        };
        let find = |scope| self.standing(scope, unit)?.map_or_else(|| without_budget(scope), Ok);
        let mut standings = Vec::with_capacity(reservation.created.answer.balances.len());
        for scope in reservation.held_scopes() {
            standings.push(find(scope)?);
        }
        Ok(standings)
    }

    pub(super) fn save(&mut self, standings: &[Standing<&str>]) -> Result<(), Error> {
        standings.iter().try_for_each(|it| self.store.put_account(it.scope, it.unit, it.account))
    }

    /// Gives the whole hold back.
    pub(super) fn end_hold(&mut self, reservation: &Reservation) -> Result<Vec<Balance>, Error> {
        let mut standings = self.holding(reservation)?;
        for standing in &mut standings {
            standing.account.end_hold(reservation.created.request.estimate.amount, 0);
        }
        self.save(&standings).map(|()| balances(&standings))
    }

    /// Overdue holds count as given back, though only a write sweeps them.
    pub(super) fn survey(&self) -> Result<Vec<Standing>, Error> {
        let exact = self.plan.budgets().filter(|budget| !budget.is_wildcard());
        let mut stored: BTreeMap<_, _> =
            exact.map(|budget| ((budget.scope.clone(), budget.limit.unit), None)).collect();
        for (scope, unit, account) in self.store.accounts()? {
            stored.insert((scope, unit), Some(account));
        }
        for overdue in self.store.overdue(self.now_ms)? {
            let estimate = overdue.created.request.estimate;
            for scope in overdue.held_scopes() {
                if let Some(Some(account)) = stored.get_mut(&(scope.to_owned(), estimate.unit)) {
                    account.end_hold(estimate.amount, 0);
                }
            }
        }
        let standings = stored.into_iter().filter_map(|((scope, unit), account)| {
            let budget = self.plan.covering(&scope, unit)?;
            Some(Standing::new(scope, budget, account, self.now_ms))
        });
        Ok(standings.collect())
    }

    #[cfg(any(feature = "cli", feature = "testing"))]
    pub(super) fn adjust(
        &mut self,
        scope: &str,
        unit: Unit,
        change: impl FnOnce(&mut super::Account),
    ) -> Result<Option<[Balance; 2]>, Error> {
        let Some(mut standing) = self.standing(scope, unit)? else { return Ok(None) };
        let before = standing.balance();
        change(&mut standing.account);
        self.store.put_account(scope, unit, standing.account)?;
        Ok(Some([before, standing.balance()]))
    }
}
