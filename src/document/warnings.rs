//! What is allowed, yet almost surely not what the author meant.

use std::collections::HashSet;

use chrono::TimeDelta;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Code;
use crate::{
    model::{
        dag::DagSpec,
        ids::Name,
        operators::{Arguments, ExternalTaskSensor, Matching},
        schedule::{Period, Schedule, Ticks},
        task::{Runner, TaskSpec},
        time::{Interval, Span, Timestamp, isoformat},
    },
    rules::timetable::{COUNTED_RUNS, Timetable},
};

const LONG_CATCHUP: usize = 200;
/// Enough daily runs to pass both changes of the clocks.
const SAMPLED_RUNS: usize = 400;
const NAMED_TASKS: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub dag_id: Name,
    pub code: Code,
    pub message: String,
}

fn warning(spec: &DagSpec, code: Code, message: String) -> Warning {
    Warning { dag_id: spec.dag_id.clone(), code, message }
}

/// Tasks with no edge at all while others from the same loop have some: the mark of a line indented too little.
pub fn wiring_warnings(spec: &DagSpec) -> Vec<Warning> {
    let parents: HashSet<&Name> = spec.tasks.iter().flat_map(|task| &task.upstream).collect();
    let (loose, wired): (Vec<&TaskSpec>, Vec<&TaskSpec>) =
        spec.tasks.iter().partition(|task| task.upstream.is_empty() && !parents.contains(&task.task_id));
    if loose.is_empty() {
        return Vec::new();
    }
    let families: IndexMap<_, &Name> =
        wired.iter().flat_map(|task| patterns(task).map(|pattern| (pattern, &task.task_id))).collect();
    let mut strays: IndexMap<&Name, Vec<&Name>> = IndexMap::new();
    for task in loose {
        if let Some(sibling) = patterns(task).find_map(|pattern| families.get(&pattern)) {
            strays.entry(sibling).or_default().push(&task.task_id);
        }
    }
    let describe = |(sibling, strays): (&Name, Vec<&Name>)| {
        let mut named: Vec<String> = strays.iter().take(NAMED_TASKS).map(|id| format!("`{id}`")).collect();
        named.extend((strays.len() > NAMED_TASKS).then(|| format!("and {} more", strays.len() - NAMED_TASKS)));
        let message = format!(
            "no edge leads to or from {}, unlike the similar task `{sibling}`; is the line that connects them outside \
             their loop?",
            named.join(", ")
        );
        warning(spec, Code::UnconnectedTask, message)
    };
    strays.into_iter().map(describe).collect()
}

/// The task's operator with its id around each word or number, which is what a loop would have varied.
fn patterns(task: &TaskSpec) -> impl Iterator<Item = (&str, &str, &str)> {
    let id = &*task.task_id;
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_punctuation());
    let words = id.as_bytes().chunk_by(move |a, b| class(a) == class(b)).scan(0, |end, word| {
        *end += word.len();
        Some(*end - word.len()..*end)
    });
    words
        .filter(move |word| word.len() < id.len() && !id.as_bytes()[word.start].is_ascii_punctuation())
        .map(move |word| (&*task.operator, &id[..word.start], &id[word.end..]))
        // Sharing only a group does not make tasks alike.
        .filter(|(_, before, after)| !(before.ends_with('.') && after.is_empty()))
}

/// `last` is what the DAG's latest scheduled run covered.
pub fn catchup_warning(spec: &DagSpec, last: Option<Interval>, now: Timestamp) -> Option<Warning> {
    let timetable = Timetable::new(&spec.timing).ok()?;
    let first = timetable.next(last, now)?;
    let due = timetable.count_due(last, now);
    (due >= LONG_CATCHUP).then(|| {
        let at_least = if due == COUNTED_RUNS { "at least " } else { "" };
        let message = format!(
            "catching up from {} will make {at_least}{due} runs; turn `catchup` off or move `start_date` if they are \
             not wanted",
            isoformat(&first.logical_date)
        );
        warning(spec, Code::LongCatchup, message)
    })
}

/// The ExternalTaskSensors of `spec` that wait for dates at which the other DAG, given by `find`, never runs.
pub fn sensor_warnings<'a>(spec: &DagSpec, find: impl Fn(&str) -> Option<&'a DagSpec>, now: Timestamp) -> Vec<Warning> {
    let check = |task: &TaskSpec| {
        let (dag_id, delta) = awaited(task)?;
        let other = find(&dag_id)?;
        let (own, theirs) = (Dates::of(spec, now)?, Dates::of(other, now)?);
        // Sampling both sides finds the meetings of a frequent schedule with a rare one.
        if own.sample.iter().any(|&date| theirs.include(date - delta))
            || theirs.sample.iter().any(|&date| own.include(date + delta))
        {
            return None;
        }
        let gaps: HashSet<TimeDelta> =
            own.sample.iter().filter_map(|&date| Some(date - theirs.latest(date)?)).collect();
        let advice = match Vec::from_iter(gaps)[..] {
            [gap] if gap.is_zero() => "leave `execution_delta` out".to_owned(),
            [gap] => format!("set `execution_delta` to {}", Span::from(gap.to_std().ok()?)),
            _ => "no one `execution_delta` fits every run, so use `match: latest`".to_owned(),
        };
        let message = format!(
            "task `{}` waits for a run of `{}` dated {}, and that DAG's schedule ({}) never meets this one's; {advice}",
            task.task_id,
            other.dag_id,
            isoformat(&(*own.sample.first()? - delta)),
            theirs.timetable.description(),
        );
        Some(warning(spec, Code::DatesNeverMeet, message))
    };
    spec.tasks.iter().filter_map(check).collect()
}

/// The DAG that a task waits for and how far back it looks, if it is a sensor that wants one exact date.
fn awaited(task: &TaskSpec) -> Option<(Name, TimeDelta)> {
    if *task.operator != *ExternalTaskSensor::NAME || task.runner != Runner::Builtin || task.expand.is_some() {
        return None;
    }
    let sensor = ExternalTaskSensor::read(&task.arguments).ok()?;
    (sensor.matching == Matching::Exact && sensor.execution_dates.is_none())
        .then(|| (sensor.external_dag_id, sensor.execution_delta.unwrap_or_default().0))
}

/// The logical dates of a DAG whose schedule fixes them ahead.
struct Dates {
    timetable: Timetable,
    sample: Vec<Timestamp>,
    /// The period of a schedule whose ticks are counted from its first run.
    step: Option<i64>,
}

impl Dates {
    fn of(spec: &DagSpec, now: Timestamp) -> Option<Self> {
        let is_cron = |ticks: &Ticks| matches!(ticks, Ticks::Cron { .. });
        let step = match &spec.timing.schedule {
            Schedule::Intervals { ticks: Ticks::Every(Period { months: 0, span }) } => span.delta().num_microseconds(),
            Schedule::Intervals { ticks } if is_cron(ticks) => None,
            Schedule::AtTicks { ticks, .. } if ticks.iter().all(is_cron) => None,
            _ => return None,
        };
        let timetable = Timetable::new(&spec.timing).ok()?;
        let sample: Vec<_> = timetable.upcoming(None, now).take(SAMPLED_RUNS).map(|run| run.logical_date).collect();
        (!sample.is_empty()).then_some(Self { timetable, sample, step })
    }

    fn latest(&self, at: Timestamp) -> Option<Timestamp> {
        match self.step {
            Some(step) => {
                Some(at - TimeDelta::microseconds((at - self.sample[0]).num_microseconds()?.rem_euclid(step)))
            }
            None => self.timetable.preceding(at + TimeDelta::nanoseconds(1)),
        }
    }

    fn include(&self, date: Timestamp) -> bool {
        self.latest(date) == Some(date)
    }
}
