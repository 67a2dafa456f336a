//! Trigger rules: whether a task may run, given how its upstream tasks stand.
//!
//! No rule asks how many upstream tasks stand some way, only whether any does. So a task that ends tells its
//! children only when it changes that answer, and a wide fan-in costs no more per task than a chain.

use std::ops::BitOr;

use crate::model::{state::TaskState, task::TriggerRule};

/// The ways in which some tasks stand, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen(u8);

impl Seen {
    pub const NOTHING: Self = Self(0);
    pub const UNFINISHED: Self = Self(1);
    pub const SUCCESS: Self = Self(1 << 1);
    pub const FAILED: Self = Self(1 << 2);
    pub const UPSTREAM_FAILED: Self = Self(1 << 3);
    pub const SKIPPED: Self = Self(1 << 4);
    pub const FAILURE: Self = Self(Self::FAILED.0 | Self::UPSTREAM_FAILED.0);
    const WAYS: usize = 5;

    pub fn of(state: TaskState) -> Self {
        match state {
            TaskState::Success => Self::SUCCESS,
            TaskState::Failed => Self::FAILED,
            TaskState::UpstreamFailed => Self::UPSTREAM_FAILED,
            TaskState::Skipped => Self::SKIPPED,
            TaskState::Removed => Self::NOTHING,
            _ => Self::UNFINISHED,
        }
    }

    pub fn any(self, ways: Self) -> bool {
        self.0 & ways.0 != 0
    }

    fn only(self, ways: Self) -> bool {
        self.0 & !ways.0 == 0
    }
}

impl BitOr for Seen {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Counts the members of a set of tasks by how they stand, so that one member's change updates it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally([u32; Seen::WAYS]);

impl Tally {
    pub fn seen(&self) -> Seen {
        Seen(self.0.iter().enumerate().map(|(way, &count)| u8::from(count > 0) << way).sum())
    }

    /// Notes that one member stood as `before` and now stands as `after`.
    pub fn shift(&mut self, before: Seen, after: Seen) {
        for (way, count) in self.0.iter_mut().enumerate() {
            *count = *count + u32::from(after.0 >> way & 1) - u32::from(before.0 >> way & 1);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Run,
    Wait,
    Skip,
    UpstreamFailed,
}

/// `setups` is how the setup tasks among `upstream` stand.
pub fn verdict(rule: TriggerRule, upstream: Seen, setups: Seen) -> Verdict {
    use {Seen as S, TriggerRule as Rule, Verdict::*};
    if upstream == S::NOTHING {
        return Run;
    }
    let done = !upstream.any(S::UNFINISHED);
    let once_done = |verdict| if done { verdict } else { Wait };
    match rule {
        Rule::Always => Run,
        Rule::AllSuccess | Rule::NoneFailed | Rule::NoneFailedMinOneSuccess if upstream.any(S::FAILURE) => {
            UpstreamFailed
        }
        Rule::AllSuccess | Rule::NoneSkipped if upstream.any(S::SKIPPED) => Skip,
        Rule::AllFailed if upstream.any(S::SUCCESS | S::SKIPPED) => Skip,
        Rule::AllSkipped if upstream.any(S::SUCCESS | S::FAILURE) => Skip,
        Rule::NoneFailedMinOneSuccess | Rule::OneSuccess if upstream.only(S::SKIPPED) => Skip,
        Rule::OneSuccess if upstream.any(S::SUCCESS) => Run,
        Rule::OneSuccess => once_done(UpstreamFailed),
        Rule::OneFailed if upstream.any(S::FAILURE) => Run,
        Rule::OneDone if upstream.any(S::SUCCESS | S::FAILED) => Run,
        Rule::OneFailed | Rule::OneDone => once_done(Skip),
        Rule::AllDoneMinOneSuccess if upstream.any(S::SKIPPED) => Skip,
        Rule::AllDoneMinOneSuccess if !upstream.any(S::SUCCESS) => once_done(UpstreamFailed),
        Rule::AllDoneSetupSuccess if setups == S::SKIPPED => once_done(Skip),
        Rule::AllDoneSetupSuccess if setups != S::NOTHING && !setups.any(S::SUCCESS) => once_done(UpstreamFailed),
        _ => once_done(Run),
    }
}
