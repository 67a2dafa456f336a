//! Finding runs for callers.

use diesel::{dsl::count_star, pg::Pg, prelude::*};
use serde::{Deserialize, Serialize};

use super::{
    Label, StoreResult,
    paging::{self, narrow, narrow_between, narrow_to_dags, within_dag},
    runs::RunRow,
    schema::{dags, runs},
    sorted,
};
use crate::model::{
    ids::{BackfillId, RunKey, VersionId},
    listing::{Bounds, DagScope, Listed, Page},
    run::Run,
    state::{RunState, RunType},
    time::Timestamp,
};

#[derive(Clone, Debug)]
pub struct NotedRun {
    pub run: Run,
    pub note: Option<String>,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = runs)]
struct NotedRow {
    #[diesel(embed)]
    row: RunRow,
    note: Option<String>,
}

impl From<NotedRow> for NotedRun {
    fn from(NotedRow { row, note }: NotedRow) -> Self {
        Self { run: row.into(), note }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub dags: DagScope,
    pub states: Option<Vec<RunState>>,
    pub backfill: Option<BackfillId>,
    pub logical_date: Bounds<Timestamp>,
    pub started_at: Bounds<Timestamp>,
    pub ended_at: Bounds<Timestamp>,
    pub updated_at: Bounds<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOrder {
    Creation,
    LogicalDate,
    DagId,
    RunId,
    State,
    StartedAt,
    EndedAt,
    UpdatedAt,
    IsManual,
    Conf,
}

impl RunOrder {
    /// Whether a list in this order can go on from a [`RunPosition`]. It can if no run ever moves in it.
    pub fn can_resume(self) -> bool {
        matches!(self, Self::Creation | Self::LogicalDate)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RunPosition(Timestamp, RunKey);

impl NotedRun {
    pub fn position(&self) -> RunPosition {
        RunPosition(self.run.logical_date, self.run.key)
    }
}

fn matching(filter: &RunFilter) -> runs::BoxedQuery<'_, Pg> {
    let mut query = runs::table.into_boxed();
    // The small index of live runs spares reading history.
    let unfinished = filter.states.as_deref().filter(|states| !states.iter().any(|state| state.is_finished()));
    narrow!(query, unfinished, |_| runs::is_live);
    if let (Some(dag_id), Some([first, rest @ ..])) = (filter.dags.sole(), unfinished) {
        // What clients poll. With no array among its parameters, Postgres stops planning it anew for each call.
        let second = rest.iter().find(|&state| state != first).unwrap_or(first);
        let is_wanted = runs::state.eq(first.as_str()).or(runs::state.eq(second.as_str()));
        query = query.filter(runs::dag_id.eq(&**dag_id)).filter(is_wanted);
    } else {
        narrow_to_dags!(query, runs::dag_id, filter.dags);
        narrow!(query, &filter.states, |states| runs::state.eq_any(states.iter().map(|state| state.as_str())));
    }
    narrow!(query, filter.backfill, |backfill| runs::backfill.eq(backfill.0));
    narrow_between!(query, runs::logical_date, filter.logical_date);
    narrow_between!(query, runs::started_at, filter.started_at);
    narrow_between!(query, runs::ended_at, filter.ended_at);
    narrow_between!(query, runs::updated_at, filter.updated_at);
    query
}

pub fn list(
    conn: &mut PgConnection,
    filter: &RunFilter,
    page: &Page<RunOrder>,
    after: Option<RunPosition>,
) -> StoreResult<Listed<NotedRun>> {
    let ordered = || within_dag!(matching(filter), page, filter.dags.sole().is_some());
    let mut rows = ordered().select(NotedRow::as_select());
    if let Some(RunPosition(date, RunKey(key))) = after {
        let (dated, keyed) = (runs::logical_date, runs::key);
        rows = match (page.order, page.descending) {
            (RunOrder::LogicalDate, false) => rows.filter(dated.ge(date).and(dated.gt(date).or(keyed.gt(key)))),
            (RunOrder::LogicalDate, true) => rows.filter(dated.le(date).and(dated.lt(date).or(keyed.lt(key)))),
            (_, false) => rows.filter(keyed.gt(key)),
            (_, true) => rows.filter(keyed.lt(key)),
        };
    }
    let rows = match page.order {
        RunOrder::Creation => rows,
        RunOrder::LogicalDate => sorted!(rows, page, runs::logical_date),
        RunOrder::DagId => sorted!(rows, page, runs::dag_id),
        RunOrder::RunId => sorted!(rows, page, runs::run_id),
        RunOrder::State => sorted!(rows, page, runs::state),
        RunOrder::StartedAt => sorted!(rows, page, runs::started_at),
        RunOrder::EndedAt => sorted!(rows, page, runs::ended_at),
        RunOrder::UpdatedAt => sorted!(rows, page, runs::updated_at),
        RunOrder::IsManual => sorted!(rows, page, runs::run_type.eq(RunType::Manual.as_str())),
        RunOrder::Conf => sorted!(rows, page, runs::conf),
    };
    let whole = ordered().select(runs::key);
    let listed: Listed<NotedRow> =
        paging::fetch_on(conn, page, after.is_some(), sorted!(rows, page, runs::key), &whole)?;
    Ok(listed.map(NotedRun::from))
}

/// The versions that the matching runs have.
pub fn versions(conn: &mut PgConnection, filter: &RunFilter) -> StoreResult<Vec<VersionId>> {
    Ok(matching(filter).select(runs::version).distinct().load(conn)?)
}

/// The date, key and state of each matching run, oldest first.
pub fn survey(conn: &mut PgConnection, filter: &RunFilter) -> StoreResult<Vec<(Timestamp, RunKey, RunState)>> {
    Ok(matching(filter).select((runs::logical_date, runs::key, runs::state)).order(runs::logical_date).load(conn)?)
}

pub fn find(conn: &mut PgConnection, dag_id: &str, run_id: &str) -> StoreResult<Option<NotedRun>> {
    let named = runs::table.filter(runs::dag_id.eq(dag_id).and(runs::run_id.eq(run_id)));
    Ok(named.select(NotedRow::as_select()).first::<NotedRow>(conn).optional()?.map(NotedRun::from))
}

/// The key of the run that a filter names, if it names just one. With it, primary keys serve the order of its parts.
pub(super) fn sole_key(conn: &mut PgConnection, scope: &DagScope, run_ids: &[String]) -> StoreResult<Option<RunKey>> {
    let (Some(dag_id), [run_id]) = (scope.sole(), run_ids) else { return Ok(None) };
    let named = runs::table.filter(runs::dag_id.eq(&**dag_id).and(runs::run_id.eq(run_id)));
    Ok(named.select(runs::key).first(conn).optional()?)
}

/// A run, and whether its DAG is paused.
pub fn find_with_pause(conn: &mut PgConnection, key: RunKey) -> StoreResult<Option<(NotedRun, bool)>> {
    let joined = runs::table.inner_join(dags::table.on(dags::dag_id.eq(runs::dag_id))).filter(runs::key.eq(key.0));
    let row = joined.select((NotedRow::as_select(), dags::is_paused)).first::<(NotedRow, bool)>(conn);
    Ok(row.optional()?.map(|(row, is_paused)| (row.into(), is_paused)))
}

/// The run that was made under an idempotency key, with the digest of its request.
pub fn find_repeated(
    conn: &mut PgConnection,
    dag_id: &str,
    idempotency_key: &str,
) -> StoreResult<Option<(NotedRun, Option<String>)>> {
    let keyed = runs::table.filter(runs::dag_id.eq(dag_id).and(runs::idempotency_key.eq(idempotency_key)));
    let row = keyed.select((NotedRow::as_select(), runs::request_digest)).first::<(NotedRow, Option<String>)>(conn);
    Ok(row.optional()?.map(|(row, digest)| (row.into(), digest)))
}

pub fn set_note(conn: &mut PgConnection, key: RunKey, note: Option<&str>) -> StoreResult<()> {
    diesel::update(runs::table.find(key.0)).set(runs::note.eq(note)).execute(conn)?;
    Ok(())
}

/// How many runs each of these DAGs has in each state, where it has any.
pub fn count_by_state(conn: &mut PgConnection, dag_ids: Vec<&str>) -> StoreResult<Vec<(Label, RunState, i64)>> {
    let groups = runs::table.filter(runs::dag_id.eq_any(dag_ids)).group_by((runs::dag_id, runs::state));
    Ok(groups.select((runs::dag_id, runs::state, count_star())).load(conn)?)
}
