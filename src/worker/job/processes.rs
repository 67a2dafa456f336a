//! The processes of a job: who they are, what they print, and how they end.

use std::{os::unix::process::ExitStatusExt, pin::pin, time::Duration};

use encoding_rs::{Decoder, Encoding, UTF_8};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    time::timeout,
};

use super::Job;
use crate::{
    model::{job::Failure, limits},
    operators::{Exit, Host, Script},
    worker::process::{self, Shell, Target, Tree},
};

/// The time between TERM and KILL.
const GRACE: Duration = Duration::from_secs(3);

/// How long output is still read after a process has ended, while one that it started keeps the pipe open.
const LINGER: Duration = Duration::from_secs(5);

const READ_BYTES: usize = 64 << 10;

/// The most that a pipe can hold.
const PIPE_BYTES: usize = 1 << 20;

impl Job {
    /// Makes a process the job's, before it runs any user code. Unless it is released, it is ended with the job,
    /// together with all that it has started.
    pub fn adopt(&self, pid: i32) -> Result<Tree, Failure> {
        let tree = self.life.worker.launcher.plant(pid);
        let is_first = {
            let mut state = self.state.lock();
            state.trees.push(tree);
            !std::mem::replace(&mut state.has_told_pid, true)
        };
        if self.is_ending() {
            return Err(Failure::new("the task is being stopped"));
        }
        if is_first {
            self.post(|news| news.report.pid = Some(pid));
        }
        Ok(tree)
    }

    /// Lets what a process has left in the background live on, for as long as the worker does.
    pub fn release(&self, tree: Tree) {
        if !self.is_ending() {
            self.state.lock().trees.retain(|other| *other != tree);
        }
    }

    pub(in crate::worker) fn has_processes(&self) -> bool {
        !self.state.lock().trees.is_empty()
    }

    pub(in crate::worker) async fn end_processes(&self) {
        let trees = self.state.lock().trees.clone();
        if !trees.is_empty() {
            process::end(Target::Trees(trees.clone()), GRACE).await;
            self.state.lock().trees.retain(|tree| !trees.contains(tree));
        }
    }

    /// Logs what a process prints, until it has `exited` and its pipe is closed.
    pub async fn copy_output<T>(&self, pipe: pipe::Receiver, exited: impl Future<Output = T>) -> T {
        self.follow(pipe, exited, |output| self.append(output)).await
    }

    async fn follow<T>(
        &self,
        mut pipe: pipe::Receiver,
        exited: impl Future<Output = T>,
        mut take: impl FnMut(&[u8]),
    ) -> T {
        let mut exited = pin!(exited);
        let status = {
            let mut copy = pin!(async {
                let mut output = Vec::with_capacity(READ_BYTES);
                while pipe.read_buf(&mut output).await.is_ok_and(|read| read > 0) {
                    take(&output);
                    output.clear();
                    self.room_in_log().await;
                }
            });
            let status = tokio::select! {
                biased;
                () = &mut copy => return exited.await,
                status = &mut exited => status,
            };
            if timeout(LINGER, copy).await.is_ok() {
                return status;
            }
            status
        };
        // The time may have gone on waiting for the server, with the last output still in the pipe.
        let mut output = Vec::with_capacity(PIPE_BYTES);
        pipe.try_read_buf(&mut output).unwrap_or_default();
        take(&output);
        if !matches!(pipe.try_read(&mut [0]), Ok(0)) {
            self.log("A process in the background still holds the output open; what it prints is no longer logged");
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        status
    }

    pub(super) async fn run_shell(&self, script: Script<'_>) -> Result<Exit, Failure> {
        if script.command.contains('\0') {
            return Err(Failure::new("`bash_command` holds a NUL character, which no command can"));
        }
        let mut decoder = script.output_encoding.map(decoder).transpose()?.flatten();
        let shells = &self.life.worker.shells;
        let _turn = if script.is_poke { Some(shells.pokes.acquire().await) } else { None };
        let broken = |error: std::io::Error| Failure::new(format!("bash cannot be run: {error}"));
        let Shell { mut child, mut input, output, scratch: _scratch } = shells.take(&script).await.map_err(broken)?;
        let tree = self.adopt(child.pid())?;
        let exited = async {
            // A shell that does not take its command has ended, and its status says why.
            input.write_all(Shell::prelude(&script).as_bytes()).await.unwrap_or_default();
            drop(input);
            child.wait().await
        };
        let mut last_line = LastLine::new(self.welcome().limits.max_xcom_bytes);
        let status = self.follow(output, exited, |output| {
            let decoded = decoder.as_mut().map(|decoder| decode(decoder, output));
            let output = decoded.as_ref().map_or(output, |text| text.as_bytes());
            last_line.push(output);
            self.append(output);
        });
        let status = status.await.map_err(broken)?;
        // What a failed command leaves running must not meet its retry.
        if status.success() || script.is_poke {
            self.release(tree);
        }
        let code = status.code().or(status.signal().map(|signal| -signal)).unwrap_or(-1);
        Ok(Exit { code, last_line: last_line.into_text() })
    }
}

/// Takes Python's names of encodings. UTF-8 needs no decoder.
fn decoder(name: &str) -> Result<Option<Decoder>, Failure> {
    let label = name.to_lowercase().replace('_', "-");
    let spellings =
        [name.into(), label.replace('-', ""), label.replace("cp", "windows-"), label.replace("cp932", "ms932"), label];
    let encoding = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    let encoding =
        encoding.ok_or_else(|| Failure::new(format!("`output_encoding`: `{name}` is not a known encoding")))?;
    Ok((encoding != UTF_8).then(|| encoding.new_decoder()))
}

fn decode(decoder: &mut Decoder, bytes: &[u8]) -> String {
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
    let _all_read = decoder.decode_to_string(bytes, &mut text, false);
    text
}

/// The last line of a stream, in bounded memory.
struct LastLine {
    bytes: Vec<u8>,
    length: usize,
    limit: usize,
    is_complete: bool,
}

impl LastLine {
    fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), length: 0, limit, is_complete: false }
    }

    fn push(&mut self, output: &[u8]) {
        let Some(&last) = output.last() else { return };
        let body = output.strip_suffix(b"\n").unwrap_or(output);
        let line = body.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        if self.is_complete || line.len() < body.len() {
            self.bytes.clear();
            self.length = 0;
        }
        self.is_complete = last == b'\n';
        self.length += line.len();
        if self.length <= self.limit {
            self.bytes.extend_from_slice(line);
        }
    }

    fn into_text(self) -> Result<String, Failure> {
        let what = "the last line of output, which becomes an XCom unless `do_xcom_push` is off, in bytes,";
        limits::within(what, self.length, self.limit, "DAGWIND_MAX_XCOM_BYTES").map_err(Failure::new)?;
        Ok(String::from_utf8_lossy(&self.bytes).trim_end().into())
    }
}
