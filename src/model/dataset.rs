//! Datasets (assets): what tasks update and DAGs wait for.

use serde::{Deserialize, Serialize};

use super::{
    Object,
    ids::{DatasetEventId, Name},
    is_default,
    time::{Interval, Timestamp},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    pub uri: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra: Object,
}

/// Which updates start a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    #[serde(untagged)]
    Updated(Dataset),
}

impl Condition {
    pub fn holds(&self, is_updated: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(is_updated)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(is_updated)),
            Self::Updated(dataset) => is_updated(&dataset.uri),
        }
    }

    pub fn datasets(&self) -> Vec<&Dataset> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::datasets).collect(),
            Self::Updated(dataset) => vec![dataset],
        }
    }
}

/// One update of a dataset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetEvent {
    pub id: DatasetEventId,
    pub uri: Name,
    pub at: Timestamp,
    pub extra: Object,
    /// Absent when it was posted through the API.
    pub source: Option<EventSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventSource {
    pub dag_id: Name,
    pub run_id: Name,
    pub task_id: Name,
    pub map_index: i32,
    pub interval: Interval,
}
