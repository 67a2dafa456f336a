//! Pools, as callers manage them.

use diesel::prelude::*;

use super::{StoreResult, schema::pools, sorted};
use crate::model::listing::{Listed, Page};

#[derive(Clone, Debug, Queryable, Selectable, Insertable, serde::Serialize)]
pub struct Pool {
    pub name: String,
    /// -1 is no limit.
    pub slots: i32,
    pub description: Option<String>,
    pub include_deferred: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum PoolOrder {
    Id,
    Name,
    Slots,
}

pub fn list(conn: &mut PgConnection, page: Page<PoolOrder>) -> StoreResult<Listed<Pool>> {
    let query = pools::table.select(Pool::as_select()).into_boxed();
    let query = match page.order {
        PoolOrder::Id => query,
        PoolOrder::Name => sorted!(query, page, pools::name),
        PoolOrder::Slots => sorted!(query, page, pools::slots),
    };
    let items = sorted!(query, page, pools::id).limit(page.limit).offset(page.offset).load(conn)?;
    Ok(Listed { items, total: pools::table.count().get_result(conn)? })
}

pub fn names(conn: &mut PgConnection) -> StoreResult<Vec<String>> {
    Ok(pools::table.select(pools::name).load(conn)?)
}

pub fn get(conn: &mut PgConnection, name: &str) -> StoreResult<Option<Pool>> {
    Ok(pools::table.find(name).select(Pool::as_select()).first(conn).optional()?)
}

pub fn add(conn: &mut PgConnection, pool: &Pool) -> StoreResult<()> {
    diesel::insert_into(pools::table).values(pool).execute(conn)?;
    Ok(())
}

pub fn replace(conn: &mut PgConnection, name: &str, pool: &Pool) -> StoreResult<()> {
    let values = (
        pools::name.eq(&pool.name),
        pools::slots.eq(pool.slots),
        pools::description.eq(&pool.description),
        pools::include_deferred.eq(pool.include_deferred),
    );
    diesel::update(pools::table.find(name)).set(values).execute(conn)?;
    Ok(())
}

/// Says whether there was one.
pub fn delete(conn: &mut PgConnection, name: &str) -> StoreResult<bool> {
    Ok(diesel::delete(pools::table.find(name)).execute(conn)? > 0)
}
