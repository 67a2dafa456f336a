//! Graphs and timelines, and their text in Mermaid and Graphviz. Whatever users named stays text in both.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{state::TaskState, time::Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Diagram {
    /// In a DAG's graph, each task comes after its upstream.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    /// A task's id, or else `dag:` or `dataset:` and the label.
    pub id: String,
    pub kind: NodeKind,
    pub label: String,
    pub operator: Option<String>,
    /// The innermost task group around it.
    pub group: Option<String>,
    pub is_mapped: bool,
    /// In a run: the task's state, or that of its instances which matters most.
    pub state: Option<TaskState>,
    /// In a run: how many instances are in each state.
    #[schema(value_type = BTreeMap<String, i64>)]
    pub instances: BTreeMap<TaskState, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeKind {
    Task,
    Dag,
    Dataset,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub source: String,
    pub target: String,
    pub label: Option<String>,
    /// Between DAGs and datasets: the task that makes the tie.
    pub task_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub id: String,
    pub parent: Option<String>,
}

/// States by how much they matter in a mapped task, each with its colour.
const STATES: [(TaskState, &str); 12] = [
    (TaskState::Failed, "#f4a6a6"),
    (TaskState::UpstreamFailed, "#f7c999"),
    (TaskState::UpForRetry, "#f9e79f"),
    (TaskState::Running, "#a6d4f4"),
    (TaskState::Restarting, "#e3b8e8"),
    (TaskState::UpForReschedule, "#b2ece6"),
    (TaskState::Deferred, "#cbbcf0"),
    (TaskState::Scheduled, "#e6d9c3"),
    (TaskState::None, "#ffffff"),
    (TaskState::Success, "#a9dfb0"),
    (TaskState::Skipped, "#f8d0e4"),
    (TaskState::Removed, "#dddddd"),
];

impl Node {
    pub fn new(kind: NodeKind, label: &str) -> Self {
        let id = if kind == NodeKind::Task { label.into() } else { format!("{kind}:{label}") };
        let (label, instances) = (label.into(), BTreeMap::new());
        Self { id, kind, label, operator: None, group: None, is_mapped: false, state: None, instances }
    }

    pub fn count(&mut self, state: TaskState, instances: i64) {
        self.instances.insert(state, instances);
        self.state = STATES.iter().map(|(state, _)| *state).find(|state| self.instances.contains_key(state));
    }

    fn caption(&self) -> String {
        let count =
            if self.instances.is_empty() { String::new() } else { self.instances.values().sum::<i64>().to_string() };
        let mapped = if self.is_mapped { format!(" [{count}]") } else { String::new() };
        let state = self.state.filter(|state| *state != TaskState::None).map(|state| format!(" ({state})"));
        format!("{}{mapped}{}", self.label, state.unwrap_or_default())
    }

    fn colour(&self) -> Option<&'static str> {
        STATES.iter().find(|(state, _)| Some(*state) == self.state).map(|(_, colour)| *colour)
    }
}

/// A line of a diagram's text. Nodes and groups go by their positions, so no name of a user's is an identifier.
enum Line<'a> {
    Open(usize, &'a Group),
    Close,
    Node(usize, &'a Node),
    Edge(usize, usize, Option<&'a str>),
}

impl Diagram {
    pub fn mermaid(&self) -> String {
        let line = |line| match line {
            Line::Open(number, group) => format!("  subgraph g{number} [\"{}\"]\n", mermaid_text(&group.id)),
            Line::Close => "  end\n".into(),
            Line::Node(number, node) => {
                let (open, close) = if node.kind == NodeKind::Dataset { ("[(", ")]") } else { ("[", "]") };
                let style = node.colour().map(|colour| format!("  style n{number} fill:{colour},color:#000\n"));
                format!("  n{number}{open}\"{}\"{close}\n{}", mermaid_text(&node.caption()), style.unwrap_or_default())
            }
            Line::Edge(from, to, None) => format!("  n{from} --> n{to}\n"),
            Line::Edge(from, to, Some(label)) => format!("  n{from} -->|\"{}\"| n{to}\n", mermaid_text(label)),
        };
        format!("flowchart LR\n{}", self.lines().into_iter().map(line).collect::<String>())
    }

    pub fn dot(&self) -> String {
        let line = |line| match line {
            Line::Open(number, group) => format!("  subgraph cluster_{number} {{ label=\"{}\"\n", dot_text(&group.id)),
            Line::Close => "  }\n".into(),
            Line::Node(number, node) => {
                let shape = if node.kind == NodeKind::Dataset { "cylinder" } else { "box" };
                let style = node.colour().map(|colour| format!(", style=filled, fillcolor=\"{colour}\""));
                format!(
                    "  n{number} [label=\"{}\", shape={shape}{}]\n",
                    dot_text(&node.caption()),
                    style.unwrap_or_default()
                )
            }
            Line::Edge(from, to, None) => format!("  n{from} -> n{to}\n"),
            Line::Edge(from, to, Some(label)) => format!("  n{from} -> n{to} [label=\"{}\"]\n", dot_text(label)),
        };
        format!("digraph {{\n  rankdir=LR\n{}}}\n", self.lines().into_iter().map(line).collect::<String>())
    }

    fn lines(&self) -> Vec<Line<'_>> {
        let mut members: HashMap<Option<&str>, Vec<Line>> = HashMap::new();
        for (number, node) in self.nodes.iter().enumerate() {
            members.entry(node.group.as_deref()).or_default().push(Line::Node(number, node));
        }
        for (number, group) in self.groups.iter().enumerate() {
            members.entry(group.parent.as_deref()).or_default().push(Line::Open(number, group));
        }
        let (mut lines, mut pending) = (Vec::new(), members.remove(&None).unwrap_or_default());
        pending.reverse();
        while let Some(line) = pending.pop() {
            if let Line::Open(_, group) = line {
                pending.push(Line::Close);
                pending.extend(members.remove(&Some(&*group.id)).into_iter().flatten().rev());
            }
            lines.push(line);
        }
        let numbers: HashMap<&str, usize> =
            self.nodes.iter().enumerate().map(|(number, node)| (&*node.id, number)).collect();
        lines.extend(self.edges.iter().filter_map(|edge| {
            let label = edge.label.as_deref().filter(|label| !label.is_empty());
            Some(Line::Edge(*numbers.get(&*edge.source)?, *numbers.get(&*edge.target)?, label))
        }));
        lines
    }
}

/// One try of a task instance, on a run's timeline.
#[derive(Clone, Debug)]
pub struct Bar {
    pub task_id: String,
    pub map_index: i32,
    pub try_number: i32,
    pub state: TaskState,
    pub queued_at: Option<Timestamp>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

/// A Gantt chart with a section for each task. A try that has not ended reaches to `now`.
pub fn mermaid_timeline(bars: &[Bar], now: Timestamp) -> String {
    let mut sections: indexmap::IndexMap<&str, String> = indexmap::IndexMap::new();
    for Bar { task_id, map_index, try_number, state, started_at, ended_at, .. } in bars {
        let index = if *map_index < 0 { String::new() } else { format!(" of index {map_index}") };
        let tag = if state.is_failure() {
            "crit"
        } else if state.is_finished() {
            "done"
        } else {
            "active"
        };
        let (start, end) = (started_at.timestamp_millis(), ended_at.unwrap_or(now).timestamp_millis());
        let line = format!("  try {try_number}{index} ({state}) :{tag}, {start}, {}\n", end.max(start + 1));
        sections.entry(task_id).or_default().push_str(&line);
    }
    let section = |(task_id, lines): (&str, String)| format!("  section {}\n{lines}", mermaid_text(task_id));
    format!("gantt\n  dateFormat x\n  axisFormat %H:%M:%S\n{}", sections.into_iter().map(section).collect::<String>())
}

/// Mermaid reads `#` and a number as that character, before it reads anything else.
fn mermaid_text(text: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || " _-.,/()[]".contains(letter);
    text.chars()
        .map(|letter| if is_plain(letter) { letter.into() } else { format!("#{};", u32::from(letter)) })
        .collect()
}

fn dot_text(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
}
