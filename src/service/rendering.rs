//! Rendering a task's templates without running it.
//!
//! Templates get only what the caller could read through the API, secrets already masked, so no filter or slice in
//! one can bring a secret out.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use tokio::runtime::Handle;

use super::{Error, Kind, Result, Service, runs::RunName};
use crate::{
    auth::{Action, Caller, DagPart, Resource},
    coordinator::{CallError, CallResult},
    document,
    model::{
        Object,
        connection::Connection,
        dataset::DatasetEvent,
        ids::{RunKey, UNMAPPED},
        job::Attempt,
        masking::{self, MASK},
        operators::{self, Syntax},
        run::{Run, RunQuery, XCom, XComQuery, default_run_id},
        state::{Hold, RunState, RunType},
        task::{Runner, TaskSpec},
        time::{Interval, Timestamp},
    },
    rules::plan::Plan,
    scheduler::now,
    store::history,
    template::{self, Context, Lookups, TemplateError},
};

/// The run to render for.
pub enum RenderFor {
    Run(String),
    /// The run of this logical date, or else one as it would be made.
    Date(Timestamp),
}

impl Service {
    /// The templated arguments of a task in its DAG's current version.
    pub async fn render_task(&self, caller: &Caller, dag_id: String, task_id: &str, run: RenderFor) -> Result<Object> {
        for part in [DagPart::TaskInstances, DagPart::Code] {
            caller.require_dag(Action::Read, part, &dag_id)?;
        }
        let (plan, task) = self.task(caller, dag_id.clone(), task_id).await?;
        let run = match run {
            RenderFor::Run(run_id) => self.run(caller, RunName { dag_id, run_id }).await?.run,
            RenderFor::Date(date) => {
                caller.require_dag(Action::Read, DagPart::Runs, &dag_id)?;
                let query = RunQuery { dag_id: dag_id.into(), from: Some(date), to: Some(date), ..RunQuery::default() };
                let found = self.db.run(move |conn| history::find_runs(conn, &query)).await?.pop();
                found.unwrap_or_else(|| imagined_run(&plan, date))
            }
        };
        let attempt = first_attempt(&plan, plan.task(task), run);
        let context = Context::of_attempt(plan.version.clone(), task, &attempt, now());
        let reader = Reader {
            service: self.clone(),
            caller: caller.clone(),
            plan,
            run: attempt.run,
            runtime: Handle::current(),
        };
        let rendering = tokio::task::spawn_blocking(move || reader.render(reader.plan.task(task), &context));
        let mut fields =
            rendering.await.map_err(Error::internal)?.map_err(|error| Error::invalid(error.to_string()))?.into();
        masking::redact(&mut fields);
        serde_json::from_value(fields).map_err(Error::internal)
    }
}

fn imagined_run(plan: &Plan, date: Timestamp) -> Run {
    let scheduled = plan.timetable.between(date, date).next().map(|run| run.interval);
    let run_type = if scheduled.is_some() { RunType::Scheduled } else { RunType::Manual };
    Run {
        key: RunKey::default(),
        dag_id: plan.spec().dag_id.clone(),
        run_id: default_run_id(run_type, &date),
        run_type,
        state: RunState::Running,
        version: plan.version.id,
        logical_date: date,
        interval: scheduled.or_else(|| plan.timetable.manual_interval(date)).unwrap_or(Interval::instant(date)),
        conf: Arc::default(),
        backfill: None,
        queued_at: now(),
        started_at: Some(now()),
        ended_at: None,
        cause: None,
        clear_number: 0,
    }
}

fn first_attempt(plan: &Plan, task: &TaskSpec, run: Run) -> Attempt {
    Attempt {
        run: Arc::new(run),
        version: plan.version.id,
        task_id: task.task_id.clone(),
        map_index: UNMAPPED,
        map_length: None,
        try_number: 1,
        max_tries: task.retry.retries.into(),
        started_at: now(),
        first_started_at: now(),
        hold: Hold::Nothing,
        memo: None,
    }
}

struct Reader {
    service: Service,
    caller: Caller,
    plan: Arc<Plan>,
    run: Arc<Run>,
    runtime: Handle,
}

impl Reader {
    fn render(&self, task: &TaskSpec, context: &Context) -> Result<Object, TemplateError> {
        let Some(operator) = operators::find(&task.operator).filter(|_| task.runner != Runner::Python) else {
            let mut fields = task.arguments.clone();
            for (name, value) in &mut fields {
                self.render_strings(value, context)
                    .map_err(|error| TemplateError { field: Some(name.clone()), ..error })?;
            }
            return Ok(fields);
        };
        let mut fields =
            template::render_arguments(operator, &task.arguments, context, self, &self.service.settings.limits)?;
        fields.retain(|name, _| operator.templated.iter().any(|(templated, _)| templated == name));
        Ok(fields)
    }

    fn render_strings(&self, value: &mut Value, context: &Context) -> Result<(), TemplateError> {
        match value {
            Value::String(text) => {
                *text = template::render(text, Syntax::Text, context, self, &self.service.settings.limits)?
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.render_strings(item, context))?,
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.render_strings(field, context))?,
            _ => {}
        }
        Ok(())
    }

    fn require(&self, part: DagPart, dag_id: &str) -> CallResult<()> {
        Ok(self.caller.require_dag(Action::Read, part, dag_id).map_err(Error::from)?)
    }
}

fn unless_missing<T>(found: Result<T>) -> CallResult<Option<T>> {
    match found {
        Err(error) if error.kind == Kind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

impl Lookups for Reader {
    fn variable(&self, key: &str) -> CallResult<Option<String>> {
        unless_missing(self.runtime.block_on(self.service.variable(&self.caller, key)).map(|variable| variable.value))
    }

    fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>> {
        let found = self.runtime.block_on(self.service.connection(&self.caller, conn_id));
        unless_missing(found.map(|connection| Connection { password: Some(MASK.into()), ..connection }))
    }

    fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>> {
        self.require(DagPart::XComs, &query.dag_id)?;
        Ok(self.service.db.run_blocking(|conn| history::find_xcoms(conn, &query))?)
    }

    fn runs(&self, query: RunQuery) -> CallResult<Vec<Run>> {
        self.require(DagPart::Runs, &query.dag_id)?;
        Ok(self.service.db.run_blocking(|conn| history::find_runs(conn, &query))?)
    }

    fn triggering_events(&self) -> CallResult<Vec<DatasetEvent>> {
        self.caller.require(Action::Read, Resource::Datasets).map_err(Error::from)?;
        let events = self.service.db.run_blocking(|conn| history::triggering_events(conn, self.run.key))?;
        events
            .iter()
            .filter_map(|event| event.source.as_ref())
            .try_for_each(|source| self.require(DagPart::Dag, &source.dag_id))?;
        Ok(events)
    }

    /// Looking changes nothing.
    fn push_xcom(&self, _: &str, _: Value) -> CallResult<()> {
        Ok(())
    }

    fn config(&self, section: &str, key: &str) -> CallResult<Option<String>> {
        Ok(self.service.settings.airflow_config().remove(section).and_then(|mut section| section.remove(key)))
    }

    /// Only the bundle is at hand here, not the folders of a worker's machine.
    fn template_file(&self, name: &str) -> CallResult<Option<String>> {
        let Some(code) = &self.plan.version.code else { return Ok(None) };
        let manifest = self.runtime.block_on(self.service.bundle_manifest(code.bundle.digest.clone()))?;
        let own = Path::new(&code.file).parent().unwrap_or(Path::new(""));
        let searched = self.plan.spec().template_searchpath.iter().map(|path| own.join(path));
        let entry = std::iter::once(own.into()).chain(searched).find_map(|folder: PathBuf| {
            let inside = code.bundle.folder.as_ref().and_then(|root| folder.strip_prefix(root).ok()).unwrap_or(&folder);
            let path = inside.join(name.trim_start_matches('/'));
            let parts = path.components().filter(|part| *part != Component::CurDir);
            manifest.files.get(parts.collect::<PathBuf>().to_str()?)
        });
        let Some(entry) = entry else { return Ok(None) };
        let content = self.runtime.block_on(self.service.bundle_blobs(vec![entry.digest.clone()]))?.concat();
        let text = document::decode(&content).map_err(|cause| CallError::Refused(format!("{name}: {cause}")))?;
        Ok(Some(text.replace("\r\n", "\n")))
    }
}
