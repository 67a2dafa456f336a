//! Choosing between text and JSON, for the replies that come as either.

use actix_web::{HttpMessage, HttpRequest, http::header::Accept};

/// What a request's `Accept` header ranks first. Each operation has its own default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Text,
    Json,
    /// `*/*`, as curl sends it.
    Either,
    Neither,
    Unstated,
}

impl Wanted {
    pub fn by(request: &HttpRequest) -> Self {
        let Some(accept) = request.get_header::<Accept>().filter(|accept| !accept.is_empty()) else {
            return Self::Unstated;
        };
        let first = accept.ranked().into_iter().find_map(|media_type| match media_type.essence_str() {
            "text/plain" | "text/*" => Some(Self::Text),
            "application/json" | "application/*" => Some(Self::Json),
            "*/*" => Some(Self::Either),
            _ => None,
        });
        first.unwrap_or(Self::Neither)
    }
}
