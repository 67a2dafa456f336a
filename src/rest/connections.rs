//! Connections.

use actix_web::{HttpResponse, delete, get, patch, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Paging, Patch, Query, Routes, UpdateMask, present};
use crate::{
    auth::Caller,
    model::connection,
    service::{
        Result,
        connections::{ConnectionChanges, ConnectionOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_connections).service(post_connection).service(test_connection);
    routes.service(get_connection).service(patch_connection).service(delete_connection);
}

/// How tasks reach an outside system.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Connection {
    connection_id: String,
    conn_type: String,
    description: Option<String>,
    host: Option<String>,
    login: Option<String>,
    schema: Option<String>,
    port: Option<i32>,
    /// Never comes back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    password: Option<String>,
    /// A JSON object, as text. Fields with sensitive names come back as `***`, and sending that back keeps them.
    extra: Option<String>,
}

impl From<connection::Connection> for Connection {
    fn from(connection: connection::Connection) -> Self {
        let connection::Connection { conn_id, conn_type, description, host, port, schema, login, extra, .. } =
            connection;
        Self { connection_id: conn_id, conn_type, description, host, login, schema, port, password: None, extra }
    }
}

impl From<Connection> for connection::Connection {
    fn from(body: Connection) -> Self {
        let Connection { connection_id, conn_type, description, host, login, schema, port, password, extra } = body;
        Self { conn_id: connection_id, conn_type, description, host, port, schema, login, password, extra }
    }
}

#[derive(Serialize, ToSchema)]
struct ConnectionCollection {
    connections: Vec<Connection>,
    total_entries: i64,
}

/// A field that is absent stays as it is, and one that is null is emptied.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ConnectionPatch {
    /// Must be the id in the path.
    #[serde(rename = "connection_id")]
    _connection_id: Option<String>,
    conn_type: Option<String>,
    #[serde(default, deserialize_with = "present")]
    description: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    host: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    login: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    schema: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    port: Option<Option<i32>>,
    #[serde(default, deserialize_with = "present")]
    password: Option<Option<String>>,
    #[serde(default, deserialize_with = "present")]
    extra: Option<Option<String>>,
}

#[derive(Serialize, ToSchema)]
struct ConnectionTest {
    /// Whether it works.
    status: bool,
    message: String,
}

const ORDERS: [(&str, ConnectionOrder); 6] = [
    ("id", ConnectionOrder::Id),
    ("connection_id", ConnectionOrder::ConnId),
    ("conn_type", ConnectionOrder::ConnType),
    ("description", ConnectionOrder::Description),
    ("host", ConnectionOrder::Host),
    ("port", ConnectionOrder::Port),
];

/// List connections.
#[utoipa::path(tag = "Connection", params(Paging), responses((status = 200, body = ConnectionCollection)))]
#[get("/connections")]
async fn get_connections(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<ConnectionCollection>> {
    let listed = api.connections(&caller, paging.page(&ORDERS)?).await?.map(Connection::from);
    Ok(Json(ConnectionCollection { connections: listed.items, total_entries: listed.total }))
}

/// Create a connection.
#[utoipa::path(tag = "Connection", responses((status = 200, body = Connection)))]
#[post("/connections")]
async fn post_connection(api: Api, caller: Caller, Json(body): Json<Connection>) -> Result<Json<Connection>> {
    Ok(Json(api.create_connection(&caller, body.into()).await?.into()))
}

/// Try a connection from a worker, without storing it. This is off unless `DAGWIND_TEST_CONNECTIONS` is set.
#[utoipa::path(tag = "Connection", responses((status = 200, body = ConnectionTest)))]
#[post("/connections/test")]
async fn test_connection(api: Api, caller: Caller, Json(body): Json<Connection>) -> Result<Json<ConnectionTest>> {
    let verdict = api.test_connection(&caller, body.into()).await?;
    Ok(Json(ConnectionTest { status: verdict.works, message: verdict.message }))
}

/// Get a connection, without its secrets.
#[utoipa::path(tag = "Connection", responses((status = 200, body = Connection)))]
#[get("/connections/{connection_id}")]
async fn get_connection(api: Api, caller: Caller, id: Path<String>) -> Result<Json<Connection>> {
    Ok(Json(api.connection(&caller, &id).await?.into()))
}

/// Change a connection.
#[utoipa::path(
    tag = "Connection", params(UpdateMask), request_body = ConnectionPatch, responses((status = 200, body = Connection))
)]
#[patch("/connections/{connection_id}")]
async fn patch_connection(
    api: Api,
    caller: Caller,
    id: Path<String>,
    patch: Patch<ConnectionPatch>,
) -> Result<Json<Connection>> {
    patch.keep("connection_id", &id)?;
    let ConnectionPatch { conn_type, description, host, login, schema, port, password, extra, .. } = patch.changes;
    let changes = ConnectionChanges { conn_type, description, host, port, schema, login, password, extra };
    Ok(Json(api.change_connection(&caller, id.into_inner(), changes).await?.into()))
}

/// Delete a connection.
#[utoipa::path(tag = "Connection", responses((status = 204)))]
#[delete("/connections/{connection_id}")]
async fn delete_connection(api: Api, caller: Caller, id: Path<String>) -> Result<HttpResponse> {
    api.delete_connection(&caller, id.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}
