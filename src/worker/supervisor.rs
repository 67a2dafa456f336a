//! The small process that ends a worker's tasks when the worker cannot: it was killed, or is frozen past its lease.
//!
//! The worker writes it one line of JSON that says whom it watches, and then the fence after each renewal. It is told
//! nothing about tasks, because it finds them by their mark.

use std::{
    fs::File,
    io::{self, BufRead, Write},
    path::PathBuf,
    process::Stdio,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use nix::sys::signal::{SigSet, Signal};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
    time::Instant,
};

use super::{
    identity::Identity,
    process::{self, Target, WorkerTag},
};

#[derive(Clone, Serialize, Deserialize)]
struct Charge {
    tag: WorkerTag,
    lock: PathBuf,
}

/// The worker's end.
pub struct Supervisor {
    charge: Charge,
    process: Child,
    fences: ChildStdin,
}

impl Supervisor {
    /// Returns once no task of an earlier worker of this identity is left.
    pub async fn start(identity: &Identity) -> io::Result<Self> {
        let supervisor = Self::spawn(Charge { tag: identity.tag, lock: identity.tasks_lock.clone() }).await?;
        // The last supervisor has done this, unless it was killed along with its worker.
        tokio::task::spawn_blocking({
            let tag = identity.tag;
            move || clean_up(tag)
        })
        .await?;
        Ok(supervisor)
    }

    async fn spawn(charge: Charge) -> io::Result<Self> {
        // This path still leads to the running program after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("dagwind").arg("supervise").env_clear().env("TMPDIR", std::env::temp_dir());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut fences, mut answers) =
            process.stdin.take().zip(process.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        fences.write_all(format!("{}\n", serde_json::to_string(&charge)?).as_bytes()).await?;
        answers.read_u8().await?;
        Ok(Self { charge, process, fences })
    }

    /// Starts another supervisor if this one is gone.
    pub async fn set_fence(&mut self, fence: Instant) -> io::Result<()> {
        // A moment, not a length of time, so that a freeze before it is written cannot put it off.
        let line = format!("{}\n", (uptime() + fence.saturating_duration_since(Instant::now())).as_millis());
        if self.fences.write_all(line.as_bytes()).await.is_err() {
            tracing::warn!("the worker's supervisor has ended, and is started again");
            *self = Self::spawn(self.charge.clone()).await?;
            self.fences.write_all(line.as_bytes()).await?;
        }
        Ok(())
    }

    /// Returns once it has ended whatever the worker's tasks left running.
    pub async fn dismiss(self) {
        let Self { mut process, fences, .. } = self;
        drop(fences);
        if let Err(error) = process.wait().await {
            tracing::warn!(%error, "the worker's supervisor was not seen to end");
        }
    }
}

/// The body of `dagwind supervise`.
pub fn main() -> anyhow::Result<()> {
    // It must outlive whatever ends its worker: Ctrl-C, a closed terminal, a signal to the whole group.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]).thread_block()?;
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"dagwind")?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let charge: Charge = serde_json::from_str(&line)?;
    let lock = File::create(&charge.lock)?;
    lock.lock()?;
    io::stdout().write_all(b"\n")?;

    let (sender, fences) = mpsc::channel();
    std::thread::spawn(move || {
        let mut moments = io::stdin().lock().lines().map_while(|line| line.ok()?.parse().ok());
        moments.try_for_each(|moment| sender.send(Duration::from_millis(moment)))
    });
    let mut fence = Duration::MAX;
    loop {
        fence = match fences.recv_timeout(fence.saturating_sub(uptime())) {
            Ok(later) => later,
            Err(RecvTimeoutError::Timeout) => {
                Target::Worker(charge.tag).end(Duration::ZERO);
                Duration::MAX
            }
            Err(RecvTimeoutError::Disconnected) => break,
        };
    }
    clean_up(charge.tag);
    Ok(())
}

fn clean_up(tag: WorkerTag) {
    Target::Worker(tag).end(Duration::ZERO);
    process::remove_scratch_folders(tag);
}

/// The clock behind [`Instant`], in a form that two processes can compare.
fn uptime() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    Duration::new(now.tv_sec.try_into().unwrap_or(0), now.tv_nsec.try_into().unwrap_or(0))
}
