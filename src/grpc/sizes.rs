//! How large a message may be. Only a deploy and a worker's calls have the room of a bundle.

use tonic::{Code, Status, body::Body, codegen::http};

use crate::model::limits::InputLimits;

/// What a message may have beside its largest field, whose own limit gives the better error.
const ENVELOPE_BYTES: usize = 1 << 20;

pub(super) struct Room {
    pub bytes: usize,
    /// The limit that a refusal quotes, and the setting that raises it.
    setting: Option<(usize, &'static str)>,
}

impl Room {
    /// For one who calls the workers' service without being a worker. It is gRPC's usual limit.
    pub const STRANGER: Self = Self { bytes: 4 << 20, setting: None };

    pub fn of_worker(limits: &InputLimits) -> Self {
        // A report may hold a few XComs of the largest size.
        Self { bytes: limits.max_xcom_bytes.saturating_mul(4).max(limits.max_bundle_bytes), setting: None }
    }

    pub fn of_caller(limits: &InputLimits, is_deploying: bool) -> Self {
        let (limit, setting) = if is_deploying && limits.max_bundle_bytes > limits.max_body_bytes {
            (limits.max_bundle_bytes, "DAGWIND_MAX_BUNDLE_BYTES")
        } else {
            (limits.max_body_bytes, "DAGWIND_MAX_BODY_BYTES")
        };
        Self { bytes: limit.saturating_add(ENVELOPE_BYTES), setting: Some((limit, setting)) }
    }

    /// Rewords tonic's refusal of a large message, which names no setting.
    pub fn explain(&self, reply: http::Response<Body>) -> http::Response<Body> {
        let is_too_large =
            |status: Status| status.code() == Code::OutOfRange && status.message().contains("length too large");
        match self.setting {
            Some((limit, setting)) if Status::from_header_map(reply.headers()).is_some_and(is_too_large) => {
                Status::out_of_range(format!("the message is past the limit of {limit} bytes ({setting})")).into_http()
            }
            _ => reply,
        }
    }
}
