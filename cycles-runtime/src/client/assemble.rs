//! Turns checked settings into a working client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Client, ClientBuilder, Core, Inner};
use crate::authority::http::{ApiKey, Connections, Http};
use crate::authority::{Authority, Unconfigured};
use crate::call::Engine;
use crate::config::{Settings, Source, Storage};
use crate::error::{Error, ErrorKind};
use crate::executor::Executor;
use crate::journal::{Durability, Journal, Owner, Writer};
use crate::ledger::{Ledger, Opening, Plan, Setup, WallClock};
use crate::random::Generator;
use crate::settlement::{Config, Route, Settler};
use crate::time::{millis, now_ms};

/// A ledger in memory never loses a reply, so it keeps finished reservations only for inspection.
const KEEP_FINISHED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    /// Inspects the state from outside the program: creates no file, and replays only on request.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Inspect,
}

pub(crate) enum Backend {
    Unconfigured,
    Ledger(Embedded),
    Server(Server),
}

pub(crate) struct Embedded {
    pub(crate) ledger: Ledger,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) journal: Option<Journal>,
    /// The journal for the address that the ledger had before a `PG*` variable changed it. It is
    /// only replayed.
    pub(crate) former_journal: Option<Journal>,
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.ledger.close();
    }
}

pub(crate) struct Server {
    pub(crate) connections: Arc<Connections>,
    journal: Option<(Writer, PathBuf)>,
}

#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(unused_variables))]
pub(crate) fn ledger(
    ClientBuilder { config, reporter }: &ClientBuilder,
    clock: WallClock,
    keep_finished: usize,
    opening: Opening,
) -> Result<Ledger, Error> {
    let settings = &config.settings;
    let plan = Plan::new(
        config.budgets.values().map(|(budget, _)| budget.clone()),
        settings.overage.value,
        settings.on_expiry.value,
    );
    let keep_history_ms = millis(settings.keep_history.value);
    let setup = Setup {
        plan,
        clock,
        is_clock_scripted: config.is_scripted,
        keep_history_ms,
        reporter: reporter.clone(),
    };
    match settings.storage() {
        Storage::Memory => Ok(Ledger::in_memory(setup, keep_finished, Generator::default())),
        #[cfg(feature = "sqlite")]
        Storage::File(path) => Ledger::in_file(setup, path, opening),
        #[cfg(not(feature = "sqlite"))]
        Storage::File(path) => Err(lacks_feature("sqlite", "path", &path.display())),
        #[cfg(feature = "postgres")]
        Storage::Database(address) => {
            let timeouts = crate::ledger::Timeouts {
                connect: settings.connect_timeout.value,
                statement: settings.read_timeout.value,
            };
            Ledger::in_database(setup, address, config.ledger_password.clone(), timeouts, opening)
        }
        #[cfg(not(feature = "postgres"))]
        Storage::Database(address) => Err(lacks_feature("postgres", "url", &address.url)),
    }
}

#[cfg(not(all(feature = "sqlite", feature = "postgres")))]
fn lacks_feature(feature: &str, key: &str, value: &dyn std::fmt::Display) -> Error {
    let message = format!(
        "`ledger.{key}` is {value}, but this program was built without the `{feature}` feature of \
         cycles-runtime; turn the feature on, or remove the {key} to keep budgets in memory"
    );
    Error::new(ErrorKind::InvalidConfig, message)
}

/// Resolves a path now, in case the program changes its working directory later.
fn absolute(key: &str, path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path)
        .map_err(|cause| Error::new(ErrorKind::InvalidConfig, format!("{key}: {cause}")))
}

fn writer(ClientBuilder { config, reporter }: &ClientBuilder) -> Result<Writer, Error> {
    let syncs = config.settings.journal_sync.value;
    Writer::start(
        if syncs { Durability::PowerLoss } else { Durability::ProcessCrash },
        reporter.clone(),
    )
}

/// Unless `journal.dir` is set, a ledger file's journal is next to the file, so that both last
/// equally long.
fn ledger_journal(
    builder: &ClientBuilder,
    storage: &Storage<'_>,
) -> Result<Option<Journal>, Error> {
    let Settings { ledger_path, journal_enabled, journal_dir, .. } = &builder.config.settings;
    let name = match storage {
        _ if !journal_enabled.value => return Ok(None),
        Storage::Memory => return Ok(None),
        Storage::File(path) if journal_dir.source == Source::Default => {
            let mut dir = absolute(ledger_path.key, path)?;
            dir.as_mut_os_string().push("-pending");
            return Ok(Some(Journal::in_directory(writer(builder)?, dir)));
        }
        Storage::File(path) => format!("file:{}", absolute(ledger_path.key, path)?.display()),
        Storage::Database(address) => address.to_string(),
    };
    let journal = |dir| {
        Ok(Journal::new(writer(builder)?, absolute(journal_dir.key, dir)?, &name, Owner::ledger()))
    };
    journal_dir.value.as_deref().map(journal).transpose()
}

fn backend(builder: &ClientBuilder, opening: Opening) -> Result<Backend, Error> {
    let (config, settings) = (&builder.config, &builder.config.settings);
    let Some(base) = settings.base_url.value.clone() else {
        if config.budgets.is_empty() {
            return Ok(Backend::Unconfigured);
        }
        let storage =
            config.moved_file.as_deref().map_or_else(|| settings.storage(), Storage::File);
        let journal = ledger_journal(builder, &storage)?;
        let former_name =
            if let Storage::Database(address) = &storage { address.former_name() } else { None };
        let former_journal = journal.as_ref().zip(former_name).map(|(it, name)| it.sibling(&name));
        let ledger = ledger(builder, Arc::new(now_ms), KEEP_FINISHED, opening)?;
        return Ok(Backend::Ledger(Embedded {
            authority: Arc::new(ledger.clone()),
            ledger,
            journal,
            former_journal,
        }));
    };
    let connections = Connections::new(
        base,
        settings.connect_timeout.value,
        settings.request_limit(),
        config.http_client.clone(),
    )?;
    let journal = |dir| Ok((writer(builder)?, absolute(settings.journal_dir.key, dir)?));
    let journal = config.journal_dir().map(journal).transpose()?;
    Ok(Backend::Server(Server { connections: Arc::new(connections), journal }))
}

pub(crate) fn client(
    builder: ClientBuilder,
    purpose: Purpose,
    opening: Opening,
) -> Result<Client, Error> {
    builder.config.check()?;
    let backend = backend(&builder, opening)?;
    // An observer is called on the executor, so a slow one would stall all that share it.
    let executor =
        if builder.reporter.has_observer() { Executor::dedicated() } else { Executor::shared() };
    let client = with_backend(backend, builder, &executor?, purpose)?;
    if crate::telemetry::IS_ON && purpose == Purpose::Serve {
        client.start_gauge_refresh();
    }
    Ok(client)
}

#[cfg_attr(not(feature = "meter"), expect(clippy::unnecessary_wraps))]
pub(crate) fn with_backend(
    backend: Backend,
    ClientBuilder { config, reporter }: ClientBuilder,
    executor: &Executor,
    purpose: Purpose,
) -> Result<Client, Error> {
    #[cfg(feature = "meter")]
    let pricing = super::prices::load(&config, config.settings.price_data.value.as_deref())?;
    let defaults = config.settings.subject();
    let settings = &config.settings;
    let writer = match &backend {
        Backend::Server(Server { journal: Some((writer, _)), .. }) => Some(writer.clone()),
        Backend::Ledger(Embedded { journal: Some(journal), .. }) => Some(journal.writer().clone()),
        _ => None,
    };
    let settlement = Config {
        policy: settings.retry_policy(),
        timeout: settings.read_timeout.value,
        max_requests: settings.request_limit(),
    };
    let settler = Settler::start(executor, &reporter, settlement, writer);
    let engine = Engine::new(
        settler,
        settings.mode.value,
        settings.wait.value,
        settings.run_limits(),
        settings.outage_allowance(),
    );
    let key = settings.api_key.value.clone();
    let core = Arc::new(Core {
        engine,
        backend,
        config,
        purpose,
        #[cfg(feature = "meter")]
        pricing,
    });
    let route = core.route(defaults.tenant.as_deref(), key);
    Ok(Client(Arc::new(Inner { core, route, defaults })))
}

impl Core {
    /// Returns the route to the authority for `tenant`. Only a server uses the key.
    pub(super) fn route(&self, tenant: Option<&str>, key: Option<ApiKey>) -> Route {
        let (authority, journal): (Arc<dyn Authority>, _) = match (&self.backend, &key) {
            (Backend::Server(Server { connections, journal }), Some(key)) => {
                let journal = journal.as_ref().map(|(writer, dir)| {
                    Journal::new(
                        writer.clone(),
                        dir.clone(),
                        connections.base().written(),
                        Owner::new(tenant, key),
                    )
                });
                (Arc::new(Http { connections: Arc::clone(connections), key: key.clone() }), journal)
            }
            (Backend::Ledger(embedded), _) => {
                (Arc::clone(&embedded.authority), embedded.journal.clone())
            }
            _ => (Arc::new(Unconfigured), None),
        };
        let (settler, key) =
            (&self.engine.settler, key.filter(|_| matches!(self.backend, Backend::Server(_))));
        let open = |journal| match self.purpose {
            Purpose::Serve => settler.serve(journal, key.clone(), &authority),
            Purpose::Inspect => settler.inspect(journal, &authority),
        };
        if let Backend::Ledger(Embedded { former_journal: Some(former), .. }) = &self.backend {
            open(former.clone());
        }
        let outbox = journal.map(open);
        Route { authority, outbox }
    }
}
