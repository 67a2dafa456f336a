//! What a use case can refuse or fail with. REST and gRPC each turn it into their own status.

use crate::{
    auth::Denied, coordinator::CallError, model::Object, rules::board::Refusal, scheduler::StepError, store::StoreError,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub kind: Kind,
    /// For people: where it is, what is wrong and what to try.
    pub detail: String,
    /// Further members of the problem document, such as a deploy's `problems`.
    pub members: Option<Box<Object>>,
}

/// Its snake-case name is the stable code that programs see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    Conflict,
    TooLarge,
    TooManyRequests,
    Unavailable,
    /// The detail is logged, and never sent to the caller.
    Internal,
}

impl Error {
    pub fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), members: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(Kind::Forbidden, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, detail)
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(Kind::Conflict, detail)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(Kind::Internal, cause.to_string())
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::forbidden(denied.to_string())
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Unavailable(_) => Kind::Unavailable,
            StoreError::Duplicate(_) => Kind::Conflict,
            StoreError::Refused(_) | StoreError::Unreadable(_) => Kind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<diesel::result::Error> for Error {
    fn from(error: diesel::result::Error) -> Self {
        StoreError::from(error).into()
    }
}

impl From<StepError> for Error {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Refused(Refusal::Invalid(detail)) => Self::invalid(detail),
            StepError::Refused(Refusal::NotFound(detail)) => Self::not_found(detail),
            StepError::Refused(Refusal::Conflict(detail)) => Self::conflict(detail),
            StepError::Store(error) => error.into(),
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        match error.kind {
            Kind::Unavailable => Self::Unavailable(error.detail),
            Kind::NotFound => Self::NotFound(error.detail),
            Kind::Conflict => Self::Conflict(error.detail),
            _ => Self::Refused(error.detail),
        }
    }
}

impl From<StepError> for CallError {
    fn from(error: StepError) -> Self {
        Error::from(error).into()
    }
}

impl From<StoreError> for CallError {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}
