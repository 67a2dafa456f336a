//! Users, roles, tokens, and what DAGs grant.

use diesel::{dsl::now, prelude::*, upsert::excluded};
use serde_json::json;

use super::{
    Json, Label, StoreResult,
    schema::{dag_grants, installation, logins, roles, tokens, users},
};
use crate::model::{
    accounts::{Accounts, Profile, Role, Token, User},
    rights::{Grants, Rights},
    time::Timestamp,
};

pub fn version(conn: &mut PgConnection) -> StoreResult<i64> {
    Ok(installation::table.select(installation::accounts_version).first(conn)?)
}

/// The caller sees to it that nothing changes meanwhile, by a snapshot or the step lock.
pub fn load(conn: &mut PgConnection) -> StoreResult<Accounts> {
    let roles: Vec<(i64, String, Json<Rights>)> = roles::table.load(conn)?;
    let grants: Vec<(Label, Json<Grants>)> = dag_grants::table.load(conn)?;
    Ok(Accounts {
        version: version(conn)?,
        users: users::table.load::<UserRow>(conn)?.into_iter().map(user).collect(),
        roles: roles.into_iter().map(|(id, name, Json(rights))| Role { id, name, rights }).collect(),
        tokens: tokens::table.load::<TokenRow>(conn)?.into_iter().map(token).collect(),
        grants: grants.into_iter().map(|(Label(dag_id), Json(grants))| (dag_id, grants)).collect(),
    })
}

type UserRow = (i64, String, String, String, String, String, i32, bool, Vec<i64>, Timestamp, Timestamp);

fn user(row: UserRow) -> User {
    let (id, username, first_name, last_name, email, password_hash, epoch, active, roles, created_at, changed_at) = row;
    let profile = Profile { username, first_name, last_name, email, password_hash, epoch, active, roles };
    User { id, created_at, changed_at, profile }
}

type TokenRow = (i64, i64, String, String, Json<Rights>, Timestamp, Timestamp);

fn token((id, user, name, digest, Json(rights), created_at, expires_at): TokenRow) -> Token {
    Token { id, user, name, digest, rights, created_at, expires_at }
}

/// Changes the user with this id, or adds one.
pub fn save_user(conn: &mut PgConnection, id: Option<i64>, profile: &Profile) -> StoreResult<User> {
    let values = (
        users::username.eq(&profile.username),
        users::first_name.eq(&profile.first_name),
        users::last_name.eq(&profile.last_name),
        users::email.eq(&profile.email),
        users::password_hash.eq(&profile.password_hash),
        users::epoch.eq(profile.epoch),
        users::active.eq(profile.active),
        users::roles.eq(&profile.roles),
        users::changed_at.eq(now),
    );
    Ok(user(match id {
        Some(id) => diesel::update(users::table.find(id)).set(values).get_result(conn)?,
        None => diesel::insert_into(users::table).values(values).get_result(conn)?,
    }))
}

pub fn delete_user(conn: &mut PgConnection, id: i64) -> StoreResult<()> {
    diesel::delete(users::table.find(id)).execute(conn)?;
    Ok(())
}

/// Changes the role with this id, or adds one.
pub fn save_role(conn: &mut PgConnection, id: Option<i64>, name: &str, rights: &Rights) -> StoreResult<i64> {
    let values = (roles::name.eq(name), roles::rights.eq(json!(rights).to_string()));
    Ok(match id {
        Some(id) => diesel::update(roles::table.find(id)).set(values).returning(roles::id).get_result(conn)?,
        None => diesel::insert_into(roles::table).values(values).returning(roles::id).get_result(conn)?,
    })
}

pub fn delete_role(conn: &mut PgConnection, id: i64) -> StoreResult<()> {
    diesel::delete(roles::table.find(id)).execute(conn)?;
    Ok(())
}

pub fn add_token(
    conn: &mut PgConnection,
    user: i64,
    name: &str,
    digest: &str,
    rights: &Rights,
    expires_at: Timestamp,
) -> StoreResult<Token> {
    let values = (
        tokens::user_id.eq(user),
        tokens::name.eq(name),
        tokens::digest.eq(digest),
        tokens::rights.eq(json!(rights).to_string()),
        tokens::expires_at.eq(expires_at),
    );
    Ok(token(diesel::insert_into(tokens::table).values(values).get_result(conn)?))
}

pub fn delete_token(conn: &mut PgConnection, id: i64) -> StoreResult<()> {
    diesel::delete(tokens::table.find(id)).execute(conn)?;
    Ok(())
}

/// Says whether that changed anything.
pub fn set_grants(conn: &mut PgConnection, dag_id: &str, grants: Option<&Grants>) -> StoreResult<bool> {
    use diesel::query_dsl::methods::FilterDsl;
    let Some(grants) = grants else { return Ok(diesel::delete(dag_grants::table.find(dag_id)).execute(conn)? > 0) };
    let upsert = diesel::insert_into(dag_grants::table)
        .values((dag_grants::dag_id.eq(dag_id), dag_grants::grants.eq(json!(grants).to_string())))
        .on_conflict(dag_grants::dag_id)
        .do_update()
        .set(dag_grants::grants.eq(excluded(dag_grants::grants)));
    Ok(FilterDsl::filter(upsert, dag_grants::grants.ne(excluded(dag_grants::grants))).execute(conn)? > 0)
}

/// How often a user's password was checked against its hash.
#[derive(Clone, Copy, Debug, Default, Queryable)]
pub struct LoginRecord {
    pub last_success: Option<Timestamp>,
    pub successes: i32,
    /// Since the last success.
    pub failures: i32,
}

pub fn login_records(conn: &mut PgConnection, users: &[i64]) -> StoreResult<Vec<(i64, LoginRecord)>> {
    let columns = (logins::user_id, (logins::last_success, logins::successes, logins::failures));
    Ok(logins::table.filter(logins::user_id.eq_any(users)).select(columns).load(conn)?)
}

pub fn note_login(conn: &mut PgConnection, user: i64, right: bool) -> StoreResult<()> {
    use diesel::sql_types::{BigInt, Bool};
    const STATEMENT: &str = "
        INSERT INTO logins AS old
        SELECT id, CASE WHEN $2 THEN now() END, $2::int, (NOT $2)::int FROM users WHERE id = $1
        ON CONFLICT (user_id) DO UPDATE SET
            last_success = coalesce(excluded.last_success, old.last_success),
            successes = old.successes + excluded.successes,
            failures = CASE WHEN $2 THEN 0 ELSE old.failures + 1 END";
    diesel::sql_query(STATEMENT).bind::<BigInt, _>(user).bind::<Bool, _>(right).execute(conn)?;
    Ok(())
}
