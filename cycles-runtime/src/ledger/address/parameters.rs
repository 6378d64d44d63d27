//! Collects libpq's connection parameters: first from the URL, then from a service, then from the
//! `PG*` variables.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::service;
use crate::text::excerpt;

const DEFAULT_PORT: &str = "5432";

/// Which values of a parameter are supported.
#[derive(Clone, Copy)]
enum Support {
    Full,
    /// Only these values, which ask for what this client does anyway.
    Only(&'static [&'static str]),
}

use Support::{Full, Only};

/// Each parameter, with its environment variable if it has one. `PGPASSWORD` is read when needed.
const KNOWN: [(&str, &str, Support); 37] = [
    ("host", "PGHOST", Full),
    ("hostaddr", "PGHOSTADDR", Full),
    ("port", "PGPORT", Full),
    ("dbname", "PGDATABASE", Full),
    ("user", "PGUSER", Full),
    ("password", "", Full),
    ("passfile", "PGPASSFILE", Full),
    ("service", "PGSERVICE", Full),
    ("options", "PGOPTIONS", Full),
    ("application_name", "PGAPPNAME", Full),
    ("fallback_application_name", "", Full),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Full),
    ("tcp_user_timeout", "", Full),
    ("keepalives", "", Full),
    ("keepalives_idle", "", Full),
    ("keepalives_interval", "", Full),
    ("keepalives_count", "", Full),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Full),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", Full),
    ("channel_binding", "PGCHANNELBINDING", Full),
    ("sslmode", "PGSSLMODE", Full),
    ("sslnegotiation", "PGSSLNEGOTIATION", Full),
    ("sslrootcert", "PGSSLROOTCERT", Full),
    ("sslcert", "PGSSLCERT", Full),
    ("sslkey", "PGSSLKEY", Full),
    ("client_encoding", "PGCLIENTENCODING", Only(&["auto", "utf8", "utf-8"])),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Only(&["TLSv1.3"])),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow"])),
    ("sslcompression", "PGSSLCOMPRESSION", Only(&["0"])),
    ("sslsni", "PGSSLSNI", Only(&["1"])),
    ("requiressl", "PGREQUIRESSL", Only(&["0"])),
    ("require_auth", "PGREQUIREAUTH", Only(&[])),
    ("requirepeer", "PGREQUIREPEER", Only(&[])),
    ("sslcrl", "PGSSLCRL", Only(&[])),
    ("sslcrldir", "PGSSLCRLDIR", Only(&[])),
];

#[derive(Clone)]
struct Parameter {
    value: String,
    /// The variable or service that set the parameter. `None` means the URL.
    source: Option<String>,
}

/// This type does not implement `Debug`, since it may contain a password.
#[derive(Clone, Default)]
pub(in crate::ledger) struct Parameters(BTreeMap<&'static str, Parameter>);

/// Returns the path of one of libpq's per-user files, given its names on Unix and on Windows.
pub(in crate::ledger) fn user_file(on_unix: &str, on_windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        return Some(
            PathBuf::from(std::env::var_os("APPDATA")?).join("postgresql").join(on_windows),
        );
    }
    Some(std::env::home_dir()?.join(on_unix))
}

/// Returns the parameter's name from `KNOWN`, if this value of it is supported.
fn supported(name: &str, value: &str) -> Option<&'static str> {
    let (name, _, support) = KNOWN.into_iter().find(|known| known.0 == name)?;
    let is_followed = match support {
        Full => true,
        Only(values) => values.iter().any(|it| it.eq_ignore_ascii_case(value)),
    };
    is_followed.then_some(name)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Parameters {
    /// Returns `None` for an empty value, which means the default.
    pub(in crate::ledger) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|it| &*it.value).filter(|value| !value.is_empty())
    }

    pub(in crate::ledger) fn is_from_url(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|it| it.source.is_none())
    }

    /// Returns the items of a list parameter, one for each host.
    pub(in crate::ledger) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |list| list.split(',').map(str::trim).collect())
    }

    /// Formats the parameter's name and source for a message.
    #[cfg(feature = "postgres")]
    pub(in crate::ledger) fn cite(&self, name: &str) -> String {
        match self.0.get(name).and_then(|it| it.source.as_ref()) {
            Some(source) => format!("{name} (from {source})"),
            None => name.to_owned(),
        }
    }

    pub(in crate::ledger) fn has_host(&self) -> bool {
        self.get("host").or(self.get("hostaddr")).is_some()
    }

    /// A later value replaces an earlier one.
    pub(super) fn set_from_url(&mut self, name: &str, value: String) -> Result<(), String> {
        let (name, value) = match (name, &*value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require".to_owned()),
            ("keepalives_retries", _) => ("keepalives_count", value),
            _ => (name, value),
        };
        let unsupported =
            || format!("its parameter `{}` is unknown or not supported", excerpt(name, 40));
        let name = supported(name, &value).ok_or_else(unsupported)?;
        self.0.insert(name, Parameter { value, source: None });
        Ok(())
    }

    /// Sets a parameter unless it is already set. Returns a notice if it is not supported.
    fn set_default(&mut self, name: &str, value: String, source: &str) -> Option<String> {
        let Some(name) = supported(name, &value) else {
            let name = excerpt(name, 40);
            return Some(format!("{source} is not in force for `{name}`, which is not supported"));
        };
        self.0.entry(name).or_insert(Parameter { value, source: Some(source.to_owned()) });
        None
    }

    /// Adds the parameters that the URL omits. Returns a notice for each unsupported setting.
    pub(super) fn add_environment(&mut self) -> Result<Vec<String>, String> {
        let mut notices = Vec::new();
        if let Some(name) = self.get("service").map(str::to_owned).or_else(|| variable("PGSERVICE"))
        {
            let source = format!("the service {:?}", excerpt(&name, 40));
            match service::find(&name) {
                Ok(settings) => {
                    for (name, value) in settings {
                        notices.extend(self.set_default(&name, value, &source));
                    }
                }
                Err(problem) if self.is_from_url("service") => {
                    return Err(format!("{source}: {problem}"));
                }
                Err(problem) => notices.push(format!("PGSERVICE is not in force: {problem}")),
            }
        }
        for (name, source, _) in KNOWN.into_iter().filter(|known| !known.1.is_empty()) {
            let Some(value) = variable(source) else { continue };
            notices.extend(match (name, &*value) {
                ("requiressl", "1") => self.set_default("sslmode", "require".to_owned(), source),
                _ => self.set_default(name, value, source),
            });
        }
        if let Some(path) = user_file(".postgresql/root.crl", "root.crl").filter(|it| it.exists()) {
            notices.push(format!(
                "{} is not in force: revocation lists are not supported",
                path.display()
            ));
        }
        Ok(notices)
    }

    /// Returns a URL with every host, its port and the database. The database is omitted if it
    /// defaults to the name of the operating system's user.
    pub(super) fn location(&self) -> String {
        let (hosts, ports) = (self.list("host"), self.list("port"));
        let server = |index: usize| {
            let host = hosts.get(index).copied().unwrap_or_default().replace('/', "%2F");
            let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
            let port = port.unwrap_or(&DEFAULT_PORT);
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        };
        let servers: Vec<String> = (0..hosts.len().max(ports.len()).max(1)).map(server).collect();
        let database = self.get("dbname").or(self.get("user")).unwrap_or_default();
        let addresses =
            self.get("hostaddr").map(|it| format!("?hostaddr={it}")).unwrap_or_default();
        format!("postgres://{}/{database}{addresses}", servers.join(","))
    }

    /// Returns the variables and services that affect the database's location.
    pub(super) fn locating_sources(&self) -> Vec<&str> {
        let database = if self.get("dbname").is_some() { "dbname" } else { "user" };
        let locating = ["host", "hostaddr", "port", database].into_iter();
        let mut sources: Vec<&str> =
            locating.filter_map(|name| self.0.get(name)?.source.as_deref()).collect();
        sources.dedup();
        sources
    }
}
