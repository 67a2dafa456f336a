//! The definitions of a DAG's tasks.

use actix_web::{get, web::Path};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Json, Moment, Query, Routes,
    python_shapes::{self, ParamEntry, TimeDelta},
};
use crate::{
    auth::{Caller, DagPart},
    model::{Object, operators, task::Runner},
    rules::{
        graph::{Direction, TaskIndex},
        plan::Plan,
    },
    service::{Error, Result},
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_tasks).service(get_task);
}

#[derive(Serialize, ToSchema)]
struct Task {
    task_id: String,
    task_display_name: String,
    doc_md: Option<String>,
    owner: String,
    operator_name: String,
    class_ref: ClassReference,
    is_mapped: bool,
    downstream_task_ids: Vec<String>,
    trigger_rule: String,
    depends_on_past: bool,
    wait_for_downstream: bool,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    retries: f64,
    retry_delay: TimeDelta,
    retry_exponential_backoff: bool,
    execution_timeout: Option<TimeDelta>,
    /// The first of its pools.
    pool: String,
    pool_slots: f64,
    queue: String,
    /// Its own weight, without that of its relatives.
    priority_weight: f64,
    weight_rule: String,
    params: IndexMap<String, ParamEntry>,
    template_fields: Vec<String>,
    /// Always empty.
    extra_links: Vec<Object>,
    ui_color: &'static str,
    ui_fgcolor: &'static str,
}

#[derive(Serialize, ToSchema)]
struct ClassReference {
    class_name: String,
    module_path: String,
}

impl Task {
    fn of(plan: &Plan, index: TaskIndex) -> Self {
        let (dag, task) = (plan.spec(), plan.task(index));
        let builtin = operators::find(&task.operator).filter(|_| task.runner != Runner::Python);
        let downstream = plan.graph.neighbours(index, Direction::Downstream).iter();
        let (pool, pool_slots) =
            task.pools.first().map(|claim| (claim.pool.to_string(), claim.slots.into())).unwrap_or_default();
        let module_path = task.module.clone().unwrap_or_else(|| "dagwind.operators".into());
        Self {
            task_id: task.task_id.to_string(),
            task_display_name: task.display_name.clone().unwrap_or_else(|| task.task_id.to_string()),
            doc_md: task.doc_md.clone(),
            owner: task.owner.to_string(),
            operator_name: task.operator.to_string(),
            class_ref: ClassReference { class_name: task.operator.to_string(), module_path },
            is_mapped: task.expand.is_some(),
            downstream_task_ids: downstream.map(|&below| plan.task(below).task_id.to_string()).collect(),
            trigger_rule: task.trigger_rule.to_string(),
            depends_on_past: task.depends_on_past || task.wait_for_downstream,
            wait_for_downstream: task.wait_for_downstream,
            start_date: task.start_date.or(dag.timing.start_date).map(Moment),
            end_date: task.end_date.or(dag.timing.end_date).map(Moment),
            retries: task.retry.retries.into(),
            retry_delay: task.retry.delay.into(),
            retry_exponential_backoff: task.retry.exponential_backoff,
            execution_timeout: task.execution_timeout.map(Into::into),
            pool,
            pool_slots,
            queue: task.queue.to_string(),
            priority_weight: task.priority_weight.into(),
            weight_rule: task.weight_rule.to_string(),
            params: python_shapes::params(dag.params.iter().chain(&task.params)),
            template_fields: match builtin {
                Some(operator) => operator.templated.iter().map(|(field, _)| (*field).into()).collect(),
                None => task.arguments.keys().cloned().collect(),
            },
            extra_links: Vec::new(),
            ui_color: "#fff",
            ui_fgcolor: "#000",
        }
    }
}

#[derive(Serialize, ToSchema)]
struct TaskCollection {
    tasks: Vec<Task>,
    total_entries: usize,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TaskOrder {
    /// A field that holds text, a number or a flag, with `-` before it for descending order. `task_id` by default.
    order_by: Option<String>,
}

impl TaskOrder {
    fn sort(&self, mut tasks: Vec<Task>) -> Result<Vec<Task>> {
        tasks.sort_by(|one, other| one.task_id.cmp(&other.task_id));
        let Some(order_by) = &self.order_by else { return Ok(tasks) };
        let name = order_by.trim_start_matches('-');
        let keyed = |task: Task| match serde_json::json!(task).get_mut(name).map(Value::take) {
            Some(Value::String(text)) => Ok(((0.0, text), task)),
            Some(Value::Number(number)) => Ok(((number.as_f64().unwrap_or_default(), String::new()), task)),
            Some(value @ (Value::Bool(_) | Value::Null)) => Ok(((0.0, value.to_string()), task)),
            _ => Err(Error::invalid(format!("tasks cannot be ordered by `{name}`"))),
        };
        let mut keyed = tasks.into_iter().map(keyed).collect::<Result<Vec<_>>>()?;
        keyed.sort_by(|(one, _), (other, _)| {
            let order = one.0.total_cmp(&other.0).then_with(|| one.1.cmp(&other.1));
            if name == order_by { order } else { order.reverse() }
        });
        Ok(keyed.into_iter().map(|(_, task)| task).collect())
    }
}

/// List all the tasks of a DAG's current version.
#[utoipa::path(tag = "DAG", params(TaskOrder), responses((status = 200, body = TaskCollection)))]
#[get("/dags/{dag_id}/tasks")]
async fn get_tasks(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(order): Query<TaskOrder>,
) -> Result<Json<TaskCollection>> {
    let plan = api.dag(&caller, DagPart::Tasks, dag_id.into_inner()).await?.plan;
    let tasks = order.sort((0..plan.tasks.len()).map(|index| Task::of(&plan, index)).collect())?;
    Ok(Json(TaskCollection { total_entries: tasks.len(), tasks }))
}

/// Get a task of a DAG's current version.
#[utoipa::path(tag = "DAG", responses((status = 200, body = Task)))]
#[get("/dags/{dag_id}/tasks/{task_id}")]
async fn get_task(api: Api, caller: Caller, path: Path<(String, String)>) -> Result<Json<Task>> {
    let (dag_id, task_id) = path.into_inner();
    let (plan, index) = api.task(&caller, dag_id, &task_id).await?;
    Ok(Json(Task::of(&plan, index)))
}
