//! The parts of the reserve response that a running call keeps.

use std::sync::Arc;

use crate::protocol::{Balance, Caps, Decision, ReservationCreateResponse};

pub(super) enum KeptAnswer {
    /// The whole response, which the embedded ledger keeps anyway.
    Shared(Arc<ReservationCreateResponse>),
    /// Only the needed fields of a server's response, since thousands of calls may be running.
    Own {
        id: Option<Box<str>>,
        decision: Decision,
        caps: Option<Box<Caps>>,
        scopes: Box<[String]>,
        balances: Box<[Balance]>,
    },
}

pub(super) struct AnswerView<'a> {
    pub(super) id: Option<&'a str>,
    pub(super) decision: Decision,
    pub(super) caps: Option<&'a Caps>,
    pub(super) scopes: &'a [String],
    pub(super) balances: &'a [Balance],
}

impl KeptAnswer {
    /// `answer` is `None` only for a shadow call, or for a call that runs during an outage.
    pub(super) fn new(answer: Option<Arc<ReservationCreateResponse>>) -> Self {
        match answer.map(Arc::try_unwrap) {
            Some(Err(shared)) => Self::Shared(shared),
            Some(Ok(own)) => Self::Own {
                id: own.reservation_id.map(Into::into),
                decision: own.decision,
                caps: own.caps.map(Box::new),
                scopes: own.affected_scopes.into(),
                balances: own.balances.into(),
            },
            None => Self::Own {
                id: None,
                decision: Decision::Unknown,
                caps: None,
                scopes: Box::default(),
                balances: Box::default(),
            },
        }
    }

    pub(super) fn view(&self) -> AnswerView<'_> {
        match self {
            Self::Shared(answer) => AnswerView {
                id: answer.reservation_id.as_deref(),
                decision: answer.decision,
                caps: answer.caps.as_ref(),
                scopes: &answer.affected_scopes,
                balances: &answer.balances,
            },
            Self::Own { id, decision, caps, scopes, balances } => AnswerView {
                id: id.as_deref(),
                decision: *decision,
                caps: caps.as_deref(),
                scopes,
                balances,
            },
        }
    }
}
