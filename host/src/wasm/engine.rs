//! The Wasm runtime, and the modules that it has loaded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::Context as _;
use oarlock_core::base::size::Size;
use oarlock_core::object::names::{Digest, UnitId};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Config, Enabled, InstanceAllocationStrategy, PoolingAllocationConfig, Strategy};

use super::compile::{self, CompileError, CompileLimits};
use super::cpu::{CpuShare, SlowThreads};
use super::disk_cache::{CacheOptions, DiskCache};
use super::epoch::Epochs;
use super::memory::{GuestMemory, Reservation};
use super::sandbox::{MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES, Sandbox};
use super::{LoadedModule, Module, bindings};
use crate::base::tasks::Tasks;

/// The most instances at once, for reconciles and for webhooks.
const MAX_RECONCILES: u32 = 128;
const MAX_WEBHOOK_CALLS: u32 = 32;
const MAX_INSTANCES: u32 = MAX_RECONCILES + MAX_WEBHOOK_CALLS;
const MAX_COMPILERS: usize = 2;
/// How much of its last instance's memory an idle pool slot keeps resident.
const MAX_RESIDENT_MEMORY: usize = 2 << 20;
const MAX_RESIDENT_TABLE: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// The most memory for all running reconciles together.
    pub guest_memory: Size,
    /// The most memory for all running webhooks together. No reconcile can take it.
    pub webhook_memory: Size,
    pub compile: CompileLimits,
    pub compiler: Compiler,
    pub cache: CacheOptions,
    /// Whether a loaded module keeps its file, to be put beside recordings.
    pub keeps_files: bool,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            guest_memory: Size::mebibytes(2048),
            webhook_memory: Size::mebibytes(1024),
            compile: CompileLimits { timeout: CompileLimits::ATTENDED_TIMEOUT, ..CompileLimits::default() },
            compiler: Compiler::default(),
            cache: CacheOptions::default(),
            keeps_files: false,
        }
    }
}

pub struct Engine {
    runtime: wasmtime::Engine,
    linker: Linker<Sandbox>,
    layout: Layout,
    pub options: EngineOptions,
    pub cache: DiskCache,
    epochs: Arc<Epochs>,
    memory: Arc<GuestMemory>,
    webhook_memory: Arc<GuestMemory>,
    slow_threads: SlowThreads,
    compilers: Semaphore,
    modules: Mutex<HashMap<Digest, Weak<OnceCell<Arc<Module>>>>>,
}

/// How guest memories lie in the address space. Compiled code depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// Each has 4 GiB of address space, so that code needs no bounds checks.
    Guarded,
    Compact,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Compiler {
    #[default]
    Cranelift,
    /// Compiles many times faster, to slower code.
    Winch,
}

impl Layout {
    pub fn config(self, compiler: Compiler) -> Config {
        let mut config = Config::new();
        config.strategy(if compiler == Compiler::Winch { Strategy::Winch } else { Strategy::Cranelift });
        config.epoch_interruption(true).wasm_memory64(false).wasm_backtrace_max_frames(std::num::NonZero::new(48));
        // Backtraces need neither, and for a large module they take much of the compiler's memory.
        config.generate_address_map(false).native_unwind_info(false);
        // Only the child process compiles, so the host needs no threads for it.
        config.parallel_compilation(false);
        if self == Self::Compact {
            config.memory_reservation(0).memory_guard_size(1 << 16).memory_reservation_for_growth(16 << 20);
        }
        config
    }
}

fn pooled(compiler: Compiler) -> wasmtime::Result<wasmtime::Engine> {
    let mut pool = PoolingAllocationConfig::new();
    // Wiping a used page is far quicker than faulting it in again. Only Linux 6.7 and later say which were used;
    // without that, a slot would keep and wipe the bottom of the guest's stack, which is rarely touched.
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Yes)
            .linear_memory_keep_resident(MAX_RESIDENT_MEMORY)
            .table_keep_resident(MAX_RESIDENT_TABLE);
    }
    pool.total_component_instances(MAX_INSTANCES)
        .total_stacks(MAX_INSTANCES)
        .max_core_instances_per_component(128)
        .total_core_instances(MAX_INSTANCES * 128)
        .max_core_instance_size(8 << 20)
        .max_component_instance_size(8 << 20)
        .max_memories_per_module(MAX_MEMORIES)
        .max_memories_per_component(MAX_MEMORIES)
        .total_memories(MAX_INSTANCES * MAX_MEMORIES)
        .max_tables_per_module(MAX_TABLES)
        .max_tables_per_component(MAX_TABLES)
        .total_tables(MAX_INSTANCES * MAX_TABLES)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_unused_warm_slots(8);
    wasmtime::Engine::new(
        Layout::Guarded.config(compiler).allocation_strategy(InstanceAllocationStrategy::Pooling(pool)),
    )
}

impl Engine {
    pub fn new(options: EngineOptions, tasks: &Tasks) -> anyhow::Result<Self> {
        let (runtime, layout) = match pooled(options.compiler) {
            Ok(runtime) => (runtime, Layout::Guarded),
            Err(error) => {
                tracing::warn!("running without an instance pool, which is slower: {error:#}");
                (wasmtime::Engine::new(&Layout::Compact.config(options.compiler))?, Layout::Compact)
            }
        };
        let mut linker = Linker::new(&runtime);
        // Language runtimes import all of WASI whether they use it or not. The sandbox grants none of it.
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        super::http::link(&mut linker)?;
        super::sockets::link(&mut linker)?;
        bindings::Module::add_to_linker::<_, HasSelf<_>>(&mut linker, |sandbox| sandbox)?;
        Ok(Self {
            cache: DiskCache::open(&options.cache, &runtime)?,
            epochs: Epochs::start(&runtime, tasks).context("can't start the epoch thread")?,
            slow_threads: SlowThreads::start().context("can't start the threads for slow reconciles")?,
            memory: GuestMemory::new(options.guest_memory, MAX_RECONCILES),
            webhook_memory: GuestMemory::new(options.webhook_memory, MAX_WEBHOOK_CALLS),
            compilers: Semaphore::new(MAX_COMPILERS),
            modules: Mutex::default(),
            runtime,
            linker,
            layout,
            options,
        })
    }

    /// The module with this digest, if a plugin still holds it.
    pub fn loaded(&self, digest: &Digest) -> Option<LoadedModule> {
        let cell = self.modules.lock().get(digest)?.upgrade()?;
        Some(LoadedModule::new(cell.get()?.clone(), cell))
    }

    /// Links a module, unless it is already loaded, and compiles it first unless the cache has its code.
    pub async fn load(&self, digest: &Digest, bytes: &[u8]) -> Result<LoadedModule, CompileError> {
        let cell = {
            let mut modules = self.modules.lock();
            modules.retain(|_, module| module.strong_count() > 0);
            let cell = modules.get(digest).and_then(Weak::upgrade).unwrap_or_default();
            modules.insert(digest.clone(), Arc::downgrade(&cell));
            cell
        };
        let load = || async {
            let component = if let Some(component) = compile::cached(&self.runtime, &self.cache, digest).await {
                component
            } else {
                let _permit = self.compilers.acquire().await;
                let compiled =
                    compile::compile(&self.runtime, self.layout, &self.options, &self.cache, digest, bytes).await;
                self.trim_cache().await;
                compiled?
            };
            let mut module = Module::link(&self.linker, &component, digest.clone(), self.epochs.clone(), &self.cache)?;
            module.file = self.options.keeps_files.then(|| bytes.into());
            Ok::<_, CompileError>(Arc::new(module))
        };
        let module = cell.get_or_try_init(load).await?.clone();
        Ok(LoadedModule::new(module, cell))
    }

    /// Puts a module's file in the cache, for when its source is out of reach.
    pub async fn keep(&self, digest: &Digest, bytes: Arc<Vec<u8>>) {
        self.cache.keep_module(digest, bytes).await;
        self.trim_cache().await;
    }

    async fn trim_cache(&self) {
        let in_use = |(digest, module): (&Digest, &Weak<_>)| (module.strong_count() > 0).then(|| digest.clone());
        let loaded: Vec<Digest> = self.modules.lock().iter().filter_map(in_use).collect();
        self.cache.trim(&loaded).await;
    }

    /// Waits until `unit` may run one more instance of up to `limit`.
    pub async fn reserve(&self, unit: &UnitId, limit: Size) -> Reservation {
        self.memory.reserve(unit, limit).await
    }

    /// Like [`Engine::reserve`], from the memory that is kept for webhooks.
    pub async fn reserve_for_webhook(&self, unit: &UnitId, limit: Size) -> Reservation {
        self.webhook_memory.reserve(unit, limit).await
    }

    /// The share of the processors for one plugin's webhooks.
    pub fn urgent_cpu_share(&self) -> CpuShare {
        self.cpu_share().urgent()
    }

    /// A new unit's share of the processors.
    pub fn cpu_share(&self) -> CpuShare {
        self.slow_threads.cpu_share()
    }
}

#[cfg(test)]
impl Engine {
    /// An engine for tests on paused time, with `module` compiled in its cache. A test binary can't act as the child
    /// process that compiles, so this compiles in place, and only if no earlier run has.
    pub async fn with_compiled(module: &[u8], tasks: &Tasks) -> Self {
        static COMPILING: Semaphore = Semaphore::const_new(1);
        let folder = Some(concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-cache").into());
        let options = EngineOptions { cache: CacheOptions { folder, ..Default::default() }, ..Default::default() };
        let engine = Self { slow_threads: SlowThreads::on_current_runtime(), ..Self::new(options, tasks).unwrap() };
        let (digest, _permit) = (Digest::of(module), COMPILING.acquire().await);
        if engine.cache.code(&digest).await.is_none() {
            let compiler =
                wasmtime::Engine::new(engine.layout.config(Compiler::default()).parallel_compilation(true)).unwrap();
            let code = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&code, compiler.precompile_component(module).unwrap()).unwrap();
            engine.cache.keep_code(&digest, code.into_file()).await.unwrap();
        }
        engine
    }
}
