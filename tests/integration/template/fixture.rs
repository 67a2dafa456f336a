//! A task in one of the recorded contexts, with what it can look up held in memory.

use std::sync::Arc;

use dagwind::{
    coordinator::CallResult,
    model::{
        connection::Connection,
        dag::Version,
        dataset::DatasetEvent,
        limits::InputLimits,
        operators::Syntax,
        run::{Run, RunQuery, XCom, XComQuery},
    },
    template::{self, Context, Lookups, TemplateError},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const CONTEXTS: &str = include_str!("../../conformance/tables/templates-contexts.json");

pub fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("a valid fixture")
}

pub struct Task {
    /// In the form of `templates-contexts.json`, and also `files`, `events` and `other_run`.
    pub recorded: Value,
    pub pushed: Mutex<Vec<(String, Value)>>,
}

impl Task {
    pub fn named(context: &str) -> Self {
        let contexts: Value = serde_json::from_str(CONTEXTS).expect("the recorded contexts");
        Self { recorded: contexts[context].clone(), pushed: Mutex::default() }
    }

    pub fn with_conf(conf: Value) -> Self {
        let mut task = Self::named("daily");
        task.recorded["run"]["conf"] = conf;
        task
    }

    pub fn render(&self, source: &str, syntax: Syntax) -> Result<String, TemplateError> {
        template::render(source, syntax, &self.context(), self, &InputLimits::DEFAULT)
    }

    pub fn context(&self) -> Context {
        let (task, now) = (&self.recorded["task"], &self.recorded["now"]);
        let attempt = json!({
            "run": self.run(&self.recorded["run"], "running"), "version": 1, "task_id": task["task_id"],
            "map_index": -1, "try_number": task["try_number"], "max_tries": task["retries"], "started_at": now,
            "first_started_at": now, "hold": "slot",
        });
        Context::of_attempt(self.version(), 0, &read(attempt), read(now.clone()))
    }

    pub fn version(&self) -> Arc<Version> {
        let (dag, task) = (&self.recorded["dag"], &self.recorded["task"]);
        let schedule = match &dag["schedule"] {
            Value::Null => json!({"kind": "never"}),
            Value::String(once) if once == "@once" => json!({"kind": "once"}),
            Value::String(cron) => json!({"kind": "intervals", "ticks": {"cron": {"expression": cron}}}),
            every => json!({"kind": "intervals", "ticks": {"every": {"span": every["seconds"]}}}),
        };
        let params = |owner: &Value| -> Value {
            let given = owner["params"].as_object().into_iter().flatten();
            given.map(|(name, default)| (name, json!({"default": default}))).collect()
        };
        read(json!({"id": 1, "number": 1, "spec": {
            "dag_id": dag["dag_id"], "params": params(dag),
            "timing": {"schedule": schedule, "timezone": dag["timezone"], "start_date": dag["start_date"]},
            "tasks": [{
                "task_id": task["task_id"], "operator": "BashOperator", "owner": dag["owner"], "params": params(task),
                "retry": {"retries": task["retries"]},
            }],
        }}))
    }

    pub fn run(&self, run: &Value, state: &str) -> Run {
        read(json!({
            "key": 1, "dag_id": self.recorded["dag"]["dag_id"], "run_id": run["run_id"], "state": state, "version": 1,
            "run_type": run["run_type"].as_str().unwrap_or("scheduled"), "logical_date": run["logical_date"],
            "interval": {"start": run["data_interval_start"], "end": run["data_interval_end"]},
            "conf": run.get("conf").unwrap_or(&json!({})), "queued_at": run["start_date"],
            "started_at": run["start_date"], "ended_at": run["end_date"], "clear_number": 0,
        }))
    }
}

impl Lookups for Task {
    fn variable(&self, key: &str) -> CallResult<Option<String>> {
        Ok(read(self.recorded["variables"][key].clone()))
    }

    fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>> {
        Ok(read(self.recorded["connections"][conn_id].clone()))
    }

    fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>> {
        let stored = self.recorded["xcoms"].as_array().into_iter().flatten().rev();
        let in_dag =
            stored.filter(|xcom| *xcom.get("dag_id").unwrap_or(&self.recorded["dag"]["dag_id"]) == *query.dag_id);
        let all = in_dag.map(|xcom| {
            let mut xcom = xcom.clone();
            xcom["map_index"] = xcom["map_index"].as_i64().unwrap_or(-1).into();
            read::<XCom>(xcom)
        });
        let wanted = all.filter(|xcom| {
            query.task_ids.as_ref().is_none_or(|task_ids| task_ids.contains(&xcom.task_id))
                && query.map_indexes.as_ref().is_none_or(|indexes| indexes.contains(&xcom.map_index))
                && query.key.as_ref().is_none_or(|key| *key == xcom.key)
        });
        Ok(wanted.take(query.limit.map_or(usize::MAX, |limit| limit as usize)).collect())
    }

    fn runs(&self, query: RunQuery) -> CallResult<Vec<Run>> {
        let found = &self.recorded[if query.state.is_some() { "previous_success" } else { "other_run" }];
        Ok(found.is_object().then(|| self.run(found, "success")).into_iter().collect())
    }

    fn triggering_events(&self) -> CallResult<Vec<DatasetEvent>> {
        Ok(self.recorded.get("events").cloned().map(read).unwrap_or_default())
    }

    fn push_xcom(&self, key: &str, value: Value) -> CallResult<()> {
        self.pushed.lock().push((key.into(), value));
        Ok(())
    }

    fn config(&self, _section: &str, key: &str) -> CallResult<Option<String>> {
        Ok(read(json!({"default_timezone": "utc", "base_url": "http://localhost:8080"})[key].clone()))
    }

    fn template_file(&self, name: &str) -> CallResult<Option<String>> {
        Ok(read(self.recorded["files"][name].clone()))
    }
}
