//! Follows a run: as a live drawing on a terminal, and as a line for each change elsewhere.

use std::{
    collections::{HashMap, VecDeque},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use console::{Term, truncate_str};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::{
    api::{Api, items, text},
    drawing,
    output::{log_line, note, note_painted, one_line, paint},
    runs::path_of,
};
use crate::model::{
    diagram::Diagram,
    state::TaskState,
    time::{Span, Timestamp},
};

/// The exit code when the wait is over and the run is not.
pub const UNFINISHED: u8 = 3;

const FAILURES_SHOWN: usize = 3;
const LAST_LINES: usize = 20;

pub fn has_ended(run: &Value) -> bool {
    run["state"] == "success" || run["state"] == "failed"
}

pub fn exit_code(run: &Value) -> ExitCode {
    match text(&run["state"]) {
        "success" => ExitCode::SUCCESS,
        "failed" => ExitCode::FAILURE,
        _ => UNFINISHED.into(),
    }
}

/// A task instance's name, with its map index if it has one.
pub fn label(instance: &Value) -> String {
    let index = instance["map_index"].as_u64().map(|index| format!("[{index}]")).unwrap_or_default();
    format!("{}{index}", one_line(text(&instance["task_id"])))
}

pub fn log_path(run_path: &str, instance: &Value, try_number: &Value) -> String {
    let (task_id, index) = (text(&instance["task_id"]), &instance["map_index"]);
    run_path.to_owned() + &path!("/taskInstances/{}/logs/{}?map_index={}", task_id, try_number, index)
}

/// Text on standard error that is drawn over, and gone once this is dropped. Absent without a terminal.
pub fn live_area() -> Option<ProgressBar> {
    let style = ProgressStyle::with_template("{msg}").ok()?;
    Some(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
        .filter(|area| !area.is_hidden())
}

/// How long to let pass before looking again. A long wait and a slow answer both call for fewer looks.
pub fn pause(waited: Duration, last_look: Duration) -> Duration {
    (waited / 20).clamp(Duration::from_millis(200), Duration::from_secs(2)).max(last_look * 5)
}

/// Returns the run once it has ended, is paused, or the time is up.
pub fn follow(api: &Api, run: &Value, timeout: Option<Span>) -> Result<Value> {
    let (path, began) = (path_of(run), Instant::now());
    let title = one_line(&format!("{} {}", text(&run["dag_id"]), text(&run["dag_run_id"])));
    let (area, mut told, mut patience) = (live_area(), HashMap::new(), Duration::ZERO);
    note(&format!("Waiting for {title}"));
    loop {
        // It answers as soon as the run ends, so the pause delays only the news of single tasks.
        let run = api.get_patiently(&format!("{path}/wait?timeout={}", patience.as_secs_f64()))?;
        let looked = Instant::now();
        let graph: Diagram = serde_json::from_value(api.get_patiently(&format!("{path}/graph"))?)?;
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.duration().saturating_sub(began.elapsed()));
        let is_over = has_ended(&run) || !run["waiting"].is_null() || left.is_zero();
        let obstacles = if is_over || patience.is_zero() { Vec::new() } else { obstacles(api, &path)? };
        match &area {
            Some(area) if is_over => {
                area.finish_and_clear();
                note_painted(&picture(&graph, &[], usize::MAX));
            }
            Some(area) => area.set_message(frame(&graph, &obstacles, began.elapsed())),
            None => tell_changes(&graph, obstacles, &mut told),
        }
        if is_over {
            show_failures(api, &run)?;
            conclude(&run);
            return Ok(run);
        }
        patience = pause(began.elapsed(), looked.elapsed()).min(left);
    }
}

/// What holds tasks up, other than their turn in the graph: a task's id and the reason, for each.
pub fn obstacles(api: &Api, run_path: &str) -> Result<Vec<(String, String)>> {
    let why = api.get_patiently(&format!("{run_path}/why"))?;
    let held = items(&why["tasks"]).iter().filter(|task| !["upstream", "starting"].contains(&text(&task["reason"])));
    let mut held: Vec<_> =
        held.map(|task| (one_line(text(&task["task_id"])), one_line(text(&task["detail"])))).collect();
    held.dedup_by(|one, other| one.0 == other.0);
    Ok(held)
}

fn tell_changes(graph: &Diagram, obstacles: Vec<(String, String)>, told: &mut HashMap<String, String>) {
    let begun = graph
        .nodes
        .iter()
        .filter(|node| node.state.is_some_and(|it| !matches!(it, TaskState::None | TaskState::Scheduled)));
    let states = begun.map(|node| (format!("{}:", one_line(&node.label)), drawing::status(node)));
    for (subject, news) in
        states.chain(obstacles.into_iter().map(|(task_id, detail)| (format!("{task_id} waits:"), detail)))
    {
        if told.get(&subject) != Some(&news) {
            note_painted(&format!("{} {subject} {news}", crate::scheduler::now().format("%T")));
            told.insert(subject, news);
        }
    }
}

fn frame(graph: &Diagram, obstacles: &[(String, String)], waited: Duration) -> String {
    let (rows, columns) = Term::stderr().size();
    let done = graph.nodes.iter().filter(|node| node.state.is_some_and(TaskState::is_finished)).count();
    let summary =
        format!("{done} of {} tasks done, {}", graph.nodes.len(), drawing::duration(waited.as_secs_f64().floor()));
    let picture = picture(graph, obstacles, usize::from(rows).saturating_sub(3));
    let lines =
        picture.lines().chain([&*summary]).map(|line| truncate_str(line, usize::from(columns).saturating_sub(1), "…"));
    lines.collect::<Vec<_>>().join("\n")
}

/// The whole graph if it is small enough to take in, and else the tasks that need attention.
fn picture(graph: &Diagram, obstacles: &[(String, String)], height: usize) -> String {
    const MOST_LINES: usize = 60;
    let height = height.min(MOST_LINES);
    let waits: Vec<String> =
        obstacles.iter().take(3).map(|(task_id, detail)| format!("{task_id} waits: {detail}")).collect();
    let room = height.saturating_sub(waits.len());
    let mut lines: Vec<String> = Vec::new();
    if graph.nodes.len() <= room {
        lines.extend(drawing::graph(graph).lines().map(String::from));
    }
    if lines.is_empty() || lines.len() > room {
        let notable =
            graph.nodes.iter().filter(|node| node.state.is_some_and(|it| it.is_underway() || it == TaskState::Failed));
        lines =
            notable.take(room).map(|node| format!("{}  {}", one_line(&node.label), drawing::status(node))).collect();
    }
    [lines, waits].concat().join("\n")
}

fn show_failures(api: &Api, run: &Value) -> Result<()> {
    if run["state"] != "failed" {
        return Ok(());
    }
    let path = path_of(run);
    for instance in api.first(FAILURES_SHOWN, &format!("{path}/taskInstances?state=failed"), "task_instances")? {
        let cause = instance["cause"].as_str().map(|cause| format!(": {cause}")).unwrap_or_default();
        note(&format!("\n{} failed{cause}", label(&instance)));
        if instance["try_number"] == 0 {
            continue;
        }
        let mut last = VecDeque::new();
        let read = api.lines(&log_path(&path, &instance, &instance["try_number"]), &mut |text| {
            last.extend(text.lines().map(str::to_owned));
            last.drain(..last.len().saturating_sub(LAST_LINES));
            Ok(())
        });
        // The run's result matters more than a log that this caller may not read.
        last.extend(read.err().map(|error| format!("(the log cannot be read: {error})")));
        last.iter().for_each(|line| note(&format!("  | {}", log_line(line))));
    }
    Ok(())
}

/// Says how the run ended, or why it has not.
pub fn conclude(run: &Value) {
    let (dag_id, run_id, state) = (text(&run["dag_id"]), text(&run["dag_run_id"]), text(&run["state"]));
    if !has_ended(run) {
        let cause = run["waiting"]["detail"].as_str().unwrap_or("the time to wait is up");
        return note(&format!(
            "The run is still {state}: {cause}.\nFollow it with `dagwind dags wait {dag_id} {run_id}`."
        ));
    }
    let moment = |field| text(&run[field]).parse::<Timestamp>().ok();
    let seconds = moment("end_date").zip(moment("start_date")).map(|(end, start)| (end - start).as_seconds_f64());
    let took = seconds.map(|seconds| format!(" after {}", drawing::duration(seconds))).unwrap_or_default();
    let cause = run["cause"].as_str().map(|cause| format!(": {}", one_line(cause))).unwrap_or_default();
    let verb = if state == "success" { "succeeded" } else { "failed" };
    note_painted(&format!("\nThe run {}{took}{cause}.", paint(verb, state)));
}
