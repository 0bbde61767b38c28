//! The `oarlock` command.

/// The host spends an eighth of its time in the system's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    oarlock::cli::main()
}
