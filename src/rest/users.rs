//! Users.

use actix_web::{HttpRequest, HttpResponse, delete, get, patch, post, put, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Paging, Patch, Query, Routes, UpdateMask, gate::peer_of, roles::Named};
use crate::{
    auth::Caller,
    model::time::{Timestamp, isoformat},
    service::{
        Result,
        users::{Account, UserChanges, UserOrder},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_users).service(post_user).service(get_user).service(patch_user).service(delete_user);
    routes.service(put_my_password);
}

/// Its times are in UTC and name no zone, as in Airflow.
#[derive(Serialize, ToSchema)]
struct User {
    username: String,
    first_name: String,
    last_name: String,
    email: String,
    active: bool,
    roles: Vec<Named>,
    /// A server remembers a good password for ten minutes, and counts one login for that time.
    last_login: Option<String>,
    login_count: i32,
    /// Wrong passwords since the last login.
    fail_login_count: i32,
    created_on: String,
    changed_on: String,
}

impl From<Account> for User {
    fn from(account: Account) -> Self {
        let zoneless = |moment: Timestamp| isoformat(&moment).trim_end_matches("+00:00").to_owned();
        Self {
            username: account.username,
            first_name: account.first_name,
            last_name: account.last_name,
            email: account.email,
            active: account.active,
            roles: account.roles.into_iter().map(|name| Named { name }).collect(),
            last_login: account.logins.last_success.map(zoneless),
            login_count: account.logins.successes,
            fail_login_count: account.logins.failures,
            created_on: zoneless(account.created_at),
            changed_on: zoneless(account.changed_at),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct UserCollection {
    users: Vec<User>,
    total_entries: i64,
}

/// A new user needs all but `active` and `roles`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UserFields {
    username: Option<String>,
    first_name: Option<String>,
    last_name: Option<String>,
    email: Option<String>,
    password: Option<String>,
    /// An inactive user cannot log in, and their tokens do not work.
    active: Option<bool>,
    roles: Option<Vec<Named>>,
}

impl From<UserFields> for UserChanges {
    fn from(UserFields { username, first_name, last_name, email, password, active, roles }: UserFields) -> Self {
        let roles = roles.map(|roles| roles.into_iter().map(|role| role.name).collect());
        Self { username, first_name, last_name, email, password, active, roles }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PasswordChange {
    current_password: String,
    new_password: String,
}

const ORDERS: [(&str, UserOrder); 8] = [
    ("id", UserOrder::Id),
    ("username", UserOrder::Username),
    ("user_name", UserOrder::Username),
    ("first_name", UserOrder::FirstName),
    ("last_name", UserOrder::LastName),
    ("email", UserOrder::Email),
    ("is_active", UserOrder::Active),
    ("role", UserOrder::Role),
];

/// List users.
#[utoipa::path(tag = "User", params(Paging), responses((status = 200, body = UserCollection)))]
#[get("/users")]
async fn get_users(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<UserCollection>> {
    let listed = api.users(&caller, paging.page(&ORDERS)?).await?.map(User::from);
    Ok(Json(UserCollection { users: listed.items, total_entries: listed.total }))
}

/// Create a user. You can give only roles whose rights you hold.
#[utoipa::path(tag = "User", responses((status = 200, body = User)))]
#[post("/users")]
async fn post_user(api: Api, caller: Caller, Json(body): Json<UserFields>) -> Result<Json<User>> {
    Ok(Json(api.create_user(&caller, body.into()).await?.into()))
}

/// Get a user.
#[utoipa::path(tag = "User", responses((status = 200, body = User)))]
#[get("/users/{username}")]
async fn get_user(api: Api, caller: Caller, username: Path<String>) -> Result<Json<User>> {
    Ok(Json(api.user(&caller, &username).await?.into()))
}

/// Change a user. A new password ends their JWTs and open streams.
#[utoipa::path(tag = "User", params(UpdateMask), request_body = UserFields, responses((status = 200, body = User)))]
#[patch("/users/{username}")]
async fn patch_user(api: Api, caller: Caller, username: Path<String>, patch: Patch<UserFields>) -> Result<Json<User>> {
    Ok(Json(api.change_user(&caller, username.into_inner(), patch.changes.into()).await?.into()))
}

/// Delete a user, and their tokens.
#[utoipa::path(tag = "User", responses((status = 204)))]
#[delete("/users/{username}")]
async fn delete_user(api: Api, caller: Caller, username: Path<String>) -> Result<HttpResponse> {
    api.delete_user(&caller, username.into_inner()).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Change your own password.
#[utoipa::path(tag = "User", responses((status = 204)))]
#[put("/me/password")]
async fn put_my_password(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    Json(body): Json<PasswordChange>,
) -> Result<HttpResponse> {
    api.change_own_password(&caller, &body.current_password, body.new_password, &peer_of(&request)).await?;
    Ok(HttpResponse::NoContent().finish())
}
