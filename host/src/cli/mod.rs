//! The command line. Each command has a file or folder of its name. `flags`, `install`, `output` and `signature` hold what
//! commands share.

mod add;
mod approve;
mod build;
mod dev;
mod diff;
mod flags;
mod init;
mod inspect;
mod install;
mod migrate;
mod new;
mod output;
mod push;
mod rbac;
mod release;
mod replay;
mod rollout;
mod run;
mod signature;
mod status;
mod why;

use std::process::{ExitCode, Termination};

use clap::{CommandFactory as _, Parser, Subcommand};
use oarlock_core::base::size::Size;
use oarlock_core::base::text::printable;

use self::flags::host_namespace;
use self::output::{note, show, show_difference, show_objects, unit_name};

const ADMIN_ADDRESS: &str = "127.0.0.1:9780";

/// The exit code for an error in `diff` and `replay`, which use 1 for a normal result.
const ERROR_EXIT_CODE: u8 = 2;

/// Runs Kubernetes controllers that are shipped as .wasm files.
#[derive(Parser)]
#[command(name = "oarlock", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    New(new::New),
    Init(init::Init),
    Build(build::Build),
    Dev(dev::Dev),
    Run(run::Run),
    Inspect(inspect::Inspect),
    Add(add::Add),
    Push(push::Push),
    Rbac(rbac::Rbac),
    Status(status::Status),
    Why(why::Why),
    Diff(diff::Diff),
    Replay(replay::Replay),
    #[command(subcommand)]
    Rollout(rollout::Rollout),
    Approve(approve::Approve),
    Release(release::Release),
    Migrate(migrate::Migrate),
    /// Print a script that completes oarlock's commands in a shell.
    Completions {
        shell: clap_complete::Shell,
    },
    /// The child process in which the host compiles a module.
    #[command(hide = true)]
    CompileModule {
        #[arg(long)]
        memory: Size,
        #[arg(long)]
        compact: bool,
        #[arg(long, value_enum, default_value_t)]
        compiler: crate::wasm::Compiler,
    },
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let on_error = if matches!(command, Command::Diff(_) | Command::Replay(_)) { ERROR_EXIT_CODE } else { 1 };
    let result = match command {
        Command::New(new) => block_on(new.run()),
        Command::Init(init) => block_on(init.run()),
        Command::Build(build) => block_on(build.run()),
        Command::Dev(dev) => block_on(dev.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oarlock", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        Command::Run(run) => block_on(run.run()),
        Command::Inspect(inspect) => block_on(inspect.run()),
        Command::Add(add) => block_on(add.run()),
        Command::Push(push) => block_on(push.run()),
        Command::Rbac(rbac) => rbac.run().map(|()| ExitCode::SUCCESS),
        Command::Status(status) => status.run().map(|()| ExitCode::SUCCESS),
        Command::Why(why) => why.run().map(|()| ExitCode::SUCCESS),
        Command::Diff(diff) => block_on(diff.run()),
        Command::Replay(replay) => block_on(replay.run()),
        Command::Rollout(rollout) => block_on(rollout.run()),
        Command::Approve(approve) => block_on(approve.run()),
        Command::Release(release) => block_on(release.run()),
        Command::Migrate(migrate) => block_on(migrate.run()),
        Command::CompileModule { memory, compact, compiler } => {
            crate::wasm::compile_in_this_process(memory, compact, compiler)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        on_error.into()
    })
}

fn block_on(command: impl Future<Output = anyhow::Result<impl Termination>>) -> anyhow::Result<ExitCode> {
    // Half the processors are enough: these threads mostly wait, and more of them only cause idle wake-ups. Reconciles
    // that compute for long move to their own threads.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result.map(Termination::report)
}
