//! `dagwind import`: moves a running Airflow 2 over. It only ever reads from Airflow.

mod history;
mod settings;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, by_name, text},
    connections, dags,
    files::EntryFile,
    output::{counted, note, select},
    pools, progress, variables,
};
use crate::{cli::credentials::basic, model::task::DEFAULT_POOL};

/// The size that `default_pool` starts with, here as in Airflow.
const DEFAULT_SLOTS: i64 = 128;

#[derive(Args)]
pub struct Import {
    /// The address of Airflow's web server.
    #[arg(env = "DAGWIND_IMPORT_URL", required_unless_present_any = ["connections", "config"], hide_env_values = true)]
    airflow_url: Option<String>,
    /// A user there who may read everything. Airflow's API must have its `basic_auth` backend on.
    #[arg(long, env = "DAGWIND_IMPORT_USER", default_value = "admin")]
    airflow_user: String,
    /// That user's password.
    #[arg(long, env = "DAGWIND_IMPORT_PASSWORD", hide_env_values = true)]
    airflow_password: Option<String>,
    /// A bearer token, instead of a user.
    #[arg(long, env = "DAGWIND_IMPORT_TOKEN", hide_env_values = true)]
    airflow_token: Option<String>,
    /// A file from `airflow connections export`. Airflow's API gives out no passwords.
    #[arg(long)]
    connections: Option<PathBuf>,
    /// An airflow.cfg, for which to print the matching settings.
    #[arg(long)]
    config: Option<PathBuf>,
    /// Only these DAGs, separated by commas.
    #[arg(short, long, value_delimiter = ',')]
    dag_id: Vec<String>,
    /// Replace the pools, Variables and connections that exist here, and pause DAGs that were imported before.
    #[arg(long)]
    overwrite: bool,
    /// Neither pause nor unpause any DAG.
    #[arg(long)]
    keep_paused_state: bool,
    /// Copy only the runs, which is quicker. Each task then has its run's state.
    #[arg(long)]
    no_task_instances: bool,
    /// Say what would be done, and change nothing.
    #[arg(short = 'n', long)]
    dry_run: bool,
}

/// A row for each thing that was looked at.
#[derive(Default)]
struct Report {
    rows: Vec<Value>,
    failures: usize,
}

impl Report {
    fn add(&mut self, kind: &str, name: &str, outcome: Result<String>) {
        self.failures += usize::from(outcome.is_err());
        let outcome = outcome.unwrap_or_else(|error| format!("failed: {error:#}"));
        self.rows.push(json!({"kind": kind, "name": name, "outcome": outcome}));
    }
}

const DIFFERS: &str = "kept as it is here; --overwrite replaces it";

impl Import {
    pub fn run(self, options: &Options) -> Result<()> {
        let settings = self.config.as_deref().map(settings::translate).transpose()?.unwrap_or_default();
        let mut report = Report::default();
        if self.airflow_url.is_some() || self.connections.is_some() {
            let (here, there) = (&options.api()?, self.airflow(options)?);
            // All is read before anything changes, so that a bad file or a wrong password changes nothing.
            let source = there.as_ref().map(|there| self.read(there)).transpose().context("reading from Airflow")?;
            if let Some(file) = &self.connections {
                let plan = connections::Plan::of(here, &EntryFile::at(file), self.overwrite)?;
                plan.skipped.iter().for_each(|conn_id| report.add("connection", conn_id, Ok(DIFFERS.into())));
                for (conn_id, change) in plan.changes() {
                    let outcome = if plan.exists(conn_id) { "replace" } else { "create" };
                    report.add("connection", conn_id, self.act(outcome, &|| plan.send(here, change)));
                }
            }
            if let Some((there, [pools, variables, dags])) = there.as_ref().zip(source) {
                self.move_pools(here, &pools, &mut report)?;
                self.move_variables(here, &variables, &mut report)?;
                self.move_dags(here, there, &dags, &mut report)?;
            }
        }
        settings::print(&report.rows, &settings, options.output)?;
        if self.dry_run {
            note("This was a dry run: nothing was changed.");
        }
        ensure!(report.failures == 0, "{} failed; the import can be repeated", counted(report.failures, "step"));
        Ok(())
    }

    fn airflow(&self, options: &Options) -> Result<Option<Api>> {
        let Some(url) = &self.airflow_url else { return Ok(None) };
        let api = Api::new(url, "DAGWIND_IMPORT_URL", options.credentials.authority()?.as_deref(), options.verbose)?;
        let password = self.airflow_password.as_ref().map(|password| basic(&self.airflow_user, password));
        let authorization = self.airflow_token.as_ref().map(|token| format!("Bearer {}", token.trim())).or(password);
        Ok(Some(match authorization {
            Some(authorization) => api.authorized(authorization),
            None => api,
        }))
    }

    /// Airflow's pools, Variables and DAGs.
    fn read(&self, there: &Api) -> Result<[Vec<Value>; 3]> {
        let dags = match &self.dag_id[..] {
            [] => there.all("/dags", "dags")?,
            ids => ids.iter().map(|dag_id| there.get(&path!("/dags/{}", dag_id))).collect::<Result<_>>()?,
        };
        Ok([there.all("/pools", "pools")?, variables::all(there)?, dags])
    }

    /// Makes a change unless this is a dry run, and gives its name.
    fn act(&self, what: &str, change: &dyn Fn() -> Result<Value>) -> Result<String> {
        if !self.dry_run {
            change()?;
        }
        Ok(what.into())
    }

    fn move_pools(&self, here: &Api, theirs: &[Value], report: &mut Report) -> Result<()> {
        let ours = by_name(here.all("/pools", "pools")?, "name");
        for pool in theirs {
            let (name, mut wanted) = (text(&pool["name"]), select(pool, pools::FIELDS));
            // Before 2.7 Airflow had no such field.
            wanted["include_deferred"] = (pool["include_deferred"] == true).into();
            let old = ours.get(name).map(|old| select(old, pools::FIELDS));
            let is_same = old.as_ref() == Some(&wanted);
            wanted["name"] = name.into();
            let set = || pools::set(here, &wanted);
            let outcome = match old {
                None => self.act("create", &set),
                Some(_) if is_same => Ok("same".into()),
                Some(old) if self.overwrite || (name == DEFAULT_POOL && old["slots"] == DEFAULT_SLOTS) => {
                    self.act("replace", &set)
                }
                Some(_) => Ok(DIFFERS.into()),
            };
            report.add("pool", name, outcome);
        }
        Ok(())
    }

    fn move_variables(&self, here: &Api, theirs: &[Value], report: &mut Report) -> Result<()> {
        let ours = by_name(variables::all(here)?, "key");
        for variable in theirs {
            let key = text(&variable["key"]);
            let set = || here.post("/variables", &select(variable, &["key", "value", "description"]));
            let outcome = match ours.get(key) {
                Some(_) if variables::is_masked(variable) => Ok("kept as it is here; the source masks it".into()),
                None if variables::is_masked(variable) => Err(anyhow!("the source masks it; set it here by hand")),
                _ if variable["value"].is_null() => Err(anyhow!("it has no value that Airflow can read")),
                None => self.act("create", &set),
                Some(old) if old["value"] == variable["value"] => Ok("same".into()),
                Some(_) if self.overwrite => self.act("replace", &set),
                Some(_) => Ok(DIFFERS.into()),
            };
            report.add("variable", key, outcome);
        }
        Ok(())
    }

    fn move_dags(&self, here: &Api, there: &Api, theirs: &[Value], report: &mut Report) -> Result<()> {
        let ours = by_name(here.all("/dags?fields=dag_id,is_paused", "dags")?, "dag_id");
        let (area, may_unpause) = (progress::live_area(), report.failures == 0);
        for (dag, number) in theirs.iter().zip(1..) {
            let dag_id = text(&dag["dag_id"]);
            area.iter().for_each(|area| area.set_message(format!("Moving DAG {number} of {}", theirs.len())));
            let outcome = match ours.get(dag_id) {
                Some(own) => self.move_dag(here, there, dag, own["is_paused"] == true, may_unpause),
                None => Ok("not deployed here; deploy it, and import again".into()),
            };
            report.add("dag", dag_id, outcome);
        }
        Ok(())
    }

    /// A DAG is paused before its history comes and unpaused after, so that its schedule never replays the past.
    fn move_dag(&self, here: &Api, there: &Api, dag: &Value, is_paused: bool, may_unpause: bool) -> Result<String> {
        let (dag_id, mut steps) = (text(&dag["dag_id"]), Vec::new());
        let switches = !self.keep_paused_state && is_paused != (dag["is_paused"] == true);
        let history = history::Missing::find(here, there, dag_id)?;
        if switches && !is_paused {
            // Paused there and active here is also how a DAG looks once it has moved.
            steps.push(match history.was_begun && !self.overwrite {
                true => "stays active; --overwrite pauses it".into(),
                false => self.act("pause", &|| dags::set_paused(here, dag_id, true))?,
            });
        }
        if !self.dry_run {
            history.copy(here, there, !self.no_task_instances)?;
        }
        steps.extend(history.summary());
        if switches && is_paused {
            steps.push(match history.unfinished {
                0 if may_unpause => self.act("unpause", &|| dags::set_paused(here, dag_id, false))?,
                0 => "stays paused until the failures above are mended".into(),
                _ => "stays paused, or it would run those dates again; import again once they have ended".into(),
            });
        }
        Ok(if steps.is_empty() { "same".into() } else { steps.join("; ") })
    }
}
