//! `dagwind dags test`: one run of one DAG, on a server that exists only for it.

mod sandbox;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::{Value, json};

use self::sandbox::Sandbox;
use super::{
    Options,
    api::{Api, items, text, with_query},
    connections, dags,
    deploy::{put_bundle, refusal},
    drawing,
    files::EntryFile,
    output::{counted, log_line, named, note, note_painted, print},
    pools,
    progress::{self, label, log_path},
    runs::{Conf, path_of},
    tasks::tasks_of,
    variables::{self, OnExisting},
};
use crate::{
    bundle::{Bundle, Listing},
    model::limits::InputLimits,
};

/// A single file may lie among anything, such as downloads. Code and small files around it come first.
const MOST_BYTES_BESIDE_A_FILE: usize = 32 << 20;

#[derive(Args)]
pub struct Trial {
    /// The DAG's id, or a file that holds just one DAG.
    dag_id: String,
    /// The logical date. By default the present.
    execution_date: Option<String>,
    /// The file or folder that holds the DAG.
    #[arg(short = 'S', long, env = "DAGWIND_DAGS_FOLDER", default_value = ".")]
    subdir: PathBuf,
    #[command(flatten)]
    conf: Conf,
    /// A file of Variables, as `variables import` reads it.
    #[arg(long)]
    variables: Option<PathBuf>,
    /// A file of connections, as `connections import` reads it.
    #[arg(long)]
    connections: Option<PathBuf>,
    /// A file of pools, as `pools import` reads it. Other pools that tasks name have no limit.
    #[arg(long)]
    pools: Option<PathBuf>,
    /// The interpreter for DAG code. By default, a managed virtual environment.
    #[arg(long, env = "DAGWIND_PYTHON")]
    python: Option<PathBuf>,
    /// The run is always drawn at its end.
    #[arg(long, hide = true)]
    show_dagrun: bool,
}

impl Trial {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let wish = json!({"logical_date": options.date(&self.execution_date)?, "conf": self.conf.read()?});
        let (wanted, place) = match Path::new(&self.dag_id) {
            file if file.is_file() && file.extension().is_some() => (None, file),
            _ => (Some(&*self.dag_id), &*self.subdir),
        };
        let (bundle, folder) = gather(place)?;
        let sandbox = Sandbox::start(options, self.python.as_deref())?;
        let api = &sandbox.api;
        self.furnish(api)?;
        let dag_id = load(api, bundle, folder, wanted)?;
        for pool in HashSet::<Value>::from_iter(tasks_of(api, &dag_id)?.iter().map(|task| task["pool"].clone())) {
            if api.find(&path!("/pools/{}", text(&pool)))?.is_none() {
                api.post("/pools", &json!({"name": pool, "slots": -1}))?;
            }
        }
        sandbox.check()?;
        let path = path_of(&api.post(&path!("/dags/{}/dagRuns", dag_id), &wish)?);
        let run = stream(&sandbox, &path)?;
        let graph = serde_json::from_value(api.get(&format!("{path}/graph"))?)?;
        note_painted(&format!("\n{}", drawing::graph(&graph).trim_end()));
        progress::conclude(&run);
        Ok(progress::exit_code(&run))
    }

    fn furnish(&self, api: &Api) -> Result<()> {
        self.variables
            .iter()
            .try_for_each(|file| variables::import(api, &EntryFile::at(file), OnExisting::Overwrite))?;
        self.connections.iter().try_for_each(|file| connections::import(api, &EntryFile::at(file), true))?;
        self.pools.iter().try_for_each(|file| pools::import(api, &EntryFile::at(file)))
    }
}

/// The files to deploy, and their folder. A single file comes with those around it, except other DAG files.
fn gather(place: &Path) -> Result<(Bundle, &Path)> {
    let is_folder = place.metadata().with_context(|| format!("cannot read {}", place.display()))?.is_dir();
    let (mut limits, mut folder) = (InputLimits::DEFAULT, place);
    if !is_folder {
        limits.max_bundle_bytes = MOST_BYTES_BESIDE_A_FILE;
        folder = place.parent().filter(|parent| *parent != "").unwrap_or(".".as_ref());
    }
    let listing = Listing::of(folder, &limits).map_err(|problem| refusal(vec![problem], folder))?;
    let mut bundle = Bundle::default();
    let left_out = bundle.load(&listing.files, &limits).len() + listing.refused.len();
    if left_out > 0 {
        note(&format!("Leaving out {} that a bundle cannot hold.", counted(left_out, "file")));
    }
    if let Some(name) = place.file_name().filter(|_| !is_folder) {
        bundle.dag_files(|_| false).iter().for_each(|other| bundle.remove(other));
        bundle.insert(name.to_string_lossy().into(), std::fs::read(place)?.into(), false);
    }
    Ok((bundle, folder))
}

/// Deploys the files that load, leaves only the wanted DAG unpaused, and returns its id.
fn load(api: &Api, mut bundle: Bundle, folder: &Path, wanted: Option<&str>) -> Result<String> {
    let mut deploy = put_bundle(api, "test", bundle.pack()?, false)?;
    let problems = deploy.as_ref().err().cloned().unwrap_or_default();
    if !problems.is_empty() {
        problems.iter().for_each(|problem| bundle.remove(&problem.file));
        deploy = put_bundle(api, "test", bundle.pack()?, false)?;
    }
    let deployed = deploy.unwrap_or_default();
    let ids = Vec::from_iter(items(&deployed["dags"]).iter().map(|dag| text(&dag["dag_id"])));
    let dag_id = match (wanted, &ids[..]) {
        (Some(wanted), _) if ids.contains(&wanted) => wanted,
        (None, &[only]) => only,
        _ if !problems.is_empty() => return Err(refusal(problems, folder)),
        (Some(wanted), _) => bail!("there is no DAG `{wanted}`, only {}; -S says where to look", named(&ids)),
        (None, _) => bail!("the file holds {}; give the id of one, and the file after -S", named(&ids)),
    };
    if let Some(problem) = problems.first() {
        note(&format!("Leaving out {}, and any other file that does not load; see `dagwind check`.", problem.file));
    }
    for dag in items(&deployed["dags"]) {
        let is_other = dag["dag_id"] != dag_id;
        if dag["is_paused"] != is_other {
            dags::set_paused(api, text(&dag["dag_id"]), is_other)?;
        }
    }
    Ok(dag_id.into())
}

/// How far one try's log has been printed.
#[derive(Default)]
struct Tail {
    token: Option<String>,
    unfinished_line: String,
    is_complete: bool,
}

impl Tail {
    fn advance(&mut self, api: &Api, path: &str, name: &str) -> Result<()> {
        let piece = api.get(&with_query(path, &[("token", self.token.take())]))?;
        (self.token, self.is_complete) = (Some(text(&piece["continuation_token"]).into()), piece["end_of_log"] == true);
        self.unfinished_line += text(&piece["content"]);
        let whole = match self.is_complete {
            true => self.unfinished_line.len(),
            false => self.unfinished_line.rfind('\n').map_or(0, |end| end + 1),
        };
        let lines = self.unfinished_line.drain(..whole);
        lines.as_str().lines().try_for_each(|line| print(&format!("{name} | {}", log_line(line))))
    }
}

/// Prints the logs of a run's tasks until it has ended, and returns it.
fn stream(sandbox: &Sandbox, path: &str) -> Result<Value> {
    let (api, mut tails, mut told) = (&sandbox.api, HashMap::<String, Tail>::new(), HashSet::new());
    loop {
        sandbox.check()?;
        let run = api.get(&format!("{path}/wait?timeout=0.15"))?;
        for attempt in items(&api.get(&format!("{path}/timeline"))?["tries"]) {
            let log = log_path(path, attempt, &attempt["try_number"]);
            let tail = tails.entry(log.clone()).or_default();
            if !tail.is_complete && attempt["try_number"] != 0 {
                tail.advance(api, &log, &label(attempt))?;
            }
        }
        if progress::has_ended(&run) {
            return Ok(run);
        }
        for (task_id, detail) in progress::obstacles(api, path)? {
            let line = format!("{task_id} waits: {detail}");
            if told.insert(line.clone()) {
                note(&line);
            }
        }
    }
}
