//! Decides what a call is charged, based on how it ended. No I/O.

/// What to charge for a call that fails, panics or is canceled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Charge {
    /// Charge the spend recorded so far. If none was recorded, release the hold.
    #[default]
    Recorded,
    /// Charge the recorded spend or the estimate, whichever is larger.
    Estimate,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) on_error: Charge,
    pub(crate) on_cancel: Charge,
}

impl Terms {
    pub(crate) fn charge_for(self, end: End) -> Charge {
        match end {
            End::Success | End::Released => Charge::Recorded,
            End::Error | End::Panic => self.on_error,
            End::Cancelled => self.on_cancel,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Success,
    Error,
    Panic,
    Cancelled,
    /// A manual guard was released.
    Released,
}

impl End {
    pub(super) const fn word(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Error => "error",
            Self::Panic => "panic",
            Self::Cancelled => "cancelled",
            Self::Released => "released",
        }
    }
}

/// How far the work got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// The caller was gone before the hold arrived.
    NotStarted,
    Started,
    /// The body returned a stream, which a provider may be charging for. It has yielded no item
    /// yet.
    Streaming,
    /// Every item so far was an error.
    StreamFailed,
    /// At least one item was not an error.
    Delivered,
}

impl Progress {
    pub(super) fn after_item(self, is_error: bool) -> Self {
        if is_error && self != Self::Delivered { Self::StreamFailed } else { Self::Delivered }
    }

    /// A stream that yielded only errors has failed, whether it was read to its end or dropped.
    pub(super) fn ending(self, end: End) -> End {
        match (self, end) {
            (Self::StreamFailed, End::Success | End::Cancelled) => End::Error,
            _ => end,
        }
    }
}

/// What is known of the spend.
#[derive(Clone, Copy, Debug)]
pub(super) struct KnownSpend {
    /// From `actual`, or from a stream's last total.
    pub(super) measured: Option<u64>,
    pub(super) recorded: Option<u64>,
    pub(super) estimate: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settlement {
    Commit(u64),
    CommitEstimate,
    /// The reason is a fixed word, since an error's text may be private.
    Release(&'static str),
}

pub(super) fn settlement(
    end: End,
    progress: Progress,
    spend: KnownSpend,
    terms: Terms,
) -> Settlement {
    if progress == Progress::NotStarted {
        return Settlement::Release(End::Cancelled.word());
    }
    let charge = terms.charge_for(end);
    let reason = (end != End::Success).then_some(end.word());
    let is_billed =
        matches!(progress, Progress::Streaming | Progress::Delivered) && end != End::Released;
    match (spend.measured.or(spend.recorded), charge, reason) {
        (Some(known), Charge::Estimate, _) if known < spend.estimate => Settlement::CommitEstimate,
        (Some(known), ..) => Settlement::Commit(known),
        (None, Charge::Recorded, Some(reason)) if !is_billed => Settlement::Release(reason),
        (None, ..) => Settlement::CommitEstimate,
    }
}
