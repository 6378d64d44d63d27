//! The steps of a call in a non-async function, which waits by blocking its thread.

use super::shape::Witness;
use crate::blocking::{Thread, cannot_wait, this_thread, wait};
use crate::call::{End, Hold, Payer, Spec};
use crate::error::Error;

pub fn begin_blocking(mut spec: Spec) -> Result<Hold, Error> {
    if this_thread() == Thread::Background {
        spec.0.problem = Some(cannot_wait());
    }
    wait(super::begin(spec)).flatten()
}

/// If this thread must not block, the settlement continues in the background.
pub(super) fn end_blocking(hold: &mut Hold, end: End) {
    drop(wait(async { hold.end(end).await }));
}

/// Ends its call as panicked, unless it is emptied first.
struct Unwinding<'a>(Option<&'a mut Hold>);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        if let Some(hold) = &mut self.0 {
            end_blocking(hold, End::Panic);
        }
    }
}

pub fn run_blocking<R>(hold: &mut Hold, _: Witness<R>, body: impl FnOnce() -> R) -> R {
    let (context, mut unwinding) = (hold.call().context(), Unwinding(Some(hold)));
    let output = context.enter(body);
    unwinding.0 = None;
    output
}

pub fn fail_blocking(hold: &mut Hold) {
    end_blocking(hold, End::Error);
}

pub fn run_metered<R>(payer: &Payer, _: Witness<R>, body: impl FnOnce() -> R) -> R {
    payer.context().enter(body)
}
