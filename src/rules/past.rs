//! `depends_on_past` and `wait_for_downstream`: whether the run before lets a task start.

use super::{
    graph::{Direction, TaskIndex},
    plan::Plan,
};
use crate::model::{ids::Name, run::Run, state::TaskState};

/// What history says about the run before some run.
#[derive(Clone, Debug)]
pub struct Predecessor {
    pub run: Run,
    /// The states there of the tasks in [`relevant_tasks`], each pair once.
    pub states: Vec<(Name, TaskState)>,
    /// Whether the task has an instance in any earlier run.
    pub task_ran_before: bool,
}

/// The task itself, then its children if it waits for them.
pub fn relevant_tasks(plan: &Plan, task: TaskIndex) -> Vec<Name> {
    let children = plan.graph.neighbours(task, Direction::Downstream).iter().copied();
    let children = children.filter(|_| plan.task(task).wait_for_downstream);
    [task].into_iter().chain(children).map(|task| plan.task(task).task_id.clone()).collect()
}

/// What holds the task back, in words, if anything does.
pub fn obstacle(plan: &Plan, task: TaskIndex, run: &Run, before: Option<&Predecessor>) -> Option<String> {
    let (spec, before) = (plan.task(task), before?);
    let start_date = spec.start_date.or(plan.spec().timing.start_date);
    let predates_task = plan.spec().timing.catchup && start_date.is_some_and(|start| before.run.logical_date < start);
    let opens_backfill = run.backfill.is_some() && run.backfill != before.run.backfill;
    if predates_task || opens_backfill {
        return None;
    }
    let run_id = &before.run.run_id;
    if !before.states.iter().any(|(task_id, _)| *task_id == spec.task_id) {
        let excused = spec.ignore_first_depends_on_past && !before.task_ran_before;
        return (!excused).then(|| format!("it depends on its past, and the run before, `{run_id}`, lacks this task"));
    }
    let passed = |state| matches!(state, TaskState::Success | TaskState::Skipped | TaskState::Removed);
    let (task_id, state) = before.states.iter().find(|(_, state)| !passed(*state))?;
    let advice = if state.is_finished() { "; clear it or mark it successful" } else { "" };
    Some(format!("it depends on its past, and `{task_id}` is {state} in the run before, `{run_id}`{advice}"))
}
