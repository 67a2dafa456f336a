//! Our settings that match an `airflow.cfg`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use chrono_tz::Tz;
use configparser::ini::Ini;
use serde_json::{Value, json};

use crate::{
    cli::client::{
        files::read_text,
        output::{self, Format, note},
    },
    document::with_line_feeds,
    model::Object,
};

#[derive(Clone, Copy)]
enum Kind {
    Zone,
    Count,
    Seconds,
    Flag,
    /// A flag whose match says the opposite.
    Negated,
}

/// Airflow's section, its key with any former names, and our variable. DAG files read the `AIRFLOW__` ones on workers.
const MATCHES: [(&str, &[&str], &str, Kind); 9] = [
    ("core", &["default_timezone"], "DAGWIND_TIMEZONE", Kind::Zone),
    ("core", &["parallelism"], "DAGWIND_PARALLELISM", Kind::Count),
    ("core", &["max_active_runs_per_dag"], "DAGWIND_MAX_ACTIVE_RUNS_PER_DAG", Kind::Count),
    ("core", &["max_active_tasks_per_dag", "dag_concurrency"], "DAGWIND_MAX_ACTIVE_TASKS_PER_DAG", Kind::Count),
    ("core", &["max_map_length"], "DAGWIND_MAX_MAP_LENGTH", Kind::Count),
    ("scheduler", &["use_job_schedule"], "DAGWIND_NO_SCHEDULES", Kind::Negated),
    ("scheduler", &["catchup_by_default"], "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT", Kind::Flag),
    ("core", &["dags_are_paused_at_creation"], "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION", Kind::Flag),
    ("core", &["dagbag_import_timeout"], "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", Kind::Seconds),
];

/// Defaults for tasks that have no setting here: the section, the key, Airflow's own value, and the argument.
const UNMATCHED: [(&str, &str, &str, &str); 6] = [
    ("core", "default_task_retries", "0", "retries"),
    ("core", "default_task_retry_delay", "300", "retry_delay"),
    ("core", "default_task_execution_timeout", "", "execution_timeout"),
    ("core", "default_task_weight_rule", "downstream", "weight_rule"),
    ("operators", "default_queue", "default", "queue"),
    ("sensors", "default_timeout", "604800", "timeout"),
];

/// Variables and their values, which need no quotes in a shell.
pub fn translate(file: &Path) -> Result<Vec<(&'static str, String)>> {
    let (mut config, name) = (Ini::new(), file.display());
    config.read(with_line_feeds(&read_text(file)?)).map_err(|error| anyhow!("{name}: {error}"))?;
    let has_section = |section: &String| ["core", "scheduler"].contains(&section.as_str());
    ensure!(config.sections().iter().any(has_section), "{name} has no [core] section, so it is no airflow.cfg");
    let mut settings = Vec::new();
    for (section, keys, variable, kind) in MATCHES {
        let Some((key, given)) = keys.iter().find_map(|key| Some((key, config.get(section, key)?))) else { continue };
        let value =
            kind.read(&given).with_context(|| format!("{name}: [{section}] {key} is `{given}`, {}", kind.wanted()))?;
        settings.push((variable, value));
    }
    for (section, key, usual, argument) in UNMATCHED {
        if let Some(given) = config.get(section, key).filter(|given| given != usual) {
            note(&format!(
                "warning: [{section}] {key} = {given} has no match; put `{argument}` in the DAGs' default_args"
            ));
        }
    }
    Ok(settings)
}

impl Kind {
    fn read(self, given: &str) -> Option<String> {
        let flag = || match &*given.to_lowercase() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        match self {
            Self::Zone if given.eq_ignore_ascii_case("utc") => Some("UTC".into()),
            Self::Zone => given.parse::<Tz>().ok().map(|zone| zone.name().into()),
            Self::Count => given.parse::<u32>().ok().map(|count| count.to_string()),
            Self::Seconds => given.parse::<f64>().ok().map(|seconds| seconds.to_string()),
            Self::Flag => flag().map(|is_on| is_on.to_string()),
            Self::Negated => flag().map(|is_on| (!is_on).to_string()),
        }
    }

    fn wanted(self) -> &'static str {
        match self {
            Self::Zone => "which names no zone; write the name of Airflow's own, such as Asia/Seoul",
            Self::Count => "which is not a whole number",
            Self::Seconds => "which is not a number",
            Self::Flag | Self::Negated => "which is neither True nor False",
        }
    }
}

/// Prints what an import did, and then the settings as lines of an environment file.
pub fn print(steps: &[Value], settings: &[(&str, String)], out: Format) -> Result<()> {
    if out.is_data() {
        let settings: Object = settings.iter().map(|(name, value)| ((*name).into(), value.as_str().into())).collect();
        return out.record(&json!({"steps": steps, "settings": settings}));
    }
    if !steps.is_empty() {
        out.list(steps, &["kind", "name", "outcome"])?;
    }
    if !settings.is_empty() {
        output::print("# For the environment of servers and workers")?;
    }
    settings.iter().try_for_each(|(name, value)| output::print(&format!("{name}={value}")))
}
