//! How large a message of the public API may be. Only a deploy has the room of a bundle.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use tonic::{
    Code, Status,
    body::Body,
    codegen::{BoxFuture, Service as Tower, http},
    server::NamedService,
};

use super::{api::Api, proto::v1::dagwind_server::DagwindServer};
use crate::model::limits::InputLimits;

/// What a message may have beside its largest field, whose own limit gives the better error.
const ENVELOPE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Bounded(pub DagwindServer<Api>, pub InputLimits);

impl NamedService for Bounded {
    const NAME: &'static str = DagwindServer::<Api>::NAME;
}

impl Tower<http::Request<Body>> for Bounded {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    /// Generated services are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let InputLimits { max_body_bytes, max_bundle_bytes, .. } = self.1;
        let (limit, setting) = if request.uri().path().ends_with("/Deploy") && max_bundle_bytes > max_body_bytes {
            (max_bundle_bytes, "DAGWIND_MAX_BUNDLE_BYTES")
        } else {
            (max_body_bytes, "DAGWIND_MAX_BODY_BYTES")
        };
        let reply = self.0.clone().max_decoding_message_size(limit.saturating_add(ENVELOPE_BYTES)).call(request);
        Box::pin(async move {
            let reply = reply.await?;
            // tonic's own refusal names no setting.
            let is_too_large =
                |status: Status| status.code() == Code::OutOfRange && status.message().contains("length too large");
            if Status::from_header_map(reply.headers()).is_some_and(is_too_large) {
                let detail = format!("the message is past the limit of {limit} bytes ({setting})");
                return Ok(Status::out_of_range(detail).into_http());
            }
            Ok(reply)
        })
    }
}
