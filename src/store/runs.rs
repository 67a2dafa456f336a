//! The row of a run.

use std::sync::Arc;

use diesel::prelude::*;
use serde::Serialize;

use super::{Json, Label, schema::runs};
use crate::{
    model::{
        Object,
        ids::{BackfillId, RunKey, VersionId},
        run::Run,
        state::{RunState, RunType},
        time::{Interval, Timestamp},
    },
    rules::board::RunRecord,
};

/// The columns that the scheduler owns.
#[derive(Clone, Debug, Queryable, Selectable, Serialize)]
#[diesel(table_name = runs)]
pub struct RunRow {
    pub key: RunKey,
    pub dag_id: Label,
    pub run_id: Label,
    pub run_type: RunType,
    pub state: RunState,
    pub version: VersionId,
    pub logical_date: Timestamp,
    pub interval_start: Timestamp,
    pub interval_end: Timestamp,
    pub conf: Json<Arc<Object>>,
    pub backfill: Option<BackfillId>,
    pub queued_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub updated_at: Timestamp,
    pub cause: Option<String>,
    pub clear_number: i32,
    pub holds: Option<Vec<Label>>,
    pub deadline_missed: bool,
    pub is_live: bool,
}

impl RunRow {
    pub fn new(record: &RunRecord, is_live: bool, now: Timestamp) -> Self {
        let run = &record.run;
        Self {
            key: run.key,
            dag_id: Label(run.dag_id.clone()),
            run_id: Label(run.run_id.clone()),
            run_type: run.run_type,
            state: run.state,
            version: run.version,
            logical_date: run.logical_date,
            interval_start: run.interval.start,
            interval_end: run.interval.end,
            conf: Json(run.conf.clone()),
            backfill: run.backfill,
            queued_at: run.queued_at,
            started_at: run.started_at,
            ended_at: run.ended_at,
            updated_at: now,
            cause: run.cause.clone(),
            clear_number: run.clear_number,
            holds: (!record.holds.is_empty()).then(|| record.holds.iter().cloned().map(Label).collect()),
            deadline_missed: record.deadline_missed,
            is_live,
        }
    }
}

impl From<RunRow> for Run {
    fn from(row: RunRow) -> Self {
        Self {
            key: row.key,
            dag_id: row.dag_id.0,
            run_id: row.run_id.0,
            run_type: row.run_type,
            state: row.state,
            version: row.version,
            logical_date: row.logical_date,
            interval: Interval { start: row.interval_start, end: row.interval_end },
            conf: row.conf.0,
            backfill: row.backfill,
            queued_at: row.queued_at,
            started_at: row.started_at,
            ended_at: row.ended_at,
            cause: row.cause,
            clear_number: row.clear_number,
        }
    }
}

impl From<RunRow> for RunRecord {
    fn from(mut row: RunRow) -> Self {
        let holds = row.holds.take().into_iter().flatten().map(|scope| scope.0).collect();
        Self { holds, deadline_missed: row.deadline_missed, run: Arc::new(row.into()) }
    }
}
