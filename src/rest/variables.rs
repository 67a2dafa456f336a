//! Variables.

use actix_web::{HttpResponse, delete, get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Paging, Patch, Query, Routes, UpdateMask, present};
use crate::{
    auth::Caller,
    service::{
        Result,
        variables::{self, VariableChanges, VariableOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_variables).service(post_variables);
    routes.service(get_variable).service(patch_variable).service(delete_variable);
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Variable {
    key: String,
    /// Comes back as `***` when the key is a sensitive name, and so do such fields of JSON. Sending that back keeps
    /// the secret.
    value: String,
    description: Option<String>,
}

impl From<variables::Variable> for Variable {
    fn from(variables::Variable { key, value, description }: variables::Variable) -> Self {
        Self { key, value, description }
    }
}

#[derive(Serialize, ToSchema)]
struct VariableCollection {
    variables: Vec<Variable>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct VariablePatch {
    /// Must be the key in the path.
    #[serde(rename = "key")]
    _key: Option<String>,
    value: Option<String>,
    #[serde(default, deserialize_with = "present")]
    description: Option<Option<String>>,
}

/// List Variables.
#[utoipa::path(tag = "Variable", params(Paging), responses((status = 200, body = VariableCollection)))]
#[get("/variables")]
async fn get_variables(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<VariableCollection>> {
    let page =
        paging.page(&[("id", VariableOrder::Id), ("key", VariableOrder::Key), ("value", VariableOrder::Value)])?;
    let listed = api.variables(&caller, page).await?.map(Variable::from);
    Ok(Json(VariableCollection { variables: listed.items, total_entries: listed.total }))
}

/// Set a Variable, replacing any with the same key.
#[utoipa::path(tag = "Variable", responses((status = 200, body = Variable)))]
#[post("/variables")]
async fn post_variables(api: Api, caller: Caller, Json(body): Json<Variable>) -> Result<Json<Variable>> {
    let Variable { key, value, description } = body;
    Ok(Json(api.set_variable(&caller, variables::Variable { key, value, description }).await?.into()))
}

/// Get a Variable.
#[utoipa::path(tag = "Variable", responses((status = 200, body = Variable)))]
#[get("/variables/{variable_key:.+}")]
async fn get_variable(api: Api, caller: Caller, key: Path<String>) -> Result<Json<Variable>> {
    Ok(Json(api.variable(&caller, &key).await?.into()))
}

/// Change a Variable.
#[utoipa::path(
    tag = "Variable", params(UpdateMask), request_body = VariablePatch, responses((status = 200, body = Variable))
)]
#[patch("/variables/{variable_key:.+}")]
async fn patch_variable(
    api: Api,
    caller: Caller,
    key: Path<String>,
    patch: Patch<VariablePatch>,
) -> Result<Json<Variable>> {
    patch.keep("key", &key)?;
    let changes = VariableChanges { value: patch.changes.value, description: patch.changes.description };
    Ok(Json(api.change_variable(&caller, key.into_inner(), changes).await?.into()))
}

/// Delete a Variable.
#[utoipa::path(tag = "Variable", responses((status = 204)))]
#[delete("/variables/{variable_key:.+}")]
async fn delete_variable(api: Api, caller: Caller, key: Path<String>) -> Result<HttpResponse> {
    api.delete_variable(&caller, key.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}
