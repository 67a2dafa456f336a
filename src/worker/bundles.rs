//! Gives a bundle's files a folder: the watched one while it still matches, or else a read-only copy.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::cache::Cache;
use crate::{
    coordinator::{Blob, Coordinator},
    model::dag::{BundleRef, FileEntry, Manifest, digest},
    operators::patiently,
};

/// About how much is fetched in one call.
const BATCH_BYTES: u64 = 2 << 20;

const DAY: Duration = Duration::from_secs(86_400);

/// A copy that no worker has used for this long is deleted.
const DAYS_UNUSED: u32 = 30;

pub struct Bundles {
    copies: PathBuf,
    known: Cache<String, Bundle>,
    digests: Arc<Digests>,
}

struct Bundle {
    manifest: Manifest,
    /// Whether the copy was found whole since this worker started; a crash may have left it otherwise.
    is_verified: tokio::sync::Mutex<bool>,
}

/// The files that must match the manifest.
#[derive(Clone, Copy)]
pub enum Relevant<'a> {
    These(&'a str, &'a [String]),
    AllPython,
}

impl Bundles {
    pub fn new(home: &Path) -> Self {
        let copies = std::path::absolute(home).unwrap_or_else(|_| home.into()).join("bundles");
        Self { copies, known: Cache::keeping(16), digests: Arc::default() }
    }

    pub async fn folder(
        &self,
        server: &dyn Coordinator,
        reference: &BundleRef,
        relevant: Relevant<'_>,
    ) -> anyhow::Result<PathBuf> {
        let fetch = async {
            let manifest = patiently(|| server.manifest(reference.digest.clone())).await?;
            ensure!(manifest.digest() == reference.digest, "its list of files does not match its digest");
            Ok(Bundle { manifest, is_verified: false.into() })
        };
        let bundle = self.known.get(reference.digest.clone(), fetch).await?;
        let all = &bundle.manifest.files;
        let files: Vec<(&String, &FileEntry)> = match relevant {
            Relevant::These(file, others) => {
                others.iter().map(String::as_str).chain([file]).filter_map(|path| all.get_key_value(path)).collect()
            }
            Relevant::AllPython => all.iter().filter(|(path, _)| path.ends_with(".py")).collect(),
        };
        if let Some(watched) = &reference.folder
            && self.matches(watched, &files).await?
        {
            return Ok(watched.clone());
        }
        let copy = self.copies.join(&reference.digest);
        let mut is_verified = bundle.is_verified.lock().await;
        let files = if *is_verified { files } else { all.iter().collect() };
        if !(note_use(&copy).is_ok() && self.matches(&copy, &files).await?) {
            self.unpack(server, &bundle.manifest, &copy).await.with_context(|| copy.display().to_string())?;
        }
        *is_verified = true;
        Ok(copy)
    }

    /// Costs one `stat` for each file that has not changed since it was last read.
    async fn matches(&self, folder: &Path, files: &[(&String, &FileEntry)]) -> anyhow::Result<bool> {
        let mut doubtful: Vec<(PathBuf, String)> =
            files.iter().map(|(path, entry)| (folder.join(path), entry.digest.clone())).collect();
        if doubtful.len() <= 64 {
            doubtful.retain(|(path, digest)| self.digests.remembered(path).as_ref() != Some(digest));
        }
        if doubtful.is_empty() {
            return Ok(true);
        }
        let digests = self.digests.clone();
        let all_match = move || doubtful.iter().all(|(path, digest)| digests.of(path).as_ref() == Some(digest));
        Ok(spawn_blocking(all_match).await?)
    }

    async fn unpack(&self, server: &dyn Coordinator, manifest: &Manifest, copy: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(&self.copies)?;
        let staging = tempfile::Builder::new().prefix(".unpacking-").tempdir_in(&self.copies)?;
        let mut files = manifest.files.clone().into_iter().peekable();
        while files.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(file) = files.next_if(|(_, entry)| bytes == 0 || bytes + entry.size <= BATCH_BYTES) {
                bytes += file.1.size + file.1.digest.len() as u64;
                batch.push(file);
            }
            let blobs =
                patiently(|| server.blobs(batch.iter().map(|(_, entry)| entry.digest.clone()).collect())).await?;
            ensure!(blobs.len() == batch.len(), "the server lacks some of its files");
            let folder = staging.path().to_owned();
            spawn_blocking(move || batch.iter().zip(blobs).try_for_each(|(file, blob)| write(&folder, file, &blob)))
                .await??;
        }
        let (copy, copies) = (copy.to_owned(), self.copies.clone());
        let (digests, manifest) = (self.digests.clone(), manifest.clone());
        let publish = move || {
            // Another worker of this home may have been quicker, and its tasks may be using its copy.
            let is_sound =
                |(path, entry): (&String, &FileEntry)| digests.of(&copy.join(path)) == Some(entry.digest.clone());
            let turn = File::open(&copies)?;
            turn.lock()?;
            if !(copy.is_dir() && manifest.files.iter().all(is_sound)) {
                remove(&copy)?;
                fs::rename(staging.keep(), &copy)?;
                set_folder_modes(&copy, 0o555)?;
            }
            remove_unused(&copies)
        };
        Ok(spawn_blocking(publish).await??)
    }
}

fn write(folder: &Path, (name, entry): &(String, FileEntry), Blob(content): &Blob) -> anyhow::Result<()> {
    let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays_inside, "the path {name:?} leads out of the bundle");
    ensure!(digest(content) == entry.digest, "the content of {name} does not match its digest");
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    fs::write(&path, content)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(if entry.executable { 0o555 } else { 0o444 }))?)
}

fn set_folder_modes(folder: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(mode))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            set_folder_modes(&entry.path(), mode)?;
        }
    }
    Ok(())
}

fn remove(copy: &Path) -> io::Result<()> {
    if copy.is_dir() {
        set_folder_modes(copy, 0o755)?;
        fs::remove_dir_all(copy)?;
    }
    Ok(())
}

fn age(path: &Path) -> io::Result<Duration> {
    Ok(path.metadata()?.modified()?.elapsed().unwrap_or_default())
}

/// A copy's time of modification is the day on which it was last used.
fn note_use(copy: &Path) -> io::Result<()> {
    if age(copy)? > DAY { File::open(copy)?.set_modified(SystemTime::now()) } else { Ok(()) }
}

fn remove_unused(copies: &Path) -> io::Result<()> {
    let paths = fs::read_dir(copies)?.flatten().map(|entry| entry.path());
    paths.filter(|path| age(path).is_ok_and(|age| age > DAY * DAYS_UNUSED)).try_for_each(|path| remove(&path))
}

/// The digests of files, each with what `stat` said when it was taken.
#[derive(Default)]
struct Digests(Mutex<HashMap<PathBuf, (Stamp, String)>>);

type Stamp = (u64, u64, i64, i64);

impl Digests {
    const MOST: usize = 100_000;

    fn stamp(path: &Path) -> Option<Stamp> {
        let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }

    fn remembered(&self, path: &Path) -> Option<String> {
        let now = Self::stamp(path)?;
        self.0.lock().get(path).filter(|(then, _)| *then == now).map(|(_, digest)| digest.clone())
    }

    fn of(&self, path: &Path) -> Option<String> {
        self.remembered(path).or_else(|| {
            let (stamp, digest) = (Self::stamp(path)?, digest(&fs::read(path).ok()?));
            let mut known = self.0.lock();
            if known.len() >= Self::MOST {
                known.clear();
            }
            known.insert(path.into(), (stamp, digest.clone()));
            Some(digest)
        })
    }
}
