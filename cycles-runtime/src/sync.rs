//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Spend is settled from destructors, also during a panic, so a poisoned lock must still open.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
