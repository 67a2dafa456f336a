//! EmrAddStepsOperator and EmrStepSensor.
//!
//! EMR cannot be told that a request is a repeat. So each step's name ends in a mark, by which it can be found again.

use std::{fmt, time::Duration};

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::open;
use crate::{
    connectors::{
        Fault, Prospect, Repeat,
        aws::{Emr, Step},
        filled,
    },
    model::{
        job::Failure,
        operators::{AwsAccount, EmrAddSteps, EmrStepSensor},
        time::Timestamp,
    },
    operators::{
        Action, Done, Ending, Halt, Task, literal,
        remote::{Handle, Submission},
        sensor::{Poke, Sensor},
    },
};

const LONGEST_NAME: usize = 256;

/// How long a request that broke off is given to take effect, before it is taken to have had none.
const SETTLING: Duration = Duration::from_secs(10);

/// AWS refuses a request whose clock is off by more than a quarter of this.
const CLOCK_MARGIN: TimeDelta = TimeDelta::hours(1);

const TAKING_STEPS: [&str; 4] = ["STARTING", "BOOTSTRAPPING", "RUNNING", "WAITING"];
const COMPLETED: &str = "COMPLETED";

/// The steps of one request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Steps {
    account: AwsAccount,
    cluster: String,
    mark: String,
    count: usize,
    since: Timestamp,
    /// Empty until they are known.
    ids: Vec<String>,
}

impl fmt::Display for Steps {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the steps {} of the EMR cluster {}", self.ids.join(", "), self.cluster)
    }
}

impl Steps {
    fn mark_of(&self, index: usize) -> String {
        format!(" [dagwind {}/{}]", self.mark, index + 1)
    }

    /// The same steps with their ids, if EMR has them.
    async fn identified(&self, emr: &Emr) -> Result<Option<Self>, Fault> {
        if !self.ids.is_empty() {
            return Ok(Some(self.clone()));
        }
        let mut ids = self.search(emr).await?;
        if ids.is_empty() {
            tokio::time::sleep(SETTLING).await;
            ids = self.search(emr).await?;
        }
        match ids.len() {
            0 => Ok(None),
            found if found == self.count => Ok(Some(Self { ids, ..self.clone() })),
            _ => Err(Fault::new(Prospect::Unavailable, "EMR lists only some of the steps so far")),
        }
    }

    /// EMR lists the newest steps first.
    async fn search(&self, emr: &Emr) -> Result<Vec<String>, Fault> {
        let (mut seen, mut marker) = (Vec::<Step>::new(), None);
        let horizon = (self.since - CLOCK_MARGIN).timestamp() as f64;
        loop {
            let (page, next) =
                emr.page(("ListSteps", "Steps"), json!({"ClusterId": self.cluster}), marker.as_deref()).await?;
            seen.extend(page);
            let id_of =
                |index| seen.iter().find(|step| step.name.ends_with(&self.mark_of(index))).map(|step| step.id.clone());
            let ids: Vec<String> = (0..self.count).filter_map(id_of).collect();
            let is_past = seen.last().and_then(Step::created_at).is_some_and(|created_at| created_at < horizon);
            if ids.len() == self.count || is_past || next.is_none() {
                return Ok(ids);
            }
            marker = next;
        }
    }

    async fn look(&self, emr: &Emr) -> Result<Vec<Step>, Fault> {
        try_join_all(self.ids.iter().map(|id| emr.step(&self.cluster, id))).await
    }

    async fn cancel(&self, emr: &Emr) -> Result<(), Fault> {
        let Some(steps) = self.identified(emr).await? else { return Ok(()) };
        let active: Vec<Step> = steps.look(emr).await?.into_iter().filter(Step::is_active).collect();
        let unasked: Vec<&str> =
            active.iter().filter(|step| step.state() != "CANCEL_PENDING").map(|step| &*step.id).collect();
        let mut causes: Vec<String> = active.iter().map(Step::account).collect();
        if !unasked.is_empty() {
            let reply = emr.call("CancelSteps", json!({"ClusterId": self.cluster, "StepIds": unasked})).await?;
            let verdicts = reply["CancelStepsInfoList"].as_array().into_iter().flatten();
            causes.extend(verdicts.filter_map(|verdict| verdict["Reason"].as_str()).map(String::from));
        }
        if active.is_empty() { Ok(()) } else { Err(Fault::new(Prospect::Unavailable, causes.join("; "))) }
    }
}

impl Handle for Steps {
    const KIND: &'static str = "emr_steps";

    async fn abort(self, task: &Task) -> Result<(), Failure> {
        match self.cancel(&Emr::new(open(task, &self.account).await?)).await {
            // EMR forgets a cluster two months after its end.
            Err(fault) if fault.reason.contains(&format!("'{}' is not valid", self.cluster)) => Ok(()),
            cancelled => Ok(cancelled?),
        }
    }
}

struct Addition<'a> {
    emr: &'a Emr,
    configs: &'a [Value],
    role: Option<&'a str>,
}

impl Submission for Addition<'_> {
    type Handle = Steps;

    async fn find(&self, steps: &Steps) -> Result<Option<Steps>, Fault> {
        steps.identified(self.emr).await
    }

    async fn submit(&self, steps: &Steps) -> Result<Steps, Fault> {
        let marked = |(index, config): (usize, &Value)| {
            let (mut config, mark) = (config.clone(), steps.mark_of(index));
            let name = config["Name"].as_str().unwrap_or_default().chars().take(LONGEST_NAME - mark.len());
            config["Name"] = (String::from_iter(name) + &mark).into();
            config
        };
        let configs: Value = self.configs.iter().enumerate().map(marked).collect();
        let mut input = json!({"JobFlowId": steps.cluster, "Steps": configs});
        if let Some(role) = self.role {
            input["ExecutionRoleArn"] = role.into();
        }
        let reply = self.emr.call("AddJobFlowSteps", input).await?;
        let ids = Vec::deserialize(&reply["StepIds"])
            .map_err(|_| Fault::new(Prospect::Uncertain, "EMR's reply names no steps"))?;
        Ok(Steps { ids, ..steps.clone() })
    }
}

impl Action for EmrAddSteps {
    async fn execute(self, task: &Task) -> Ending {
        let configs = literal::structure("steps", &self.steps)?;
        let configs = configs.as_array().filter(|configs| !configs.is_empty() && configs.iter().all(Value::is_object));
        let configs =
            configs.ok_or_else(|| Failure::new("`steps` must be a list of one or more steps, each a mapping"))?;
        let emr = Emr::new(open(task, &self.account()).await?);
        let cluster = match task.recall::<Steps>() {
            Some(earlier) => earlier.cluster,
            None => self.cluster(task, &emr).await?,
        };
        let mark = hex::encode(rand::random::<[u8; 6]>());
        let fresh =
            Steps { account: self.account(), cluster, mark, count: configs.len(), since: Utc::now(), ids: Vec::new() };
        let steps =
            task.submit_once(&Addition { emr: &emr, configs, role: filled(&self.execution_role_arn) }, fresh).await?;
        if task.spec().do_xcom_push {
            task.host.push_xcom("job_flow_id", steps.cluster.clone().into())?;
        }
        // After a failure the other steps are cancelled, since a retry adds them all again.
        if self.wait_for_completion || self.deferrable {
            task.watch(&steps, self.deferrable, || self.follow(&emr, &steps)).await?;
        }
        task.forget();
        Ok(Done::returning(steps.ids))
    }
}

impl EmrAddSteps {
    async fn cluster(&self, task: &Task, emr: &Emr) -> Result<String, Failure> {
        let Some(name) = &self.job_flow_name else { return Ok(self.job_flow_id.clone().unwrap_or_default()) };
        let states = self.cluster_states.as_ref().filter(|states| !states.is_empty());
        let states = states.map_or(json!(TAKING_STEPS), |states| json!(states));
        let (mut ids, mut marker) = (Vec::new(), None);
        loop {
            let page =
                || emr.page::<Value>(("ListClusters", "Clusters"), json!({"ClusterStates": states}), marker.as_deref());
            let (clusters, next) = task.persist(Repeat::Harmless, page).await?;
            let named = clusters.iter().filter(|cluster| cluster["Name"] == **name);
            ids.extend(named.filter_map(|cluster| cluster["Id"].as_str()).map(String::from));
            marker = next;
            match (&marker, &ids[..]) {
                (Some(_), _) => {}
                (None, [only]) => return Ok(only.clone()),
                (None, []) => {
                    return Err(Failure::new(format!("no cluster named `{name}` is in one of the states {states}")));
                }
                (None, _) => {
                    return Err(Failure::new(format!("several clusters are named `{name}`: {}", ids.join(", "))));
                }
            }
        }
    }

    async fn follow(&self, emr: &Emr, steps: &Steps) -> Result<(), Fault> {
        let looks = u32::try_from(steps.count).unwrap_or(u32::MAX).saturating_mul(self.waiter_max_attempts);
        let patience = self.waiter_delay.duration().saturating_mul(looks);
        loop {
            let found = steps.look(emr).await?;
            if let Some(failed) = found.iter().find(|step| !step.is_active() && step.state() != COMPLETED) {
                return Err(Fault::lasting(failed.account()));
            }
            let Some(active) = found.iter().find(|step| step.is_active()) else { return Ok(()) };
            if (Utc::now() - steps.since).to_std().is_ok_and(|waited| waited > patience) {
                return Err(Fault::lasting(active.account()).about("`waiter_max_attempts` is used up"));
            }
            tokio::time::sleep(self.waiter_delay.duration()).await;
        }
    }
}

#[async_trait]
impl Sensor for EmrStepSensor {
    async fn poke(&mut self, task: &Task) -> Result<Poke, Halt> {
        let emr = Emr::new(open(task, &self.account()).await?);
        let step = task.persist(Repeat::Harmless, || emr.step(&self.job_flow_id, &self.step_id)).await?;
        let is_among = |given: &Option<Vec<String>>, usual: &[&str]| match given.as_deref() {
            None | Some([]) => usual.contains(&step.state()),
            Some(states) => states.iter().any(|state| state == step.state()),
        };
        if is_among(&self.target_states, &[COMPLETED]) {
            Ok(Poke::Done(None))
        } else if is_among(&self.failed_states, &["CANCELLED", "FAILED", "INTERRUPTED"]) {
            Err(Failure::new(step.account()).into())
        } else {
            Ok(Poke::NotYet)
        }
    }

    fn subject(&self, _: &Task) -> String {
        format!("the step {} of the EMR cluster {}", self.step_id, self.job_flow_id)
    }
}
