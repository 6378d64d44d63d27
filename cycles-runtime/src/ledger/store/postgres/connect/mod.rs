//! Opens a connection as libpq does, by trying each address of each host until one is suitable.

mod options;
mod password_file;
mod tls;
mod verify;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::options::{Host, Options, Role};
use self::password_file::PasswordFile;
use super::connection::{Connection, within};
use super::failure::{DatabaseFailure, Remedy};
use super::sql::query;
use crate::error::{Error, ErrorKind};
use crate::ledger::PasswordSource;
use crate::ledger::address::Parameters;
use crate::random::random;
use crate::sync::lock;

/// How long a host or address that has hung is tried after the others.
const AVOID_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) statement: Duration,
}

/// Rejects parameters with which no connection could be made.
pub(in crate::ledger) fn check(parameters: &Parameters) -> Result<(), String> {
    Options::of(parameters).map(drop)
}

pub(super) struct Connector {
    parameters: Parameters,
    password_source: Option<PasswordSource>,
    timeouts: Timeouts,
    /// When each host last hung, by its name or address and its port.
    hung: Mutex<HashMap<(String, u16), Instant>>,
}

/// The settings for one connection attempt. They are reread each time, since passwords and
/// certificates change.
struct Credentials {
    options: Options,
    tls: Option<ClientConfig>,
    password: Option<String>,
    password_file: PasswordFile,
}

impl Credentials {
    /// Reads the password and the certificates. This blocks.
    fn read(
        parameters: &Parameters,
        source: Option<PasswordSource>,
        limit: Duration,
    ) -> Result<Self, DatabaseFailure> {
        let options = Options::of(parameters).map_err(DatabaseFailure::config_error)?;
        let password = match source {
            Some(source) => {
                Some(tokio::runtime::Handle::current().block_on(source.password(limit))?)
            }
            None => parameters.get("password").map(str::to_owned),
        };
        let password =
            password.or_else(|| std::env::var("PGPASSWORD").ok().filter(|it| !it.is_empty()));
        let password_file = if password.is_some() {
            PasswordFile::default()
        } else {
            PasswordFile::read(parameters)
        };
        let needs_tls = !options.hosts.iter().all(Host::is_socket);
        let tls = if needs_tls { tls::config(parameters, options.tls) } else { Ok(None) };
        Ok(Self {
            tls: tls.map_err(DatabaseFailure::config_error)?,
            options,
            password,
            password_file,
        })
    }

    fn driver_config(&self, host: &Host) -> Config {
        let mut config = self.options.config.clone();
        let (database, user) =
            (config.get_dbname().unwrap_or_default(), config.get_user().unwrap_or_default());
        if let Some(password) =
            self.password.clone().or_else(|| self.password_file.password(host, database, user))
        {
            config.password(password);
        }
        config.host(&host.name).port(host.port);
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        config
    }
}

/// Picks the failure to report from several hosts. A configuration error comes first, so that it is
/// never mistaken for an outage.
fn most_relevant(failures: Vec<DatabaseFailure>) -> DatabaseFailure {
    let rank = |failure: &DatabaseFailure| {
        (failure.error.kind() != ErrorKind::InvalidConfig, failure.remedy == Remedy::FindPrimary)
    };
    failures
        .into_iter()
        .min_by_key(rank)
        .unwrap_or_else(|| DatabaseFailure::unreachable("its host has no address"))
}

impl Connector {
    pub(super) fn new(
        parameters: Parameters,
        password_source: Option<PasswordSource>,
        timeouts: Timeouts,
    ) -> Self {
        Self { parameters, password_source, timeouts, hung: Mutex::default() }
    }

    pub(super) async fn open(&self) -> Result<Connection, DatabaseFailure> {
        let (parameters, source) = (self.parameters.clone(), self.password_source.clone());
        // This must expire before the call's own timeout, which would count as an outage.
        let limit = self.timeouts.statement / 2;
        let reading =
            tokio::task::spawn_blocking(move || Credentials::read(&parameters, source, limit));
        let panicked =
            |_| DatabaseFailure::config_error("the function given to `ledger_password` panicked");
        let credentials =
            within(self.timeouts.statement, async { reading.await.map_err(panicked)? }).await?;

        let mut failures = Vec::new();
        for &role in credentials.options.roles {
            let mut hosts = credentials.options.hosts.clone();
            self.order(&mut hosts, &credentials.options, |host| host.name.clone());
            for (index, host) in hosts.iter().enumerate() {
                match self.try_host(&credentials, host, role, index + 1 == hosts.len()).await {
                    Ok(connection) => return Ok(connection),
                    Err(failure) => failures.push(failure),
                }
            }
        }
        let mut failure = most_relevant(failures);
        if let Some(problem) = &credentials.password_file.problem {
            failure.error = failure.error.with_note(problem);
        }
        Err(failure)
    }

    fn order(&self, hosts: &mut [Host], options: &Options, label: impl Fn(&Host) -> String) {
        if options.shuffles_hosts {
            hosts.sort_by_cached_key(|_| random::<u64>());
        }
        let mut hung = lock(&self.hung);
        hung.retain(|_, when| when.elapsed() < AVOID_FOR);
        hosts.sort_by_key(|host| hung.contains_key(&(label(host), host.port)));
    }

    /// Returns a copy of the host for each of its addresses.
    async fn resolve(host: &Host) -> Result<Vec<Host>, DatabaseFailure> {
        if host.is_socket() || host.address.is_some() {
            return Ok(vec![host.clone()]);
        }
        let found = tokio::net::lookup_host((&*host.name, host.port)).await;
        let found = found
            .map_err(|cause| DatabaseFailure::unreachable(format!("{}: {cause}", host.name)))?;
        Ok(found.map(|it| Host { address: Some(it.ip()), ..host.clone() }).collect())
    }

    async fn try_host(
        &self,
        credentials: &Credentials,
        host: &Host,
        role: Role,
        is_last: bool,
    ) -> Result<Connection, DatabaseFailure> {
        let address_of =
            |host: &Host| host.address.as_ref().map(IpAddr::to_string).unwrap_or_default();
        let for_each = credentials.options.connect_timeout.unwrap_or(self.timeouts.connect);
        // With no other host left to try, a slow login is worth waiting for.
        let limit =
            |is_last| if is_last { for_each.max(self.timeouts.statement) } else { for_each };
        let mut addresses = within(limit(is_last), Self::resolve(host)).await?;
        self.order(&mut addresses, &credentials.options, address_of);

        let mut failures = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            let (began, limit) = (Instant::now(), limit(is_last && index + 1 == addresses.len()));
            let attempt = async {
                let connection = self.log_in(credentials, address, for_each).await?;
                connection.require_role(role).await.map(|()| connection)
            };
            match within(limit, attempt).await {
                Ok(connection) => return Ok(connection),
                Err(failure) => failures.push(failure),
            }
            if began.elapsed() >= for_each {
                let labels = [host.name.clone(), address_of(address)];
                lock(&self.hung).extend(labels.map(|label| ((label, host.port), Instant::now())));
            }
        }
        Err(most_relevant(failures))
    }

    async fn log_in(
        &self,
        credentials: &Credentials,
        host: &Host,
        connect_timeout: Duration,
    ) -> Result<Connection, DatabaseFailure> {
        let mut config = credentials.driver_config(host);
        config.connect_timeout(connect_timeout);
        let mut with_tls = None;
        if let Some(tls) = credentials.tls.clone().filter(|_| !host.is_socket()) {
            let is_required = credentials.options.tls.is_required();
            config.ssl_mode(if is_required { SslMode::Require } else { SslMode::Prefer });
            let cause = match config.connect(MakeRustlsConnect::new(tls)).await {
                Ok((client, io)) => {
                    return Ok(Connection::new(client, io, self.timeouts.statement));
                }
                Err(cause) => cause,
            };
            // The handshake failed, or pg_hba.conf has no line for TLS.
            let is_about_tls = cause
                .code()
                .is_none_or(|code| *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
            let failure = DatabaseFailure::at_login(cause);
            let must_be_tls = is_required || self.parameters.is_from_url("sslrootcert");
            if must_be_tls || !is_about_tls || failure.error.kind() != ErrorKind::InvalidConfig {
                return Err(failure);
            }
            with_tls = Some(failure);
        }
        config.ssl_mode(SslMode::Disable).ssl_negotiation(SslNegotiation::Postgres);
        match config.connect(NoTls).await {
            Ok((client, io)) => Ok(Connection::new(client, io, self.timeouts.statement)),
            Err(cause) => Err(with_tls.unwrap_or_else(|| DatabaseFailure::at_login(cause))),
        }
    }
}

impl Connection {
    async fn require_role(&self, role: Role) -> Result<(), DatabaseFailure> {
        if role == Role::Any {
            return Ok(());
        }
        let state = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
        let state = self.row(query(state)).await?;
        let (is_standby, is_read_only) = (state.is_true(0), state.is_true(1));
        let problem = match role {
            Role::Primary if is_standby => "is a standby",
            Role::Standby if !is_standby => "is not a standby",
            Role::ReadWrite if is_read_only => "is read-only",
            Role::ReadOnly if !is_read_only => "is not read-only",
            _ => return Ok(()),
        };
        let message = format!("the server {problem}, which target_session_attrs rules out");
        Err(DatabaseFailure {
            error: Error::new(ErrorKind::Unreachable, message),
            remedy: Remedy::FindPrimary,
        })
    }
}
