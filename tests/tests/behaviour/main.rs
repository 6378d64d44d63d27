//! Behaviour through the public API, in one binary so that it links once.

mod api;
mod chaos;
mod config;
mod drops;
mod evidence;
mod heartbeat;
mod http;
mod journal;
mod kit;
mod ledger;
mod ledger_file;
mod lifecycle;
mod money;
mod options;
mod outcomes;
mod peers;
mod process;
mod reports;
mod runs;
mod scenarios;
mod settlement;
mod shapes;
mod status;
mod streams;
