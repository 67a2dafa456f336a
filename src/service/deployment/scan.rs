//! One look at the watched folder: which files must be read again, and deploying what they give.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use super::{
    Change, blocking,
    reading::{FolderTracer, ReadFile, Trace, WORKER_PATIENCE},
    release::{Manner, Release, Target, Verdict},
    watcher::Activity,
};
use crate::{
    bundle::{Bundle, Listed, Listing, Reading, is_python, is_source},
    document::Problem,
    model::{
        dag::{BundleRef, digest},
        deployment::WATCHED,
        limits::InputLimits,
    },
    scheduler::now,
    service::{Error, Result, Service},
    store::{bundles, dag_files, dag_files::FileRecord},
};

/// Data files may be what tasks wrote. Unless separate workers need them, they get this part of a bundle's room.
const DATA_SHARE: usize = 16;

pub(super) struct Scanner {
    place: Arc<Place>,
    /// What the last scan saw, if it left nothing to do.
    seen: Option<Sight>,
    lacks_worker: bool,
    patience: Duration,
}

struct Place {
    service: Service,
    folder: PathBuf,
    activity: Arc<Activity>,
}

/// What the database knows when a scan begins.
struct Known {
    records: HashMap<String, FileRecord>,
    current: Option<BundleRef>,
    /// The files that define a DAG which was deleted through the API.
    deleted: Vec<String>,
    has_separate_workers: bool,
}

/// All about a folder that can change what is deployed. What tasks write beside it does not.
#[derive(Debug, PartialEq)]
struct Sight {
    /// Sources, and the data files that DAG files read as they load.
    inputs: Vec<Listed>,
    refused: Vec<Problem>,
    has_separate_workers: bool,
}

/// The folder's content, and what in it is news.
struct Survey {
    bundle: Bundle,
    dag_files: BTreeSet<String>,
    stale: BTreeSet<String>,
    /// Those that cannot be a part of the bundle, and were not known so.
    refused: Vec<ReadFile>,
    present: BTreeSet<String>,
    /// Whether some files were passed over because they are being written.
    is_partial: bool,
}

impl Scanner {
    pub fn new(service: Service, folder: PathBuf, activity: Arc<Activity>) -> Self {
        let place = Arc::new(Place { service, folder, activity });
        Self { place, seen: None, lacks_worker: false, patience: WORKER_PATIENCE }
    }

    pub fn lacks_worker(&self) -> bool {
        self.lacks_worker
    }

    /// Makes the next scan a thorough one.
    pub fn forget(&mut self) {
        (self.seen, self.lacks_worker) = (None, false);
    }

    /// Only a rescan brings back a deleted DAG, so that it is not there again before the request has been answered.
    pub async fn scan(&mut self, is_rescan: bool) -> Result<()> {
        let known = Arc::new(self.place.known(is_rescan).await?);
        let (place, given) = (self.place.clone(), known.clone());
        let (sight, data) = blocking(move || place.look(&given)).await??;
        if known.deleted.is_empty() && self.seen.as_ref() == Some(&sight) {
            return Ok(());
        }
        self.forget();
        let (place, given) = (self.place.clone(), known.clone());
        let (survey, sight) = blocking(move || place.survey(&sight, &given).map(|survey| (survey, sight))).await??;
        let mut is_done = !survey.is_partial;
        if self.place.has_news(&survey, &known).await? {
            is_done &= self.deploy(survey, data, &sight, known).await?;
        }
        self.seen = is_done.then_some(sight);
        Ok(())
    }

    /// Returns whether what was read is known to be right.
    async fn deploy(&mut self, survey: Survey, data: Vec<Listed>, sight: &Sight, known: Arc<Known>) -> Result<bool> {
        let Survey { bundle, dag_files, stale, refused, present, .. } = survey;
        let (place, service, is_needed) = (self.place.clone(), &self.place.service, known.has_separate_workers);
        let bundle = Arc::new(blocking(move || place.with_data(bundle, &data, is_needed)).await?);
        let reference = BundleRef { digest: bundle.manifest().digest(), folder: Some(self.place.folder.clone()) };
        service.store_bundle(&bundle).await?;
        if stale.iter().any(|file| is_python(file)) {
            self.lacks_worker = service.require_worker(std::mem::take(&mut self.patience)).await.is_err();
        }
        let readings = service.read_files(&bundle, &reference, stale).await?;
        let (place, python) = (self.place.clone(), python_files(sight));
        let trace = move || {
            // A worker runs the files in a copy once the folder has moved on, and `__file__` is then the copy's.
            let held_still = place.look(&known).is_ok_and(|(sight, _)| python_files(&sight) == python);
            let mut tracer = FolderTracer::new(&place.service, &bundle, &dag_files, &place.folder, is_needed);
            let mut files = refused;
            files.extend(readings.failures().map(|reading| ReadFile { reading, trace: Trace::default() }));
            for mut file in readings.read.into_iter().map(|reading| tracer.complete(reading)) {
                if !held_still && is_python(&file.reading.file) {
                    file.trace.inputs.clear();
                }
                files.push(file);
            }
            (files, held_still)
        };
        let (files, held_still) = blocking(trace).await?;
        let target = Target::Bundle { name: WATCHED.to_owned(), reference };
        let release = Release { target, files, manner: Manner::Scan { present } };
        let settle = move |conn: &mut _, announcement: &mut _| {
            release.settle(conn, announcement, now()).map(|verdict| (verdict, release))
        };
        let (verdict, release) = service.scheduler.transact(settle).await?;
        log(&release, &verdict);
        Ok(held_still)
    }
}

impl Place {
    fn limits(&self) -> &InputLimits {
        &self.service.settings.limits
    }

    async fn known(&self, is_rescan: bool) -> Result<Known> {
        let records = self.service.records(WATCHED).await?;
        let look = move |conn: &mut _| {
            Ok(Known {
                records,
                current: bundles::find(conn, WATCHED)?.map(|current| current.reference()),
                deleted: if is_rescan { dag_files::with_deleted_dags(conn, WATCHED)? } else { Vec::new() },
                has_separate_workers: bundles::has_separate_workers(conn)?,
            })
        };
        self.service.db.run(look).await
    }

    /// Also gives the data files. An empty folder is refused: a volume that is not mounted looks just so.
    fn look(&self, known: &Known) -> Result<(Sight, Vec<Listed>)> {
        let listing = Listing::of(&self.folder, self.limits()).map_err(|problem| Error::invalid(problem.message))?;
        let Listing { files, mut refused } = listing;
        if files.is_empty() && (refused.is_empty() || !known.records.is_empty()) {
            return Err(Error::invalid("it is empty"));
        }
        let reads: HashSet<&String> = known.records.values().flat_map(|record| &record.reads).collect();
        let is_input = |file: &Listed| {
            let is_bulky = file.path.ends_with(".json") && file.size > self.limits().max_body_bytes as u64;
            (is_source(&file.path) && !is_bulky) || reads.contains(&file.path)
        };
        let (inputs, data) = files.into_iter().partition(is_input);
        // A task's socket or scratch file is nobody's import error; a name without a dot may be a folder's.
        refused.retain(|Problem { file, .. }| {
            is_source(file)
                || !file.rsplit('/').next().unwrap_or(file).contains('.')
                || known.records.keys().any(|known| is_within(known, file))
        });
        Ok((Sight { inputs, refused, has_separate_workers: known.has_separate_workers }, data))
    }

    fn survey(&self, sight: &Sight, known: &Known) -> Result<Survey> {
        let mut bundle = Bundle::default();
        let mut refused = bundle.load(&sight.inputs, self.limits());
        let unsettled = self.unsettled(sight, &self.look(known)?.0);
        refused.retain(|problem| !unsettled.contains(&problem.file));
        refused.extend(sight.refused.iter().cloned());
        let dag_files = bundle.dag_files(|path| known.records.contains_key(path));
        let mut tracer =
            FolderTracer::new(&self.service, &bundle, &dag_files, &self.folder, known.has_separate_workers);
        let (mut stale, mut contested) = (BTreeSet::new(), Vec::new());
        for file in dag_files.iter().filter(|file| !unsettled.contains(*file)) {
            let record = known.records.get(file);
            let trace = tracer.trace(file, record.map_or(&[], |record| &record.reads));
            match record {
                _ if trace.uses.iter().any(|path| unsettled.contains(path)) => {}
                Some(record) if record.inputs == trace.inputs && !known.deleted.contains(file) => {
                    contested.extend(record.is_contested.then(|| file.clone()));
                }
                _ => drop(stale.insert(file.clone())),
            }
        }
        let is_out_of_sight =
            |file: &&String| unsettled.contains(*file) || refused.iter().any(|problem| is_within(file, &problem.file));
        let kept = known.records.keys().filter(is_out_of_sight).chain(refused.iter().map(|problem| &problem.file));
        let present: BTreeSet<String> = kept.chain(&dag_files).cloned().collect();
        if !stale.is_empty() || known.records.keys().any(|file| !present.contains(file)) {
            // Whoever held the id may be giving it up in this very scan.
            stale.extend(contested);
        }
        let mut refused: Vec<ReadFile> = refused.into_iter().map(refused_file).collect();
        refused.retain(|ReadFile { reading, trace }| {
            known.records.get(&reading.file).is_none_or(|record| record.inputs != trace.inputs)
        });
        drop(tracer);
        Ok(Survey { bundle, dag_files, stale, refused, present, is_partial: !unsettled.is_empty() })
    }

    /// The files that are open for writing, or that changed while the folder was being read.
    fn unsettled(&self, before: &Sight, after: &Sight) -> HashSet<String> {
        let (before, after): (HashSet<&Listed>, HashSet<&Listed>) =
            (before.inputs.iter().collect(), after.inputs.iter().collect());
        let open = before.iter().filter(|file| self.activity.is_writing(&file.place));
        before.symmetric_difference(&after).chain(open).map(|file| file.path.clone()).collect()
    }

    async fn has_news(&self, survey: &Survey, known: &Known) -> Result<bool> {
        let is_gone = |file: &String| !survey.present.contains(file);
        if !survey.stale.is_empty() || !survey.refused.is_empty() || known.records.keys().any(is_gone) {
            return Ok(true);
        }
        // A file is parsed in the folder itself only while all the Python there is as it was stored.
        let Some(current) = known.current.as_ref().filter(|_| !survey.is_partial) else { return Ok(false) };
        let stored = self.service.bundle_manifest(current.digest.clone()).await?;
        let still_there = |(path, entry): (&String, _)| survey.bundle.manifest().files.get(path) == Some(entry);
        Ok(!stored.files.iter().filter(|(path, _)| is_python(path)).all(still_there))
    }

    /// Data files go along as far as there is room, for tasks that run in a copy of the folder.
    fn with_data(&self, mut bundle: Bundle, data: &[Listed], is_needed: bool) -> Bundle {
        let mut limits = *self.limits();
        if !is_needed {
            let held = usize::try_from(bundle.size()).unwrap_or(usize::MAX);
            limits.max_bundle_bytes = limits.max_bundle_bytes.min(held + limits.max_bundle_bytes / DATA_SHARE);
        }
        let left_out = bundle.load(data, &limits);
        if let Some(first) = left_out.first().filter(|_| is_needed) {
            let count = left_out.len();
            tracing::warn!(count, %first, "data files in the DAGs folder do not reach separate workers");
        }
        bundle
    }
}

fn python_files(sight: &Sight) -> Vec<Listed> {
    sight.inputs.iter().filter(|file| is_python(&file.path)).cloned().collect()
}

fn is_within(path: &str, place: &str) -> bool {
    path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn refused_file(problem: Problem) -> ReadFile {
    let trace = Trace { inputs: digest(problem.message.as_bytes()), ..Trace::default() };
    ReadFile { reading: Reading::failed(problem), trace }
}

fn log(release: &Release, verdict: &Verdict) {
    let deployed = verdict.claims.iter().filter(|claim| claim.change != Change::Unchanged).count();
    let failed = release.files.iter().filter(|file| !file.reading.problems.is_empty()).count();
    let (read, deactivated) = (release.files.len(), verdict.deactivated.len());
    tracing::info!(read, failed, deployed, deactivated, "the DAGs folder was scanned");
}
