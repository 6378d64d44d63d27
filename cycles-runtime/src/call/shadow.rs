//! Records a shadow call, which runs whatever the decision and is counted separately from real
//! spend.

use std::sync::Arc;

use tokio::time::Instant;

use super::Call;
use crate::authority::{Attempt, ShadowSpend};
use crate::executor::Started;
use crate::in_flight::Phase;
use crate::occurrence::Occurrence;
use crate::protocol::{Metadata, Metrics};
use crate::settlement::Delivery;
use crate::time::millis;

/// What enforcing would have done with a shadow call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prediction {
    /// When the authority allowed the call, if it did. A run limit may still have refused it.
    pub(super) allowed_at: Option<Instant>,
    pub(super) is_denied: bool,
}

impl Prediction {
    /// Records the shadow spend. This is attempted once and not journaled, since no money depends
    /// on it.
    pub(super) fn record(
        self,
        call: &Call,
        delivery: Delivery,
        spent: Option<u64>,
        metrics: Metrics,
        metadata: Metadata,
    ) -> Option<Started<()>> {
        let (settler, capabilities) =
            (Arc::clone(&call.engine().settler), delivery.route.authority.capabilities());
        if !capabilities.is_local {
            return None;
        }
        let (request, executor) = (Arc::clone(call.request()), settler.executor.clone());
        let allowed_ms_ago = self.allowed_at.map(|at| millis(executor.now() - at));
        let ending = ShadowSpend {
            request: Arc::clone(&request),
            allowed_ms_ago,
            is_denied: self.is_denied,
            spent,
            metrics,
            metadata,
        };
        delivery.tracked.enter(Phase::RecordingShadow);
        Some(capabilities.start(&executor, async move {
            let attempt = Attempt::new(delivery.trace, settler.timeout);
            if let Some(recorded) = delivery.route.authority.record_shadow(ending, attempt)
                && let Err(error) = recorded.await
            {
                let reason = format!("its shadow spend is not counted: {error}");
                settler
                    .reporter
                    .report(&Occurrence::ValueIgnored { action: request.action.clone(), reason });
            }
            drop(delivery);
        }))
    }
}
