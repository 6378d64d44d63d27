//! Finding the client of a call that names none.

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

/// Makes `client` the one for every call that has no `client` option and is in no scope.
///
/// It replaces any earlier default. Calls that have begun keep theirs.
pub fn set_default_client(client: Client) {
    let earlier = lock(&DEFAULT).replace(client);
    drop(earlier);
}

/// What the enclosing runs still allow, so that a loop can wrap up before it is refused.
///
/// Outside any run it tells of the `[run]` ceilings of [`Client::current`]. If that client cannot
/// be loaded there are none to tell of, and the next call is refused with the cause.
#[must_use]
pub fn run_left() -> RunLeft {
    let around = Context::current();
    let lifelong = || Client::current().ok()?.0.core.engine.lifelong_run.clone();
    around.run.or_else(lifelong).map(|run| run.left()).unwrap_or_default()
}

impl Client {
    /// The client that a call made here would use: that of the enclosing call or scope, else the
    /// process default, else one from [`Client::load`], which then becomes the default.
    ///
    /// # Errors
    ///
    /// As for [`Client::load`], if it comes to that. A ledger's file is opened only by the first
    /// request, so a problem with it is that request's error.
    pub fn current() -> Result<Self, Error> {
        Self::of(&Context::current())
    }

    pub(crate) fn of(around: &Context) -> Result<Self, Error> {
        let host = around.host.clone().map(|host| host as Arc<dyn Any + Send + Sync>);
        host.and_then(|host| host.downcast().ok()).map(Self).map_or_else(Self::process_default, Ok)
    }

    pub(crate) fn process_default() -> Result<Self, Error> {
        // Held while loading, so that racing first calls share one ledger. Nothing under it may
        // wait for another process, or call a subscriber, which could ask for the client too.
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
