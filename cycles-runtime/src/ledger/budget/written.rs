//! Serializes a budget's fields in the form that `cycles.toml` uses.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use crate::protocol::Amount;

#[derive(Deserialize)]
#[serde(untagged, expecting = "write one value, or a list of them")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> From<OneOrMany<T>> for Vec<T> {
    fn from(written: OneOrMany<T>) -> Self {
        match written {
            OneOrMany::One(one) => vec![one],
            OneOrMany::Many(many) => many,
        }
    }
}

pub(super) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    OneOrMany::deserialize(from).map(Into::into)
}

pub(super) fn lists<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    let written = BTreeMap::<String, OneOrMany<String>>::deserialize(from)?;
    Ok(written.into_iter().map(|(key, values)| (key, values.into())).collect())
}

pub(super) mod amount {
    use super::{Amount, Deserialize, Deserializer, Error, Serializer};

    pub(in super::super) fn serialize<S: Serializer>(
        amount: &Amount,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_str(amount)
    }

    pub(in super::super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Amount, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

pub(super) mod optional_amount {
    use serde::Serialize;

    use super::{Amount, Deserialize, Deserializer, Error, Serializer};

    #[expect(clippy::ref_option, reason = "serde passes the field")]
    pub(in super::super) fn serialize<S: Serializer>(
        amount: &Option<Amount>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        amount.map(|amount| amount.to_string()).serialize(to)
    }

    pub(in super::super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Amount>, D::Error> {
        Option::<String>::deserialize(from)?
            .map(|text| text.parse().map_err(D::Error::custom))
            .transpose()
    }
}

pub(super) mod percentages {
    use super::{Deserialize, Deserializer, Error, Serializer, list};
    use crate::ledger::percentage;

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Percentage {
        Number(u8),
        Text(String),
    }

    pub(in super::super) fn serialize<S: Serializer>(
        percentages: &[u8],
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(percentages.iter().map(|percent| format!("{percent}%")))
    }

    pub(in super::super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<u8>, D::Error> {
        let read = |written| match written {
            Percentage::Number(percent) => Ok(percent),
            Percentage::Text(text) => percentage(&text).map_err(D::Error::custom),
        };
        list(from)?.into_iter().map(read).collect()
    }
}
