//! What a container prints.

use std::{pin::pin, time::Duration};

use chrono::{DateTime, Utc};
use futures_util::{AsyncBufReadExt, AsyncReadExt};
use kube::api::LogParams;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Log, Objects,
    objects::{SILENCE, malformed},
};
use crate::{
    connectors::{Fault, Prospect},
    model::time::Timestamp,
};

/// A longer line is logged in pieces.
const LINE_BYTES: u64 = 64 << 10;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long the rest of a log may take to arrive once its job is over.
const LAST_WORDS: Duration = Duration::from_secs(30);

/// How far a log has been read. Kubernetes resumes one only to the second, so some lines come again.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Position {
    moment: Option<Timestamp>,
    lines_at_moment: u32,
}

impl Position {
    fn advance(&mut self, moment: Timestamp) {
        let earlier = if self.moment == Some(moment) { self.lines_at_moment } else { 0 };
        *self = Self { moment: Some(moment), lines_at_moment: earlier + 1 };
    }
}

impl Objects {
    /// Logs each line once, until the job is `over`. A log that cannot be read is remarked on, and fails nothing.
    pub async fn copy_log(&self, pod: &str, container: &str, over: &CancellationToken, log: Log<'_>) {
        let copy = async {
            let (mut position, mut pause) = (Position::default(), FIRST_PAUSE);
            loop {
                let (is_last, before) = (over.is_cancelled(), position);
                let read = self.stream_log(pod, container, !is_last, &mut position, log).await;
                if is_last {
                    return read;
                }
                pause = if position == before { (pause * 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
                over.run_until_cancelled(sleep(pause)).await;
            }
        };
        let patience = async {
            over.cancelled().await;
            sleep(LAST_WORDS).await;
            Err(Fault::lasting("it was too slow to arrive"))
        };
        if let Err(fault) = tokio::select! { read = copy => read, late = patience => late } {
            log(&format!("The log of the pod {pod} may be incomplete: {fault}"));
        }
    }

    async fn stream_log(
        &self,
        pod: &str,
        container: &str,
        follow: bool,
        position: &mut Position,
        log: Log<'_>,
    ) -> Result<(), Fault> {
        let since_time = position.moment.and_then(|moment| moment.to_rfc3339().parse().ok());
        let options = LogParams { follow, since_time, timestamps: true, ..options_for(container) };
        let opening = self.client.request_stream(self.requests.logs(pod, &options).map_err(malformed)?);
        let mut stream = pin!(timeout(SILENCE, opening).await.map_err(|error| broken(&error))??);
        let (mut here, mut is_new, mut line) = (Position::default(), position.moment.is_none(), Vec::new());
        loop {
            line.clear();
            let mut piece = stream.as_mut().take(LINE_BYTES);
            let read = timeout(SILENCE, piece.read_until(b'\n', &mut line)).await.map_err(|error| broken(&error))?;
            if read.map_err(|error| broken(&error))? == 0 {
                return Ok(());
            }
            let line = String::from_utf8_lossy(&line);
            let dated = line.split_once(' ').and_then(|(moment, text)| Some((moment.parse().ok()?, text)));
            if let Some((moment, _)) = dated {
                here.advance(moment);
                is_new |= here > *position;
            }
            if is_new {
                *position = Position { moment: here.moment.or(Some(DateTime::<Utc>::UNIX_EPOCH)), ..here };
                log(&format!(
                    "[{container}] {}",
                    dated.map_or(&*line, |(_, text)| text).trim_end_matches(['\r', '\n'])
                ));
            }
        }
    }

    /// What a container has printed, cut off after `limit` bytes.
    pub async fn read_log(&self, pod: &str, container: &str, limit: usize) -> Result<String, Fault> {
        let options = LogParams { limit_bytes: limit.try_into().ok(), ..options_for(container) };
        let reading = self.client.request_text(self.requests.logs(pod, &options).map_err(malformed)?);
        Ok(timeout(SILENCE, reading).await.map_err(|error| broken(&error))??)
    }
}

fn options_for(container: &str) -> LogParams {
    LogParams { container: Some(container.into()), ..LogParams::default() }
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Fault {
    Fault::caused_by(Prospect::Uncertain, error)
}
