//! When the watched folder is scanned, and by which replica.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use diesel::PgConnection;
use notify::{
    Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, ModifyKind},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::{blocking, scan::Scanner};
use crate::{
    bundle::is_source,
    model::touched::Topic,
    service::{Error, Result, Service},
    store::{self, bundles},
};

/// A scan waits for this long a silence, so that it sees an editor's or a checkout's changes together.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(2);

/// A file that is open for writing counts as finished after this long without a write.
const LONGEST_PAUSE_IN_WRITING: Duration = Duration::from_secs(60);

/// Only Linux tells when a file is closed.
const SEES_CLOSING: bool = cfg!(target_os = "linux");

/// What the operating system has told about the folder.
#[derive(Default)]
pub(super) struct Activity {
    changed: Notify,
    /// The sources that are being written, and when they last were.
    writing: Mutex<HashMap<PathBuf, Instant>>,
}

impl Activity {
    pub fn is_writing(&self, place: &Path) -> bool {
        self.writing.lock().get(place).is_some_and(|last| last.elapsed() < LONGEST_PAUSE_IN_WRITING)
    }

    fn note(&self, event: &Event) {
        let is_cache = |path: &PathBuf| path.iter().any(|name| name == "__pycache__");
        if !event.paths.is_empty() && event.paths.iter().all(is_cache) {
            return;
        }
        let mut writing = self.writing.lock();
        match event.kind {
            // The scan follows when the file is closed.
            EventKind::Modify(ModifyKind::Data(_)) if SEES_CLOSING => {
                let sources = event.paths.iter().filter(|path| is_source(&path.to_string_lossy()));
                return writing.extend(sources.map(|path| (path.clone(), Instant::now())));
            }
            EventKind::Access(AccessKind::Close(_)) | EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                writing.retain(|path, last| !event.paths.contains(path) && last.elapsed() < LONGEST_PAUSE_IN_WRITING);
            }
            _ => {}
        }
        self.changed.notify_one();
    }

    async fn settles(&self) {
        let quiet = async { while timeout(QUIET, self.changed.notified()).await.is_ok() {} };
        let _ = timeout(LONGEST_WAIT_FOR_QUIET, quiet).await;
    }
}

/// The operating system's watch on the folder that the path led to when it was set up.
struct Watch {
    target: (PathBuf, u64),
    _watchers: Option<[RecommendedWatcher; 2]>,
}

impl Watch {
    /// Keeps `before` unless the path now leads to another folder.
    fn renew(before: Option<Self>, folder: &Path, activity: &Arc<Activity>) -> Self {
        let inode = folder.metadata().map_or(0, |facts| std::os::unix::fs::MetadataExt::ino(&facts));
        let target = (folder.canonicalize().unwrap_or_default(), inode);
        before.filter(|before| before.target == target).unwrap_or_else(|| {
            let watchers = Self::start(folder, &target.0, activity.clone()).inspect_err(|error| {
                tracing::warn!(%error, "the DAGs folder cannot be watched, so only a rescan finds its changes");
            });
            Self { target, _watchers: watchers.ok() }
        })
    }

    fn start(folder: &Path, target: &Path, activity: Arc<Activity>) -> notify::Result<[RecommendedWatcher; 2]> {
        // The folder itself, or a link on the way to it, may be swapped; that shows only in the folder above.
        let swappable = folder.ancestors().filter(|path| *path == folder || path.is_symlink());
        let resolved = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let swappable: Vec<PathBuf> = swappable.filter_map(resolved).collect();
        let (inside, entries) = (target.to_owned(), swappable.clone());
        let concerns =
            move |path: &PathBuf| entries.contains(path) || (inside.is_absolute() && path.starts_with(&inside));
        let handler = move |event: notify::Result<Event>| match event {
            Ok(event) if event.paths.is_empty() || event.paths.iter().any(&concerns) => activity.note(&event),
            _ => {}
        };
        let watcher = |kinds| {
            RecommendedWatcher::new(
                handler.clone(),
                Config::default().with_event_kinds(kinds).with_follow_symlinks(false),
            )
        };
        // Tasks often write their data beside the folder, which is of no interest.
        let mut of_swaps = watcher(EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME)?;
        let mut of_files = watcher(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)?;
        for above in swappable.iter().filter_map(|path| path.parent()) {
            // Where this is not allowed, a swap is found by the next rescan.
            let _ = of_swaps.watch(above, RecursiveMode::NonRecursive);
        }
        if target.is_dir() {
            of_files.watch(target, RecursiveMode::Recursive)?;
        }
        Ok([of_swaps, of_files])
    }
}

impl Service {
    pub(super) async fn keep_deployed(self, folder: PathBuf) {
        let activity = Arc::new(Activity::default());
        let mut scanner = Scanner::new(self.clone(), folder.clone(), activity.clone());
        let mut deploys = self.scheduler.subscribe(Topic::Deploys);
        let mut ticks = interval(self.settings.rescan_every());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut watch, mut session, mut complaint) = (None, None, None);
        loop {
            let is_rescan = tokio::select! {
                _ = ticks.tick() => true,
                () = activity.changed.notified() => {
                    activity.settles().await;
                    false
                }
                () = deploys.fired() => false,
                () = self.worker_arrives(), if scanner.lacks_worker() => {
                    scanner.forget();
                    false
                }
            };
            let (path, told) = (folder.clone(), activity.clone());
            watch = blocking(move || Watch::renew(watch, &path, &told)).await.ok();
            let outcome = match self.take_turn(&mut session).await {
                Ok(true) => scanner.scan(is_rescan).await,
                other => {
                    scanner.forget();
                    other.map(drop)
                }
            };
            let cause = outcome.err().map(|error| error.detail);
            if let Some(cause) = cause.as_ref().filter(|_| cause != complaint) {
                tracing::warn!(folder = %folder.display(), cause, "the DAGs folder was not deployed; nothing changed");
            }
            complaint = cause;
        }
    }

    /// Whether this replica is the one that scans. It stays so while it lives, so that replicas whose copies of the
    /// folder differ for a moment do not undo each other.
    async fn take_turn(&self, session: &mut Option<PgConnection>) -> Result<bool> {
        let url = self.settings.database_url.clone().ok_or_else(|| Error::internal("the database has no URL"))?;
        let (kept, idle) = (session.take(), self.settings.rescan_every() * 3 + Duration::from_secs(5));
        let ask = move |mut conn| bundles::hold_folder(&mut conn, idle).map(|is_mine| (is_mine, conn));
        let ask_or_connect =
            move || kept.and_then(|conn| ask(conn).ok()).map_or_else(|| ask(store::connect(&url)?), Ok);
        let (is_mine, conn) = blocking(ask_or_connect).await??;
        *session = Some(conn);
        Ok(is_mine)
    }
}
