//! Gathers the data for a status, without changing anything.

use super::{CeilingRow, Known, ONLY_THE_PROGRAM, OutageRow, SettingRow, Status, budgets};
use crate::client::assemble::Purpose;
use crate::client::{Client, Core};
use crate::config::AnySetting;
use crate::flush;

impl Client {
    /// Returns the client's current state: the ledger or server in use, what is left of each budget
    /// and run limit, what is unsettled, and each setting with its source. This changes nothing and
    /// reveals no secrets.
    ///
    /// If there are many budgets, only the 20 most used are shown.
    pub async fn status(&self) -> Status {
        self.status_of("").await
    }

    /// Like [`status`](Self::status), but includes only the budgets whose scope has every segment
    /// of `scope`, such as `agent:ada`, `budget:free` or `dimensions.user:ada@example.com`. An
    /// account that `scope` names exactly is shown even if it has not spent anything yet.
    pub async fn status_of(&self, scope: &str) -> Status {
        let Core { engine, config, purpose, .. } = &*self.0.core;
        let (budgets, budgets_not_shown) = match engine.settler.outage_refusal() {
            Some(_) => (Known::not("the authority is down"), 0),
            None => budgets::rows(self, scope).await,
        };
        let outage = engine.settler.outage().map(|outage| OutageRow {
            seconds: (engine.settler.executor.now() - outage.since).as_secs(),
            cause: outage.error.to_string(),
            left: engine.allowance.as_ref().map(|it| it.left(outage.limit_of).to_string()),
        });
        let backlog = flush::backlog(&engine.settler, u64::MAX).await;
        let report = flush::report(&engine.settler, engine.settler.tracker.mark(), backlog);

        let outside = *purpose != Purpose::Serve;
        let has_journal = self.0.route.journal().is_some();
        let counted = |count| report.journal_error.as_ref().map_or(Known::Yes(count), Known::not);
        let gauges = engine.lifelong_run.iter().flat_map(|run| run.gauges());
        let ceilings = gauges.map(|gauge| CeilingRow {
            key: gauge.measure.key(),
            limit: gauge.measure.show(gauge.limit),
            left: inside(outside, gauge.measure.show(gauge.left())),
            numbers: [("limit", gauge.limit.into())]
                .into_iter()
                .chain((!outside).then(|| ("left", gauge.left().into())))
                .collect(),
        });
        Status {
            authority: self.0.core.authority_name(),
            mode: config.settings.mode.show().unwrap_or_default(),
            outage,
            budgets,
            budgets_not_shown,
            ceilings: ceilings.collect(),
            calls_in_flight: inside(outside, report.calls_in_flight),
            pending_records: if has_journal {
                counted(report.pending)
            } else {
                inside(outside, report.pending)
            },
            set_aside_records: counted(report.set_aside),
            #[cfg(feature = "meter")]
            prices: Some(self.prices().book.describe(std::time::SystemTime::now())),
            #[cfg(not(feature = "meter"))]
            prices: None,
            notices: self.startup_notices(),
            settings: config.settings.all().into_iter().map(|s| self.setting_row(s)).collect(),
        }
    }

    fn setting_row(&self, setting: &dyn AnySetting) -> SettingRow {
        let key = setting.key();
        let own = self.0.defaults.levels().find(|(level, _)| level.name() == key);
        let (value, source) = match own.map(|(_, value)| value.to_owned()) {
            own @ Some(_) if own != setting.show() => (own, "derived client".to_owned()),
            _ => (setting.show(), setting.source().to_string()),
        };
        let not_in_force = value.as_ref().and(self.0.core.config.why_ignored(key));
        SettingRow { key, variable: setting.variable(), value, source, not_in_force }
    }
}

/// Wraps a value that exists only in the memory of the program making the calls, and so is unknown
/// from `outside`.
fn inside<T>(outside: bool, fact: T) -> Known<T> {
    if outside { Known::not(ONLY_THE_PROGRAM) } else { Known::Yes(fact) }
}
