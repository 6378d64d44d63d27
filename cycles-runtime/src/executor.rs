//! Runs background work, and provides its clock.
//!
//! Requests, heartbeats and retries run on a thread that the library owns. No caller owns that
//! work, so it continues when a future is dropped or a runtime ends.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use sync_wrapper::SyncWrapper;
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::Instant;

use crate::blocking;
use crate::error::{Error, ErrorKind};

static SHARED: LazyLock<Result<Executor, Error>> = LazyLock::new(Executor::dedicated);

#[derive(Clone, Debug)]
pub(crate) struct Executor {
    handle: Handle,
    clock: Clock,
    /// Feeds the one task that runs the requests of all live calls.
    requests: UnboundedSender<BoxFuture<'static, ()>>,
}

#[derive(Clone, Copy, Debug)]
enum Clock {
    System,
    /// The runtime's clock, which a test may have paused.
    #[cfg(feature = "testing")]
    Runtime,
}

impl Executor {
    /// Also returns the task that runs requests, which ends once every clone of the executor is
    /// dropped.
    fn on(handle: Handle, clock: Clock) -> (Self, JoinHandle<()>) {
        let (requests, mut asked) = mpsc::unbounded_channel::<BoxFuture<'static, ()>>();
        let each =
            |request: BoxFuture<'static, ()>| AssertUnwindSafe(request).catch_unwind().map(drop);
        let all = stream::poll_fn(move |cx| asked.poll_recv(cx)).for_each_concurrent(None, each);
        // This task does the work of many, so tokio's cooperative budget for one task must not
        // apply.
        let serving = handle.spawn(tokio::task::unconstrained(all));
        (Self { handle, clock, requests }, serving)
    }

    /// Creates an executor with its own thread, which ends when the last clone is dropped.
    pub(crate) fn dedicated() -> Result<Self, Error> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .on_thread_start(blocking::mark_as_background)
            .build();
        let runtime = runtime.map_err(no_thread)?;
        let (executor, serving) = Self::on(runtime.handle().clone(), Clock::System);
        let thread = std::thread::Builder::new().name("cycles-worker".to_owned());
        // If the thread fails to start, the runtime must not be dropped here: that panics inside
        // another runtime.
        let mut runtime = std::mem::ManuallyDrop::new(Some(runtime));
        let serve = move || {
            blocking::mark_as_background();
            runtime.take().map(|runtime| runtime.block_on(serving))
        };
        thread.spawn(serve).map_err(no_thread)?;
        Ok(executor)
    }

    pub(crate) fn shared() -> Result<Self, Error> {
        SHARED.clone()
    }

    /// Whether this is a test's own runtime, whose thread a plain function may be blocking.
    pub(crate) fn is_blocked(&self) -> bool {
        !matches!(self.clock, Clock::System) && blocking::this_thread() != blocking::Thread::User
    }

    /// Returns the executor on which to start work that a caller may wait for.
    fn unblocked(&self) -> &Self {
        if self.is_blocked() { SHARED.as_ref().unwrap_or(self) } else { self }
    }

    /// Uses the caller's runtime if there is one, so that background work follows its clock.
    #[cfg(feature = "testing")]
    pub(crate) fn ambient() -> Result<Self, Error> {
        match Handle::try_current() {
            Ok(handle) => Ok(Self::on(handle, Clock::Runtime).0),
            Err(_) => Self::shared(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        match self.clock {
            Clock::System => Instant::from_std(std::time::Instant::now()),
            #[cfg(feature = "testing")]
            Clock::Runtime => self.enter(Instant::now),
        }
    }

    #[cfg(any(feature = "proxy", feature = "testing"))]
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.handle.enter();
        work()
    }

    /// Blocks on `work`, using this executor's timers and sockets. Call it only on a thread that
    /// may block.
    #[cfg(feature = "postgres")]
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.handle.block_on(work)
    }

    /// Starts `work`. Dropping the result does not stop it.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<T> {
        Started::Spawned(self.unblocked().handle.spawn(work))
    }

    /// Like `spawn`, without the cost of a task.
    pub(crate) fn request<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<T> {
        let (done, output) = oneshot::channel();
        let request = work.then(|output| {
            // Yielding delivers responses that arrived together as one batch, which wakes the
            // callers' threads once instead of once per response.
            tokio::task::yield_now().map(|()| drop(done.send(output)))
        });
        drop(self.unblocked().requests.send(Box::pin(request)));
        Started::Requested(output)
    }

    pub(crate) fn spawn_abortable(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        self.handle.spawn(work).abort_handle()
    }

    /// Starts work that waits on a disk.
    pub(crate) fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Started<T> {
        Started::Spawned(self.handle.spawn_blocking(work))
    }

    /// Like `spawn`, but runs `work` on this thread until it first has to wait. Up to that point
    /// it must not touch a timer, since there may be no runtime here.
    pub(crate) fn begin_here<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<T> {
        let mut work = Box::pin(work);
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Started::Finished(Some(output)),
            Poll::Pending => self.spawn(work),
        }
    }
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    Error::caused(ErrorKind::InternalError, "could not start a background thread", cause)
}

pub(crate) fn has_ended() -> Error {
    Error::new(ErrorKind::ShutDown, "the background runtime has stopped")
}

/// Work in progress. Awaiting it fails only if its runtime has ended.
#[derive(Debug)]
pub(crate) enum Started<T> {
    Finished(Option<T>),
    Spawned(JoinHandle<T>),
    Requested(oneshot::Receiver<T>),
    /// The work runs elsewhere, and this future only waits for it.
    Awaited(SyncWrapper<BoxFuture<'static, T>>),
}

impl<T> Started<T> {
    pub(crate) fn awaited(waiting: impl Future<Output = T> + Send + 'static) -> Self {
        Self::Awaited(SyncWrapper::new(Box::pin(waiting)))
    }
}

impl<T: Unpin> Future for Started<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let output = match self.get_mut() {
            Self::Finished(output) => output.take(),
            Self::Spawned(task) => std::task::ready!(Pin::new(task).poll(cx)).ok(),
            Self::Awaited(waiting) => Some(std::task::ready!(waiting.get_mut().as_mut().poll(cx))),
            Self::Requested(output) => std::task::ready!(Pin::new(output).poll(cx)).ok(),
        };
        Poll::Ready(output.ok_or_else(has_ended))
    }
}
