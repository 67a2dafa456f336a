//! A folder of DAG files, held in memory: how one is read from a disk or an archive, and which DAGs it defines.

mod archive;
mod definitions;
mod folder;
mod ignore;
mod uses;

use std::collections::HashMap;

pub use archive::ARCHIVE;
use bytes::Bytes;
pub use definitions::{Definition, Reading, duplicate};
pub use folder::{Listed, Listing};
pub use uses::{Tracer, Uses};

use crate::{
    document::{Code, Problem},
    model::{
        dag::{FileEntry, Manifest, digest},
        limits::{InputLimits, within},
    },
};

/// Files that say how to run a task. Tasks seldom write them.
const SCRIPTS: [&str; 10] = ["py", "sh", "bash", "ksh", "zsh", "r", "rb", "pl", "js", "scala"];

/// Files that hold a query, a template or settings. Authors write most of them, and tasks some.
const TEXTS: [&str; 17] = [
    "sql", "hql", "cql", "pig", "j2", "jinja", "jinja2", "tmpl", "tpl", "html", "yaml", "yml", "json", "toml", "ini",
    "cfg", "conf",
];

const REQUIREMENTS: &str = "requirements.txt";

#[derive(Clone, Default)]
pub struct Bundle {
    manifest: Manifest,
    /// By digest. One that was read back from the database may hold only its sources.
    contents: HashMap<String, Bytes>,
}

impl Bundle {
    pub fn new(manifest: Manifest, contents: HashMap<String, Bytes>) -> Self {
        Self { manifest, contents }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn contents(&self) -> &HashMap<String, Bytes> {
        &self.contents
    }

    pub fn content(&self, path: &str) -> Option<&Bytes> {
        self.contents.get(&self.manifest.files.get(path)?.digest)
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.manifest.files.keys().map(String::as_str)
    }

    /// Of all its files together, in bytes.
    pub fn size(&self) -> u64 {
        self.manifest.files.values().map(|entry| entry.size).sum()
    }

    pub fn remove(&mut self, path: &str) {
        self.manifest.files.remove(path);
    }

    pub fn insert(&mut self, path: String, content: Bytes, executable: bool) {
        let entry = FileEntry { digest: digest(&content), size: content.len() as u64, executable };
        self.contents.entry(entry.digest.clone()).or_insert(content);
        self.manifest.files.insert(path, entry);
    }
}

/// Whether a file is code, a template or a document, as opposed to data.
pub fn is_source(path: &str) -> bool {
    let extension = extension(path);
    path == REQUIREMENTS || SCRIPTS.contains(&&*extension) || TEXTS.contains(&&*extension)
}

pub fn is_python(path: &str) -> bool {
    path.ends_with(".py")
}

fn extension(path: &str) -> String {
    path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default()
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// A problem with a whole file.
pub fn problem(file: &str, code: Code, message: impl ToString) -> Problem {
    Problem { file: file.to_owned(), line: None, code, message: message.to_string() }
}

fn leaves_folder(link: &str) -> Problem {
    let message = "this link leads out of the folder, in a circle or to nothing; put the file itself here, or name \
                   the link in .airflowignore";
    problem(link, Code::UnsafePath, message)
}

fn special_file(path: &str) -> Problem {
    problem(path, Code::UnsafePath, "this is a device, pipe or socket; a bundle holds only files, folders and links")
}

/// Counts files against the limits of a bundle.
struct Room<'a> {
    limits: &'a InputLimits,
    files: usize,
    bytes: usize,
}

impl<'a> Room<'a> {
    fn new(limits: &'a InputLimits) -> Self {
        Self { limits, files: 0, bytes: 0 }
    }

    /// A file that does not fit takes nothing.
    fn take(&mut self, path: &str, size: u64) -> Result<(), Problem> {
        let (files, bytes) = (self.files + 1, self.bytes.saturating_add(usize::try_from(size).unwrap_or(usize::MAX)));
        let InputLimits { max_bundle_files, max_bundle_bytes, .. } = *self.limits;
        within("with this, the bundle's number of files", files, max_bundle_files, "DAGWIND_MAX_BUNDLE_FILES")
            .and(within("with this, the bundle's size, in bytes,", bytes, max_bundle_bytes, "DAGWIND_MAX_BUNDLE_BYTES"))
            .map_err(|message| problem(path, Code::LimitExceeded, message))?;
        (self.files, self.bytes) = (files, bytes);
        Ok(())
    }
}
