//! Hard spending limits for Rust: reserve an estimate, do the work, commit what it cost.
//!
//! ```
//! use cycles_runtime::{Amount, Budget, Client, Error, cycles};
//!
//! #[cycles(estimate = prompt.len() * 2, actual = |reply| reply.len(), unit = "tokens")]
//! async fn ask(prompt: &str) -> Result<String, Error> {
//!     Ok(prompt.to_uppercase())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Error> {
//!     let budget = Budget::new("tenant:acme", Amount::tokens(12));
//!     cycles_runtime::set_default_client(Client::builder().tenant("acme").budget(budget).build()?);
//!
//!     assert_eq!(ask("hello").await?, "HELLO");
//!     assert!(ask("again").await.unwrap_err().is_ceiling());
//!     Ok(())
//! }
//! ```
//!
//! [`#[cycles]`](macro@cycles) is the reference for the attribute. A [`Client`] keeps budgets in an
//! embedded ledger or on a Cycles server, and [`current`] returns the call that a body is running in.
//! New users should start with `docs/guide.md` in the repository.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `rustls` (default) | https, with aws-lc-rs unless the program has installed another provider |
//! | `rustls-no-provider` | https, with only the provider that the program has installed |
//! | `sqlite` | an embedded ledger in a file, which survives restarts and which processes can share |
//! | `postgres` | the same ledger in PostgreSQL, which machines can share |
//! | `evidence` | the `evidence` module, which verifies a server's signed evidence |
//! | `meter` | the `meter` module, which budgets each model request of an HTTP client |
//! | `proxy` | `Meter::proxy`: the meter behind a loopback URL, for any client that takes a base URL |
//! | `metrics` | counters and gauges on the `metrics` crate |
//! | `testing` | the `testing` module, a kit for testing guarded code |
//! | `cli` | the `cycles` command, with `sqlite`, `postgres` and `proxy` |
//!
//! If your program uses rustls with ring, the default feature gives rustls two providers, and your own
//! code panics with "Could not automatically determine the process-level `CryptoProvider`". Call
//! `rustls::crypto::ring::default_provider().install_default()` first in `main`. To leave aws-lc-rs out
//! of the build too, write `default-features = false, features = ["rustls-no-provider"]`.

#![warn(missing_docs)]
// On docs.rs, each item shows the feature that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

// A module imports only from those below it.
#[doc(hidden)]
#[path = "expansion/mod.rs"]
pub mod __private;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "evidence")]
pub mod evidence;
#[cfg(feature = "meter")]
pub mod meter;
#[cfg(feature = "testing")]
pub mod testing;

mod status;

mod client;

mod config;

mod call;
mod flush;

mod settlement;

mod in_flight;
mod journal;
mod lease;
mod receipts;
mod waiting;

mod ledger;
#[cfg(feature = "meter")]
mod pricing;

mod authority;
mod transport;

mod blocking;
mod executor;
mod money;
mod number;
mod occurrence;
mod price_entry;
#[cfg_attr(not(feature = "metrics"), path = "telemetry/off.rs")]
mod telemetry;

mod error;

pub mod protocol;

mod random;
mod schedule;
mod sync;
mod text;
mod time;
#[cfg(any(feature = "rustls-no-provider", feature = "postgres"))]
mod tls;
#[cfg(feature = "meter")]
mod wildcard;

#[doc = include_str!("attribute.md")]
pub use cycles_macros::cycles;

pub use crate::call::context::{
    Context, Scoped, current, inherit, inherit_stream, with_traceparent,
};
pub use crate::call::{
    AmountValue, Call, Charge, Guard, Mode, OnOutage, ReserveBuilder, RunLeft, RunLimits, Settling,
    SubjectValue, receipt, receipt_stream,
};
pub use crate::client::{
    Api, BudgetAccount, Client, ClientBuilder, FeedAccount, FeedCharge, FeedEntry, FeedKind,
    FeedPage, FeedQuery, Report, ReportRow, SpendQuery, Standing, run_left, set_default_client,
};
pub use crate::error::{Error, ErrorKind};
pub use crate::flush::FlushReport;
pub use crate::ledger::{Budget, ChangeKind, Keys, OnExpiry, Overage, Period};
pub use crate::money::{Price, Usd};
pub use crate::occurrence::Occurrence;
pub use crate::protocol::id::id;
pub use crate::protocol::{Amount, Caps, Decision, Metrics, OveragePolicy, Subject, Unit};
pub use crate::receipts::ReceiptLine;
pub use crate::settlement::Settle;
pub use crate::status::Status;
