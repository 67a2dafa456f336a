//! Pools.

use actix_web::{HttpResponse, delete, get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Paging, Patch, Query, Routes, UpdateMask, present};
use crate::{
    auth::Caller,
    service::{
        Result,
        pools::{self, PoolChanges, PoolOrder, PoolState},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_pools).service(post_pool).service(get_pool).service(patch_pool).service(delete_pool);
}

/// A limit on how many tasks run at once, across all DAGs.
#[derive(Serialize, ToSchema)]
struct Pool {
    name: String,
    /// -1 means no limit.
    slots: i32,
    description: Option<String>,
    /// Whether deferred tasks keep their slots.
    include_deferred: bool,
    occupied_slots: i64,
    running_slots: i64,
    /// Always 0: a task that is given a slot starts at once.
    queued_slots: i64,
    /// What the tasks that wait for the pool would take.
    scheduled_slots: i64,
    deferred_slots: i64,
    /// -1 when there is no limit.
    open_slots: i64,
}

impl From<PoolState> for Pool {
    fn from(state: PoolState) -> Self {
        let (occupied_slots, PoolState { pool, usage }) = (state.occupied(), state);
        Self {
            name: pool.name,
            slots: pool.slots,
            description: pool.description,
            include_deferred: pool.include_deferred,
            occupied_slots,
            running_slots: usage.running.into(),
            queued_slots: 0,
            scheduled_slots: usage.scheduled.into(),
            deferred_slots: usage.deferred.into(),
            open_slots: if pool.slots < 0 { -1 } else { i64::from(pool.slots) - occupied_slots },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct PoolCollection {
    pools: Vec<Pool>,
    total_entries: i64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPool {
    name: String,
    /// -1 means no limit.
    slots: i32,
    description: Option<String>,
    #[serde(default)]
    include_deferred: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PoolPatch {
    name: Option<String>,
    slots: Option<i32>,
    #[serde(default, deserialize_with = "present")]
    description: Option<Option<String>>,
    include_deferred: Option<bool>,
}

/// List pools.
#[utoipa::path(tag = "Pool", params(Paging), responses((status = 200, body = PoolCollection)))]
#[get("/pools")]
async fn get_pools(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<PoolCollection>> {
    let page = paging.page(&[("id", PoolOrder::Id), ("name", PoolOrder::Name), ("slots", PoolOrder::Slots)])?;
    let listed = api.pools(&caller, page).await?.map(Pool::from);
    Ok(Json(PoolCollection { pools: listed.items, total_entries: listed.total }))
}

/// Create a pool.
#[utoipa::path(tag = "Pool", responses((status = 200, body = Pool)))]
#[post("/pools")]
async fn post_pool(api: Api, caller: Caller, Json(body): Json<NewPool>) -> Result<Json<Pool>> {
    let NewPool { name, slots, description, include_deferred } = body;
    Ok(Json(api.create_pool(&caller, pools::Pool { name, slots, description, include_deferred }).await?.into()))
}

/// Get a pool, and how much of it is in use.
#[utoipa::path(tag = "Pool", responses((status = 200, body = Pool)))]
#[get("/pools/{pool_name}")]
async fn get_pool(api: Api, caller: Caller, name: Path<String>) -> Result<Json<Pool>> {
    Ok(Json(api.pool(&caller, name.into_inner()).await?.into()))
}

/// Change a pool. Tasks that run already keep their slots.
#[utoipa::path(tag = "Pool", params(UpdateMask), request_body = PoolPatch, responses((status = 200, body = Pool)))]
#[patch("/pools/{pool_name}")]
async fn patch_pool(api: Api, caller: Caller, name: Path<String>, patch: Patch<PoolPatch>) -> Result<Json<Pool>> {
    let PoolPatch { name: new_name, slots, description, include_deferred } = patch.changes;
    let changes = PoolChanges { name: new_name, slots, description, include_deferred };
    Ok(Json(api.change_pool(&caller, name.into_inner(), changes).await?.into()))
}

/// Delete a pool. Tasks that name it wait until it exists again.
#[utoipa::path(tag = "Pool", responses((status = 204)))]
#[delete("/pools/{pool_name}")]
async fn delete_pool(api: Api, caller: Caller, name: Path<String>) -> Result<HttpResponse> {
    api.delete_pool(&caller, name.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}
