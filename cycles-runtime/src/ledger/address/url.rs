//! Parses a database URL as libpq does.

use std::fmt;

use percent_encoding::percent_decode_str;

use super::parameters::Parameters;

/// The parameters that identify the database. No other parameter is ever displayed.
const LOCATING: [&str; 4] = ["host", "hostaddr", "port", "dbname"];

/// A parsed database URL. `Display` and `Debug` both show only the host and the database.
#[derive(Clone)]
pub(crate) struct DatabaseUrl {
    /// The URL's parameters, together with those from the environment.
    pub(in crate::ledger) parameters: Parameters,
    /// The database's location, as written in the URL.
    written: String,
    /// The database's location, if the environment affects it.
    completed: Option<String>,
    /// Whether the URL would point to a different database without the environment.
    is_redirected: bool,
    notices: Vec<String>,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Splits `host:port` or `[::1]:port`.
fn host_and_port(text: &str) -> (String, String) {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    (decode(host), decode(port))
}

/// Parses the part of a URL before its `?`. `place` is `host:port,host:port/database`.
fn leading_parameters(login: &str, place: &str) -> Vec<(&'static str, String)> {
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, database) = place.split_once('/').unwrap_or((place, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let mut parameters = vec![
        ("user", decode(user)),
        ("password", decode(password)),
        ("host", hosts.join(",")),
        ("port", ports.join(",")),
        ("dbname", decode(database)),
    ];
    parameters.retain(|(_, value)| !value.is_empty());
    parameters
}

impl DatabaseUrl {
    /// Parses a URL. Errors never quote it.
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"]
            .into_iter()
            .find_map(|scheme| text.trim().strip_prefix(scheme));
        let rest = rest.ok_or("write a complete URL, as in postgres://user@host/database")?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if login.contains('?') {
            return Err(
                "write a `?` in a password as %3F, and an `@` in a parameter as %40".to_owned()
            );
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut parameters = Parameters::default();
        for (name, value) in leading_parameters(login, place) {
            parameters.set_from_url(name, value)?;
        }
        let (mut written, mut separator) = (format!("postgres://{place}"), '?');
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .ok_or("write each parameter as name=value, and a `&` in one as %26")?;
            let name = decode(name);
            parameters.set_from_url(&name, decode(value))?;
            if LOCATING.contains(&&*name) {
                written = format!("{written}{separator}{name}={value}");
                separator = '&';
            }
        }
        Self::completed_from_environment(parameters, written)
    }

    fn completed_from_environment(
        mut parameters: Parameters,
        written: String,
    ) -> Result<Self, String> {
        let (had_host, own_location) = (parameters.has_host(), parameters.location());
        let mut notices = parameters.add_environment()?;
        let completed = Some(parameters.location()).filter(|location| *location != own_location);
        if let Some(location) = completed.as_ref().filter(|_| had_host) {
            notices.push(format!(
                "because of {}, the ledger is at {location} and not at {own_location}; write the address \
                 that you mean in the URL",
                parameters.locating_sources().join(" and ")
            ));
        }
        #[cfg(feature = "postgres")]
        crate::ledger::store::postgres::check(&parameters)?;
        let is_redirected = had_host && completed.is_some();
        Ok(Self { parameters, written, completed, is_redirected, notices })
    }

    pub(crate) fn has_password(&self) -> bool {
        self.parameters.is_from_url("password")
    }

    pub(crate) fn has_connect_timeout(&self) -> bool {
        self.parameters.get("connect_timeout").is_some()
    }

    /// Returns the notices about the environment to log at startup.
    pub(crate) fn notices(&self) -> &[String] {
        &self.notices
    }

    pub(super) fn former_name(&self) -> Option<&str> {
        self.is_redirected.then_some(&self.written)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.completed.as_ref().unwrap_or(&self.written))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
