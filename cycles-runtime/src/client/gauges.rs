//! Refreshes the gauges between calls, since periods end and other processes spend.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::assemble::Backend;
use super::{Client, Core};
use crate::telemetry;

/// A recorder is often installed just after the client is built.
const FIRST_AFTER: Duration = Duration::from_secs(1);
const EVERY: Duration = Duration::from_secs(10);

impl Client {
    pub(super) fn start_gauge_refresh(&self) {
        self.0.core.engine.settler.executor.spawn(refresh(Arc::downgrade(&self.0.core)));
    }
}

async fn refresh(core: Weak<Core>) {
    tokio::time::sleep(FIRST_AFTER).await;
    while let Some(core) = core.upgrade().filter(|core| !core.engine.settler.is_closed()) {
        telemetry::describe();
        if let Backend::Ledger(embedded) = &core.backend {
            embedded.ledger.spawn_read(&core.engine.settler.executor, |reader| {
                for id in reader.plan.fixed_accounts() {
                    let tally = reader.account(id)?;
                    tally.budget.inspect(|budget| {
                        telemetry::budget(&budget.title(&tally.id.path), &tally.balance());
                    });
                }
                Ok(())
            });
        }
        drop(core);
        tokio::time::sleep(EVERY).await;
    }
}
