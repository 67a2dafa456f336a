//! Reading task instances and their tries.

use std::sync::Arc;

use diesel::PgConnection;
use serde_json::Value;

use super::{
    Error, Result, Service,
    dags::permitted,
    runs::{RunName, check_resumable, checked_note},
};
pub use crate::store::instance_lists::{InstanceEntry, InstanceFilter, InstanceOrder};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        event::Event,
        ids::{InstanceKey, UNMAPPED},
        listing::{DagScope, Listed, Page},
        operators::{Arguments, ExternalTaskMarker, ExternalTaskSensor, TriggerDagRun},
        task::TaskSpec,
    },
    rules::{board::Waiting, plan::Plan},
    store::{
        instance_lists,
        xcom_lists::{self, XComFilter},
    },
};

/// A task instance, as callers name it.
#[derive(Clone, Debug)]
pub struct InstanceName {
    pub run: RunName,
    pub task_id: String,
    pub map_index: i32,
}

impl InstanceName {
    pub(super) fn load(&self, conn: &mut PgConnection) -> Result<InstanceEntry> {
        let Self { run, task_id, map_index } = self;
        let mut find = |map_index| instance_lists::find(conn, (&run.dag_id, &run.run_id), (task_id, map_index));
        if let Some(entry) = find(*map_index)? {
            return Ok(entry);
        }
        let lack = match *map_index {
            UNMAPPED if find(0)?.is_some() => format!("has mapped the task `{task_id}`, so give a map index"),
            UNMAPPED => format!("has no task `{task_id}`"),
            _ => format!("has no task `{task_id}` with the map index {map_index}"),
        };
        run.load(conn)?;
        Err(Error::not_found(format!("the run `{}` of DAG `{}` {lack}", run.run_id, run.dag_id)))
    }
}

#[derive(Clone, Debug)]
pub struct TaskInstance {
    pub entry: InstanceEntry,
    /// That of its run.
    plan: Option<Arc<Plan>>,
}

impl TaskInstance {
    /// Absent when its run's version no longer has the task.
    pub fn task(&self) -> Option<&TaskSpec> {
        let plan = self.plan.as_ref()?;
        Some(plan.task(plan.graph.find(&self.entry.row.task_id.0)?))
    }

    /// An argument that is text: as it was rendered, or else as it was written if that is no template.
    fn argument(&self, name: &str) -> Option<&str> {
        let rendered = self.entry.rendered.as_ref().and_then(|fields| fields.0.get(name));
        rendered.or(self.task()?.arguments.get(name))?.as_str().filter(|text| !text.contains('{'))
    }
}

/// Where a task that ties two DAGs together leads.
#[derive(Clone, Debug)]
pub enum Link {
    Triggered { dag_id: String, run_id: Option<String> },
    External { dag_id: String },
}

impl Service {
    pub async fn list_instances(
        &self,
        caller: &Caller,
        mut filter: InstanceFilter,
        page: Page<InstanceOrder>,
        after: Option<InstanceKey>,
    ) -> Result<Listed<TaskInstance>> {
        filter.dags = permitted(caller, DagPart::TaskInstances, filter.dags)?;
        check_resumable(&after, page.order == InstanceOrder::Key)?;
        self.read(move |service, conn| {
            let Listed { items, total } = instance_lists::list(conn, &filter, &page, after.as_ref())?;
            let plans = service.scheduler.plans().get_many(conn, items.iter().map(|entry| entry.run.version))?;
            Ok(Listed { items, total }
                .map(|entry| TaskInstance { plan: plans.get(&entry.run.version).cloned(), entry }))
        })
        .await
    }

    /// The instances that a mapped task was expanded into, which are none before it is.
    pub async fn list_mapped(
        &self,
        caller: &Caller,
        (run, task_id): (RunName, String),
        mut filter: InstanceFilter,
        page: Page<InstanceOrder>,
        after: Option<InstanceKey>,
    ) -> Result<Listed<TaskInstance>> {
        filter.dags = DagScope::one(&run.dag_id);
        (filter.run_ids, filter.task_ids) = (Some(vec![run.run_id.clone()]), Some(vec![task_id.as_str().into()]));
        filter.map_index.from = Some(0);
        let listed = self.list_instances(caller, filter, page, after).await?;
        if listed.total > 0 {
            return Ok(listed);
        }
        self.read(move |service, conn| {
            let version = run.load(conn)?.run.version;
            let plan = service.scheduler.plans().get(conn, version)?;
            match plan.graph.find(&task_id).and_then(|task| plan.expansion(task)) {
                Some(_) => Ok(listed),
                None => Err(Error::not_found(format!("DAG `{}` has no mapped task `{task_id}`", run.dag_id))),
            }
        })
        .await
    }

    pub async fn instance(&self, caller: &Caller, name: InstanceName) -> Result<TaskInstance> {
        caller.require_dag(Action::Read, DagPart::TaskInstances, &name.run.dag_id)?;
        self.read(move |service, conn| {
            let entry = name.load(conn)?;
            service.with_plan(conn, entry)
        })
        .await
    }

    /// The instance as each of its tries left it, oldest first.
    pub async fn list_tries(&self, caller: &Caller, name: InstanceName) -> Result<Vec<TaskInstance>> {
        let latest = self.instance(caller, name).await?;
        let key = latest.entry.key();
        let rows = self.db.run(move |conn| instance_lists::tries(conn, key.run, Some(&key))).await?;
        let of_try =
            |row| TaskInstance { entry: InstanceEntry { row, ..latest.entry.clone() }, plan: latest.plan.clone() };
        Ok(rows.into_iter().map(of_try).collect())
    }

    pub async fn one_try(&self, caller: &Caller, name: InstanceName, try_number: i32) -> Result<TaskInstance> {
        let missing = Error::not_found(format!("the task `{}` has had no try {try_number}", name.task_id));
        let tries = self.list_tries(caller, name).await?;
        tries.into_iter().find(|it| it.entry.row.try_number == try_number).ok_or(missing)
    }

    /// Why the instance waits, if it does.
    pub async fn why_instance(&self, caller: &Caller, name: InstanceName) -> Result<Option<Waiting>> {
        let key = self.instance(caller, name).await?.entry.key();
        let waiting = self.waiting_in(caller, key.run).await?;
        Ok(waiting.into_iter().find(|it| it.task_id == key.task_id && it.map_index == key.map_index))
    }

    pub async fn instance_link(&self, caller: &Caller, name: InstanceName) -> Result<Option<Link>> {
        let instance = self.instance(caller, name.clone()).await?;
        let dag_in = |argument| instance.argument(argument).map(str::to_owned);
        match &*instance.entry.row.operator.0 {
            ExternalTaskSensor::NAME | ExternalTaskMarker::NAME => {
                Ok(dag_in("external_dag_id").map(|dag_id| Link::External { dag_id }))
            }
            TriggerDagRun::NAME => {
                let filter = XComFilter::of(name, "trigger_run_id".into());
                let run_id = match self.db.run(move |conn| xcom_lists::find(conn, &filter)).await? {
                    Some((_, Value::String(run_id))) => Some(run_id),
                    _ => None,
                };
                Ok(dag_in("trigger_dag_id").map(|dag_id| Link::Triggered { dag_id, run_id }))
            }
            _ => Ok(None),
        }
    }

    pub async fn set_instance_note(
        &self,
        caller: &Caller,
        name: InstanceName,
        note: Option<String>,
    ) -> Result<TaskInstance> {
        caller.require_dag(Action::Edit, DagPart::TaskInstances, &name.run.dag_id)?;
        let (note, audit) = (checked_note(note)?, caller.audit("set_task_instance_note"));
        let entry = self.scheduler.transact(move |conn, announcement| {
            let entry = name.load(conn)?;
            instance_lists::set_note(conn, &entry.key(), note.as_deref())?;
            announcement.events.push(Event {
                run_id: Some(entry.run.run_id.0.clone()),
                logical_date: Some(entry.run.logical_date),
                task_id: Some(entry.row.task_id.0.clone()),
                map_index: Some(entry.row.map_index),
                ..audit.of_dag(&name.run.dag_id)
            });
            Ok::<_, Error>(InstanceEntry { note, ..entry })
        });
        let entry = entry.await?;
        self.read(move |service, conn| service.with_plan(conn, entry)).await
    }

    fn with_plan(&self, conn: &mut PgConnection, entry: InstanceEntry) -> Result<TaskInstance> {
        let version = entry.run.version;
        Ok(TaskInstance { entry, plan: self.scheduler.plans().get_many(conn, [version])?.remove(&version) })
    }
}
