//! One commit, event or release, and the states that it goes through.

use std::sync::Arc;

use tokio::time::Instant;

use crate::authority::{Authority, ReservationId};
use crate::error::Error;
use crate::journal::{JournalId, Record};
use crate::lease::Expiry;
use crate::protocol::trace::Trace;
use crate::protocol::{Action, Amount, ReleaseRequest, ReservationCreateRequest, Subject};
use crate::schedule::Key;

/// Ordered by age, so that a flush can exclude later calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JobId {
    Replayed(u64),
    Call(u64),
}

/// The state of a job. `docs/architecture.md` has the diagram.
pub(super) enum State {
    Writing(AfterWrite),
    Sending(Write),
    /// The authority refused the overage with this error, and is being asked for the hold's amount.
    LookingUp(Error),
    /// Queued for a retry within the current round.
    BackingOff(Key),
    /// Queued between rounds.
    Resting(Key),
    MovingAside(SetAside),
}

pub(super) enum AfterWrite {
    Send,
    /// Send the record again, in its changed form.
    SendAgain,
    /// Handle this error, which arrived before the write finished.
    HandleFailure(Error),
    Retry(Error),
}

/// What happens in the journal while a request is in flight.
pub(super) enum Write {
    Nothing,
    /// The record is written when this timer fires.
    IfLate(Key),
    UnderWay,
}

pub(super) enum SetAside {
    Refused(Error),
    Because(String),
}

impl State {
    pub(super) fn queued_as(&self) -> Option<Key> {
        if let Self::BackingOff(key) | Self::Resting(key) = self { Some(*key) } else { None }
    }
}

pub(crate) enum Task {
    Spend(Record),
    Release { id: ReservationId, body: Arc<ReleaseRequest>, reserve: Arc<ReservationCreateRequest> },
}

/// The amount that a job's holds reserve, and when its own hold expires.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cover {
    pub(crate) amount: u64,
    /// The amount reserved by the holds that the call grew by.
    pub(crate) also_held: u64,
    pub(crate) expiry: Expiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Journaled {
    No,
    /// The last write failed or is not finished, so the record may or may not be on disk.
    Maybe,
    Yes,
}

/// What the job's call is still waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallAwaits {
    Write,
    Attempt,
    /// The first attempt, and any event or smaller commit that immediately follows it. Those are
    /// quick on the embedded ledger.
    Fallback,
    Nothing,
}

#[derive(Debug, Default)]
pub(super) struct Backoff {
    /// Failed attempts in this round.
    pub(super) failures: u32,
    pub(super) failed_rounds: u32,
    /// How many times a response to another request has woken the job from its rest.
    pub(super) wakes: u32,
    /// The earliest time for a retry, from the server's `Retry-After`.
    pub(super) not_before: Option<Instant>,
    /// The server may have rejected the job's API key, so a retry uses the journal's latest key.
    pub(super) needs_key: bool,
}

pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) task: Task,
    /// The core sends nothing through this. It only queries it, for example for a call's accounts.
    pub(crate) authority: Arc<dyn Authority>,
    pub(super) trace: Trace,
    pub(super) journal: Option<JournalId>,
    pub(super) journaled: Journaled,
    /// `None` if the call had no hold, or once the authority shows that the hold is unusable.
    pub(super) hold: Option<Cover>,
    pub(super) call_awaits: CallAwaits,
    pub(super) backoff: Backoff,
}

impl Job {
    pub(crate) fn new(
        id: JobId,
        task: Task,
        authority: Arc<dyn Authority>,
        trace: Trace,
        journal: Option<JournalId>,
        hold: Option<Cover>,
    ) -> Box<Self> {
        Box::new(Self {
            id,
            task,
            authority,
            trace,
            journal,
            journaled: Journaled::No,
            hold,
            call_awaits: CallAwaits::Nothing,
            backoff: Backoff::default(),
        })
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        if let Task::Spend(record) = &self.task { Some(record) } else { None }
    }

    pub(crate) fn actual(&self) -> Option<Amount> {
        self.record()?.actual()
    }

    /// Returns the job's journal and record, if it has both.
    pub(super) fn journal_entry(&self) -> Option<(JournalId, &Record)> {
        self.journal.clone().zip(self.record())
    }

    /// Whether abandoning the job would leave a wrong charge. That is true of spend that is not
    /// journaled, and of a release whose hold is charged on expiry.
    pub(super) fn is_only_copy(&self) -> bool {
        match self.task {
            Task::Spend(_) => self.journaled != Journaled::Yes,
            Task::Release { .. } => self.authority.charges_on_expiry(),
        }
    }

    /// Returns the job's reservation id, subject and action.
    pub(crate) fn about(&self) -> (String, Subject, Action) {
        match &self.task {
            Task::Spend(record) => {
                let action = record.action().unwrap_or_else(Action::unknown);
                (record.reservation_id(), record.subject().unwrap_or_default(), action)
            }
            Task::Release { id, reserve, .. } => {
                (id.to_string(), reserve.subject.clone(), reserve.action.clone())
            }
        }
    }
}
