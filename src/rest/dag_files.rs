//! The files behind DAGs: their source, import errors and warnings.

use actix_web::{
    HttpRequest, HttpResponse, get,
    http::{StatusCode, header::ContentType},
    put,
    web::Path,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Json, Moment, Paging, Problem, Query, Routes, accept::Wanted};
use crate::{
    auth::Caller,
    service::{
        Result,
        deployment::{self, ImportErrorOrder, WarningOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_import_errors).service(get_import_error).service(get_dag_warnings);
    routes.service(get_dag_source).service(reparse_dag_file);
}

/// A file that failed. The DAGs that it gave before keep their last good version.
#[derive(Serialize, ToSchema)]
struct ImportError {
    import_error_id: i64,
    /// Since when it has failed in this way.
    timestamp: Moment,
    filename: String,
    bundle_name: String,
    /// Python's traceback, or a line for each problem.
    stack_trace: String,
}

impl From<deployment::ImportError> for ImportError {
    fn from(deployment::ImportError { id, bundle, filename, message, at }: deployment::ImportError) -> Self {
        Self { import_error_id: id, timestamp: at.into(), filename, bundle_name: bundle, stack_trace: message }
    }
}

#[derive(Serialize, ToSchema)]
struct ImportErrorCollection {
    import_errors: Vec<ImportError>,
    total_entries: i64,
}

/// Something about a DAG that is allowed, yet is likely a mistake.
#[derive(Serialize, ToSchema)]
struct DagWarning {
    dag_id: String,
    /// Such as `non-existent pool`, `unconnected task` or `moving start_date`.
    warning_type: String,
    message: String,
    timestamp: Moment,
}

impl From<deployment::DagWarning> for DagWarning {
    fn from(deployment::DagWarning { dag_id, kind, message, at }: deployment::DagWarning) -> Self {
        Self { dag_id: dag_id.to_string(), warning_type: kind, message, timestamp: at.into() }
    }
}

#[derive(Serialize, ToSchema)]
struct DagWarningCollection {
    dag_warnings: Vec<DagWarning>,
    total_entries: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WarningFilter {
    /// Only the warnings of this DAG.
    dag_id: Option<String>,
    /// Only the warnings of this kind.
    warning_type: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct DagSource {
    content: String,
}

/// List the files that failed.
#[utoipa::path(tag = "ImportError", params(Paging), responses((status = 200, body = ImportErrorCollection)))]
#[get("/importErrors")]
async fn get_import_errors(
    api: Api,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<ImportErrorCollection>> {
    use ImportErrorOrder::{Filename, Id, Time};
    let page = paging.page(&[("import_error_id", Id), ("timestamp", Time), ("filename", Filename)])?;
    let listed = api.import_errors(&caller, page).await?.map(ImportError::from);
    Ok(Json(ImportErrorCollection { import_errors: listed.items, total_entries: listed.total }))
}

/// Get one file's failure.
#[utoipa::path(tag = "ImportError", responses((status = 200, body = ImportError)))]
#[get("/importErrors/{import_error_id}")]
async fn get_import_error(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<ImportError>> {
    Ok(Json(api.import_error(&caller, *id).await?.into()))
}

/// List the warnings of active DAGs.
#[utoipa::path(
    tag = "DagWarning",
    params(WarningFilter, Paging),
    responses((status = 200, body = DagWarningCollection))
)]
#[get("/dagWarnings")]
async fn get_dag_warnings(
    api: Api,
    caller: Caller,
    Query(filter): Query<WarningFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<DagWarningCollection>> {
    use WarningOrder::{Dag, Kind, Message, Time};
    let page = paging.page(&[("timestamp", Time), ("dag_id", Dag), ("warning_type", Kind), ("message", Message)])?;
    let listed = api.dag_warnings(&caller, filter.dag_id, filter.warning_type, page).await?.map(DagWarning::from);
    Ok(Json(DagWarningCollection { dag_warnings: listed.items, total_entries: listed.total }))
}

/// Get the text of a DAG's file, as it was when its current version was deployed.
#[utoipa::path(
    tag = "DAG",
    responses((status = 200, content((DagSource = "application/json"), (String = "text/plain"))))
)]
#[get("/dagSources/{file_token}")]
async fn get_dag_source(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    token: Path<String>,
) -> actix_web::Result<HttpResponse> {
    let content = api.dag_source(&caller, &token).await?;
    match Wanted::by(&request) {
        Wanted::Json => Ok(HttpResponse::Ok().json(DagSource { content })),
        Wanted::Text | Wanted::Either | Wanted::Unstated => {
            Ok(HttpResponse::Ok().content_type(ContentType::plaintext()).body(content))
        }
        Wanted::Neither => {
            let detail = "the source is sent as `text/plain` or `application/json`";
            Err(Problem::new(StatusCode::NOT_ACCEPTABLE, "not_acceptable", detail).into())
        }
    }
}

/// Have a DAG's file read again soon.
#[utoipa::path(tag = "DAG", responses((status = 201)))]
#[put("/parseDagFile/{file_token}")]
async fn reparse_dag_file(api: Api, caller: Caller, token: Path<String>) -> Result<HttpResponse> {
    api.request_parse(&caller, &token).await?;
    Ok(HttpResponse::Created().finish())
}
