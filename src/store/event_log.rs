//! Reading the event log.

use diesel::{pg::Pg, prelude::*};

use super::{
    StoreResult,
    paging::{self, narrow, narrow_to_dags},
    schema::events,
    sorted,
};
use crate::model::{
    event::{AUDIT_PREFIX, Event, Recorded, Selection},
    ids::Name,
    listing::{Listed, Page},
    time::Timestamp,
};

#[derive(Queryable)]
struct Row {
    id: i64,
    at: Timestamp,
    event: String,
    owner: Option<String>,
    dag_id: Option<String>,
    run_id: Option<String>,
    logical_date: Option<Timestamp>,
    task_id: Option<String>,
    map_index: Option<i32>,
    try_number: Option<i32>,
    extra: Option<String>,
}

impl From<Row> for Recorded {
    fn from(row: Row) -> Self {
        let Row { id, at, event, logical_date, map_index, try_number, extra, .. } = row;
        let [owner, dag_id, run_id, task_id] =
            [row.owner, row.dag_id, row.run_id, row.task_id].map(|name| name.map(Name::from));
        let event = Event { event, owner, dag_id, run_id, logical_date, task_id, map_index, try_number, extra };
        Self { id, at, event }
    }
}

/// What [`Selection::includes`].
fn selected(selection: &Selection) -> events::BoxedQuery<'_, Pg> {
    let mut query = events::table.into_boxed();
    narrow_to_dags!(query, events::dag_id, selection.dags);
    if !selection.audit {
        query = query.filter(events::dag_id.is_not_null()).filter(events::event.not_like(format!("{AUDIT_PREFIX}%")));
    }
    narrow!(query, &selection.run_id, |run_id| events::run_id.eq(run_id));
    if !selection.names.is_empty() {
        query = query.filter(events::event.eq_any(&selection.names));
    }
    query
}

/// The id of the last event, or 0.
pub fn head(conn: &mut PgConnection) -> StoreResult<i64> {
    Ok(events::table.select(diesel::dsl::max(events::id)).first::<Option<i64>>(conn)?.unwrap_or(0))
}

/// The first `limit` events with an id past `after` and up to `through`.
pub fn between(
    conn: &mut PgConnection,
    selection: &Selection,
    after: i64,
    through: i64,
    limit: i64,
) -> StoreResult<Vec<Recorded>> {
    let range = events::id.gt(after).and(events::id.le(through));
    let rows: Vec<Row> = selected(selection).filter(range).order(events::id).limit(limit).load(conn)?;
    Ok(rows.into_iter().map(Recorded::from).collect())
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub task_id: Option<String>,
    pub map_index: Option<i32>,
    pub try_number: Option<i32>,
    pub owner: Option<String>,
    pub name: Option<String>,
    pub excluded_names: Vec<String>,
    pub before: Option<Timestamp>,
    pub after: Option<Timestamp>,
    /// The id of the last entry of the page before, in a list that is ordered by id.
    pub cursor: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOrder {
    Id,
    At,
    Name,
    Owner,
    DagId,
    RunId,
    LogicalDate,
    TaskId,
    Extra,
}

fn filtered<'a>(selection: &'a Selection, filter: &'a EventFilter) -> events::BoxedQuery<'a, Pg> {
    let mut query = selected(selection);
    narrow!(query, &filter.task_id, |task_id| events::task_id.eq(task_id));
    narrow!(query, filter.map_index, |index| events::map_index.eq(index));
    narrow!(query, filter.try_number, |number| events::try_number.eq(number));
    narrow!(query, &filter.owner, |owner| events::owner.eq(owner));
    narrow!(query, &filter.name, |name| events::event.eq(name));
    narrow!(query, filter.before, |before| events::at.lt(before));
    narrow!(query, filter.after, |after| events::at.gt(after));
    if !filter.excluded_names.is_empty() {
        query = query.filter(events::event.ne_all(&filter.excluded_names));
    }
    query
}

pub fn list(
    conn: &mut PgConnection,
    selection: &Selection,
    filter: &EventFilter,
    page: Page<EventOrder>,
) -> StoreResult<Listed<Recorded>> {
    let query = match filter.cursor {
        Some(id) if page.descending => filtered(selection, filter).filter(events::id.lt(id)),
        Some(id) => filtered(selection, filter).filter(events::id.gt(id)),
        None => filtered(selection, filter),
    };
    let query = match page.order {
        EventOrder::Id => query,
        EventOrder::At => sorted!(query, page, events::at),
        EventOrder::Name => sorted!(query, page, events::event),
        EventOrder::Owner => sorted!(query, page, events::owner),
        EventOrder::DagId => sorted!(query, page, events::dag_id),
        EventOrder::RunId => sorted!(query, page, events::run_id),
        EventOrder::LogicalDate => sorted!(query, page, events::logical_date),
        EventOrder::TaskId => sorted!(query, page, events::task_id),
        EventOrder::Extra => sorted!(query, page, events::extra),
    };
    let whole = filtered(selection, filter).select(events::id);
    let listed: Listed<Row> =
        paging::fetch_on(conn, &page, filter.cursor.is_some(), sorted!(query, page, events::id), &whole)?;
    Ok(listed.map(Recorded::from))
}
