//! The connections to one server, which all its tenants share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::header::HeaderValue;

use super::BaseUrl;
use super::turns::Turns;
use crate::error::{Cause, Error, ErrorKind};
use crate::sync::lock;
use crate::text::causes;
use crate::transport::{ConnectionKind, Connector, Reuse, Transport};

const AGENT: &str = concat!("cycles-runtime/", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub(crate) struct Connections {
    pub(super) base: BaseUrl,
    /// `None` for a user's own client, which sets its own `User-Agent`.
    pub(super) agent: Option<HeaderValue>,
    pub(super) max_requests: usize,
    pub(super) turns: Turns,
    connector: Connector,
    pool: Mutex<Arc<Transport>>,
    unpooled: Arc<Transport>,
}

impl Connections {
    pub(crate) fn new(
        base: BaseUrl,
        connect_timeout: Duration,
        max_requests: usize,
        client: Option<reqwest::Client>,
    ) -> Result<Self, Error> {
        let unusable = |cause: Cause| {
            Error::new(ErrorKind::InvalidConfig, format!("server.base_url: {}", causes(&*cause)))
                .with_source(cause)
        };
        let agent = client.is_none().then_some(HeaderValue::from_static(AGENT));
        let connector = match client {
            Some(client) => Connector::Own(client),
            None => ConnectionKind::of(&base.parsed)
                .and_then(|kind| Connector::new(kind, connect_timeout))
                .map_err(unusable)?,
        };
        let transport = |reuse| connector.transport(reuse).map(Arc::new).map_err(unusable);
        let (pool, unpooled) = (transport(Reuse::Pooled)?, transport(Reuse::Never)?);
        let turns = Turns::new(max_requests);
        Ok(Self { base, agent, max_requests, turns, connector, pool: Mutex::new(pool), unpooled })
    }

    pub(crate) fn base(&self) -> &BaseUrl {
        &self.base
    }

    pub(super) fn transport(&self, reuse: Reuse) -> Arc<Transport> {
        match reuse {
            Reuse::Pooled => Arc::clone(&lock(&self.pool)),
            Reuse::Never => Arc::clone(&self.unpooled),
        }
    }

    /// Replaces the pool after a failure. Whatever broke one connection has usually broken the
    /// others.
    pub(super) fn retire(&self, failed: &Arc<Transport>) {
        let mut pool = lock(&self.pool);
        if Arc::ptr_eq(&pool, failed)
            && let Ok(empty) = self.connector.transport(Reuse::Pooled)
        {
            *pool = Arc::new(empty);
        }
    }
}
