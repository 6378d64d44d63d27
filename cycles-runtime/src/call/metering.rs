//! The state that a `metered` function shares with the model requests made inside it.

use std::sync::{Arc, Mutex};

use super::{Host, Spec};
use crate::error::Error;
#[cfg(feature = "meter")]
use crate::sync::lock;

pub(crate) struct Metering {
    /// Each request's call starts as a copy of this.
    pub(crate) spec: Spec,
    /// The client from the function's `client` option.
    pub(super) client: Option<Arc<dyn Host>>,
    /// The latest refusal that the function has not yet seen.
    pub(super) refusal: Arc<Mutex<Option<Refusal>>>,
    pub(super) outer: Option<Arc<Self>>,
}

#[cfg_attr(not(feature = "meter"), allow(dead_code))]
pub(super) struct Refusal {
    pub(super) error: Error,
    /// A request has been admitted since.
    pub(super) is_overtaken: bool,
    /// The `fallback` of an inner function has handled the refusal.
    pub(super) is_handled: bool,
}

impl Metering {
    /// Iterates over this function and the enclosing `metered` functions.
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |it| it.outer.as_deref())
    }

    #[cfg(feature = "meter")]
    pub(crate) fn refused(&self, error: &Error) {
        for metering in self.chain() {
            let refusal = Refusal { error: error.clone(), is_overtaken: false, is_handled: false };
            *lock(&metering.refusal) = Some(refusal);
        }
    }

    /// Notes that a request was admitted. An unhandled refusal is kept, since this request may be
    /// concurrent with the refused one instead of replacing it.
    #[cfg(feature = "meter")]
    pub(crate) fn admitted(&self) {
        for metering in self.chain() {
            let mut refusal = lock(&metering.refusal);
            refusal.take_if(|refusal| refusal.is_handled);
            if let Some(refusal) = &mut *refusal {
                refusal.is_overtaken = true;
            }
        }
    }
}
