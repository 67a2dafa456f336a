//! Finding task instances and their tries for callers.

use diesel::{
    dsl::{InnerJoin, IntoBoxed, count_star, sql},
    pg::Pg,
    prelude::*,
    sql_types::{BigInt, Bool, Double, Integer, Text},
};

use super::{
    Json, Label, StoreResult,
    instances::{InstanceRow, is_unusual_end},
    paging::{self, narrow, narrow_between, narrow_to_dags, within_dag},
    run_lists::sole_key,
    schema::{dags, earlier_tries, runs, task_instances},
    sorted,
};
use crate::model::{
    Object,
    ids::{InstanceKey, Name, RunKey, VersionId},
    listing::{Bounds, DagScope, Listed, Page},
    state::TaskState,
    time::Timestamp,
};

/// A task instance with what is known of it beyond scheduling, and of its run.
#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = task_instances)]
pub struct InstanceEntry {
    #[diesel(embed)]
    pub row: InstanceRow,
    pub rendered: Option<Json<Object>>,
    pub rendered_map_index: Option<String>,
    pub note: Option<String>,
    #[diesel(embed)]
    pub run: RunHeading,
}

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = runs)]
pub struct RunHeading {
    pub dag_id: Label,
    pub run_id: Label,
    pub logical_date: Timestamp,
    pub version: VersionId,
}

impl InstanceEntry {
    pub fn key(&self) -> InstanceKey {
        InstanceKey { run: self.row.run, task_id: self.row.task_id.0.clone(), map_index: self.row.map_index }
    }
}

/// Names a task instance both ways.
#[derive(Clone, Debug)]
pub struct Reference {
    pub key: InstanceKey,
    pub operator: Name,
    pub run: RunHeading,
}

#[derive(Clone, Debug, Default)]
pub struct InstanceFilter {
    pub dags: DagScope,
    pub run_ids: Option<Vec<String>>,
    /// The version of the run.
    pub version: Option<VersionId>,
    pub task_ids: Option<Vec<Name>>,
    pub map_index: Bounds<i32>,
    pub states: Option<Vec<TaskState>>,
    pub pools: Option<Vec<String>>,
    pub queues: Option<Vec<String>>,
    pub logical_date: Bounds<Timestamp>,
    pub started_at: Bounds<Timestamp>,
    pub ended_at: Bounds<Timestamp>,
    pub updated_at: Bounds<Timestamp>,
    pub seconds: Bounds<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceOrder {
    /// By run, oldest made first, then by task id and map index. Only this order can go on from a key.
    Key,
    State,
    StartedAt,
    EndedAt,
    Duration,
}

/// More than the clocks of two replicas differ by.
const CLOCK_SKEW: chrono::TimeDelta = chrono::TimeDelta::hours(1);

const SECONDS: &str = "date_part('epoch', task_instances.ended_at - task_instances.started_at)";

fn matching(filter: &InstanceFilter) -> IntoBoxed<'_, InnerJoin<task_instances::table, runs::table>, Pg> {
    let mut query = task_instances::table.inner_join(runs::table).into_boxed();
    narrow_to_dags!(query, runs::dag_id, filter.dags);
    narrow!(query, &filter.run_ids, |run_ids| runs::run_id.eq_any(run_ids));
    if filter.run_ids.is_some() && filter.dags == DagScope::All {
        // Run ids are indexed under their DAGs.
        query = query.filter(runs::dag_id.eq_any(dags::table.select(dags::dag_id)));
    }
    narrow!(query, filter.version, |version| runs::version.eq(version.0));
    match filter.task_ids.as_deref() {
        None => {}
        Some([task_id]) => query = query.filter(task_instances::task_id.eq(&**task_id)),
        Some(task_ids) => query = query.filter(task_instances::task_id.eq_any(task_ids.iter().map(|id| &**id))),
    }
    if let Some(states) = &filter.states {
        let names = states.iter().map(|state| state.as_str());
        query = match states.iter().all(|&state| is_unusual_end(state)) {
            true => query.filter(task_instances::unusual_end.eq_any(names)),
            false => query.filter(task_instances::state.eq_any(names)),
        };
        // Only live runs have instances in these states, and their small index spares reading history.
        if states.iter().all(|&state| !state.is_finished() && state != TaskState::None) {
            query = query.filter(runs::is_live);
        }
    }
    narrow!(query, &filter.pools, |pools| task_instances::pool.eq_any(pools));
    narrow!(query, &filter.queues, |queues| task_instances::queue.eq_any(queues));
    narrow_between!(query, task_instances::map_index, filter.map_index);
    narrow_between!(query, runs::logical_date, filter.logical_date);
    narrow_between!(query, task_instances::started_at, filter.started_at);
    narrow_between!(query, task_instances::ended_at, filter.ended_at);
    narrow_between!(query, task_instances::updated_at, filter.updated_at);
    narrow_between!(query, sql::<Double>(SECONDS), filter.seconds);
    narrow!(query, runs_written_since(filter), |since| runs::is_live.or(runs::updated_at.ge(since)));
    query
}

/// Nothing happens to a task after its run was last written, so the runs' indexes spare reading older history.
fn runs_written_since(filter: &InstanceFilter) -> Option<Timestamp> {
    let since = [filter.started_at.from, filter.ended_at.from, filter.updated_at.from].into_iter().flatten().max();
    since?.checked_sub_signed(CLOCK_SKEW)
}

/// Where a search for recent tasks can begin. The planner, which takes them to be spread evenly, would read from the
/// start of history.
fn first_recent_run(conn: &mut PgConnection, filter: &InstanceFilter) -> StoreResult<Option<i64>> {
    let since = runs_written_since(filter);
    if filter.dags.sole().is_some() || since.or(filter.logical_date.from).is_none() {
        return Ok(None);
    }
    // The sum keeps the primary key from being walked here too.
    let mut recent = runs::table.select(diesel::dsl::min(runs::key + 0)).into_boxed();
    narrow!(recent, since, |since| runs::is_live.or(runs::updated_at.ge(since)));
    narrow_between!(recent, runs::logical_date, filter.logical_date);
    Ok(Some(recent.get_result::<Option<i64>>(conn)?.unwrap_or(i64::MAX)))
}

pub fn list(
    conn: &mut PgConnection,
    filter: &InstanceFilter,
    page: &Page<InstanceOrder>,
    after: Option<&InstanceKey>,
) -> StoreResult<Listed<InstanceEntry>> {
    let run = sole_key(conn, &filter.dags, filter.run_ids.as_deref().unwrap_or_default())?;
    let first = first_recent_run(conn, filter)?;
    let ordered = || match (run, first) {
        (Some(run), _) => matching(filter).filter(runs::key.eq(run.0)),
        (_, Some(first)) => matching(filter).filter(runs::key.ge(first).and(task_instances::run.ge(first))),
        _ => within_dag!(matching(filter), page, filter.dags.sole().is_some()),
    };
    let mut rows = ordered().select(InstanceEntry::as_select());
    if let Some(key) = after {
        let beyond = if page.descending { "<" } else { ">" };
        let row = sql::<Bool>(&format!("(run, task_id, map_index) {beyond} (")).bind::<BigInt, _>(key.run.0);
        let row = row.sql(", ").bind::<Text, _>(&*key.task_id).sql(", ").bind::<Integer, _>(key.map_index);
        rows = rows.filter(row.sql(&format!(") AND runs.key {beyond}= ")).bind::<BigInt, _>(key.run.0));
    }
    let rows = match page.order {
        InstanceOrder::Key => rows,
        InstanceOrder::State => sorted!(rows, page, task_instances::state),
        InstanceOrder::StartedAt => sorted!(rows, page, task_instances::started_at),
        InstanceOrder::EndedAt => sorted!(rows, page, task_instances::ended_at),
        InstanceOrder::Duration => sorted!(rows, page, sql::<Double>(SECONDS)),
    };
    let ties = Page { descending: page.descending && page.order == InstanceOrder::Key, ..*page };
    let rows = sorted!(rows, ties, task_instances::run);
    let rows = sorted!(rows, ties, task_instances::task_id);
    let rows = sorted!(rows, ties, task_instances::map_index);
    let mut whole = ordered().select(task_instances::run);
    // Without an order, the planner would hope to meet enough of them early in the table.
    if first.is_some() {
        whole = whole.order(task_instances::run);
    }
    paging::fetch_on(conn, page, after.is_some(), rows, &whole)
}

/// At most `limit` matching instances, by logical date.
pub fn references(conn: &mut PgConnection, filter: &InstanceFilter, limit: i64) -> StoreResult<Vec<Reference>> {
    let key = (task_instances::run, task_instances::task_id, task_instances::map_index);
    let rows = matching(filter)
        .select((key, task_instances::operator, RunHeading::as_select()))
        .order(runs::logical_date)
        .then_order_by(key);
    let rows: Vec<((RunKey, Label, i32), Label, RunHeading)> = rows.limit(limit).load(conn)?;
    let reference = |((run, Label(task_id), map_index), Label(operator), heading)| Reference {
        key: InstanceKey { run, task_id, map_index },
        operator,
        run: heading,
    };
    Ok(rows.into_iter().map(reference).collect())
}

pub fn find(
    conn: &mut PgConnection,
    (dag_id, run_id): (&str, &str),
    (task_id, map_index): (&str, i32),
) -> StoreResult<Option<InstanceEntry>> {
    let named = task_instances::table
        .inner_join(runs::table)
        .filter(runs::dag_id.eq(dag_id).and(runs::run_id.eq(run_id)))
        .filter(task_instances::task_id.eq(task_id).and(task_instances::map_index.eq(map_index)));
    Ok(named.select(InstanceEntry::as_select()).first(conn).optional()?)
}

/// Nothing once its run has ended or was deleted.
pub fn row_while_live(conn: &mut PgConnection, key: &InstanceKey) -> StoreResult<Option<InstanceRow>> {
    let keyed = task_instances::table.find((key.run.0, &*key.task_id, key.map_index));
    Ok(keyed.inner_join(runs::table).filter(runs::is_live).select(InstanceRow::as_select()).first(conn).optional()?)
}

/// Every try of a run's instances, or of one of them, by instance and number.
pub fn tries(conn: &mut PgConnection, run: RunKey, only: Option<&InstanceKey>) -> StoreResult<Vec<InstanceRow>> {
    use earlier_tries as old;
    use task_instances as new;
    let columns = (
        old::run,
        old::task_id,
        old::map_index,
        old::state,
        old::try_number,
        old::max_tries,
        old::operator,
        old::pool,
        old::pool_slots,
        old::queue,
        old::priority,
        old::version,
        old::queued_at,
        old::started_at,
        old::ended_at,
        old::updated_at,
        old::hostname,
        old::unixname,
        old::pid,
        old::cause,
        old::course,
        old::unusual_end,
    );
    let mut earlier = old::table.filter(old::run.eq(run.0)).select(columns).into_boxed();
    narrow!(earlier, only, |key| old::task_id.eq(&*key.task_id).and(old::map_index.eq(key.map_index)));
    let mut latest = new::table.filter(new::run.eq(run.0)).select(InstanceRow::as_select()).into_boxed();
    narrow!(latest, only, |key| new::task_id.eq(&*key.task_id).and(new::map_index.eq(key.map_index)));
    // In this order, a try that is replaced meanwhile is found twice rather than not at all.
    let latest: Vec<InstanceRow> = latest.load(conn)?;
    let mut tries: Vec<InstanceRow> = earlier.load(conn)?;
    tries.extend(latest);
    // An instance that waits for its next try still has the number of its last, which is kept as it ended.
    let place = |row: &InstanceRow| (row.task_id.0.clone(), row.map_index, row.try_number);
    tries.sort_by_key(place);
    tries.dedup_by_key(|row| place(row));
    Ok(tries)
}

/// How many instances each task of a run has in each state, where it has any.
pub fn count_by_state(conn: &mut PgConnection, run: RunKey) -> StoreResult<Vec<(Label, TaskState, i64)>> {
    let (task_id, state) = (task_instances::task_id, task_instances::state);
    let groups = task_instances::table.filter(task_instances::run.eq(run.0)).group_by((task_id, state));
    Ok(groups.select((task_id, state, count_star())).load(conn)?)
}

pub fn set_note(conn: &mut PgConnection, key: &InstanceKey, note: Option<&str>) -> StoreResult<()> {
    let keyed = task_instances::table.find((key.run.0, &*key.task_id, key.map_index));
    diesel::update(keyed).set(task_instances::note.eq(note)).execute(conn)?;
    Ok(())
}
