//! Encrypted values, and the fingerprint of the key that they are encrypted with.

use diesel::prelude::*;

use super::{
    StoreResult,
    schema::{installation, secrets},
    sorted,
};
use crate::model::listing::{Listed, Page};

/// Absent until a server has started on this database.
pub fn key_fingerprint(conn: &mut PgConnection) -> StoreResult<Option<String>> {
    Ok(installation::table.select(installation::key_fingerprint).first(conn).optional()?)
}

pub fn set_key_fingerprint(conn: &mut PgConnection, fingerprint: &str) -> StoreResult<()> {
    let value = installation::key_fingerprint.eq(fingerprint);
    let insert = diesel::insert_into(installation::table).values(value);
    insert.on_conflict(installation::only_row).do_update().set(value).execute(conn)?;
    Ok(())
}

#[derive(Queryable)]
pub struct Sealed {
    pub kind: String,
    pub name: String,
    pub id: i64,
    pub sealed: String,
}

#[derive(Clone, Copy, Debug)]
pub enum SecretOrder {
    Id,
    Name,
}

pub fn get(conn: &mut PgConnection, kind: &str, name: &str) -> StoreResult<Option<Sealed>> {
    Ok(secrets::table.find((kind, name)).first(conn).optional()?)
}

pub fn list(conn: &mut PgConnection, kind: &str, page: Page<SecretOrder>) -> StoreResult<Listed<Sealed>> {
    let of_kind = secrets::table.filter(secrets::kind.eq(kind));
    let query = match page.order {
        SecretOrder::Id => sorted!(of_kind.into_boxed(), page, secrets::id),
        SecretOrder::Name => sorted!(of_kind.into_boxed(), page, secrets::name),
    };
    Ok(Listed {
        items: query.limit(page.limit).offset(page.offset).load(conn)?,
        total: of_kind.count().get_result(conn)?,
    })
}

pub fn all(conn: &mut PgConnection) -> StoreResult<Vec<Sealed>> {
    Ok(secrets::table.load(conn)?)
}

pub fn put(conn: &mut PgConnection, kind: &str, name: &str, sealed: &str) -> StoreResult<()> {
    diesel::insert_into(secrets::table)
        .values((secrets::kind.eq(kind), secrets::name.eq(name), secrets::sealed.eq(sealed)))
        .on_conflict((secrets::kind, secrets::name))
        .do_update()
        .set(secrets::sealed.eq(diesel::upsert::excluded(secrets::sealed)))
        .execute(conn)?;
    Ok(())
}

/// Says whether there was one.
pub fn delete(conn: &mut PgConnection, kind: &str, name: &str) -> StoreResult<bool> {
    Ok(diesel::delete(secrets::table.find((kind, name))).execute(conn)? > 0)
}
