//! The temporary folders in which commands start.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    time::Duration,
};

use super::WorkerTag;

/// Deleting a folder may wait for the disk, so it is kept out of the way of the task's report.
const DELAY: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
const MOST_EMPTY: usize = 1000;

pub struct ScratchFolders {
    prefix: String,
    used: Sender<PathBuf>,
}

/// It is deleted in the background once it is dropped.
pub struct Scratch {
    path: PathBuf,
    used: Sender<PathBuf>,
}

fn prefix(tag: WorkerTag) -> String {
    format!("dagwind-task-{tag}-")
}

impl ScratchFolders {
    pub fn new(tag: WorkerTag) -> Self {
        let (used, to_delete) = channel();
        std::thread::spawn(move || sweep(&to_delete));
        Self { prefix: prefix(tag), used }
    }

    pub fn make(&self) -> io::Result<Scratch> {
        let folder =
            tempfile::Builder::new().prefix(&self.prefix).permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        Ok(Scratch { path: folder.keep(), used: self.used.clone() })
    }
}

/// Deletes a folder with files in it soon. Empty ones take no room, so they wait for a pause in the work.
fn sweep(used: &Receiver<PathBuf>) {
    let mut empty: Vec<PathBuf> = Vec::new();
    loop {
        let next = used.recv_timeout(if empty.is_empty() { Duration::MAX } else { PAUSE });
        if next.is_err() || empty.len() >= MOST_EMPTY {
            empty.drain(..).for_each(|folder| delete(&folder));
        }
        let first = match next {
            Ok(folder) => folder,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        std::thread::sleep(DELAY);
        for folder in [first].into_iter().chain(used.try_iter()) {
            match fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none()) {
                true => empty.push(folder),
                false => delete(&folder),
            }
        }
    }
}

/// As far as it can.
fn delete(folder: &Path) {
    fs::remove_dir(folder).or_else(|_| fs::remove_dir_all(folder)).unwrap_or_default();
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.used.send(std::mem::take(&mut self.path)).unwrap_or_default();
    }
}

/// Deletes the temporary folders that a worker has left behind, as far as it can.
pub fn remove_scratch_folders(tag: WorkerTag) {
    let prefix = prefix(tag);
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            delete(&entry.path());
        }
    }
}
