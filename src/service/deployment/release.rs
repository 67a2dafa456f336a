//! Settling what was read against what is deployed: which DAGs get a version, are refused, or are deactivated.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use diesel::PgConnection;
use serde::Serialize;
use serde_json::json;

use super::{reading::ReadFile, refusal, versions::activation};
use crate::{
    bundle::{self, Definition, is_python},
    document::{Code, Problem},
    model::{
        dag::{BundleRef, DagSpec, digest},
        deployment::{Origin, Revision},
        event::Event,
        ids::Name,
        time::Timestamp,
        touched::Topic,
    },
    service::{Result, roles::apply_access_control},
    store::{
        bundles::{self, Current},
        dag_files::{self, FileRecord},
        datasets,
        steps::Announcement,
        versions::{self, NewVersion, Standing},
    },
};

/// Files that were read, and are to decide what is deployed.
pub(super) struct Release {
    pub target: Target,
    pub files: Vec<ReadFile>,
    pub manner: Manner,
}

pub(super) enum Target {
    /// One document, as it was written.
    Document(Bytes),
    Bundle {
        name: String,
        reference: BundleRef,
    },
}

pub(super) enum Manner {
    /// A caller's, with its entry for the audit log. It has every file, and one problem refuses them all.
    Deploy(Event),
    /// The changed files of the watched folder. Those not `present` are gone.
    Scan { present: BTreeSet<String> },
    /// Unchanged files. Of the DAGs that they had `before`, those that were deleted since stay so.
    Refresh { before: HashSet<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    /// It was inactive, and is back at the version that it had.
    Reactivated,
    Unchanged,
}

/// A DAG that a file gets to deploy.
pub(super) struct Claim {
    /// Positions in [`Release::files`], and in that file's DAGs.
    place: (usize, usize),
    fingerprint: String,
    pub before: Option<Standing>,
    pub change: Change,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub claims: Vec<Claim>,
    /// The ids that other files hold, by position in [`Release::files`].
    duplicates: HashMap<usize, Vec<(Name, Problem)>>,
    pub deactivated: Vec<Name>,
    /// The bundle's state from now on, and whether that is new.
    pub bundle: Option<(Current, bool)>,
}

impl Verdict {
    fn duplicates_in(&self, file: usize) -> impl Iterator<Item = &(Name, Problem)> {
        self.duplicates.get(&file).into_iter().flatten()
    }
}

impl Claim {
    fn is_new_version(&self) -> bool {
        matches!(self.change, Change::Created | Change::Updated)
    }

    pub fn number(&self) -> i32 {
        self.before.as_ref().map_or(0, |before| before.number) + i32::from(self.is_new_version())
    }
}

impl Release {
    pub fn parts(&self, claim: &Claim) -> (&ReadFile, &Definition) {
        let file = &self.files[claim.place.0];
        (file, &file.reading.dags[claim.place.1])
    }

    pub fn bundle(&self) -> Option<(&str, &BundleRef)> {
        match &self.target {
            Target::Document(_) => None,
            Target::Bundle { name, reference } => Some((name, reference)),
        }
    }

    fn origin(&self, file: &ReadFile) -> Origin {
        Origin::new(self.bundle().map(|(name, _)| name.to_owned()), Some(file.reading.file.clone()))
    }

    fn author(&self) -> Option<&Name> {
        if let Manner::Deploy(audit) = &self.manner { audit.owner.as_ref() } else { None }
    }

    /// Changes nothing. Refuses a caller's release that has any problem.
    pub fn judge(&self, conn: &mut PgConnection, now: Timestamp) -> Result<Verdict> {
        let definitions = self.files.iter().flat_map(|file| &file.reading.dags);
        let dag_ids: Vec<&str> = definitions.map(|definition| &*definition.spec.dag_id).collect();
        let mut verdict = self.decide(versions::standing(conn, &dag_ids, self.bundle().map(|(name, _)| name))?);
        if let Manner::Deploy(_) = self.manner {
            let problems: Vec<Problem> = (0..self.files.len()).flat_map(|file| self.problems(file, &verdict)).collect();
            if !problems.is_empty() {
                return Err(refusal(&problems));
            }
        }
        if let Some((name, reference)) = self.bundle() {
            verdict.bundle = Some(match bundles::find(conn, name)? {
                Some(current) if current.reference() == *reference => (current, false),
                before => {
                    let revision = Revision {
                        name: name.to_owned(),
                        number: before.map_or(1, |before| before.revision.number + 1),
                        digest: reference.digest.clone(),
                        deployed_at: now,
                        deployed_by: self.author().map(ToString::to_string),
                    };
                    let folder = reference.folder.as_ref().map(|folder| folder.to_string_lossy().into_owned());
                    (Current { revision, folder }, true)
                }
            });
        }
        Ok(verdict)
    }

    fn problems(&self, file: usize, verdict: &Verdict) -> Vec<Problem> {
        self.files[file]
            .reading
            .problems
            .iter()
            .chain(verdict.duplicates_in(file).map(|(_, problem)| problem))
            .cloned()
            .collect()
    }

    fn decide(&self, standing: Vec<Standing>) -> Verdict {
        let read: HashMap<&str, &ReadFile> = self.files.iter().map(|file| (&*file.reading.file, file)).collect();
        let (released, kept): (Vec<&Standing>, Vec<&Standing>) =
            standing.iter().filter(|dag| dag.is_active).partition(|dag| self.lets_go(dag, &read));
        let mut holders: HashMap<&Name, Origin> =
            kept.into_iter().map(|dag| (&dag.dag_id, dag.origin.clone())).collect();
        let before: HashMap<&Name, &Standing> = standing.iter().map(|dag| (&dag.dag_id, dag)).collect();
        let mut verdict = Verdict::default();
        for (position, file) in self.files.iter().enumerate() {
            let origin = self.origin(file);
            for (index, definition) in file.reading.dags.iter().enumerate() {
                let dag_id = &definition.spec.dag_id;
                let holder = holders.entry(dag_id).or_insert_with(|| origin.clone());
                let before = before.get(dag_id).copied();
                if *holder != origin {
                    let problem = bundle::duplicate(&file.reading.file, dag_id, &holder.to_string());
                    verdict.duplicates.entry(position).or_default().push((dag_id.clone(), problem));
                } else if before.is_some() || !self.leaves_deleted(dag_id) {
                    let fingerprint = file.fingerprint(definition);
                    let change = self.change(before, &origin, &fingerprint);
                    verdict.claims.push(Claim {
                        place: (position, index),
                        fingerprint,
                        before: before.cloned(),
                        change,
                    });
                }
            }
        }
        let unclaimed = released.into_iter().filter(|dag| !holders.contains_key(&dag.dag_id));
        verdict.deactivated = unclaimed.map(|dag| dag.dag_id.clone()).collect();
        verdict.deactivated.sort();
        verdict
    }

    /// Whether the DAG's file is gone, or no longer defines it. A file that is broken keeps its DAGs.
    fn lets_go(&self, dag: &Standing, read: &HashMap<&str, &ReadFile>) -> bool {
        let Origin::File { bundle, file } = &dag.origin else { return false };
        self.bundle().is_some_and(|(name, _)| name == bundle)
            && match (read.get(&**file), &self.manner) {
                (Some(ReadFile { reading, .. }), _) => {
                    reading.problems.is_empty() && !reading.dags.iter().any(|other| other.spec.dag_id == dag.dag_id)
                }
                (None, Manner::Deploy(_)) => true,
                (None, Manner::Scan { present }) => !present.contains(file),
                (None, Manner::Refresh { .. }) => false,
            }
    }

    fn leaves_deleted(&self, dag_id: &str) -> bool {
        matches!(&self.manner, Manner::Refresh { before } if before.contains(dag_id))
    }

    fn change(&self, before: Option<&Standing>, origin: &Origin, fingerprint: &str) -> Change {
        let Some(before) = before else { return Change::Created };
        // A rollback stands until someone deploys, or the file gives something new.
        let is_overridden =
            self.author().is_none() && before.is_active && before.overrides.as_deref() == Some(fingerprint);
        match before.origin == *origin && (before.fingerprint == fingerprint || is_overridden) {
            true if before.is_active => Change::Unchanged,
            true => Change::Reactivated,
            false => Change::Updated,
        }
    }

    /// The caller holds the step lock.
    pub fn settle(&self, conn: &mut PgConnection, announcement: &mut Announcement, now: Timestamp) -> Result<Verdict> {
        let verdict = self.judge(conn, now)?;
        if let Some((next, true)) = &verdict.bundle {
            bundles::advance(conn, next)?;
        }
        if let Manner::Deploy(audit) = &self.manner {
            announcement.events.push(audit.clone());
        }
        self.write_dags(conn, announcement, &verdict.claims, now)?;
        deactivate(conn, announcement, &verdict.deactivated, self.author())?;
        match &self.target {
            Target::Document(text) => {
                verdict.claims.iter().try_for_each(|claim| versions::keep_document(conn, self.dag_id(claim), text))?;
            }
            Target::Bundle { name, .. } => self.write_files(conn, name, &verdict, now)?,
        }
        Ok(verdict)
    }

    fn dag_id(&self, claim: &Claim) -> &str {
        &self.parts(claim).1.spec.dag_id
    }

    fn write_dags(
        &self,
        conn: &mut PgConnection,
        announcement: &mut Announcement,
        claims: &[Claim],
        now: Timestamp,
    ) -> Result<()> {
        let (unchanged, changed): (Vec<&Claim>, Vec<&Claim>) =
            claims.iter().partition(|claim| claim.change == Change::Unchanged);
        versions::note_parsed(conn, &Vec::from_iter(unchanged.into_iter().map(|claim| self.dag_id(claim))), now)?;
        if changed.is_empty() {
            return Ok(());
        }
        let new_versions = changed.iter().filter(|claim| claim.is_new_version()).map(|claim| self.version(claim));
        versions::add(conn, &Vec::from_iter(new_versions), self.author().map(|name| &**name), now)?;
        let activations = changed.iter().map(|claim| {
            let (ReadFile { reading, .. }, Definition { spec, .. }) = self.parts(claim);
            let place = self.bundle().map(|(name, _)| (name, &*reading.file));
            activation(spec, claim.number(), place, reading.warnings_about(&spec.dag_id).collect())
        });
        versions::activate(conn, &Vec::from_iter(activations), now)?;
        let current: Vec<_> = changed.iter().map(|claim| (&self.parts(claim).1.spec, claim.number())).collect();
        announce(conn, announcement, &current, self.author())
    }

    fn version<'a>(&'a self, claim: &'a Claim) -> NewVersion<'a> {
        let (file, definition) = self.parts(claim);
        let reference = self.bundle().map(|(_, reference)| reference);
        NewVersion {
            dag_id: &definition.spec.dag_id,
            number: claim.number(),
            spec_digest: digest(definition.text.as_bytes()),
            spec: &definition.text,
            fingerprint: &claim.fingerprint,
            bundle_digest: reference.map(|reference| &*reference.digest),
            folder: reference.and_then(|reference| reference.folder.as_ref()?.to_str()),
            file: reference.map(|_| &*file.reading.file),
            volatile: file.is_volatile(),
            uses: &file.trace.uses,
        }
    }

    fn write_files(&self, conn: &mut PgConnection, bundle: &str, verdict: &Verdict, now: Timestamp) -> Result<()> {
        let present: Option<Vec<&str>> = match &self.manner {
            Manner::Deploy(_) => Some(self.files.iter().map(|file| &*file.reading.file).collect()),
            Manner::Scan { present } => Some(present.iter().map(String::as_str).collect()),
            Manner::Refresh { .. } => None,
        };
        if let Some(present) = present {
            dag_files::keep_only(conn, bundle, &present)?;
        }
        let records: Vec<FileRecord> = (0..self.files.len()).map(|file| self.record(bundle, file, verdict)).collect();
        Ok(dag_files::write(conn, bundle, &records, now)?)
    }

    fn record(&self, bundle: &str, position: usize, verdict: &Verdict) -> FileRecord {
        let file @ ReadFile { reading, trace } = &self.files[position];
        let describe = |problem: &Problem| match problem.code {
            Code::ImportError => problem.message.clone(),
            _ => problem.to_string(),
        };
        let problems: Vec<String> = self.problems(position, verdict).iter().map(describe).collect();
        // A missing package, Variable or service may have been put right since.
        let may_mend = is_python(&reading.file) && !reading.problems.is_empty();
        let is_held = |dag_id: &&Name| verdict.duplicates_in(position).all(|(refused, _)| refused != *dag_id);
        let held = reading.dags.iter().map(|definition| &definition.spec.dag_id).filter(is_held);
        FileRecord {
            bundle: bundle.to_owned(),
            file: reading.file.clone(),
            inputs: trace.inputs.clone(),
            reads: reading.reads.files.iter().filter(|path| !path.contains('\0')).cloned().collect(),
            dag_ids: held.map(ToString::to_string).collect(),
            error: (!problems.is_empty()).then(|| problems.join("\n").replace('\0', "\u{fffd}")),
            follows_time: may_mend || file.is_volatile() || reading.reads.environment,
            follows_secrets: may_mend || !reading.reads.variables.is_empty() || !reading.reads.connections.is_empty(),
            is_contested: verdict.duplicates.contains_key(&position),
        }
    }
}

/// Tells everyone concerned that these specs, with these version numbers, are now their DAGs' current ones.
pub(super) fn announce(
    conn: &mut PgConnection,
    announcement: &mut Announcement,
    current: &[(&DagSpec, i32)],
    by: Option<&Name>,
) -> Result<()> {
    let tied = versions::with_ties(conn, &Vec::from_iter(current.iter().map(|(spec, _)| &*spec.dag_id)))?;
    for &(spec, number) in current {
        // Most DAGs have and had neither, and scheduling waits for every statement made here.
        let has_datasets = spec.datasets.is_some() || spec.tasks.iter().any(|task| !task.outlets.is_empty());
        if has_datasets || spec.access_control.is_some() || tied.contains(&*spec.dag_id) {
            datasets::register(conn, spec)?;
            apply_access_control(conn, announcement, spec)?;
        }
        announcement.touched.dags.insert(spec.dag_id.clone());
        let event = Event::named("dag.deployed").of_dag(&spec.dag_id).with_extra(&json!({"version": number}));
        announcement.events.push(Event { owner: by.cloned(), ..event });
    }
    Ok(())
}

pub(super) fn deactivate(
    conn: &mut PgConnection,
    announcement: &mut Announcement,
    dag_ids: &[Name],
    by: Option<&Name>,
) -> Result<()> {
    versions::deactivate(conn, &Vec::from_iter(dag_ids.iter().map(|dag_id| &**dag_id)))?;
    for dag_id in dag_ids {
        datasets::forget(conn, dag_id)?;
        announcement.touched.dags.insert(dag_id.clone());
        // A file that was refused this id may have it now.
        announcement.touched.topics.insert(Topic::Deploys);
        announcement.events.push(Event { owner: by.cloned(), ..Event::named("dag.deactivated").of_dag(dag_id) });
    }
    Ok(())
}
