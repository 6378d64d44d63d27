//! Behaviour through the public API, in one binary so that it links once.

mod accounts;
mod advice;
mod api;
mod blocking;
mod budgets;
mod budgets_config;
mod chaos;
mod config;
mod connections;
#[path = "../../../cycles-macros/src/valid/dollars.rs"]
mod dollars;
mod drops;
mod evidence;
mod growth;
mod heartbeat;
mod history;
mod http;
mod journal;
mod kit;
mod labels;
mod ledger;
mod ledger_file;
mod ledger_formats;
mod ledger_model;
mod ledger_rules;
mod ledger_safety;
mod lifecycle;
#[path = "../../../cycles-macros/src/limits.rs"]
mod limits;
mod meter;
mod metrics;
mod money;
mod neighbours;
mod old_spend;
mod options;
mod outages;
mod outcomes;
mod peers;
#[cfg(unix)]
mod postgres;
mod process;
mod refusals;
mod reports;
mod runs;
mod scenarios;
mod settlement;
mod shadow;
mod shapes;
mod status;
mod streams;
mod tenants;
mod types;
mod waiting;
