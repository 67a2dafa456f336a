//! Graphs and timelines as lines for a terminal. What they return is safe to write as it is.

use std::collections::{BTreeSet, HashMap};

use console::{Alignment, measure_text_width, pad_str};
use serde_json::Value;

use super::{
    api::text,
    output::{one_line, paint},
    progress::label,
};
use crate::model::{
    diagram::{Diagram, Node},
    state::TaskState,
    time::Timestamp,
};

/// With more lanes than this, the eye loses its way, and each task names its upstream instead.
const MOST_LANES: usize = 20;

/// A line down the page, and the tasks that it has yet to reach. An empty one is free.
type Lane = BTreeSet<usize>;

/// A task a row, below its upstream, with the edges in lanes on the left.
pub fn graph(diagram: &Diagram) -> String {
    let numbers: HashMap<&str, usize> =
        diagram.nodes.iter().zip(0..).map(|(node, number)| (&*node.id, number)).collect();
    let edges =
        diagram.edges.iter().filter_map(|edge| Some((*numbers.get(&*edge.source)?, *numbers.get(&*edge.target)?)));
    let (mut children, mut parents) = (vec![Lane::new(); numbers.len()], vec![Vec::new(); numbers.len()]);
    for (parent, child) in edges {
        children[parent].insert(child);
        parents[child].push(one_line(&diagram.nodes[parent].label));
    }
    let (rows, names_upstream) = match lay_out(children) {
        Some(rows) => (rows, false),
        None => ((0..diagram.nodes.len()).map(|number| ("●".into(), Some(number))).collect(), true),
    };
    let names: Vec<String> =
        diagram.nodes.iter().map(|node| one_line(&node.label) + if node.is_mapped { "[]" } else { "" }).collect();
    let left = rows.iter().map(|(lanes, _)| measure_text_width(lanes)).max().unwrap_or(0);
    let middle = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0);
    let line = |(lanes, number): (String, Option<usize>)| {
        let Some(number) = number else { return lanes + "\n" };
        let node = &diagram.nodes[number];
        let lanes = pad(&lanes, left).replace('●', &paint("●", node.state.unwrap_or_default().as_str()));
        let about =
            if node.state.is_some() { status(node) } else { one_line(node.operator.as_deref().unwrap_or_default()) };
        let upstream = if names_upstream && !parents[number].is_empty() {
            format!("  ← {}", parents[number].join(", "))
        } else {
            String::new()
        };
        format!("{lanes}  {}  {about}{upstream}", pad(&names[number], middle)).trim_end().to_owned() + "\n"
    };
    rows.into_iter().map(line).collect()
}

/// Each row's lanes, and its task if it has one. Marks right above one another have no edge between them.
fn lay_out(children: Vec<Lane>) -> Option<Vec<(String, Option<usize>)>> {
    let (mut lanes, mut rows, mut above) = (Vec::<Lane>::new(), Vec::new(), None);
    for (number, own) in children.into_iter().enumerate() {
        let arriving: Vec<usize> = (0..lanes.len()).filter(|&at| lanes[at].contains(&number)).collect();
        let ending = arriving.iter().copied().find(|&at| lanes[at].len() == 1);
        let place = ending.or_else(|| lanes.iter().position(Lane::is_empty)).unwrap_or(lanes.len());
        if ending.is_some() && ending == above {
            rows.push((row(&lanes, &[], None), None));
        }
        lanes.resize(lanes.len().max(place + 1), Lane::new());
        arriving.iter().for_each(|&at| _ = lanes[at].remove(&number));
        rows.push((row(&lanes, &[&arriving[..], &[place]].concat(), Some(place)), Some(number)));
        // Lanes that lead to the same tasks are joined, unless the next row does that anyway.
        let may_join = !own.is_empty() && !own.contains(&(number + 1));
        match lanes.iter().position(|lane| may_join && *lane == own) {
            Some(twin) => {
                rows.push((row(&lanes, &[twin, place], None), None));
                above = None;
            }
            None => (lanes[place], above) = (own, Some(place)),
        }
        if lanes.len() > MOST_LANES {
            return None;
        }
    }
    Some(rows)
}

/// Draws the lanes, with a line across that ties those in `tied` and passes under the others.
fn row(lanes: &[Lane], tied: &[usize], mark: Option<usize>) -> String {
    let (first, last) = (tied.iter().copied().min().unwrap_or(0), tied.iter().copied().max().unwrap_or(0));
    let cell = |(at, lane): (usize, &Lane)| {
        let (goes_on, to_left, to_right) = (!lane.is_empty(), first < at && at <= last, first <= at && at < last);
        let glyph = match (tied.contains(&at), goes_on, to_left, to_right) {
            _ if mark == Some(at) => '●',
            (false, true, ..) => '│',
            (false, false, true, _) => '─',
            (false, false, false, _) => ' ',
            (true, true, true, true) => '┼',
            (true, true, true, false) => '┤',
            (true, true, false, _) => '├',
            (true, false, true, true) => '┴',
            (true, false, true, false) => '╯',
            (true, false, false, _) => '╰',
        };
        [glyph, if to_right { '─' } else { ' ' }]
    };
    lanes.iter().enumerate().flat_map(cell).collect::<String>().trim_end().into()
}

/// A task's state in a run, or how many of its instances are in each.
pub fn status(node: &Node) -> String {
    let word =
        |state: TaskState| paint(if state == TaskState::None { "waiting" } else { state.as_str() }, state.as_str());
    if node.instances.values().sum::<i64>() <= 1 {
        return word(node.state.unwrap_or_default());
    }
    Vec::from_iter(node.instances.iter().map(|(&state, count)| format!("{count} {}", word(state)))).join(", ")
}

/// A bar for each try, on one scale. Dots show the time that it spent waiting to start.
pub fn timeline(tries: &[Value], now: Timestamp, width: usize) -> String {
    let moment = |it: &Value, field: &str| text(&it[field]).parse::<Timestamp>().ok();
    let times = |it: &Value| {
        let start = moment(it, "start_date").unwrap_or(now);
        [moment(it, "queued_when").unwrap_or(start).min(start), start, moment(it, "end_date").unwrap_or(now).max(start)]
    };
    let (Some(origin), Some(end)) =
        (tries.iter().map(|it| times(it)[0]).min(), tries.iter().map(|it| times(it)[2]).max())
    else {
        return "No task has started.\n".into();
    };
    let name = |it: &Value| match it["try_number"].as_i64() {
        Some(number @ 2..) => format!("{} (try {number})", label(it)),
        _ => label(it),
    };
    let left = tries.iter().map(|it| measure_text_width(&name(it))).max().unwrap_or(0);
    let length = width.saturating_sub(left + 28).max(20);
    let micros = |moment: Timestamp| usize::try_from((moment - origin).num_microseconds().unwrap_or(0)).unwrap_or(0);
    let cell = |moment| micros(moment).saturating_mul(length) / micros(end).max(1);
    let line = |it: &Value| {
        let ([queued, start, end], state) = (times(it), text(&it["state"]));
        let first = cell(start).min(length - 1);
        let (idle, bar) = (cell(queued).min(first), "█".repeat(cell(end).saturating_sub(first).max(1)));
        let track = pad(&format!("{}{}{}", " ".repeat(idle), "·".repeat(first - idle), paint(&bar, state)), length);
        let took = duration((end - start).as_seconds_f64());
        format!("{}  {track}  {took:>7} {}\n", pad(&name(it), left), paint(&one_line(state), state))
    };
    let (from, total) = (origin.format("%F %T UTC").to_string(), duration((end - origin).as_seconds_f64()));
    let scale = format!(
        "{}  {from} {:>rest$}\n",
        pad("", left),
        format!("+{total}"),
        rest = length.saturating_sub(from.len() + 1)
    );
    scale + &tries.iter().map(line).collect::<String>()
}

pub fn duration(seconds: f64) -> String {
    let (minutes, hours) = ((seconds / 60.0).floor(), (seconds / 3600.0).floor());
    match seconds {
        ..60.0 if seconds.fract() == 0.0 => format!("{seconds}s"),
        ..1.0 => format!("{:.0}ms", seconds * 1000.0),
        ..60.0 => format!("{seconds:.1}s"),
        ..3600.0 => format!("{minutes}m {}s", (seconds % 60.0).floor()),
        _ => format!("{hours}h {}m", minutes % 60.0),
    }
}

fn pad(text: &str, width: usize) -> String {
    pad_str(text, width, Alignment::Left, None).into()
}
