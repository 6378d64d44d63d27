//! The ambient context, kept in a thread-local: the current client, run, trace, call and receipts.

use std::cell::RefCell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::Stream;

use super::metering::Metering;
use super::{Call, Host, Run, RunLimits};
use crate::protocol::trace::Trace;
use crate::receipts::Receipts;

/// The current client, run, trace and call, captured so that another thread can use them.
///
/// ```
/// # use cycles_runtime::{Amount, Budget, Client, Context, Error, RunLimits, cycles};
/// #[cycles(estimate = 100, unit = "tokens")]
/// fn summarise(page: u32) -> Result<u32, Error> {
///     Ok(page)
/// }
///
/// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
/// # let client = Client::builder().tenant("acme").budget(budget).build().unwrap();
/// let pages = client.run_blocking(RunLimits::new().max_steps(3), || {
///     let context = &Context::current();
///     std::thread::scope(|threads| {
///         let start = |page| threads.spawn(move || context.enter(|| summarise(page)));
///         [1, 2, 3, 4, 5].map(start).map(|thread| thread.join().unwrap())
///     })
/// });
/// assert_eq!(pages.iter().flatten().count(), 3);
/// ```
///
/// With rayon, enter the context in every job. A rayon thread runs other jobs while it waits, so a
/// job that enters no context would see the context of the waiting job.
#[derive(Clone, Default)]
pub struct Context {
    pub(crate) host: Option<Arc<dyn Host>>,
    pub(crate) run: Option<Arc<Run>>,
    /// Set only if the user supplied a trace.
    pub(crate) trace: Option<Trace>,
    pub(crate) call: Option<Call>,
    /// The innermost `metered` function, unless a guarded call is nested inside it.
    pub(crate) metering: Option<Arc<Metering>>,
    pub(crate) receipts: Receipts,
}

thread_local! {
    /// Set only for the duration of a poll, so that concurrent futures do not see each other's
    /// context.
    static AROUND: RefCell<Context> = const {
        RefCell::new(Context { host: None, run: None, trace: None, call: None, metering: None, receipts: Receipts::NONE })
    };
}

impl Context {
    /// Returns the context that the calling code runs in.
    #[must_use]
    pub fn current() -> Self {
        AROUND.try_with(|around| around.borrow().clone()).unwrap_or_default()
    }

    /// Runs `work` in this context instead of the thread's current one.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        self.clone().swapped_in(work)
    }

    pub(crate) fn with_host(self, host: Arc<dyn Host>) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Starts a run of `host` now, inside any run that this context has.
    pub(crate) fn with_run(self, host: Arc<dyn Host>, limits: RunLimits) -> Self {
        let run = Run::begin(limits.or(host.engine().run_defaults), self.run);
        Self { host: Some(host), run: Some(run), ..self }
    }

    /// Layers this context over `around`. The runs of both apply, so no run limit is bypassed.
    pub(crate) fn over(mut self, around: Self) -> Self {
        self.receipts.include(&around.receipts);
        Self {
            receipts: self.receipts,
            host: self.host.or(around.host),
            run: Run::both(self.run, around.run),
            trace: self.trace.or(around.trace),
            metering: self.metering.or(around.metering.filter(|_| self.call.is_none())),
            call: self.call.or(around.call),
        }
    }

    /// Puts a future or a stream in this context, on top of the one that it is polled in.
    pub(crate) fn carry_into<F>(self, inner: F) -> Scoped<F> {
        Scoped::deriving(move |around| self.over(around), inner)
    }

    /// Runs a future inside this context's call. For everything but the call, the context that the
    /// future is polled in takes precedence.
    pub(crate) fn carry_call_into<F>(self, inner: F) -> Scoped<F> {
        let mut scoped = Scoped::within(self.clone(), inner);
        let derive =
            |around: Self| Self { call: self.call.clone(), metering: None, ..around.over(self) };
        scoped.derive = Some(Box::new(derive));
        scoped
    }

    fn swap(&mut self) {
        // While a thread's locals are being destroyed there is no context, and nothing to restore.
        AROUND.try_with(|around| std::mem::swap(&mut *around.borrow_mut(), self)).unwrap_or(());
    }

    fn swapped_in<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Entered<'a>(&'a mut Context);
        impl Drop for Entered<'_> {
            fn drop(&mut self) {
                self.0.swap();
            }
        }
        self.swap();
        let _entered = Entered(self);
        work()
    }
}

/// Adds the receipts that this code runs inside to `receipts`.
pub(super) fn include_current_receipts(receipts: &mut Receipts) {
    AROUND.try_with(|around| receipts.include(&around.borrow().receipts)).unwrap_or(());
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("call", &self.call).finish_non_exhaustive()
    }
}

type Derive = Box<dyn FnOnce(Context) -> Context + Send + Sync>;

pin_project_lite::pin_project! {
    /// A future or stream that runs with a given client, run or trace.
    #[must_use = "futures and streams do nothing unless they are polled"]
    pub struct Scoped<F> {
        // Runs at the first poll, when the scopes outside this one can be seen.
        derive: Option<Derive>,
        context: Context,
        #[pin]
        inner: Option<F>,
    }

    impl<F> PinnedDrop for Scoped<F> {
        // Destructors may record spend too.
        fn drop(this: Pin<&mut Self>) {
            this.clear();
        }
    }
}

impl<F> Scoped<F> {
    pub(super) fn within(context: Context, inner: F) -> Self {
        Self { derive: None, context, inner: Some(inner) }
    }

    pub(crate) fn deriving(
        derive: impl FnOnce(Context) -> Context + Send + Sync + 'static,
        inner: F,
    ) -> Self {
        Self { derive: Some(Box::new(derive)), context: Context::default(), inner: Some(inner) }
    }

    /// Wraps `inner` so that `receipts` collect its charges, even if it is dropped before its first
    /// poll.
    pub(super) fn collecting(receipts: Receipts, inner: F) -> Self {
        let context = Context { receipts, ..Context::default() };
        let mut scoped = Self::within(context.clone(), inner);
        scoped.derive = Some(Box::new(move |around| context.over(around)));
        scoped
    }

    /// Runs `work` on the inner value, inside the context. Returns `None` after `clear`.
    pub(super) fn with<T>(self: Pin<&mut Self>, work: impl FnOnce(Pin<&mut F>) -> T) -> Option<T> {
        let this = self.project();
        if let Some(derive) = this.derive.take() {
            *this.context = derive(Context::current());
        }
        include_current_receipts(&mut this.context.receipts);
        this.inner.as_pin_mut().map(|inner| this.context.swapped_in(|| work(inner)))
    }

    pub(crate) fn clear(self: Pin<&mut Self>) {
        let mut this = self.project();
        include_current_receipts(&mut this.context.receipts);
        this.context.swapped_in(|| this.inner.set(None));
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        self.with(|future| future.poll(cx)).unwrap_or(Poll::Pending)
    }
}

impl<S: Stream> Stream for Scoped<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<S::Item>> {
        self.with(|stream| stream.poll_next(cx)).unwrap_or(Poll::Ready(None))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.as_ref().map_or((0, Some(0)), Stream::size_hint)
    }
}

impl<F> fmt::Debug for Scoped<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scoped").finish_non_exhaustive()
    }
}

/// Returns the innermost guarded call that the calling code runs in.
///
/// The call is available in the function's body, in everything that the body awaits, and while its
/// stream is polled. To pass it to a spawned task, use [`inherit`]. To pass it to another thread,
/// use [`Context`].
#[must_use]
pub fn current() -> Option<Call> {
    AROUND.try_with(|around| around.borrow().call.clone()).ok().flatten()
}

/// Runs `future` with the current client, run, trace and call. Use it when you spawn a task.
pub fn inherit<F: IntoFuture>(future: F) -> Scoped<F::IntoFuture> {
    Context::current().carry_into(future.into_future())
}

/// Like [`inherit`], for a stream that is polled after the code that created it has returned.
///
/// ```
/// # use cycles_runtime::{Amount, Budget, Client, Error, RunLimits, cycles, inherit_stream};
/// use futures_util::{StreamExt, stream};
///
/// #[cycles(estimate = 100, unit = "tokens")]
/// async fn turn(number: u32) -> Result<u32, Error> {
///     Ok(number)
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// # let budget = Budget::new("tenant:acme", Amount::tokens(10_000));
/// # let client = Client::builder().tenant("acme").budget(budget).build()?;
/// let handler = async { inherit_stream(stream::iter(0..20).then(turn)) };
/// let turns = client.run(RunLimits::new().max_steps(3), handler).await;
/// assert_eq!(turns.collect::<Vec<_>>().await.iter().flatten().count(), 3);
/// # Ok(()) }
/// ```
pub fn inherit_stream<S: Stream>(stream: S) -> Scoped<S> {
    Context::current().carry_into(stream)
}

/// Adds the requests made inside `future` to the trace given by a W3C `traceparent` header.
///
/// A malformed header is ignored, as the standard requires, and each call then starts its own
/// trace.
pub fn with_traceparent<F: IntoFuture>(traceparent: &str, future: F) -> Scoped<F::IntoFuture> {
    let trace = Trace::from_traceparent(traceparent);
    Scoped::deriving(
        move |around| Context { trace: trace.or(around.trace), ..around },
        future.into_future(),
    )
}
