//! The crate's error type.

mod kind;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

pub use kind::ErrorKind;

use crate::protocol::{
    Caps, Decision, ErrorResponse, EvidenceRef, Metadata, ReplyInfo, ReservationCreateResponse,
};
use crate::text::{excerpt, printable};

/// There is no way to know when running calls will end, so a busy call should retry soon.
const RETRY_WHEN_BUSY: Duration = Duration::from_secs(1);

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The reason that a call was refused or a request failed. The message says how to fix the problem.
///
/// If another library's error was the cause, the message quotes it, and `source()` returns it.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    /// Contains no control characters, except for the line breaks of [`Error::of_lines`].
    message: String,
    code: Option<String>,
    is_busy: bool,
    is_locked: bool,
    info: ReplyInfo,
    details: Metadata,
    decision: Option<Decision>,
    caps: Option<Caps>,
    evidence: Option<EvidenceRef>,
    /// The source is never modified, so an `Error` remains unwind safe.
    source: Option<Arc<AssertUnwindSafe<Cause>>>,
}

impl Error {
    /// Creates an error of this kind with no details, for testing your error handling.
    #[must_use]
    pub fn from_kind(kind: ErrorKind) -> Self {
        Self::new(kind, format!("{kind:?}"))
    }

    /// Returns the kind of error.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns true if a limit was reached: a budget, a policy or a run limit refused the call, and
    /// nothing is broken.
    #[must_use]
    pub fn is_ceiling(&self) -> bool {
        matches!(
            self.0.kind,
            ErrorKind::BudgetExceeded
                | ErrorKind::BudgetFrozen
                | ErrorKind::BudgetClosed
                | ErrorKind::OverdraftLimitExceeded
                | ErrorKind::DebtOutstanding
                | ErrorKind::Denied
                | ErrorKind::RunCeiling
                | ErrorKind::OutageLimit
        )
    }

    /// Returns true if the budget could afford the call, but other calls' holds currently block it.
    ///
    /// [`is_ceiling`](Self::is_ceiling) is also true for such an error, so check this first. For
    /// example, respond with HTTP 429 if the call is busy, and with 402 for any other ceiling. To
    /// make the call wait instead of failing, set its `wait` option.
    #[must_use]
    pub fn is_busy(&self) -> bool {
        self.0.is_busy
    }

    /// Returns true if the ledger or server is down, overloaded or throttling, so a retry may
    /// succeed.
    ///
    /// A configuration mistake, such as an untrusted certificate, is not an outage. Neither is a
    /// client that is itself [`Overloaded`](ErrorKind::Overloaded), or a locked account.
    #[must_use]
    pub fn is_outage(&self) -> bool {
        self.is_ambiguous() || self.is_throttled()
    }

    /// Returns the protocol's error code or denial reason, such as `BUDGET_EXCEEDED`.
    #[must_use]
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref().or(self.0.kind.code())
    }

    /// Returns the status and headers of the server's reply.
    #[must_use]
    pub fn info(&self) -> &ReplyInfo {
        &self.0.info
    }

    /// Returns the id that the server assigned to the request.
    #[must_use]
    pub fn request_id(&self) -> Option<&str> {
        self.0.info.request_id.as_deref()
    }

    /// Returns the id of the trace that the request belongs to.
    #[must_use]
    pub fn trace_id(&self) -> Option<&str> {
        self.0.info.trace_id.as_deref()
    }

    /// Returns how long to wait before retrying: the server's `Retry-After`, the time until the
    /// budget resets, or one second if the call [is busy](Self::is_busy).
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.info.retry_after
    }

    /// Returns further details from the ledger or server, such as `scope` or `expected_units`.
    #[must_use]
    pub fn details(&self) -> &Metadata {
        &self.0.details
    }

    /// Returns the decision of a dry run.
    #[must_use]
    pub fn decision(&self) -> Option<Decision> {
        self.0.decision
    }

    /// Returns the caps that came with the decision of a dry run.
    #[must_use]
    pub fn caps(&self) -> Option<&Caps> {
        self.0.caps.as_ref()
    }

    /// Returns a reference to signed evidence of the refusal.
    #[must_use]
    pub fn evidence(&self) -> Option<&EvidenceRef> {
        self.0.evidence.as_ref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self::of_lines(kind, [message])
    }

    pub(crate) fn of_lines(kind: ErrorKind, lines: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let lines: Vec<String> = lines.into_iter().map(|line| printable(line.as_ref())).collect();
        Self(Box::new(Inner {
            kind,
            message: lines.join("\n"),
            code: None,
            is_busy: false,
            is_locked: false,
            info: ReplyInfo::default(),
            details: Metadata::new(),
            decision: None,
            caps: None,
            evidence: None,
            source: None,
        }))
    }

    pub(crate) fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    /// The database is answering, and another session has locked a row that the request needs.
    #[cfg(any(test, feature = "postgres"))]
    pub(crate) fn locked(message: impl AsRef<str>) -> Self {
        let mut error = Self::new(ErrorKind::Overloaded, message);
        error.0.is_locked = true;
        error
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.0.is_locked
    }

    pub(crate) fn from_response(body: ErrorResponse, mut info: ReplyInfo) -> Self {
        let kind = match ErrorKind::from_code(&body.error) {
            // The reference server sends this when it cannot reach its API key store.
            Some(ErrorKind::Unauthorized) if body.message == "INTERNAL_ERROR" => {
                ErrorKind::InternalError
            }
            kind => kind.unwrap_or(ErrorKind::Unknown),
        };
        let message = format!("{}: {}", excerpt(&body.error, 128), excerpt(&body.message, 1000));
        info.request_id = body.request_id.or(info.request_id);
        info.trace_id = body.trace_id.or(info.trace_id);
        let mut error = Self::new(kind, message).with_info(info);
        error.0.code = Some(body.error);
        error.0.details = body.details;
        error.0.evidence = body.cycles_evidence;
        error
    }

    #[cfg(feature = "testing")]
    pub(crate) fn to_response(&self, request_id: String, trace_id: String) -> ErrorResponse {
        ErrorResponse {
            error: self.code().unwrap_or("INTERNAL_ERROR").to_owned(),
            message: self.0.message.clone(),
            request_id: Some(request_id),
            trace_id: Some(trace_id),
            details: self.0.details.clone(),
            cycles_evidence: None,
        }
    }

    /// Creates an error with the message "`what`: `cause`", and with `cause` as its source.
    pub(crate) fn caused(
        kind: ErrorKind,
        what: impl fmt::Display,
        cause: impl Into<Cause>,
    ) -> Self {
        let cause = cause.into();
        Self::new(kind, format!("{what}: {cause}")).with_source(cause)
    }

    pub(crate) fn with_source(mut self, cause: impl Into<Cause>) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(cause.into())));
        self
    }

    pub(crate) fn with_info(mut self, info: ReplyInfo) -> Self {
        self.0.info = info;
        self
    }

    #[cfg(feature = "meter")]
    pub(crate) fn with_code(mut self, code: Option<String>) -> Self {
        self.0.code = code;
        self
    }

    pub(crate) fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.info.retry_after = Some(wait);
        self
    }

    /// Returns a numeric detail.
    pub(crate) fn figure(&self, key: &str) -> Option<i128> {
        self.0.details.get(key)?.as_i64().map(i128::from)
    }

    /// Marks a refusal as busy. A `Retry-After` from the server is kept.
    pub(crate) fn into_busy(mut self) -> Self {
        let servers = self.0.info.retry_after.filter(|_| self.0.info.status.is_some());
        self.0.is_busy = true;
        self.with_retry_after(servers.unwrap_or(RETRY_WHEN_BUSY))
    }

    /// The reverse of `into_busy`.
    pub(crate) fn into_permanent(mut self) -> Self {
        if std::mem::take(&mut self.0.is_busy) {
            self.0.info.retry_after = None;
        }
        self
    }

    pub(crate) fn with_detail(mut self, key: &str, value: impl Into<serde_json::Value>) -> Self {
        self.0.details.insert(key.to_owned(), value.into());
        self
    }

    /// Attaches a reserve response that did not result in a hold.
    pub(crate) fn with_answer(mut self, answer: &ReservationCreateResponse) -> Self {
        self.0.decision = Some(answer.decision);
        self.0.caps.clone_from(&answer.caps);
        self.0.code.clone_from(&answer.reason_code);
        self.0.evidence.clone_from(&answer.cycles_evidence);
        match answer.retry_after_ms {
            Some(ms) => self.with_retry_after(Duration::from_millis(ms)),
            None => self,
        }
    }

    /// Appends a note. In a multi-line message the note goes first, since the last line may be
    /// meant for copying.
    pub(crate) fn with_note(mut self, note: &str) -> Self {
        let (message, note) = (&mut self.0.message, printable(note));
        *message = if message.contains('\n') {
            format!("{note}; {message}")
        } else {
            format!("{message}; {note}")
        };
        self
    }

    /// Whether the request may or may not have taken effect.
    pub(crate) fn is_ambiguous(&self) -> bool {
        match self.0.info.status {
            Some(500..) => true,
            Some(401) => self.0.kind == ErrorKind::InternalError,
            Some(300..500) => false,
            _ => matches!(
                self.0.kind,
                ErrorKind::Unreachable
                    | ErrorKind::UnexpectedReply
                    | ErrorKind::InternalError
                    | ErrorKind::Storage
            ),
        }
    }

    pub(crate) fn is_throttled(&self) -> bool {
        self.0.info.status == Some(429) || self.0.kind == ErrorKind::LimitExceeded
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        for (label, id) in [("request", self.request_id()), ("trace", self.trace_id())] {
            if let Some(id) = id {
                write!(f, " [{label} {}]", printable(&excerpt(id, 128)))?;
            }
        }
        Ok(())
    }
}

/// Keeps the message readable, since this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.as_ref()?.0)
    }
}
