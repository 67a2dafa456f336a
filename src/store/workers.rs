//! Workers and their leases, on the database's clock so that replicas need not agree on the time.

use std::time::Duration;

use diesel::{
    dsl::{exists, now},
    pg::data_types::PgInterval,
    prelude::*,
    sql_types::{Bool, Timestamptz},
};

use super::{
    Label, StoreResult,
    schema::{reserved_queues, workers},
};
use crate::{
    model::{ids::WorkerId, time::Timestamp, worker::WorkerSpec},
    rules::board::Worker,
};

#[derive(Debug, Queryable, Selectable)]
#[diesel(table_name = workers)]
pub struct WorkerRow {
    pub id: WorkerId,
    pub name: Label,
    pub hostname: Label,
    pub unixname: Label,
    pub queues: Option<Vec<Label>>,
    pub separate: bool,
    pub slots: i32,
    pub draining: bool,
    pub session: i32,
    pub joined_at: Timestamp,
    pub renewed_at: Timestamp,
    pub expires_at: Timestamp,
}

impl From<WorkerRow> for Worker {
    fn from(row: WorkerRow) -> Self {
        let spec = WorkerSpec {
            name: row.name.0,
            hostname: row.hostname.0,
            unixname: row.unixname.0,
            queues: row.queues.map(|queues| queues.into_iter().map(|queue| queue.0).collect()),
            separate: row.separate,
            slots: row.slots.unsigned_abs(),
        };
        Self { spec, draining: row.draining, session: row.session }
    }
}

pub fn all(conn: &mut PgConnection) -> StoreResult<Vec<WorkerRow>> {
    Ok(workers::table.select(WorkerRow::as_select()).order(workers::id).load(conn)?)
}

fn interval(length: Duration) -> PgInterval {
    PgInterval::from_microseconds(length.as_micros().try_into().unwrap_or(i64::MAX))
}

/// Adds a worker in place of any earlier life of the same name. One that `resumes` keeps that life's id, and so its
/// leases, unless they have run out.
pub fn join(conn: &mut PgConnection, spec: &WorkerSpec, lasts: Duration, resumes: bool) -> StoreResult<WorkerId> {
    let is_over = workers::expires_at.le(now).or((!resumes).into_sql::<Bool>());
    diesel::delete(workers::table.filter(workers::name.eq(&*spec.name)).filter(is_over)).execute(conn)?;
    let queues: Option<Vec<&str>> = spec.queues.as_ref().map(|queues| queues.iter().map(|queue| &**queue).collect());
    if spec.separate {
        let rows: Vec<_> = queues.iter().flatten().map(|queue| reserved_queues::queue.eq(*queue)).collect();
        diesel::insert_into(reserved_queues::table).values(rows).on_conflict_do_nothing().execute(conn)?;
    }
    let row = (
        workers::name.eq(&*spec.name),
        workers::hostname.eq(&*spec.hostname),
        workers::unixname.eq(&*spec.unixname),
        workers::queues.eq(queues),
        workers::separate.eq(spec.separate),
        workers::slots.eq(i32::try_from(spec.slots).unwrap_or(i32::MAX)),
        workers::expires_at.eq(now.into_sql::<Timestamptz>() + interval(lasts)),
    );
    let insert = diesel::insert_into(workers::table).values(row.clone()).on_conflict(workers::name);
    let resumed = (row, workers::draining.eq(false), workers::renewed_at.eq(now));
    Ok(insert.do_update().set(resumed).returning(workers::id).get_result(conn)?)
}

/// How long a worker's lease still runs.
pub fn time_left(conn: &mut PgConnection, id: WorkerId) -> StoreResult<Option<Duration>> {
    let moments = workers::table.find(id.0).select((workers::expires_at, now.into_sql::<Timestamptz>()));
    let moments: Option<(Timestamp, Timestamp)> = moments.first(conn).optional()?;
    Ok(moments.and_then(|(expires_at, present)| (expires_at - present).to_std().ok()))
}

/// Returns false if the lease has run out; it is never brought back.
pub fn renew(conn: &mut PgConnection, id: WorkerId, lasts: Duration) -> StoreResult<bool> {
    let live = workers::table.find(id.0).filter(workers::expires_at.gt(now));
    let renewal =
        (workers::renewed_at.eq(now), workers::expires_at.eq(now.into_sql::<Timestamptz>() + interval(lasts)));
    Ok(diesel::update(live).set(renewal).execute(conn)? == 1)
}

/// Numbers a new stream of orders, which ends any earlier one.
pub fn open_session(conn: &mut PgConnection, id: WorkerId) -> StoreResult<Option<i32>> {
    let update = diesel::update(workers::table.find(id.0)).set(workers::session.eq(workers::session + 1));
    Ok(update.returning(workers::session).get_result(conn).optional()?)
}

pub fn drain(conn: &mut PgConnection, id: WorkerId) -> StoreResult<()> {
    diesel::update(workers::table.find(id.0)).set(workers::draining.eq(true)).execute(conn)?;
    Ok(())
}

pub fn remove(conn: &mut PgConnection, id: WorkerId) -> StoreResult<()> {
    diesel::delete(workers::table.find(id.0)).execute(conn)?;
    Ok(())
}

pub fn any_expired(conn: &mut PgConnection) -> StoreResult<bool> {
    Ok(diesel::select(exists(workers::table.filter(workers::expires_at.le(now)))).get_result(conn)?)
}

/// Returns the names of those removed.
pub fn remove_expired(conn: &mut PgConnection) -> StoreResult<Vec<String>> {
    Ok(diesel::delete(workers::table.filter(workers::expires_at.le(now))).returning(workers::name).get_results(conn)?)
}
