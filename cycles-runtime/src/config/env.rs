//! The `CYCLES_*` variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::{Config, Source};
use crate::text::is_near;

const PREFIX: &str = "CYCLES_";
pub(super) const FILE: &str = "CYCLES_CONFIG";
/// Other programs use the prefix too, so only a name within this edit distance counts as a typo.
const MAX_TYPOS: usize = 3;

pub(super) fn read(config: &mut Config, variables: impl Iterator<Item = (OsString, OsString)>) {
    let known: Vec<_> = config.settings.all().iter().map(|s| (s.variable(), s.key())).collect();
    let ours: BTreeMap<String, OsString> = variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .filter(|(name, _)| name.starts_with(PREFIX) && name != FILE)
        .collect();
    for (name, value) in ours {
        let distance = |variable: &str| strsim::damerau_levenshtein(&name, variable);
        let Some(&(variable, key)) = known.iter().min_by_key(|known| distance(known.0)) else {
            continue;
        };
        match (distance(variable), value.to_str()) {
            // Deployment files use an empty value to mean that a variable is not set.
            (_, Some(text)) if text.trim().is_empty() => {}
            (0, Some(text)) => config.read(key, text, &Source::Variable(variable)),
            (0, None) => config.problem(variable, key, "the value is not UTF-8"),
            (1..=MAX_TYPOS, _) if is_near(&name[PREFIX.len()..], &variable[PREFIX.len()..]) => {
                config.notices.push(format!("{name} is not a setting; the nearest is {variable}"));
            }
            (1..=MAX_TYPOS, _) => config.notices.push(format!("{name} is not a setting")),
            _ => {}
        }
    }
}
