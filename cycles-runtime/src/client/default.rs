//! Finds the client for a call that does not specify one.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::assemble::{self, Purpose};
use super::{Client, ClientBuilder};
use crate::call::RunLeft;
use crate::call::context::Context;
use crate::config::Config;
use crate::error::Error;
use crate::ledger::Opening;
use crate::sync::lock;

static DEFAULT: Mutex<Option<Client>> = Mutex::new(None);

/// Sets the client for every call that has no `client` option and is not inside a client's scope.
///
/// This replaces any earlier default. Calls that have already begun keep their client.
pub fn set_default_client(client: Client) {
    let earlier = lock(&DEFAULT).replace(client);
    drop(earlier);
}

/// Returns what remains of the enclosing runs' limits, so that a loop can finish before it is
/// refused.
///
/// Outside any run, this returns what remains of the `[run]` limits of [`Client::current`]. If that
/// client cannot be loaded, no limits are returned, and the next call is refused with the cause.
#[must_use]
pub fn run_left() -> RunLeft {
    let around = Context::current();
    let lifelong = || Client::current().ok()?.0.core.engine.lifelong_run.clone();
    around.run.or_else(lifelong).map(|run| run.left()).unwrap_or_default()
}

impl Client {
    /// Returns the client that a call made here would use.
    ///
    /// This is the client of the enclosing call or scope, or otherwise the process default. If
    /// there is no default, [`Client::load`] creates a client, which becomes the default.
    ///
    /// # Errors
    ///
    /// Fails in the same cases as [`Client::load`], if a client has to be loaded. A ledger file is
    /// not opened until the first request, so that request reports any problem with the file.
    pub fn current() -> Result<Self, Error> {
        Self::of(&Context::current())
    }

    pub(crate) fn of(around: &Context) -> Result<Self, Error> {
        let host = around.host.clone().map(|host| host as Arc<dyn Any + Send + Sync>);
        host.and_then(|host| host.downcast().ok()).map(Self).map_or_else(Self::process_default, Ok)
    }

    pub(crate) fn process_default() -> Result<Self, Error> {
        // The lock is held while loading, so that racing first calls share one ledger. Code under
        // it must not wait for another process, or call a subscriber, which could also ask for the
        // client.
        let mut default = lock(&DEFAULT);
        if let Some(client) = &*default {
            return Ok(client.clone());
        }
        let builder = ClientBuilder::with_config(Config::load(None));
        let client = assemble::client(builder, Purpose::Serve, Opening::AtFirstUse)?;
        *default = Some(client.clone());
        drop(default);
        client.announce();
        Ok(client)
    }
}
