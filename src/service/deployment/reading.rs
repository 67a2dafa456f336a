//! Reading a bundle's DAG files: documents here, and Python on a worker.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};

use super::{blocking, refusal};
use crate::{
    bundle::{self, Bundle, Definition, Reading, Tracer, is_python},
    document::Code,
    model::{
        dag::{BundleRef, digest},
        job::{Chore, ParseRequest, ParsedFile},
        touched::Topic,
    },
    service::{Error, Kind, Result, Service},
    store::{bundles, dag_files, dag_files::FileRecord},
};

/// How long a worker is waited for, since the one inside `serve` joins just after the server has started.
pub(super) const WORKER_PATIENCE: Duration = Duration::from_secs(3);

const FILES_PER_CHORE: usize = 100;
const CHORES_AT_ONCE: usize = 4;

/// A worker bounds each file's time itself. This is for one that hangs, and leaves room to install requirements.
const CHORE_TIMEOUT: Duration = Duration::from_secs(3600);

/// A file that was read, and what it depended on.
pub(super) struct ReadFile {
    pub reading: Reading,
    pub trace: Trace,
}

#[derive(Default)]
pub(super) struct Trace {
    /// A digest of the code that its DAGs run. A change makes new versions.
    pub code: String,
    /// A digest of all that reading it depended on. A change has it read again.
    pub inputs: String,
    pub uses: Vec<String>,
    /// Whether it looked at what the bundle does not hold, such as a folder's list, which only a timer can follow.
    pub reads_unseen: bool,
}

impl ReadFile {
    /// For an upload, whose code is the bundle as a whole.
    pub fn whole(reading: Reading, digest: &str) -> Self {
        Self { reading, trace: Trace { code: digest.to_owned(), ..Trace::default() } }
    }

    pub fn is_volatile(&self) -> bool {
        self.reading.reads.is_volatile() || self.trace.reads_unseen
    }

    /// The same for two readings of a DAG that need no two versions.
    pub fn fingerprint(&self, definition: &Definition) -> String {
        digest(format!("{} {} {}", definition.essence, self.trace.code, self.is_volatile()).as_bytes())
    }
}

/// Traces the files of a watched folder, where each DAG has only the code that it uses.
pub(super) struct FolderTracer<'a> {
    bundle: &'a Bundle,
    tracer: Tracer<'a>,
    folder: String,
    /// Whatever else decides what a file gives.
    setup: String,
    /// Workers that lack the folder get even what tasks may have written only through a new version.
    has_separate_workers: bool,
}

impl<'a> FolderTracer<'a> {
    pub fn new(
        service: &Service,
        bundle: &'a Bundle,
        dag_files: &'a BTreeSet<String>,
        folder: &std::path::Path,
        has_separate_workers: bool,
    ) -> Self {
        let (settings, release) = (&service.settings, env!("CARGO_PKG_VERSION"));
        let (tasks, bytes) = (settings.limits.max_tasks, settings.limits.max_body_bytes);
        let setup = format!("{release} {} {tasks} {bytes}", settings.timezone);
        let folder = folder.to_string_lossy().into_owned();
        Self { bundle, tracer: Tracer::new(bundle, dag_files), folder, setup, has_separate_workers }
    }

    pub fn trace(&mut self, file: &str, reads: &[String]) -> Trace {
        let uses = self.tracer.uses(file, reads);
        let files = &self.bundle.manifest().files;
        let live = uses.live.iter().filter(|_| self.has_separate_workers);
        let mut code = self.folder.clone();
        for path in uses.kept.iter().chain(live).map(String::as_str).chain([file]) {
            let _ = write!(code, "\0{path} {:?}", files.get(path).map(|entry| (&entry.digest, entry.executable)));
        }
        let code = digest(code.as_bytes());
        let listing = if uses.lists_files { self.tracer.listing_digest() } else { "" };
        let inputs = digest(format!("{code} {listing} {}", self.setup).as_bytes());
        let reads_unseen = is_python(file) && reads.iter().any(|path| !files.contains_key(path));
        Trace { code, inputs, uses: uses.kept.into_iter().collect(), reads_unseen }
    }

    pub fn complete(&mut self, reading: Reading) -> ReadFile {
        ReadFile { trace: self.trace(&reading.file, &reading.reads.files), reading }
    }
}

#[derive(Default)]
pub(super) struct Readings {
    pub read: Vec<Reading>,
    /// Python files that no worker ran, and why.
    unread: Vec<(Vec<String>, Error)>,
}

impl Readings {
    pub fn all(mut self) -> Result<Vec<Reading>> {
        match self.unread.pop() {
            None => Ok(self.read),
            Some((_, error)) if error.kind == Kind::Invalid => {
                Err(refusal(&[bundle::problem(bundle::ARCHIVE, Code::NotParsed, error)]))
            }
            Some((_, error)) => Err(error),
        }
    }

    /// The files that no worker ran, as failures of their own.
    pub fn failures(&self) -> impl Iterator<Item = Reading> {
        let failure = |file: &String, error| Reading::failed(bundle::problem(file, Code::NotParsed, error));
        self.unread.iter().flat_map(move |(files, error)| files.iter().map(move |file| failure(file, error)))
    }
}

impl Service {
    /// By file.
    pub(super) async fn records(&self, bundle: &str) -> Result<HashMap<String, FileRecord>> {
        let bundle = bundle.to_owned();
        let records = self.db.run(move |conn| dag_files::of_bundle(conn, &bundle)).await?;
        Ok(records.into_iter().map(|record| (record.file.clone(), record)).collect())
    }

    pub(super) async fn store_bundle(&self, bundle: &Arc<Bundle>) -> Result<()> {
        let (bundle, now) = (bundle.clone(), crate::scheduler::now());
        Ok(self.db.run(move |conn| bundles::store(conn, bundle.manifest(), bundle.contents(), now)).await?)
    }

    /// A stored bundle with the content of its sources and of the files `also`.
    pub(super) async fn load_bundle(&self, digest: String, also: BTreeSet<String>) -> Result<Bundle> {
        let manifest = self.bundle_manifest(digest).await?;
        let load = move |conn: &mut _| {
            let wanted = manifest.files.iter().filter(|(path, _)| bundle::is_source(path) || also.contains(*path));
            let contents = bundles::contents(conn, &Vec::from_iter(wanted.map(|(_, entry)| &*entry.digest)))?;
            Ok::<_, Error>(Bundle::new(manifest, contents))
        };
        self.db.run(load).await
    }

    pub(super) async fn worker_arrives(&self) {
        let mut steps = self.scheduler.subscribe(Topic::Events);
        while !self.scheduler.inspect(|board| board.has_worker(None)).await.unwrap_or(false) {
            steps.fired().await;
        }
    }

    pub(super) async fn require_worker(&self, patience: Duration) -> Result<()> {
        let is_there = self.scheduler.inspect(|board| board.has_worker(None)).await?;
        if is_there || tokio::time::timeout(patience, self.worker_arrives()).await.is_ok() {
            return Ok(());
        }
        let detail = "Python files are read on a worker, and there is none; start one with `dagwind worker`, or give \
                      this server some `--slots`";
        Err(Error::new(Kind::Unavailable, detail))
    }

    /// In the order of their paths. The bundle must be stored, if there are Python files among them.
    pub(super) async fn read_files(
        &self,
        bundle: &Arc<Bundle>,
        reference: &BundleRef,
        files: BTreeSet<String>,
    ) -> Result<Readings> {
        let (python, documents): (Vec<String>, Vec<String>) = files.into_iter().partition(|file| is_python(file));
        let batches: Vec<Vec<String>> = python.chunks(FILES_PER_CHORE).map(<[String]>::to_vec).collect();
        let parse = |files: Vec<String>| async move { (self.parse(reference, &files).await, files) };
        let parsed: Vec<_> = stream::iter(batches).map(parse).buffered(CHORES_AT_ONCE).collect().await;
        let (bundle, timezone, limits) = (bundle.clone(), self.settings.timezone, self.settings.limits);
        blocking(move || {
            let mut readings = Readings::default();
            readings.read.extend(documents.iter().map(|file| bundle.read_document(file, timezone, &limits)));
            for (result, files) in parsed {
                match result {
                    Ok(parsed) => {
                        readings.read.extend(parsed.into_iter().map(|file| Reading::of_python(file, &limits)))
                    }
                    Err(error) => readings.unread.push((files, error)),
                }
            }
            readings.read.sort_by(|one, other| one.file.cmp(&other.file));
            readings
        })
        .await
    }

    async fn parse(&self, reference: &BundleRef, files: &[String]) -> Result<Vec<ParsedFile>> {
        self.require_worker(Duration::ZERO).await?;
        let request = ParseRequest { bundle: reference.clone(), files: files.to_vec() };
        let result = self.run_chore(Chore::Parse(request), CHORE_TIMEOUT).await?;
        let parsed: Vec<ParsedFile> = serde_json::from_value(result).map_err(Error::internal)?;
        let answered: BTreeSet<&String> = parsed.iter().map(|parsed| &parsed.file).collect();
        if parsed.len() != files.len() || answered != files.iter().collect() {
            return Err(Error::internal("the worker answered for other files than it was given"));
        }
        Ok(parsed)
    }
}
