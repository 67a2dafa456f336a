//! Logs, streamed as text or inside a JSON object.

use actix_web::{
    HttpRequest, HttpResponse, get,
    http::header::{self, ContentType},
    web::{Bytes, Path},
};
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use serde::Deserialize;
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Query, Routes,
    accept::Wanted,
    paths::{IndexQuery, RunPath, TaskPath, TryPath},
};
use crate::{
    auth::Caller,
    model::listing::{cursor_at, position_of},
    service::{
        Error, Result,
        logs::{LogPiece, LogPosition, LogStream},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_log).service(get_dag_run_log);
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the reply, which is written piece by piece")]
struct Log {
    content: String,
    /// Pass it as `token` to get what was written since.
    continuation_token: String,
    /// Whether the try is over.
    end_of_log: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Continuation {
    /// The `continuation_token` of an earlier reply.
    token: Option<String>,
}

impl Continuation {
    fn position(self) -> Result<LogPosition> {
        let unknown = || Error::invalid("`token` is not a `continuation_token`");
        self.token.map_or(Ok(LogPosition::default()), |token| position_of(&token).ok_or_else(unknown))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogQuery {
    /// Keep sending text as it is written, until the try is over.
    follow: Option<bool>,
    /// Has no effect, since a reply always holds all that there is.
    #[serde(rename = "full_content")]
    _full_content: Option<bool>,
}

/// Get the log of one try, as JSON or as text, by the `Accept` header. A try that has not begun has an empty log.
#[utoipa::path(
    tag = "TaskInstance",
    params(TaskPath, TryPath, IndexQuery, Continuation, LogQuery),
    responses((status = 200, content((Log = "application/json"), (String = "text/plain"))))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/logs/{task_try_number}")]
#[expect(clippy::too_many_arguments, reason = "each is a part of the request")]
async fn get_log(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    path: Path<TaskPath>,
    which: Path<TryPath>,
    Query(index): Query<IndexQuery>,
    Query(from): Query<Continuation>,
    Query(query): Query<LogQuery>,
) -> Result<HttpResponse> {
    let follow = query.follow.unwrap_or(false);
    let log =
        api.task_log(&caller, path.name(index.map_index), which.task_try_number, from.position()?, follow).await?;
    Ok(if follow || wants_text(&request) { as_text(log) } else { as_json(log) })
}

/// Get what a run's own callbacks and alerts have printed, as JSON or as text.
#[utoipa::path(
    tag = "DAGRun",
    params(RunPath, Continuation),
    responses((status = 200, content((Log = "application/json"), (String = "text/plain"))))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/logs")]
async fn get_dag_run_log(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    path: Path<RunPath>,
    Query(from): Query<Continuation>,
) -> Result<HttpResponse> {
    let log = api.run_log(&caller, path.name(), from.position()?).await?;
    Ok(if wants_text(&request) { as_text(log) } else { as_json(log) })
}

fn wants_text(request: &HttpRequest) -> bool {
    matches!(Wanted::by(request), Wanted::Text | Wanted::Either)
}

fn as_text(log: LogStream) -> HttpResponse {
    let text = log.try_filter_map(|piece| match piece {
        LogPiece::Text(text) => ready(Ok(Some(Bytes::from(text)))),
        LogPiece::End { .. } => ready(Ok(None)),
    });
    let mut response = HttpResponse::Ok();
    response.insert_header(ContentType::plaintext()).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    response.streaming(text)
}

fn as_json(log: LogStream) -> HttpResponse {
    let parts = log.map_ok(|piece| match piece {
        LogPiece::Text(text) => {
            let quoted = Bytes::from(json!(text).to_string());
            quoted.slice(1..quoted.len() - 1)
        }
        LogPiece::End { position, is_complete } => {
            format!(r#"","continuation_token":"{}","end_of_log":{is_complete}}}"#, cursor_at(&position)).into()
        }
    });
    let opening = stream::once(ready(Ok(Bytes::from_static(br#"{"content":""#))));
    HttpResponse::Ok().insert_header(ContentType::json()).streaming(opening.chain(parts))
}
