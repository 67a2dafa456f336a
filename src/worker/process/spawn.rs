//! Starts a program without copying this large process.
//!
//! It is `posix_spawn` less two costs that glibc's has for each child: a call or two for each of 64 signals, and a
//! stack that is mapped and unmapped, which interrupts every core that runs one of our threads.

use std::{
    ffi::{CString, OsStr, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    ptr,
    sync::LazyLock,
};

use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow},
};

use super::Program;

/// `execvpe` builds a path on it.
const STACK_BYTES: usize = 64 << 10;

/// Those that `exec` would leave ignored, and those whose handlers would tell this process to stop.
static SIGNALS_TO_RESET: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    let is_ignored = |&signal: &c_int| {
        let mut action = MaybeUninit::<libc::sigaction>::uninit();
        // SAFETY: no action is set, and the present one is read only once the call has written it.
        unsafe {
            libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0
                && action.assume_init().sa_sigaction == libc::SIG_IGN
        }
    };
    (1..=libc::SIGRTMAX()).filter(is_ignored).chain([libc::SIGTERM, libc::SIGINT]).collect()
});

/// All that the child needs. It shares our memory until its `exec`, so it must neither allocate nor take a lock.
struct Launch<'a> {
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    folder: Option<CString>,
    descriptors: Vec<c_int>,
    signals: &'a [c_int],
    failure: Option<Errno>,
}

/// Returns the child's pid once it runs the program, in a session of its own.
pub fn spawn(program: &Program) -> io::Result<i32> {
    let text = |text: &OsStr| CString::new(text.as_bytes());
    let variable = |name: &OsStr, value: &OsStr| {
        CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).map_err(io::Error::other)
    };
    let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
    let words = [&program.path].into_iter().chain(program.arguments);
    let words: Vec<CString> = words.map(|word| text(word)).collect::<Result<_, _>>()?;
    let variables = program.environment.iter().map(|(name, value)| variable(name, value));
    let variables: Vec<CString> = variables.collect::<Result<_, _>>()?;
    let mut launch = Launch {
        arguments: pointers(&words),
        environment: pointers(&variables),
        folder: program.folder.map(|folder| text(folder.as_os_str())).transpose()?,
        descriptors: program.descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
        signals: &SIGNALS_TO_RESET,
        failure: None,
    };

    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_BYTES / size_of::<u128>()];
    let (top, flags) = (stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this thread is suspended until the child has left its stack and `launch`, and no handler runs in it.
    let pid = Errno::result(unsafe { libc::clone(child, top, flags, (&raw mut launch).cast()) });
    mask.thread_set_mask()?;
    match (pid?, launch.failure) {
        (pid, None) => Ok(pid),
        (pid, Some(failure)) => {
            nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(pid), None)?;
            Err(failure.into())
        }
    }
}

extern "C" fn child(launch: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Launch`, and does not touch it meanwhile.
    let launch = unsafe { &mut *launch.cast::<Launch>() };
    launch.failure = launch.become_program().err();
    127
}

impl Launch<'_> {
    fn become_program(&self) -> Result<(), Errno> {
        // SAFETY: each call is a bare system call, or for `execvpe` a few, and its strings and lists end in a null.
        unsafe {
            Errno::result(libc::setsid())?;
            let mut number = 0;
            for &descriptor in &self.descriptors {
                Errno::result(libc::dup2(descriptor, number))?;
                // `dup2` leaves this set if the descriptor has its number already.
                if descriptor == number {
                    Errno::result(libc::fcntl(number, libc::F_SETFD, 0))?;
                }
                number += 1;
            }
            closefrom(number);
            if let Some(folder) = &self.folder {
                Errno::result(libc::chdir(folder.as_ptr()))?;
            }
            for &signal in self.signals {
                libc::signal(signal, libc::SIG_DFL);
            }
            SigSet::empty().thread_set_mask()?;
            Errno::result(libc::execvpe(self.arguments[0], self.arguments.as_ptr(), self.environment.as_ptr()))
                .map(drop)
        }
    }
}

unsafe extern "C" {
    /// In glibc since 2.34, where it allocates nothing, but not in the `libc` crate.
    fn closefrom(lowest: c_int);
}
