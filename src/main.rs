use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Otherwise a server that falls idle keeps what its last burst of work has freed.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    dagwind::cli::main()
}
