//! What the scheduler and running tasks ask about runs that may have ended long ago.

use diesel::{dsl::exists, prelude::*};
use serde_json::Value;

use super::{
    Json, Label, StoreResult,
    instances::InstanceRow,
    paging::{narrow, narrow_between},
    runs::RunRow,
    schema::{chore_outcomes, dataset_deliveries, dataset_events, log_chunks, runs, task_instances, xcoms},
};
use crate::{
    model::{
        Object,
        dataset::{DatasetEvent, EventSource},
        ids::{ChoreId, DatasetEventId, InstanceKey, Name, RunKey},
        job::Outcome,
        run::{Run, RunQuery, Try, XCom, XComQuery, default_run_id},
        state::{RunType, TaskState},
        time::{Interval, Timestamp},
    },
    rules::{
        board::{Answer, Board, Question},
        graph::TaskIndex,
        past::{self, Predecessor},
        plan::Plan,
    },
};

pub fn answer(conn: &mut PgConnection, board: &Board, question: &Question) -> StoreResult<Answer> {
    Ok(match question {
        Question::IsDateTaken { dag_id, logical_date } => {
            let of_dag = runs::table.filter(runs::dag_id.eq(&**dag_id));
            let run_id = default_run_id(RunType::Scheduled, logical_date);
            let (by_date, by_id) =
                (of_dag.filter(runs::logical_date.eq(logical_date)), of_dag.filter(runs::run_id.eq(&*run_id)));
            Answer::IsDateTaken(diesel::select(exists(by_date).or(exists(by_id))).get_result(conn)?)
        }
        Question::QueuedEvents { dag_id } => {
            let queued = dataset_deliveries::dag_id.eq(&**dag_id).and(dataset_deliveries::run.is_null());
            let events = dataset_deliveries::table.inner_join(dataset_events::table).filter(queued);
            Answer::QueuedEvents(into_events(events.select(DatasetEventRow::as_select()).load(conn)?))
        }
        Question::Predecessor { run, task } => {
            match board.run_with_plan(*run).filter(|(_, plan)| *task < plan.tasks.len()) {
                Some((run, plan)) => Answer::Predecessor(predecessor(conn, run, plan, *task)?.map(Box::new)),
                None => Answer::Predecessor(None),
            }
        }
        Question::LatestStates { dag_id, count } => {
            let latest =
                find_runs(conn, &RunQuery { dag_id: dag_id.clone(), limit: Some(*count), ..RunQuery::default() })?;
            Answer::LatestStates(latest.iter().map(|run| run.state).collect())
        }
    })
}

/// A DAG that catches up looks back past manual runs, as in Airflow.
fn predecessor(conn: &mut PgConnection, run: &Run, plan: &Plan, task: TaskIndex) -> StoreResult<Option<Predecessor>> {
    let earlier = runs::dag_id.eq(&*run.dag_id).and(runs::logical_date.lt(run.logical_date));
    let passed_over: &[&str] = if plan.spec().timing.catchup { &[RunType::Manual.as_str()] } else { &[] };
    let before =
        runs::table.filter(earlier).filter(runs::run_type.ne_all(passed_over)).order(runs::logical_date.desc());
    let Some(before) = before.select(RunRow::as_select()).first(conn).optional()? else { return Ok(None) };
    let states = task_states(conn, before.key, &past::relevant_tasks(plan, task))?;
    let task_id = &plan.task(task).task_id;
    let task_ran_before = states.iter().any(|(other, _)| other == task_id) || {
        let instances = task_instances::table.inner_join(runs::table).filter(earlier);
        diesel::select(exists(instances.filter(task_instances::task_id.eq(&**task_id)))).get_result(conn)?
    };
    Ok(Some(Predecessor { run: before.into(), states, task_ran_before }))
}

/// The states that the instances of some tasks are in, each pair once.
pub fn task_states(conn: &mut PgConnection, run: RunKey, task_ids: &[Name]) -> StoreResult<Vec<(Name, TaskState)>> {
    let columns = (task_instances::task_id, task_instances::state);
    let of_tasks = task_instances::run.eq(run.0).and(task_instances::task_id.eq_any(texts(task_ids)));
    let states: Vec<(Label, TaskState)> =
        task_instances::table.filter(of_tasks).select(columns).distinct().order(columns).load(conn)?;
    Ok(states.into_iter().map(|(task_id, state)| (task_id.0, state)).collect())
}

pub fn find_runs(conn: &mut PgConnection, wanted: &RunQuery) -> StoreResult<Vec<Run>> {
    let mut query = runs::table.filter(runs::dag_id.eq(&*wanted.dag_id)).select(RunRow::as_select()).into_boxed();
    narrow!(query, &wanted.run_id, |run_id| runs::run_id.eq(&**run_id));
    narrow!(query, wanted.state, |state| runs::state.eq(state.as_str()));
    narrow!(query, wanted.run_type, |run_type| runs::run_type.eq(run_type.as_str()));
    narrow_between!(query, runs::logical_date, wanted);
    narrow!(query, wanted.before, |before| runs::logical_date.lt(before));
    let rows = query.order(runs::logical_date.desc()).limit(wanted.limit.map_or(i64::MAX, i64::from)).load(conn)?;
    Ok(rows.into_iter().map(Run::from).collect())
}

/// The last `count` chunks of a try's log, joined.
pub fn log_end(conn: &mut PgConnection, instance: &InstanceKey, try_number: i32, count: i64) -> StoreResult<Vec<u8>> {
    let of_try = log_chunks::table
        .filter(log_chunks::run.eq(instance.run.0).and(log_chunks::task_id.eq(&*instance.task_id)))
        .filter(log_chunks::map_index.eq(instance.map_index).and(log_chunks::try_number.eq(try_number)));
    let last_first = of_try.order((log_chunks::lease.desc(), log_chunks::sequence.desc())).limit(count);
    let chunks: Vec<Vec<u8>> = last_first.select(log_chunks::bytes).load(conn)?;
    Ok(chunks.into_iter().rev().flatten().collect())
}

/// The runs whose data interval shares a moment with `interval`, oldest first. An interval excludes its end,
/// unless it is a single moment.
pub fn overlapping_runs(conn: &mut PgConnection, dag_id: &str, interval: Interval) -> StoreResult<Vec<Run>> {
    let starts_in_time = runs::interval_start.lt(interval.end).or(runs::interval_start.le(interval.start));
    let lasts_long_enough = runs::interval_end.gt(interval.start).or(runs::interval_start.ge(interval.start));
    let overlapping = runs::table.filter(runs::dag_id.eq(dag_id).and(starts_in_time).and(lasts_long_enough));
    let rows = overlapping.order(runs::logical_date).select(RunRow::as_select()).load(conn)?;
    Ok(rows.into_iter().map(Run::from).collect())
}

pub fn tries(conn: &mut PgConnection, run: RunKey, task_ids: Option<&[Name]>) -> StoreResult<Vec<Try>> {
    let mut query =
        task_instances::table.filter(task_instances::run.eq(run.0)).select(InstanceRow::as_select()).into_boxed();
    narrow!(query, task_ids, |task_ids| task_instances::task_id.eq_any(texts(task_ids)));
    let rows = query.order((task_instances::task_id, task_instances::map_index)).load(conn)?;
    let latest = |InstanceRow { task_id, map_index, state, try_number, max_tries, started_at, ended_at, .. }| Try {
        task_id: task_id.0,
        map_index,
        state,
        try_number,
        max_tries,
        started_at,
        ended_at,
    };
    Ok(rows.into_iter().map(latest).collect())
}

pub fn find_xcoms(conn: &mut PgConnection, wanted: &XComQuery) -> StoreResult<Vec<XCom>> {
    let of_dag = runs::dag_id.eq(&*wanted.dag_id);
    let columns = (xcoms::task_id, xcoms::map_index, xcoms::key, xcoms::value);
    let mut query = xcoms::table.inner_join(runs::table).filter(of_dag).select(columns).into_boxed();
    if wanted.include_prior_dates {
        let own = runs::table.filter(of_dag.and(runs::run_id.eq(&*wanted.run_id))).select(runs::logical_date);
        let Some(logical_date) = own.first::<Timestamp>(conn).optional()? else { return Ok(Vec::new()) };
        query = query.filter(runs::logical_date.le(logical_date));
    } else {
        query = query.filter(runs::run_id.eq(&*wanted.run_id));
    }
    narrow!(query, &wanted.task_ids, |task_ids| xcoms::task_id.eq_any(texts(task_ids)));
    narrow!(query, &wanted.key, |key| xcoms::key.eq(key));
    narrow!(query, &wanted.map_indexes, |map_indexes| xcoms::map_index.eq_any(map_indexes));
    let newest_first = (runs::logical_date.desc(), xcoms::at.desc(), xcoms::map_index);
    let rows: Vec<(Label, i32, String, Json<Value>)> =
        query.order(newest_first).limit(wanted.limit.map_or(i64::MAX, i64::from)).load(conn)?;
    Ok(rows
        .into_iter()
        .map(|(task_id, map_index, key, value)| XCom { task_id: task_id.0, map_index, key, value: value.0 })
        .collect())
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = dataset_events)]
pub struct DatasetEventRow {
    id: DatasetEventId,
    uri: Label,
    at: Timestamp,
    extra: Json<Object>,
    source_dag_id: Option<Label>,
    source_run_id: Option<Label>,
    source_task_id: Option<Label>,
    source_map_index: Option<i32>,
    source_interval_start: Option<Timestamp>,
    source_interval_end: Option<Timestamp>,
}

impl From<DatasetEventRow> for DatasetEvent {
    fn from(row: DatasetEventRow) -> Self {
        let source = || {
            Some(EventSource {
                dag_id: row.source_dag_id?.0,
                run_id: row.source_run_id?.0,
                task_id: row.source_task_id?.0,
                map_index: row.source_map_index?,
                interval: Interval { start: row.source_interval_start?, end: row.source_interval_end? },
            })
        };
        Self { source: source(), id: row.id, uri: row.uri.0, at: row.at, extra: row.extra.0 }
    }
}

/// Oldest first.
fn into_events(mut rows: Vec<DatasetEventRow>) -> Vec<DatasetEvent> {
    rows.sort_by_key(|row| row.id);
    rows.into_iter().map(DatasetEvent::from).collect()
}

pub fn triggering_events(conn: &mut PgConnection, run: RunKey) -> StoreResult<Vec<DatasetEvent>> {
    let events = dataset_deliveries::table.inner_join(dataset_events::table).filter(dataset_deliveries::run.eq(run.0));
    Ok(into_events(events.select(DatasetEventRow::as_select()).load(conn)?))
}

pub fn latest_dataset_events(conn: &mut PgConnection, uri: &str, count: i64) -> StoreResult<Vec<DatasetEvent>> {
    let latest =
        dataset_events::table.filter(dataset_events::uri.eq(uri)).order(dataset_events::id.desc()).limit(count);
    Ok(into_events(latest.select(DatasetEventRow::as_select()).load(conn)?))
}

/// Takes the outcome of a chore, if it has one yet.
pub fn take_chore_outcome(conn: &mut PgConnection, id: ChoreId) -> StoreResult<Option<Outcome>> {
    let taken = diesel::delete(chore_outcomes::table.find(id.0)).returning(chore_outcomes::outcome);
    Ok(taken.get_result::<Json<Outcome>>(conn).optional()?.map(|outcome| outcome.0))
}

/// Forgets the outcomes whose callers never came for them.
pub fn forget_chore_outcomes(conn: &mut PgConnection, before: Timestamp) -> StoreResult<()> {
    diesel::delete(chore_outcomes::table.filter(chore_outcomes::at.lt(before))).execute(conn)?;
    Ok(())
}

fn texts(names: &[Name]) -> Vec<&str> {
    names.iter().map(|name| &**name).collect()
}
