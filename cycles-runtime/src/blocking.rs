//! Waits for the background work on a thread that cannot await.

use std::cell::Cell;

use futures_util::FutureExt;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Thread {
    User,
    /// A user's thread, inside [`wait`].
    Waiting,
    /// One of this library's threads. User code runs there only as an observer or a subscriber.
    Background,
}

thread_local! {
    static THREAD: Cell<Thread> = const { Cell::new(Thread::User) };
}

pub(crate) fn this_thread() -> Thread {
    THREAD.get()
}

pub(crate) fn mark_as_background() {
    THREAD.set(Thread::Background);
}

pub(crate) fn cannot_wait() -> Error {
    Error::invalid("an observer or a subscriber cannot make a blocking call; use another thread")
}

/// Parks the thread until `future` completes. A background thread would deadlock, so on one this
/// fails unless the future is immediately ready.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> Result<T, Error> {
    struct Restore(Thread);
    impl Drop for Restore {
        fn drop(&mut self) {
            THREAD.set(self.0);
        }
    }
    // Inside a task, tokio would make the future yield to the scheduler that this call is blocking.
    let future = tokio::task::unconstrained(future);
    if this_thread() == Thread::Background {
        return future.now_or_never().ok_or_else(cannot_wait);
    }
    let _restore = Restore(THREAD.replace(Thread::Waiting));
    Ok(pollster::block_on(future))
}
