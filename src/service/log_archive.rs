//! Moving the logs of finished runs to S3, and reading them back.

use std::time::Duration;

use bytes::Bytes;

use super::{Error, Kind, Result, Service};
use crate::{
    connectors::aws::{Aws, Location, S3},
    model::{
        ids::{InstanceKey, RunKey, UNMAPPED},
        run::Run,
    },
    scheduler::now,
    store::{
        log_archive::{self, Stretch},
        logs::{self, Chunk, Place},
    },
};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

fn unreachable(cause: impl std::fmt::Display) -> Error {
    Error::new(Kind::Unavailable, format!("the log archive cannot be used: {cause}"))
}

impl Service {
    /// Every replica does this. Two that move the same stretch write the same object, and one of them records it.
    pub(super) async fn archive_logs(self) {
        let Some(root) = &self.settings.retention.log_archive else { return };
        let pause = self.settings.retention.log_archive_after.duration().clamp(Duration::from_secs(1), LONGEST_PAUSE);
        loop {
            tokio::time::sleep(pause).await;
            if let Err(error) = self.archive_due_runs(root).await {
                tracing::warn!(%error, "logs stay in the database for now");
            }
        }
    }

    async fn archive_due_runs(&self, root: &str) -> Result<()> {
        // Imported runs have negative keys, and get logs when they are cleared.
        let mut cursor = RunKey(i64::MIN);
        let before = now() - self.settings.retention.log_archive_after.delta();
        while let Some(key) = self.db.run(move |conn| log_archive::next_run_with_chunks(conn, cursor)).await? {
            cursor = key;
            if let Some(run) = self.db.run(move |conn| log_archive::run_that_ended(conn, key, before)).await? {
                let s3 = self.archive().await?;
                while let Some((instance, try_number)) =
                    self.db.run(move |conn| log_archive::some_try(conn, key)).await?
                {
                    self.archive_stretch(&s3, &folder_of(root, &run, &instance), instance, try_number).await?;
                }
            }
        }
        Ok(())
    }

    async fn archive_stretch(&self, s3: &S3, folder: &str, instance: InstanceKey, try_number: i32) -> Result<()> {
        let key = instance.clone();
        let chunks = self.db.run(move |conn| logs::read(conn, &key, try_number, Place::default())).await?;
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return Ok(()) };
        // The name fixes the content, and a try's objects sort in the order of its log.
        let place = |chunk: &Chunk| format!("{:012}.{:010}", chunk.place.lease, chunk.place.sequence);
        let url = format!("{folder}/attempt={try_number}/{}-{}.log", place(first), place(last));
        let lengths: Vec<(Place, usize)> = chunks.iter().map(|chunk| (chunk.place, chunk.bytes.len())).collect();
        let content: Bytes = chunks.into_iter().flat_map(|chunk| chunk.bytes).collect();
        s3.put(&Location::new(None, &url).map_err(unreachable)?, content, Default::default())
            .await
            .map_err(unreachable)?;
        Ok(self.db.run(move |conn| log_archive::replace(conn, &instance, try_number, &lengths, &url)).await?)
    }

    pub(super) async fn archived_chunks(&self, stretch: Stretch, after: Place) -> Result<Vec<Chunk>> {
        let location = Location::new(None, &stretch.url).map_err(unreachable)?;
        let content = self.archive().await?.get(&location).await.map_err(unreachable)?;
        let gone =
            || Error::not_found(format!("this log was moved to {}, which is gone or has been changed", stretch.url));
        content.and_then(|content| stretch.chunks(&content, after)).ok_or_else(gone)
    }

    async fn archive(&self) -> Result<S3> {
        let conn_id = &self.settings.retention.log_archive_connection;
        let missing = || unreachable(format!("there is no connection `{conn_id}` (DAGWIND_LOG_ARCHIVE_CONNECTION)"));
        let connection = self.confidential(conn_id).await?.ok_or_else(missing)?;
        Ok(S3::new(Aws::new(&connection, None, None).await.map_err(unreachable)?))
    }
}

/// The same folders as in Airflow's remote logs.
fn folder_of(root: &str, run: &Run, instance: &InstanceKey) -> String {
    let index =
        if instance.map_index == UNMAPPED { String::new() } else { format!("/map_index={}", instance.map_index) };
    format!(
        "{}/dag_id={}/run_id={}/task_id={}{index}",
        root.trim_end_matches('/'),
        run.dag_id,
        run.run_id,
        instance.task_id
    )
}
