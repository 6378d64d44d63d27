//! The client's methods for code that has no runtime.

use std::time::Duration;

use super::Client;
use crate::blocking;
use crate::call::RunLimits;
use crate::call::context::Context;
use crate::flush::{self, FlushReport};

impl Client {
    /// Like [`scope`](Self::scope), for the non-async functions that `work` calls on this thread.
    /// Use [`Context`] to pass the client to other threads.
    pub fn scope_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        Context::current().with_host(self.clone().into_host()).enter(work)
    }

    /// Like [`run`](Self::run), for the non-async functions that `work` calls on this thread.
    pub fn run_blocking<T>(&self, limits: RunLimits, work: impl FnOnce() -> T) -> T {
        Context::current().with_run(self.clone().into_host(), limits).enter(work)
    }

    /// Like [`flush`](Self::flush), but blocks the thread.
    pub fn flush_blocking(&self, timeout: impl Into<Option<Duration>>) -> FlushReport {
        self.wait_for(self.flush(timeout))
    }

    /// Like [`shutdown`](Self::shutdown), but blocks the thread.
    pub fn shutdown_blocking(&self, timeout: impl Into<Option<Duration>>) -> FlushReport {
        self.wait_for(self.shutdown(timeout))
    }

    fn wait_for(&self, flush: impl Future<Output = FlushReport>) -> FlushReport {
        let settler = &self.0.core.engine.settler;
        blocking::wait(flush).unwrap_or_else(|error| {
            flush::report(settler, settler.tracker.mark(), Err(error.to_string()))
        })
    }
}
