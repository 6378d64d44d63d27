//! Truncates metadata to what every store, journal and server accepts, so that it never causes a
//! charge to be lost.

use serde_json::Value;

use crate::protocol::Metadata;
use crate::text::excerpt;

/// JSON parsers stop at 64 to 128 levels, and records wrap metadata in a few of their own.
const MAX_DEPTH: usize = 32;
/// The limit for one map, as JSON. A record contains the map twice, and proxies commonly accept 1
/// MiB.
const MAX_BYTES: usize = 64 << 10;
/// `serde_json` writes an object with such a key, and then cannot read it.
const RESERVED_KEY: &str = "$serde_json::private";
const CUT: &str = "(cut)";
const MAX_KEYS_SHOWN: usize = 3;

/// Truncates `labels`, the map called `field`, to the limits. Returns the warnings to report.
pub(super) fn cut(field: &str, labels: &mut Metadata) -> Vec<String> {
    let mut reports = Vec::new();
    if labels.is_empty() {
        return reports;
    }
    if cut_fields(labels, MAX_DEPTH) {
        reports.push(format!(
            "`{field}` was cut where it is over {MAX_DEPTH} levels deep or has a reserved key"
        ));
    }
    let too_large = cut_to_size(labels);
    if !too_large.is_empty() {
        let named: Vec<String> =
            too_large.iter().take(MAX_KEYS_SHOWN).map(|key| excerpt(key, 40)).collect();
        let more = if too_large.len() > MAX_KEYS_SHOWN { " and more" } else { "" };
        reports.push(format!(
            "`{field}` is over the limit of {} KiB, so its largest entries were cut: {}{more}",
            MAX_BYTES >> 10,
            named.join(", ")
        ));
    }
    reports
}

fn cut_fields(object: &mut Metadata, levels: usize) -> bool {
    let fields = object.len();
    object.retain(|key, _| !key.starts_with(RESERVED_KEY));
    let removed = object.len() < fields;
    object.values_mut().fold(removed, |any, value| cut_to_depth(value, levels) | any)
}

/// Returns whether anything was cut.
fn cut_to_depth(value: &mut Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => {
            *value = CUT.into();
            true
        }
        Value::Array(items) => {
            items.iter_mut().fold(false, |any, item| cut_to_depth(item, levels - 1) | any)
        }
        Value::Object(fields) => cut_fields(fields, levels - 1),
        _ => false,
    }
}

fn bytes(json: &impl serde::Serialize) -> usize {
    serde_json::to_vec(json).map_or(0, |json| json.len())
}

/// Keeps the smallest entries and returns the keys of the others. Their values are replaced by a
/// marker, as long as the marker fits.
fn cut_to_size(labels: &mut Metadata) -> Vec<String> {
    if bytes(labels) <= MAX_BYTES {
        return Vec::new();
    }
    let mut entries: Vec<(String, Value)> = std::mem::take(labels).into_iter().collect();
    entries.sort_by_cached_key(bytes);
    let (mut bytes_left, mut cut_keys) = (MAX_BYTES, Vec::new());
    for mut entry in entries {
        if bytes(&entry) > bytes_left {
            cut_keys.push(entry.0.clone());
            entry.1 = CUT.into();
        }
        if let Some(left) = bytes_left.checked_sub(bytes(&entry)) {
            bytes_left = left;
            labels.insert(entry.0, entry.1);
        }
    }
    cut_keys
}
