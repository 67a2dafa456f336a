//! The event log, as Airflow lists it and as a stream.

use actix_web::{HttpRequest, HttpResponse, get, web::Path};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Cursor, Json, Moment, Paging, Query, Routes, sse};
use crate::{
    auth::Caller,
    model::{event::Recorded, ids::Name, listing::DagScope},
    service::{
        Result,
        events::{EventFilter, EventOrder, Interest},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_event_logs).service(get_event_log).service(stream_events);
}

/// Something that a run or a task did, or a change that a caller made.
#[derive(Serialize, ToSchema)]
struct EventLog {
    event_log_id: i64,
    when: Moment,
    /// A task's new state, `dag_run.` and a run's, or `api.` and an operation.
    event: String,
    /// Who made the change, or the task's owner.
    owner: Option<String>,
    dag_id: Option<String>,
    run_id: Option<String>,
    execution_date: Option<Moment>,
    task_id: Option<String>,
    map_index: Option<i32>,
    try_number: Option<i32>,
    /// Details, as JSON text.
    extra: Option<String>,
}

impl From<Recorded> for EventLog {
    fn from(Recorded { id, at, event }: Recorded) -> Self {
        let text = |name: Option<Name>| name.as_deref().map(String::from);
        Self {
            event_log_id: id,
            when: at.into(),
            event: event.event,
            owner: text(event.owner),
            dag_id: text(event.dag_id),
            run_id: text(event.run_id),
            execution_date: event.logical_date.map(Moment),
            task_id: text(event.task_id),
            map_index: event.map_index,
            try_number: event.try_number,
            extra: event.extra,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct EventLogCollection {
    event_logs: Vec<EventLog>,
    /// An estimate when it is past 10,000.
    total_entries: i64,
    /// Given with a full page of a list that is ordered by id.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Subject {
    /// Only the events of these DAGs.
    #[serde(default)]
    #[param(required = false)]
    dag_id: Vec<String>,
    /// Only the events of runs with this id.
    run_id: Option<String>,
    /// Only events with these names.
    #[serde(default)]
    #[param(required = false)]
    included_events: Vec<String>,
}

impl From<Subject> for Interest {
    fn from(subject: Subject) -> Self {
        Self { dags: DagScope::named(&subject.dag_id), run_id: subject.run_id, names: subject.included_events }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Details {
    task_id: Option<String>,
    map_index: Option<i32>,
    try_number: Option<i32>,
    owner: Option<String>,
    /// Only events with this name.
    event: Option<String>,
    /// No events with these names.
    #[serde(default)]
    #[param(required = false)]
    excluded_events: Vec<String>,
    before: Option<Moment>,
    after: Option<Moment>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resumption {
    /// Begin after the event with this id, rather than now. A `Last-Event-ID` header goes before it.
    last_event_id: Option<i64>,
}

const ORDERS: [(&str, EventOrder); 9] = [
    ("event_log_id", EventOrder::Id),
    ("when", EventOrder::At),
    ("event", EventOrder::Name),
    ("owner", EventOrder::Owner),
    ("dag_id", EventOrder::DagId),
    ("run_id", EventOrder::RunId),
    ("execution_date", EventOrder::LogicalDate),
    ("task_id", EventOrder::TaskId),
    ("extra", EventOrder::Extra),
];

/// List the entries of the event log.
#[utoipa::path(
    tag = "EventLog", params(Subject, Details, Paging, Cursor), responses((status = 200, body = EventLogCollection))
)]
#[get("/eventLogs")]
async fn get_event_logs(
    api: Api,
    caller: Caller,
    Query(subject): Query<Subject>,
    Query(details): Query<Details>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<EventLogCollection>> {
    let filter = EventFilter {
        task_id: details.task_id,
        map_index: details.map_index,
        try_number: details.try_number,
        owner: details.owner,
        name: details.event,
        excluded_names: details.excluded_events,
        before: details.before.map(Into::into),
        after: details.after.map(Into::into),
        cursor: cursor.position()?,
    };
    let page = paging.page(&ORDERS)?;
    let listed = api.event_log(&caller, subject.into(), filter, page).await?.map(EventLog::from);
    let next_cursor = listed.next_cursor(&page, |last| last.event_log_id).filter(|_| page.order == EventOrder::Id);
    Ok(Json(EventLogCollection { event_logs: listed.items, total_entries: listed.total, next_cursor }))
}

/// Get an entry of the event log.
#[utoipa::path(tag = "EventLog", responses((status = 200, body = EventLog)))]
#[get("/eventLogs/{event_log_id}")]
async fn get_event_log(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<EventLog>> {
    Ok(Json(api.event(&caller, *id).await?.into()))
}

/// Follow the event log, as server-sent events.
///
/// Each event comes once and in order. To go on after a break, send the last `id` in a `Last-Event-ID` header.
#[utoipa::path(
    tag = "EventLog",
    params(Subject, Resumption),
    responses((status = 200, body = String, content_type = "text/event-stream"))
)]
#[get("/events")]
async fn stream_events(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    Query(subject): Query<Subject>,
    Query(resumption): Query<Resumption>,
) -> Result<HttpResponse> {
    let after = sse::last_event_id(&request)?.or(resumption.last_event_id);
    let (after, events) = api.watch_events(&caller, subject.into(), after).await?;
    // An id without data is no event, but lets a client that loses the stream before the first one resume it.
    let opening = stream::iter([Ok(format!("id: {after}\n\n"))]);
    Ok(sse::respond(opening.chain(events.map_ok(|entry| sse::frame(entry.id, &entry.event.event, entry.to_json())))))
}
