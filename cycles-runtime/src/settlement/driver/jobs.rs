//! Passes a call's settlement to the core, sends its requests, and notifies the call of progress.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{Settler, confirmation};
use crate::authority::{Attempt, Authority, Journaling, Request, ReservationId, Response};
use crate::blocking::{Thread, this_thread};
use crate::error::Error;
use crate::executor::{Started, has_ended};
use crate::journal::Record;
use crate::lease::Lease;
use crate::protocol::trace::Trace;
use crate::protocol::{ReleaseRequest, ReservationCreateRequest};
use crate::receipts::{Receipted, Receipts};
use crate::settlement::core::{Cover, Input, Job, JobId, Progress, Task};
use crate::settlement::{Delivery, Route, Settle};
use crate::sync::lock;

/// Everything that waits on a job. Dropping a field releases its owner. The fields are ordered so
/// that the call itself is released last.
#[derive(Default)]
pub(super) struct Caller {
    lease: Option<Lease>,
    on_end: Option<oneshot::Sender<()>>,
    receipted: Option<Box<Receipted>>,
    may_return: Option<oneshot::Sender<()>>,
}

/// Notifies the core if the call is dropped while it waits for its job.
struct WaitingCall(Option<(Arc<Settler>, JobId)>);

impl WaitingCall {
    fn stop_waiting(mut self) {
        self.0 = None;
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        if let Some((settler, job)) = self.0.take() {
            settler.handle(Input::CallDropped(job));
        }
    }
}

/// Delivers a result to the core when dropped, even if the request panics or its runtime ends.
struct Reply {
    settler: Arc<Settler>,
    job: JobId,
    answer: Option<Result<Response, Error>>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        let answer = self.answer.take().unwrap_or_else(|| Err(has_ended()));
        let state = lock(&self.settler.state);
        let expiry =
            state.callers.get(&self.job).and_then(|it| it.lease.as_ref()).map(Lease::expiry);
        self.settler.handle_and_ask(state, Input::Answered(self.job, answer, expiry), |_| ());
    }
}

impl Settler {
    /// Journals the spend and sends it. Dropping the returned future cancels neither.
    pub(crate) fn spend(
        self: &Arc<Self>,
        delivery: Delivery,
        record: Record,
        settle: Settle,
        receipts: &Receipts,
    ) -> Started<()> {
        let journaling = delivery.route.authority.capabilities().journaling;
        // With no journal and no runtime, only waiting keeps the program from exiting before the
        // commit is sent.
        let must_await = delivery.route.outbox.is_none() && this_thread() == Thread::Waiting;
        let settle = if must_await { Settle::Await } else { settle };
        let receipted = receipts.add(&record);
        let started = self.settle(delivery, Task::Spend(record), settle, receipted);
        if journaling != Journaling::Never {
            self.exit.guard();
        }
        started
    }

    pub(crate) fn release(
        self: &Arc<Self>,
        delivery: Delivery,
        id: ReservationId,
        reserve: Arc<ReservationCreateRequest>,
        reason: &str,
    ) -> Started<()> {
        let task = Task::Release { id, body: Arc::new(ReleaseRequest::new(reason)), reserve };
        self.settle(Delivery { lease: None, ..delivery }, task, Settle::Await, None)
    }

    fn settle(
        self: &Arc<Self>,
        delivery: Delivery,
        task: Task,
        settle: Settle,
        receipted: Option<Box<Receipted>>,
    ) -> Started<()> {
        // The call stays tracked until the core has its job, so that a flush finds one or the
        // other.
        let Delivery {
            route: Route { authority, outbox },
            trace,
            tracked,
            lease,
            also_held,
            on_end,
        } = delivery;
        let cover = |lease: &Lease| Cover {
            amount: lease.held().request.estimate.amount,
            also_held,
            expiry: lease.expiry(),
        };
        let (capabilities, journal) =
            (authority.capabilities(), outbox.as_ref().map(|it| it.journal.id()));
        let id = JobId::Call(tracked.mark().0);
        let job = Job::new(id, task, authority, trace, journal, lease.as_ref().map(cover));
        let (may_return, mut returned) = oneshot::channel();
        let mut state = lock(&self.state);
        let caller = Caller { lease, on_end, receipted, may_return: Some(may_return) };
        state.callers.insert(job.id, caller);
        self.handle_and_ask(state, Input::Settle(job, settle, capabilities), |_| ());
        if returned.try_recv() == Err(TryRecvError::Closed) {
            return Started::Finished(Some(()));
        }
        let call = WaitingCall(Some((Arc::clone(self), id)));
        Started::awaited(returned.map(move |_| call.stop_waiting()))
    }

    pub(super) fn send(
        self: &Arc<Self>,
        job: JobId,
        authority: Arc<dyn Authority>,
        request: Request,
        trace: Trace,
    ) {
        if let Some(answer) = authority.answer_at_once(&request) {
            return self.handle(Input::Answered(job, answer, None));
        }
        let attempt = Attempt::new(trace, self.timeout);
        let mut reply = Reply { settler: Arc::clone(self), job, answer: None };
        authority.capabilities().start(&self.executor, async move {
            reply.answer = Some(authority.send(request, attempt).await.map(|reply| reply.body));
            drop(reply);
        });
    }

    pub(super) fn notify_call(&self, job: JobId, progress: Progress) {
        // Dropped after the lock is released, since dropping it may wake other code.
        let mut done = Caller::default();
        let mut state = lock(&self.state);
        let Some(caller) = state.callers.get_mut(&job) else { return };
        match progress {
            Progress::MayReturn => done.may_return = caller.may_return.take(),
            Progress::Delayed => caller.receipted.iter_mut().for_each(|it| it.stop_waiting()),
            Progress::StopHeartbeat => done.lease = caller.lease.take(),
            Progress::GiveUpHolds => {
                (done.lease, done.on_end) = (caller.lease.take(), caller.on_end.take());
            }
            Progress::Ended => done = state.callers.remove(&job).unwrap_or_default(),
        }
        drop(state);
        drop(done);
    }

    pub(super) fn confirmed(&self, job: &Job, response: &Response) {
        confirmation::report(&self.reporter, job, response);
        self.queues.wake(|| confirmation::limits(job));
        let caller = lock(&self.state).callers.remove(&job.id);
        if let Some(receipted) = caller.as_ref().and_then(|caller| caller.receipted.as_ref()) {
            receipted.confirmed(response);
        }
    }
}
