//! Keeps a guarded function's future as unwind safe as its body.
//!
//! A panic ends the call as any other ending does, and a poisoned lock is used as it is. So the
//! state of a call is whole after a panic, which the compiler cannot see through its trait objects.

use std::panic::{RefUnwindSafe, UnwindSafe};

use super::context::Scoped;
use super::{Hold, Payer, Settling, Spec};

macro_rules! unwind_safe {
    ($($name:ident),*) => {$(
        impl UnwindSafe for $name {}
        impl RefUnwindSafe for $name {}
    )*};
}
unwind_safe!(Hold, Payer, Settling, Spec);

impl<F: UnwindSafe> UnwindSafe for Scoped<F> {}
impl<F: RefUnwindSafe> RefUnwindSafe for Scoped<F> {}
