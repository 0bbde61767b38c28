//! Compiles a module in a child process.
//!
//! The compiler's memory goes with the child, and a module that is made to hang or swell it harms only the child.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::os::fd::AsRawFd as _;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use oarlock_core::base::size::Size;
use oarlock_core::base::text::shorten;
use oarlock_core::object::names::Digest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt as _;
use wasmtime::component::Component;

use super::disk_cache::{DiskCache, is_noexec};
use super::engine::{Compiler, EngineOptions, Layout};

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
/// The exit code by which the child says that the module itself is at fault.
const REJECTED: u8 = 3;
/// Each thread of the compiler adds to its peak of memory.
const MAX_THREADS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct CompileLimits {
    pub timeout: Duration,
    pub memory: Size,
}

impl CompileLimits {
    /// For commands that have no flag for it. Their user can interrupt them, and may have a slow or busy machine.
    pub const ATTENDED_TIMEOUT: Duration = Duration::from_mins(20);
}

impl Default for CompileLimits {
    fn default() -> Self {
        Self { timeout: Duration::from_mins(2), memory: Size::mebibytes(2048) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("it is not a WebAssembly file; use the .wasm file that a build for wasm32-wasip2 makes")]
    NotWasm,
    #[error("it is a core module, not a component; build it for wasm32-wasip2")]
    CoreModule,
    #[error("it is not a valid component ({0}); if it was cut short, copy it again")]
    Invalid(String),
    #[error("compiling it took over {0:?}; make it smaller, or raise --compile-timeout")]
    TooSlow(Duration),
    #[error(
        "the compiler died, most likely at its limit of {0}; build a Rust module without fat LTO, take needless imports out of a Go entry point, or raise the host's --compile-memory"
    )]
    TooBig(Size),
    #[error("{0}")]
    Incompatible(String),
    #[error(
        "compiled code can't run from the temporary folder, which is mounted noexec; set --cache-dir or TMPDIR to a folder that is not"
    )]
    NoExec,
    /// A failure of the host and not of the module, so a retry may succeed.
    #[error("the host can't compile it in its temporary folder: {0}")]
    Host(#[from] std::io::Error),
}

/// The module's code from an earlier compile, if the cache has it and this runtime takes it.
pub(super) async fn cached(runtime: &wasmtime::Engine, cache: &DiskCache, digest: &Digest) -> Option<Component> {
    map(runtime, &cache.code(digest).await?).ok()
}

pub(super) async fn compile(
    runtime: &wasmtime::Engine,
    layout: Layout,
    &EngineOptions { compile: limits, compiler, .. }: &EngineOptions,
    cache: &DiskCache,
    digest: &Digest,
    bytes: &[u8],
) -> Result<Component, CompileError> {
    if !bytes.starts_with(MAGIC) {
        return Err(CompileError::NotWasm);
    }
    if bytes.starts_with(CORE_MODULE) {
        return Err(CompileError::CoreModule);
    }
    let code = tempfile::Builder::new()
        .prefix("oarlock-code-")
        .tempfile()
        .or_else(|error| cache.scratch(digest).ok_or(error))?;
    let mut child = tokio::process::Command::new(own_program()?)
        .args(["compile-module", "--memory", &limits.memory.to_string()])
        .args((layout == Layout::Compact).then_some("--compact"))
        .args((compiler == Compiler::Winch).then_some("--compiler=winch"))
        .env_clear()
        // Otherwise the allocator takes a gigabyte before the child can set its limit.
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        // Returning freed memory at once takes a fifth off the peak.
        .env("MIMALLOC_PURGE_DELAY", "0")
        .env(
            "RAYON_NUM_THREADS",
            std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).to_string(),
        )
        .stdin(Stdio::piped())
        .stdout(code.reopen()?)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let run = async move {
        if let Some(mut input) = child.stdin.take() {
            // If the child dies first, its exit status says more than the broken pipe.
            _ = input.write_all(bytes).await;
        }
        child.wait_with_output().await
    };
    let output =
        tokio::time::timeout(limits.timeout, run).await.map_err(|_| CompileError::TooSlow(limits.timeout))??;
    let stderr = shorten(String::from_utf8_lossy(&output.stderr).trim(), 500).into_owned();
    match output.status.code() {
        Some(0) => {}
        Some(1) => return Err(std::io::Error::other(stderr).into()),
        Some(code) if code == i32::from(REJECTED) => return Err(CompileError::Invalid(stderr)),
        _ => return Err(CompileError::TooBig(limits.memory)),
    }
    let kept = cache.keep_code(digest, code.reopen()?).await;
    map(runtime, kept.as_ref().unwrap_or(code.as_file()))
}

/// `code` must be what our own child has just made, or what the cache has verified.
fn map(runtime: &wasmtime::Engine, code: &File) -> Result<Component, CompileError> {
    if is_noexec(code) {
        return Err(CompileError::NoExec);
    }
    // Open it by its descriptor, because its name may now belong to another file.
    let descriptors = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    // SAFETY: wasmtime trusts precompiled code, and needs the file to stay as it is. A compiler of ours made it, in a
    // file that only this user can write, and no host writes to such a file again.
    #[allow(unsafe_code)]
    let component = unsafe { Component::deserialize_file(runtime, format!("{descriptors}/{}", code.as_raw_fd())) };
    component.map_err(|error| CompileError::Incompatible(format!("the host can't load it: {error:#}")))
}

/// On Linux, this very binary even if an upgrade has replaced the file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The child's side: a module on standard input, its code on standard output.
pub fn compile_in_this_process(
    memory: Size,
    compact: bool,
    compiler: Compiler,
) -> anyhow::Result<std::process::ExitCode> {
    let max = getrlimit(Resource::Data).maximum.map_or(memory.0, |maximum| maximum.min(memory.0));
    // Not every system has these limits; the parent's timeout holds everywhere.
    _ = setrlimit(Resource::Data, Rlimit { current: Some(max), maximum: Some(max) });
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    _ = rustix::process::nice(5);
    let mut bytes = Vec::new();
    if std::io::stdin().read_to_end(&mut bytes).is_err_and(|error| error.kind() == std::io::ErrorKind::OutOfMemory) {
        std::process::abort();
    }
    let layout = if compact { Layout::Compact } else { Layout::Guarded };
    match wasmtime::Engine::new(layout.config(compiler).parallel_compilation(true))?.precompile_component(&bytes) {
        Ok(code) => {
            let mut output = std::io::stdout();
            output.write_all(&code).and_then(|()| output.flush())?;
            Ok(std::process::ExitCode::SUCCESS)
        }
        Err(error) if error.is::<wasmtime::OutOfMemory>() => std::process::abort(),
        Err(error) => {
            eprintln!("{}", error.root_cause());
            Ok(REJECTED.into())
        }
    }
}
