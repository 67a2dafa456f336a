//! ExternalTaskSensor. It does not poll: the server wakes it when what it waits for changes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use chrono::Utc;

use super::{
    Dag, Halt, Task, patiently,
    sensor::{Poke, Sensor},
};
use crate::{
    coordinator::{CallResult, RunChoice, Sighting, Subject},
    model::{
        ids::Name,
        job::Failure,
        operators::{ExternalTaskSensor, Matching},
        run::RunQuery,
        state::{RunType, TaskState},
        time::{Interval, Span, Timestamp, isoformat},
    },
    rules::timetable::Timetable,
};

/// How long one call may wait for a change. A deploy wakes no watcher, so this is also how soon one is noticed.
pub(super) const WATCH_TIMEOUT: Span = Span::seconds(300);

pub struct Lookout {
    wanted: ExternalTaskSensor,
    must_check_existence: bool,
}

impl Lookout {
    pub fn new(wanted: ExternalTaskSensor) -> Self {
        Self { must_check_existence: wanted.check_existence, wanted }
    }

    /// This run's logical date and interval, moved back by `execution_delta`.
    fn dates(&self, task: &Task) -> (Timestamp, Interval) {
        let (run, delta) = (task.run(), self.wanted.execution_delta.unwrap_or_default().0);
        (run.logical_date - delta, Interval { start: run.interval.start - delta, end: run.interval.end - delta })
    }

    fn runs(&self, task: &Task) -> RunChoice {
        let (date, interval) = self.dates(task);
        match (&self.wanted.execution_dates, self.wanted.matching) {
            (Some(dates), _) => RunChoice::Dates(BTreeSet::from_iter(dates.clone()).into_iter().collect()),
            (None, Matching::Exact) => RunChoice::Dates(vec![date]),
            (None, Matching::Latest) => RunChoice::Latest(date),
            (None, Matching::Overlapping) => RunChoice::Overlapping(interval),
        }
    }

    /// The other DAG's definition, if it has one and this poke needs it.
    async fn other_dag(&self, task: &Task) -> CallResult<Option<Arc<Dag>>> {
        let wanted = &self.wanted;
        if !self.must_check_existence && wanted.external_task_group_id.is_none() && wanted.matching == Matching::Exact {
            return Ok(None);
        }
        let calls = task.host.calls();
        match patiently(|| calls.latest_version(wanted.external_dag_id.clone())).await? {
            Some(version) => task.host.dag(version).await.map(Some),
            None => Ok(None),
        }
    }

    /// The tasks to wait for; nothing while they are a group that is not known.
    fn task_ids(&self, other: Option<&Dag>) -> Option<Vec<Name>> {
        let Some(group_id) = &self.wanted.external_task_group_id else { return Some(self.wanted.task_ids()) };
        let tasks = &other?.spec().tasks;
        let members: Vec<Name> = other?.members(group_id).into_iter().map(|task| tasks[task].task_id.clone()).collect();
        (!members.is_empty()).then_some(members)
    }

    fn check_existence(&self, other: Option<&Dag>) -> Result<(), Failure> {
        let missing = |what: String| Failure::new(format!("{what} does not exist"));
        let dag_id = &self.wanted.external_dag_id;
        let other = other.ok_or_else(|| missing(format!("the DAG `{dag_id}`")))?;
        let task_ids =
            self.task_ids(Some(other)).ok_or_else(|| missing(format!("{}the DAG `{dag_id}`", self.part())))?;
        match task_ids.iter().find(|task_id| other.graph.find(task_id).is_none()) {
            Some(task_id) => Err(missing(format!("the task `{task_id}` in the DAG `{dag_id}`"))),
            None => Ok(()),
        }
    }

    /// Whether the other DAG's schedule has yet to make a run that counts. The runs that exist say too little then:
    /// yesterday's would pass for the latest, and the first hour of a day for all of it.
    async fn more_runs_will_come(&self, task: &Task, other: Option<&Dag>) -> Result<bool, Failure> {
        let Some(other) = other.filter(|_| self.wanted.matching != Matching::Exact) else { return Ok(false) };
        let (dag_id, calls) = (self.wanted.external_dag_id.clone(), task.host.calls());
        let query = RunQuery { dag_id, run_type: Some(RunType::Scheduled), limit: Some(1), ..RunQuery::default() };
        let last = patiently(|| calls.runs(query.clone())).await?.first().map(|run| run.interval);
        let next = Timetable::new(&other.spec().timing).map_err(Failure::new)?.next(last, Utc::now());
        let (date, interval) = self.dates(task);
        Ok(next.is_some_and(|next| match self.wanted.matching {
            Matching::Overlapping => next.interval.start < interval.end || next.interval.start <= interval.start,
            _ => next.logical_date <= date && next.run_after <= interval.end.max(date),
        }))
    }

    /// Ends the sensor if something that it watches is in one of `failed_states` or `skipped_states`.
    fn check_for_setbacks(&self, found: &[Sighting], subject: &Subject) -> Result<(), Halt> {
        let first_in = |states: &Option<Vec<String>>| {
            found.iter().find_map(|run| {
                let state = states_in(run, subject).find(|state| states.iter().flatten().any(|one| one == state))?;
                let (part, dag_id) = (self.part(), &subject.dag_id);
                Some(format!("Found the state `{state}` on {part}the run `{}` of the DAG `{dag_id}`", run.run_id))
            })
        };
        match (first_in(&self.wanted.failed_states), first_in(&self.wanted.skipped_states)) {
            (Some(message), _) => Err(Failure::new(message).into()),
            (None, Some(message)) => Err(Halt::Skipped(message)),
            (None, None) => Ok(()),
        }
    }

    fn is_satisfied(&self, found: &[Sighting], subject: &Subject) -> bool {
        let allowed = self.wanted.allowed();
        let has_every_task = |run: &Sighting| {
            // A run that began before a task joined the group will never have it.
            let is_final = self.wanted.external_task_group_id.is_some() && run.state.is_finished();
            let has = |task_id: &Name| run.tasks.iter().any(|(found, _)| found == task_id);
            if is_final { subject.task_ids.iter().any(has) } else { subject.task_ids.iter().all(has) }
        };
        let has_every_run = match &subject.runs {
            RunChoice::Dates(dates) => dates.iter().all(|date| found.iter().any(|run| run.logical_date == *date)),
            _ => !found.is_empty(),
        };
        let is_allowed = |run: &Sighting| states_in(run, subject).all(|state| allowed.contains(&state));
        has_every_run && found.iter().all(|run| has_every_task(run) && is_allowed(run))
    }

    /// The words that name the awaited tasks before their run or DAG.
    fn part(&self) -> String {
        match (&self.wanted.external_task_group_id, self.wanted.task_ids().as_slice()) {
            (Some(group_id), _) => format!("the task group `{group_id}` in "),
            (None, []) => String::new(),
            (None, [task_id]) => format!("the task `{task_id}` in "),
            (None, task_ids) => format!("the tasks `{}` in ", task_ids.join("`, `")),
        }
    }
}

/// The states that count: the run's own, or those of its tasks, less what a shorter expansion left over.
fn states_in<'a>(run: &'a Sighting, subject: &Subject) -> impl Iterator<Item = &'static str> + use<'a> {
    let is_left_over = |(task_id, state): &&(Name, TaskState)| {
        *state == TaskState::Removed && run.tasks.iter().any(|other| other.0 == *task_id && other.1 != *state)
    };
    let tasks = run.tasks.iter().filter(move |instance| !is_left_over(instance)).map(|(_, state)| state.as_str());
    subject.task_ids.is_empty().then(|| run.state.as_str()).into_iter().chain(tasks)
}

#[async_trait]
impl Sensor for Lookout {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let other = self.other_dag(task).await?;
        if self.must_check_existence {
            self.check_existence(other.as_deref())?;
            self.must_check_existence = false;
        }
        let Some(task_ids) = self.task_ids(other.as_deref()) else { return Ok(Poke::NotYet) };
        let subject = Subject { dag_id: self.wanted.external_dag_id.clone(), runs: self.runs(task), task_ids };
        // Asked first, so that a run which is made in between is either expected or found.
        let is_incomplete = self.more_runs_will_come(task, other.as_deref()).await?;
        let calls = task.host.calls();
        let found = patiently(|| calls.watch(subject.clone(), None, Span::ZERO)).await?;
        if !is_incomplete || self.wanted.matching == Matching::Overlapping {
            self.check_for_setbacks(&found, &subject).map_err(|halt| match halt {
                Halt::Failed(failure) if task.spec().sensor.is_some_and(|spec| spec.soft_fail) => {
                    Halt::Skipped(failure.message)
                }
                other => other,
            })?;
        }
        if !is_incomplete && self.is_satisfied(&found, &subject) {
            return Ok(Poke::Done(None));
        }
        Ok(Poke::Until(Box::pin(async move {
            if calls.watch(subject, Some(found), WATCH_TIMEOUT).await.is_err() {
                Box::pin(tokio::time::sleep(Duration::from_secs(1))).await;
            }
        })))
    }

    fn subject(&self, task: &Task) -> String {
        let (part, dag_id) = (self.part(), &self.wanted.external_dag_id);
        let (date, interval) = self.dates(task);
        match (self.runs(task), isoformat(&date)) {
            (RunChoice::Dates(dates), _) => {
                let dates: Vec<String> = dates.iter().map(isoformat).collect();
                format!("{part}the run of the DAG `{dag_id}` dated {}", dates.join(" and "))
            }
            (RunChoice::Latest(_), date) => format!("{part}the latest run of the DAG `{dag_id}` dated up to {date}"),
            _ => {
                let (start, end) = (isoformat(&interval.start), isoformat(&interval.end));
                format!("{part}the runs of the DAG `{dag_id}` that cover {start} to {end}")
            }
        }
    }
}
