//! Backfills: a DAG's runs for a range of past dates.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};
use utoipa::ToSchema;

use super::{Object, ids::Name, state::RunState, time::Timestamp};

#[derive(Clone, Debug)]
pub struct BackfillSpec {
    pub dag_id: Name,
    /// Bounds on the logical dates, both included.
    pub from: Timestamp,
    pub to: Timestamp,
    pub reprocess: Reprocess,
    pub conf: Arc<Object>,
    /// The DAG's own limit applies when this is absent.
    pub max_active_runs: Option<i32>,
}

/// Which of the runs that exist already are done again: none, those that failed, or all that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reprocess {
    #[default]
    None,
    Failed,
    Completed,
}

impl Reprocess {
    pub fn includes(self, state: RunState) -> bool {
        match self {
            Self::None => false,
            Self::Failed => state == RunState::Failed,
            Self::Completed => state.is_finished(),
        }
    }
}
