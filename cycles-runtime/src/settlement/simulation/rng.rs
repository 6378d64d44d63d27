//! The simulation's only source of randomness.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::random::Generator;

pub(super) struct Rng(Generator);

impl Rng {
    pub(super) fn new(seed: u64) -> Self {
        Self(Generator::seeded(seed))
    }

    /// Returns a separate generator, for a core or a ledger.
    pub(super) fn generator(&mut self) -> Generator {
        Generator::seeded(self.0.random())
    }

    pub(super) fn key(&mut self) -> String {
        self.0.unique("", 0)
    }

    pub(super) fn number(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.0.random::<u64>() % (range.end() - range.start() + 1)
    }

    pub(super) fn index(&mut self, length: usize) -> usize {
        self.0.random::<u32>() as usize % length
    }

    pub(super) fn percent(&mut self, chance: u64) -> bool {
        self.number(0..=99) < chance
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    pub(super) fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }
}
