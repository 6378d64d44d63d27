//! Keeps a guarded function's future as unwind safe as its body.
//!
//! A panic ends the call like any other outcome, and lock poisoning is ignored. A call's state is
//! therefore consistent after a panic, but the compiler cannot see that through its trait objects.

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
