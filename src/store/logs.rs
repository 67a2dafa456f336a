//! Reading logs, a bounded stretch at a time.

use diesel::{
    prelude::*,
    sql_types::{BigInt, Binary, Integer, Text},
};
use serde::{Deserialize, Serialize};

use super::StoreResult;
use crate::model::ids::InstanceKey;

/// A read ends with the chunk that takes it past this many bytes.
const STRETCH_BYTES: i64 = 1 << 20;

/// A chunk's place in its log. The default lies before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, QueryableByName)]
pub struct Place {
    #[diesel(sql_type = BigInt)]
    pub lease: i64,
    #[diesel(sql_type = Integer)]
    pub sequence: i32,
}

#[derive(QueryableByName)]
pub struct Chunk {
    #[diesel(embed)]
    pub place: Place,
    #[diesel(sql_type = Binary)]
    pub bytes: Vec<u8>,
}

/// The next chunks of a try's log. None are left when it returns none.
pub fn read(conn: &mut PgConnection, key: &InstanceKey, try_number: i32, after: Place) -> StoreResult<Vec<Chunk>> {
    let statement = diesel::sql_query(
        "SELECT lease, sequence, bytes FROM (
             SELECT *, sum(length(bytes)) OVER (ORDER BY lease, sequence) - length(bytes) AS ahead FROM log_chunks
             WHERE (run, task_id, map_index, try_number) = ($1, $2, $3, $4) AND (lease, sequence) > ($5, $6)
             ORDER BY lease, sequence LIMIT 1000
         ) AS next WHERE ahead < $7 ORDER BY lease, sequence",
    );
    Ok(statement
        .bind::<BigInt, _>(key.run.0)
        .bind::<Text, _>(&*key.task_id)
        .bind::<Integer, _>(key.map_index)
        .bind::<Integer, _>(try_number)
        .bind::<BigInt, _>(after.lease)
        .bind::<Integer, _>(after.sequence)
        .bind::<BigInt, _>(STRETCH_BYTES)
        .load(conn)?)
}
