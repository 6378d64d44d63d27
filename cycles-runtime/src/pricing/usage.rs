//! What a request used, divided so that each count has one rate.

use std::ops::Index;

use super::Item;

impl Item {
    pub(crate) const UNCACHED_INPUT: [Self; 4] =
        [Self::Input, Self::InputAudio, Self::InputImage, Self::InputVideo];
    pub(super) const CACHE_READS: [Self; 4] =
        [Self::CacheRead, Self::CacheReadAudio, Self::CacheReadImage, Self::CacheReadVideo];
    const CACHE_WRITES: [Self; 2] = [Self::CacheWrite, Self::LongCacheWrite];
    pub(super) const SEARCHES: [Self; 2] = [Self::WebSearch, Self::FileSearch];
    const OUTPUT: [Self; 6] = [
        Self::Output,
        Self::Reasoning,
        Self::Citation,
        Self::OutputAudio,
        Self::OutputImage,
        Self::OutputVideo,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage([u64; Item::COUNT]);

impl Usage {
    pub(crate) fn new(input_tokens: u64, output_tokens: u64) -> Self {
        let mut usage = Self::default();
        usage.add(Item::Input, input_tokens);
        usage.add(Item::Output, output_tokens);
        usage
    }

    pub(crate) fn of(counts: impl IntoIterator<Item = (Item, u64)>) -> Self {
        let mut usage = Self::default();
        counts.into_iter().for_each(|(item, count)| usage.add(item, count));
        usage
    }

    pub(crate) fn add(&mut self, item: Item, count: u64) {
        self.0[item as usize] = self[item].saturating_add(count);
    }

    pub(crate) fn add_all(&mut self, more: &Self) {
        for (count, more) in self.0.iter_mut().zip(more.0) {
            *count = count.saturating_add(more);
        }
    }

    /// Moves `count` from `whole` to `part`. It is capped, so a breakdown never raises a total.
    pub(crate) fn split(&mut self, whole: Item, part: Item, count: u64) {
        let count = count.min(self[whole]);
        self.0[whole as usize] -= count;
        self.add(part, count);
    }

    /// Returns the items that have a nonzero count.
    pub(crate) fn items(&self) -> impl Iterator<Item = Item> {
        Item::all().filter(|&item| self[item] > 0)
    }

    pub(crate) fn without_output(&self) -> Self {
        let is_input = |item: &Item| !Item::OUTPUT.contains(item) && *item != Item::GeneratedImage;
        Self::of(self.items().filter(is_input).map(|item| (item, self[item])))
    }

    fn sum(&self, items: &[Item]) -> u64 {
        items.iter().fold(0, |sum, &item| sum.saturating_add(self[item]))
    }

    /// Cached tokens included.
    pub(crate) fn input_tokens(&self) -> u64 {
        let cached = self.cache_read_tokens().saturating_add(self.cache_write_tokens());
        self.sum(&Item::UNCACHED_INPUT).saturating_add(cached)
    }

    pub(crate) fn cache_read_tokens(&self) -> u64 {
        self.sum(&Item::CACHE_READS)
    }

    pub(crate) fn cache_write_tokens(&self) -> u64 {
        self.sum(&Item::CACHE_WRITES)
    }

    /// Reasoning included.
    pub(crate) fn output_tokens(&self) -> u64 {
        self.sum(&Item::OUTPUT)
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.input_tokens().saturating_add(self.output_tokens())
    }
}

impl Index<Item> for Usage {
    type Output = u64;

    fn index(&self, item: Item) -> &u64 {
        &self.0[item as usize]
    }
}
