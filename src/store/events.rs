//! The event log.

use diesel::prelude::*;

use super::{StoreResult, schema::events};
use crate::model::{event::Event, time::Timestamp};

/// The caller must hold the step lock, which keeps ids in commit order.
pub(super) fn append(conn: &mut PgConnection, entries: &[Event], now: Timestamp) -> StoreResult<()> {
    // A statement takes at most 65,535 parameters.
    for entries in entries.chunks(5000) {
        let rows = entries.iter().map(|entry| {
            (
                events::at.eq(now),
                events::event.eq(&entry.event),
                events::owner.eq(entry.owner.as_deref()),
                events::dag_id.eq(entry.dag_id.as_deref()),
                events::run_id.eq(entry.run_id.as_deref()),
                events::logical_date.eq(entry.logical_date),
                events::task_id.eq(entry.task_id.as_deref()),
                events::map_index.eq(entry.map_index),
                events::try_number.eq(entry.try_number),
                events::extra.eq(entry.extra.as_deref()),
            )
        });
        diesel::insert_into(events::table).values(rows.collect::<Vec<_>>()).execute(conn)?;
    }
    Ok(())
}
