//! Stands in for the server, so that an ordinary worker parses the files just as it would for a deploy.

use std::{collections::HashMap, num::NonZero, path::Path, sync::Arc};

use anyhow::{Context, bail};
use async_trait::async_trait;
use chrono_tz::Tz;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::{
    bundle::Bundle,
    coordinator::{Blob, CallError, CallResult, Coordinator, JobCall, JobCalls, Transport, WorkerCall},
    model::{
        dag::BundleRef,
        ids::{LeaseId, WorkerId},
        job::{Chore, Job, Order, Outcome, ParseRequest, ParsedFile, Receipt},
        limits::InputLimits,
        time::Span,
        worker::{LeaseTerms, Welcome},
    },
    worker,
};

/// Few enough for the progress bar to move.
const FILES_PER_CHORE: usize = 16;

pub struct Desk {
    bundle: Bundle,
    reference: BundleRef,
    welcome: Welcome,
    variables: Arc<Variables>,
}

/// The worker's end of a [`Desk`].
struct Counter {
    desk: Desk,
    orders: Mutex<Option<UnboundedReceiver<Order>>>,
    outcomes: UnboundedSender<Outcome>,
}

/// What files set while they load. The worker finds the others, and all connections, in the environment.
#[derive(Default)]
struct Variables(Mutex<HashMap<String, String>>);

impl Desk {
    pub fn new(bundle: Bundle, folder: &Path, timezone: Tz, limits: InputLimits) -> Self {
        let reference = BundleRef { digest: bundle.manifest().digest(), folder: Some(folder.to_owned()) };
        let terms = LeaseTerms { lease: Span::seconds(3600) };
        let core = [("default_timezone".to_owned(), timezone.name().to_owned())];
        let airflow_config = [("core".to_owned(), core.into())].into();
        let welcome = Welcome { worker: WorkerId(1), terms, limits, timezone, airflow_config };
        Self { bundle, reference, welcome, variables: Arc::default() }
    }

    pub async fn parse(self, files: &[String], settings: worker::Settings) -> anyhow::Result<Vec<ParsedFile>> {
        let ((orders, inbox), (outcomes, answers)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let reference = self.reference.clone();
        let counter = Arc::new(Counter { desk: self, orders: Mutex::new(Some(inbox)), outcomes });
        let done = CancellationToken::new();
        let mut working = tokio::spawn(worker::run(counter, settings, done.clone()));
        let parsed = tokio::select! {
            parsed = hand_out(files, &reference, &orders, answers) => parsed?,
            ended = &mut working => return Err(ended?.err().context("the worker has ended")?),
        };
        done.cancel();
        working.await??;
        Ok(parsed)
    }
}

async fn hand_out(
    files: &[String],
    reference: &BundleRef,
    orders: &UnboundedSender<Order>,
    mut answers: UnboundedReceiver<Outcome>,
) -> anyhow::Result<Vec<ParsedFile>> {
    let style = ProgressStyle::with_template("Reading {bar:40} {pos}/{len} Python files")?;
    let progress = ProgressBar::new(files.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    progress.tick();
    let mut waiting = (1..).zip(files.chunks(FILES_PER_CHORE)).map(|(lease, files)| {
        let request = ParseRequest { bundle: reference.clone(), files: files.to_vec() };
        Order::Start(LeaseId(lease), Job::Chore(Arc::new(Chore::Parse(request))))
    });
    let at_once = std::thread::available_parallelism().map_or(1, NonZero::get);
    waiting.by_ref().take(at_once).try_for_each(|order| orders.send(order))?;
    let mut parsed = Vec::new();
    for _ in files.chunks(FILES_PER_CHORE) {
        match answers.recv().await {
            Some(Outcome::Succeeded(success)) => {
                parsed.extend(serde_json::from_value::<Vec<ParsedFile>>(success.result.unwrap_or_default())?);
            }
            Some(Outcome::Failed(failure)) => bail!("the Python files cannot be read: {}", failure.message),
            _ => bail!("reading the Python files was cut short"),
        }
        progress.set_position(parsed.len() as u64);
        waiting.next().map(|order| orders.send(order)).transpose()?;
    }
    Ok(parsed)
}

fn no_server() -> CallError {
    CallError::Refused("`dagwind check` has no server to ask".into())
}

#[async_trait]
impl Coordinator for Counter {
    async fn attach(&self, _: WorkerId, _: Vec<LeaseId>) -> CallResult<UnboundedReceiver<Order>> {
        self.orders.lock().take().ok_or_else(no_server)
    }

    fn for_job(&self, _: LeaseId) -> Arc<dyn JobCalls> {
        self.desk.variables.clone()
    }
}

#[async_trait]
impl Transport<WorkerCall> for Counter {
    async fn send(&self, call: WorkerCall) -> CallResult<Value> {
        let Desk { bundle, welcome, .. } = &self.desk;
        Ok(match call {
            WorkerCall::Join { .. } => json!(welcome),
            WorkerCall::Renew { .. } => json!(true),
            WorkerCall::Drain { .. } | WorkerCall::Leave { .. } => Value::Null,
            WorkerCall::Report { report } => {
                if let Some(outcome) = &report.outcome {
                    let _ = self.outcomes.send(outcome.clone());
                }
                json!(Receipt::Recorded)
            }
            WorkerCall::Manifest { .. } => json!(bundle.manifest()),
            WorkerCall::Blobs { digests } => {
                json!(Vec::from_iter(
                    digests.iter().filter_map(|digest| bundle.contents().get(digest)).cloned().map(Blob)
                ))
            }
            _ => return Err(no_server()),
        })
    }
}

#[async_trait]
impl Transport<JobCall> for Variables {
    async fn send(&self, call: JobCall) -> CallResult<Value> {
        let mut variables = self.0.lock();
        match call {
            JobCall::Variable { key } => return Ok(json!(variables.get(&key))),
            JobCall::SetVariable { key, value, .. } => drop(variables.insert(key, value)),
            JobCall::DeleteVariable { key } => drop(variables.remove(&key)),
            JobCall::Connection { .. } => {}
            _ => return Err(no_server()),
        }
        Ok(Value::Null)
    }
}
