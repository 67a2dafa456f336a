//! Which interpreter runs DAG code: the user's own, or a virtual environment that uv makes and the worker keeps.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use tokio::task::spawn_blocking;

use super::{
    fork::{Ends, keep_tail},
    protocol::Wish,
    requirements,
};
use crate::{
    model::{dag::digest, job::Failure},
    worker::{
        cache::Cache,
        process::{self, Launcher, Program, Target},
    },
};

const ANY_PYTHON: &str = ">=3.10";

/// Marks an environment in which everything has been installed.
const COMPLETE: &str = "complete";

const LONGEST_STEP: Duration = Duration::from_secs(30 * 60);

const HOW_TO_GET_PYTHON: &str = "there is no Python for DAG files: install uv (https://docs.astral.sh/uv/), or set \
     DAGWIND_PYTHON to an interpreter, 3.10 or later, that has pendulum, Jinja2 and python-dateutil";

/// How a bundle's code is run.
pub struct Runtime {
    pub interpreter: Arc<Path>,
    pub airflow_major: Option<u8>,
}

pub struct Environments {
    own: Option<Arc<Path>>,
    builder: Arc<Builder>,
    by_bundle: Cache<String, Runtime>,
}

struct Builder {
    folder: PathBuf,
    launcher: Arc<Launcher>,
}

struct Recipe {
    wish: Wish,
    /// A folder whose `requirements.txt` is installed too, and the text of that.
    bundle: Option<(PathBuf, String)>,
}

impl Environments {
    pub fn new(folder: PathBuf, own: Option<PathBuf>, launcher: Arc<Launcher>) -> Self {
        Self {
            own: own.map(Into::into),
            builder: Arc::new(Builder { folder, launcher }),
            by_bundle: Cache::keeping(64),
        }
    }

    /// The interpreters that have provider packages: the user's own, or those made so far, newest first.
    pub fn with_providers(&self) -> Vec<Arc<Path>> {
        if let Some(own) = &self.own {
            return vec![own.clone()];
        }
        let has_providers = |library: PathBuf| library.join("site-packages/airflow/providers").is_dir();
        let mut made: Vec<_> = entries(&self.builder.folder.join("environments"))
            .filter(|folder| entries(&folder.join("lib")).any(has_providers))
            .filter_map(|folder| Some((folder.join(COMPLETE).metadata().ok()?.modified().ok()?, folder)))
            .collect();
        made.sort();
        made.into_iter().rev().map(|(_, folder)| folder.join("bin/python").into()).collect()
    }

    pub async fn of_bundle(&self, digest: &str, root: &Path) -> Result<Arc<Runtime>, Failure> {
        let find = async {
            let unreadable = |error| Failure::new(format!("{} cannot be read: {error}", requirements::FILE));
            let text = requirements::read(root).map_err(unreadable)?;
            let airflow_major = text.as_deref().and_then(requirements::airflow_major);
            Ok(Runtime { interpreter: self.for_sdk(text.map(|text| (root.into(), text))).await?, airflow_major })
        };
        self.by_bundle.get(digest.into(), find).await
    }

    pub async fn of_wish(&self, wish: Wish) -> Result<PathBuf, Failure> {
        self.build(Recipe { wish, bundle: None }).await
    }

    async fn for_sdk(&self, bundle: Option<(PathBuf, String)>) -> Result<Arc<Path>, Failure> {
        let requirements = requirements::beside(bundle.as_ref().map(|(_, text)| text.as_str()));
        let wish = Wish { requirements, python: ANY_PYTHON.into(), options: Vec::new() };
        match &self.own {
            Some(own) => Ok(own.clone()),
            None => Ok(self.build(Recipe { wish, bundle }).await?.into()),
        }
    }

    /// As a task of its own, it keeps its lock until uv has ended, even if the job that asked is stopped.
    async fn build(&self, recipe: Recipe) -> Result<PathBuf, Failure> {
        let builder = self.builder.clone();
        let built = tokio::spawn(async move { builder.build(&recipe).await }).await;
        built.unwrap_or_else(|error| Err(error.into())).map_err(|error| Failure::new(format!("{error:#}")))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Waits for other jobs and other workers that make the same folder.
async fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    let file = File::create(folder.with_extension("lock"))?;
    spawn_blocking(move || file.lock().map(|()| file)).await?
}

impl Builder {
    async fn build(&self, Recipe { wish, bundle }: &Recipe) -> anyhow::Result<PathBuf> {
        let identity = (&wish.python, &wish.requirements, &wish.options, bundle.as_ref().map(|(_, text)| text));
        let folder = self.folder.join("environments").join(&digest(&serde_json::to_vec(&identity)?)[..16]);
        let (interpreter, complete) = (folder.join("bin/python"), folder.join(COMPLETE));
        let _lock = lock(&folder).await?;
        if complete.exists() && interpreter.exists() {
            return Ok(interpreter);
        }
        tracing::info!(folder = %folder.display(), "making a Python environment");
        let uv = self.uv().await.context(HOW_TO_GET_PYTHON)?;
        fs::remove_dir_all(&folder).unwrap_or_default();
        let create = ["venv", "--no-project", "--python", &wish.python, text(&folder)?];
        self.run(&uv, &create, &self.folder).await.context(HOW_TO_GET_PYTHON)?;

        let (wanted, overrides) = (folder.join("wanted.txt"), folder.join("overrides.txt"));
        fs::write(&wanted, &wish.requirements)?;
        fs::write(&overrides, requirements::OVERRIDES)?;
        let mut install = vec!["pip", "install", "--compile-bytecode", "--python", text(&interpreter)?];
        install.extend(["--overrides", text(&overrides)?, "--requirement", text(&wanted)?]);
        install.extend(bundle.iter().flat_map(|_| ["--requirement", requirements::FILE]));
        install.extend(wish.options.iter().map(String::as_str));
        let within = bundle.as_ref().map_or(&self.folder, |(root, _)| root);
        self.run(&uv, &install, within).await.context("the Python requirements cannot be installed")?;
        // The mark must not reach the disk before the packages do.
        let built = File::open(&folder)?;
        spawn_blocking(move || nix::unistd::syncfs(built)).await??;
        File::create(complete)?;
        Ok(interpreter)
    }

    /// The machine's uv, or else one that pip fetches.
    async fn uv(&self) -> anyhow::Result<PathBuf> {
        let own = self.folder.join("uv");
        let _lock = lock(&own).await?;
        for known in ["uv".into(), own.join("bin/uv")] {
            if self.run(&known, &["--version"], &self.folder).await.is_ok() {
                return Ok(known);
            }
        }
        self.run(Path::new("python3"), &["-m", "venv", "--clear", text(&own)?], &self.folder).await?;
        self.run(&own.join("bin/pip"), &["install", "--quiet", "uv"], &self.folder).await?;
        Ok(own.join("bin/uv"))
    }

    async fn run(&self, program: &Path, arguments: &[&str], within: &Path) -> anyhow::Result<()> {
        let mut environment = self.launcher.environment().clone();
        // A company's mirror is often signed by its own authority, which only the system's store knows.
        environment.entry("UV_SYSTEM_CERTS".into()).or_insert("true".into());
        let (Ends { mut output, .. }, [input, written]) = Ends::new()?;
        let started = self.launcher.spawn(Program {
            path: program.as_os_str(),
            arguments: &arguments.iter().map(OsStr::new).collect::<Vec<_>>(),
            environment: &environment,
            folder: Some(within),
            descriptors: &[input.as_fd(), written.as_fd(), written.as_fd()],
        });
        drop(written);
        let mut child = started.with_context(|| program.display().to_string())?;
        let (tree, mut tail) = (self.launcher.plant(child.pid()), Vec::new());
        let ended = async { tokio::join!(child.wait(), keep_tail(&mut output, &mut tail)).0 };
        let Ok(status) = tokio::time::timeout(LONGEST_STEP, ended).await else {
            process::end(Target::Trees(vec![tree]), Duration::ZERO).await;
            bail!("{} did not end in time", program.display());
        };
        if !status?.success() {
            bail!("{}", String::from_utf8_lossy(&tail).trim());
        }
        Ok(())
    }
}

fn text(path: &Path) -> anyhow::Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))
}
