//! Reads a request's body, as JSON or as a form, and asks its wire format for a bound.

use hyper::header::CONTENT_TYPE;
use reqwest::Request;

use super::api::{Certainty, ModelRequest, WireFormat};
use super::body::{check_request_size, gather, share_chunks};
use super::form;
use super::json::Json;
use super::request::{Bound, Unbounded};
use super::target::Target;
use crate::error::Error;

fn bytes_of(request: &Request) -> &[u8] {
    request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default()
}

/// Returns `None` if the body shows that the request is not in this format.
pub(super) async fn read_bound(
    target: &Target<'_>,
    format: &dyn WireFormat,
    certainty: Certainty,
    request: &mut Request,
) -> Result<Option<Bound>, Error> {
    let is_certain = certainty == Certainty::Certain;
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = content_type.filter(|_| format.takes_forms()).and_then(form::boundary);
    if let Some(boundary) = boundary {
        return Box::pin(read_form(target, format, boundary, request)).await;
    }
    let is_likely = is_certain
        || (target.path.contains("/v1/") && content_type.is_none_or(|kind| kind.contains("json")));
    // Do not buffer what may be an upload to an unrelated service.
    if is_likely {
        gather(request).await?;
    }
    let bytes = bytes_of(request);
    let body_bytes = bytes.len() as u64;
    if is_certain {
        check_request_size(body_bytes)?;
    }
    let body = Json::object(bytes);
    if !is_certain && !body.map_or(is_likely, |body| body.get("model").is_string()) {
        return Ok(None);
    }
    check_request_size(body_bytes)?;
    let headers = request.headers();
    let read =
        ModelRequest { target, headers, body: body.unwrap_or_default(), body_bytes, uploads: &[] };
    if !format.can_read(read) {
        return Ok(None);
    }
    let mut bound = format.bound(read);
    bound.text.read(bytes);
    bound.add_model_quirks();
    if body.is_none() {
        bound.unbounded = Some(Unbounded::NotJson);
    }
    Ok(Some(bound))
}

async fn read_form(
    target: &Target<'_>,
    format: &dyn WireFormat,
    boundary: String,
    request: &mut Request,
) -> Result<Option<Bound>, Error> {
    let Some(form) = form::read(share_chunks(request).await?, boundary).await else {
        return Ok(None);
    };
    let body = Json::unchecked(form.fields.as_bytes());
    let headers = request.headers();
    let read =
        ModelRequest { target, headers, body, body_bytes: body.len(), uploads: &form.uploads };
    Ok(format.can_read(read).then(|| format.bound(read)))
}
