//! Between the API's messages and the service's types.

use std::str::FromStr;

use chrono::{DateTime, Datelike, SubsecRound};
use serde::de::DeserializeOwned;

use super::proto::v1::{self, deployment};
use crate::{
    model::{
        event::Recorded,
        ids::{Name, UNMAPPED},
        listing::{self, DagScope, Page},
        time::{Span, Timestamp},
    },
    service::{
        Error, Result,
        dags::Dag,
        deployment::Deployed,
        instances::{InstanceName, TaskInstance},
        reruns::Reference,
        runs::{NotedRun, RunName},
        triggers::Awaited,
    },
};

/// Refuses NUL, which Postgres cannot hold in text.
pub(super) fn text(text: String) -> Result<String> {
    if text.contains('\0') {
        Err(Error::invalid(format!("{text:?} holds a NUL character, which text may not")))
    } else {
        Ok(text)
    }
}

/// A filter that is empty lets everything through.
pub(super) fn any_of<T: From<String>>(texts: Vec<String>) -> Result<Option<Vec<T>>> {
    let values: Vec<T> = texts.into_iter().map(|value| text(value).map(T::from)).collect::<Result<_>>()?;
    Ok((!values.is_empty()).then_some(values))
}

pub(super) fn scope(dag_ids: Vec<String>) -> Result<DagScope> {
    Ok(any_of::<Name>(dag_ids)?.map_or(DagScope::All, |ids| DagScope::Only(ids.into_iter().collect())))
}

pub(super) fn states<State: FromStr>(names: &[String]) -> Result<Option<Vec<State>>> {
    let state = |name: &String| name.parse().map_err(|_| Error::invalid(format!("{name:?} is not a state")));
    (!names.is_empty()).then(|| names.iter().map(state).collect()).transpose()
}

pub(super) fn seconds(seconds: f64) -> Result<Span> {
    Span::from_seconds(seconds).map_err(Error::invalid)
}

pub(super) fn moment(given: prost_types::Timestamp) -> Result<Timestamp> {
    let moment = u32::try_from(given.nanos).ok().and_then(|nanos| DateTime::from_timestamp(given.seconds, nanos));
    let moment = moment.filter(|moment| (1..=9999).contains(&moment.year()));
    Ok(moment.ok_or_else(|| Error::invalid("a timestamp lies outside the years 1 to 9999"))?.trunc_subsecs(6))
}

fn stamp(moment: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: moment.timestamp(), nanos: moment.timestamp_subsec_nanos().cast_signed() }
}

/// The page that is asked for, and the position that its token stands for.
pub(super) fn page<Order, Position: DeserializeOwned>(
    paging: Option<v1::Paging>,
    order: Order,
) -> Result<(Page<Order>, Option<Position>)> {
    let v1::Paging { size, token } = paging.unwrap_or_default();
    let unknown = || Error::invalid("`token` is not a `next_page_token` of this list");
    let position = (!token.is_empty()).then(|| listing::position_of(&token).ok_or_else(unknown)).transpose()?;
    let limit = if size == 0 { listing::MAX_PAGE_LENGTH } else { listing::MAX_PAGE_LENGTH.min(size) };
    Ok((Page::first(limit.into(), order), position))
}

pub(super) fn run_name(dag_id: String, run_id: String) -> Result<RunName> {
    Ok(RunName { dag_id: text(dag_id)?, run_id: text(run_id)? })
}

impl TryFrom<v1::TaskInstanceName> for InstanceName {
    type Error = Error;

    fn try_from(name: v1::TaskInstanceName) -> Result<Self> {
        let (run, map_index) = (run_name(name.dag_id, name.run_id)?, name.map_index.unwrap_or(UNMAPPED));
        Ok(Self { run, task_id: text(name.task_id)?, map_index })
    }
}

fn instance_name(dag_id: &str, run_id: &str, task_id: &str, map_index: i32) -> v1::TaskInstanceName {
    let map_index = (map_index != UNMAPPED).then_some(map_index);
    v1::TaskInstanceName { dag_id: dag_id.into(), run_id: run_id.into(), task_id: task_id.into(), map_index }
}

impl From<Reference> for v1::TaskInstanceName {
    fn from(Reference { key, run, .. }: Reference) -> Self {
        instance_name(&run.dag_id.0, &run.run_id.0, &key.task_id, key.map_index)
    }
}

impl From<Deployed> for v1::Deployment {
    fn from(Deployed { dags, deactivated, warnings, .. }: Deployed) -> Self {
        let dags = dags.into_iter().map(|dag| deployment::DeployedDag {
            dag_id: dag.dag_id,
            version: dag.version,
            change: dag.change.to_string(),
            is_paused: dag.is_paused,
            runs_due: dag.runs_due as u64,
        });
        let warnings = warnings.into_iter().map(|it| deployment::Warning {
            file: it.file,
            line: it.warning.line,
            message: it.warning.message,
        });
        Self { dags: dags.collect(), deactivated, warnings: warnings.collect() }
    }
}

impl From<Dag> for v1::Dag {
    fn from(dag: Dag) -> Self {
        let spec = dag.plan.spec();
        Self {
            dag_id: spec.dag_id.to_string(),
            version: dag.plan.version.number,
            is_paused: dag.entry.is_paused,
            is_active: dag.entry.is_active,
            description: spec.description.clone(),
            tags: spec.tags.clone(),
            schedule: dag.plan.timetable.summary(),
            timezone: spec.timing.timezone.name().into(),
            next_run_at: dag.upcoming().next().map(|next| stamp(next.run_after)),
            task_ids: spec.tasks.iter().map(|task| task.task_id.to_string()).collect(),
        }
    }
}

impl From<NotedRun> for v1::Run {
    fn from(NotedRun { run, note }: NotedRun) -> Self {
        Self {
            dag_id: run.dag_id.to_string(),
            run_id: run.run_id.to_string(),
            run_type: run.run_type.to_string(),
            state: run.state.to_string(),
            logical_date: Some(stamp(run.logical_date)),
            data_interval_start: Some(stamp(run.interval.start)),
            data_interval_end: Some(stamp(run.interval.end)),
            started_at: run.started_at.map(stamp),
            ended_at: run.ended_at.map(stamp),
            conf_json: serde_json::json!(run.conf).to_string(),
            note,
            cause: run.cause,
            obstacle: None,
        }
    }
}

impl From<Awaited> for v1::Run {
    fn from(Awaited { run, obstacle }: Awaited) -> Self {
        Self { obstacle: obstacle.map(|(_, detail)| detail), ..run.into() }
    }
}

impl From<TaskInstance> for v1::TaskInstance {
    fn from(TaskInstance { entry, .. }: TaskInstance) -> Self {
        let (row, run) = (entry.row, entry.run);
        Self {
            name: Some(instance_name(&run.dag_id.0, &run.run_id.0, &row.task_id.0, row.map_index)),
            state: row.state.to_string(),
            try_number: row.try_number,
            operator: row.operator.0.to_string(),
            pool: row.pool.0.to_string(),
            queue: row.queue.0.to_string(),
            started_at: row.started_at.map(stamp),
            ended_at: row.ended_at.map(stamp),
            hostname: row.hostname.map(|name| name.0.to_string()),
            cause: row.cause.map(|cause| cause.0.to_string()),
        }
    }
}

impl From<Recorded> for v1::Event {
    fn from(Recorded { id, at, event }: Recorded) -> Self {
        let spell = |name: Option<Name>| name.map(|name| name.to_string());
        Self {
            id,
            at: Some(stamp(at)),
            event: event.event,
            owner: spell(event.owner),
            dag_id: spell(event.dag_id),
            run_id: spell(event.run_id),
            task_id: spell(event.task_id),
            map_index: event.map_index,
            try_number: event.try_number,
            extra_json: event.extra,
        }
    }
}
