//! Deploying documents and bundles, their versions and revisions, and going back to one.

use actix_web::{
    HttpRequest, HttpResponse, delete, get, post, put,
    web::{Path, Payload},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{Api, Json, Moment, Paging, Query, Routes, read_body};
use crate::{
    auth::{Action, Caller, Resource},
    document,
    model::deployment::Revision,
    service::{
        Result,
        deployment::{BundleState, Deployed, VersionEntry},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(put_dag).service(get_dag_schema).service(get_dag_versions).service(rollback_dag);
    routes.service(get_bundles).service(put_bundle).service(get_bundle).service(delete_bundle);
    routes.service(get_bundle_revisions).service(rollback_bundle);
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DryRun {
    /// Check everything and say what would happen, but change nothing.
    #[serde(default)]
    #[param(required = false)]
    dry_run: bool,
}

/// One deployed state of a DAG, its code included. A run keeps the version that it started with.
#[derive(Serialize, ToSchema)]
struct DagVersion {
    /// Counts from 1. The highest is the current one.
    version: i32,
    created_at: Moment,
    /// Null when it came from the watched folder, or from reading a file again.
    created_by: Option<String>,
    /// The same for two versions whose tasks and settings are.
    spec_digest: String,
    /// Null for a document that was deployed by itself, as is `file`.
    bundle_digest: Option<String>,
    file: Option<String>,
    /// In the watched folder, the other files that this version depends on.
    uses: Vec<String>,
    /// Whether the file read the clock, Variables, connections or anything else outside its bundle.
    volatile: bool,
    /// The version that a rollback copied.
    restores: Option<i32>,
}

impl From<VersionEntry> for DagVersion {
    fn from(entry: VersionEntry) -> Self {
        let VersionEntry { number, spec_digest, bundle_digest, file, volatile, uses, restores, created_by, .. } = entry;
        let created_at = entry.created_at.into();
        Self { version: number, created_at, created_by, spec_digest, bundle_digest, file, uses, volatile, restores }
    }
}

#[derive(Serialize, ToSchema)]
struct DagVersionCollection {
    versions: Vec<DagVersion>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DagRollback {
    version: i32,
}

#[derive(Serialize, ToSchema)]
struct BundleRevision {
    /// Counts from 1.
    revision: i32,
    /// The same for two revisions whose files are.
    digest: String,
    deployed_at: Moment,
    deployed_by: Option<String>,
}

impl From<Revision> for BundleRevision {
    fn from(Revision { number, digest, deployed_at, deployed_by, .. }: Revision) -> Self {
        Self { revision: number, digest, deployed_at: deployed_at.into(), deployed_by }
    }
}

/// A folder of DAG files, deployed as one.
#[derive(Serialize, ToSchema)]
struct Bundle {
    name: String,
    #[serde(flatten)]
    current: BundleRevision,
    /// Where the server finds it, if it is the watched folder.
    folder: Option<String>,
    /// Its active DAGs.
    dag_ids: Vec<String>,
}

impl From<BundleState> for Bundle {
    fn from(BundleState { revision, folder, dag_ids }: BundleState) -> Self {
        Self { name: revision.name.clone(), current: revision.into(), folder, dag_ids }
    }
}

#[derive(Serialize, ToSchema)]
struct BundleCollection {
    bundles: Vec<Bundle>,
    total_entries: i64,
}

#[derive(Serialize, ToSchema)]
struct BundleRevisionCollection {
    revisions: Vec<BundleRevision>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BundleRollback {
    revision: i32,
}

/// A gzipped tar of a folder's content.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct Archive(Vec<u8>);

/// Deploy a YAML or JSON document.
///
/// The DAG can be triggered as soon as this returns. A 400 lists every fault in `problems`, and changes nothing.
#[utoipa::path(
    tag = "Deployment",
    params(DryRun),
    request_body(content((String = "application/yaml"), (Object = "application/json"))),
    responses((status = 200, body = Deployed))
)]
#[put("/dags/{dag_id}")]
async fn put_dag(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(DryRun { dry_run }): Query<DryRun>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Deployed>> {
    // Here too, so that only a deployer can make the server hold a large body.
    caller.require(Action::Create, Resource::Deployments)?;
    let text = read_body(&request, payload, api.settings.limits.max_body_bytes, "DAGWIND_MAX_BODY_BYTES").await?;
    Ok(Json(api.deploy_document(&caller, &dag_id, text, dry_run).await?))
}

/// Get the JSON Schema of DAG documents, for editors.
#[utoipa::path(tag = "Deployment", responses((status = 200, body = Object)))]
#[get("/dagSchema")]
async fn get_dag_schema(_caller: Caller) -> Json<Value> {
    Json(document::json_schema())
}

/// List a DAG's versions.
#[utoipa::path(tag = "Deployment", params(Paging), responses((status = 200, body = DagVersionCollection)))]
#[get("/dags/{dag_id}/versions")]
async fn get_dag_versions(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<DagVersionCollection>> {
    let page = paging.page(&[("version", ())])?;
    let listed = api.dag_versions(&caller, dag_id.into_inner(), page).await?.map(DagVersion::from);
    Ok(Json(DagVersionCollection { versions: listed.items, total_entries: listed.total }))
}

/// Go back to an earlier version of a DAG.
///
/// A copy of it becomes the current version, until the next deploy or the next change to the DAG's file.
#[utoipa::path(tag = "Deployment", responses((status = 200, body = DagVersion)))]
#[post("/dags/{dag_id}/rollback")]
async fn rollback_dag(
    api: Api,
    caller: Caller,
    dag_id: Path<String>,
    Json(body): Json<DagRollback>,
) -> Result<Json<DagVersion>> {
    Ok(Json(api.roll_back_dag(&caller, dag_id.into_inner(), body.version).await?.into()))
}

/// List bundles.
#[utoipa::path(tag = "Deployment", params(Paging), responses((status = 200, body = BundleCollection)))]
#[get("/bundles")]
async fn get_bundles(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<BundleCollection>> {
    let listed = api.bundles(&caller, paging.page(&[("name", ())])?).await?.map(Bundle::from);
    Ok(Json(BundleCollection { bundles: listed.items, total_entries: listed.total }))
}

/// Deploy a folder of Python files and documents, as a tar.gz.
///
/// It replaces the bundle as a whole: DAGs that it no longer defines are deactivated. Its DAGs can be triggered as
/// soon as this returns. A 400 lists every fault in `problems`, and changes nothing.
#[utoipa::path(
    tag = "Deployment",
    params(DryRun),
    request_body(content = inline(Archive), content_type = "application/gzip"),
    responses((status = 200, body = Deployed))
)]
#[put("/bundles/{name}")]
async fn put_bundle(
    api: Api,
    caller: Caller,
    name: Path<String>,
    Query(DryRun { dry_run }): Query<DryRun>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Deployed>> {
    caller.require(Action::Create, Resource::Deployments)?;
    let limit = api.settings.limits.max_bundle_bytes;
    let archive = read_body(&request, payload, limit, "DAGWIND_MAX_BUNDLE_BYTES").await?;
    Ok(Json(api.deploy_bundle(&caller, &name, archive, dry_run).await?))
}

/// Get a bundle.
#[utoipa::path(tag = "Deployment", responses((status = 200, body = Bundle)))]
#[get("/bundles/{name}")]
async fn get_bundle(api: Api, caller: Caller, name: Path<String>) -> Result<Json<Bundle>> {
    Ok(Json(api.bundle(&caller, name.into_inner()).await?.into()))
}

/// Delete a bundle. Its DAGs are deactivated and keep their history.
#[utoipa::path(tag = "Deployment", responses((status = 204)))]
#[delete("/bundles/{name}")]
async fn delete_bundle(api: Api, caller: Caller, name: Path<String>) -> Result<HttpResponse> {
    api.delete_bundle(&caller, name.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// List the uploads of a bundle.
#[utoipa::path(tag = "Deployment", params(Paging), responses((status = 200, body = BundleRevisionCollection)))]
#[get("/bundles/{name}/revisions")]
async fn get_bundle_revisions(
    api: Api,
    caller: Caller,
    name: Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<BundleRevisionCollection>> {
    let page = paging.page(&[("revision", ())])?;
    let listed = api.bundle_revisions(&caller, name.into_inner(), page).await?.map(BundleRevision::from);
    Ok(Json(BundleRevisionCollection { revisions: listed.items, total_entries: listed.total }))
}

/// Deploy an earlier revision of a bundle again.
#[utoipa::path(tag = "Deployment", params(DryRun), responses((status = 200, body = Deployed)))]
#[post("/bundles/{name}/rollback")]
async fn rollback_bundle(
    api: Api,
    caller: Caller,
    name: Path<String>,
    Query(DryRun { dry_run }): Query<DryRun>,
    Json(body): Json<BundleRollback>,
) -> Result<Json<Deployed>> {
    Ok(Json(api.roll_back_bundle(&caller, &name, body.revision, dry_run).await?))
}
