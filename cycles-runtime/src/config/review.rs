//! Validates the settings as a whole: finds what is missing, and what has no effect.

use super::outer_run::COUNTED_TWICE;
use super::{AnySetting, Config, Source, refuse};
use crate::authority::http::BaseUrl;
use crate::call::{Mode, OnOutage};
use crate::error::Error;
use crate::ledger::{Planned, definition, has_segments};
use crate::protocol::Level;

const NO_METER: &str = "this program was built without the `meter` feature";

impl Config {
    pub(crate) fn has_server(&self) -> bool {
        self.settings.base_url.value.is_some()
    }

    /// Whether the authority is across a network.
    fn is_remote(&self) -> bool {
        self.has_server() || self.settings.ledger_url.value.is_some()
    }

    pub(crate) fn journal_dir(&self) -> Option<&std::path::Path> {
        let wanted = self.is_remote() && self.settings.journal_enabled.value;
        self.settings.journal_dir.value.as_deref().filter(|_| wanted)
    }

    /// Fails with a list of all problems, if there are any.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let (settings, mut problems) = (&self.settings, self.problems.clone());
        let mut add = |setting: &dyn AnySetting, problem: &str| {
            problems.push(format!("{}: {}: {problem}", setting.source(), setting.key()));
        };
        for setting in settings.all() {
            if let Err(problem) = setting.check() {
                add(setting, &problem);
            }
        }
        if self.has_server() && settings.api_key.value.is_none() {
            add(&settings.base_url, "a server needs a key; set CYCLES_API_KEY or call `api_key`");
        }
        if self.is_remote()
            && !self.is_scripted
            && settings.journal_enabled.value
            && self.journal_dir().is_none()
        {
            add(&settings.journal_dir, "there is no home directory; set CYCLES_JOURNAL_DIR");
        }
        if settings.on_outage.value == OnOutage::Allow && settings.outage_limit.value.is_none() {
            let problem = "say how much calls may spend in an outage, as in outage_limit = \"$5\"";
            add(&settings.on_outage, problem);
        }
        refuse(&problems)
    }

    /// Why the setting `key` has no effect, given the others.
    pub(crate) fn why_ignored(&self, key: &str) -> Option<&'static str> {
        let settings = &self.settings;
        let (is_stored, url) =
            (settings.storage().outlives_process(), settings.ledger_url.value.as_ref());
        let (section, name) = key.split_once('.').unwrap_or(("", key));
        match (section, name) {
            ("server", "base_url") | ("retry", "enabled" | "flush_timeout") => None,
            ("", "wait") if settings.mode.value == Mode::Shadow => {
                Some("mode is \"shadow\", so no call is held up")
            }
            ("", "outage_limit") if settings.on_outage.value == OnOutage::Refuse => {
                Some("on_outage is \"refuse\"")
            }
            ("", "on_outage" | "outage_limit")
                if !(self.has_server() || is_stored || self.is_scripted) =>
            {
                Some("a ledger in memory has no outages")
            }
            ("meter", _) => (!cfg!(feature = "meter")).then_some(NO_METER),
            ("server", "read_timeout") if is_stored => None,
            ("server", "connect_timeout") if !self.has_server() && url.is_some() => url?
                .has_connect_timeout()
                .then_some("ledger.url has a connect_timeout, or PGCONNECT_TIMEOUT is set"),
            ("server", _) if !self.has_server() => Some("no server is configured"),
            ("journal", _) if !self.has_server() && (!is_stored || self.is_scripted) => {
                Some("no server is configured, and no ledger's file or database")
            }
            ("ledger", _) if self.has_server() => Some("the server keeps the budgets"),
            ("ledger" | "journal", _) if !self.has_server() && self.budgets.is_empty() => {
                Some("no budget is configured")
            }
            ("ledger", "path") if url.is_some() => {
                Some("ledger.url is set; `cycles migrate` copies the file there")
            }
            ("ledger", "schema") if url.is_none() => Some("ledger.url is not set"),
            ("journal", "dir" | "sync") if !settings.journal_enabled.value => {
                Some("the journal is off")
            }
            ("retry", _) if !settings.retry_enabled.value => Some("retries are off"),
            ("retry", "initial_delay")
                if settings.initial_delay.value > settings.max_delay.value =>
            {
                Some("retry.max_delay is shorter")
            }
            ("server", "connect_timeout") if self.http_client.is_some() => {
                Some("the client given to `http_client` makes the connections")
            }
            ("server", "connect_timeout")
                if settings.connect_timeout.value > settings.read_timeout.value =>
            {
                Some("server.read_timeout is shorter, and includes connecting")
            }
            _ => None,
        }
    }

    /// Explains why `budget` or its caps can never match a call. A call cannot unset a default
    /// level, so every call's scope includes all the default levels.
    fn why_unmatched(&self, budget: &Planned) -> Option<String> {
        if !budget.is_scope_path() {
            return None;
        }
        let is_named =
            |level: &Level| has_segments(&budget.scope, &[format!("{}:*", level.name())]);
        let narrowest = Level::ALL.into_iter().rfind(is_named)?;
        let defaults = self.settings.subject();
        let skipped = defaults.levels().map(|(level, _)| level).find(|level| !is_named(level))?;
        let what = match skipped {
            _ if skipped < narrowest => "is not in force",
            _ if budget.caps.is_some() => "has caps that are not in force",
            _ => return None,
        };
        let level = skipped.name();
        Some(format!("{what}: every call sets `{level}`, so add {level}:* to its scope"))
    }

    /// Returns the warnings to log at startup, each once.
    pub(crate) fn notices(&self) -> Vec<String> {
        let mut notices = self.notices.clone();
        for setting in self.settings.all().iter().filter(|s| *s.source() != Source::Default) {
            let (key, source) = (setting.key(), setting.source());
            notices.extend(setting.remark().map(|remark| format!("{key} ({source}): {remark}")));
            let ignored = self.why_ignored(key);
            notices.extend(ignored.map(|why| format!("{key} ({source}) is not in force: {why}")));
        }
        if self.settings.outage_allowance().is_some()
            && (self.has_server() || self.settings.storage().outlives_process())
            && !self.settings.journal_enabled.value
        {
            let risk = "the journal is off, so spend during an outage is lost if the process exits";
            notices.push(format!("on_outage ({}): {risk}", self.settings.on_outage.source));
        }
        if self.is_counted_by_outer_run() {
            notices.push(COUNTED_TWICE.to_owned());
        }
        let base_url = &self.settings.base_url;
        if let Some(mistake) = base_url.value.as_ref().and_then(BaseUrl::mistake) {
            notices.push(format!("{} ({}): {mistake}", base_url.key, base_url.source));
        }
        let url = self.settings.ledger_url.value.as_ref().filter(|_| !self.has_server());
        notices.extend(url.into_iter().flat_map(|url| url.notices().to_vec()));
        match url {
            _ if self.ledger_password.is_none() => {}
            None => notices.push(
                "`ledger_password` is not in force: the ledger is not in a database".to_owned(),
            ),
            Some(url) if url.has_password() => {
                notices.push(
                    "the password in ledger.url is not in force: `ledger_password` replaces it"
                        .to_owned(),
                );
            }
            Some(_) => {}
        }
        if self.http_client.is_some() && !self.has_server() {
            notices.push("`http_client` is not in force: no server is configured".to_owned());
        }
        for (model, (_, source)) in self.prices.iter().filter(|_| !cfg!(feature = "meter")) {
            notices.push(format!("the price of {model} ({source}) is not in force: {NO_METER}"));
        }
        for (budget, source) in self.budgets.values() {
            let name =
                format!("the budget of {} for {} ({source})", budget.limit, definition(budget));
            if budget.timezone.is_some() && budget.period.is_none() {
                notices
                    .push(format!("{name} has a timezone that is not in force: it has no period"));
            }
            if self.has_server() {
                notices.push(format!("{name} is not in force: the server keeps the budgets"));
            } else if let Some(why) = self.why_unmatched(budget) {
                notices.push(format!("{name} {why}"));
            } else if budget.period.is_some() && !self.settings.storage().outlives_process() {
                notices
                    .push(format!("{name} restarts with the process; set ledger.path to keep it"));
            }
        }
        notices
    }
}
