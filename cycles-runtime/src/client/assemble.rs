//! Turns checked settings into a working client.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Client, ClientBuilder, Core, Inner};
use crate::authority::http::{ApiKey, Connections, Http};
use crate::authority::{Authority, Unconfigured};
use crate::call::Engine;
use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::journal::{Durability, Journal, Owner, Writer};
use crate::ledger::{Access, Ledger, Opening, Plan, WallClock};
use crate::occurrence::Reporter;
use crate::settlement::{Route, Settler};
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
}

pub(crate) fn ledger(
    config: &Config,
    clock: WallClock,
    keep_finished: usize,
    purpose: Purpose,
    opening: Opening,
) -> Result<Ledger, Error> {
    let plan = Plan::new(config.budgets.values().map(|(budget, _)| budget.clone()));
    let ledger = Ledger::in_memory(plan, clock, keep_finished);
    let access = if purpose == Purpose::Serve { Access::Write } else { Access::Read };
    match &config.settings.ledger_path.value {
        Some(path) => ledger.open(path, access, opening),
        None => Ok(ledger),
    }
}

fn backend(
    config: &Config,
    reporter: &Reporter,
    purpose: Purpose,
    opening: Opening,
) -> Result<Backend, Error> {
    let settings = &config.settings;
    let Some(base) = settings.base_url.value.clone() else {
        if config.budgets.is_empty() {
            return Ok(Backend::Unconfigured);
        }
        let ledger = ledger(config, Arc::new(now_ms), KEEP_FINISHED, purpose, opening)?;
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
    Ok(Backend::Server(Server { connections: Arc::new(connections), journal }))
}

pub(crate) fn client(
    builder: ClientBuilder,
    purpose: Purpose,
    opening: Opening,
) -> Result<Client, Error> {
    builder.config.check()?;
    let backend = backend(&builder.config, &builder.reporter, purpose, opening)?;
    // An observer is called on the executor, so a slow one would stall all that share it.
    let executor =
        if builder.reporter.has_observer() { Executor::dedicated() } else { Executor::shared() };
    Ok(around(backend, builder, &executor?, purpose))
}

pub(crate) fn around(
    backend: Backend,
    ClientBuilder { config, reporter }: ClientBuilder,
    executor: &Executor,
    purpose: Purpose,
) -> Client {
    let defaults = config.settings.subject();
    let settings = &config.settings;
    let writer = match &backend {
        Backend::Server(Server { journal: Some((writer, _)), .. }) => Some(writer.clone()),
        _ => None,
    };
    let (policy, timeout) = (settings.retry_policy(), settings.read_timeout.value);
    let settler =
        Settler::start(executor, &reporter, policy, timeout, settings.most_requests(), writer);
    let engine = Engine::new(
        settler,
        settings.mode.value,
        settings.run_limits(),
        settings.outage_allowance(),
    );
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
        let connections = Arc::clone(&server.connections);
        let authority: Arc<dyn Authority> = Arc::new(Http { connections, key: key.clone() });
        let outbox = server.journal.as_ref().map(|(writer, dir)| {
            let (owner, base_url) = (Owner::new(tenant, &key), server.connections.base().written());
            let journal = Journal::new(writer.clone(), dir.clone(), base_url, owner);
            let settler = &self.engine.settler;
            match self.purpose {
                Purpose::Serve => settler.serve(journal, Some(key), &authority),
                Purpose::Inspect => settler.inspect(journal, &authority),
            }
        });
        Route { authority, outbox }
    }
}
