//! A `metered` function, as the model requests made inside it find it.

use std::sync::{Arc, Mutex};

use super::{Host, Spec};
use crate::error::Error;
#[cfg(feature = "meter")]
use crate::sync::lock;

pub(crate) struct Metering {
    /// Each request's call starts as a copy of this.
    pub(crate) spec: Spec,
    /// The one that the function's `client` option names.
    pub(super) client: Option<Arc<dyn Host>>,
    /// The latest one that the function has not yet been told of.
    pub(super) refusal: Arc<Mutex<Option<Refusal>>>,
    pub(super) outer: Option<Arc<Self>>,
}

#[cfg_attr(not(feature = "meter"), allow(dead_code))]
pub(super) struct Refusal {
    pub(super) error: Error,
    /// A request has been admitted since.
    pub(super) is_overtaken: bool,
    /// The `fallback` of a function further in has dealt with it.
    pub(super) is_handled: bool,
}

impl Metering {
    /// This function, and those around it.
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

    /// A refusal stays, since this request may run beside the refused one and not in its place.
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
