//! Opening a connection.

use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, within};
use super::failure::DatabaseFailure;
use super::tls;
use crate::ledger::DatabaseUrl;
use crate::text::causes;

const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) statement: Duration,
}

pub(super) fn driver_config(url: &DatabaseUrl) -> Result<Config, String> {
    let mut config =
        Config::from_str(&url.expose_without(&tls::PARAMETERS)).map_err(|cause| causes(&cause))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err("the URL names no host".to_owned());
    }
    config.ssl_mode(tls::TlsMode::of(url)?.for_driver());
    Ok(config)
}

pub(super) async fn open(
    url: &DatabaseUrl,
    timeouts: Timeouts,
) -> Result<Connection, DatabaseFailure> {
    let mut config = driver_config(url).map_err(DatabaseFailure::mistake)?;
    if config.get_password().is_none()
        && let Ok(password) = std::env::var("PGPASSWORD")
    {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("cycles");
    }
    if url.parameter("keepalives_idle").is_none() {
        config.keepalives_idle(KEEP_ALIVE);
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_interval(KEEP_ALIVE);
    }
    let for_each_host = config.get_connect_timeout().copied().unwrap_or(timeouts.connect);
    config.connect_timeout(for_each_host);
    let hosts = u32::try_from(config.get_hosts().len().max(1)).unwrap_or(u32::MAX);
    let timeout = for_each_host.saturating_mul(hosts).max(timeouts.statement);

    let tls = tls::config(url).map_err(DatabaseFailure::mistake)?;

    within(timeout, async {
        if let Some(tls) = tls {
            let (client, io) = config.connect(MakeRustlsConnect::new(tls)).await?;
            return Ok(Connection::new(client, io, timeouts.statement));
        }
        let (client, io) = config.ssl_mode(SslMode::Disable).connect(NoTls).await?;
        Ok(Connection::new(client, io, timeouts.statement))
    })
    .await
}
