//! What a step changed, in just enough detail for a replica to read it again and to wake those who wait.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    ids::{ChoreId, InstanceKey, Name, RunKey},
    is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Touched {
    /// Runs that were made, deleted, woken or reshaped: read them again with all their task instances.
    #[serde(skip_serializing_if = "is_default")]
    pub whole_runs: BTreeSet<RunKey>,
    /// Runs whose own row changed.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: BTreeSet<RunKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub instances: BTreeSet<InstanceKey>,
    /// DAGs that were deployed, paused, unpaused or deleted, or whose history or queued dataset events changed.
    #[serde(skip_serializing_if = "is_default")]
    pub dags: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub chores: BTreeSet<ChoreId>,
    /// Whether pools, backfills or workers changed. They are few, and are read again together.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub topics: BTreeSet<Topic>,
}

/// Something to wait for, on any replica.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// The run changed its state, or was deleted.
    Run(RunKey),
    /// A task of the run changed its state or wrote to its log.
    Tasks(RunKey),
    /// One of the DAG's runs or tasks changed its state, or anything in [`Touched::dags`] happened to it.
    Progress(Name),
    /// Anything in [`Touched::dags`] happened to it.
    Dag(Name),
    /// The chore has an outcome.
    Chore(ChoreId),
    /// Any step at all, and so perhaps new events.
    Events,
    /// Users, roles or tokens changed.
    Access,
    /// A Variable or a connection changed.
    Secrets,
    /// Something that deployment watches changed, such as a request to parse a file again.
    Deploys,
    Webhooks,
}

impl Touched {
    pub fn merge(&mut self, other: Self) {
        self.whole_runs.extend(other.whole_runs);
        self.runs.extend(other.runs);
        self.instances.extend(other.instances);
        self.dags.extend(other.dags);
        self.chores.extend(other.chores);
        self.capacity |= other.capacity;
        self.topics.extend(other.topics);
    }

    /// The topics that were named, and those that follow from what changed.
    pub fn all_topics(&self) -> impl Iterator<Item = Topic> {
        let runs = self.whole_runs.iter().chain(&self.runs).flat_map(|&run| [Topic::Run(run), Topic::Tasks(run)]);
        let dags = self.dags.iter().flat_map(|dag_id| [Topic::Dag(dag_id.clone()), Topic::Progress(dag_id.clone())]);
        runs.chain(dags).chain(self.topics.iter().cloned()).chain([Topic::Events])
    }
}
