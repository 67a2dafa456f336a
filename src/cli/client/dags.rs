//! `dagwind dags`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items, text, with_query},
    backfill::Backfill,
    drawing,
    output::{Consent, Format, counted, named, note, print, write},
    runs::{self, ListRuns, RunChoice, Trigger},
    trial::Trial,
};
use crate::model::{diagram::Diagram, time::Span};

#[derive(Subcommand)]
pub enum Command {
    /// List the DAGs.
    List {
        /// The fields to show, separated by commas. `dags details` has them all.
        #[arg(long, value_delimiter = ',', default_value = "dag_id,fileloc,owners,is_paused")]
        columns: Vec<String>,
        /// Only the DAGs with one of these tags.
        #[arg(long)]
        tags: Option<String>,
    },
    /// List the files that fail to load.
    ListImportErrors,
    /// Show all that is known of a DAG.
    Details { dag_id: String },
    /// List a DAG's deployed versions.
    Versions { dag_id: String },
    /// Start a run.
    Trigger(Trigger),
    /// Follow a run to its end, and exit with its result.
    Wait {
        #[command(flatten)]
        run: RunChoice,
        /// Give up after this long, such as 90 or 2h. The run goes on.
        #[arg(long)]
        timeout: Option<Span>,
    },
    /// Fail a run and stop its tasks.
    Cancel {
        #[command(flatten)]
        run: RunChoice,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print a run's state, and its conf if it has one.
    State(RunChoice),
    /// List runs, the latest first.
    ListRuns(ListRuns),
    /// Draw when each task of a run ran.
    Timeline(RunChoice),
    /// Print the logical dates of the next scheduled runs.
    NextExecution {
        dag_id: String,
        #[arg(short, long, default_value_t = 1)]
        num_executions: u16,
    },
    /// Keep a DAG from starting runs and tasks.
    Pause(Switch),
    /// Let a DAG go on.
    Unpause(Switch),
    /// Draw a DAG, or one of its runs.
    Show {
        dag_id: String,
        /// A run's id or logical date, to see the states of its tasks.
        run: Option<String>,
        #[command(flatten)]
        picture: Picture,
    },
    /// List which DAGs trigger and await which, and the datasets between them.
    ShowDependencies(Picture),
    /// Run a DAG for a range of past dates.
    Backfill(Backfill),
    /// Delete a DAG with its runs and logs.
    Delete {
        dag_id: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Run one DAG from local files on a throwaway server, and print its tasks' logs.
    Test(Trial),
}

impl Command {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let out = options.output;
        match self {
            Self::Trigger(trigger) => return trigger.run(options),
            Self::Wait { run, timeout } => return runs::wait(&run, timeout, options),
            Self::Backfill(backfill) => return backfill.run(options),
            Self::Test(trial) => return trial.run(options),
            Self::List { columns, tags } => list(&options.api()?, &columns, tags, out),
            Self::ListImportErrors => {
                let errors = options.api()?.all("/importErrors", "import_errors")?;
                out.list(&errors, &["filepath=filename", "error=stack_trace"])?;
                return Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
            }
            Self::Details { dag_id } => out.record(&options.api()?.get(&path!("/dags/{}/details", dag_id))?),
            Self::Versions { dag_id } => {
                let versions = options.api()?.all(&path!("/dags/{}/versions?order_by=-version", dag_id), "versions")?;
                out.list(&versions, &["version", "created_at", "created_by", "file", "restores"])
            }
            Self::Cancel { run, consent } => runs::cancel(&run, &consent, options),
            Self::State(run) => runs::state(&run, options),
            Self::ListRuns(list) => list.run(options),
            Self::Timeline(run) => runs::timeline(&run, options),
            Self::NextExecution { dag_id, num_executions } => next_runs(&options.api()?, &dag_id, num_executions, out),
            Self::Pause(switch) => switch.set(&options.api()?, true, out),
            Self::Unpause(switch) => switch.set(&options.api()?, false, out),
            Self::Show { dag_id, run, picture } => show(RunChoice { dag_id, run }, &picture, options),
            Self::ShowDependencies(picture) => {
                let graph = options.api()?.get("/dagDependencies")?;
                picture
                    .show(&graph, out, &|_| out.list(items(&graph["edges"]), &["source", "target", "label", "task_id"]))
            }
            Self::Delete { dag_id, consent } => delete(&options.api()?, &dag_id, &consent),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list(api: &Api, columns: &[String], tags: Option<String>, out: Format) -> Result<()> {
    let dags = api.all(&with_query("/dags", &[("fields", Some(columns.join(","))), ("tags", tags)]), "dags")?;
    out.list(&dags, &Vec::from_iter(columns.iter().map(String::as_str)))?;
    // Not everyone who may list DAGs may read their files' errors.
    if !out.is_data() && api.first(1, "/importErrors", "import_errors").is_ok_and(|errors| !errors.is_empty()) {
        note("Some files fail to load: see `dagwind dags list-import-errors`.");
    }
    Ok(())
}

fn next_runs(api: &Api, dag_id: &str, count: u16, out: Format) -> Result<()> {
    let next = api.get(&path!("/dags/{}/nextRuns?count={}", dag_id, count))?;
    let runs = items(&next["next_runs"]);
    if runs.is_empty() {
        note(&format!("No run of `{dag_id}` is scheduled."));
    } else if next["is_paused"] == true {
        note(&format!("`{dag_id}` is paused, so these runs are not made."));
    }
    if out.is_data() {
        return out.record(&next["next_runs"]);
    }
    runs.iter().try_for_each(|run| print(text(&run["logical_date"])))
}

fn show(choice: RunChoice, picture: &Picture, options: &Options) -> Result<()> {
    let api = &options.api()?;
    let subject = match choice.run {
        Some(_) => runs::path_of(&choice.find(api, options)?),
        None => path!("/dags/{}", choice.dag_id),
    };
    picture.show(&api.get(&format!("{subject}/graph"))?, options.output, &|diagram| write(&drawing::graph(diagram)))
}

fn delete(api: &Api, dag_id: &str, consent: &Consent) -> Result<()> {
    let path = path!("/dags/{}", dag_id);
    api.get(&path)?;
    consent.ask(&format!("Delete the DAG `{dag_id}` with all its runs and logs?"))?;
    api.delete(&path).map(|()| note(&format!("Deleted the DAG `{dag_id}`.")))
}

/// The DAG itself, or with `is_regex` each that has a match in its id.
pub fn matching(api: &Api, dag_id: &str, is_regex: bool) -> Result<Vec<String>> {
    if !is_regex {
        return Ok(vec![dag_id.into()]);
    }
    let (pattern, dags) = (Regex::new(dag_id)?, api.all("/dags?fields=dag_id", "dags")?);
    let ids: Vec<String> =
        dags.iter().map(|dag| text(&dag["dag_id"]).into()).filter(|id: &String| pattern.is_match(id)).collect();
    ensure!(!ids.is_empty(), "no DAG's id matches `{dag_id}`");
    Ok(ids)
}

pub fn set_paused(api: &Api, dag_id: &str, is_paused: bool) -> Result<Value> {
    api.patch(&path!("/dags/{}", dag_id), &json!({"is_paused": is_paused}))
}

#[derive(Args)]
pub struct Switch {
    dag_id: String,
    /// Take every DAG whose id has a match of DAG_ID.
    #[arg(long)]
    treat_dag_id_as_regex: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Switch {
    fn set(self, api: &Api, is_paused: bool, out: Format) -> Result<()> {
        let ids = matching(api, &self.dag_id, self.treat_dag_id_as_regex)?;
        if self.treat_dag_id_as_regex {
            let verb = if is_paused { "Pause" } else { "Unpause" };
            self.consent.ask(&format!("{verb} {}?", named(&ids)))?;
        }
        let dags = ids.iter().map(|dag_id| set_paused(api, dag_id, is_paused)).collect::<Result<Vec<_>>>()?;
        let columns = ["dag_id", "is_paused", "runs_to_follow"];
        out.list(&dags, &columns[..if is_paused { 2 } else { 3 }])
    }
}

#[derive(Args)]
pub struct Picture {
    /// Print it in a language for drawings.
    #[arg(long)]
    format: Option<Language>,
    /// Write that to a file: Graphviz to .dot or .gv, Mermaid to .mmd.
    #[arg(short, long)]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    #[value(alias = "gv")]
    Dot,
    #[value(alias = "mmd")]
    Mermaid,
}

impl Picture {
    fn show(&self, graph: &Value, out: Format, for_people: &dyn Fn(&Diagram) -> Result<()>) -> Result<()> {
        let diagram: Diagram = serde_json::from_value(graph.clone())?;
        let by_ending = || Language::from_str(self.save.as_ref()?.extension()?.to_str()?, true).ok();
        let drawing = match self.format.or_else(by_ending) {
            Some(Language::Dot) => diagram.dot(),
            Some(Language::Mermaid) => diagram.mermaid(),
            None if self.save.is_some() => {
                bail!("save to .dot or .mmd; for an image, pipe `--format dot` to `dot -Tpng`")
            }
            None if out.is_data() => return out.record(graph),
            None => return for_people(&diagram),
        };
        let Some(file) = &self.save else { return print(drawing.trim_end()) };
        std::fs::write(file, drawing).with_context(|| format!("cannot write {}", file.display()))?;
        note(&format!("Saved {} to {}.", counted(diagram.nodes.len(), "node"), file.display()));
        Ok(())
    }
}
