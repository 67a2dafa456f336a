//! Putting stored records on the board, and reading them back to store them.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Board, LiveDag,
    ledger::{Entry, Footprint, Gate},
    live_run::{LiveRun, LiveScope, LiveTask, Placement, Spot},
    records::{Capacity, ChoreRecord, DagRecord, Instance, Lease, RunRecord},
};
use crate::{
    model::{
        ids::{ChoreId, InstanceKey, Name, RunKey, UNMAPPED},
        run::Run,
        state::TaskState,
        touched::Touched,
    },
    rules::{
        admission::{Limit, Line},
        plan::Plan,
    },
};

/// A run's instances, by task id and map index.
pub type Instances = BTreeMap<(Name, i32), Instance>;

impl Board {
    /// Ids only grow, so none that a failed step used is given out again by this replica.
    pub fn put_next_id(&mut self, next_id: i64) {
        self.next_id = self.next_id.max(next_id);
    }

    pub fn put_capacity(&mut self, capacity: Capacity) {
        self.agenda.gates.extend(capacity.backfills.keys().copied().map(Gate::Backfill));
        self.capacity = capacity;
        self.ledger.admission.reopen_all();
    }

    /// Sets a DAG, or with `None` removes it.
    pub fn put_dag(&mut self, dag_id: &Name, record: Option<DagRecord>) {
        self.set_next_run(dag_id, None);
        if let Some(before) = self.dags.remove(dag_id) {
            self.list_consumer(Entry::Out, &before.record);
            let tasks = before.record.plan.spec().tasks.iter().filter(|task| task.max_active_tis_per_dag.is_some());
            let limits = tasks.map(|task| Limit::TaskInDag(dag_id.clone(), task.task_id.clone()));
            for limit in limits.chain([Limit::DagTasks(dag_id.clone())]) {
                self.ledger.admission.reopen(Line::Limit(limit));
            }
        }
        let Some(record) = record else { return };
        self.list_consumer(Entry::In, &record);
        self.dags.insert(dag_id.clone(), LiveDag { record, next_run: None, has_news: true });
        self.plan_next_run(dag_id);
        self.stir_past_of(dag_id);
        self.ledger.admission.reopen(Line::Limit(Limit::Unpaused(dag_id.clone())));
        self.agenda.gates.insert(Gate::Dag(dag_id.clone()));
        self.agenda.gates.extend(self.capacity.backfills.keys().copied().map(Gate::Backfill));
    }

    fn list_consumer(&mut self, entry: Entry, record: &DagRecord) {
        let spec = record.plan.spec();
        for dataset in spec.datasets.iter().flat_map(|condition| condition.datasets()) {
            entry.list(self.consumers.entry(dataset.uri.clone()).or_default(), spec.dag_id.clone());
        }
    }

    /// Sets a run with all its instances. One that is not live stays only until [`Board::shed`].
    pub fn put_run(&mut self, record: RunRecord, plan: Arc<Plan>, mut instances: Instances) {
        let key = record.run.key;
        self.remove_run(key);
        let tasks = (0..plan.tasks.len()).map(|task| take_task(&plan, task, &mut instances)).collect();
        let scopes = plan.scopes.iter().map(|_| LiveScope::default()).collect();
        let mut live =
            LiveRun { record, plan, tasks, strays: instances, scopes, unfinished: 0, leased: 0, stored_as_live: true };
        for (spot, print) in footprints(&live) {
            self.ledger.post_instance(Entry::In, &mut live, spot, print);
        }
        live.stored_as_live = live.is_live();
        self.ledger.post_run(Entry::In, &live, &mut self.agenda);
        for task in 0..live.tasks.len() {
            self.agenda.spread(&mut live, task);
            self.agenda.tasks.insert((key, task));
        }
        let stopping = live.spots().filter_map(|(_, instance)| instance.course.lease).filter(|lease| lease.stopping);
        self.agenda.doubtful.extend(stopping.map(|lease| (lease.worker, lease.id)));
        self.stir_past_of(&live.run().dag_id);
        self.runs.insert(key, live);
    }

    /// Takes a run off the board, and returns its instances.
    pub fn remove_run(&mut self, key: RunKey) -> Option<Instances> {
        let mut live = self.runs.remove(&key)?;
        for (spot, print) in footprints(&live) {
            self.ledger.post_instance(Entry::Out, &mut live, spot, print);
            self.doubt(live.get(spot).course.lease);
        }
        for scope in 0..live.scopes.len() {
            if let Some(ticket) = live.scopes[scope].ticket {
                self.ledger.admission.leave(live.scope_needs(scope), ticket);
            }
        }
        self.ledger.post_run(Entry::Out, &live, &mut self.agenda);
        let mut instances = live.strays;
        for (task, spec) in live.tasks.into_iter().zip(&live.plan.spec().tasks) {
            let indexes = if task.is_expanded { 0.. } else { UNMAPPED.. };
            instances.extend(indexes.zip(task.instances).map(|(index, it)| ((spec.task_id.clone(), index), it)));
        }
        Some(instances)
    }

    /// Sets the own record of a run that is on the board. Its instances must have been set first.
    pub fn put_run_record(&mut self, record: RunRecord) {
        let key = record.run.key;
        if self.has_run(key) {
            self.reindex_run(key, |old| *old = record);
        }
        if let Some(live) = self.runs.get_mut(&key) {
            live.stored_as_live = live.is_live();
        }
    }

    /// Sets an instance that is on the board.
    pub fn put_instance(&mut self, key: &InstanceKey, instance: Instance) {
        let Some(spot) = self.spot(key) else { return };
        self.doubt(self.instance(spot).course.lease.or(instance.course.lease));
        self.reindex(spot, |old| *old = instance);
    }

    /// Sets a chore, or with `None` removes it.
    pub fn put_chore(&mut self, id: ChoreId, record: Option<ChoreRecord>) {
        let before = self.reindex_chore(id, record);
        self.doubt(before.and_then(|before| before.lease));
    }

    /// Drops the runs that have ended. Call it only when their last changes are stored.
    pub fn shed(&mut self) {
        for key in std::mem::take(&mut self.agenda.ended) {
            if self.runs.get(&key).is_some_and(|live| !live.is_live()) {
                self.remove_run(key);
            }
        }
    }

    /// Names all that is on the board, to read it all again.
    pub fn contents(&self) -> Touched {
        Touched {
            whole_runs: self.runs.keys().copied().collect(),
            dags: self.dags.keys().cloned().collect(),
            chores: self.chores.keys().copied().collect(),
            capacity: true,
            ..Touched::default()
        }
    }

    pub fn has_run(&self, key: RunKey) -> bool {
        self.runs.contains_key(&key)
    }

    /// A run on the board. The flag says whether it is live.
    pub fn run_record(&self, key: RunKey) -> Option<(&RunRecord, bool)> {
        self.runs.get(&key).map(|live| (&live.record, live.is_live()))
    }

    pub fn run_with_plan(&self, key: RunKey) -> Option<(&Arc<Run>, &Arc<Plan>)> {
        self.runs.get(&key).map(|live| (live.run(), &live.plan))
    }

    pub fn placement(&self, key: &InstanceKey) -> Option<Placement<'_>> {
        self.runs.get(&key.run)?.placement(&key.task_id, key.map_index)
    }

    pub fn dag_record(&self, dag_id: &str) -> Option<&DagRecord> {
        self.dags.get(dag_id).map(|dag| &dag.record)
    }

    pub fn chore_record(&self, id: ChoreId) -> Option<&ChoreRecord> {
        self.chores.get(&id)
    }

    pub(super) fn spot(&self, key: &InstanceKey) -> Option<Spot> {
        self.runs.get(&key.run)?.spot(&key.task_id, key.map_index)
    }

    pub(super) fn doubt(&mut self, lease: Option<Lease>) {
        self.agenda.doubtful.extend(lease.map(|lease| (lease.worker, lease.id)));
    }
}

fn footprints(live: &LiveRun) -> Vec<(Spot, Footprint)> {
    live.spots().map(|(spot, instance)| (spot, Footprint::of(instance))).collect()
}

/// Takes a task's instances out of `instances`. A task that has none there counts as removed.
fn take_task(plan: &Plan, task: usize, instances: &mut Instances) -> LiveTask {
    let mut take = |map_index| instances.remove(&(plan.task(task).task_id.clone(), map_index));
    let expanded: Vec<Instance> =
        if plan.expansion(task).is_some() { (0..).map_while(&mut take).collect() } else { Vec::new() };
    if expanded.is_empty() {
        let only = take(UNMAPPED).unwrap_or_else(|| Instance { state: TaskState::Removed, ..Instance::default() });
        return LiveTask { instances: vec![only], ..LiveTask::default() };
    }
    LiveTask { instances: expanded, is_expanded: true, ..LiveTask::default() }
}
