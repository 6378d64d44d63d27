//! Compiles every Rust snippet of the manual.

#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/architecture.md")]
#[doc = include_str!("../../docs/billing.md")]
#[doc = include_str!("../../docs/budgets.md")]
#[doc = include_str!("../../docs/command.md")]
#[doc = include_str!("../../docs/configuration.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/ledger.md")]
#[doc = include_str!("../../docs/meter.md")]
#[doc = include_str!("../../docs/performance.md")]
#[doc = include_str!("../../docs/postgres.md")]
#[doc = include_str!("../../docs/prices.md")]
#[doc = include_str!("../../docs/proxy.md")]
#[doc = include_str!("../../docs/recovery.md")]
#[doc = include_str!("../../docs/reports.md")]
#[doc = include_str!("../../docs/server.md")]
#[doc = include_str!("../../docs/testing.md")]
struct Manual;
