//! Handles the result of a `metered` function, whose refusals come while its body runs.

#![expect(clippy::unused_self, reason = "the receiver's type chooses the method")]

use std::pin::Pin;

use futures_util::Stream;

use super::shape::{CarriesRefusal, Fallible, Plain, Witness};
use crate::call::{MapError, Payer};
use crate::error::Error;

/// # Panics
///
/// At compile time, without the feature.
#[expect(clippy::assertions_on_constants, reason = "the user's crate evaluates it")]
pub const fn require_meter() {
    assert!(
        cfg!(feature = "meter"),
        "`metered` needs the `meter` feature; write `features = [\"meter\"]` where cycles-runtime is in Cargo.toml"
    );
}

fn or_fall_back<R>(refusal: Option<Error>, whole: R, payer: &Payer) -> Result<R, Error> {
    let Some(refusal) = refusal else { return Ok(whole) };
    payer.fall_back();
    Err(refusal)
}

// A library may have turned the refusal into an error of its own, or into text.
impl<T, E> Fallible<T, E> {
    pub fn cycles_unless_stopped(
        self,
        whole: Result<T, E>,
        payer: &Payer,
    ) -> Result<Result<T, E>, Error> {
        or_fall_back(payer.take_refusal().filter(|_| whole.is_err()), whole, payer)
    }

    pub fn cycles_with_refusal(self, whole: Result<T, E>, payer: &Payer) -> Result<T, E>
    where
        Result<T, E>: CarriesRefusal,
    {
        payer.take_refusal().filter(|_| whole.is_err()).map_or(whole, CarriesRefusal::refused)
    }
}

impl<R> Plain<R> {
    pub fn cycles_unless_stopped(self, whole: R, payer: &Payer) -> Result<R, Error> {
        or_fall_back(payer.take_last_refusal(), whole, payer)
    }

    pub fn cycles_with_refusal(self, whole: R, _: &Payer) -> R {
        whole
    }
}

// Inherent methods are tried first, and `AnyValue` covers all other types.
impl<T, E: From<Error>> Witness<Result<T, E>> {
    #[must_use]
    pub fn cycles_mender(self) -> MapError<Result<T, E>> {
        |item, refusal| item.map_err(|error| refusal().map_or(error, Into::into))
    }
}

/// Libraries name this type by an alias, which the attribute cannot see through.
type Boxed<'a, T> = Pin<Box<dyn Stream<Item = T> + Send + 'a>>;

impl<'a, T: 'a> Witness<Boxed<'a, T>> {
    #[must_use]
    pub fn cycles_carry(self, payer: &Payer, stream: Boxed<'a, T>) -> Boxed<'a, T> {
        payer.stream(stream, |item, _| item)
    }
}

pub trait AnyValue<R>: Sized {
    fn cycles_mender(self) -> MapError<R> {
        |item, _| item
    }

    fn cycles_carry(self, _: &Payer, value: R) -> R {
        value
    }
}

impl<R> AnyValue<R> for Witness<R> {}
