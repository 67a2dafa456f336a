//! Who a worker is: the same after a restart, and unlike every other worker, even one that shares its home.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use nix::unistd::{User, gethostname, getuid};
use sha2::{Digest, Sha256};

use super::{Settings, process::WorkerTag};
use crate::model::worker::WorkerSpec;

pub struct Identity {
    pub tag: WorkerTag,
    /// The file that this worker's supervisor locks for as long as any of its tasks may be alive.
    pub tasks_lock: PathBuf,
    _claim: File,
}

impl Identity {
    /// Takes the first identity in `home` that no running worker has.
    pub fn claim(home: &Path) -> anyhow::Result<Self> {
        let folder = home.join("workers");
        Self::first_free(&folder).with_context(|| format!("the worker cannot keep its name in {}", folder.display()))
    }

    fn first_free(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        let mut number = 0;
        loop {
            let path = folder.join(format!("{number}.lock"));
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => return Self::read(file, &path),
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    fn read(mut file: File, path: &Path) -> io::Result<Self> {
        let mut seed = Vec::new();
        if file.read_to_end(&mut seed)? == 0 {
            seed = format!("{:016x}\n", rand::random::<u64>()).into();
            file.write_all(&seed)?;
            file.sync_all()?;
        }
        // The path counts too, so that a copy of a home is another worker.
        let hash = Sha256::new().chain_update(seed).chain_update(path.as_os_str().as_encoded_bytes()).finalize();
        let tag = WorkerTag::new(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]));
        Ok(Self { tag, tasks_lock: path.with_extension("tasks"), _claim: file })
    }

    pub fn spec(&self, settings: &Settings) -> WorkerSpec {
        let hostname = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let user = User::from_uid(getuid()).ok().flatten();
        WorkerSpec {
            name: format!("{hostname}-{}", self.tag).into(),
            hostname: hostname.into(),
            unixname: user.map_or_else(|| getuid().to_string(), |user| user.name).into(),
            queues: settings.queues.clone(),
            separate: settings.separate,
            slots: settings.slots,
        }
    }
}
