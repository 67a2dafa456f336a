//! Runs DAG files to learn their DAGs. Each has a fork of its own, so that it fails alone.

use std::{num::NonZero, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Python,
    conversation::{Conversation, as_failure},
    fork::keep_tail,
    parents::Origin,
    protocol::{DagFile, Request},
};
use crate::{
    model::{
        job::{Failure, ParseRequest, ParsedFile},
        task::Runner,
        time::Span,
        worker::Welcome,
    },
    operators::Host,
    worker::{
        Job,
        process::{self, Target},
    },
};

const DEFAULT_TIME_LIMIT: Span = Span::seconds(30);
const TIME_LIMIT_SETTING: &str = "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT";

/// How long a file may take to run.
pub fn time_limit(welcome: &Welcome) -> Duration {
    let configured = welcome.airflow_config.get("core").and_then(|core| core.get("dagbag_import_timeout")).cloned();
    let limit = std::env::var(TIME_LIMIT_SETTING).ok().or(configured).and_then(|text| text.parse().ok());
    limit.filter(|&limit| limit > Span::ZERO).unwrap_or(DEFAULT_TIME_LIMIT).duration()
}

impl Python {
    pub async fn parse(&self, job: &Arc<Job>, request: &ParseRequest) -> Result<Vec<ParsedFile>, Failure> {
        let root = &job.parse_folder(request).await?;
        let parse = |path: String| async move {
            let runtime = self.environments.of_bundle(&request.bundle.digest, root).await?;
            let file = DagFile { root: root.clone(), path, airflow_major: runtime.airflow_major };
            self.parse_file(job, &Origin::without_file(runtime.interpreter.clone()), file).await
        };
        // One more than there are cores, since each also waits for the worker and the parent.
        let at_once = std::thread::available_parallelism().map_or(1, NonZero::get) + 1;
        let mut parsed: Vec<ParsedFile> =
            stream::iter(request.files.clone()).map(parse).buffer_unordered(at_once).try_collect().await?;
        parsed.sort_by(|one, other| one.file.cmp(&other.file));
        Ok(parsed)
    }

    async fn parse_file(&self, job: &Arc<Job>, origin: &Origin, file: DagFile) -> Result<ParsedFile, Failure> {
        let request = Request::Parse { file: &file, max_tasks: job.welcome().limits.max_tasks };
        let (mut conversation, mut output) = Conversation::begin(self, job, None, origin, &request).await?;
        let limit = time_limit(job.welcome());
        let mut tail = Vec::new();
        let read_output = async {
            keep_tail(&mut output, &mut tail).await;
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            never = read_output => never,
            result = timeout(limit, conversation.result::<ParsedFile>()) => result,
        };
        let result = result.map(|result| result.map_err(|halt| as_failure(halt).message)).unwrap_or_else(|_| {
            Err(format!("the file was still running after {} ({TIME_LIMIT_SETTING})", Span::from(limit)))
        });
        let mut parsed = match result {
            Ok(parsed) => parsed,
            Err(cause) => {
                let printed = String::from_utf8_lossy(&tail);
                ParsedFile { error: Some(format!("{printed}\n{cause}").trim().into()), ..ParsedFile::default() }
            }
        };
        // Only a file that did not finish, or that started programs, can have left any running.
        if parsed.error.is_some() || parsed.reads.outside {
            process::end(Target::Trees(vec![conversation.tree]), Duration::ZERO).await;
        }
        job.release(conversation.tree);
        parsed.file = file.path;
        // Where this worker keeps the bundle means nothing to the author.
        let root = format!("\"{}/", file.root.display());
        parsed.error = parsed.error.map(|error| job.masker.mask_text(&error.replace(&root, "\"")));
        parsed.reads.outside |= conversation.reads.outside;
        parsed.reads.variables = distinct(conversation.reads.variables);
        parsed.reads.connections = distinct(conversation.reads.connections);
        if parsed.reads.is_volatile() || parsed.reads.environment {
            take_arguments_afresh(job, &mut parsed);
        }
        Ok(parsed)
    }
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names.dedup();
    names
}

/// The arguments of these tasks must come from a run of the file on their own worker. What is stored is then only for
/// display, so a secret that the file read is kept out of it.
fn take_arguments_afresh(job: &Job, parsed: &mut ParsedFile) {
    let tasks = parsed.documents.iter_mut().filter_map(|dag| dag.get_mut("tasks")?.as_array_mut()).flatten();
    for task in tasks.filter_map(|task| task.as_object_mut()) {
        if task.get("runner") == Some(&json!(Runner::Nothing)) {
            continue;
        }
        task.insert("runner".into(), json!(Runner::Python));
        task.get_mut("arguments").into_iter().for_each(|arguments| job.masker.mask_json(arguments));
    }
}
