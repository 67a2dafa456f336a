//! The workers, as callers see them.

use diesel::prelude::*;

use super::{StoreResult, schema::workers};
use crate::model::time::Timestamp;

#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = workers)]
pub struct Member {
    pub name: String,
    pub hostname: String,
    pub queues: Option<Vec<String>>,
    pub separate: bool,
    pub slots: i32,
    pub draining: bool,
    pub joined_at: Timestamp,
    pub renewed_at: Timestamp,
    pub expires_at: Timestamp,
}

pub fn members(conn: &mut PgConnection) -> StoreResult<Vec<Member>> {
    Ok(workers::table.select(Member::as_select()).order(workers::name).load(conn)?)
}
