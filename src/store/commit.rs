//! Writing a step: all that the board changed, in one statement.

use std::io;

use diesel::{
    pg::Pg,
    prelude::*,
    query_builder::{AstPass, Query, QueryFragment, QueryId},
    sql_types::{Array, BigInt, Binary, Bool, Nullable, Text, Timestamptz},
};
use serde::Serialize;
use serde_json::{
    json,
    ser::{CharEscape, CompactFormatter, Formatter},
};

use super::{Json, StoreError, StoreResult, instances::InstanceRow, runs::RunRow};
use crate::{
    model::{
        Object,
        dataset::DatasetEvent,
        ids::{InstanceKey, LeaseId, RunKey},
        time::Timestamp,
        touched::Touched,
    },
    rules::board::{Board, Changes, Placement},
};

/// Writes `changes` as step `seq`. Returns false, having written nothing, if another step took that number.
pub fn commit(conn: &mut PgConnection, seq: i64, board: &Board, changes: &Changes) -> StoreResult<bool> {
    let statement = CommitStep {
        seq,
        next_id: board.next_id(),
        touched: encode(&for_replicas(&changes.touched))?,
        now: board.now(),
        runs: run_rows(board, changes)?,
        instances: instance_rows(board, changes)?,
        outputs: output_rows(changes)?,
        log_bytes: changes.logs.iter().map(|chunk| &*chunk.bytes).collect(),
        rest: other_rows(board, changes)?,
    };
    Ok(statement.get_result(conn)?)
}

/// Leaves out the instances of runs that are read again whole.
fn for_replicas(touched: &Touched) -> Touched {
    let instances = touched.instances.iter().filter(|key| !touched.whole_runs.contains(&key.run));
    Touched {
        whole_runs: touched.whole_runs.clone(),
        runs: &touched.runs - &touched.whole_runs,
        instances: instances.cloned().collect(),
        dags: touched.dags.clone(),
        chores: touched.chores.clone(),
        capacity: touched.capacity,
        topics: touched.topics.clone(),
    }
}

/// A list of rows as JSON, or nothing if there are none.
type Rows = Option<String>;

fn run_rows(board: &Board, changes: &Changes) -> StoreResult<Rows> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        run: RunRow,
        #[serde(flatten)]
        birth: Option<&'a crate::rules::board::Birth>,
    }
    // A run that has ended is written along with its tasks, so that none of them is newer than it.
    let has_ended = |key: &RunKey| board.run_record(*key).is_some_and(|(_, is_live)| !is_live);
    let mut keys = changes.touched.runs.clone();
    keys.extend(changes.touched.instances.iter().map(|instance| instance.run).filter(has_ended));
    let records = keys.into_iter().filter_map(|key| board.run_record(key));
    rows(records.map(|(record, is_live)| Row {
        run: RunRow::new(record, is_live, board.now()),
        birth: changes.births.get(&record.run.key),
    }))
}

/// Those to write, those to delete, and earlier tries.
fn instance_rows(board: &Board, changes: &Changes) -> StoreResult<[Rows; 3]> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        instance: InstanceRow,
        #[serde(skip_serializing_if = "Option::is_none")]
        rendered: Option<Json<&'a Object>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rendered_map_index: Option<&'a str>,
    }
    let mut gone = Vec::new();
    let written = rows(changes.touched.instances.iter().filter_map(|key| {
        let Some(placement) = board.placement(key) else {
            gone.push(key);
            return None;
        };
        let rendering = changes.renderings.get(key);
        Some(Row {
            instance: InstanceRow::new(key, placement, board.now()),
            rendered: rendering.and_then(|rendering| rendering.fields.as_ref()).map(Json),
            rendered_map_index: rendering.and_then(|rendering| rendering.map_index.as_deref()),
        })
    }))?;
    let earlier = changes.earlier_tries.iter().filter_map(|(key, instance)| {
        Some(InstanceRow::new(key, Placement { instance, ..board.placement(key)? }, board.now()))
    });
    Ok([written, rows(gone)?, rows(earlier)?])
}

/// XComs to delete, XComs to write, and log chunks.
fn output_rows(changes: &Changes) -> StoreResult<[Rows; 3]> {
    #[derive(Serialize)]
    struct XCom<'a> {
        #[serde(flatten)]
        instance: &'a InstanceKey,
        key: &'a str,
        value: Json<&'a serde_json::Value>,
    }
    #[derive(Serialize)]
    struct Chunk<'a> {
        #[serde(flatten)]
        instance: &'a InstanceKey,
        try_number: i32,
        lease: LeaseId,
        sequence: i32,
    }
    let xcoms = changes.xcoms.iter().flat_map(|(instance, values)| {
        values.iter().map(move |(key, value)| XCom { instance, key, value: Json(value) })
    });
    let chunks = changes.logs.iter().map(|chunk| Chunk {
        instance: &chunk.instance,
        try_number: chunk.try_number,
        lease: chunk.lease,
        sequence: chunk.sequence,
    });
    Ok([rows(&changes.stale_xcoms)?, rows(xcoms)?, rows(chunks)?])
}

/// Events, DAGs, chores to write, chores to delete, dataset events and their deliveries.
fn other_rows(board: &Board, changes: &Changes) -> StoreResult<[Rows; 6]> {
    let dags = changes.touched.dags.iter().filter_map(|dag_id| {
        let dag = board.dag_record(dag_id)?;
        let (start, end) = dag.last_interval.map(|last| (last.start, last.end)).unzip();
        let is_paused = dag.is_paused;
        Some(json!({"dag_id": dag_id, "is_paused": is_paused, "last_interval_start": start, "last_interval_end": end}))
    });
    let chores = changes.touched.chores.iter().filter_map(|&id| {
        let record = board.chore_record(id)?;
        let (lease, worker) = record.lease.map(|lease| (lease.id, lease.worker)).unzip();
        Some(json!({"id": id, "chore": Json(&record.chore), "queue": record.queue, "lease": lease, "worker": worker}))
    });
    let done = changes.touched.chores.iter().filter(|&&id| board.chore_record(id).is_none());
    let done = done.map(|id| json!({"id": id, "outcome": changes.chore_outcomes.get(id).map(Json)}));
    let dataset_events = changes.dataset_events.iter().map(dataset_event_row);
    Ok([
        rows(&changes.events)?,
        rows(dags)?,
        rows(chores)?,
        rows(done)?,
        rows(dataset_events)?,
        rows(&changes.deliveries)?,
    ])
}

fn dataset_event_row(event: &DatasetEvent) -> serde_json::Value {
    let source = event.source.as_ref();
    json!({
        "id": event.id,
        "uri": event.uri,
        "at": event.at,
        "extra": Json(&event.extra),
        "source_dag_id": source.map(|source| &source.dag_id),
        "source_run_id": source.map(|source| &source.run_id),
        "source_task_id": source.map(|source| &source.task_id),
        "source_map_index": source.map(|source| source.map_index),
        "source_interval_start": source.map(|source| source.interval.start),
        "source_interval_end": source.map(|source| source.interval.end),
    })
}

fn rows<Row: Serialize>(rows: impl IntoIterator<Item = Row>) -> StoreResult<Rows> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(None);
    }
    written(|serializer| serde::Serializer::collect_seq(serializer, rows)).map(Some)
}

fn encode(value: &impl Serialize) -> StoreResult<String> {
    written(|serializer| value.serialize(serializer))
}

fn written(
    write: impl FnOnce(&mut serde_json::Serializer<Vec<u8>, WithoutNul>) -> serde_json::Result<()>,
) -> StoreResult<String> {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::with_capacity(1024), WithoutNul);
    write(&mut serializer).map_err(|error| StoreError::Unreadable(error.to_string()))?;
    String::from_utf8(serializer.into_inner()).map_err(|error| StoreError::Unreadable(error.to_string()))
}

/// Postgres's text has no NUL, and one in some task's error message must not fail a whole step.
/// JSON that users store is escaped twice by then, and keeps its own.
struct WithoutNul;

impl Formatter for WithoutNul {
    fn write_char_escape<W: ?Sized + io::Write>(&mut self, writer: &mut W, escape: CharEscape) -> io::Result<()> {
        match escape {
            CharEscape::AsciiControl(0) => writer.write_all("\u{fffd}".as_bytes()),
            other => CompactFormatter.write_char_escape(writer, other),
        }
    }
}

/// A call of the SQL function. Having a type of its own gets it prepared once.
struct CommitStep<'a> {
    seq: i64,
    next_id: i64,
    touched: String,
    now: Timestamp,
    runs: Rows,
    instances: [Rows; 3],
    outputs: [Rows; 3],
    log_bytes: Vec<&'a [u8]>,
    rest: [Rows; 6],
}

impl QueryId for CommitStep<'_> {
    type QueryId = CommitStep<'static>;
}

impl Query for CommitStep<'_> {
    type SqlType = Bool;
}

impl RunQueryDsl<PgConnection> for CommitStep<'_> {}

impl QueryFragment<Pg> for CommitStep<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql("SELECT commit_step(");
        out.push_bind_param::<BigInt, _>(&self.seq)?;
        out.push_sql(", ");
        out.push_bind_param::<BigInt, _>(&self.next_id)?;
        out.push_sql(", ");
        out.push_bind_param::<Text, _>(&self.touched)?;
        out.push_sql(", ");
        out.push_bind_param::<Timestamptz, _>(&self.now)?;
        out.push_sql(", ");
        out.push_bind_param::<Array<Binary>, _>(&self.log_bytes)?;
        for rows in [&self.runs].into_iter().chain(&self.instances).chain(&self.outputs).chain(&self.rest) {
            out.push_sql(", ");
            out.push_bind_param::<Nullable<Text>, _>(rows)?;
            out.push_sql("::jsonb");
        }
        out.push_sql(")");
        Ok(())
    }
}
