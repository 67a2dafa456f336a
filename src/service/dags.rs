//! Reading and pausing DAGs.

use std::{collections::BTreeMap, sync::Arc};

use diesel::PgConnection;
use serde_json::json;
use strum::VariantArray;

use super::{Error, Result, Service};
pub use crate::store::dag_lists::DagFilter;
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        ids::{Name, VersionId},
        listing::{DagScope, Listed, Page},
        state::RunState,
    },
    rules::{graph::TaskIndex, plan::Plan, timetable::ScheduledRun},
    scheduler::now,
    store::{
        dag_lists::{self, DagEntry},
        run_lists,
        steps::Announcement,
    },
};

pub const MOST_NEXT_RUNS: usize = 1000;

/// A DAG as it is now.
#[derive(Clone, Debug)]
pub struct Dag {
    pub entry: DagEntry,
    pub plan: Arc<Plan>,
    /// Its own limits, or else the server's.
    pub max_active_runs: u32,
    pub max_active_tasks: u32,
}

impl Dag {
    /// The runs that its schedule has not made yet, were it unpaused: none if it is inactive, and maybe no end.
    pub fn upcoming(&self) -> impl Iterator<Item = ScheduledRun> {
        self.plan.timetable.upcoming(self.entry.last_interval(), now()).take_while(|_| self.entry.is_active)
    }
}

/// A DAG that was just paused or unpaused.
#[derive(Clone, Debug)]
pub struct Switched {
    pub dag: Dag,
    /// How many runs its schedule makes up for now, counted as far as `Timetable::count_due` does.
    pub runs_to_follow: usize,
}

pub(super) fn no_dag(dag_id: &str) -> Error {
    Error::not_found(format!("there is no DAG `{dag_id}`"))
}

/// What a caller may see of the DAGs that they ask for. One who names a single DAG is refused instead.
pub(super) fn permitted(caller: &Caller, part: DagPart, wanted: DagScope) -> Result<DagScope> {
    if let Some(dag_id) = wanted.sole() {
        caller.require_dag(Action::Read, part, dag_id)?;
        return Ok(wanted);
    }
    Ok(caller.dags(Action::Read, part)?.intersect(wanted))
}

impl Service {
    pub async fn list_dags(&self, caller: &Caller, mut filter: DagFilter, page: Page<()>) -> Result<Listed<Dag>> {
        filter.dags = permitted(caller, DagPart::Dag, filter.dags)?;
        self.read(move |service, conn| {
            let Listed { items, total } = dag_lists::list(conn, &filter, &page)?;
            Ok(Listed { items: service.with_plans(conn, items)?, total })
        })
        .await
    }

    /// `part` is what the caller will be shown of it.
    pub async fn dag(&self, caller: &Caller, part: DagPart, dag_id: String) -> Result<Dag> {
        caller.require_dag(Action::Read, part, &dag_id)?;
        self.read(move |service, conn| service.load_dag(conn, &dag_id)).await
    }

    /// A task of the DAG's current version.
    pub async fn task(&self, caller: &Caller, dag_id: String, task_id: &str) -> Result<(Arc<Plan>, TaskIndex)> {
        let plan = self.dag(caller, DagPart::Tasks, dag_id).await?.plan;
        let missing = || Error::not_found(format!("DAG `{}` has no task `{task_id}`", plan.spec().dag_id));
        let task = plan.graph.find(task_id).ok_or_else(missing)?;
        Ok((plan, task))
    }

    /// The DAG, and the next `count` runs that its schedule will make.
    pub async fn next_runs(&self, caller: &Caller, dag_id: String, count: usize) -> Result<(Dag, Vec<ScheduledRun>)> {
        if !(1..=MOST_NEXT_RUNS).contains(&count) {
            return Err(Error::invalid(format!("`count` is {count}, and must be from 1 to {MOST_NEXT_RUNS}")));
        }
        let dag = self.dag(caller, DagPart::Dag, dag_id).await?;
        let runs = dag.upcoming().take(count).collect();
        Ok((dag, runs))
    }

    pub async fn pause_dag(&self, caller: &Caller, dag_id: String, paused: bool) -> Result<Switched> {
        caller.require_dag(Action::Edit, DagPart::Dag, &dag_id)?;
        let filter = DagFilter { dags: DagScope::one(&dag_id), include_inactive: true, ..DagFilter::default() };
        let mut switched = self.switch(caller, "patch_dag", filter, Page::first(1, ()), paused).await?;
        switched.items.pop().ok_or_else(|| no_dag(&dag_id))
    }

    /// Pauses or unpauses one page of the DAGs that match and that the caller may edit.
    pub async fn pause_dags(
        &self,
        caller: &Caller,
        mut filter: DagFilter,
        page: Page<()>,
        paused: bool,
    ) -> Result<Listed<Switched>> {
        filter.dags = caller.dags(Action::Edit, DagPart::Dag)?.intersect(filter.dags);
        self.switch(caller, "patch_dags", filter, page, paused).await
    }

    async fn switch(
        &self,
        caller: &Caller,
        operation: &str,
        filter: DagFilter,
        page: Page<()>,
        paused: bool,
    ) -> Result<Listed<Switched>> {
        let audit = caller.audit(operation).with_extra(&json!({"is_paused": paused}));
        let switch = move |conn: &mut _, announcement: &mut Announcement| {
            let listed = dag_lists::list(conn, &filter, &page)?;
            let dag_ids = || listed.items.iter().map(|entry| &entry.dag_id.0);
            dag_lists::set_paused(conn, dag_ids().map(|dag_id| &**dag_id).collect(), paused)?;
            announcement.touched.dags.extend(dag_ids().cloned());
            announcement.events.extend(dag_ids().map(|dag_id| audit.clone().of_dag(dag_id)));
            Ok::<_, Error>(listed)
        };
        let Listed { items, total } = self.scheduler.transact(switch).await?;
        self.read(move |service, conn| {
            let switched = |mut dag: Dag| {
                let starts = dag.entry.is_paused && !paused && dag.entry.is_active;
                let due = || dag.plan.timetable.count_due(dag.entry.last_interval(), now());
                let runs_to_follow = if starts { due() } else { 0 };
                dag.entry.is_paused = paused;
                Switched { dag, runs_to_follow }
            };
            Ok(Listed { items: service.with_plans(conn, items)?, total }.map(switched))
        })
        .await
    }

    /// How many runs each DAG has in each state.
    pub async fn run_counts(&self, caller: &Caller, dags: DagScope) -> Result<BTreeMap<Name, BTreeMap<RunState, i64>>> {
        let dags = caller.dags(Action::Read, DagPart::Runs)?.intersect(dags);
        self.read(move |_, conn| {
            let entries = dag_lists::all(conn, &DagFilter { dags, include_inactive: true, ..DagFilter::default() })?;
            let zeros: BTreeMap<RunState, i64> = RunState::VARIANTS.iter().map(|&state| (state, 0)).collect();
            let mut counts: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.dag_id.0, zeros.clone())).collect();
            for (dag_id, state, count) in run_lists::count_by_state(conn, counts.keys().map(|id| &**id).collect())? {
                counts.entry(dag_id.0).or_default().insert(state, count);
            }
            Ok(counts)
        })
        .await
    }

    pub(super) async fn plan(&self, id: VersionId) -> Result<Arc<Plan>> {
        match self.scheduler.plans().cached(id) {
            Some(plan) => Ok(plan),
            None => self.read(move |service, conn| Ok(service.scheduler.plans().get(conn, id)?)).await,
        }
    }

    pub(super) fn load_dag(&self, conn: &mut PgConnection, dag_id: &str) -> Result<Dag> {
        let entry = dag_lists::find(conn, dag_id)?.ok_or_else(|| no_dag(dag_id))?;
        let plan = self.scheduler.plans().get(conn, entry.version)?;
        Ok(self.dag_of(entry, plan))
    }

    /// Leaves out a DAG whose stored version cannot be read, so that it fails alone.
    pub(super) fn with_plans(&self, conn: &mut PgConnection, entries: Vec<DagEntry>) -> Result<Vec<Dag>> {
        let mut plans = self.scheduler.plans().get_many(conn, entries.iter().map(|entry| entry.version))?;
        let dag = |entry: DagEntry| plans.remove(&entry.version).map(|plan| self.dag_of(entry, plan));
        Ok(entries.into_iter().filter_map(dag).collect())
    }

    fn dag_of(&self, entry: DagEntry, plan: Arc<Plan>) -> Dag {
        Dag {
            max_active_runs: plan.spec().max_active_runs.unwrap_or(self.settings.max_active_runs_per_dag),
            max_active_tasks: plan.spec().max_active_tasks.unwrap_or(self.settings.max_active_tasks_per_dag),
            entry,
            plan,
        }
    }
}
