//! Bringing in the history of runs that ended elsewhere, without running them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use super::{Error, Result, Service, batches, dags::no_dag, runs::checked_note};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        Object,
        ids::{InstanceKey, Name, RunKey, UNMAPPED, check_id, check_run_id},
        limits::within,
        run::Run,
        state::{RunState, RunType, TaskState},
        time::{Interval, Timestamp},
    },
    rules::{
        board::{Instance, Placement, RunRecord},
        plan::Plan,
    },
    scheduler::now,
    store::{
        dag_lists,
        imports::{self, Noted},
        instances::InstanceRow,
        runs::RunRow,
    },
};

#[derive(Clone, Debug)]
pub struct PastRun {
    pub run_id: Name,
    pub run_type: RunType,
    pub state: RunState,
    pub logical_date: Timestamp,
    /// The schedule gives it when it is absent.
    pub interval: Option<Interval>,
    pub conf: Object,
    pub note: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// With none, each task gets the run's state. With some, the tasks that they leave out count as skipped.
    pub instances: Vec<PastInstance>,
}

#[derive(Clone, Debug)]
pub struct PastInstance {
    pub task_id: Name,
    pub map_index: i32,
    pub state: TaskState,
    pub try_number: u16,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub note: Option<String>,
}

impl PastRun {
    fn check(&mut self, max_conf_bytes: usize) -> Result<(), String> {
        check_run_id(&self.run_id)?;
        if !self.state.is_finished() {
            return Err(format!("it is {}, and only runs that have ended can be imported", self.state));
        }
        if self.interval.is_some_and(|interval| interval.start > interval.end) {
            return Err("its data interval ends before it starts".into());
        }
        within(
            "the size of conf in bytes",
            json!(self.conf).to_string().len(),
            max_conf_bytes,
            "DAGWIND_MAX_CONF_BYTES",
        )?;
        self.note = checked_note(self.note.take()).map_err(|error| error.detail)?;
        let mut seen = BTreeSet::new();
        for PastInstance { task_id, map_index, note, .. } in &mut self.instances {
            check_id("the task id", task_id)?;
            if *map_index < UNMAPPED || !seen.insert((task_id.clone(), *map_index)) {
                return Err(format!("the map index {map_index} of task `{task_id}` is below -1, or is there twice"));
            }
            *note = checked_note(note.take()).map_err(|error| error.detail)?;
        }
        Ok(())
    }

    fn interval(&self, plan: &Plan) -> Interval {
        let date = self.logical_date;
        let scheduled = plan.timetable.between(date, date).next().filter(|_| self.run_type != RunType::Manual);
        let implied = scheduled.map(|run| run.interval).or_else(|| plan.timetable.manual_interval(date));
        self.interval.or(implied).unwrap_or(Interval::instant(date))
    }

    fn run_row(&self, key: RunKey, plan: &Plan, now: Timestamp) -> Noted<RunRow> {
        let run = Run {
            key,
            dag_id: plan.spec().dag_id.clone(),
            run_id: self.run_id.clone(),
            run_type: self.run_type,
            state: self.state,
            version: plan.version.id,
            logical_date: self.logical_date,
            interval: self.interval(plan),
            conf: Arc::new(self.conf.clone()),
            backfill: None,
            queued_at: self.started_at.unwrap_or(self.logical_date),
            started_at: self.started_at,
            ended_at: self.ended_at,
            cause: None,
            clear_number: 0,
        };
        let record = RunRecord { run: Arc::new(run), holds: BTreeSet::new(), deadline_missed: false };
        Noted { row: RunRow::new(&record, false, now), note: self.note.clone() }
    }

    /// Every task gets an instance, so that clearing the run runs them all.
    fn instance_rows(&self, run: RunKey, plan: &Plan, now: Timestamp) -> Vec<Noted<InstanceRow>> {
        let of_run = if self.state == RunState::Success { TaskState::Success } else { TaskState::Failed };
        let state = if self.instances.is_empty() { of_run } else { TaskState::Skipped };
        let given: BTreeSet<&Name> = self.instances.iter().map(|instance| &instance.task_id).collect();
        let lacking = plan.spec().tasks.iter().filter(|task| !given.contains(&task.task_id));
        let mut instances: BTreeMap<_, _> = lacking
            .map(|task| ((&task.task_id, UNMAPPED), (Instance { state, ..Instance::default() }, None)))
            .collect();
        for past in &self.instances {
            // A run that has ended has nothing under way.
            let state = if past.state.is_finished() { past.state } else { TaskState::None };
            let (try_number, started_at, ended_at) = (past.try_number.into(), past.started_at, past.ended_at);
            let instance = Instance { state, try_number, started_at, ended_at, ..Instance::default() };
            instances.insert((&past.task_id, past.map_index), (instance, past.note.clone()));
        }
        let row = |((task_id, map_index), (instance, note)): ((&Name, i32), (Instance, Option<String>))| {
            let task = plan.graph.find(task_id);
            let priority = task.map_or(0, |task| plan.tasks[task].priority);
            let placement = Placement { instance: &instance, task: task.map(|task| plan.task(task)), priority };
            Noted {
                row: InstanceRow::new(&InstanceKey { run, task_id: task_id.clone(), map_index }, placement, now),
                note,
            }
        };
        instances.into_iter().map(row).collect()
    }
}

impl Service {
    /// Returns how many runs were new. One whose id or date is taken is passed over, so an import may be repeated.
    pub async fn import_runs(&self, caller: &Caller, dag_id: String, mut runs: Vec<PastRun>) -> Result<usize> {
        caller.require_dag(Action::Create, DagPart::Runs, &dag_id)?;
        caller.require_dag(Action::Edit, DagPart::TaskInstances, &dag_id)?;
        for (index, run) in runs.iter_mut().enumerate() {
            let wrong = |cause| Error::invalid(format!("run {} of the batch: {cause}", index + 1));
            run.check(self.settings.limits.max_conf_bytes).map_err(wrong)?;
        }
        runs.sort_by_key(|run| run.logical_date);
        let plan = self.read(move |service, conn| service.load_dag(conn, &dag_id)).await?.plan;
        let mut imported = 0;
        for batch in batches::of_runs(runs, |run| run.instances.len().max(plan.tasks.len())) {
            imported += self.import_batch(caller, plan.clone(), batch).await?;
        }
        Ok(imported)
    }

    async fn import_batch(&self, caller: &Caller, plan: Arc<Plan>, batch: Vec<PastRun>) -> Result<usize> {
        let (dag_id, audit) = (plan.spec().dag_id.clone(), caller.audit("import_dag_runs"));
        let prepared = self.read(move |_, conn| {
            let (keyed, now) = (imports::fresh_keys(conn, batch.len())?.into_iter().zip(&batch), now());
            let runs: Vec<_> = keyed.clone().map(|(key, run)| run.run_row(key, &plan, now)).collect();
            let instances: Vec<_> = keyed.flat_map(|(key, run)| run.instance_rows(key, &plan, now)).collect();
            let scheduled = batch.iter().rfind(|run| matches!(run.run_type, RunType::Scheduled | RunType::Backfill));
            Ok((runs, instances, scheduled.map(|run| run.interval(&plan))))
        });
        let (runs, instances, last_interval) = prepared.await?;
        self.scheduler
            .transact(move |conn, announcement| {
                dag_lists::find(conn, &dag_id)?.ok_or_else(|| no_dag(&dag_id))?;
                let imported = imports::insert(conn, &runs, instances)?;
                last_interval.map(|interval| imports::advance_schedule(conn, &dag_id, interval)).transpose()?;
                announcement.events.push(audit.of_dag(&dag_id).with_extra(&json!({"imported": imported})));
                announcement.touched.dags.insert(dag_id);
                Ok(imported)
            })
            .await
    }
}
