//! The states of runs and task instances, under Airflow's names.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// Declares an enum that is stored, sent and printed under its snake-case name.
macro_rules! named {
    ($($(#[$attribute:meta])* pub enum $name:ident { $($body:tt)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(Display, EnumString, IntoStaticStr, VariantArray, schemars::JsonSchema, utoipa::ToSchema)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $(#[$attribute])*
        pub enum $name { $($body)* }

        impl $name {
            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    )*};
}

named! {
    #[derive(Default)]
    pub enum TaskState {
        /// Its upstream tasks, or its run, do not let it start yet.
        #[default]
        None,
        /// Ready, and waiting for a limit or a worker.
        Scheduled,
        Running,
        Success,
        Failed,
        Skipped,
        UpstreamFailed,
        UpForRetry,
        UpForReschedule,
        Deferred,
        /// Cleared while it ran; it starts again once that attempt has been stopped.
        Restarting,
        /// No longer part of the DAG, or past the end of an expansion that shrank.
        Removed,
    }

    pub enum RunState {
        Queued,
        Running,
        Success,
        Failed,
    }

    pub enum RunType {
        Manual,
        Scheduled,
        Backfill,
        DatasetTriggered,
    }

    /// What a live attempt counts against.
    pub enum Hold {
        /// A worker slot and every limit: its code is running.
        Slot,
        /// Every limit but no worker slot: it watches a job that runs elsewhere.
        Limits,
        /// Only the pools and per-task limits that its author named: a sensor that waits in `poke` mode.
        NamedLimits,
        /// Nothing: a sensor that waits in `reschedule` mode, or deferred.
        Nothing,
    }

    /// What a callback or an alert reacts to.
    pub enum Occasion {
        Success,
        Failure,
        Retry,
        Skipped,
        SlaMiss,
    }
}

impl TaskState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Success | Self::Failed | Self::Skipped | Self::UpstreamFailed | Self::Removed)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::UpstreamFailed)
    }

    /// Whether a try has begun and not ended, though its code may be at rest.
    pub fn is_underway(self) -> bool {
        matches!(self, Self::Running | Self::UpForReschedule | Self::Deferred)
    }
}

impl RunState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Success | Self::Failed)
    }
}
