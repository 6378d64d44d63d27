//! Random numbers for keys, ids and jitter.

use std::sync::{LazyLock, Mutex};

use rand::RngExt;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;

use crate::sync::lock;

/// Not thread-local, because calls are also settled while a thread's locals are being destroyed.
static GENERATOR: LazyLock<Mutex<StdRng>> = LazyLock::new(|| Mutex::new(rand::make_rng()));

pub(crate) fn random<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    lock(&GENERATOR).random()
}

/// An idempotency key, or the unique part of a name: 32 hex digits.
pub(crate) fn unique() -> String {
    unique_after("")
}

/// It starts with the time, so that an index of them only grows at its end. 84 bits are random.
pub(crate) fn unique_after(prefix: &str) -> String {
    let number = u128::from(crate::time::now_ms()) << 84 | random::<u128>() >> 44;
    let mut text = String::with_capacity(prefix.len() + 32);
    text.push_str(prefix);
    text.push_str(const_hex::Buffer::<16>::new().format(&number.to_be_bytes()));
    text
}
