//! `dagwind check`: reads DAG files as a deploy would, with no server and no database.

mod desk;

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use chrono_tz::Tz;
use clap::Args;
use serde::Serialize;

use self::desk::Desk;
use super::{
    client::counted,
    serve::{prepare, worker_settings},
};
use crate::{
    bundle::{self, Bundle, Listing, Reading, is_python, is_source},
    document::{Code, Problem},
    model::{dag::DagSpec, limits::InputLimits},
    rules::timetable::Timetable,
    scheduler::now,
    service::deployment::FileWarning,
    settings::LocalSettings,
};

#[derive(Args)]
pub struct Check {
    /// A folder of Python files and documents, or one of them.
    path: PathBuf,
    /// Print the DAGs, errors and warnings as JSON.
    #[arg(long)]
    json: bool,
    /// Fail on warnings too.
    #[arg(long)]
    strict: bool,
    /// The time zone of dates that name none, in DAGs.
    #[arg(long, env = "DAGWIND_TIMEZONE", default_value = "UTC")]
    timezone: Tz,
    #[command(flatten)]
    local: LocalSettings,
    #[command(flatten)]
    limits: InputLimits,
}

#[derive(Default, Serialize)]
struct Findings {
    dags: Vec<FoundDag>,
    errors: Vec<Problem>,
    warnings: Vec<FileWarning>,
}

#[derive(Serialize)]
struct FoundDag {
    dag_id: String,
    file: String,
    tasks: usize,
    schedule: String,
}

impl Check {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let path = std::path::absolute(&self.path)?;
        let is_folder = path.metadata().with_context(|| format!("cannot read {}", self.path.display()))?.is_dir();
        let (folder, only) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !is_folder => (folder, Some(name.to_string_lossy().into_owned())),
            _ => (&*path, None),
        };
        let Listing { files, mut refused } =
            Listing::of(folder, &self.limits).map_err(|problem| anyhow::anyhow!("{problem}"))?;
        let mut bundle = Bundle::default();
        refused.extend(bundle.load(files.iter().filter(|file| is_source(&file.path)), &self.limits));
        refused.retain(|problem| only.as_ref().is_none_or(|only| *only == problem.file));
        let wanted = match &only {
            Some(only) => bundle.paths().filter(|path| path == only).map(str::to_owned).collect(),
            None => bundle.dag_files(|_| false),
        };
        let mut readings = self.read(bundle, folder, wanted).await?;
        readings.extend(refused.into_iter().map(Reading::failed));
        readings.sort_by(|one, other| one.file.cmp(&other.file));
        let mut findings = Findings::of(&readings);
        if findings.dags.is_empty() && findings.errors.is_empty() {
            findings.errors.push(bundle::problem(
                only.as_deref().unwrap_or("."),
                Code::MissingFile,
                "no DAG was found",
            ));
        }
        findings.print(self.json)?;
        let passes = findings.errors.is_empty() && (!self.strict || findings.warnings.is_empty());
        Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn read(&self, bundle: Bundle, folder: &Path, files: BTreeSet<String>) -> anyhow::Result<Vec<Reading>> {
        let (python, documents): (Vec<String>, Vec<String>) = files.into_iter().partition(|file| is_python(file));
        let mut readings =
            Vec::from_iter(documents.iter().map(|file| bundle.read_document(file, self.timezone, &self.limits)));
        if !python.is_empty() {
            prepare(&self.local)?;
            let desk = Desk::new(bundle, folder, self.timezone, self.limits);
            let parsed = desk.parse(&python, worker_settings(&self.local)).await?;
            readings.extend(parsed.into_iter().map(|file| Reading::of_python(file, &self.limits)));
        }
        Ok(readings)
    }
}

impl Findings {
    fn of(readings: &[Reading]) -> Self {
        let mut findings = Self::default();
        let mut holders: HashMap<&str, (&str, &DagSpec)> = HashMap::new();
        for Reading { file, dags, problems, .. } in readings {
            findings.errors.extend(problems.iter().cloned());
            for spec in dags.iter().map(|definition| &definition.spec) {
                let (holder, _) = *holders.entry(&spec.dag_id).or_insert((file, spec));
                if holder != file {
                    findings.errors.push(bundle::duplicate(file, &spec.dag_id, holder));
                    continue;
                }
                let schedule =
                    Timetable::new(&spec.timing).map(|timetable| timetable.description()).unwrap_or_default();
                let (dag_id, tasks) = (spec.dag_id.to_string(), spec.tasks.len());
                findings.dags.push(FoundDag { dag_id, file: file.clone(), tasks, schedule });
            }
        }
        for reading in readings {
            let warnings = reading.all_warnings(|dag_id| Some(holders.get(dag_id)?.1), |_| None, now());
            findings
                .warnings
                .extend(warnings.into_iter().map(|warning| FileWarning { file: reading.file.clone(), warning }));
        }
        findings
    }

    fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            return writeln!(out, "{:#}", serde_json::json!(self));
        }
        for error in &self.errors {
            writeln!(out, "error: {}\n", error.to_string().replace('\n', "\n    "))?;
        }
        for FileWarning { file, warning } in &self.warnings {
            let line = warning.line.map(|line| format!(":{line}")).unwrap_or_default();
            let dag = warning.dag_id.as_ref().map(|dag_id| format!("DAG `{dag_id}`: ")).unwrap_or_default();
            writeln!(out, "warning: {file}{line}: {dag}{}\n", warning.message)?;
        }
        let (errors, warnings) = (counted(self.errors.len(), "error"), counted(self.warnings.len(), "warning"));
        writeln!(out, "{}, {errors}, {warnings}", counted(self.dags.len(), "DAG"))
    }
}
