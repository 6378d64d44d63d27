//! The W3C trace that a call's requests share.

use std::num::NonZeroU64;

use crate::random::random;

/// Kept as bytes: a `u128` would pad every struct that holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    id: [u8; 16],
    /// The caller's span, if they supplied a `traceparent`.
    span: Option<NonZeroU64>,
    flags: u8,
}

fn field<const N: usize>(text: Option<&str>) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    const_hex::decode_to_slice(text?, &mut bytes).ok().map(|()| bytes)
}

impl Trace {
    pub(crate) fn fresh() -> Self {
        Self::from_random(random())
    }

    pub(crate) fn from_random(number: u128) -> Self {
        Self { id: number.max(1).to_be_bytes(), span: None, flags: 0 }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn from_id(id: &str) -> Option<Self> {
        field(Some(id)).filter(|id| *id != [0; 16]).map(|id| Self { id, span: None, flags: 0 })
    }

    pub(crate) fn from_traceparent(header: &str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let [version] = field(fields.next())?;
        let id = field(fields.next()).filter(|id| *id != [0; 16])?;
        let span = NonZeroU64::new(u64::from_be_bytes(field(fields.next())?))?;
        let [flags] = field(fields.next())?;
        // Later versions may append fields; version 0 has exactly four, and 255 is reserved.
        let valid = version != u8::MAX && (version > 0 || fields.next().is_none());
        valid.then_some(Self { id, span: Some(span), flags })
    }

    pub(crate) fn is_supplied(self) -> bool {
        self.span.is_some()
    }

    pub(crate) fn id(self) -> String {
        const_hex::encode(self.id)
    }

    pub(crate) fn traceparent(self) -> Option<String> {
        self.span.map(|span| format!("00-{}-{span:016x}-{:02x}", self.id(), self.flags))
    }
}
