//! The core's inputs and effects.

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
    /// A call has ended, and its job is ready to be sent.
    Settle(Box<Job>, Settle, Capabilities),
    /// The call's future was dropped before the call could return.
    CallDropped(JobId),
    /// The result of [`Effect::Send`], and the current expiry of the job's hold.
    Answered(JobId, Result<Response, Error>, Option<Expiry>),
    Written(JobId, Result<(), Box<Occurrence>>),
    /// The new path of the job's record, if the record was on disk.
    MovedAside(JobId, Option<PathBuf>),

    /// A call is about to reserve.
    Reserving,
    /// The response to a reserve, and the snapshot from when that reserve was first sent.
    Reserved(Arc<ReservationCreateResponse>, Began),
    ReserveRefused(Error),
    ReserveFailed(FailedReserve, ProbeTarget),
    /// A call whose reserve got no response is running anyway.
    RunningInOutage(FailedReserve, ProbeTarget),
    /// A request that is neither a reserve nor a settlement has finished, with this error if any.
    RequestResult(Option<Error>),
    Probed(Probe, Result<(), Error>),

    /// A call waits for earlier spend in its group, until [`Effect::Wake`].
    Waiting(Group, WaiterId, Waiter),
    WaitedTooLong(Group, WaiterId),
    Renewed(Group, Result<(), Error>),

    /// A journal has a new owner or a new API key, so its records must be replayed.
    Serve(JournalId, Arc<dyn Authority>),
    /// Registers a journal that must not be replayed until a flush.
    Inspect(JournalId, Arc<dyn Authority>),
    /// A record that [`JournalOp::Open`] listed.
    Found(JournalId, Record),
    Opened(JournalId),
    /// The result of [`JournalOp::Scan`], or `None` if the scan failed.
    Page(JournalId, Option<Page>),

    FlushBegan,
    /// Starts a new round for every job, and scans every journal.
    Flush,
    FlushEnded(Finish),
    Close,
    Tick,
}

pub(crate) enum Effect {
    Send(JobId, Arc<dyn Authority>, Request, Trace),
    /// Journal operations must reach the disk in the order in which the core emitted them.
    Journal(JournalId, JournalOp),
    Probe(Probe),
    /// Takes new holds for the group's running calls whose holds have expired.
    Renew(Group),
    Wake(WaiterId, Result<(), Error>),
    Progress(JobId, Progress),
    /// The authority has confirmed the job, which ends it.
    Confirmed(Box<Job>, Response),
    Report(Box<Occurrence>),
}

pub(crate) enum JournalOp {
    Write(JobId, Record),
    Remove(ReservationId),
    /// Leaves the record on disk for a later scan.
    Disown(ReservationId),
    SetAside(JobId, ReservationId),
    /// Lists the journal's records, before any call reserves.
    Open,
    /// Reads the first page of records, or the next one.
    Scan(Option<Vec<PathBuf>>),
}

/// A notification for the call that a job belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    MayReturn,
    /// The job will not be confirmed soon, so a receipt must not wait for it.
    Delayed,
    /// The job's own hold is no longer useful. The holds that the call grew by are kept, since they
    /// still reserve budget for its event.
    StopHeartbeat,
    /// The job's holds must not be kept alive, or they would occupy the budget indefinitely.
    GiveUpHolds,
    /// The job has ended without being confirmed.
    Ended,
}
