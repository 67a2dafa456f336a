//! Errors as gRPC statuses, and back.

use tonic::{Code, Status};

use crate::{
    coordinator::CallError,
    service::{Error, Kind},
};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            Kind::Invalid => Code::InvalidArgument,
            Kind::Unauthenticated => Code::Unauthenticated,
            Kind::Forbidden => Code::PermissionDenied,
            Kind::NotFound => Code::NotFound,
            Kind::Conflict => Code::AlreadyExists,
            Kind::TooLarge => Code::OutOfRange,
            Kind::TooManyRequests => Code::ResourceExhausted,
            Kind::Unavailable => Code::Unavailable,
            Kind::Internal => {
                tracing::error!(%error, "a gRPC call failed");
                return Self::internal("the server failed; its log says why");
            }
        };
        Self::new(code, error.detail)
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unavailable(detail) => Self::unavailable(detail),
            CallError::NotFound(detail) => Self::not_found(detail),
            CallError::Conflict(detail) => Self::already_exists(detail),
            CallError::Refused(detail) => Self::failed_precondition(detail),
        }
    }
}

/// A broken connection shows under several codes, so only those that the server gives on purpose are final.
impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        let detail = status.message().to_owned();
        match status.code() {
            Code::NotFound => Self::NotFound(detail),
            Code::AlreadyExists => Self::Conflict(detail),
            Code::FailedPrecondition
            | Code::InvalidArgument
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented => Self::Refused(detail),
            _ => Self::Unavailable(detail),
        }
    }
}
