//! What a pod's status means for the job in its main container.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{Log, Objects, Sight};
use crate::{connectors::Fault, model::time::Span};

/// The reasons for a container to wait that only its author can remove.
const HOPELESS: [&str; 7] = [
    "ErrImagePull",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ImageInspectError",
    "CreateContainerError",
    "CreateContainerConfigError",
];

/// A pod, seen through the container that does its work.
#[derive(Clone, Copy)]
pub struct Pod<'a> {
    sight: &'a Sight,
    main: &'a str,
}

/// How long a pod may take to start.
#[derive(Clone, Copy)]
pub struct Patience {
    pub to_start: Span,
    /// For the wait for a node, if that is counted apart.
    pub to_schedule: Option<Span>,
}

impl<'a> Pod<'a> {
    pub fn new(sight: &'a Sight, main: &'a str) -> Self {
        Self { sight, main }
    }

    pub fn main(self) -> &'a str {
        self.main
    }

    fn status(self) -> &'a Value {
        &self.sight.object["status"]
    }

    fn containers(self) -> impl Iterator<Item = &'a Value> {
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(move |key| items(&self.status()[key]))
    }

    fn state_of(self, container: &str) -> &'a Value {
        self.containers().find(|status| status["name"] == container).map_or(&Value::Null, |status| &status["state"])
    }

    fn condition(self, kind: &str, status: &str) -> Option<String> {
        let mut conditions = items(&self.status()["conditions"]);
        conditions.find(|condition| condition["type"] == kind && condition["status"] == status).and_then(explanation)
    }

    pub fn exit_code_of(self, container: &str) -> Option<i64> {
        self.state_of(container)["terminated"]["exitCode"].as_i64()
    }

    pub fn exit_code(self) -> Option<i64> {
        self.exit_code_of(self.main)
    }

    pub fn has_succeeded(self) -> bool {
        self.status()["phase"] == "Succeeded"
    }

    pub fn has_failed(self) -> bool {
        self.status()["phase"] == "Failed" || self.exit_code().is_some_and(|code| code != 0)
    }

    /// Whether the whole pod has ended, or is gone.
    pub fn is_over(self) -> bool {
        self.sight.is_gone || self.has_succeeded() || self.status()["phase"] == "Failed"
    }

    /// Whether nothing runs any longer but the proxy of a service mesh, which never ends by itself.
    pub fn has_done_its_work(self) -> bool {
        let is_done =
            |status: &Value| status["name"] == "istio-proxy" || status["state"]["terminated"]["exitCode"] == 0;
        self.exit_code() == Some(0) && items(&self.status()["containerStatuses"]).all(is_done)
    }

    /// Init containers and the sidecars among them do not count, since Kubernetes ends those.
    pub fn has_running_container(self) -> bool {
        items(&self.status()["containerStatuses"]).any(|status| status["state"]["running"].is_object())
    }

    /// Whether its node has said that the main container does not and will not run. The control plane also fails or
    /// drops a pod whose node is merely out of reach.
    pub fn is_surely_dead(self) -> bool {
        let never_placed = self.sight.object.is_object() && !self.is_placed() && self.sight.is_gone;
        let is_final = self.has_succeeded() || self.status()["phase"] == "Failed";
        let was_given_up = self.disruption().is_some_and(|why| why.contains("PodGC"));
        let is_running = self.state_of(self.main)["running"].is_object();
        self.exit_code().is_some() || never_placed || (is_final && !is_running && !was_given_up)
    }

    fn is_placed(self) -> bool {
        self.sight.object["spec"]["nodeName"].is_string()
    }

    /// Its init containers count, since they may have much to do.
    fn has_started(self) -> bool {
        let is_at_work = |container: &Value| {
            let name = container["name"].as_str().unwrap_or_default();
            container["restartPolicy"].is_null() && self.state_of(name)["running"].is_object()
        };
        self.status()["phase"] == "Running"
            || self.is_over()
            || self.exit_code().is_some()
            || items(&self.sight.object["spec"]["initContainers"]).any(is_at_work)
    }

    /// Why a container will never start.
    pub fn dead_end(self) -> Option<String> {
        let mut waits = self.containers().map(|status| &status["state"]["waiting"]);
        let hopeless = waits.find(|wait| HOPELESS.iter().any(|reason| wait["reason"] == *reason))?;
        // A node that has only met its own limit on pulls backs off and then succeeds.
        explanation(hopeless).filter(|why| !why.contains("pull QPS exceeded"))
    }

    /// What it waits for, before it starts.
    pub fn obstacle(self) -> Option<String> {
        let waiting = || self.containers().find_map(|status| explanation(&status["state"]["waiting"]));
        self.condition("PodScheduled", "False").or_else(waiting)
    }

    /// What ended it from outside: an eviction, a preemption, a lost node, a deletion.
    pub fn disruption(self) -> Option<String> {
        let evicted = explanation(self.status()).filter(|_| self.status()["reason"] == "Evicted");
        let is_deleted = self.sight.is_gone || self.sight.object["metadata"]["deletionTimestamp"].is_string();
        evicted.or_else(|| self.condition("DisruptionTarget", "True")).or(is_deleted.then(|| "it was deleted".into()))
    }

    /// Why it did not succeed, in the cluster's words.
    pub fn cause_of_failure(self) -> String {
        let exits = self.containers().filter_map(|status| {
            let (name, end) = (status["name"].as_str()?, &status["state"]["terminated"]);
            let code = end["exitCode"].as_i64().filter(|code| *code != 0)?;
            let why = explanation(end).map(|why| format!(" ({why})")).unwrap_or_default();
            Some(format!("the container `{name}` exited with code {code}{why}"))
        });
        let of_pod = self.disruption().or_else(|| explanation(self.status())).or_else(|| self.dead_end());
        let causes: Vec<String> = of_pod.into_iter().chain(exits).collect();
        if causes.is_empty() { "Kubernetes gives no reason".into() } else { causes.join("; ") }
    }
}

/// Waits for a pod to start, and logs what it waits for. Gives the reason if it will not.
pub async fn await_start(
    pods: &Objects,
    name: &str,
    main: &str,
    patience: Patience,
    log: Log<'_>,
) -> Result<Option<String>, Fault> {
    let obstacle = Mutex::new(None);
    let stage = async |limit: Span, is_reached: fn(Pod<'_>) -> bool| {
        let look = |sight: &Sight| {
            let pod = Pod::new(sight, main);
            let (now, mut before) = (pod.obstacle(), obstacle.lock());
            if let Some(why) = now.as_ref().filter(|_| now != *before) {
                log(&format!("The pod {name} waits: {why}"));
            }
            *before = now;
            pod.dead_end().map(Some).or(is_reached(pod).then_some(None))
        };
        timeout_at(Instant::now() + limit.duration(), pods.until(name, log, look)).await.unwrap_or_else(|_| {
            let why = obstacle.lock().take().map(|why| format!(": {why}")).unwrap_or_default();
            Ok(Some(format!("it has not started after {limit}{why}")))
        })
    };
    if let Some(limit) = patience.to_schedule
        && let Some(reason) = stage(limit, |pod| pod.is_placed() || pod.has_started()).await?
    {
        return Ok(Some(reason));
    }
    stage(patience.to_start, |pod| pod.has_started()).await
}

/// The time that a deleted pod's containers get to end.
pub fn grace_of(pod: &Value) -> Duration {
    Duration::from_secs(pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30))
}

/// The `reason` and `message` that statuses, conditions and events all have.
pub(super) fn explanation(holder: &Value) -> Option<String> {
    let parts = ["reason", "message"].into_iter().filter_map(|key| holder[key].as_str()).map(str::trim);
    Some(parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")).filter(|text| !text.is_empty())
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
