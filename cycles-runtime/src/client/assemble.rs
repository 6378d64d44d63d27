//! Turns checked settings into a working client.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::{Client, ClientBuilder, Core, Inner};
use crate::authority::http::{ApiKey, Connections, Http};
use crate::authority::ledger::{Access, Ledger, Plan, WallClock};
use crate::authority::{Authority, Unconfigured};
use crate::call::Engine;
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::journal::{Durability, Journal, Owner, Writer};
use crate::occurrence::{Occurrence, Reporter};
use crate::settlement::{Route, Settler};
use crate::sync::lock;
use crate::time::now_ms;

/// No reply of a ledger in memory is ever lost, so its past is only for looking at.
const KEEP_FINISHED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    /// Looks from outside the program: creates no file and replays nothing unasked.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Inspect,
}

pub(crate) enum Backend {
    Unconfigured,
    Ledger { ledger: Ledger, authority: Arc<dyn Authority> },
    Server(Server),
}

pub(crate) struct Server {
    pub(crate) connections: Arc<Connections>,
    journal: Option<(Writer, PathBuf)>,
    routes: Mutex<HashMap<Owner, (ApiKey, Route)>>,
}

pub(crate) fn ledger(
    config: &Config,
    clock: WallClock,
    keep_finished: usize,
    purpose: Purpose,
) -> Result<Ledger, Error> {
    let plan = Plan::new(config.budgets.values().map(|(budget, _)| budget.clone()));
    let ledger = Ledger::in_memory(plan, clock, keep_finished);
    let access = if purpose == Purpose::Serve { Access::Write } else { Access::Read };
    match &config.settings.ledger_path.value {
        Some(path) => ledger.open(path, access),
        None => Ok(ledger),
    }
}

fn backend(config: &Config, reporter: &Reporter, purpose: Purpose) -> Result<Backend, Error> {
    let settings = &config.settings;
    let Some(base) = settings.base_url.value.clone() else {
        if config.budgets.is_empty() {
            return Ok(Backend::Unconfigured);
        }
        let ledger = ledger(config, Arc::new(now_ms), KEEP_FINISHED, purpose)?;
        return Ok(Backend::Ledger { authority: Arc::new(ledger.clone()), ledger });
    };
    let connections = Connections::new(
        base,
        settings.connect_timeout.value,
        settings.most_requests(),
        config.http_client.clone(),
    )?;
    let promise =
        if settings.journal_sync.value { Durability::PowerLoss } else { Durability::ProcessCrash };
    let journal = |dir| {
        // Fixed now, in case the program changes its folder later.
        let absolute = std::path::absolute(dir)
            .map_err(|cause| Error::new(ErrorKind::InvalidConfig, format!("journal.dir: {cause}")));
        Ok((Writer::start(promise, reporter.clone())?, absolute?))
    };
    let journal = config.journal_dir().map(journal).transpose()?;
    Ok(Backend::Server(Server {
        connections: Arc::new(connections),
        journal,
        routes: Mutex::default(),
    }))
}

pub(crate) fn client(builder: ClientBuilder, purpose: Purpose) -> Result<Client, Error> {
    builder.config.check()?;
    let backend = backend(&builder.config, &builder.reporter, purpose)?;
    Ok(around(backend, builder, Executor::shared()?, purpose))
}

pub(crate) fn around(
    backend: Backend,
    ClientBuilder { config, reporter }: ClientBuilder,
    executor: Executor,
    purpose: Purpose,
) -> Client {
    for message in config.notices() {
        reporter.report(&Occurrence::Notice { message });
    }
    let defaults = config.settings.subject();
    let settings = &config.settings;
    let writer = match &backend {
        Backend::Server(Server { journal: Some((writer, _)), .. }) => Some(writer.clone()),
        _ => None,
    };
    let (policy, timeout) = (settings.retry_policy(), settings.read_timeout.value);
    let settler = Settler::start(executor, reporter, policy, timeout, writer);
    let engine =
        Engine::new(settler, settings.most_requests(), settings.mode.value, settings.run_limits());
    let key = settings.api_key.value.clone();
    let core = Arc::new(Core { engine, backend, config, purpose });
    let route = core.route(defaults.tenant.as_deref(), key);
    Client(Arc::new(Inner { core, route, defaults }))
}

impl Core {
    /// The way to the authority for `tenant`. Only a server has use for a key.
    pub(super) fn route(&self, tenant: Option<&str>, key: Option<ApiKey>) -> Route {
        let authority = match (&self.backend, key) {
            (Backend::Server(server), Some(key)) => return self.server_route(server, tenant, key),
            (Backend::Ledger { authority, .. }, _) => Arc::clone(authority),
            _ => Arc::new(Unconfigured),
        };
        Route { authority, outbox: None }
    }

    fn server_route(&self, server: &Server, tenant: Option<&str>, key: ApiKey) -> Route {
        let owner = Owner::new(tenant, &key);
        let mut routes = lock(&server.routes);
        let known = routes.get(&owner);
        if let Some((_, route)) = known.filter(|known| known.0 == key) {
            return route.clone();
        }
        let connections = Arc::clone(&server.connections);
        let authority: Arc<dyn Authority> = Arc::new(Http { connections, key: key.clone() });
        let outbox = match known {
            Some((_, route)) => route.outbox.clone(),
            None => server.journal.clone().map(|(writer, dir)| {
                let base_url = server.connections.base().written();
                let journal = Journal::new(writer, dir, base_url, owner.clone());
                self.engine.settler.watch(journal, Arc::clone(&authority))
            }),
        };
        if let Some(outbox) = &outbox {
            outbox.set_authority(Arc::clone(&authority));
            if self.purpose == Purpose::Serve {
                self.engine.settler.replay(outbox);
            }
        }
        let route = Route { authority, outbox };
        routes.insert(owner, (key, route.clone()));
        route
    }
}
