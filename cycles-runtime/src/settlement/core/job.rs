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

/// Ordered by age, so that a flush can leave out later calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JobId {
    Replayed(u64),
    Call(u64),
}

/// `docs/architecture.md` has the diagram.
pub(super) enum State {
    Writing(AfterWrite),
    Sending(Write),
    /// The authority is asked what the hold was, since it gave this refusal of the overage.
    LookingUp(Error),
    /// In the queue, to be retried.
    BackingOff(Key),
    /// In the queue, between rounds.
    Resting(Key),
    MovingAside(SetAside),
}

pub(super) enum AfterWrite {
    Send,
    /// Send the form that the record has changed to.
    SendAgain,
    /// Act on this answer, which came before the write was done.
    Judge(Error),
    Retry(Error),
}

/// What the journal does while a request is under way.
pub(super) enum Write {
    Nothing,
    /// It is given the record when this timer runs out.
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

/// What a job's hold sets aside, and until when.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cover {
    pub(crate) amount: u64,
    /// By the holds that its call grew by.
    pub(crate) also_held: u64,
    pub(crate) expiry: Expiry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Journaled {
    No,
    /// The last write failed or is not finished, so the disk may have the record or not.
    Maybe,
    Yes,
}

/// What the job's call is still waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallAwaits {
    Write,
    Attempt,
    /// Also the event or smaller commit that follows at once, which is quick on the embedded ledger.
    Fallback,
    Nothing,
}

#[derive(Debug, Default)]
pub(super) struct Backoff {
    /// Failed attempts in this round.
    pub(super) failures: u32,
    pub(super) failed_rounds: u32,
    /// How often an answer to another request has cut its rest short.
    pub(super) wakes: u32,
    /// The server asked not to be tried before this.
    pub(super) floor: Option<Instant>,
    /// The server has turned its API key down.
    pub(super) needs_key: bool,
}

pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) task: Task,
    /// The core only asks it which accounts a call has.
    pub(crate) authority: Arc<dyn Authority>,
    pub(super) trace: Trace,
    pub(super) journal: Option<JournalId>,
    pub(super) journaled: Journaled,
    /// It has one until the authority shows that the hold is of no use.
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

    /// Its journal and its record, if it has both.
    pub(super) fn journal_entry(&self) -> Option<(JournalId, &Record)> {
        self.journal.clone().zip(self.record())
    }

    /// Whether giving it up would leave a wrong charge. A release does, if its hold is charged on expiry.
    pub(super) fn is_only_copy(&self) -> bool {
        match self.task {
            Task::Spend(_) => self.journaled != Journaled::Yes,
            Task::Release { .. } => self.authority.charges_on_expiry(),
        }
    }

    /// Its reservation's id, who it is for, and what for.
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
