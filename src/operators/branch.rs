//! Operators that rule out some of the tasks below them.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveTime, TimeDelta, Utc};
use serde_json::json;

use super::{Action, Done, Ending, Task};
use crate::{
    model::{
        dag::Timing,
        ids::Name,
        job::Failure,
        operators::{BranchDateTime, BranchDayOfWeek, LatestOnly, OneOrMany, WeekDay},
        state::RunType,
        time::{Timestamp, from_wall_clock, parse_moment},
    },
    rules::{
        graph::{Direction, TaskIndex},
        timetable::Timetable,
    },
};

impl Task {
    /// The tasks directly below this one that are neither followed nor below one that is. An id may name a group.
    pub fn skipped_by_branch(&self, follow: &[impl AsRef<str>]) -> Result<Vec<Name>, Failure> {
        let mut kept = BTreeSet::new();
        for id in follow.iter().map(AsRef::as_ref) {
            let named = self.dag.graph.find(id).map_or_else(|| self.dag.members(id), |task| vec![task]);
            if named.is_empty() {
                return Err(Failure::new(format!("the branch `{id}` is no task or task group of this DAG")));
            }
            kept.extend(named);
        }
        kept.extend(self.dag.graph.relatives(kept.clone(), Direction::Downstream));
        Ok(self.children().filter(|child| !kept.contains(child)).map(|child| self.id_of(child)).collect())
    }

    fn children(&self) -> impl Iterator<Item = TaskIndex> {
        self.index.into_iter().flat_map(|task| self.dag.graph.neighbours(task, Direction::Downstream)).copied()
    }

    fn follow(&self, branch: OneOrMany<String>) -> Ending {
        let skip = self.skipped_by_branch(branch.as_slice())?;
        self.host.log(&format!("Following [{}] and skipping [{}]", branch.as_slice().join(", "), skip.join(", ")));
        Ok(Done { value: Some(json!(branch)), skip })
    }
}

impl Action for LatestOnly {
    async fn execute(self, task: &Task) -> Ending {
        let (run, now) = (task.run(), Utc::now());
        let unbounded = Timing { start_date: None, end_date: None, catchup: true, ..task.dag.spec().timing.clone() };
        let next = Timetable::new(&unbounded).map_err(Failure::new)?.next(Some(run.interval), now);
        let is_latest = run.run_type == RunType::Manual || next.is_none_or(|next| now <= next.run_after);
        let children = task.children().filter(|_| is_latest).map(|child| task.id_of(child).to_string());
        task.follow(OneOrMany::Many(children.collect()))
    }
}

impl Action for BranchDateTime {
    async fn execute(self, task: &Task) -> Ending {
        let now = if self.use_task_logical_date { task.run().logical_date } else { Utc::now() };
        let zone = task.dag.spec().timing.timezone;
        let today = now.with_timezone(&zone).date_naive();
        let place = |text: &String| -> Result<Timestamp, Failure> {
            match text.parse::<NaiveTime>() {
                Ok(time) => Ok(from_wall_clock(today.and_time(time), zone)),
                Err(_) => parse_moment(text, zone).map_err(Failure::new),
            }
        };
        let lower = self.target_lower.as_ref().map(place).transpose()?;
        let mut upper = self.target_upper.as_ref().map(place).transpose()?;
        if upper < lower && self.target_upper.is_some_and(|text| text.parse::<NaiveTime>().is_ok()) {
            upper = upper.map(|upper| upper + TimeDelta::days(1));
        }
        let is_between = lower.is_none_or(|lower| lower <= now) && upper.is_none_or(|upper| now <= upper);
        task.follow(if is_between { self.follow_task_ids_if_true } else { self.follow_task_ids_if_false })
    }
}

impl Action for BranchDayOfWeek {
    async fn execute(self, task: &Task) -> Ending {
        let day = match self.use_task_logical_date {
            true => task.run().logical_date.weekday(),
            false => Utc::now().with_timezone(&task.dag.spec().timing.timezone).weekday(),
        };
        let matches = self.week_day.as_slice().contains(&WeekDay(day));
        task.follow(if matches { self.follow_task_ids_if_true } else { self.follow_task_ids_if_false })
    }
}
