//! Simulates the network between the clients and the ledger, including its faults.

use std::time::Duration;

use tokio::time::Instant;

use super::scenario::{Incident, RequestFault};
use super::world::{Environment, Event};
use crate::authority::{Answer, Request, Response};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Reply, ReplyInfo};

/// Identifies a request. A restarted process has a new id, so it gets no replies meant for the old
/// one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sender {
    pub(super) process: usize,
    pub(super) request: u64,
}

pub(super) struct Message {
    request: Request,
    /// `None` if the reply is to be lost.
    sender: Option<Sender>,
    fault: Option<RequestFault>,
}

/// An incident that affects the authority, and when it ends.
pub(super) type Downtime = Option<(Incident, Instant)>;

fn http_error(kind: ErrorKind, status: u16) -> Error {
    Error::from_kind(kind).with_info(ReplyInfo { status: Some(status), ..ReplyInfo::default() })
}

fn has_labels(request: &Request) -> bool {
    match request {
        Request::Commit(_, body) => body.typed().is_ok_and(|it| !it.metadata.is_empty()),
        Request::Event(body) => body.typed().is_ok_and(|it| !it.metadata.is_empty()),
        _ => false,
    }
}

impl Environment {
    fn latency(&mut self, is_slow: bool) -> Duration {
        let max_ms = if is_slow { self.rng.pick(&[300, 3_000, 20_000]) } else { 8 };
        self.rng.millis(1..=max_ms)
    }

    pub(super) fn transmit(&mut self, sender: Sender, request: Request) {
        let mut request_faults = self.scenario.request_faults.iter().filter(|_| self.has_faults);
        let fault = request_faults.find(|(_, chance)| self.rng.percent(*chance)).map(|it| it.0);
        if let Some(fault) = fault {
            self.log(format_args!("request {} meets {fault:?}", sender.request));
            self.trace.count_variant(&fault);
        }
        if fault == Some(RequestFault::Repeat) {
            let copy = Message { request: request.clone(), sender: None, fault: None };
            let latency = self.latency(true);
            self.after(latency, Event::Arrive(copy));
        }
        if fault != Some(RequestFault::LoseRequest) {
            let is_slow = fault == Some(RequestFault::Delay) && self.rng.percent(50);
            let sender = Some(sender).filter(|_| fault != Some(RequestFault::LoseReply));
            let latency = self.latency(is_slow);
            self.after(latency, Event::Arrive(Message { request, sender, fault }));
        }
    }

    pub(super) fn arrive(&mut self, Message { request, sender, fault }: Message) {
        let downtime = self.downtime.filter(|(_, until)| self.now < *until).map(|it| it.0);
        let answer = match (downtime, fault) {
            (Some(Incident::Hang), _) => return,
            (Some(Incident::Refuse), _) => Err(Error::from_kind(ErrorKind::Unreachable)),
            (Some(_), _) => Err(http_error(ErrorKind::Unauthorized, 401)),
            (_, Some(RequestFault::FailBefore)) => Err(http_error(ErrorKind::InternalError, 500)),
            (_, Some(RequestFault::FailAfter)) => {
                drop(self.apply(&request));
                Err(http_error(ErrorKind::InternalError, 500))
            }
            (_, Some(RequestFault::NotSent)) => Err(Error::from_kind(ErrorKind::Overloaded)),
            (_, Some(RequestFault::Locked)) => Err(Error::locked("the account is locked")),
            (_, Some(RequestFault::Throttle)) => {
                let wait = Duration::from_millis(self.rng.pick(&[100, 2_000, 30_000]));
                Err(http_error(ErrorKind::LimitExceeded, 429).with_retry_after(wait))
            }
            (_, Some(RequestFault::TooLarge)) if has_labels(&request) => {
                Err(http_error(ErrorKind::UnexpectedReply, 413))
            }
            _ => self.apply(&request),
        };
        if let Some(sender) = sender {
            let is_slow = fault == Some(RequestFault::Delay) && self.rng.percent(50);
            let latency = self.latency(is_slow);
            self.after(latency, Event::Reply(sender, answer.map(Reply::bare)));
        }
    }
}

/// Describes a response for the trace.
pub(super) fn describe(answer: &Answer) -> String {
    match answer.as_ref().map(|reply| &reply.body) {
        Ok(Response::Reserve(it)) => format!("{:?} {:?}", it.decision, it.reservation_id),
        Ok(_) => "ok".to_owned(),
        Err(error) => format!("{:?}", error.kind()),
    }
}
