//! EMR, whose rate limits are so low that all the tasks of a worker must share them.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use indexmap::IndexSet;
use parking_lot::Mutex;
use reqwest::{Method, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::Instant};

use super::{Aws, Request, amazon_host, refusal};
use crate::connectors::{Fault, Prospect, http::header};

/// For each kind of call that we make, an account gets at least a burst of 10 and then one every two seconds.
const BURST: u32 = 10;
const SPACING: Duration = Duration::from_secs(2);

/// How many steps one ListSteps may name.
const BATCH: usize = 10;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Emr {
    aws: Aws,
    account: Arc<Account>,
}

/// What the users of one connection share.
#[derive(Default)]
struct Account {
    /// For each kind of call, when its allowance will be whole again.
    refilled_at: Mutex<HashMap<&'static str, Instant>>,
    questions: Mutex<Vec<Question>>,
    answering: tokio::sync::Mutex<()>,
}

struct Question {
    cluster: String,
    step: String,
    /// With none, the step is to be asked about by itself.
    answer: oneshot::Sender<Result<Option<Step>, Fault>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Step {
    pub id: String,
    #[serde(default)]
    pub name: String,
    status: Value,
}

impl Step {
    pub fn state(&self) -> &str {
        self.status["State"].as_str().unwrap_or_default()
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state(), "PENDING" | "RUNNING" | "CANCEL_PENDING")
    }

    /// In seconds since 1970.
    pub fn created_at(&self) -> Option<f64> {
        self.status["Timeline"]["CreationDateTime"].as_f64()
    }

    /// Its state, with all that EMR says of the cause.
    pub fn account(&self) -> String {
        let details = &self.status["FailureDetails"];
        let causes = [&details["Reason"], &details["Message"], &self.status["StateChangeReason"]["Message"]];
        let mut account = format!("the step {} (`{}`) is {}", self.id, self.name, self.state());
        account.extend(causes.into_iter().filter_map(Value::as_str).map(|cause| format!(": {cause}")));
        account.extend(details["LogFile"].as_str().map(|file| format!("; its log is at {file}")));
        account
    }
}

impl Emr {
    pub fn new(aws: Aws) -> Self {
        static ACCOUNTS: LazyLock<Mutex<HashMap<String, Arc<Account>>>> = LazyLock::new(Mutex::default);
        let account = ACCOUNTS.lock().entry(aws.fingerprint.clone()).or_default().clone();
        Self { aws, account }
    }

    /// Waits for its turn, and makes one call.
    pub async fn call(&self, operation: &'static str, input: Value) -> Result<Value, Fault> {
        self.turn(operation).await;
        self.call_now(operation, input).await
    }

    /// One page of a list, with the marker of the next.
    pub async fn page<T: DeserializeOwned>(
        &self,
        (operation, field): (&'static str, &str),
        mut input: Value,
        marker: Option<&str>,
    ) -> Result<(Vec<T>, Option<String>), Fault> {
        if let Some(marker) = marker {
            input["Marker"] = marker.into();
        }
        let reply = self.call(operation, input).await?;
        Ok((read::<Option<_>>(&reply[field])?.unwrap_or_default(), read(&reply["Marker"])?))
    }

    /// Those who ask at about the same time share a call.
    pub async fn step(&self, cluster: &str, step: &str) -> Result<Step, Fault> {
        let (answer, answered) = oneshot::channel();
        self.account.questions.lock().push(Question { cluster: cluster.into(), step: step.into(), answer });
        tokio::spawn(self.clone().answer_some());
        if let Some(step) = answered.await.unwrap_or(Ok(None))? {
            return Ok(step);
        }
        let reply = self.call("DescribeStep", json!({"ClusterId": cluster, "StepId": step})).await?;
        read::<Option<_>>(&reply["Step"])?
            .ok_or_else(|| Fault::lasting(format!("the cluster {cluster} has no step {step}")))
    }

    async fn answer_some(self) {
        let _answering = self.account.answering.lock().await;
        self.account.questions.lock().retain(|question| !question.answer.is_closed());
        let Some(cluster) = self.account.questions.lock().first().map(|first| first.cluster.clone()) else { return };
        self.turn("ListSteps").await;
        let mut ids = IndexSet::new();
        let joins = |question: &mut Question| {
            let has_room = question.cluster == cluster && (ids.len() < BATCH || ids.contains(&question.step));
            ids.extend(has_room.then(|| question.step.clone()));
            has_room
        };
        let batch: Vec<Question> = self.account.questions.lock().extract_if(.., joins).collect();
        let reply = self.call_now("ListSteps", json!({"ClusterId": cluster, "StepIds": ids})).await;
        let steps = reply.and_then(|reply| read::<Vec<Step>>(&reply["Steps"]));
        for Question { step, answer, .. } in batch {
            let found = match &steps {
                Ok(steps) => Ok(steps.iter().find(|found| found.id == step).cloned()),
                // One wrong id must not fail the others.
                Err(fault) if fault.prospect == Prospect::Lasting => Ok(None),
                Err(fault) => Err(fault.clone()),
            };
            drop(answer.send(found));
        }
    }

    async fn turn(&self, operation: &'static str) {
        let now = Instant::now();
        let debt = {
            let mut all = self.account.refilled_at.lock();
            let refilled_at = all.entry(operation).or_insert(now);
            *refilled_at = now.max(*refilled_at) + SPACING;
            *refilled_at - now
        };
        tokio::time::sleep(debt.saturating_sub(SPACING * BURST)).await;
    }

    async fn call_now(&self, operation: &str, input: Value) -> Result<Value, Fault> {
        let unplaced = || Fault::lasting("EMR needs a region: set `region_name` on the connection or the task");
        let (service, region) = ("elasticmapreduce", self.aws.region.as_deref().ok_or_else(unplaced)?);
        let base = self.aws.endpoint("emr")?.unwrap_or_else(|| format!("https://{}", amazon_host(service, region)));
        let headers = HeaderMap::from_iter([
            header("content-type", "application/x-amz-json-1.1")?,
            header("x-amz-target", &format!("ElasticMapReduce.{operation}"))?,
        ]);
        let (url, body) = (base + "/", input.to_string().into());
        let request = Request { service, region, method: Method::POST, url, headers, body, timeout: TIMEOUT };
        let about = |fault: Fault| fault.about(format_args!("EMR's {operation}"));
        let reply = self.aws.send(request).await.map_err(about)?;
        let output: Option<Value> = serde_json::from_slice(&reply.body).ok();
        if reply.status.is_success() {
            return output.ok_or_else(|| about(Fault::new(Prospect::Uncertain, "the reply is not JSON")));
        }
        let error = output.unwrap_or_default();
        let message = error["message"].as_str().or(error["Message"].as_str()).unwrap_or_default();
        Err(about(match error["__type"].as_str().and_then(|kind| kind.rsplit('#').next()) {
            // A cluster holds 256 active steps, and has room again as they end.
            Some(_) if message.contains("number of active steps") => Fault::new(Prospect::Throttled, message),
            Some(code) => refusal(&reply, code, message),
            None => reply.refusal(),
        }))
    }
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(|error| Fault::lasting(format!("the reply of EMR cannot be read: {error}")))
}
