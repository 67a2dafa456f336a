//! A DAG as it is stored: checked, with defaults filled in and every date in UTC.
//!
//! Documents and Python files both end up as a [`DagSpec`]; `document` makes one from what the author wrote.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::{
    dataset::Condition,
    ids::{Name, VersionId},
    is_default,
    mapping::Expansion,
    params::Params,
    schedule::Schedule,
    task::{Reactions, TaskSpec},
    time::{Span, Timestamp},
};

/// Stored beside every [`DagSpec`]. Raise it, with a migration, when stored ones would no longer read the same.
pub const SPEC_FORMAT: i32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DagSpec {
    pub dag_id: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub display_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub doc_md: Option<String>,
    pub tags: Vec<String>,
    pub timing: Timing,
    /// Dataset updates that start a run, beside any schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub datasets: Option<Condition>,
    pub is_paused_upon_creation: bool,
    /// The server's default applies when this is absent, as for `max_active_tasks`.
    pub max_active_runs: Option<u32>,
    pub max_active_tasks: Option<u32>,
    /// Pauses the DAG after this many failed runs in a row; 0 never does.
    pub max_consecutive_failed_dag_runs: u32,
    /// Fails a run this long after it started.
    pub dagrun_timeout: Option<Span>,
    /// Raises an event when a run has not ended this long after it was queued.
    pub deadline: Option<Span>,
    /// Ends a run's other tasks as soon as one fails.
    pub fail_stop: bool,
    /// A pool of which each run keeps one slot from its first task to its last.
    pub hold_pool: Option<Name>,
    pub params: Params,
    /// Role, then resource (`DAGs` or `DAG Runs`), then actions such as `can_read`.
    pub access_control: Option<BTreeMap<String, BTreeMap<String, Vec<String>>>>,
    pub render_template_as_native_obj: bool,
    pub template_searchpath: Vec<String>,
    pub reactions: Reactions,
    pub groups: Vec<GroupSpec>,
    pub tasks: Vec<TaskSpec>,
}

/// Everything that decides the dates of a DAG's runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    pub schedule: Schedule,
    pub timezone: Tz,
    pub start_date: Option<Timestamp>,
    pub end_date: Option<Timestamp>,
    pub catchup: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSpec {
    /// The whole id, with the prefixes of the groups around it.
    pub group_id: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub parent: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub tooltip: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hold_pool: Option<Name>,
    /// Expands every task inside. Expansions do not nest.
    #[serde(skip_serializing_if = "is_default")]
    pub expand: Option<Expansion>,
}

impl DagSpec {
    /// The owners of its tasks, each once, sorted.
    pub fn owners(&self) -> Vec<&str> {
        let owners: std::collections::BTreeSet<&str> = self.tasks.iter().map(|task| &*task.owner).collect();
        owners.into_iter().collect()
    }

    /// The groups around a task, innermost first.
    pub fn groups_of<'a>(&'a self, task: &TaskSpec) -> impl Iterator<Item = &'a GroupSpec> + use<'a> {
        let find =
            |id: &Option<Name>| id.as_ref().and_then(|id| self.groups.iter().find(|group| group.group_id == *id));
        std::iter::successors(find(&task.group), move |group| find(&group.parent)).take(self.groups.len())
    }
}

/// One deployed state of a DAG: its definition and its code. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub id: VersionId,
    /// Counts from 1 for each DAG.
    pub number: i32,
    pub spec: DagSpec,
    /// Absent for a document that was deployed by itself.
    pub code: Option<Code>,
}

/// The file that a DAG came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code {
    pub bundle: BundleRef,
    /// Relative to the bundle, with `/`.
    pub file: String,
    /// Whether running the file again may give other values, because it read the clock or the world outside.
    #[serde(default)]
    pub volatile: bool,
    /// The other files of the bundle that the DAG depends on.
    #[serde(default)]
    pub uses: Vec<String>,
}

impl Code {
    /// The file's path in the watched folder, or else in its bundle.
    pub fn location(&self) -> String {
        self.bundle.folder.clone().unwrap_or_default().join(&self.file).display().to_string()
    }
}

/// Stands in a URL for the file that a DAG came from.
pub fn file_token(dag_id: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(dag_id)
}

pub fn dag_of_token(token: &str) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BundleRef {
    /// The [`Manifest::digest`] of its files.
    pub digest: String,
    /// The watched folder that it was read from. Code is loaded from there while the folder still matches.
    pub folder: Option<PathBuf>,
}

/// The files of a bundle, by relative path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub files: BTreeMap<String, FileEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// The [`digest`] of its content.
    pub digest: String,
    pub size: u64,
    pub executable: bool,
}

impl Manifest {
    pub fn digest(&self) -> String {
        let line = |(path, file): (&String, &FileEntry)| format!("{} {} {path}\0", file.digest, file.executable);
        digest(self.files.iter().map(line).collect::<String>().as_bytes())
    }
}

/// The name of stored content: its SHA-256, in hexadecimal.
pub fn digest(content: &[u8]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(content))
}
