//! Pools.

use diesel::PgConnection;
use serde_json::json;

use super::{Error, Result, Service};
pub use crate::store::pools::{Pool, PoolOrder};
use crate::{
    auth::{Action, Caller, Resource},
    model::{
        ids::check_name,
        listing::{Listed, Page},
        task::DEFAULT_POOL,
    },
    rules::board::{Board, PoolUse},
    store::{pools, steps::Announcement},
};

pub struct PoolState {
    pub pool: Pool,
    pub usage: PoolUse,
}

impl PoolState {
    pub fn occupied(&self) -> i64 {
        i64::from(self.usage.running) + if self.pool.include_deferred { self.usage.deferred.into() } else { 0 }
    }
}

/// What is `None` stays as it is.
pub struct PoolChanges {
    pub name: Option<String>,
    pub slots: Option<i32>,
    pub description: Option<Option<String>>,
    pub include_deferred: Option<bool>,
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("there is no pool `{name}`"))
}

/// Checks a pool that is to be stored in place of the one called `replaced`, if any.
fn check(conn: &mut PgConnection, pool: &Pool, replaced: Option<&str>) -> Result<()> {
    check_name("the pool's name", &pool.name).map_err(Error::invalid)?;
    if pool.slots < -1 {
        return Err(Error::invalid(format!("`slots` is {}; use 0 or more, or -1 for no limit", pool.slots)));
    }
    if replaced != Some(&pool.name) && pools::get(conn, &pool.name)?.is_some() {
        return Err(Error::conflict(format!("the pool `{}` exists already", pool.name)));
    }
    Ok(())
}

impl Service {
    pub async fn pools(&self, caller: &Caller, page: Page<PoolOrder>) -> Result<Listed<PoolState>> {
        caller.require(Action::Read, Resource::Pools)?;
        let listed = self.db.run(move |conn| pools::list(conn, page)).await?;
        Ok(listed.map(self.gauge().await?))
    }

    pub async fn pool(&self, caller: &Caller, name: String) -> Result<PoolState> {
        caller.require(Action::Read, Resource::Pools)?;
        let pool = self.db.run(move |conn| pools::get(conn, &name)?.ok_or_else(|| missing(&name))).await?;
        Ok(self.gauge().await?(pool))
    }

    pub async fn create_pool(&self, caller: &Caller, pool: Pool) -> Result<PoolState> {
        caller.require(Action::Create, Resource::Pools)?;
        let audit = caller.audit("post_pool").with_extra(&json!(pool));
        let create = move |conn: &mut PgConnection, announcement: &mut Announcement| -> Result<Pool> {
            check(conn, &pool, None)?;
            pools::add(conn, &pool)?;
            announcement.touched.capacity = true;
            announcement.events.push(audit);
            Ok(pool)
        };
        let pool = self.scheduler.transact(create).await?;
        Ok(self.gauge().await?(pool))
    }

    pub async fn change_pool(&self, caller: &Caller, name: String, changes: PoolChanges) -> Result<PoolState> {
        caller.require(Action::Edit, Resource::Pools)?;
        if name == DEFAULT_POOL && changes.name.as_ref().is_some_and(|new_name| *new_name != name) {
            return Err(Error::invalid(format!("`{DEFAULT_POOL}` cannot be renamed")));
        }
        let audit = caller.audit("patch_pool");
        let change = move |conn: &mut PgConnection, announcement: &mut Announcement| -> Result<Pool> {
            let old = pools::get(conn, &name)?.ok_or_else(|| missing(&name))?;
            let pool = Pool {
                name: changes.name.unwrap_or(old.name),
                slots: changes.slots.unwrap_or(old.slots),
                description: changes.description.unwrap_or(old.description),
                include_deferred: changes.include_deferred.unwrap_or(old.include_deferred),
            };
            check(conn, &pool, Some(&name))?;
            pools::replace(conn, &name, &pool)?;
            announcement.touched.capacity = true;
            announcement.events.push(audit.with_extra(&json!({"name": name, "now": pool})));
            Ok(pool)
        };
        let pool = self.scheduler.transact(change).await?;
        Ok(self.gauge().await?(pool))
    }

    pub async fn delete_pool(&self, caller: &Caller, name: String) -> Result<()> {
        caller.require(Action::Delete, Resource::Pools)?;
        if name == DEFAULT_POOL {
            return Err(Error::invalid(format!("`{DEFAULT_POOL}` cannot be deleted")));
        }
        let audit = caller.audit("delete_pool").with_extra(&json!({"name": name}));
        let delete = move |conn: &mut PgConnection, announcement: &mut Announcement| {
            announcement.touched.capacity = true;
            announcement.events.push(audit);
            if pools::delete(conn, &name)? { Ok(()) } else { Err(missing(&name)) }
        };
        self.scheduler.transact(delete).await
    }

    /// Adds to a pool how much of it is in use now.
    async fn gauge(&self) -> Result<impl Fn(Pool) -> PoolState + use<>> {
        let usage = self.scheduler.inspect(Board::pool_use).await?;
        Ok(move |pool: Pool| PoolState { usage: usage.get(pool.name.as_str()).copied().unwrap_or_default(), pool })
    }
}
