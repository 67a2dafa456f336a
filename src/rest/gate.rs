//! What every request passes before its handler: an id, a line in the log, and authentication.

use std::{
    future::{Ready, ready},
    time::Instant,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest,
    body::{BoxBody, MessageBody},
    dev::{Payload, ServiceRequest, ServiceResponse},
    http::header::{self, HeaderName, HeaderValue},
    middleware::Next,
};
use tracing::Span;
use tracing_actix_web::{RequestId, RootSpanBuilder};

use super::{query, service_of};
use crate::{
    auth::{Caller, Peer},
    service::{Error, Result},
};

/// The only paths that need no credentials.
pub(super) const OPEN: [&str; 7] =
    ["/auth/token", "/health", "/ready", "/openapi.json", "/api/v1/health", "/api/v1/openapi.json", "/api/v1/version"];

/// A span with few fields, since formatting them is a cost of every request. The query is left out of the log.
pub(super) struct RequestSpan;

impl RootSpanBuilder for RequestSpan {
    fn on_request_start(request: &ServiceRequest) -> Span {
        let request_id = request.extensions().get::<RequestId>().map(|&id| tracing::field::display(id));
        tracing::error_span!("request", request_id, method = request.method().as_str(), path = request.path())
    }

    fn on_request_end<B: MessageBody>(_: Span, _: &actix_web::Result<ServiceResponse<B>>) {}
}

pub(super) async fn pass(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let started = Instant::now();
    let request_id = request.extensions().get::<RequestId>().and_then(|id| HeaderValue::try_from(id.to_string()).ok());
    let mut response = match admit(request.request()).await {
        Ok(()) => next.call(request).await?,
        Err(error) => request.error_response(error),
    };
    let (status, seconds) = (response.status(), started.elapsed().as_secs_f64());
    let error = response.response().error().map(tracing::field::display);
    if status.is_server_error() {
        tracing::error!(status = status.as_u16(), seconds, error, "a request failed");
    } else {
        tracing::debug!(status = status.as_u16(), seconds, "answered");
    }
    // The tracing middleware would log each error again, and a caller's mistake as a warning.
    if response.response().error().is_some() {
        response = without_error(response);
    }
    if let Some(request_id) = request_id {
        response.headers_mut().insert(HeaderName::from_static("x-request-id"), request_id);
    }
    Ok(response)
}

fn without_error(response: ServiceResponse) -> ServiceResponse {
    let (request, response) = response.into_parts();
    ServiceResponse::new(request, actix_web::dev::Response::from(response).into())
}

async fn admit(request: &HttpRequest) -> Result<()> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    // A browser that remembers a password would send it along with another site's form.
    if !request.method().is_safe() && matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) {
        return Err(Error::forbidden("a page of another site may not make changes here"));
    }
    if !OPEN.contains(&request.path()) {
        let caller =
            service_of(request).authenticate(header(header::AUTHORIZATION.as_str()), &peer_of(request)).await?;
        request.extensions_mut().insert(caller);
    }
    if request.path().contains("%00") || request.query_string().contains("%00") {
        return Err(Error::invalid("the address holds a NUL character, which text may not"));
    }
    Ok(())
}

pub(super) fn peer_of(request: &HttpRequest) -> Peer {
    let on_this_connection = request.conn_data::<Peer>().cloned().unwrap_or_default();
    on_this_connection.at(request.peer_addr())
}

impl FromRequest for Caller {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let caller = request.extensions().get().cloned().ok_or_else(|| Error::internal("an open path has no caller"));
        // Only now is the operation known, and one that reads no query must still refuse a `dry_run` that it lacks.
        ready(query::parameters(request).and(caller))
    }
}
