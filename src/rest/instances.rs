//! Lists of task instances, and the shape of one.

use actix_web::{get, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use super::{
    Api, Cursor, Json, Moment, Paging, Query, Routes,
    paths::{RunPath, TaskPath, between, dags_in_path, unless_empty, unless_wildcard},
};
use crate::{
    auth::Caller,
    model::{
        Object,
        listing::{Bounds, DagScope, Listed, Page},
        state::TaskState,
    },
    service::{
        Result,
        instances::{self, InstanceFilter, InstanceOrder},
    },
    template::python_repr,
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_task_instances).service(get_task_instances_batch).service(get_mapped_task_instances);
}

/// `default` is what the list calls the order of the instances' keys.
fn page(paging: &Paging, default: &str) -> Result<Page<InstanceOrder>> {
    paging.page(&[
        (default, InstanceOrder::Key),
        ("state", InstanceOrder::State),
        ("start_date", InstanceOrder::StartedAt),
        ("end_date", InstanceOrder::EndedAt),
        ("duration", InstanceOrder::Duration),
    ])
}

/// One try of a task instance.
#[derive(Serialize, ToSchema)]
pub(super) struct TaskTry {
    dag_id: String,
    dag_run_id: String,
    task_id: String,
    /// -1 unless the task is mapped.
    map_index: i32,
    task_display_name: String,
    operator: String,
    /// Null while its upstream tasks, or its run, do not let it start.
    state: Option<TaskState>,
    /// Why it failed.
    cause: Option<String>,
    /// 0 before the first.
    try_number: i32,
    /// The last try that is retried if it fails.
    max_tries: i32,
    queued_when: Option<Moment>,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    /// In seconds.
    duration: Option<f64>,
    pool: String,
    pool_slots: i32,
    queue: String,
    /// With the weight of its relatives.
    priority_weight: i32,
    hostname: String,
    unixname: String,
    pid: Option<i32>,
    /// Always null.
    executor: Option<String>,
    /// As Python would print it.
    executor_config: String,
}

impl From<&instances::TaskInstance> for TaskTry {
    fn from(instance: &instances::TaskInstance) -> Self {
        let (row, run, task) = (&instance.entry.row, &instance.entry.run, instance.task());
        let executor_config = task.map(|task| task.executor_config.clone()).unwrap_or_default();
        Self {
            dag_id: run.dag_id.0.to_string(),
            dag_run_id: run.run_id.0.to_string(),
            task_id: row.task_id.0.to_string(),
            map_index: row.map_index,
            task_display_name: task.and_then(|task| task.display_name.as_deref()).unwrap_or(&row.task_id.0).into(),
            operator: row.operator.0.to_string(),
            state: Some(row.state).filter(|&state| state != TaskState::None),
            cause: row.cause.as_ref().map(|cause| cause.0.to_string()),
            try_number: row.try_number,
            max_tries: row.max_tries,
            queued_when: row.queued_at.map(Moment),
            start_date: row.started_at.map(Moment),
            end_date: row.ended_at.map(Moment),
            duration: row.started_at.zip(row.ended_at).map(|(start, end)| (end - start).as_seconds_f64()),
            pool: row.pool.0.to_string(),
            pool_slots: row.pool_slots,
            queue: row.queue.0.to_string(),
            priority_weight: row.priority,
            hostname: row.hostname.as_ref().map(|name| name.0.to_string()).unwrap_or_default(),
            unixname: row.unixname.as_ref().map(|name| name.0.to_string()).unwrap_or_default(),
            pid: row.pid,
            executor: None,
            executor_config: python_repr(&executor_config.into()),
        }
    }
}

/// A task in a run, as its latest try left it.
#[derive(Serialize, ToSchema)]
pub(super) struct TaskInstance {
    #[serde(flatten)]
    latest: TaskTry,
    /// The logical date of its run.
    execution_date: Moment,
    note: Option<String>,
    /// Its templated arguments after rendering, with secrets masked.
    rendered_fields: Object,
    rendered_map_index: Option<String>,
    /// Always null, as are `trigger` and `triggerer_job`. A missed SLA is in the event log.
    sla_miss: Option<Object>,
    trigger: Option<Object>,
    triggerer_job: Option<Object>,
}

impl From<instances::TaskInstance> for TaskInstance {
    fn from(instance: instances::TaskInstance) -> Self {
        let (latest, entry) = (TaskTry::from(&instance), instance.entry);
        Self {
            latest,
            execution_date: entry.run.logical_date.into(),
            note: entry.note,
            rendered_fields: entry.rendered.map(|fields| fields.0).unwrap_or_default(),
            rendered_map_index: entry.rendered_map_index,
            sla_miss: None,
            trigger: None,
            triggerer_job: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct TaskInstanceCollection {
    task_instances: Vec<TaskInstance>,
    /// Exact up to 10,000, and an estimate beyond.
    total_entries: i64,
    /// Given after a full page in the order of `id` or `map_index`.
    next_cursor: Option<String>,
}

impl TaskInstanceCollection {
    fn new(listed: Listed<instances::TaskInstance>, page: &Page<InstanceOrder>) -> Json<Self> {
        let next_cursor =
            listed.next_cursor(page, |last| last.entry.key()).filter(|_| page.order == InstanceOrder::Key);
        let listed = listed.map(TaskInstance::from);
        Json(Self { task_instances: listed.items, total_entries: listed.total, next_cursor })
    }
}

/// A state of ours, or Airflow's `queued`, which a task passes over here.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct AnyTaskState(Option<TaskState>);

impl AnyTaskState {
    pub fn ours(self) -> Option<TaskState> {
        self.0
    }
}

impl TryFrom<String> for AnyTaskState {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.parse() {
            Err(_) if name != "queued" => Err(format!("`{name}` is not a state of a task")),
            state => Ok(Self(state.ok())),
        }
    }
}

impl PartialSchema for AnyTaskState {
    fn schema() -> RefOr<Schema> {
        let names = <TaskState as strum::VariantArray>::VARIANTS.iter().map(|state| state.as_str()).chain(["queued"]);
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).into()
    }
}

impl ToSchema for AnyTaskState {}

/// No task has an executor, so a list of executors lets no state through.
fn states(states: Option<Vec<AnyTaskState>>, executors: Option<Vec<String>>) -> Option<Vec<TaskState>> {
    let states = unless_empty(states).map(|states| states.into_iter().filter_map(AnyTaskState::ours).collect());
    unless_empty(executors).map(|_| Vec::new()).or(states)
}

/// Each range includes its ends.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InstanceQuery {
    #[param(inline)]
    state: Option<Vec<AnyTaskState>>,
    pool: Option<Vec<String>>,
    queue: Option<Vec<String>>,
    /// No task has one.
    executor: Option<Vec<String>>,
    execution_date_gte: Option<Moment>,
    execution_date_lte: Option<Moment>,
    start_date_gte: Option<Moment>,
    start_date_lte: Option<Moment>,
    end_date_gte: Option<Moment>,
    end_date_lte: Option<Moment>,
    updated_at_gte: Option<Moment>,
    updated_at_lte: Option<Moment>,
    /// In seconds.
    duration_gte: Option<f64>,
    duration_lte: Option<f64>,
}

impl From<InstanceQuery> for InstanceFilter {
    fn from(query: InstanceQuery) -> Self {
        Self {
            states: states(query.state, query.executor),
            pools: unless_empty(query.pool),
            queues: unless_empty(query.queue),
            logical_date: between(query.execution_date_gte, query.execution_date_lte),
            started_at: between(query.start_date_gte, query.start_date_lte),
            ended_at: between(query.end_date_gte, query.end_date_lte),
            updated_at: between(query.updated_at_gte, query.updated_at_lte),
            seconds: Bounds { from: query.duration_gte, to: query.duration_lte },
            ..Self::default()
        }
    }
}

/// List the task instances of a run, by task id. `~` stands for every DAG or every run.
#[utoipa::path(
    tag = "TaskInstance",
    params(RunPath, InstanceQuery, Paging, Cursor),
    responses((status = 200, body = TaskInstanceCollection))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances")]
async fn get_task_instances(
    api: Api,
    caller: Caller,
    path: Path<RunPath>,
    Query(query): Query<InstanceQuery>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<TaskInstanceCollection>> {
    let run_ids = unless_wildcard(&path.dag_run_id).map(|run_id| vec![run_id]);
    let (filter, page) =
        (InstanceFilter { dags: dags_in_path(&path.dag_id), run_ids, ..query.into() }, page(&paging, "id")?);
    Ok(TaskInstanceCollection::new(api.list_instances(&caller, filter, page, cursor.position()?).await?, &page))
}

/// List the instances of a mapped task, by map index.
#[utoipa::path(
    tag = "TaskInstance",
    params(TaskPath, InstanceQuery, Paging, Cursor),
    responses((status = 200, body = TaskInstanceCollection))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/listMapped")]
async fn get_mapped_task_instances(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Query(query): Query<InstanceQuery>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<TaskInstanceCollection>> {
    let (name, page) = (path.name(None), page(&paging, "map_index")?);
    let listed = api.list_mapped(&caller, (name.run, name.task_id), query.into(), page, cursor.position()?).await?;
    Ok(TaskInstanceCollection::new(listed, &page))
}

/// Each range includes its ends.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ListTaskInstanceForm {
    dag_ids: Option<Vec<String>>,
    dag_run_ids: Option<Vec<String>>,
    task_ids: Option<Vec<String>>,
    /// Null stands for `none`.
    state: Option<Vec<Option<AnyTaskState>>>,
    pool: Option<Vec<String>>,
    queue: Option<Vec<String>>,
    /// No task has one.
    executor: Option<Vec<String>>,
    execution_date_gte: Option<Moment>,
    execution_date_lte: Option<Moment>,
    start_date_gte: Option<Moment>,
    start_date_lte: Option<Moment>,
    end_date_gte: Option<Moment>,
    end_date_lte: Option<Moment>,
    /// In seconds.
    duration_gte: Option<f64>,
    duration_lte: Option<f64>,
    order_by: Option<String>,
    #[schema(minimum = 0)]
    page_limit: Option<i64>,
    #[schema(minimum = 0)]
    page_offset: Option<i64>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// List the task instances of several DAGs or runs, with the filters in the body.
#[utoipa::path(tag = "TaskInstance", responses((status = 200, body = TaskInstanceCollection)))]
#[post("/dags/~/dagRuns/~/taskInstances/list")]
async fn get_task_instances_batch(
    api: Api,
    caller: Caller,
    Json(form): Json<ListTaskInstanceForm>,
) -> Result<Json<TaskInstanceCollection>> {
    let or_none = |state: Option<AnyTaskState>| state.unwrap_or(AnyTaskState(Some(TaskState::None)));
    let filter = InstanceFilter {
        dags: DagScope::named(&form.dag_ids.unwrap_or_default()),
        run_ids: unless_empty(form.dag_run_ids),
        task_ids: unless_empty(form.task_ids).map(|task_ids| task_ids.into_iter().map(Into::into).collect()),
        states: states(form.state.map(|states| states.into_iter().map(or_none).collect()), form.executor),
        pools: unless_empty(form.pool),
        queues: unless_empty(form.queue),
        logical_date: between(form.execution_date_gte, form.execution_date_lte),
        started_at: between(form.start_date_gte, form.start_date_lte),
        ended_at: between(form.end_date_gte, form.end_date_lte),
        seconds: Bounds { from: form.duration_gte, to: form.duration_lte },
        ..InstanceFilter::default()
    };
    let page = page(&Paging { limit: form.page_limit, offset: form.page_offset, order_by: form.order_by }, "id")?;
    let after = Cursor { cursor: form.cursor }.position()?;
    Ok(TaskInstanceCollection::new(api.list_instances(&caller, filter, page, after).await?, &page))
}
