//! libpq's service files, which give a name to a set of connection parameters.

use std::path::PathBuf;

use super::parameters::user_file;

/// Returns the service files, in search order.
fn files() -> Vec<PathBuf> {
    let own = std::env::var_os("PGSERVICEFILE").map(PathBuf::from);
    let own = own.or_else(|| user_file(".pg_service.conf", ".pg_service.conf"));
    // libpq's default directory is compiled in. These are Debian's and Red Hat's.
    let shared = std::env::var_os("PGSYSCONFDIR").map_or_else(
        || vec![PathBuf::from("/etc/postgresql-common"), PathBuf::from("/etc")],
        |dir| vec![dir.into()],
    );
    own.into_iter().chain(shared.iter().map(|dir| dir.join("pg_service.conf"))).collect()
}

/// Returns the settings of the service `name`. Errors never quote a line, since it may contain a
/// password.
pub(super) fn find(name: &str) -> Result<Vec<(String, String)>, String> {
    let heading = format!("[{name}]");
    for path in files().into_iter().filter(|path| path.exists()) {
        let text = std::fs::read_to_string(&path)
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        if !lines.any(|line| line == heading) {
            continue;
        }
        let setting = |line: &str| match line.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => Err(format!("one of its lines in {} is not name=value", path.display())),
        };
        let own_lines = lines.take_while(|line| !line.starts_with('['));
        return own_lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(setting)
            .collect();
    }
    Err("no service file defines it".to_owned())
}
