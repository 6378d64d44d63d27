//! libpq's password file, `~/.pgpass`, whose lines are `host:port:database:user:password`.

use std::path::PathBuf;

use super::options::Host;
use crate::ledger::address::{Parameters, user_file};

#[derive(Default)]
pub(super) struct PasswordFile {
    text: String,
    /// Why an existing file was not read.
    pub(super) problem: Option<String>,
}

/// Splits at each `:`. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

fn read_private(path: &std::path::Path) -> std::io::Result<String> {
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&path.metadata()?.permissions()) & 0o077 != 0 {
        return Err(std::io::Error::other("other users have access to it; run chmod 0600 on it"));
    }
    std::fs::read_to_string(path)
}

impl PasswordFile {
    /// Reads the file. This blocks.
    pub(super) fn read(parameters: &Parameters) -> Self {
        let path = parameters.get("passfile").map(PathBuf::from);
        let path = path.or_else(|| user_file(".pgpass", "pgpass.conf"));
        let Some(path) = path.filter(|path| path.exists()) else { return Self::default() };
        match read_private(&path) {
            Ok(text) => Self { text, problem: None },
            Err(cause) => Self {
                problem: Some(format!("{} was not read: {cause}", path.display())),
                ..Self::default()
            },
        }
    }

    /// Returns the password from the first matching line.
    pub(super) fn password(&self, host: &Host, database: &str, user: &str) -> Option<String> {
        let lines = self.text.trim_start_matches('\u{feff}').lines();
        lines.filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
            let [its_host, its_port, its_database, its_user, password, ..] = &fields[..] else {
                return None;
            };
            let matches = |field: &str, value: &str| field == "*" || field == value;
            let is_match = (matches(its_host, &host.name)
                || (host.is_socket() && its_host == "localhost"))
                && matches(its_port, &host.port.to_string())
                && matches(its_database, database)
                && matches(its_user, user);
            is_match.then(|| password.clone())
        })
    }
}
