//! The body of a settlement, either newly built or exactly as it was stored in a journal record.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::Error;

/// The reference server's idempotency hash depends on the order of keys. A stored body, which
/// another SDK may have written, is therefore sent without being parsed and serialized again.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Body<T> {
    Typed(Arc<T>),
    Stored(Arc<RawValue>),
}

impl<T: DeserializeOwned> Body<T> {
    pub(crate) fn typed(&self) -> Result<Arc<T>, Error> {
        match self {
            Self::Typed(body) => Ok(Arc::clone(body)),
            Self::Stored(json) => serde_json::from_str(json.get())
                .map_err(|cause| Error::invalid(format!("the stored request is invalid: {cause}"))),
        }
    }

    pub(crate) fn key(&self, of: impl FnOnce(&T) -> &String) -> Option<String> {
        #[derive(Deserialize)]
        struct Keyed {
            idempotency_key: String,
        }
        match self {
            Self::Typed(body) => Some(of(body).clone()),
            Self::Stored(json) => {
                serde_json::from_str(json.get()).ok().map(|body: Keyed| body.idempotency_key)
            }
        }
    }
}
