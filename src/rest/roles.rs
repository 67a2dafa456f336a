//! Roles and permissions.

use actix_web::{HttpResponse, delete, get, patch, post, put, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Paging, Patch, Query, Routes, UpdateMask};
use crate::{
    auth::Caller,
    model::{
        accounts,
        rights::{Right, Rights},
    },
    service::{
        Error, Result,
        roles::{RightsChange, RoleOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_permissions).service(get_roles).service(post_role);
    routes.service(get_role).service(patch_role).service(put_role).service(delete_role);
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(super) struct Named {
    pub name: String,
}

/// A right: an action such as `can_read`, on a resource such as `Pools` or `DAG:orders`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionResource {
    action: Named,
    resource: Named,
}

impl ActionResource {
    pub fn list(rights: &Rights) -> Vec<Self> {
        let spell = |right: &Right| Self {
            action: Named { name: right.action.to_string() },
            resource: Named { name: right.resource_name() },
        };
        rights.iter().map(spell).collect()
    }

    pub fn read(list: &[Self]) -> Result<Rights> {
        list.iter()
            .map(|right| Right::parse(&right.action.name, &right.resource.name).map_err(Error::invalid))
            .collect()
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Role {
    name: String,
    #[serde(default)]
    actions: Vec<ActionResource>,
}

impl From<accounts::Role> for Role {
    fn from(role: accounts::Role) -> Self {
        Self { name: role.name, actions: ActionResource::list(&role.rights) }
    }
}

#[derive(Serialize, ToSchema)]
struct RoleCollection {
    roles: Vec<Role>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RolePatch {
    name: Option<String>,
    /// Rights to add.
    #[serde(default)]
    actions: Vec<ActionResource>,
}

#[derive(Serialize, ToSchema)]
struct ActionCollection {
    actions: Vec<Named>,
    total_entries: i64,
}

/// List the actions that rights are made of.
#[utoipa::path(tag = "Permission", params(Paging), responses((status = 200, body = ActionCollection)))]
#[get("/permissions")]
async fn get_permissions(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<ActionCollection>> {
    let listed = api.actions(&caller, paging.page(&[("id", ())])?)?.map(|action| Named { name: action.to_string() });
    Ok(Json(ActionCollection { actions: listed.items, total_entries: listed.total }))
}

/// List roles.
#[utoipa::path(tag = "Role", params(Paging), responses((status = 200, body = RoleCollection)))]
#[get("/roles")]
async fn get_roles(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<RoleCollection>> {
    let page = paging.page(&[("name", RoleOrder::Name), ("role_id", RoleOrder::Id)])?;
    let listed = api.roles(&caller, page).await?.map(Role::from);
    Ok(Json(RoleCollection { roles: listed.items, total_entries: listed.total }))
}

/// Create a role. You can give it only rights that you hold.
#[utoipa::path(tag = "Role", responses((status = 200, body = Role)))]
#[post("/roles")]
async fn post_role(api: Api, caller: Caller, Json(body): Json<Role>) -> Result<Json<Role>> {
    Ok(Json(api.create_role(&caller, body.name, ActionResource::read(&body.actions)?).await?.into()))
}

/// Get a role, with the rights that DAGs give it.
#[utoipa::path(tag = "Role", responses((status = 200, body = Role)))]
#[get("/roles/{role_name}")]
async fn get_role(api: Api, caller: Caller, name: Path<String>) -> Result<Json<Role>> {
    Ok(Json(api.role(&caller, &name).await?.into()))
}

/// Rename a role, or add rights to it. As in Airflow, this takes none away; PUT does.
#[utoipa::path(tag = "Role", params(UpdateMask), request_body = RolePatch, responses((status = 200, body = Role)))]
#[patch("/roles/{role_name}")]
async fn patch_role(api: Api, caller: Caller, name: Path<String>, patch: Patch<RolePatch>) -> Result<Json<Role>> {
    let change = RightsChange::Add(ActionResource::read(&patch.changes.actions)?);
    Ok(Json(api.change_role(&caller, name.into_inner(), patch.changes.name, change).await?.into()))
}

/// Replace a role's name and rights.
#[utoipa::path(tag = "Role", responses((status = 200, body = Role)))]
#[put("/roles/{role_name}")]
async fn put_role(api: Api, caller: Caller, name: Path<String>, Json(body): Json<Role>) -> Result<Json<Role>> {
    let change = RightsChange::Replace(ActionResource::read(&body.actions)?);
    Ok(Json(api.change_role(&caller, name.into_inner(), Some(body.name), change).await?.into()))
}

/// Delete a role. Its users lose its rights.
#[utoipa::path(tag = "Role", responses((status = 204)))]
#[delete("/roles/{role_name}")]
async fn delete_role(api: Api, caller: Caller, name: Path<String>) -> Result<HttpResponse> {
    api.delete_role(&caller, name.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}
