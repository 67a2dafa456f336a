//! Reads unchanged files again when what they give may have changed. It works from the stored bundles, so any
//! replica can do it, and a slow file holds up no change in the watched folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chrono::TimeDelta;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{
    blocking,
    reading::{FolderTracer, ReadFile, WORKER_PATIENCE},
    release::{Manner, Release, Target},
};
use crate::{
    model::touched::Topic,
    scheduler::now,
    service::{Error, Result, Service},
    store::{
        bundles,
        dag_files::{self, FileRecord, News},
    },
};

/// How long the content of a dry run or a refused deploy is kept. A deploy that is still being parsed needs it.
const UNUSED_CONTENT_KEPT: TimeDelta = TimeDelta::hours(2);

const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Keeps tasks or files that set Variables all the time from keeping a worker busy with parsing.
const LEAST_PAUSE: Duration = Duration::from_millis(250);

impl Service {
    pub(super) async fn keep_refreshing(self) {
        let mut secrets = self.scheduler.subscribe(Topic::Secrets);
        let mut deploys = self.scheduler.subscribe(Topic::Deploys);
        let (mut ticks, mut sweeps) = (interval(self.settings.rescan_every()), interval(SWEEP_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Anything may have happened while no server was running.
        let mut news = News { secrets_changed: true, id_freed: true };
        let _ = self.require_worker(WORKER_PATIENCE).await;
        loop {
            tokio::select! {
                () = secrets.fired() => news.secrets_changed = true,
                () = deploys.fired() => news.id_freed = true,
                _ = ticks.tick() => {}
                _ = sweeps.tick() => {
                    if let Err(error) = self.db.run(|conn| bundles::sweep(conn, now() - UNUSED_CONTENT_KEPT)).await {
                        tracing::warn!(%error, "unused bundle content could not be removed");
                    }
                    continue;
                }
            }
            let began = Instant::now();
            match self.refresh(news).await {
                Ok(()) => news = News::default(),
                Err(error) => tracing::warn!(%error, "DAG files could not be read again"),
            }
            sleep(LEAST_PAUSE.max(began.elapsed().min(self.settings.rescan_every()))).await;
        }
    }

    async fn refresh(&self, news: News) -> Result<()> {
        // Half a period, or a file that was read just after one tick would wait for the one after the next.
        let age = TimeDelta::seconds(self.settings.rescan_seconds.into()) / 2;
        let mut by_bundle: BTreeMap<String, Vec<FileRecord>> = BTreeMap::new();
        for record in self.db.run(move |conn| dag_files::take_due(conn, news, age, now())).await? {
            by_bundle.entry(record.bundle.clone()).or_default().push(record);
        }
        for (bundle, records) in by_bundle {
            if let Err(error) = self.refresh_bundle(bundle.clone(), records).await {
                tracing::warn!(bundle, %error, "DAG files could not be read again");
            }
        }
        Ok(())
    }

    async fn refresh_bundle(&self, name: String, due: Vec<FileRecord>) -> Result<()> {
        let known = self.records(&name).await?;
        let bundle_name = name.clone();
        let look = move |conn: &mut _| {
            Ok::<_, Error>((bundles::find(conn, &bundle_name)?, bundles::has_separate_workers(conn)?))
        };
        let (Some(current), has_separate_workers) = self.db.run(look).await? else { return Ok(()) };
        let (reference, reads) = (current.reference(), due.iter().flat_map(|record| record.reads.clone()).collect());
        let bundle = self.load_bundle(reference.digest.clone(), reads).await?;
        let find = move || (bundle.dag_files(|path| known.contains_key(path)), Arc::new(bundle));
        let (dag_files, bundle) = blocking(find).await?;
        let wanted: BTreeSet<String> = due.iter().filter_map(|record| dag_files.get(&record.file)).cloned().collect();
        // Files that no worker could run keep what they gave last.
        let readings = self.read_files(&bundle, &reference, wanted).await?.read;
        let (service, placed) = (self.clone(), reference.clone());
        let trace = move || match &placed.folder {
            None => readings.into_iter().map(|reading| ReadFile::whole(reading, &placed.digest)).collect(),
            Some(folder) => {
                let mut tracer = FolderTracer::new(&service, &bundle, &dag_files, folder, has_separate_workers);
                readings.into_iter().map(|reading| tracer.complete(reading)).collect()
            }
        };
        let manner = Manner::Refresh { before: due.into_iter().flat_map(|record| record.dag_ids).collect() };
        self.settle_refresh(Release {
            target: Target::Bundle { name, reference },
            files: blocking(trace).await?,
            manner,
        })
        .await
    }

    /// If the bundle has moved on meanwhile, what was read is out of date, and is asked for again.
    async fn settle_refresh(&self, release: Release) -> Result<()> {
        self.scheduler
            .transact(move |conn, announcement| {
                let Some((name, reference)) = release.bundle() else { return Ok(()) };
                if bundles::find(conn, name)?.is_some_and(|current| current.reference() == *reference) {
                    return release.settle(conn, announcement, now()).map(drop);
                }
                dag_files::request(conn, name, &Vec::from_iter(release.files.iter().map(|file| &*file.reading.file)))?;
                announcement.touched.topics.insert(Topic::Deploys);
                Ok(())
            })
            .await
    }
}
