//! Importing the history of runs.

use actix_web::{post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Moment, Routes, instances::AnyTaskState, triggers::data_interval};
use crate::{
    auth::Caller,
    model::{
        Object,
        ids::UNMAPPED,
        state::{RunState, RunType},
    },
    service::{
        Result,
        imports::{PastInstance, PastRun},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(import_dag_runs);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DagRunImport {
    dag_runs: Vec<ImportedDagRun>,
}

/// A run as Airflow's API gives it, with its task instances added. Other fields are ignored.
#[derive(Deserialize, ToSchema)]
struct ImportedDagRun {
    dag_run_id: String,
    run_type: RunType,
    /// `success` or `failed`.
    state: RunState,
    logical_date: Moment,
    data_interval_start: Option<Moment>,
    data_interval_end: Option<Moment>,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    conf: Option<Object>,
    note: Option<String>,
    /// With none, each task gets the run's state. With some, the tasks that they leave out count as skipped.
    #[serde(default)]
    task_instances: Vec<ImportedTaskInstance>,
}

/// A task instance as Airflow's API gives it. Other fields are ignored.
#[derive(Deserialize, ToSchema)]
struct ImportedTaskInstance {
    task_id: String,
    map_index: Option<i32>,
    state: Option<AnyTaskState>,
    #[serde(default)]
    try_number: u16,
    start_date: Option<Moment>,
    end_date: Option<Moment>,
    note: Option<String>,
}

impl ImportedDagRun {
    fn into_past(self) -> Result<PastRun> {
        let instance = |it: ImportedTaskInstance| PastInstance {
            task_id: it.task_id.into(),
            map_index: it.map_index.unwrap_or(UNMAPPED),
            state: it.state.and_then(AnyTaskState::ours).unwrap_or_default(),
            try_number: it.try_number,
            started_at: it.start_date.map(Into::into),
            ended_at: it.end_date.map(Into::into),
            note: it.note,
        };
        Ok(PastRun {
            run_id: self.dag_run_id.into(),
            run_type: self.run_type,
            state: self.state,
            logical_date: self.logical_date.0,
            interval: data_interval(self.data_interval_start, self.data_interval_end)?,
            conf: self.conf.unwrap_or_default(),
            note: self.note,
            started_at: self.start_date.map(Into::into),
            ended_at: self.end_date.map(Into::into),
            instances: self.task_instances.into_iter().map(instance).collect(),
        })
    }
}

#[derive(Serialize, ToSchema)]
struct ImportTally {
    imported: usize,
    /// Runs whose id or logical date was taken. What was there is left as it was.
    skipped: usize,
}

/// Store runs that ended elsewhere, without running them. The schedule goes on after the last scheduled one.
#[utoipa::path(tag = "DAGRun", responses((status = 200, body = ImportTally)))]
#[post("/dags/{dag_id}/dagRuns/import")]
async fn import_dag_runs(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Json(body): Json<DagRunImport>,
) -> Result<Json<ImportTally>> {
    let given = body.dag_runs.len();
    let runs = body.dag_runs.into_iter().map(ImportedDagRun::into_past).collect::<Result<_>>()?;
    let imported = api.import_runs(&caller, dag_id.into_inner(), runs).await?;
    Ok(Json(ImportTally { imported, skipped: given - imported }))
}
