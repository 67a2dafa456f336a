//! Turning a mapped task into its instances, and revising them when its inputs are made again.

use super::{
    Board,
    ledger::{Entry, Footprint},
    live_run::{LiveRun, Spot},
    records::{Instance, Output},
};
use crate::{
    model::{
        ids::{Name, RunKey, UNMAPPED},
        job::Failure,
        limits::within,
        state::TaskState,
    },
    rules::{
        graph::TaskIndex,
        plan::LinkKind,
        trigger::{Seen, Verdict},
    },
};

/// Why a mapped task has no length.
enum Unknown {
    Pending,
    Never(TaskState),
}

impl LiveRun {
    fn output_length(&self, task_id: &Name) -> Result<u64, Unknown> {
        let source = self.plan.graph.find(task_id).map(|task| &self.tasks[task]);
        let source = source.ok_or(Unknown::Never(TaskState::UpstreamFailed))?;
        if source.own.seen().any(Seen::UNFINISHED) {
            return Err(Unknown::Pending);
        }
        let gave_value = |it: &&Instance| it.state == TaskState::Success && it.course.output != Output::Nothing;
        match source.get(UNMAPPED).map(|only| (only.state, only.course.output)) {
            None => Ok(source.instances.iter().filter(gave_value).count() as u64),
            Some((TaskState::Success, Output::Items(length))) => Ok(length as u64),
            Some((TaskState::Skipped, _)) => Err(Unknown::Never(TaskState::Skipped)),
            Some(_) => Err(Unknown::Never(TaskState::UpstreamFailed)),
        }
    }
}

impl Board {
    /// Gives a mapped task the instances that its inputs call for. Returns whether they can be judged.
    pub(super) fn expand(&mut self, run: RunKey, task: TaskIndex) -> bool {
        let live = self.live(run);
        let Some(expansion) = live.plan.expansion(task) else { return true };
        let placeholder = Spot { run, task, map_index: UNMAPPED };
        // Once a partner has its instances, this task needs its own, to be judged index by index.
        let follows_partner = live.plan.tasks[task].partners.iter().any(|link| live.tasks[link.task].is_expanded);
        let is_expanded = live.tasks[task].is_expanded;
        if !is_expanded
            && !follows_partner
            && (live.verdict(placeholder) != Verdict::Run || self.is_ruled_out(placeholder))
        {
            return true;
        }
        let limit = self.policy.limits.max_map_length;
        let length = expansion.length(&|task_id| live.output_length(task_id));
        let (state, cause) = match length.map(|length| usize::try_from(length).unwrap_or(usize::MAX)) {
            // Its sources hold it back, so judging can only find that it will never run.
            Err(Unknown::Pending) => return is_expanded,
            Err(Unknown::Never(state)) => (state, None),
            Ok(0) if !is_expanded => (TaskState::Skipped, None),
            Ok(length) => match within("the length of the expansion", length, limit, "DAGWIND_MAX_MAP_LENGTH") {
                Err(message) => (TaskState::Failed, Some(Name::from(message))),
                Ok(()) => {
                    self.resize(run, task, length);
                    return true;
                }
            },
        };
        let waiting = live.spots_of(task).filter(|(_, instance)| instance.state == TaskState::None);
        for spot in waiting.map(|(spot, _)| spot).collect::<Vec<_>>() {
            self.change(spot, |instance| instance.cause = cause.clone());
            self.end(spot, state);
        }
        false
    }

    /// Expands the tasks whose inputs are written in the DAG, so that a new run shows all their instances.
    pub(super) fn expand_literals(&mut self, run: RunKey) {
        let plan = self.live(run).plan.clone();
        for task in 0..plan.tasks.len() {
            let length = plan.expansion(task).and_then(|expansion| expansion.length(&|_| Err(())).ok());
            let length = length.and_then(|length| usize::try_from(length).ok());
            let is_waiting = self.live(run).tasks[task].waiting > 0;
            if let Some(length) =
                length.filter(|length| is_waiting && (1..=self.policy.limits.max_map_length).contains(length))
            {
                self.resize(run, task, length);
            }
        }
    }

    fn resize(&mut self, run: RunKey, task: TaskIndex, length: usize) {
        let Some(live) = self.runs.get_mut(&run) else { return };
        let entry = &live.tasks[task];
        if entry.is_expanded && entry.instances.len() - entry.removed == length {
            return;
        }
        if !entry.is_expanded {
            let placeholder = Spot { run, task, map_index: UNMAPPED };
            self.changes.touched.instances.insert(live.key(placeholder));
            self.ledger.post_instance(Entry::Out, live, placeholder, Footprint::of(live.get(placeholder)));
            (live.tasks[task].instances, live.tasks[task].is_expanded) = (Vec::new(), true);
        }
        let fresh = Instance { max_tries: live.plan.task(task).retry.retries.into(), ..Instance::default() };
        let known = live.tasks[task].instances.len();
        live.tasks[task].instances.resize(length.max(known), fresh.clone());
        let spots: Vec<Spot> = live.spots_of(task).map(|(spot, _)| spot).collect();
        for &spot in &spots[known..] {
            self.ledger.post_instance(Entry::In, live, spot, Footprint::of(&fresh));
            self.changes.touched.instances.insert(live.key(spot));
        }
        self.agenda.spread(live, task);
        let partners = live.plan.tasks[task].dependents.iter().filter(|link| link.by_index);
        self.agenda.tasks.extend(partners.map(|link| (run, link.task)));
        self.changes.touched.whole_runs.insert(run);
        for (position, &spot) in spots[..known].iter().enumerate() {
            match (position < length, self.instance(spot).state == TaskState::Removed) {
                (true, true) => self.reset(spot),
                (false, false) => self.end(spot, TaskState::Removed),
                _ => {}
            }
        }
    }

    /// Why a task that others are expanded over has failed, though its code succeeded.
    pub(super) fn unmappable_output(&self, spot: Spot) -> Option<Failure> {
        let live = self.live(spot.run);
        let mapped = live.plan.tasks[spot.task].dependents.iter().find(|link| link.kind == LinkKind::Source)?;
        let mapped = &live.plan.task(mapped.task).task_id;
        let (class, problem) = match live.get(spot).course.output {
            _ if spot.map_index != UNMAPPED => return None,
            Output::Nothing => ("XComForMappingNotPushed", "it returned nothing".into()),
            Output::Single => ("UnmappableXComTypePushed", "it returned neither a list nor a dict".into()),
            Output::Items(length) => {
                let limit = self.policy.limits.max_map_length;
                ("UnmappableXComLengthPushed", within("its length", length, limit, "DAGWIND_MAX_MAP_LENGTH").err()?)
            }
        };
        Some(Failure::of_class(class, format!("task `{mapped}` is expanded over this task's result, but {problem}")))
    }
}
