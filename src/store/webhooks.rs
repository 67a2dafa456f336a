//! Webhooks, and how far each has been delivered. Leases and pauses go by the database's clock, which replicas share.

use diesel::{
    dsl::{IntervalDsl, now},
    prelude::*,
    sql_types::Timestamptz,
};

use super::{StoreResult, schema::webhooks};
use crate::model::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = webhooks)]
pub struct Subscription {
    pub url: String,
    /// All events when this is empty.
    pub events: Vec<String>,
    /// All DAGs when this is empty.
    pub dag_ids: Vec<String>,
    pub active: bool,
}

#[derive(Clone, Debug, Queryable, Selectable)]
pub struct Webhook {
    pub id: i64,
    #[diesel(embed)]
    pub subscription: Subscription,
    pub created_at: Timestamp,
    pub delivered_through: i64,
    pub lease: Option<i64>,
    pub not_before: Timestamp,
    pub failures: i32,
    pub last_error: Option<String>,
}

pub fn all(conn: &mut PgConnection) -> StoreResult<Vec<Webhook>> {
    Ok(webhooks::table.select(Webhook::as_select()).order(webhooks::id).load(conn)?)
}

pub fn get(conn: &mut PgConnection, id: i64) -> StoreResult<Option<Webhook>> {
    Ok(webhooks::table.find(id).select(Webhook::as_select()).first(conn).optional()?)
}

/// It gets the events after `head`.
pub fn add(conn: &mut PgConnection, subscription: &Subscription, head: i64) -> StoreResult<Webhook> {
    let values = (subscription, webhooks::delivered_through.eq(head));
    Ok(diesel::insert_into(webhooks::table).values(values).returning(Webhook::as_returning()).get_result(conn)?)
}

/// Also ends the pause after a failure, since the change may be the cure.
pub fn change(conn: &mut PgConnection, id: i64, subscription: &Subscription) -> StoreResult<Webhook> {
    let webhook = webhooks::table.find(id);
    diesel::update(webhook.filter(webhooks::lease.is_null())).set(webhooks::not_before.eq(now)).execute(conn)?;
    Ok(diesel::update(webhook).set(subscription).returning(Webhook::as_returning()).get_result(conn)?)
}

pub fn delete(conn: &mut PgConnection, id: i64) -> StoreResult<Option<Webhook>> {
    Ok(diesel::delete(webhooks::table.find(id)).returning(Webhook::as_returning()).get_result(conn).optional()?)
}

/// Takes the sole right to deliver the event after `delivered_through`, unless another replica has it or has used it.
pub fn claim(conn: &mut PgConnection, id: i64, delivered_through: i64, lease: i64, seconds: i32) -> StoreResult<bool> {
    let free =
        webhooks::active.and(webhooks::delivered_through.eq(delivered_through)).and(webhooks::not_before.le(now));
    let held = (webhooks::lease.eq(lease), webhooks::not_before.eq(now.into_sql::<Timestamptz>() + seconds.seconds()));
    Ok(diesel::update(webhooks::table.find(id).filter(free)).set(held).execute(conn)? > 0)
}

/// Where a webhook stands after a try.
#[derive(AsChangeset)]
#[diesel(table_name = webhooks, treat_none_as_null = true)]
pub struct Standing {
    pub delivered_through: i64,
    pub failures: i32,
    pub last_error: Option<String>,
}

/// Changes nothing when the lease has passed to another replica.
pub fn release(
    conn: &mut PgConnection,
    id: i64,
    lease: i64,
    standing: &Standing,
    pause_seconds: i32,
) -> StoreResult<()> {
    let not_before = webhooks::not_before.eq(now.into_sql::<Timestamptz>() + pause_seconds.seconds());
    diesel::update(webhooks::table.find(id).filter(webhooks::lease.eq(lease)))
        .set((standing, webhooks::lease.eq(None::<i64>), not_before))
        .execute(conn)?;
    Ok(())
}
