//! Reading and following logs, in bounded memory and with no connection held in between.

use std::cmp::Ordering;

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};

use super::{Error, Result, Service, instances::InstanceName, runs::RunName};
use crate::{
    auth::{Action, Caller, DagPart},
    model::{
        ids::{InstanceKey, Name, UNMAPPED},
        state::TaskState,
        touched::Topic,
    },
    scheduler::Signal,
    store::{
        StoreResult, instance_lists,
        instances::InstanceRow,
        log_archive,
        logs::{self, Chunk, Place},
    },
};

/// How far a log has been read. The default is its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogPosition {
    place: Place,
    /// The first bytes of a character whose last are still to come.
    unfinished: Vec<u8>,
}

impl LogPosition {
    /// Moves past `chunks`, and returns their text.
    fn pass(&mut self, chunks: Vec<Chunk>) -> String {
        let mut bytes = std::mem::take(&mut self.unfinished);
        for chunk in chunks {
            bytes.extend(chunk.bytes);
            self.place = chunk.place;
        }
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |last| last.invalid());
        if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
            self.unfinished = bytes.split_off(bytes.len() - tail.len());
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[derive(Clone, Debug)]
pub enum LogPiece {
    Text(String),
    /// The last piece: where to go on from, and whether the try is over.
    End {
        position: LogPosition,
        is_complete: bool,
    },
}

pub type LogStream = BoxStream<'static, Result<LogPiece>>;

impl Service {
    /// A try's log as far as it goes. With `follow`, it goes on until the try is over.
    pub async fn task_log(
        &self,
        caller: &Caller,
        name: InstanceName,
        try_number: i32,
        from: LogPosition,
        follow: bool,
    ) -> Result<LogStream> {
        caller.require_dag(Action::Read, DagPart::Logs, &name.run.dag_id)?;
        let key = self.db.run(move |conn| name.load(conn)).await?.key();
        Ok(self.stream_log(caller, key, try_number, from, follow))
    }

    /// What the run's own callbacks and alerts have printed.
    pub async fn run_log(&self, caller: &Caller, name: RunName, from: LogPosition) -> Result<LogStream> {
        let run = self.run_for(caller, Action::Read, DagPart::Logs, name).await?.run.key;
        Ok(self.stream_log(caller, InstanceKey { run, task_id: Name::default(), map_index: UNMAPPED }, 0, from, false))
    }

    fn stream_log(
        &self,
        caller: &Caller,
        key: InstanceKey,
        try_number: i32,
        from: LogPosition,
        follow: bool,
    ) -> LogStream {
        let news = follow.then(|| self.scheduler.subscribe(Topic::Tasks(key.run)));
        let access_ends = self.access_ends(caller).boxed();
        let reader = Reader { service: self.clone(), key, try_number, position: from, news, access_ends };
        let pieces = stream::try_unfold(Some(reader), async |reader| {
            let Some(mut reader) = reader else { return Ok(None) };
            let piece = reader.next().await?;
            let rest = matches!(piece, LogPiece::Text(_)).then_some(reader);
            Ok(Some((piece, rest)))
        });
        pieces.boxed()
    }
}

struct Reader {
    service: Service,
    key: InstanceKey,
    try_number: i32,
    position: LogPosition,
    /// Present when following.
    news: Option<Signal>,
    access_ends: BoxFuture<'static, Error>,
}

impl Reader {
    async fn next(&mut self) -> Result<LogPiece> {
        loop {
            if let Some(error) = (&mut self.access_ends).now_or_never() {
                return Err(error);
            }
            let (key, try_number, place) = (self.key.clone(), self.try_number, self.position.place);
            let read = self.service.db.run(move |conn| -> StoreResult<_> {
                // The state comes first: a try's last output is committed together with its end.
                let is_over = instance_lists::row_while_live(conn, &key)?.is_none_or(|row| has_ended(&row, try_number));
                let chunks = logs::read(conn, &key, try_number, place)?;
                Ok((is_over, chunks, log_archive::stretch_after(conn, &key, try_number, place)?))
            });
            let (is_complete, chunks, archived) = read.await?;
            let chunks = match archived {
                #[cfg(feature = "aws")]
                Some(stretch) => self.service.archived_chunks(stretch, place).await?,
                #[cfg(not(feature = "aws"))]
                Some(stretch) => return Err(Error::not_found(format!("this build cannot read {}", stretch.url))),
                None => chunks,
            };
            if !chunks.is_empty() {
                return Ok(LogPiece::Text(self.position.pass(chunks)));
            }
            let Some(news) = self.news.as_mut().filter(|_| !is_complete) else {
                return Ok(LogPiece::End { position: self.position.clone(), is_complete });
            };
            tokio::select! {
                () = news.fired() => {}
                error = &mut self.access_ends => return Err(error),
            }
        }
    }
}

/// Whether a try is over, or will never begin.
fn has_ended(latest: &InstanceRow, try_number: i32) -> bool {
    let has_attempt = latest.course.as_ref().is_some_and(|course| course.0.lease.is_some());
    match latest.try_number.cmp(&try_number) {
        Ordering::Greater => true,
        Ordering::Less => latest.state.is_finished(),
        Ordering::Equal => !has_attempt && !latest.state.is_underway() && latest.state != TaskState::Scheduled,
    }
}
