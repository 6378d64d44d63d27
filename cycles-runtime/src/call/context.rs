//! What a future finds around itself: its client, run, trace and call.

use std::cell::RefCell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use super::payer::Metering;
use super::{Call, Host, Run};
use crate::protocol::trace::Trace;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(crate) host: Option<Arc<dyn Host>>,
    pub(crate) run: Option<Arc<Run>>,
    /// Only one that the user supplied.
    pub(crate) trace: Option<Trace>,
    pub(crate) call: Option<Call>,
    /// The innermost `metered` function, unless a call is further in.
    pub(crate) metering: Option<Arc<Metering>>,
}

thread_local! {
    /// Set only for the length of a poll, which is what keeps concurrent futures apart.
    static AROUND: RefCell<Context> = const {
        RefCell::new(Context { host: None, run: None, trace: None, call: None, metering: None })
    };
}

impl Context {
    pub(crate) fn current() -> Self {
        AROUND.try_with(|around| around.borrow().clone()).unwrap_or_default()
    }

    pub(crate) fn with_host(self, host: Arc<dyn Host>) -> Self {
        Self { host: Some(host), ..self }
    }

    pub(crate) fn with_run(self, run: Arc<Run>) -> Self {
        Self { run: Some(run), ..self }
    }

    /// The run that a call of `host` counts against.
    pub(crate) fn run_of<'a>(&'a self, host: &'a dyn Host) -> Option<&'a Arc<Run>> {
        self.run.as_ref().or(host.engine().lifelong_run.as_ref())
    }

    /// Puts `future` in this context, which adds to the one it is polled in and escapes no run.
    pub(super) fn carry_into<F>(self, future: F) -> Scoped<F> {
        let derive = move |around: Self| Self {
            host: self.host.or(around.host),
            run: Run::both(self.run, around.run),
            trace: self.trace.or(around.trace),
            metering: self.metering.or(around.metering.filter(|_| self.call.is_none())),
            call: self.call.or(around.call),
        };
        Scoped::deriving(derive, future)
    }

    fn swap(&mut self) {
        // While a thread's locals are being destroyed there is no context, and nothing to restore.
        AROUND.try_with(|around| std::mem::swap(&mut *around.borrow_mut(), self)).unwrap_or(());
    }

    fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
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

type Derive = Box<dyn FnOnce(Context) -> Context + Send + Sync>;

pin_project_lite::pin_project! {
    /// A future with a client, a run or a trace around it.
    #[must_use = "futures do nothing unless they are awaited"]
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

    /// Gives `None` once cleared.
    pub(super) fn with<T>(self: Pin<&mut Self>, work: impl FnOnce(Pin<&mut F>) -> T) -> Option<T> {
        let this = self.project();
        if let Some(derive) = this.derive.take() {
            *this.context = derive(Context::current());
        }
        this.inner.as_pin_mut().map(|inner| this.context.enter(|| work(inner)))
    }

    pub(super) fn clear(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.context.enter(|| this.inner.set(None));
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        self.with(|future| future.poll(cx)).unwrap_or(Poll::Pending)
    }
}

impl<F> fmt::Debug for Scoped<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scoped").finish_non_exhaustive()
    }
}

/// The innermost guarded call that this code runs in.
///
/// It is there in the body, in whatever the body awaits, and while its stream is polled. A spawned
/// task has it only through [`inherit`].
#[must_use]
pub fn current() -> Option<Call> {
    AROUND.try_with(|around| around.borrow().call.clone()).ok().flatten()
}

/// Carries the present client, run, trace and call into `future`, typically to spawn it.
pub fn inherit<F: IntoFuture>(future: F) -> Scoped<F::IntoFuture> {
    Context::current().carry_into(future.into_future())
}

/// Puts the requests made inside `future` in the trace of a W3C `traceparent` header.
///
/// A malformed header counts as absent, as the standard asks, and each call starts its own trace.
pub fn with_traceparent<F: IntoFuture>(traceparent: &str, future: F) -> Scoped<F::IntoFuture> {
    let trace = Trace::from_traceparent(traceparent);
    Scoped::deriving(
        move |around| Context { trace: trace.or(around.trace), ..around },
        future.into_future(),
    )
}
