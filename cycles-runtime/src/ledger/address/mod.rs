//! Where a ledger in PostgreSQL is: its URL and its schema.

use std::fmt;

use percent_encoding::percent_decode_str;

/// The parameters that say which database is meant. No other is ever shown.
const LOCATING: [&str; 4] = ["host", "hostaddr", "port", "dbname"];

/// It shows only the host and the database, also in `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct DatabaseUrl {
    /// `user` or `user:password`, percent-encoded.
    login: Option<String>,
    /// `host:port/database`.
    place: String,
    /// Each name, decoded, with its value as it was written.
    parameters: Vec<(String, String)>,
}

impl DatabaseUrl {
    /// The problem never quotes the URL.
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"]
            .into_iter()
            .find_map(|scheme| text.trim().strip_prefix(scheme));
        let rest = rest.ok_or("write a whole URL, as in postgres://user@host/database")?;
        let (login, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        if login.is_some_and(|login| login.contains('?')) {
            return Err(
                "write a `?` in a password as %3F, and an `@` in a parameter as %40".to_owned()
            );
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let parameter = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            Some((percent_decode_str(name).decode_utf8_lossy().into_owned(), value.to_owned()))
        };
        let parameters: Option<_> =
            query.split('&').filter(|pair| !pair.is_empty()).map(parameter).collect();
        let url = Self {
            login: login.map(|login| login.replace('@', "%40")),
            place: place.to_owned(),
            parameters: parameters
                .ok_or("write each parameter as name=value, and a `&` in one as %26")?,
        };
        #[cfg(feature = "postgres")]
        super::store::postgres::check(&url)?;
        Ok(url)
    }

    pub(crate) fn has_password(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.contains(':'))
            || self.parameter("password").is_some()
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        let (_, value) = self.parameters.iter().rfind(|parameter| parameter.0 == name)?;
        Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
    }

    /// The whole URL, password and all, but for these parameters.
    #[cfg(feature = "postgres")]
    pub(super) fn expose_without(&self, names: &[&str]) -> String {
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        format!("postgres://{login}{}{}", self.place, self.query(|name| !names.contains(&name)))
    }

    fn query(&self, keeps: impl Fn(&str) -> bool) -> String {
        let kept = self.parameters.iter().filter(|(name, _)| keeps(name));
        let pairs: Vec<String> = kept.map(|(name, value)| format!("{name}={value}")).collect();
        if pairs.is_empty() { String::new() } else { format!("?{}", pairs.join("&")) }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}{}", self.place, self.query(|name| LOCATING.contains(&name)))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name that means the same in SQL with quotes and without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SchemaName(String);

impl SchemaName {
    pub(crate) fn new(name: &str) -> Result<Self, &'static str> {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !(1..=63).contains(&name.len()) || name.starts_with("pg_") {
            return Err("write 1 to 63 of a-z, 0-9 and _, not starting with pg_");
        }
        Ok(Self(name.to_owned()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for SchemaName {
    fn default() -> Self {
        Self("cycles".to_owned())
    }
}

/// As SQL.
impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

/// One ledger's database and schema.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) url: DatabaseUrl,
    pub(crate) schema: SchemaName,
}

/// A journal's folder is named after this text, so it must not change.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (schema {})", self.url, self.schema.as_str())
    }
}
