//! The commands about runs.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items, text, with_query},
    drawing,
    files::read_text,
    output::{Consent, note, print, write},
    progress,
};
use crate::model::{Object, python_json, time::Span};

const COLUMNS: &[&str] = &["dag_id", "run_id=dag_run_id", "state", "execution_date", "start_date", "end_date"];

/// Under Airflow's names, which scripts read from its JSON.
const NEW_RUN: &[&str] = &["dag_id", "dag_run_id", "state", "logical_date", "conf"];

#[derive(Args)]
pub struct RunChoice {
    pub dag_id: String,
    /// The run's id or logical date. By default, the run that was made last.
    pub run: Option<String>,
}

impl RunChoice {
    pub fn find(&self, api: &Api, options: &Options) -> Result<Value> {
        let Self { dag_id, run } = self;
        let mut list = path!("/dags/{}/dagRuns?order_by=-id", dag_id);
        if let Some(run_id) = run {
            let by_id = path!("/dags/{}/dagRuns/{}", dag_id, run_id);
            let Ok(date) = options.date(run) else { return api.get(&by_id) };
            if let Some(run) = api.find(&by_id)? {
                return Ok(run);
            }
            list = with_query(&list, &[("execution_date_gte", date.clone()), ("execution_date_lte", date)]);
        }
        if let Some(run) = api.first(1, &list, "dag_runs")?.pop() {
            return Ok(run);
        }
        api.get(&path!("/dags/{}", dag_id))?;
        Err(match run {
            Some(date) => anyhow!("`{dag_id}` has no run for {date}; see `dagwind dags list-runs -d {dag_id}`"),
            None => anyhow!("`{dag_id}` has no runs"),
        })
    }
}

pub fn path_of(run: &Value) -> String {
    path!("/dags/{}/dagRuns/{}", text(&run["dag_id"]), text(&run["dag_run_id"]))
}

#[derive(Args)]
pub struct Conf {
    /// A JSON object that overrides the DAG's params. `@FILE` reads it from a file, `@-` from standard input.
    #[arg(short, long)]
    conf: Option<String>,
}

impl Conf {
    pub fn read(&self) -> Result<Option<Object>> {
        let Some(given) = &self.conf else { return Ok(None) };
        let json = given.strip_prefix('@').map_or_else(|| Ok(given.clone()), |file| read_text(file.as_ref()))?;
        serde_json::from_str(&json).map(Some).context(r#"--conf must be a JSON object, such as '{"store": 1}'"#)
    }
}

#[derive(Args)]
pub struct Trigger {
    dag_id: String,
    #[command(flatten)]
    conf: Conf,
    /// By default `manual__` and the logical date.
    #[arg(short, long)]
    run_id: Option<String>,
    /// The logical date. By default the present.
    #[arg(short, long, alias = "logical-date")]
    exec_date: Option<String>,
    /// Microseconds are always kept.
    #[arg(long, hide = true)]
    no_replace_microseconds: bool,
    /// A note on the run.
    #[arg(long)]
    note: Option<String>,
    /// A repeat under the same key gives the first run, instead of making another.
    #[arg(long)]
    idempotency_key: Option<String>,
    /// Follow the run to its end, and exit with its result.
    #[arg(short, long)]
    wait: bool,
    /// Give up waiting after this long, such as 90 or 2h. The run goes on.
    #[arg(long, requires = "wait")]
    timeout: Option<Span>,
}

impl Trigger {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let (conf, date, api) = (self.conf.read()?, options.date(&self.exec_date)?, &options.api()?);
        let body = json!({"dag_run_id": self.run_id, "logical_date": date, "conf": conf, "note": self.note});
        let mut request = api.request(Method::POST, &path!("/dags/{}/dagRuns", self.dag_id)).json(&body);
        if let Some(key) = &self.idempotency_key {
            request = request.header("Idempotency-Key", key);
        }
        let run = api.json(request)?;
        if self.wait {
            return follow(api, &run, self.timeout, options);
        }
        options.output.list(&[run], NEW_RUN)?;
        if api.get(&path!("/dags/{}?fields=is_paused", self.dag_id)).is_ok_and(|dag| dag["is_paused"] == true) {
            note(&format!("The DAG is paused, so the run waits for `dagwind dags unpause {}`.", self.dag_id));
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn wait(choice: &RunChoice, timeout: Option<Span>, options: &Options) -> Result<ExitCode> {
    let api = &options.api()?;
    follow(api, &choice.find(api, options)?, timeout, options)
}

fn follow(api: &Api, run: &Value, timeout: Option<Span>, options: &Options) -> Result<ExitCode> {
    let run = progress::follow(api, run, timeout)?;
    if options.output.is_data() {
        options.output.list(std::slice::from_ref(&run), NEW_RUN)?;
    }
    Ok(progress::exit_code(&run))
}

pub fn cancel(choice: &RunChoice, consent: &Consent, options: &Options) -> Result<()> {
    let api = &options.api()?;
    let mut run = choice.find(api, options)?;
    let run_id = text(&run["dag_run_id"]);
    if progress::has_ended(&run) {
        note(&format!("The run `{run_id}` has ended already."));
    } else {
        consent.ask(&format!("Fail the run `{run_id}` and stop its tasks?"))?;
        run = api.json(api.request(Method::POST, &format!("{}/cancel", path_of(&run))))?;
    }
    options.output.list(&[run], COLUMNS)
}

pub fn state(choice: &RunChoice, options: &Options) -> Result<()> {
    let run = choice.find(&options.api()?, options)?;
    if options.output.is_data() {
        return options.output.record(&run);
    }
    let conf = if run["conf"] == json!({}) { String::new() } else { format!(", {}", python_json::dumps(&run["conf"])) };
    print(&format!("{}{conf}", text(&run["state"])))
}

pub fn timeline(choice: &RunChoice, options: &Options) -> Result<()> {
    let api = &options.api()?;
    let timeline = api.get(&format!("{}/timeline", path_of(&choice.find(api, options)?)))?;
    if options.output.is_data() {
        return options.output.record(&timeline["tries"]);
    }
    let width = console::Term::stdout().size_checked().map_or(100, |(_, columns)| columns.into());
    write(&drawing::timeline(items(&timeline["tries"]), crate::scheduler::now(), width))
}

#[derive(Args)]
pub struct ListRuns {
    /// The same as --dag-id.
    #[arg(conflicts_with = "dag_id")]
    dag: Option<String>,
    /// By default, the runs of every DAG.
    #[arg(short, long)]
    dag_id: Option<String>,
    #[arg(long, value_parser = ["queued", "running", "success", "failed"])]
    state: Option<String>,
    /// Leave out the runs of backfills.
    #[arg(long)]
    no_backfill: bool,
    /// The first logical date.
    #[arg(short, long)]
    start_date: Option<String>,
    /// The last logical date.
    #[arg(short, long)]
    end_date: Option<String>,
    /// Only this many of the latest.
    #[arg(long)]
    limit: Option<usize>,
}

impl ListRuns {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, dag_id) = (&options.api()?, self.dag_id.or(self.dag));
        let query = [
            ("state", self.state),
            ("execution_date_gte", options.date(&self.start_date)?),
            ("execution_date_lte", options.date(&self.end_date)?),
        ];
        let path =
            with_query(&path!("/dags/{}/dagRuns?order_by=-logical_date", dag_id.as_deref().unwrap_or("~")), &query);
        let limit = self.limit.unwrap_or(usize::MAX);
        let mut runs = api.first(if self.no_backfill { usize::MAX } else { limit }, &path, "dag_runs")?;
        runs.retain(|run| !self.no_backfill || run["run_type"] != "backfill");
        runs.truncate(limit);
        if let Some(dag_id) = dag_id.filter(|_| runs.is_empty()) {
            api.get(&path!("/dags/{}", dag_id))?;
        }
        options.output.list(&runs, COLUMNS)
    }
}

#[derive(Args)]
pub struct Why {
    dag_id: String,
    /// A run's id or logical date. By default, each run that has not ended.
    run: Option<String>,
}

impl Why {
    pub fn run(self, options: &Options) -> Result<()> {
        let (api, Self { dag_id, run }) = (&options.api()?, self);
        let runs = match run {
            Some(_) => vec![RunChoice { dag_id: dag_id.clone(), run }.find(api, options)?],
            None => api.all(&path!("/dags/{}/dagRuns?state=queued,running", dag_id), "dag_runs")?,
        };
        if runs.is_empty() {
            note(&why_no_run(&api.get(&path!("/dags/{}", dag_id))?));
        }
        let mut rows = Vec::new();
        for run in &runs {
            let waiting = api.get(&format!("{}/why", path_of(run)))?;
            rows.extend(items(&waiting["tasks"]).iter().cloned().map(|mut task| {
                (task["run_id"], task["task"]) = (run["dag_run_id"].clone(), progress::label(&task).into());
                task
            }));
        }
        match options.output.is_data() {
            true => options.output.list(&rows, &["run_id", "task_id", "map_index", "reason", "detail"]),
            false if runs.is_empty() => Ok(()),
            false => options.output.list(&rows, &["run_id", "task", "reason", "detail"]),
        }
    }
}

fn why_no_run(dag: &Value) -> String {
    let cause = match dag["next_dagrun_create_after"].as_str() {
        _ if dag["is_active"] == false => "its file is gone".into(),
        _ if dag["is_paused"] == true => "it is paused".into(),
        Some(due) => format!("the next is due at {due}"),
        None => format!("its schedule is: {}", text(&dag["timetable_description"])),
    };
    format!("No run of `{}` is under way; {cause}.", text(&dag["dag_id"]))
}
