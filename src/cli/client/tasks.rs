//! `dagwind tasks`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items, text, with_query},
    dags, drawing,
    output::{Consent, counted, log_line, note, print, write},
    progress::{label, log_path},
    runs::{RunChoice, path_of},
};
use crate::model::ids::UNMAPPED;

#[derive(Subcommand)]
pub enum Command {
    /// List a DAG's tasks.
    List {
        dag_id: String,
        /// Draw them with their edges.
        #[arg(short, long)]
        tree: bool,
    },
    /// Print the state of a task in a run.
    State(Instance),
    /// List the states of all tasks in a run.
    StatesForDagRun(RunChoice),
    /// Print a task's log.
    Logs {
        #[command(flatten)]
        instance: Instance,
        /// By default the latest.
        #[arg(short, long, alias = "try")]
        try_number: Option<u32>,
        /// Keep printing until the try is over.
        #[arg(short, long)]
        follow: bool,
    },
    /// Render a task's templates for a run or a date, without running it.
    Render(Instance),
    /// Clear task instances, so that they run again.
    Clear(Clear),
}

#[derive(Args)]
pub struct Instance {
    dag_id: String,
    task_id: String,
    /// The run's id or logical date. By default, the run that was made last.
    run: Option<String>,
    /// Which instance of a mapped task.
    #[arg(long, default_value_t = UNMAPPED, allow_negative_numbers = true, hide_default_value = true)]
    map_index: i32,
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, out) = (&options.api()?, options.output);
        match self {
            Self::List { dag_id, tree: true } => {
                write(&drawing::graph(&serde_json::from_value(api.get(&path!("/dags/{}/graph", dag_id))?)?))
            }
            Self::List { dag_id, tree: false } => {
                let tasks = tasks_of(api, &dag_id)?;
                match out.is_data() {
                    true => out.list(&tasks, &["task_id", "operator=operator_name", "pool", "downstream_task_ids"]),
                    false => tasks.iter().try_for_each(|task| print(text(&task["task_id"]))),
                }
            }
            Self::State(instance) => {
                let instance = instance.find(api, options)?;
                if out.is_data() { out.record(&instance) } else { print(instance["state"].as_str().unwrap_or("None")) }
            }
            Self::StatesForDagRun(run) => {
                const COLUMNS: &[&str] =
                    &["dag_id", "execution_date", "task_id", "map_index", "state", "start_date", "end_date"];
                let path = format!("{}/taskInstances", path_of(&run.find(api, options)?));
                // People need not read the run's own fields on each row.
                out.list(&api.all(&path, "task_instances")?, &COLUMNS[if out.is_data() { 0 } else { 2 }..])
            }
            Self::Logs { instance, try_number, follow } => logs(api, &instance.find(api, options)?, try_number, follow),
            Self::Render(instance) => instance.render(api, options),
            Self::Clear(clear) => clear.run(api, options),
        }
    }
}

pub fn tasks_of(api: &Api, dag_id: &str) -> Result<Vec<Value>> {
    Ok(items(&api.get(&path!("/dags/{}/tasks", dag_id))?["tasks"]).to_vec())
}

impl Instance {
    fn find_run(&self, api: &Api, options: &Options) -> Result<Value> {
        RunChoice { dag_id: self.dag_id.clone(), run: self.run.clone() }.find(api, options)
    }

    fn find(&self, api: &Api, options: &Options) -> Result<Value> {
        let index = if self.map_index == UNMAPPED { String::new() } else { format!("/{}", self.map_index) };
        api.get(&(path_of(&self.find_run(api, options)?) + &path!("/taskInstances/{}", self.task_id) + &index))
    }

    fn render(&self, api: &Api, options: &Options) -> Result<()> {
        // What an instance was expanded over is put in by the worker that runs it.
        let fields = if self.map_index == UNMAPPED {
            let run = match options.date(&self.run) {
                Ok(date @ Some(_)) => ("logical_date", date),
                _ => ("dag_run_id", Some(text(&self.find_run(api, options)?["dag_run_id"]).into())),
            };
            api.get(&with_query(&path!("/dags/{}/tasks/{}/rendered", self.dag_id, self.task_id), &[run]))?
        } else {
            let instance = self.find(api, options)?;
            ensure!(instance["try_number"] != 0, "an instance of a mapped task is rendered only when it starts");
            instance
        };
        let fields = &fields["rendered_fields"];
        if options.output.is_data() {
            return options.output.record(fields);
        }
        let part = |(name, value): (&String, &Value)| match value {
            Value::String(text) => format!("# {name}\n{text}"),
            other => format!("# {name}\n{other:#}"),
        };
        print(&Vec::from_iter(fields.as_object().into_iter().flatten().map(part)).join("\n\n"))
    }
}

fn logs(api: &Api, instance: &Value, try_number: Option<u32>, follow: bool) -> Result<()> {
    let latest = instance["try_number"].as_u64().unwrap_or(0);
    let is_about_to_start =
        instance["state"].is_null() || instance["state"] == "up_for_retry" || instance["state"] == "scheduled";
    let last = latest + u64::from(follow && is_about_to_start);
    let number = try_number.map_or(last, u64::from);
    ensure!(last > 0, "`{}` has not run, so it has no log", label(instance));
    ensure!((1..=last).contains(&number), "`{}` has no try {number}; its latest is {latest}", label(instance));
    let path = log_path(&path_of(instance), instance, &number.into());
    api.lines(&format!("{path}&follow={follow}"), &mut |text| {
        write(&text.lines().map(|line| log_line(line) + "\n").collect::<String>())
    })
}

#[derive(Args)]
pub struct Clear {
    dag_id: String,
    /// Only the tasks whose id has a match of this.
    #[arg(short, long)]
    task_regex: Option<Regex>,
    /// The first logical date.
    #[arg(short, long)]
    start_date: Option<String>,
    /// The last logical date.
    #[arg(short, long)]
    end_date: Option<String>,
    /// Only this run.
    #[arg(long, conflicts_with_all = ["start_date", "end_date"])]
    run_id: Option<String>,
    /// Their upstream tasks too.
    #[arg(short, long)]
    upstream: bool,
    /// Their downstream tasks too.
    #[arg(short, long)]
    downstream: bool,
    /// Only those that have failed.
    #[arg(short = 'f', long, conflicts_with = "only_running")]
    only_failed: bool,
    /// Only those that run.
    #[arg(short = 'r', long)]
    only_running: bool,
    /// Do not follow an ExternalTaskMarker into its DAG.
    #[arg(short = 'x', long)]
    exclude_subdags: bool,
    /// No DAG has a parent.
    #[arg(short = 'X', long, hide = true)]
    exclude_parentdag: bool,
    /// Take every DAG whose id has a match of DAG_ID.
    #[arg(short = 'R', long)]
    dag_regex: bool,
    /// Run them on the version that their run has, instead of the latest.
    #[arg(long)]
    keep_version: bool,
    /// List them, and clear nothing.
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Clear {
    fn run(self, api: &Api, options: &Options) -> Result<()> {
        let wish = json!({
            "dag_run_id": self.run_id, "start_date": options.date(&self.start_date)?,
            "end_date": options.date(&self.end_date)?, "only_failed": self.only_failed,
            "only_running": self.only_running, "include_upstream": self.upstream, "include_downstream": self.downstream,
            "include_subdags": !self.exclude_subdags, "keep_version": self.keep_version,
            "reset_dag_runs": true,
        });
        let mut wishes = Vec::new();
        for dag_id in dags::matching(api, &self.dag_id, self.dag_regex)? {
            let mut wish = wish.clone();
            if let Some(pattern) = &self.task_regex {
                let ids = tasks_of(api, &dag_id)?.into_iter().map(|mut task| task["task_id"].take());
                wish["task_ids"] = ids.filter(|id| pattern.is_match(text(id))).collect();
            }
            if wish["task_ids"] != json!([]) {
                wishes.push((path!("/dags/{}/clearTaskInstances", dag_id), wish));
            }
        }
        ensure!(!wishes.is_empty(), "no task's id matches --task-regex; see `dagwind tasks list {}`", self.dag_id);
        let mut clear = |dry_run: bool| -> Result<Vec<Value>> {
            let mut instances = Vec::new();
            for (path, wish) in &mut wishes {
                wish["dry_run"] = dry_run.into();
                instances.extend_from_slice(items(&api.post(path, wish)?["task_instances"]));
            }
            Ok(instances)
        };
        if self.dry_run || !self.consent.yes {
            let instances = clear(true)?;
            options.output.list(&instances, &["dag_id", "run_id=dag_run_id", "task_id", "map_index"])?;
            if self.dry_run || instances.is_empty() {
                return Ok(());
            }
            self.consent.ask(&format!("Clear {}?", counted(instances.len(), "task instance")))?;
        }
        note(&format!("Cleared {}.", counted(clear(false)?.len(), "task instance")));
        Ok(())
    }
}
