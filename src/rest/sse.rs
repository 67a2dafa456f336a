//! Server-sent events.

use std::{convert::Infallible, fmt::Display, time::Duration};

use actix_web::{HttpRequest, HttpResponse, http::header, web::Bytes};
use futures_util::{Stream, StreamExt};

use super::Problem;
use crate::service::{Error, Result};

/// Proxies close a connection that stays silent, often after a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// `data` is one line.
pub fn frame(id: impl Display, name: &str, data: impl Display) -> String {
    format!("id: {id}\nevent: {name}\ndata: {data}\n\n")
}

/// Where a client that reconnects wants to go on from.
pub fn last_event_id(request: &HttpRequest) -> Result<Option<i64>> {
    let Some(id) = request.headers().get("last-event-id").filter(|id| !id.is_empty()) else { return Ok(None) };
    let id = id.to_str().ok().and_then(|id| id.parse().ok());
    id.map(Some).ok_or_else(|| Error::invalid("Last-Event-ID must be the `id` of an event"))
}

/// Sends `frames`. An error among them becomes an event called `error`, with its problem document.
pub fn respond(frames: impl Stream<Item = Result<String>> + 'static) -> HttpResponse {
    let frames = frames.map(|frame| {
        frame.unwrap_or_else(|error| format!("event: error\ndata: {}\n\n", serde_json::json!(Problem::from(&error))))
    });
    let kept_alive = tokio_stream::StreamExt::timeout_repeating(frames, quiet_ticks());
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(kept_alive.map(|frame| Ok::<_, Infallible>(frame.map_or(Bytes::from_static(b":\n\n"), Bytes::from))))
}

fn quiet_ticks() -> tokio::time::Interval {
    tokio::time::interval_at(tokio::time::Instant::now() + KEEP_ALIVE, KEEP_ALIVE)
}
