//! What goes into the core, and what comes out.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Began, FailedReserve, Job, JobId, Probe, ProbeTarget, Waiter, WaiterId};
use crate::authority::{Authority, Capabilities, Group, Request, ReservationId, Response};
use crate::error::Error;
use crate::journal::{JournalId, Page, Record};
use crate::lease::Expiry;
use crate::occurrence::Occurrence;
use crate::protocol::ReservationCreateResponse;
use crate::protocol::trace::Trace;
use crate::settlement::{Finish, Settle};

pub(crate) enum Input {
    /// A call has ended.
    Settle(Box<Job>, Settle, Capabilities),
    /// Its future was dropped before it could return.
    CallDropped(JobId),
    /// The result of [`Effect::Send`], with when the job's hold now expires.
    Answered(JobId, Result<Response, Error>, Option<Expiry>),
    Written(JobId, Result<(), Box<Occurrence>>),
    /// Where the job's record now is, if it was on disk.
    MovedAside(JobId, Option<PathBuf>),

    /// A call is about to reserve.
    Reserving,
    /// The authority's answer, and how things stood when the reserve was first sent.
    Reserved(Arc<ReservationCreateResponse>, Began),
    ReserveRefused(Error),
    ReserveFailed(FailedReserve, ProbeTarget),
    /// A call that got no answer runs anyway.
    RunningInOutage(FailedReserve, ProbeTarget),
    /// Some other request has ended, with this error or with none.
    Heard(Option<Error>),
    Probed(Probe, Result<(), Error>),

    /// A call waits for earlier spend in its group, until [`Effect::Wake`].
    Waiting(Group, WaiterId, Waiter),
    WaitedTooLong(Group, WaiterId),
    Renewed(Group, Result<(), Error>),

    /// A journal's owner is new, or has a new API key. Its records are to be replayed.
    Serve(JournalId, Arc<dyn Authority>),
    /// A journal is to be left as it is until a flush.
    Inspect(JournalId, Arc<dyn Authority>),
    /// A record that [`JournalOp::Open`] came across.
    Found(JournalId, Record),
    Opened(JournalId),
    /// The result of [`JournalOp::Scan`], unless it failed.
    Page(JournalId, Option<Page>),

    FlushBegan,
    /// Gives every job a fresh round, and scans every journal.
    Flush,
    FlushEnded(Finish),
    Close,
    Tick,
}

pub(crate) enum Effect {
    Send(JobId, Arc<dyn Authority>, Request, Trace),
    /// These must reach the disk in the order in which they were given.
    Journal(JournalId, JournalOp),
    Probe(Probe),
    /// Takes new holds for the group's running calls whose own have lapsed.
    Renew(Group),
    Wake(WaiterId, Result<(), Error>),
    Progress(JobId, Progress),
    /// The authority has confirmed the job, which ends it.
    Landed(Box<Job>, Response),
    Report(Box<Occurrence>),
}

pub(crate) enum JournalOp {
    Write(JobId, Record),
    Remove(ReservationId),
    /// Leaves the record on disk for a later scan.
    Disown(ReservationId),
    SetAside(JobId, ReservationId),
    /// Lists its records, before any call reserves.
    Open,
    /// Reads the first page of records, or the next one.
    Scan(Option<Vec<PathBuf>>),
}

/// What a job's call is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    MayReturn,
    /// It will not land soon, so a receipt is not to wait for it.
    Delayed,
    /// Its hold is of no more use, but those that the call grew by still keep room for its event.
    StopHeartbeat,
    /// Kept alive, its holds would take up the budget indefinitely.
    GiveUpHolds,
    /// It has ended without landing.
    Ended,
}
