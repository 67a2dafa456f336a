//! `dagwind dags backfill`.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{
    Options,
    api::{Api, items, text},
    output::{Consent, counted, note, note_painted, one_line, paint},
    progress::{UNFINISHED, live_area, pause},
    runs::Conf,
};

#[derive(Args)]
pub struct Backfill {
    dag_id: String,
    /// The first logical date. By default the last.
    #[arg(short, long, required_unless_present = "end_date")]
    start_date: Option<String>,
    /// The last logical date. By default the first.
    #[arg(short, long)]
    end_date: Option<String>,
    #[command(flatten)]
    conf: Conf,
    /// Run the dates again whose runs have ended.
    #[arg(long, conflicts_with = "rerun_failed_tasks")]
    reset_dagruns: bool,
    /// Run the dates again whose runs have failed.
    #[arg(long)]
    rerun_failed_tasks: bool,
    /// A failed run never stops the others.
    #[arg(long, hide = true)]
    continue_on_failures: bool,
    /// How many of its runs go at once. By default the DAG's own limit.
    #[arg(long)]
    max_active_runs: Option<u32>,
    /// List what would be done about each date.
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Return once the runs are queued, instead of exiting with their result.
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Backfill {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let (from, to) = (options.date(&self.start_date)?, options.date(&self.end_date)?);
        let again = if self.reset_dagruns {
            "completed"
        } else if self.rerun_failed_tasks {
            "failed"
        } else {
            "none"
        };
        let wish = json!({
            "dag_id": self.dag_id, "from_date": from.as_ref().or(to.as_ref()), "to_date": to.as_ref().or(from.as_ref()),
            "reprocess_behavior": again, "dag_run_conf": self.conf.read()?, "max_active_runs": self.max_active_runs,
        });
        let api = &options.api()?;
        let plan = api.post("/backfills/dry_run", &wish)?;
        let dates = items(&plan["runs"]);
        if self.dry_run {
            options.output.list(dates, &["logical_date", "data_interval_start", "data_interval_end", "action"])?;
            return Ok(ExitCode::SUCCESS);
        }
        let count = |action| dates.iter().filter(|date| date["action"] == action).count();
        if count("redo") > 0 {
            self.consent.ask(&format!("Clear {} and run the tasks again?", counted(count("redo"), "run")))?;
        }
        if count("keep") > 0 {
            let kept = counted(count("keep"), "run");
            note(&format!("Leaving {kept} alone; --rerun-failed-tasks and --reset-dagruns do ended runs again."));
        }
        let backfill = api.post("/backfills", &wish)?;
        note(&format!("Backfill {} has {}.", backfill["id"], counted(count("create") + count("redo"), "run")));
        let (backfill, code) = if self.no_wait { (backfill, ExitCode::SUCCESS) } else { follow(api, &backfill)? };
        if options.output.is_data() {
            options.output.record(&backfill)?;
        }
        Ok(code)
    }
}

fn follow(api: &Api, backfill: &Value) -> Result<(Value, ExitCode)> {
    let (path, dag_id) = (path!("/backfills/{}", backfill["id"]), text(&backfill["dag_id"]));
    let (began, area, mut told) = (Instant::now(), live_area(), String::new());
    loop {
        let backfill = api.get_patiently(&path)?;
        let counts = backfill["runs"].as_object().into_iter().flatten().filter(|(_, count)| **count != 0);
        let tally = Vec::from_iter(counts.map(|(state, count)| format!("{count} {}", paint(&one_line(state), state))))
            .join(", ");
        let is_done = !backfill["completed_at"].is_null();
        let is_paused = !is_done
            && (backfill["is_paused"] == true || api.get_patiently(&path!("/dags/{}", dag_id))?["is_paused"] == true);
        match &area {
            Some(area) if !is_done && !is_paused => area.set_message(tally.clone()),
            Some(area) => area.finish_with_message(format!("{tally}\n")),
            None if tally != told => note_painted(&tally),
            None => {}
        }
        if is_paused {
            note(&format!("The backfill or its DAG is paused. The runs go on after `dagwind dags unpause {dag_id}`."));
            return Ok((backfill, UNFINISHED.into()));
        }
        if is_done {
            let has_failed = backfill["runs"]["failed"].as_u64().unwrap_or(0) > 0;
            if has_failed {
                note(&format!("See `dagwind dags list-runs -d {dag_id} --state failed`."));
            }
            let is_whole = !has_failed && backfill["cancelled_at"].is_null();
            return Ok((backfill, if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE }));
        }
        told = tally;
        std::thread::sleep(pause(began.elapsed(), Duration::ZERO));
    }
}
