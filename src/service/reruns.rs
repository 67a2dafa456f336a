//! Clearing task instances and setting their states.

use std::{collections::BTreeSet, sync::Arc};

use diesel::PgConnection;
use indexmap::IndexMap;
use serde_json::json;
use strum::VariantArray;

use super::{
    Error, Result, Service, batches,
    instances::{InstanceFilter, InstanceName},
    runs::{NotedRun, RunFilter, RunName},
};
pub use crate::store::instance_lists::Reference;
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        event::Event,
        ids::{InstanceKey, Name, RunKey},
        listing::{Bounds, DagScope},
        schedule::Schedule,
        state::TaskState,
        time::{Timestamp, isoformat},
    },
    rules::{
        board::{Board, Clear, Refusal},
        graph::TaskIndex,
        plan::Plan,
        reach::Reach,
    },
    scheduler::now,
    store::{instance_lists, run_lists},
};

/// The most task instances that one request may change.
const MOST_INSTANCES: usize = 500_000;

/// The instances that the board changed in one run.
type Changed = Result<Vec<InstanceKey>, Refusal>;

/// The task instances that a request is about.
#[derive(Clone, Debug)]
pub struct Selection {
    pub dag_id: String,
    pub runs: Runs,
    /// Also the runs before those, and after.
    pub past: bool,
    pub future: bool,
    /// Absent means all.
    pub task_ids: Option<Vec<Name>>,
    pub reach: Reach,
}

#[derive(Clone, Debug)]
pub enum Runs {
    Id(String),
    Between(Bounds<Timestamp>),
}

#[derive(Clone, Copy, Debug)]
pub struct Clearing {
    pub how: Clear,
    /// Whether an ExternalTaskMarker that is cleared carries the clear on to its DAG.
    pub follow_markers: bool,
    /// Only say what would be cleared.
    pub dry_run: bool,
}

impl Selection {
    /// Every task of one run.
    pub fn of_run(dag_id: String, runs: Runs) -> Self {
        Self { dag_id, runs, past: false, future: false, task_ids: None, reach: Reach::default() }
    }

    /// The logical dates that were named.
    fn dates(&self, conn: &mut PgConnection) -> Result<Bounds<Timestamp>> {
        match &self.runs {
            Runs::Id(run_id) => {
                let name = RunName { dag_id: self.dag_id.clone(), run_id: run_id.clone() };
                Ok(Bounds::exactly(name.load(conn)?.run.logical_date))
            }
            Runs::Between(Bounds { from: Some(from), to: Some(to) }) if from > to => {
                Err(Error::invalid(format!("the dates end at {}, before they start", isoformat(to))))
            }
            Runs::Between(dates) => Ok(*dates),
        }
    }

    /// The dates with their past and future. A run that is dated ahead counts only when it is named.
    fn widen(&self, Bounds { from, to }: Bounds<Timestamp>) -> Bounds<Timestamp> {
        let last = if self.future || to.is_none() { to.max(Some(now())) } else { to };
        Bounds { from: from.filter(|_| !self.past), to: last }
    }

    /// The named tasks and those that `reached` adds. One that the plan lacks may still be in an older run.
    fn tasks(&self, plan: &Plan, reached: impl Fn(&BTreeSet<TaskIndex>) -> BTreeSet<TaskIndex>) -> Option<Vec<Name>> {
        let task_ids = self.task_ids.as_ref()?;
        let named = task_ids.iter().filter_map(|task_id| plan.graph.find(task_id)).collect();
        let others = &reached(&named) - &named;
        Some(others.into_iter().map(|task| plan.task(task).task_id.clone()).chain(task_ids.iter().cloned()).collect())
    }
}

impl Service {
    /// Returns the instances that were cleared, or would be.
    pub async fn clear_instances(
        &self,
        caller: &Caller,
        selection: Selection,
        clearing: Clearing,
    ) -> Result<Vec<Reference>> {
        caller.require_dag(Action::Edit, DagPart::TaskInstances, &selection.dag_id)?;
        let found = self.find_clearable(caller, selection, clearing).await?;
        if clearing.dry_run {
            return Ok(found);
        }
        self.clear_found(found, caller.audit("post_clear_task_instances"), clearing.how).await
    }

    /// The instances that [`Self::clear_run`] would clear.
    pub async fn preview_clear_run(
        &self,
        caller: &Caller,
        name: RunName,
        keep_version: bool,
    ) -> Result<Vec<Reference>> {
        caller.require_dag(Action::Edit, DagPart::Runs, &name.dag_id)?;
        let clearing =
            Clearing { how: Clear { keep_version, ..Clear::default() }, follow_markers: true, dry_run: true };
        self.find_clearable(caller, Selection::of_run(name.dag_id, Runs::Id(name.run_id)), clearing).await
    }

    /// Starts a run over, and with it what its markers lead to.
    pub async fn clear_run(&self, caller: &Caller, name: RunName, keep_version: bool) -> Result<NotedRun> {
        let noted = self.run_for(caller, Action::Edit, DagPart::Runs, name.clone()).await?;
        let mut elsewhere = self.preview_clear_run(caller, name, keep_version).await?;
        elsewhere.retain(|reference| reference.key.run != noted.run.key);
        let (service, audit) = (self.clone(), caller.audit("clear_dag_run"));
        let how = Clear { keep_version, ..Clear::default() };
        batches::to_the_end(async move {
            let clear = move |board: &mut Board, key| board.clear(key, None, how).map(drop);
            let cleared = service.change_run(noted, audit.clone(), clear).await?;
            service.clear_found(elsewhere, audit, how).await?;
            Ok(cleared)
        })
        .await
    }

    async fn find_clearable(
        &self,
        caller: &Caller,
        selection: Selection,
        clearing: Clearing,
    ) -> Result<Vec<Reference>> {
        let caller = caller.clone();
        self.read(move |service, conn| {
            let found = service.select_to_clear(conn, &selection, clearing.how)?;
            if clearing.follow_markers { service.follow_markers(conn, &caller, found, clearing.how) } else { Ok(found) }
        })
        .await
    }

    pub(super) fn select_to_clear(
        &self,
        conn: &mut PgConnection,
        selection: &Selection,
        how: Clear,
    ) -> Result<Vec<Reference>> {
        let latest = self.load_dag(conn, &selection.dag_id)?.plan;
        let filter = InstanceFilter {
            logical_date: selection.widen(selection.dates(conn)?),
            states: Some(TaskState::VARIANTS.iter().copied().filter(|&state| how.filter.admits(state)).collect()),
            ..InstanceFilter::default()
        };
        let tasks =
            |plan: &Plan| selection.tasks(plan, |named| selection.reach.cleared(plan.spec(), &plan.graph, named));
        self.select(conn, &selection.dag_id, filter, (!how.keep_version).then_some(latest), tasks)
    }

    /// The instances that fit `filter`, of the tasks picked from `plan` or else from each run's own.
    fn select(
        &self,
        conn: &mut PgConnection,
        dag_id: &str,
        mut filter: InstanceFilter,
        plan: Option<Arc<Plan>>,
        tasks: impl Fn(&Plan) -> Option<Vec<Name>>,
    ) -> Result<Vec<Reference>> {
        filter.dags = DagScope::one(dag_id);
        let plans = match plan {
            Some(plan) => vec![(None, plan)],
            None => {
                let runs =
                    RunFilter { dags: filter.dags.clone(), logical_date: filter.logical_date, ..RunFilter::default() };
                let versions = run_lists::versions(conn, &runs)?;
                self.scheduler
                    .plans()
                    .get_many(conn, versions)?
                    .into_iter()
                    .map(|(id, plan)| (Some(id), plan))
                    .collect()
            }
        };
        let mut found = Vec::new();
        for (version, plan) in plans {
            (filter.version, filter.task_ids) = (version, tasks(&plan));
            found.extend(instance_lists::references(conn, &filter, MOST_INSTANCES as i64 + 1)?);
            if found.len() > MOST_INSTANCES {
                return Err(Error::invalid(format!(
                    "that is over {MOST_INSTANCES} task instances; name fewer dates or tasks"
                )));
            }
        }
        found.sort_by_key(|reference| reference.run.logical_date);
        Ok(found)
    }

    async fn clear_found(&self, found: Vec<Reference>, audit: Event, how: Clear) -> Result<Vec<Reference>> {
        self.change_instances(found, audit, move |board, run, keys| board.clear(run, Some(keys), how)).await
    }

    /// Sets one instance to success, failed or skipped, and clears the failed tasks below it.
    pub async fn mark_instance(
        &self,
        caller: &Caller,
        name: InstanceName,
        state: TaskState,
        dry_run: bool,
    ) -> Result<Reference> {
        caller.require_dag(Action::Edit, DagPart::TaskInstances, &name.run.dag_id)?;
        let entry = self.db.run(move |conn| name.load(conn)).await?;
        let reference = Reference { key: entry.key(), operator: entry.row.operator.0, run: entry.run };
        if !dry_run {
            self.mark_found(caller, "patch_task_instance", vec![reference.clone()], state).await?;
        }
        Ok(reference)
    }

    /// Like [`Self::mark_instance`], for many. Returns those whose state was changed, or would be.
    pub async fn mark_instances(
        &self,
        caller: &Caller,
        selection: Selection,
        state: TaskState,
        dry_run: bool,
    ) -> Result<Vec<Reference>> {
        caller.require_dag(Action::Edit, DagPart::TaskInstances, &selection.dag_id)?;
        let found = self.read(move |service, conn| service.select_to_mark(conn, &selection, state)).await?;
        if dry_run {
            return Ok(found);
        }
        self.mark_found(caller, "post_set_task_instances_state", found, state).await
    }

    fn select_to_mark(
        &self,
        conn: &mut PgConnection,
        selection: &Selection,
        state: TaskState,
    ) -> Result<Vec<Reference>> {
        let (latest, dates) = (self.load_dag(conn, &selection.dag_id)?.plan, selection.dates(conn)?);
        let dags = DagScope::one(&selection.dag_id);
        let named = InstanceFilter {
            dags,
            logical_date: dates,
            task_ids: selection.task_ids.clone(),
            ..InstanceFilter::default()
        };
        if instance_lists::references(conn, &named, 1)?.is_empty() {
            return Err(Error::not_found(format!("DAG `{}` has no such task in such a run", selection.dag_id)));
        }
        let filter = InstanceFilter {
            logical_date: selection.widen(dates),
            states: Some(
                TaskState::VARIANTS
                    .iter()
                    .copied()
                    .filter(|other| ![state, TaskState::Removed].contains(other))
                    .collect(),
            ),
            ..InstanceFilter::default()
        };
        let tasks = |plan: &Plan| selection.tasks(plan, |named| selection.reach.marked(&plan.graph, named));
        let mut found = self.select(conn, &selection.dag_id, filter, None, tasks)?;
        // The past and future of a DAG with a schedule are the runs on that schedule.
        let is_unscheduled = latest.spec().timing.schedule == Schedule::Never;
        let counts =
            |date| is_unscheduled || dates.contains(date) || latest.timetable.between(date, date).next().is_some();
        found.retain(|reference| counts(reference.run.logical_date));
        Ok(found)
    }

    async fn mark_found(
        &self,
        caller: &Caller,
        operation: &str,
        found: Vec<Reference>,
        state: TaskState,
    ) -> Result<Vec<Reference>> {
        let (audit, by) = (caller.audit(operation).with_extra(&json!({"new_state": state})), caller.name().clone());
        self.change_instances(found, audit, move |board, run, keys| board.mark_tasks(run, keys, state, &by)).await
    }

    /// Applies `change` to each run's share of `found`, in order, and returns the instances that it changed.
    async fn change_instances(
        &self,
        mut found: Vec<Reference>,
        audit: Event,
        change: impl Fn(&mut Board, RunKey, &[InstanceKey]) -> Changed + Clone + Send + 'static,
    ) -> Result<Vec<Reference>> {
        let mut by_run: IndexMap<RunKey, Vec<InstanceKey>> = IndexMap::new();
        found.iter().for_each(|reference| by_run.entry(reference.key.run).or_default().push(reference.key.clone()));
        let scheduler = self.scheduler.clone();
        batches::to_the_end(async move {
            let mut changed = BTreeSet::new();
            for batch in batches::of_runs(by_run, |(_, keys)| keys.len()) {
                let (runs, audit, change) =
                    (batch.iter().map(|(run, _)| *run).collect(), audit.clone(), change.clone());
                let step = scheduler.apply(runs, move |board| {
                    let mut changed = Vec::new();
                    for (key, keys) in &batch {
                        // A run that was deleted meanwhile is passed over.
                        let Some((run, _)) = board.run_with_plan(*key) else { continue };
                        let audit = audit.clone().of_run(run);
                        let keys = change(board, *key, keys)?;
                        board.record(naming_tasks(audit, &keys));
                        changed.extend(keys);
                    }
                    Ok(changed)
                });
                changed.extend(step.await?);
            }
            found.retain(|reference| changed.contains(&reference.key));
            Ok(found)
        })
        .await
    }
}

/// Adds to an entry of the audit log which tasks were changed.
fn naming_tasks(audit: Event, keys: &[InstanceKey]) -> Event {
    let mut extra = audit.extra.as_deref().and_then(|extra| extra.parse().ok()).unwrap_or(json!({}));
    extra["task_ids"] = json!(keys.iter().map(|key| &key.task_id).collect::<BTreeSet<_>>());
    let only = keys.first().filter(|_| keys.len() == 1);
    let (task_id, map_index) = only.map(|key| (key.task_id.clone(), key.map_index)).unzip();
    Event { task_id, map_index, ..audit.with_extra(&extra) }
}
