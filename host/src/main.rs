//! The `oarlock` command.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The host spends an eighth of its time in the system's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    raise_open_file_limit();
    oarlock::cli::main()
}

/// The usual soft limit of 1,024 is there for programs that call `select`, which this one does not.
fn raise_open_file_limit() {
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    // macOS reports no hard limit, but may refuse more than its `OPEN_MAX`.
    for wanted in [1 << 20, 10_240] {
        let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
        if wanted <= current || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}
