//! Finds and ends the processes of a job, or of a whole worker.
//!
//! A process is marked by the value of its `RLIMIT_LOCKS`, a limit that Linux keeps but does not enforce. Unlike a
//! process group or a variable, that passes through `setsid`, a double fork and `env -i`, and can be set from outside.
//! The descendants and sessions of marked processes count too, for programs such as `su` that reset limits.

use std::{
    collections::{HashMap, HashSet},
    fmt, fs,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

/// Holds the worker's tag, for sandboxes in which the limit cannot be set.
pub(super) const TAG_VARIABLE: &str = "TASK_WORKER_TAG";

/// A process in uninterruptible sleep dies as soon as it wakes, so there is no need to see it go.
const LONGEST_KILL: Duration = Duration::from_secs(10);

/// Tells the processes of one worker from all others on its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerTag(u32);

impl WorkerTag {
    /// The top two bits are fixed, so that a mark is unlike both "unlimited" and any limit that is meant as one.
    pub fn new(random: u32) -> Self {
        Self(random >> 2 | 1 << 30)
    }
}

impl fmt::Display for WorkerTag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

/// A process and all that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tree {
    Marked(u64),
    /// It could not be marked, so only its descendants and its session are known.
    Rooted(i32),
}

impl Tree {
    /// Marks a process, before it has started any other.
    pub(super) fn plant(root: i32, tag: WorkerTag, serial: u32) -> Self {
        let mark = u64::from(tag.0) << 32 | u64::from(serial);
        let limit = libc::rlimit64 { rlim_cur: mark, rlim_max: libc::RLIM64_INFINITY };
        // SAFETY: the new limit is valid for the call, and the old one may be null.
        let status = unsafe { libc::prlimit64(root, libc::RLIMIT_LOCKS, &raw const limit, std::ptr::null_mut()) };
        if status == 0 { Self::Marked(mark) } else { Self::Rooted(root) }
    }
}

pub enum Target {
    Trees(Vec<Tree>),
    Worker(WorkerTag),
}

impl Target {
    /// Sends TERM, and after `grace` KILL. It blocks until all are gone, but for those that are another user's.
    pub fn end(&self, grace: Duration) {
        let began = Instant::now();
        let mut known = HashSet::new();
        let mut pause = Duration::from_millis(1);
        let mut signals: &[Signal] = &[Signal::SIGTERM, Signal::SIGCONT];
        while began.elapsed() < grace + LONGEST_KILL {
            if began.elapsed() >= grace {
                signals = &[Signal::SIGKILL];
            }
            let mut alive = self.members(&mut known);
            // One that ended after it was seen still counts, since it may have forked first.
            alive.retain(|&pid| kill(pid, None) != Err(Errno::EPERM));
            if alive.is_empty() {
                return;
            }
            for &signal in signals {
                alive.iter().for_each(|&pid| kill(pid, signal).unwrap_or_default());
            }
            signals = &[];
            sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    /// `known` holds those found before, which may since have lost the parent by which they were found.
    fn members(&self, known: &mut HashSet<(i32, u64)>) -> Vec<Pid> {
        let table = Process::table();
        let is_seed = |process: &&Process| known.contains(&(process.pid, process.started)) || self.claims(process);
        let mut members: HashSet<i32> = table.values().filter(is_seed).map(|process| process.pid).collect();
        loop {
            // A session whose living leader is a stranger is not the tree's own.
            let sessions = members.iter().map(|pid| table[pid].session);
            let sessions: HashSet<i32> = sessions
                .filter(|&leader| leader > 0 && (members.contains(&leader) || !table.contains_key(&leader)))
                .collect();
            let is_kin = |process: &&Process| members.contains(&process.parent) || sessions.contains(&process.session);
            let kin: Vec<i32> = table.values().filter(is_kin).map(|process| process.pid).collect();
            let before = members.len();
            members.extend(kin);
            if members.len() == before {
                break;
            }
        }
        // Parents first, so that a shell does not go on to its next command when the present one ends.
        let mut members: Vec<&Process> = members.iter().map(|pid| &table[pid]).collect();
        members.sort_by_key(|process| (process.started, process.pid));
        known.extend(members.iter().map(|process| (process.pid, process.started)));
        members.iter().map(|process| Pid::from_raw(process.pid)).collect()
    }

    fn claims(&self, process: &Process) -> bool {
        let mark = process.mark();
        match self {
            Self::Trees(trees) => trees.iter().any(|tree| match *tree {
                Tree::Marked(wanted) => mark == Some(wanted),
                Tree::Rooted(root) => process.pid == root || process.session == root,
            }),
            Self::Worker(tag) => {
                mark.is_some_and(|mark| mark >> 32 == u64::from(tag.0)) || process.has_tag_variable(*tag)
            }
        }
    }
}

struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    /// With the pid, it names one process for good.
    started: u64,
}

impl Process {
    /// Every living process outside this one's session.
    fn table() -> HashMap<i32, Self> {
        let own_session = nix::unistd::getsid(None).map_or(0, Pid::as_raw);
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let processes = entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?));
        processes.filter(|process| process.session != own_session).map(|process| (process.pid, process)).collect()
    }

    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The program's name comes before, in brackets, and may hold any byte.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let [state, parent, _, session, ..] = fields[..] else { return None };
        let (threads, started) = (*fields.get(17)?, fields.get(19)?);
        if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
            return None;
        }
        Some(Self { pid, parent: parent.parse().ok()?, session: session.parse().ok()?, started: started.parse().ok()? })
    }

    fn mark(&self) -> Option<u64> {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: no limit is set, and `limit` is a valid place for the present one.
        let status = unsafe { libc::prlimit64(self.pid, libc::RLIMIT_LOCKS, std::ptr::null(), &raw mut limit) };
        (status == 0).then_some(limit.rlim_cur)
    }

    fn has_tag_variable(&self, tag: WorkerTag) -> bool {
        let wanted = format!("{TAG_VARIABLE}={tag}");
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == wanted.as_bytes())
    }
}
