//! Errors as problem documents (RFC 9457).

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    model::Object,
    service::{Error, Kind},
};

/// What went wrong. Some problems have further members, such as the `problems` of a refused deploy.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// `urn:dagwind:` and the code.
    r#type: String,
    /// The name of the HTTP status.
    title: &'static str,
    status: u16,
    /// A stable name for programs, such as `not_found`.
    code: &'static str,
    /// For people: where the fault is, and what to try.
    detail: String,
    #[serde(flatten)]
    #[schema(ignore)]
    members: Option<Box<Object>>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let (title, detail) = (status.canonical_reason().unwrap_or_default(), detail.into());
        Self { r#type: format!("urn:dagwind:{code}"), title, status: status.as_u16(), code, detail, members: None }
    }

    pub fn unsupported_media_type(wanted: &str, given: &str) -> Self {
        let detail = format!("the body must be sent with `Content-Type: {wanted}`, not `{given}`");
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", detail)
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.status_code() {
            StatusCode::UNAUTHORIZED => {
                response.insert_header((header::WWW_AUTHENTICATE, r#"Basic realm="dagwind", charset="UTF-8", Bearer"#))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.insert_header((header::RETRY_AFTER, 1))
            }
            _ => &mut response,
        };
        response.content_type("application/problem+json").json(self)
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        let detail = match error.kind {
            Kind::Internal => "the server failed; its log has the cause, under the id in this reply's X-Request-Id",
            _ => &error.detail,
        };
        Self { members: error.members.clone(), ..Self::new(error.status_code(), error.kind.into(), detail) }
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        match self.kind {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::Unauthenticated => StatusCode::UNAUTHORIZED,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Conflict => StatusCode::CONFLICT,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    fn error_response(&self) -> HttpResponse {
        Problem::from(self).error_response()
    }
}
