//! Every setting: its key, its variable, its default and its bounds.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::value::{Value, Written};
use crate::authority::http::{ApiKey, BaseUrl};
use crate::call::{Mode, OnOutage, RunLimits};
use crate::ledger::{Address, DatabaseUrl, OnExpiry, Overage, SchemaName};
use crate::money::Usd;
use crate::protocol::{Amount, Level, Subject, limits};
use crate::settlement::RetryPolicy;
use crate::waiting::MAX_WAIT;

/// The layer that a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Default,
    File { path: Arc<Path>, line: usize },
    Variable(&'static str),
    Builder,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Builder => f.write_str("builder"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Setting<T> {
    pub(crate) key: &'static str,
    variable: &'static str,
    pub(crate) value: T,
    pub(crate) source: Source,
    /// A warning about how the effective value was spelled.
    remark: Option<String>,
    check: fn(&str, &T) -> Result<(), String>,
}

impl<T> Setting<T> {
    pub(crate) fn set(&mut self, value: T) {
        (self.value, self.source, self.remark) = (value, Source::Builder, None);
    }
}

/// A setting of any type.
pub(crate) trait AnySetting {
    fn key(&self) -> &'static str;
    fn variable(&self) -> &'static str;
    fn source(&self) -> &Source;
    fn show(&self) -> Option<String>;
    fn remark(&self) -> Option<&str>;
    fn check(&self) -> Result<(), String>;
    /// Changes nothing if the text is wrong.
    fn read(&mut self, text: &str, source: Source) -> Result<(), String>;
}

impl<T: Value> AnySetting for Setting<T> {
    fn key(&self) -> &'static str {
        self.key
    }

    fn variable(&self) -> &'static str {
        self.variable
    }

    fn source(&self) -> &Source {
        &self.source
    }

    fn show(&self) -> Option<String> {
        self.value.show()
    }

    fn remark(&self) -> Option<&str> {
        self.remark.as_deref()
    }

    fn check(&self) -> Result<(), String> {
        (self.check)(self.key, &self.value)
    }

    fn read(&mut self, text: &str, source: Source) -> Result<(), String> {
        let dir = match &source {
            Source::File { path, .. } => path.parent(),
            _ => None,
        };
        let written = Written {
            text: text.trim(),
            dir: dir.unwrap_or(Path::new("")),
            is_in_file: dir.is_some(),
        };
        let value = T::read(written)?;
        (self.check)(self.key, &value)?;
        (self.value, self.remark) = (value, T::remark(written));
        self.source = source;
        Ok(())
    }
}

#[expect(clippy::unnecessary_wraps, reason = "it has the signature of every check")]
fn any<T>(_: &str, _: &T) -> Result<(), String> {
    Ok(())
}

#[expect(clippy::ref_option, reason = "it has the signature of every check")]
fn subject(key: &str, value: &Option<String>) -> Result<(), String> {
    let checked = value.as_ref().map_or(Ok(()), |value| limits::subject_value(key, value));
    checked.map_err(|invalid| invalid.as_ref().to_owned())
}

#[expect(clippy::ref_option, reason = "it has the signature of every check")]
fn amount(key: &str, value: &Option<Amount>) -> Result<(), String> {
    value.map_or(Ok(()), |amount| amount.check(key)).map_err(|invalid| invalid.as_ref().to_owned())
}

fn wait(_: &str, duration: &Duration) -> Result<(), String> {
    let range = Duration::from_millis(1)..=Duration::from_secs(86_400);
    if range.contains(duration) { Ok(()) } else { Err("it must be from 1ms to 24h".to_owned()) }
}

#[expect(clippy::ref_option, reason = "it has the signature of every check")]
fn queue_wait(_: &str, wait: &Option<Duration>) -> Result<(), String> {
    if wait.is_none_or(|wait| wait <= MAX_WAIT) {
        Ok(())
    } else {
        Err("it must be from 0s to 24h".to_owned())
    }
}

/// Rejects short durations, since a unitless number is read as milliseconds, which is never meant
/// here.
fn history(_: &str, duration: &Duration) -> Result<(), String> {
    if *duration >= secs(3_600) {
        Ok(())
    } else {
        Err("it must be an hour or more, as in \"90d\"".to_owned())
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "it has the signature of every check")]
fn growth(_: &str, factor: &f64) -> Result<(), String> {
    if factor.is_finite() && *factor >= 1.0 {
        Ok(())
    } else {
        Err("it must be 1 or more".to_owned())
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "it has the signature of every check")]
fn requests(_: &str, max: &u64) -> Result<(), String> {
    if (1..=10_000).contains(max) { Ok(()) } else { Err("it must be from 1 to 10,000".to_owned()) }
}

macro_rules! settings {
    ($($field:ident: $type:ty = $default:expr, $key:literal, $variable:literal, $check:expr;)*) => {
        #[derive(Clone, Debug)]
        pub(crate) struct Settings {
            $(pub(crate) $field: Setting<$type>,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {$($field: Setting {
                    key: $key,
                    variable: $variable,
                    value: $default,
                    source: Source::Default,
                    remark: None,
                    check: $check,
                },)*}
            }
        }

        impl Settings {
            pub(crate) fn all(&self) -> Vec<&dyn AnySetting> {
                vec![$(&self.$field,)*]
            }

            pub(super) fn all_mut(&mut self) -> Vec<&mut dyn AnySetting> {
                vec![$(&mut self.$field,)*]
            }
        }
    };
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

settings! {
    tenant: Option<String> = None, "tenant", "CYCLES_TENANT", subject;
    workspace: Option<String> = None, "workspace", "CYCLES_WORKSPACE", subject;
    app: Option<String> = None, "app", "CYCLES_APP", subject;
    workflow: Option<String> = None, "workflow", "CYCLES_WORKFLOW", subject;
    agent: Option<String> = None, "agent", "CYCLES_AGENT", subject;
    toolset: Option<String> = None, "toolset", "CYCLES_TOOLSET", subject;
    mode: Mode = Mode::Enforce, "mode", "CYCLES_MODE", any;
    wait: Option<Duration> = None, "wait", "CYCLES_WAIT", queue_wait;
    on_outage: OnOutage = OnOutage::Refuse, "on_outage", "CYCLES_ON_OUTAGE", any;
    outage_limit: Option<Amount> = None, "outage_limit", "CYCLES_OUTAGE_LIMIT", amount;
    base_url: Option<BaseUrl> = None, "server.base_url", "CYCLES_BASE_URL", any;
    api_key: Option<ApiKey> = None, "server.api_key", "CYCLES_API_KEY", any;
    connect_timeout: Duration = secs(2), "server.connect_timeout", "CYCLES_CONNECT_TIMEOUT", wait;
    read_timeout: Duration = secs(5), "server.read_timeout", "CYCLES_READ_TIMEOUT", wait;
    max_requests: u64 = 128, "server.max_requests", "CYCLES_MAX_REQUESTS", requests;
    retry_enabled: bool = true, "retry.enabled", "CYCLES_RETRY_ENABLED", any;
    max_attempts: u64 = 5, "retry.max_attempts", "CYCLES_RETRY_MAX_ATTEMPTS", any;
    initial_delay: Duration = Duration::from_millis(500), "retry.initial_delay", "CYCLES_RETRY_INITIAL_DELAY", wait;
    multiplier: f64 = 2.0, "retry.multiplier", "CYCLES_RETRY_MULTIPLIER", growth;
    max_delay: Duration = secs(30), "retry.max_delay", "CYCLES_RETRY_MAX_DELAY", wait;
    flush_timeout: Duration = secs(10), "retry.flush_timeout", "CYCLES_RETRY_FLUSH_TIMEOUT", any;
    journal_enabled: bool = true, "journal.enabled", "CYCLES_JOURNAL_ENABLED", any;
    journal_dir: Option<PathBuf> = default_journal_dir(), "journal.dir", "CYCLES_JOURNAL_DIR", any;
    journal_sync: bool = true, "journal.sync", "CYCLES_JOURNAL_SYNC", any;
    ledger_path: Option<PathBuf> = None, "ledger.path", "CYCLES_LEDGER_PATH", any;
    ledger_url: Option<DatabaseUrl> = None, "ledger.url", "CYCLES_LEDGER_URL", any;
    ledger_schema: SchemaName = SchemaName::default(), "ledger.schema", "CYCLES_LEDGER_SCHEMA", any;
    overage: Overage = Overage::ChargeInFull, "ledger.overage", "CYCLES_LEDGER_OVERAGE", any;
    on_expiry: OnExpiry = OnExpiry::Release, "ledger.on_expiry", "CYCLES_LEDGER_ON_EXPIRY", any;
    keep_history: Duration = secs(90 * 86_400), "ledger.keep_history", "CYCLES_LEDGER_KEEP_HISTORY", history;
    price_data: Option<PathBuf> = None, "meter.price_data", "CYCLES_METER_PRICE_DATA", any;
    max_steps: Option<u64> = None, "run.max_steps", "CYCLES_RUN_MAX_STEPS", any;
    max_tokens: Option<u64> = None, "run.max_tokens", "CYCLES_RUN_MAX_TOKENS", any;
    max_cost: Option<Usd> = None, "run.max_cost", "CYCLES_RUN_MAX_COST", any;
    max_duration: Option<Duration> = None, "run.max_duration", "CYCLES_RUN_MAX_DURATION", any;
}

/// Where the embedded ledger is kept.
#[derive(Debug)]
pub(crate) enum Storage<'a> {
    Memory,
    File(&'a Path),
    Database(Address),
}

impl Storage<'_> {
    pub(crate) fn outlives_process(&self) -> bool {
        !matches!(self, Self::Memory)
    }
}

fn default_journal_dir() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".runcycles").join("commit-journal"))
}

impl Settings {
    pub(crate) fn level(&mut self, level: Level) -> &mut Setting<Option<String>> {
        match level {
            Level::Tenant => &mut self.tenant,
            Level::Workspace => &mut self.workspace,
            Level::App => &mut self.app,
            Level::Workflow => &mut self.workflow,
            Level::Agent => &mut self.agent,
            Level::Toolset => &mut self.toolset,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        let values =
            [&self.tenant, &self.workspace, &self.app, &self.workflow, &self.agent, &self.toolset];
        let [tenant, workspace, app, workflow, agent, toolset] =
            values.map(|level| level.value.clone());
        Subject { tenant, workspace, app, workflow, agent, toolset, ..Subject::new() }
    }

    /// The URL overrides the path, so that setting one variable moves a program to a database.
    pub(crate) fn storage(&self) -> Storage<'_> {
        match (&self.ledger_url.value, &self.ledger_path.value) {
            (Some(url), _) => Storage::Database(Address {
                url: url.clone(),
                schema: self.ledger_schema.value.clone(),
            }),
            (None, Some(path)) => Storage::File(path),
            (None, None) => Storage::Memory,
        }
    }

    pub(crate) fn outage_allowance(&self) -> Option<Amount> {
        self.outage_limit.value.filter(|_| self.on_outage.value == OnOutage::Allow)
    }

    pub(crate) fn request_limit(&self) -> usize {
        usize::try_from(self.max_requests.value).unwrap_or(usize::MAX)
    }

    pub(crate) fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy {
            enabled: self.retry_enabled.value,
            max_attempts: self.max_attempts.value,
            initial_delay: self.initial_delay.value,
            multiplier: self.multiplier.value,
            max_delay: self.max_delay.value,
        }
    }

    pub(crate) fn run_limits(&self) -> RunLimits {
        RunLimits {
            steps: self.max_steps.value,
            tokens: self.max_tokens.value,
            cost: self.max_cost.value,
            duration: self.max_duration.value,
        }
    }
}
