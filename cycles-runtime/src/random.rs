//! Random numbers for keys, ids and jitter.

use std::sync::{LazyLock, Mutex};

use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::sync::lock;
use crate::time::now_ms;

/// Not thread-local, because calls are also settled while a thread's locals are being destroyed.
static GLOBAL: LazyLock<Mutex<Generator>> =
    LazyLock::new(|| Mutex::new(Generator(rand::make_rng())));

/// A source of random numbers that is passed to rules, so that a seed can replay them.
#[derive(Debug)]
pub(crate) struct Generator(StdRng);

/// Creates a generator with an unpredictable seed.
impl Default for Generator {
    fn default() -> Self {
        Self(StdRng::from_seed(random()))
    }
}

impl Generator {
    #[cfg(test)]
    pub(crate) fn seeded(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub(crate) fn random<T>(&mut self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.random()
    }

    /// Returns `prefix` followed by 32 hex digits. The digits start with the time, so that an index
    /// on them only grows at its end. 84 bits are random.
    pub(crate) fn unique(&mut self, prefix: &str, now_ms: u64) -> String {
        let number = u128::from(now_ms) << 84 | self.random::<u128>() >> 44;
        let mut text = String::with_capacity(prefix.len() + 32);
        text.push_str(prefix);
        text.push_str(const_hex::Buffer::<16>::new().format(&number.to_be_bytes()));
        text
    }
}

pub(crate) fn random<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    lock(&GLOBAL).random()
}

/// Returns a unique string, for an idempotency key or as part of a name.
pub(crate) fn unique() -> String {
    let now_ms = now_ms();
    lock(&GLOBAL).unique("", now_ms)
}
