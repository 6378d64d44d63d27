//! Increases a running call's hold.
//!
//! The protocol cannot enlarge a reservation, so each growth is a separate reservation. All of them
//! end with the call.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::context::Context;
use super::hold::Open;
use super::settle::Closing;
use super::{AmountValue, Call, Hold, Quantity, Spec, begin};
use crate::blocking;
use crate::error::{Error, ErrorKind};
use crate::executor::Started;
use crate::lease::Lease;
use crate::protocol::{Amount, mark_as_superseding};

/// The reason given for releasing a growth.
const UNUSED: &str = "unused";

#[derive(Default)]
pub(super) struct Growth {
    pub(super) total: u64,
    pub(super) holds: Vec<Hold>,
}

impl Call {
    /// Returns the amount held: the estimate plus everything added by [`grow`](Self::grow).
    #[must_use]
    pub fn held(&self) -> Amount {
        let estimate = self.estimate();
        Amount::new(estimate.unit, self.notes(|notes| notes.held(estimate.amount)))
    }

    /// Adds `more` to the hold, so that a long loop or stream can stop before it exceeds a budget.
    ///
    /// Afterwards, whenever the call would be charged its estimate, it is charged the whole amount
    /// held.
    ///
    /// ```
    /// # use cycles_runtime::{Amount, Budget, Client, Error, current, cycles};
    /// #[cycles(estimate = 100, unit = "tokens")]
    /// async fn write_chapters() -> Result<u32, Error> {
    ///     let (call, mut chapters) = (current().expect("it is in a call"), 0);
    ///     loop {
    ///         call.add_spend(100); // Call your model here.
    ///         chapters += 1;
    ///         if call.grow(100).await.is_err() {
    ///             return Ok(chapters);
    ///         }
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Error> {
    /// let budget = Budget::new("tenant:acme", Amount::tokens(350));
    /// let client = Client::builder().tenant("acme").budget(budget).build()?;
    /// assert_eq!(client.scope(write_chapters()).await?, 3);
    /// # Ok(()) }
    /// ```
    ///
    /// Each growth is a separate reservation, so grow in a few large steps. The embedded ledger
    /// charges the call with one commit. With a server or an `overage_policy`, each reservation
    /// that was needed is committed for its share, and its `grows` metadata field contains the id
    /// of the first reservation.
    ///
    /// # Errors
    ///
    /// Fails with any error that would refuse a new call of that size, except that a run's step and
    /// time limits do not apply. The call keeps its existing hold. Fails with
    /// [`ReservationFinalized`](ErrorKind::ReservationFinalized) if the call has ended. In a shadow
    /// call, a refusal is reported but not returned.
    pub async fn grow(&self, more: impl AmountValue) -> Result<(), Error> {
        let ended =
            || Error::new(ErrorKind::ReservationFinalized, "a call that has ended cannot grow");
        if self.has_ended() {
            return Err(ended());
        }
        let spec = Spec::growth(self, Quantity::of(&more));
        let amount = spec.0.request.estimate.amount;
        if amount == 0 && spec.0.problem.is_none() {
            return Ok(());
        }
        let around = Context { trace: Some(self.trace()), ..self.context() };
        let mut hold = Some(begin(spec, self.host(), around).await?);
        self.notes(|notes| {
            if notes.accounted.is_none() {
                let growth = notes.growth.get_or_insert_default();
                growth.total = growth.total.saturating_add(amount);
                growth.holds.extend(hold.take());
            }
        });
        hold.map_or(Ok(()), |_| Err(ended()))
    }

    /// Like [`grow`](Self::grow), but blocks the thread. Use it in a non-async function.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as `grow`.
    pub fn grow_blocking(&self, more: impl AmountValue) -> Result<(), Error> {
        blocking::wait(self.grow(more)).flatten()
    }
}

impl Open {
    /// Ends the call's own reservation and its growth reservations.
    pub(super) fn send_grown(
        self,
        call: &Call,
        mut closing: Closing,
        holds: Vec<Hold>,
    ) -> Option<Started<()>> {
        let mut parts: Vec<_> = holds.into_iter().filter_map(Hold::into_parts).collect();
        for (_, part) in &mut parts {
            // The whole call has already been counted on its runs.
            (part.run_hold, part.settle) = (None, self.settle);
            part.delivery.lease = part.delivery.lease.take().map(Lease::into_settling);
        }
        let authority = Arc::clone(&self.delivery.route.authority);
        let is_one_commit = authority.charges_in_full()
            && call.request().overage_policy.is_none()
            && self.delivery.lease.is_some()
            && closing.amount.is_ok();
        let (capabilities, executor) = (authority.capabilities(), &call.engine().settler.executor);
        if !is_one_commit {
            let sent = self.send_in_parts(call, closing, parts);
            return (!sent.is_empty()).then(|| Started::awaited(join_all(sent).map(drop)));
        }

        if authority.charges_on_expiry() {
            let leases = parts.iter().filter_map(|(_, part)| part.delivery.lease.as_ref());
            mark_as_superseding(&mut closing.metadata, leases.map(|lease| &*lease.held().id));
        }
        // Release the growth holds only after the commit, since they reserve the budget that it
        // needs.
        let (mut first, (on_end, ended)) = (self, oneshot::channel());
        first.delivery.on_end = Some(on_end);
        let held = parts.iter().filter(|(_, part)| part.delivery.lease.is_some());
        first.delivery.also_held =
            held.map(|(call, _)| call.estimate().amount).fold(0, u64::saturating_add);
        let (attempted, ended) = (first.send(call, closing)?, ended.shared());
        let release = move |_| {
            let released = parts
                .into_iter()
                .filter_map(|(call, part)| part.send(&call, Closing::of(Err(UNUSED))));
            join_all(released).map(drop)
        };
        let released = capabilities.start(executor, ended.clone().then(release));
        Some(Started::awaited(async move {
            drop(attempted.await);
            if ended.now_or_never().is_some() {
                drop(released.await);
            }
        }))
    }

    /// Distributes the spend over the reservations in order. Any excess is overage on the first.
    fn send_in_parts(
        self,
        call: &Call,
        mut closing: Closing,
        parts: Vec<(Call, Self)>,
    ) -> Vec<Started<()>> {
        // Shadow spend is only totaled, so it needs no hold.
        let spent = closing.amount.ok().filter(|_| !call.request().is_shadow).unwrap_or(0);
        let mut beyond = spent.saturating_sub(call.estimate().amount);
        let mut started = Vec::new();
        for (call, part) in parts {
            let share = beyond.min(call.estimate().amount);
            beyond -= share;
            closing.amount = closing.amount.map(|amount| amount - share);
            let amount = if share > 0 { Ok(share) } else { Err(UNUSED) };
            started.extend(
                part.send(
                    &call,
                    Closing { is_estimate: closing.is_estimate, ..Closing::of(amount) },
                ),
            );
        }
        started.extend(self.send(call, closing));
        started
    }
}
