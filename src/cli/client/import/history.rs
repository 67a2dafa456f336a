//! Copies the runs of one DAG.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    cli::client::{
        api::{Api, items, text},
        output::{counted, select},
        progress::has_ended,
    },
    model::time::Timestamp,
};

const RUNS_AT_ONCE: usize = 50;
/// Airflow gives this many in one reply. It matters, since its pages of task instances are in no fixed order.
const INSTANCES_AT_ONCE: usize = 50_000;
/// Well under what a server takes by default.
const BYTES_AT_ONCE: usize = 4 << 20;

const INSTANCE_FIELDS: &[&str] = &["task_id", "map_index", "state", "try_number", "start_date", "end_date", "note"];

/// The runs that Airflow has, and this server has not.
pub struct Missing<'a> {
    dag_id: &'a str,
    /// Oldest first, so that a copy that is cut short leaves no gap behind the schedule.
    ended: Vec<Value>,
    pub unfinished: usize,
    /// Whether some of Airflow's runs are here already.
    pub was_begun: bool,
}

impl<'a> Missing<'a> {
    pub fn find(here: &Api, there: &Api, dag_id: &'a str) -> Result<Self> {
        let list = path!("/dags/{}/dagRuns?order_by=id", dag_id);
        let date = |run: &Value| text(&run["logical_date"]).parse::<Timestamp>().ok();
        let ours = here.all(&format!("{list}&fields=dag_run_id,logical_date"), "dag_runs")?;
        let (ids, dates): (HashSet<_>, HashSet<_>) = ours.iter().map(|run| (&run["dag_run_id"], date(run))).unzip();
        let theirs = there.all(&list, "dag_runs").context("reading from Airflow")?;
        let was_begun = theirs.iter().any(|run| ids.contains(&run["dag_run_id"]));
        let new = theirs.into_iter().filter(|run| !ids.contains(&run["dag_run_id"]) && !dates.contains(&date(run)));
        let (mut ended, unfinished): (Vec<_>, Vec<_>) = new.partition(has_ended);
        ended.sort_by_cached_key(date);
        Ok(Self { dag_id, ended, unfinished: unfinished.len(), was_begun })
    }

    pub fn summary(&self) -> Vec<String> {
        let ended = (!self.ended.is_empty()).then(|| format!("copy {}", counted(self.ended.len(), "run")));
        let unfinished =
            (self.unfinished > 0).then(|| format!("leave out {}", counted(self.unfinished, "unfinished run")));
        ended.into_iter().chain(unfinished).collect()
    }

    pub fn copy(&self, here: &Api, there: &Api, with_instances: bool) -> Result<()> {
        let send =
            |runs: Vec<Value>| here.post(&path!("/dags/{}/dagRuns/import", self.dag_id), &json!({"dag_runs": runs}));
        for runs in self.ended.chunks(RUNS_AT_ONCE) {
            let mut instances = match with_instances {
                true => self.instances(there, runs).context("reading from Airflow")?,
                false => HashMap::new(),
            };
            let (mut batch, mut bytes) = (Vec::new(), 0);
            for mut run in runs.iter().cloned() {
                run["task_instances"] = instances.remove(text(&run["dag_run_id"])).unwrap_or_default().into();
                let size = run.to_string().len();
                if bytes + size > BYTES_AT_ONCE && !batch.is_empty() {
                    send(std::mem::take(&mut batch))?;
                    bytes = 0;
                }
                batch.push(run);
                bytes += size;
            }
            send(batch)?;
        }
        Ok(())
    }

    /// By run id.
    fn instances(&self, there: &Api, runs: &[Value]) -> Result<HashMap<String, Vec<Value>>> {
        let run_ids = Vec::from_iter(runs.iter().map(|run| &run["dag_run_id"]));
        let mut wish = json!({"dag_ids": [self.dag_id], "dag_run_ids": run_ids, "page_limit": INSTANCES_AT_ONCE});
        let (mut found, mut read) = (BTreeMap::new(), 0);
        loop {
            wish["page_offset"] = read.into();
            let page = there.post("/dags/~/dagRuns/~/taskInstances/list", &wish)?;
            let new = items(&page["task_instances"]);
            for it in new {
                let key =
                    (text(&it["dag_run_id"]).to_owned(), text(&it["task_id"]).to_owned(), it["map_index"].as_i64());
                found.insert(key, select(it, INSTANCE_FIELDS));
            }
            read += new.len();
            if new.is_empty() {
                break;
            }
        }
        ensure!(found.len() == read, "its pages of task instances overlap; try again, or add --no-task-instances");
        let mut by_run: HashMap<String, Vec<Value>> = HashMap::new();
        found.into_iter().for_each(|((run_id, ..), instance)| by_run.entry(run_id).or_default().push(instance));
        Ok(by_run)
    }
}
