//! Bounds on what users hand in. A refusal names the bound, and the setting that raises it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Object;

const MIB: usize = 1 << 20;
const BYTES_PER_VALUE: usize = 8;
/// serde_json reads 127 levels, and the messages to a worker wrap a value in some of their own.
const MAX_NESTING: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Input limits")]
pub struct InputLimits {
    /// The largest request body or DAG document, in bytes.
    #[arg(long, env = "DAGWIND_MAX_BODY_BYTES", default_value_t = Self::DEFAULT.max_body_bytes)]
    pub max_body_bytes: usize,
    /// The largest bundle, packed or unpacked, in bytes.
    #[arg(long, env = "DAGWIND_MAX_BUNDLE_BYTES", default_value_t = Self::DEFAULT.max_bundle_bytes)]
    pub max_bundle_bytes: usize,
    /// The most files in a bundle.
    #[arg(long, env = "DAGWIND_MAX_BUNDLE_FILES", default_value_t = Self::DEFAULT.max_bundle_files)]
    pub max_bundle_files: usize,
    /// The largest conf of a run, in bytes of JSON.
    #[arg(long, env = "DAGWIND_MAX_CONF_BYTES", default_value_t = Self::DEFAULT.max_conf_bytes)]
    pub max_conf_bytes: usize,
    /// The largest XCom, in bytes of JSON.
    #[arg(long, env = "DAGWIND_MAX_XCOM_BYTES", default_value_t = Self::DEFAULT.max_xcom_bytes)]
    pub max_xcom_bytes: usize,
    /// How much of one attempt's output is kept, in bytes; past it, only the end is.
    #[arg(long, env = "DAGWIND_MAX_LOG_BYTES", default_value_t = Self::DEFAULT.max_log_bytes)]
    pub max_log_bytes: usize,
    /// The most tasks in a DAG, before mapping.
    #[arg(long, env = "DAGWIND_MAX_TASKS", default_value_t = Self::DEFAULT.max_tasks)]
    pub max_tasks: usize,
    /// The most instances that one task is expanded into.
    #[arg(long, env = "DAGWIND_MAX_MAP_LENGTH", default_value_t = Self::DEFAULT.max_map_length)]
    pub max_map_length: usize,
    /// The most steps that rendering one template may take.
    #[arg(long, env = "DAGWIND_MAX_TEMPLATE_STEPS", default_value_t = Self::DEFAULT.max_template_steps)]
    pub max_template_steps: u64,
}

impl InputLimits {
    pub const DEFAULT: Self = Self {
        max_body_bytes: 16 * MIB,
        max_bundle_bytes: 256 * MIB,
        max_bundle_files: 50_000,
        max_conf_bytes: 4 * MIB,
        max_xcom_bytes: 32 * MIB,
        max_log_bytes: 128 * MIB,
        max_tasks: 50_000,
        max_map_length: 250_000,
        max_template_steps: 5_000_000,
    };

    /// The most values in a body or document. A small one takes far more memory than it takes text.
    pub fn max_values(&self) -> usize {
        self.max_body_bytes / BYTES_PER_VALUE
    }

    pub fn max_xcom_values(&self) -> usize {
        self.max_xcom_bytes / BYTES_PER_VALUE
    }
}

impl Default for InputLimits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Refuses an `amount` past `limit`. `what` reads like "conf, in bytes,"; `setting` is the variable that raises it.
pub fn within(what: &str, amount: usize, limit: usize, setting: &str) -> Result<(), String> {
    if amount <= limit { Ok(()) } else { Err(format!("{what} is {amount}, past the limit of {limit} ({setting})")) }
}

/// The object itself is the first level.
pub fn check_nesting(what: &str, object: &Object) -> Result<(), String> {
    if object.values().all(|value| fits(value, MAX_NESTING - 1)) { Ok(()) } else { Err(too_deep(what)) }
}

/// [`check_nesting`] for any value.
pub fn check_depth(what: &str, value: &Value) -> Result<(), String> {
    if fits(value, MAX_NESTING) { Ok(()) } else { Err(too_deep(what)) }
}

pub(super) fn too_deep(what: &str) -> String {
    format!("{what} is nested past the fixed limit of {MAX_NESTING} levels")
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
        _ => true,
    }
}
