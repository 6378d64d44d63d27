//! The proxy's own errors, in the shape and with the status that each API's clients understand.

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::relay::Relay;
use crate::error::{Error, ErrorKind};
use crate::meter::api;
use crate::meter::watch::Event;

/// How an API writes an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorShape {
    /// Also used for unknown APIs, since most copy it.
    OpenAi,
    Anthropic,
    Google,
    Ollama,
    /// Only a message, as Bedrock and Cohere write it.
    Message,
}

impl ErrorShape {
    /// For a route that the user added, `provider` is the provider that designed its format.
    pub(super) fn of(path: &str, headers: &HeaderMap, provider: Option<&str>) -> Self {
        let path = percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy();
        let by_path = || Some(api::format_at(&path)?.0.provider());
        match provider.or_else(by_path) {
            Some("anthropic") => Self::Anthropic,
            Some("gcp.gen_ai" | "gcp.vertex_ai") => Self::Google,
            Some("ollama") => Self::Ollama,
            Some("aws.bedrock" | "cohere") => Self::Message,
            None if headers.contains_key("anthropic-version") => Self::Anthropic,
            None if headers.contains_key("x-goog-api-key") => Self::Google,
            _ => Self::OpenAi,
        }
    }

    /// Returns a status that the API's clients do not retry. OpenAI's terminal agent retries a 402,
    /// and Anthropic's retries a 400.
    fn final_status(self) -> StatusCode {
        if self == Self::OpenAi { StatusCode::BAD_REQUEST } else { StatusCode::PAYMENT_REQUIRED }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    /// A limit was reached.
    Ceiling,
    /// Only other requests' holds block the request.
    Busy {
        retry_after_seconds: u64,
    },
    /// The meter can never send the request as it is.
    Refused,
    /// The proxy does not take such a request.
    Rejected(StatusCode),
    /// The budgets could not be reached.
    Outage,
    UpstreamFailed,
}

/// Each API's name for a kind of error.
struct Names {
    openai: &'static str,
    anthropic: &'static str,
    google: &'static str,
}

impl Reason {
    fn names(self) -> Names {
        let (openai, anthropic, google) = match self {
            Self::Ceiling => ("budget_exceeded", "billing_error", "FAILED_PRECONDITION"),
            Self::Busy { .. } => ("rate_limit_exceeded", "rate_limit_error", "RESOURCE_EXHAUSTED"),
            Self::Refused | Self::Rejected(_) => {
                ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT")
            }
            Self::Outage | Self::UpstreamFailed => ("server_error", "api_error", "UNAVAILABLE"),
        };
        Names { openai, anthropic, google }
    }

    fn status(self, shape: ErrorShape) -> StatusCode {
        match self {
            Self::Ceiling | Self::Refused => shape.final_status(),
            Self::Busy { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::Rejected(status) => status,
            Self::Outage => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamFailed => StatusCode::BAD_GATEWAY,
        }
    }
}

pub(super) struct ErrorReply {
    reason: Reason,
    message: String,
}

impl ErrorReply {
    pub(super) fn rejection(status: StatusCode, message: impl Into<String>) -> Self {
        Self { reason: Reason::Rejected(status), message: message.into() }
    }

    pub(super) fn bad_gateway(message: String) -> Self {
        Self { reason: Reason::UpstreamFailed, message }
    }

    pub(super) fn refusal(error: &Error) -> Self {
        let reason = if error.is_busy() {
            Reason::Busy { retry_after_seconds: error.retry_after().unwrap_or_default().as_secs() }
        } else if error.is_ceiling() {
            Reason::Ceiling
        } else if error.is_outage() || error.kind() == ErrorKind::Overloaded {
            Reason::Outage
        } else {
            Reason::Refused
        };
        Self { reason, message: error.to_string() }
    }

    /// Returns the event for the watcher. The meter reports its own refusals itself.
    pub(super) fn event(&self) -> Option<Event<'_>> {
        match self.reason {
            Reason::Rejected(_) => Some(Event::Rejected(&self.message)),
            Reason::UpstreamFailed => Some(Event::UpstreamFailed(&self.message)),
            _ => None,
        }
    }

    fn body(&self, shape: ErrorShape, status: StatusCode) -> Value {
        let (message, Names { openai, anthropic, google }) = (&self.message, self.reason.names());
        match shape {
            ErrorShape::OpenAi => {
                json!({ "error": { "message": message, "type": openai, "param": null, "code": openai } })
            }
            ErrorShape::Anthropic => {
                json!({ "type": "error", "error": { "type": anthropic, "message": message } })
            }
            ErrorShape::Google => {
                json!({ "error": { "code": status.as_u16(), "message": message, "status": google } })
            }
            ErrorShape::Ollama => json!({ "error": message }),
            ErrorShape::Message => json!({ "message": message }),
        }
    }

    pub(super) fn in_shape(self, shape: ErrorShape) -> Response<Relay> {
        let status = self.reason.status(shape);
        let mut response = Response::new(Relay::new(self.body(shape, status).to_string()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match self.reason {
            Reason::Busy { retry_after_seconds } => {
                headers.insert(RETRY_AFTER, retry_after_seconds.max(1).into());
            }
            Reason::Outage | Reason::UpstreamFailed => {}
            // The SDKs of OpenAI and Anthropic obey this before the status.
            Reason::Ceiling | Reason::Refused | Reason::Rejected(_) => {
                headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
        }
        response
    }
}
