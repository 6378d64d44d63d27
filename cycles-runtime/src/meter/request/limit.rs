//! A request's limit on its output, and the edits that lower it and keep the request valid.

use crate::meter::json::{FieldPath, Json};

/// The minimum thinking budget that an API accepts. The output limit must be above the budget.
const MIN_THINKING_TOKENS: u64 = 1_024;
/// The maximum outputs of thinking models. A limit above the model's own maximum is invalid.
const USUAL_MODEL_LIMITS: [u64; 5] = [32_000, 64_000, 65_535, 100_000, 128_000];

#[derive(Debug, Default)]
pub(in crate::meter) struct OutputLimit {
    /// The request's limit fields that its host obeys. A value such as -1 means no limit.
    fields: Vec<(FieldPath, Option<u64>)>,
    /// Where to add a limit if the request has no such field. `None` if it cannot take one.
    place: Option<FieldPath>,
    /// A limit that the caller intends, but that the host may not enforce.
    unenforced: Option<u64>,
    thinking_budget: Option<(FieldPath, u64)>,
    minimum: u64,
    has_no_output: bool,
}

impl OutputLimit {
    pub(super) fn of_no_output() -> Self {
        Self { has_no_output: true, ..Self::default() }
    }

    pub(in crate::meter) fn read(&mut self, path: FieldPath, value: Json<'_>) {
        self.fields.retain(|field| field.0 != path);
        if !value.is_null() {
            self.fields.push((path, value.count()));
        }
    }

    /// Records a field whose value means that there is no limit.
    pub(in crate::meter) fn read_unlimited(&mut self, path: FieldPath) {
        self.read(path, Json::NULL);
        self.fields.push((path, None));
    }

    pub(in crate::meter) fn set_unenforced(&mut self, limit: Option<u64>) {
        self.unenforced = limit.or(self.unenforced);
    }

    pub(in crate::meter) fn read_thinking_budget(&mut self, path: FieldPath, value: Json<'_>) {
        if let Some(budget) = value.count() {
            self.thinking_budget = Some((path, budget));
        }
    }

    pub(in crate::meter) fn add_at(&mut self, place: FieldPath) {
        self.place = Some(place);
    }

    pub(in crate::meter) fn forbid_adding(&mut self) {
        self.place = None;
    }

    /// Records that the API rejects a limit under `minimum`.
    pub(in crate::meter) fn at_least(&mut self, minimum: u64) {
        self.minimum = self.minimum.max(minimum);
    }

    fn highest_field(&self) -> Option<u64> {
        self.fields.iter().filter_map(|field| field.1).max()
    }

    /// The limit that applies if the request is sent unchanged.
    pub(in crate::meter) fn enforced(&self) -> Option<u64> {
        if self.has_no_output {
            return Some(0);
        }
        self.highest_field().filter(|_| self.fields.iter().all(|field| field.1.is_some()))
    }

    /// The limit that the caller intends, which no edit may exceed.
    pub(in crate::meter) fn intended(&self) -> Option<u64> {
        self.enforced().or(self.highest_field()).or(self.unenforced)
    }

    /// The limit to write if the budget allows.
    pub(in crate::meter) fn wanted(&self, assumed: u64) -> u64 {
        let with_thinking = self.thinking_budget.map_or(0, |(_, budget)| {
            let likely_maximum = USUAL_MODEL_LIMITS.into_iter().find(|&limit| limit > budget);
            budget.saturating_add(assumed).min(likely_maximum.unwrap_or(budget.saturating_add(1)))
        });
        self.intended().unwrap_or(assumed.max(with_thinking).max(self.minimum))
    }

    /// The lowest limit with which the request is still valid.
    pub(in crate::meter) fn lowest_valid(&self) -> u64 {
        let thinking =
            self.thinking_budget.map_or(0, |(_, budget)| budget.min(MIN_THINKING_TOKENS));
        self.minimum.max(thinking + 1)
    }

    pub(in crate::meter) fn can_be_written(&self) -> bool {
        self.place.is_some() || !self.fields.is_empty()
    }

    /// The values to write so that the output is at most `limit`, or as near to that as is valid.
    pub(in crate::meter) fn edits(&self, limit: u64) -> Vec<(FieldPath, u64)> {
        let limit = limit.max(self.lowest_valid()).min(self.intended().unwrap_or(u64::MAX));
        let too_high = self.fields.iter().filter(|field| field.1.is_none_or(|own| own > limit));
        let mut edits: Vec<_> = too_high.map(|field| (field.0, limit)).collect();
        if let (Some(place), true) = (self.place, self.fields.is_empty()) {
            edits.push((place, limit));
        }
        if let Some((path, budget)) = self.thinking_budget
            && budget >= limit
            && limit >= self.lowest_valid()
            && !edits.is_empty()
        {
            edits.push((path, limit - 1));
        }
        edits
    }
}
