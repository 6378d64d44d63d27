//! Sets one member of a request's JSON, and keeps every other as it was written.
//!
//! The order of a schema's properties is the order in which a model writes them.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

struct Members<'a>(Vec<(String, &'a str)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

/// Anything along `path` that is not an object becomes one.
pub(super) fn set(json: &[u8], path: &[&str], value: &str) -> String {
    let Some((&key, deeper)) = path.split_first() else { return value.to_owned() };
    let Members(mut members) = serde_json::from_slice(json).unwrap_or(Members(Vec::new()));
    let old = members.iter().rfind(|member| member.0 == key).map_or("", |member| member.1);
    let new = set(old.as_bytes(), deeper, value);
    let place = members.iter().position(|member| member.0 == key).unwrap_or(members.len());
    members.retain(|member| member.0 != key);
    members.insert(place, (key.to_owned(), &new));
    let written: Vec<String> = members
        .iter()
        .map(|(key, value)| format!("{}:{value}", serde_json::Value::from(&**key)))
        .collect();
    format!("{{{}}}", written.join(","))
}
