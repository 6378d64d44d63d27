//! Renders the three formats of a status. Rows are short and unaligned, so they suit any width.

use std::fmt;

use super::{BudgetRow, Known, OutageRow, SettingRow, Status};
use crate::text::printable;

const BAR: usize = 20;

impl BudgetRow {
    fn rows(&self, rows: &mut Vec<String>) {
        rows.push(format!("  {}", self.title));
        rows.extend(self.percent_left.map(|percent| {
            let filled = (usize::from(percent) * BAR).div_ceil(100);
            format!("    [{:.<BAR$}] {percent}% left", "#".repeat(filled))
        }));
        rows.extend(self.left.iter().map(|left| format!("    left: {left}")));
        rows.push(format!("    limit: {}", self.limit));
        rows.extend(self.more.0.iter().map(|(label, fact)| format!("    {label}: {fact}")));
    }
}

impl OutageRow {
    fn summary(&self) -> String {
        match &self.left {
            Some(left) => {
                format!("for {}s; calls run, with {left} left of outage_limit", self.seconds)
            }
            None => format!("for {}s; calls are refused", self.seconds),
        }
    }
}

impl SettingRow {
    fn row(&self) -> String {
        let Self { key, source, .. } = self;
        match (&self.value, self.not_in_force) {
            (None, _) => format!("  {key}: not set"),
            (Some(value), None) => format!("  {key}: {value} ({source})"),
            (Some(value), Some(_)) => format!("  {key}: {value} ({source}, not in force)"),
        }
    }
}

impl Status {
    fn rows(&self) -> Vec<String> {
        let mut rows =
            vec![format!("Authority: {}", self.authority), format!("Mode: {}", self.mode)];
        if let Some(outage) = &self.outage {
            rows.extend([format!("Outage: {}", outage.summary()), format!("  {}", outage.cause)]);
        }
        let heading = |rows: &mut Vec<String>, name: &str, is_empty: bool| {
            rows.extend([String::new(), format!("{name}:{}", if is_empty { " none" } else { "" })]);
        };
        match &self.budgets {
            Known::No(why) => rows.extend([String::new(), format!("Budgets: {why}")]),
            Known::Yes(budgets) => {
                heading(&mut rows, "Budgets", budgets.is_empty());
                for budget in budgets {
                    budget.rows(&mut rows);
                }
            }
        }
        if self.budgets_not_shown > 0 {
            rows.push(format!("  and {} more; filter by scope", self.budgets_not_shown));
        }
        heading(&mut rows, "Run ceilings", self.ceilings.is_empty());
        for ceiling in &self.ceilings {
            rows.push(format!("  {}", ceiling.key));
            rows.push(format!("    left: {}", ceiling.left));
            rows.push(format!("    limit: {}", ceiling.limit));
        }
        rows.push(String::new());
        rows.push(format!("Calls in flight: {}", self.calls_in_flight));
        rows.push(format!("Pending records: {}", self.pending_records));
        rows.push(format!("Set-aside records: {}", self.set_aside_records));
        if !self.notices.is_empty() {
            heading(&mut rows, "Notices", false);
            rows.extend(self.notices.iter().map(|notice| format!("  {notice}")));
        }
        heading(&mut rows, "Settings", false);
        rows.extend(self.settings.iter().map(SettingRow::row));
        rows.extend(
            self.prices.iter().flat_map(|prices| [String::new(), format!("Prices: {prices}")]),
        );
        rows
    }

    /// Returns one line for a log: the ledger or server, the most used budget, the run limits and
    /// what is unsettled.
    #[must_use]
    pub fn line(&self) -> String {
        let mut facts = vec![self.authority.clone(), self.mode.clone()];
        facts.extend(self.outage.as_ref().map(|outage| format!("outage {}", outage.summary())));
        match &self.budgets {
            Known::No(why) => facts.push(format!("budgets {why}")),
            Known::Yes(budgets) => facts.extend(budgets.first().map(|budget| match &budget.left {
                Some(left) => format!("{} left: {left} (limit {})", budget.title, budget.limit),
                None => format!("{} limit: {}", budget.title, budget.limit),
            })),
        }
        facts.extend(self.ceilings.iter().map(|c| format!("{} left: {}", c.key, c.left)));
        facts.push(format!("in flight: {}", self.calls_in_flight));
        facts.push(format!("pending: {}", self.pending_records));
        facts.push(format!("set aside: {}", self.set_aside_records));
        printable(&facts.join("; "))
    }

    /// Returns the status as JSON. An unknown count is a string that explains why it is unknown.
    #[must_use]
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<String> = self.rows().iter().map(|row| printable(row)).collect();
        f.write_str(&rows.join("\n"))
    }
}
