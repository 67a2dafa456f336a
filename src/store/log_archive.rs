//! Which stretches of logs have moved out of the database, and which are due to.

use diesel::prelude::*;

use super::{
    Json, Label, StoreResult,
    logs::{Chunk, Place},
    runs::RunRow,
    schema::{archived_logs, log_chunks, runs},
};
use crate::model::{
    ids::{InstanceKey, RunKey},
    run::Run,
    time::Timestamp,
};

/// One object: some chunks in a row, with nothing between them.
pub struct Stretch {
    pub url: String,
    lengths: Vec<(Place, usize)>,
}

impl Stretch {
    /// Cuts the object's content into the chunks after a place. Nothing, if it is not what was stored.
    pub fn chunks(&self, mut content: &[u8], after: Place) -> Option<Vec<Chunk>> {
        let cut =
            |&(place, length): &(Place, usize)| Some(Chunk { place, bytes: content.split_off(..length)?.to_vec() });
        let mut chunks: Vec<Chunk> = self.lengths.iter().map(cut).collect::<Option<_>>()?;
        chunks.retain(|chunk| chunk.place > after);
        content.is_empty().then_some(chunks)
    }
}

/// The first stretch that reaches past a place. Ask after reading the chunks, and none is missed as it moves.
pub fn stretch_after(
    conn: &mut PgConnection,
    key: &InstanceKey,
    try_number: i32,
    after: Place,
) -> StoreResult<Option<Stretch>> {
    use archived_logs::{chunks, lease, map_index, run, sequence, task_id, url};
    let of_try = archived_logs::table
        .filter(run.eq(key.run.0).and(task_id.eq(&*key.task_id)))
        .filter(map_index.eq(key.map_index).and(archived_logs::try_number.eq(try_number)));
    let later = of_try.filter(lease.gt(after.lease).or(lease.eq(after.lease).and(sequence.gt(after.sequence))));
    let found = later.order((lease, sequence)).select((url, chunks)).first::<(String, Json<_>)>(conn).optional()?;
    Ok(found.map(|(location, lengths)| Stretch { url: location, lengths: lengths.0 }))
}

/// The next run that has chunks in the database.
pub fn next_run_with_chunks(conn: &mut PgConnection, after: RunKey) -> StoreResult<Option<RunKey>> {
    let later = log_chunks::table.filter(log_chunks::run.gt(after.0));
    Ok(later.order(log_chunks::run).select(log_chunks::run).first(conn).optional()?)
}

pub fn run_that_ended(conn: &mut PgConnection, key: RunKey, before: Timestamp) -> StoreResult<Option<Run>> {
    let ended = runs::table.find(key.0).filter(runs::is_live.eq(false).and(runs::ended_at.lt(before)));
    Ok(ended.select(RunRow::as_select()).first(conn).optional()?.map(Run::from))
}

/// Some try of a run that has chunks in the database.
pub fn some_try(conn: &mut PgConnection, run: RunKey) -> StoreResult<Option<(InstanceKey, i32)>> {
    let columns = (log_chunks::task_id, log_chunks::map_index, log_chunks::try_number);
    let first = log_chunks::table.filter(log_chunks::run.eq(run.0)).order(columns).select(columns);
    let found = first.first::<(Label, i32, i32)>(conn).optional()?;
    Ok(found.map(|(task_id, map_index, try_number)| (InstanceKey { run, task_id: task_id.0, map_index }, try_number)))
}

/// Puts the object at `url` in place of the first chunks of a log, unless those have changed since they were read.
pub fn replace(
    conn: &mut PgConnection,
    key: &InstanceKey,
    try_number: i32,
    lengths: &[(Place, usize)],
    url: &str,
) -> StoreResult<()> {
    use log_chunks::{lease, map_index, run, sequence, task_id};
    let Some(&(last, _)) = lengths.last() else { return Ok(()) };
    let replaced = conn.transaction(|conn| {
        let of_try = log_chunks::table
            .filter(run.eq(key.run.0).and(task_id.eq(&*key.task_id)))
            .filter(map_index.eq(key.map_index).and(log_chunks::try_number.eq(try_number)));
        let moved = of_try.filter(lease.lt(last.lease).or(lease.eq(last.lease).and(sequence.le(last.sequence))));
        if diesel::delete(moved).execute(conn)? != lengths.len() {
            return Err(diesel::result::Error::RollbackTransaction);
        }
        let row = (
            archived_logs::run.eq(key.run.0),
            archived_logs::task_id.eq(&*key.task_id),
            archived_logs::map_index.eq(key.map_index),
            archived_logs::try_number.eq(try_number),
            archived_logs::lease.eq(last.lease),
            archived_logs::sequence.eq(last.sequence),
            archived_logs::url.eq(url),
            archived_logs::chunks.eq(serde_json::json!(lengths).to_string()),
        );
        diesel::insert_into(archived_logs::table).values(row).execute(conn)
    });
    match replaced {
        Ok(_) | Err(diesel::result::Error::RollbackTransaction) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
