//! Renders a built-in operator's templates, whose lookups block, without blocking the runtime.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::Value;
use tokio::{runtime::Handle, sync::Semaphore};

use super::{Job, mapping};
use crate::{
    coordinator::{CallError, CallResult},
    model::{
        Object,
        connection::Connection,
        dataset::DatasetEvent,
        ids::Name,
        job::Failure,
        limits::InputLimits,
        operators::{Operator, Syntax},
        run::{Run, RunQuery, XCom, XComQuery},
    },
    operators::{Host, Task, patiently},
    template::{self, Context, Lookups, TemplateError},
};

/// A template that takes more steps than this is worth a thread.
const STEPS_IN_PLACE: u64 = 5_000;

/// The lookups of these threads need blocking threads themselves, so they must never be all of them.
static THREADS: Semaphore = Semaphore::const_new(16);

pub async fn arguments(
    job: &Arc<Job>,
    task: &Task,
    context: Context,
    operator: &'static Operator,
    arguments: Object,
) -> Result<Object, Failure> {
    if !template::needs_rendering(operator, &arguments) {
        return Ok(arguments);
    }
    let rendered = render(job, task, move |lookups, limits| {
        template::render_arguments(operator, &arguments, &context, lookups, limits)
    });
    rendered.await.map_err(|error| Failure::new(error.to_string()))
}

pub async fn text(job: &Arc<Job>, task: &Task, source: String) -> Result<String, TemplateError> {
    let context = task.context();
    render(job, task, move |lookups, limits| template::render(&source, Syntax::Text, &context, lookups, limits)).await
}

/// Most templates are short and look nothing up, so each is first tried in place with every lookup refused.
async fn render<T: Send + 'static>(
    job: &Arc<Job>,
    task: &Task,
    render: impl Fn(&dyn Lookups, &InputLimits) -> Result<T, TemplateError> + Send + 'static,
) -> Result<T, TemplateError> {
    let limits = job.welcome().limits;
    let mut lookups = JobLookups { job: job.clone(), task: task.clone(), runtime: None, refused: false.into() };
    let brief = InputLimits { max_template_steps: limits.max_template_steps.min(STEPS_IN_PLACE), ..limits };
    if let Ok(rendered) = render(&lookups, &brief)
        && !*lookups.refused.get_mut()
    {
        return Ok(rendered);
    }
    lookups.runtime = Some(Handle::current());
    let turn = THREADS.acquire().await;
    let on_thread = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        render(&lookups, &limits)
    });
    on_thread.await.map_err(|error| error.to_string())?
}

struct JobLookups {
    job: Arc<Job>,
    task: Task,
    /// Present on a thread that may block.
    runtime: Option<Handle>,
    refused: AtomicBool,
}

impl JobLookups {
    fn ask<T>(&self, call: impl Future<Output = CallResult<T>>) -> CallResult<T> {
        let Some(runtime) = &self.runtime else {
            self.refused.store(true, Ordering::Relaxed);
            return Err(CallError::Refused("this lookup needs a thread".into()));
        };
        runtime.block_on(async {
            tokio::select! {
                answer = call => answer,
                () = self.job.until_ending() => Err(CallError::Refused("the task is being stopped".into())),
            }
        })
    }

    /// The DAG's own folder, and then its `template_searchpath`.
    async fn template_folders(&self) -> Result<Vec<PathBuf>, Failure> {
        let own = match &self.task.dag.version.code {
            Some(code) => self.job.code_folder(code).await?.join(&code.file).parent().map(Path::to_path_buf),
            None => None,
        };
        let base = own.clone().unwrap_or_default();
        Ok(own.into_iter().chain(self.task.dag.spec().template_searchpath.iter().map(|path| base.join(path))).collect())
    }
}

/// As in Jinja, a name is always taken as relative to the folders, and cannot climb out of them.
fn read_template(folders: &[PathBuf], name: &str) -> io::Result<Option<String>> {
    let name = Path::new(name.trim_start_matches('/'));
    if name.components().any(|part| part == Component::ParentDir) {
        return Ok(None);
    }
    let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    path.map(fs::read_to_string).transpose()
}

impl Lookups for JobLookups {
    fn variable(&self, key: &str) -> CallResult<Option<String>> {
        self.ask(self.job.variable(key))
    }

    fn connection(&self, conn_id: &str) -> CallResult<Option<Connection>> {
        self.ask(self.job.connection(conn_id))
    }

    fn xcoms(&self, query: XComQuery) -> CallResult<Vec<XCom>> {
        self.ask(self.job.xcoms(query))
    }

    fn items(&self, run: &Run, task_id: &Name) -> CallResult<Arc<Vec<Value>>> {
        self.ask(mapping::items(&self.job, run, task_id))
    }

    fn runs(&self, query: RunQuery) -> CallResult<Vec<Run>> {
        let calls = self.job.calls();
        self.ask(patiently(|| calls.runs(query.clone())))
    }

    fn triggering_events(&self) -> CallResult<Vec<DatasetEvent>> {
        let calls = self.job.calls();
        self.ask(patiently(|| calls.triggering_events(self.task.run().key)))
    }

    fn push_xcom(&self, key: &str, value: Value) -> CallResult<()> {
        self.ask(async { self.job.push_xcom(key, value).map_err(|failure| CallError::Refused(failure.message)) })
    }

    fn config(&self, section: &str, key: &str) -> CallResult<Option<String>> {
        Ok(self.job.welcome().airflow_config.get(section).and_then(|section| section.get(key)).cloned())
    }

    fn template_file(&self, name: &str) -> CallResult<Option<String>> {
        self.ask(async {
            let folders = self.template_folders().await.map_err(|failure| CallError::Refused(failure.message))?;
            read_template(&folders, name).map_err(|error| CallError::Refused(format!("{name}: {error}")))
        })
    }
}
