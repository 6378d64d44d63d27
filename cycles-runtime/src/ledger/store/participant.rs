//! One client of a shared store, and what the client has already reported about that store.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use crate::error::Error;
use crate::ledger::{Opening, Setup};
use crate::occurrence::Occurrence;
use crate::sync::lock;

const MAX_DIFFERENCES_LISTED: usize = 5;

pub(super) struct Participant {
    pub(super) setup: Arc<Setup>,
    /// `None` for a client that only inspects the store, whose budgets are neither compared nor stored.
    plan: Option<StoredPlan>,
    last_seen: Mutex<LastSeen>,
}

/// A plan's terms as a store keeps them.
pub(super) struct StoredPlan {
    pub(super) json: String,
    pub(super) hash: u64,
}

#[derive(Default)]
struct LastSeen {
    identity: Option<u64>,
    /// The hash of the store's plan when this client last wrote.
    plan: Option<u64>,
}

fn differences(theirs: &BTreeMap<String, String>, ours: &BTreeMap<String, String>) -> Vec<String> {
    let show =
        |terms: Option<&String>| terms.map_or("missing".to_owned(), |it| format!("\"{it}\""));
    let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
    let differing = names.filter(|name| theirs.get(*name) != ours.get(*name));
    differing
        .map(|name| {
            format!("{name} is {} here and {} there", show(ours.get(name)), show(theirs.get(name)))
        })
        .collect()
}

impl Participant {
    pub(super) fn new(setup: Arc<Setup>, opening: Opening) -> Self {
        let plan = (opening != Opening::ToInspect).then(|| {
            let json = serde_json::to_string(&setup.plan.terms()).unwrap_or_default();
            StoredPlan { hash: crc32fast::hash(json.as_bytes()).into(), json }
        });
        Self { setup, plan, last_seen: Mutex::default() }
    }

    pub(super) fn report(&self, occurrences: &[Occurrence]) {
        for occurrence in occurrences {
            self.setup.reporter.report(occurrence);
        }
    }

    /// Records the store's `identity`, and returns whether it differs from the last one seen.
    pub(super) fn sees_another_store(&self, identity: u64) -> bool {
        lock(&self.last_seen).identity.replace(identity).is_some_and(|before| before != identity)
    }

    /// Whether the store's plan differs from this client's, and the difference is not yet reported.
    pub(super) fn has_new_difference(&self, stored_hash: Option<u64>) -> bool {
        let differs = self.plan.as_ref().zip(stored_hash).is_some_and(|(ours, it)| ours.hash != it);
        differs && stored_hash != lock(&self.last_seen).plan
    }

    /// Returns a notice of how the store's plan differs, and any plan that should replace it.
    ///
    /// A client's first write stores its plan, so that it and the other clients each log one
    /// warning about a difference.
    pub(super) fn compare_plans(
        &self,
        store: &dyn Display,
        stored_hash: Option<u64>,
        stored_terms: impl FnOnce() -> Result<BTreeMap<String, String>, Error>,
    ) -> Result<(Option<Occurrence>, Option<&StoredPlan>), Error> {
        let Some(ours) = &self.plan else { return Ok((None, None)) };
        let mut notice = None;
        if self.has_new_difference(stored_hash) {
            let mut listed = differences(&stored_terms()?, &self.setup.plan.terms());
            let more = listed.len().saturating_sub(MAX_DIFFERENCES_LISTED);
            listed.splice(listed.len() - more.., (more > 0).then(|| format!("and {more} more")));
            let message = format!(
                "the ledger {store} was last opened with other budgets: {}. All processes that \
                 define a budget count their calls in it, and each enforces its own limit; \
                 calls from processes without the budget are not counted",
                listed.join("; ")
            );
            notice = Some(Occurrence::Notice { message });
        }
        let mut last_seen = lock(&self.last_seen);
        let differs = stored_hash != Some(ours.hash);
        let replaces = stored_hash.is_none() || (differs && last_seen.plan.is_none());
        last_seen.plan = if replaces { Some(ours.hash) } else { stored_hash };
        Ok((notice, replaces.then_some(ours)))
    }
}
