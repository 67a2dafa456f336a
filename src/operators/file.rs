//! FileSensor.

use std::{
    fs,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use glob::Pattern;
use tokio::sync::Semaphore;

use super::{
    Halt, Task,
    sensor::{Poke, Sensor},
    task::missing_connection,
};
use crate::{
    connectors::Extras,
    model::{job::Failure, operators::FileSensor},
};

/// A crowd of sensors that poke together must not take every blocking thread, or every database connection.
static LOOKS: Semaphore = Semaphore::const_new(16);

pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];

pub struct Search {
    pattern: PathBuf,
    /// The connection whose folder is not yet joined to the pattern.
    connection: Option<Box<str>>,
    recursive: bool,
}

impl Search {
    pub fn new(arguments: FileSensor) -> Self {
        let FileSensor { filepath, fs_conn_id, recursive } = arguments;
        Self { pattern: filepath.into(), connection: Some(fs_conn_id.into()), recursive }
    }
}

async fn folder_of(task: &Task, conn_id: &str) -> Result<PathBuf, Failure> {
    let connection = match task.host.connection(conn_id).await? {
        Some(connection) => connection,
        None if conn_id == FileSensor::default_connection() => return Ok("/".into()),
        None => return Err(missing_connection(conn_id)),
    };
    Ok(Extras::of(&connection)?.text("path").unwrap_or_default().into())
}

#[async_trait]
impl Sensor for Search {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let _turn = LOOKS.acquire().await;
        if let Some(conn_id) = &self.connection {
            self.pattern = folder_of(task, conn_id).await?.join(&self.pattern);
            self.connection = None;
        }
        let (pattern, recursive) = (self.pattern.clone(), self.recursive);
        let look = tokio::task::spawn_blocking(move || {
            let parts: Vec<&str> = pattern.iter().filter_map(|part| part.to_str()).collect();
            any_match(Path::new("."), &parts, recursive)
        });
        let found = look.await.map_err(|error| Failure::new(error.to_string()))?;
        Ok(if found { Poke::Done(None) } else { Poke::NotYet })
    }

    fn subject(&self, _: &Task) -> String {
        format!("the file {}", self.pattern.display())
    }
}

/// Matches as Python's `glob` does, where a wildcard passes over hidden names and no pattern is an error.
fn any_match(folder: &Path, parts: &[&str], recursive: bool) -> bool {
    let Some((&part, rest)) = parts.split_first() else { return holds_a_file(folder) };
    if !part.contains(WILDCARDS) {
        return any_match(&folder.join(part), rest, recursive);
    }
    let mut entries = entries(folder).filter(|entry| part.starts_with('.') || !is_hidden(entry));
    if recursive && part == "**" {
        return any_match(folder, rest, recursive)
            || entries.any(|entry| entry.path().is_dir() && any_match(&entry.path(), parts, recursive));
    }
    let Some(pattern) = wildcard(part) else { return false };
    entries
        .any(|entry| pattern.matches(&entry.file_name().to_string_lossy()) && any_match(&entry.path(), rest, recursive))
}

/// As Python reads it: `**` is `*`, and a `[` that is not closed is itself.
pub(super) fn wildcard(text: &str) -> Option<Pattern> {
    let mut letters: Vec<char> = text.chars().collect();
    letters.dedup_by(|a, b| *a == '*' && *b == '*');
    let text = String::from_iter(letters);
    Pattern::new(&text).or_else(|_| Pattern::new(&text.replace('[', "[[]"))).ok()
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn is_hidden(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn holds_a_file(path: &Path) -> bool {
    let Ok(found) = path.metadata() else { return false };
    let counts = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => holds_a_file(&entry.path()),
        _ => !entry.path().is_dir(),
    };
    found.is_file() || entries(path).any(counts)
}
