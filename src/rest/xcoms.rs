//! XComs.

use actix_web::{get, web::Path};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{
    Api, Cursor, Json, Moment, Paging, Query, Routes,
    paths::{IndexQuery, TaskPath, dags_in_path, unless_wildcard},
};
use crate::{
    auth::Caller,
    service::{
        Result,
        xcoms::{XComEntry, XComFilter},
    },
    template::python_str,
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_xcom_entries).service(get_xcom_entry);
}

#[derive(Serialize, ToSchema)]
struct XComCollectionItem {
    dag_id: String,
    dag_run_id: String,
    /// The logical date of the run.
    execution_date: Moment,
    task_id: String,
    map_index: i32,
    key: String,
    /// When it was pushed.
    timestamp: Moment,
}

impl From<XComEntry> for XComCollectionItem {
    fn from(XComEntry { key, at, run }: XComEntry) -> Self {
        Self {
            dag_id: run.dag_id.0.to_string(),
            dag_run_id: run.run_id.0.to_string(),
            execution_date: run.logical_date.into(),
            task_id: key.task_id,
            map_index: key.map_index,
            key: key.key,
            timestamp: at.into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct XCom {
    #[serde(flatten)]
    item: XComCollectionItem,
    value: Value,
}

#[derive(Serialize, ToSchema)]
struct XComCollection {
    xcom_entries: Vec<XComCollectionItem>,
    /// Exact up to 10,000, and an estimate beyond.
    total_entries: i64,
    /// Given after a full page.
    next_cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct XComQuery {
    map_index: Option<i32>,
    xcom_key: Option<String>,
}

/// List XComs without their values. `~` stands for every DAG, run or task.
#[utoipa::path(
    tag = "XCom",
    params(TaskPath, XComQuery, Paging, Cursor),
    responses((status = 200, body = XComCollection))
)]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/xcomEntries")]
async fn get_xcom_entries(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    Query(query): Query<XComQuery>,
    Query(paging): Query<Paging>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<XComCollection>> {
    let filter = XComFilter {
        dags: dags_in_path(&path.dag_id),
        run_id: unless_wildcard(&path.dag_run_id),
        task_id: unless_wildcard(&path.task_id),
        map_index: query.map_index,
        key: query.xcom_key,
    };
    let page = paging.page(&[("id", ())])?;
    let listed = api.list_xcoms(&caller, filter, page, cursor.position()?).await?;
    let next_cursor = listed.next_cursor(&page, |last| last.key.clone());
    let listed = listed.map(XComCollectionItem::from);
    Ok(Json(XComCollection { xcom_entries: listed.items, total_entries: listed.total, next_cursor }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct KeyPath {
    /// What a task returned is under `return_value`.
    xcom_key: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ValueQuery {
    /// Give the value as the text that Python would print, instead of as JSON. True by default.
    stringify: Option<bool>,
    /// Has no effect, since every value is stored whole, as JSON.
    #[serde(rename = "deserialize")]
    _deserialize: Option<bool>,
}

/// Get an XCom with its value.
#[utoipa::path(tag = "XCom", params(TaskPath, KeyPath, IndexQuery, ValueQuery), responses((status = 200, body = XCom)))]
#[get("/dags/{dag_id}/dagRuns/{dag_run_id}/taskInstances/{task_id}/xcomEntries/{xcom_key}")]
async fn get_xcom_entry(
    api: Api,
    caller: Caller,
    path: Path<TaskPath>,
    key: Path<KeyPath>,
    Query(index): Query<IndexQuery>,
    Query(query): Query<ValueQuery>,
) -> Result<Json<XCom>> {
    let (entry, value) = api.xcom(&caller, path.name(index.map_index), key.into_inner().xcom_key).await?;
    let value = if query.stringify == Some(false) || value.is_null() { value } else { python_str(&value).into() };
    Ok(Json(XCom { item: entry.into(), value }))
}
