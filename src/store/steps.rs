//! The log of steps, through which every change that a scheduler must know of is ordered.

use diesel::{connection::SimpleConnection, dsl::max, prelude::*};

use super::{Json, StoreError, StoreResult, events, schema::steps};
use crate::model::{event::Event, time::Timestamp, touched::Touched};

/// What a change made outside the scheduler tells every replica, and adds to the event log.
#[derive(Debug, Default)]
pub struct Announcement {
    pub touched: Touched,
    pub events: Vec<Event>,
}

/// Waits for the step lock, which is held until the transaction ends.
pub fn lock(conn: &mut PgConnection) -> StoreResult<()> {
    // A replica that freezes while it holds the lock must not stop the others for long.
    Ok(conn.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'; SELECT lock_steps()")?)
}

/// Runs `work` in a transaction that is a step of its own. Scheduling waits meanwhile, so it must be brief.
pub fn exclusive<T, E>(
    conn: &mut PgConnection,
    now: Timestamp,
    work: impl FnOnce(&mut PgConnection, &mut Announcement) -> Result<T, E>,
) -> Result<T, E>
where
    E: From<StoreError> + From<diesel::result::Error>,
{
    conn.transaction(|conn| {
        lock(conn)?;
        let mut announcement = Announcement::default();
        let result = work(conn, &mut announcement)?;
        if announcement.touched != Touched::default() || !announcement.events.is_empty() {
            announce(conn, &announcement, now)?;
        }
        Ok(result)
    })
}

fn announce(conn: &mut PgConnection, announcement: &Announcement, now: Timestamp) -> StoreResult<()> {
    let last = position(conn)?;
    let touched = serde_json::json!(announcement.touched).to_string();
    diesel::insert_into(steps::table)
        .values((steps::seq.eq(last.seq + 1), steps::next_id.eq(last.next_id), steps::touched.eq(touched)))
        .execute(conn)?;
    events::append(conn, &announcement.events, now)
}

#[derive(Clone, Copy, Debug, Queryable)]
pub struct Position {
    pub seq: i64,
    pub next_id: i64,
}

pub fn position(conn: &mut PgConnection) -> StoreResult<Position> {
    Ok(steps::table.select((steps::seq, steps::next_id)).order(steps::seq.desc()).first(conn)?)
}

/// What happened after a step.
pub enum Since {
    Nothing,
    Changed(Position, Touched),
    /// The log no longer reaches back that far, or the database was restored to an earlier state.
    Unknown,
}

pub fn since(conn: &mut PgConnection, seq: i64) -> StoreResult<Since> {
    let rows: Vec<(Position, Json<Touched>)> = steps::table
        .filter(steps::seq.ge(seq))
        .select(((steps::seq, steps::next_id), steps::touched))
        .order(steps::seq)
        .load(conn)?;
    let mut rows = rows.into_iter();
    if rows.next().is_none_or(|(seen, _)| seen.seq != seq) {
        return Ok(Since::Unknown);
    }
    let merged = rows.reduce(|(_, mut all), (position, touched)| {
        all.0.merge(touched.0);
        (position, all)
    });
    Ok(merged.map_or(Since::Nothing, |(position, touched)| Since::Changed(position, touched.0)))
}

/// Forgets all but the last `keep` steps. A replica that has fallen further behind reads everything again.
pub fn prune(conn: &mut PgConnection, keep: i64) -> StoreResult<()> {
    let last: Option<i64> = steps::table.select(max(steps::seq)).first(conn)?;
    diesel::delete(steps::table.filter(steps::seq.le(last.unwrap_or(0) - keep))).execute(conn)?;
    Ok(())
}
