//! Support for the code that `#[cycles]` generates. None of it is public API.

mod amount;
mod arm;
mod blocking;
mod boxing;
mod fallback;
mod guarded_future;
mod metered;
mod returned;
mod shape;
mod stream;
mod warnings;

use std::borrow::BorrowMut;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use sync_wrapper::SyncFuture;

pub use amount::{Dollars, NotDollars, Reading, apply, is_dollars, read_path};
pub use arm::Arm;
pub use blocking::{begin_blocking, fail_blocking, run_blocking, run_metered};
pub use boxing::{Opaque, box_future, declared_box, take_future};
pub use fallback::Fallback;
pub use metered::require_meter;
pub use returned::{AnyBox, Finished, NewBox, Returned, Unfinished};
pub use shape::{Across, HandOff, Never, Shape, Witness, finish, refuse};
pub use stream::{no_totals, totals, unbox_stream};
pub use warnings::*; // To name them here would be a use of deprecated items.

/// Imported with a glob, so that the compiler reports no unused import as long as one trait is
/// used.
pub mod prelude {
    pub use super::amount::{AnyAmount as _, MoneyAmount as _, WideAmount as _};
    pub use super::arm::Cloned as _;
    pub use super::fallback::{Awaited as _, Coerced as _};
    pub use super::metered::AnyValue as _;
    pub use super::returned::{
        FutureInside as _, NoFuture as _, OtherFuture as _, OutputLosesRefusal as _,
    };
    pub use super::shape::AnyType as _;
    pub use super::warnings::{LosesRefusal as _, RefusalInFuture as _, RefusalInStream as _};
}

pub use crate::call::{Hold, MapError, Payer, Spec};
#[cfg(feature = "cli")]
pub use crate::cli::main as cli;

use crate::call::context::Context;
use crate::client::Client;
use crate::error::Error;
use crate::money::Usd;
use crate::protocol::{Unit, limits};
use crate::waiting::MAX_WAIT;

/// Returns the same future type for every annotated function, so that its code is compiled only
/// once.
pub fn begin(spec: Spec) -> impl Future<Output = Result<Hold, Error>> {
    AssertUnwindSafe(SyncFuture::new(admit(spec)))
}

async fn admit(mut spec: Spec) -> Result<Hold, Error> {
    let admission = {
        let around = Context::current();
        let host = if let Some(host) = spec.host().take().or_else(|| around.host.clone()) {
            host
        } else {
            let unconfigured =
                |error| spec.tolerate(error).and_then(|()| Client::builder().build());
            Client::process_default().or_else(unconfigured)?.into_host()
        };
        crate::call::begin(spec, host, around)
    };
    admission.await
}

pub fn use_client(spec: &mut Spec, client: &Client) {
    *spec.host() = Some(client.clone().into_host());
}

/// Moves an argument into the body's future.
#[must_use]
pub fn consume<T>(_: T) -> &'static mut () {
    Box::leak(Box::new(()))
}

#[diagnostic::on_unimplemented(
    message = "the body moves this `{Self}`, and this option is read after it",
    label = "it is gone by then",
    note = "copy what is needed first, in a block that ends in the closure: \
            `{{ let length = prompt.len(); move |value| length + .. }}`"
)]
pub trait StillThere {}

#[diagnostic::do_not_recommend]
impl<T: Copy> StillThere for T {}

pub fn still_there(_: &impl StillThere) {}

/// Moves an argument into a variable of the body.
pub fn put<T>(slot: &mut Option<T>, argument: T) -> &'static mut () {
    consume(slot.replace(argument))
}

/// Stores a closure. If the result is used as a `&dyn Fn(..)`, the closure is inferred to have that
/// signature.
pub fn stash<T>(slot: &mut impl BorrowMut<Option<T>>, closure: T) -> &T {
    slot.borrow_mut().insert(closure)
}

pub const fn parse_usd(text: &str) -> Result<Usd, &'static str> {
    Usd::parse(text)
}

const fn is_within(duration: Duration, range: &std::ops::RangeInclusive<u64>) -> bool {
    let (min, max) = (Duration::from_millis(*range.start()), Duration::from_millis(*range.end()));
    duration.as_nanos() >= min.as_nanos() && duration.as_nanos() <= max.as_nanos()
}

#[must_use]
pub const fn is_ttl(ttl: Duration) -> bool {
    is_within(ttl, &limits::TTL_MS)
}

#[must_use]
pub const fn is_grace_period(grace: Duration) -> bool {
    is_within(grace, &limits::GRACE_MS)
}

#[must_use]
pub const fn is_wait(wait: Duration) -> bool {
    wait.as_nanos() <= MAX_WAIT.as_nanos()
}

#[must_use]
pub const fn is_unit(unit: Unit) -> bool {
    !matches!(unit, Unit::Unknown)
}

/// A count out of range becomes a duration out of range.
#[must_use]
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked first")]
pub const fn from_millis(ms: i128) -> Duration {
    if ms < 0 || ms > u64::MAX as i128 { Duration::MAX } else { Duration::from_millis(ms as u64) }
}
