//! Parses and validates the connection parameters.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::tls::TlsMode;
use crate::ledger::address::Parameters;

const DEFAULT_PORT: u16 = 5_432;
const KEEP_ALIVE_SECONDS: u64 = 10;

#[derive(Clone, Debug)]
pub(super) struct Host {
    /// A name, an IP address, or the directory of a Unix socket.
    pub(super) name: String,
    /// The address to connect to, instead of resolving the name.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        cfg!(unix) && self.name.starts_with('/') && self.address.is_none()
    }
}

/// What `target_session_attrs` asks of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

pub(super) struct Options {
    pub(super) hosts: Vec<Host>,
    pub(super) shuffles_hosts: bool,
    /// The acceptable roles, in order of preference. Every host is tried for each role in turn.
    pub(super) roles: &'static [Role],
    pub(super) connect_timeout: Option<Duration>,
    pub(super) tls: TlsMode,
    /// The driver's settings, except for the host, the password and TLS.
    pub(super) config: Config,
}

/// Parses a parameter whose value must be one of `words`.
pub(super) fn choice<T: Copy>(
    parameters: &Parameters,
    name: &str,
    words: &[(&str, T)],
) -> Result<Option<T>, String> {
    let Some(value) = parameters.get(name) else { return Ok(None) };
    let meaning = words.iter().find(|(word, _)| *word == value).map(|(_, meaning)| *meaning);
    meaning.map(Some).ok_or_else(|| {
        let words: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
        format!("{} must be one of {}", parameters.cite(name), words.join(", "))
    })
}

/// Parses a number. Zero or less means the default.
fn positive(parameters: &Parameters, name: &str) -> Result<Option<u32>, String> {
    let number = parameters.get(name).map(|value| value.trim().parse::<i32>()).transpose();
    let number = number.map_err(|_| format!("{} must be a whole number", parameters.cite(name)))?;
    Ok(number.filter(|&number| number > 0).map(i32::unsigned_abs))
}

/// Parses a list. An empty item means the default.
fn items<T: FromStr>(
    parameters: &Parameters,
    name: &str,
    what: &str,
) -> Result<Vec<Option<T>>, String> {
    let item = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
    let items: Result<_, _> = parameters.list(name).into_iter().map(item).collect();
    items.map_err(|_| format!("each {} must be {what}", parameters.cite(name)))
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let names: Vec<Option<String>> = items(parameters, "host", "text")?;
    let addresses: Vec<Option<IpAddr>> = items(parameters, "hostaddr", "an IP address")?;
    let ports: Vec<Option<u16>> = items(parameters, "port", "a number up to 65535")?;
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
        let [names, addresses] = ["host", "hostaddr"].map(|name| parameters.cite(name));
        return Err(format!("{names} and {addresses} must have the same number of items"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(format!("give one {}, or one for each host", parameters.cite("port")));
    }
    let host = |index: usize| {
        let address = addresses.get(index).copied().flatten();
        let name = names.get(index).cloned().flatten().or(address.map(|it| it.to_string()));
        let name = name.ok_or("the URL names no host; write one, or set PGHOST")?;
        let port = ports.get(index).or(ports.first()).copied().flatten().unwrap_or(DEFAULT_PORT);
        Ok(Host { name, address, port })
    };
    (0..count).map(host).collect()
}

fn driver_config(parameters: &Parameters) -> Result<Config, String> {
    let user = match parameters.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|cause| format!("the URL names no user: {cause}"))?,
    };
    let application =
        parameters.get("application_name").or(parameters.get("fallback_application_name"));
    let seconds = |name| {
        let given = positive(parameters, name)?;
        Ok::<_, String>(Duration::from_secs(given.map_or(KEEP_ALIVE_SECONDS, u64::from)))
    };
    let mut config = Config::new();
    config
        .dbname(parameters.get("dbname").unwrap_or(&user))
        .user(&user)
        .application_name(application.unwrap_or("cycles"))
        .keepalives(
            parameters.get("keepalives").is_none() || positive(parameters, "keepalives")?.is_some(),
        )
        .keepalives_idle(seconds("keepalives_idle")?)
        .keepalives_interval(seconds("keepalives_interval")?);
    if let Some(count) = positive(parameters, "keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let Some(timeout) = positive(parameters, "tcp_user_timeout")?.map(u64::from) {
        // libpq uses milliseconds, but URLs written for the driver use seconds.
        config.tcp_user_timeout(Duration::from_millis(if timeout < 1_000 {
            timeout * 1_000
        } else {
            timeout
        }));
    }
    if let Some(options) = parameters.get("options") {
        config.options(options);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = choice(parameters, "channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    if let Some(negotiation) = choice(parameters, "sslnegotiation", &negotiations)? {
        config.ssl_negotiation(negotiation);
    }
    Ok(config)
}

impl Options {
    /// Errors never quote a value, since a mistyped URL may have a password anywhere.
    pub(super) fn of(parameters: &Parameters) -> Result<Self, String> {
        let roles: [(&str, &[Role]); 6] = [
            ("any", &[Role::Any]),
            ("read-write", &[Role::ReadWrite]),
            ("read-only", &[Role::ReadOnly]),
            ("primary", &[Role::Primary]),
            ("standby", &[Role::Standby]),
            ("prefer-standby", &[Role::Standby, Role::Any]),
        ];
        let shuffles =
            choice(parameters, "load_balance_hosts", &[("disable", false), ("random", true)])?;
        let (tls, config) = (TlsMode::of(parameters)?, driver_config(parameters)?);
        if config.get_ssl_negotiation() == SslNegotiation::Direct && !tls.is_required() {
            return Err(format!(
                "{} = direct needs sslmode=require or stricter",
                parameters.cite("sslnegotiation")
            ));
        }
        Ok(Self {
            hosts: hosts(parameters)?,
            shuffles_hosts: shuffles.unwrap_or(false),
            roles: choice(parameters, "target_session_attrs", &roles)?.unwrap_or(&[Role::Any]),
            connect_timeout: positive(parameters, "connect_timeout")?
                .map(|it| Duration::from_secs(it.into())),
            tls,
            config,
        })
    }
}
