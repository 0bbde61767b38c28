//! Lets a module's instances start from a copy of one that has been set up. See the interface `snapshots`.

use std::io::Write as _;
use std::sync::Arc;
use std::time::Instant;

use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::debug::recording::Random;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::descriptor::DescribeRequest;
use parking_lot::Mutex;
use serde::Deserialize as _;
use tokio::sync::OnceCell;
use wasm_encoder::{ConstExpr, DataSection, ExportKind, ExportSection, MemorySection, MemoryType};
use wasmtime::component::{Component, ComponentExportIndex, Linker, WasmList};

use super::bindings::ModulePre;
use super::calls::SETUP_TIMEOUT;
use super::disk_cache::DiskCache;
use super::sandbox::{Environment, Sandbox, Start};
use super::time_limit::TimeLimit;
use super::{Fault, Imports, Module, NoCluster, Reservation};

/// The core module from which such a component takes its memory.
pub const IMAGE_IMPORT: &str = "memory-image";
const PAGE: usize = 1 << 16;

/// The first random bytes of `prepare`, from which Go's runtime seeds its hash tables. They pass through the imports of
/// each call, so that a replay iterates over maps in the recorded order.
type Seed = [u8; 128];

/// What a module needs for linking to any image of its memory.
pub struct Snapshots {
    pub linker: Linker<Sandbox>,
    pub component: Component,
    pub prepare: ComponentExportIndex,
    pub memory: ComponentExportIndex,
    pub cache: DiskCache,
}

pub struct Snapshot {
    pub linked: ModulePre<Sandbox>,
    pub began: Instant,
}

/// One unit's config, and the snapshot that was taken with it.
pub struct Setup {
    pub request: String,
    pub environment: Environment,
    seed: Seed,
    snapshot: OnceCell<Snapshot>,
}

impl Setup {
    pub fn new(module: &Module, request: &DescribeRequest) -> Self {
        // The module checks its config, and says what is wrong with it.
        let config = request.config.filter(|_| module.snapshots.is_some());
        let environment = config.and_then(|config| Environment::deserialize(config).ok()).unwrap_or_default();
        Self {
            request: serde_json::json!(request).to_string(),
            environment,
            seed: rand::random(),
            snapshot: OnceCell::new(),
        }
    }

    /// None for a module that takes no snapshots.
    pub async fn snapshot(
        &self,
        module: &Module,
        imports: &dyn Imports,
        memory: &Reservation,
    ) -> Result<Option<&Snapshot>, Fault> {
        let Some(snapshots) = &module.snapshots else { return Ok(None) };
        let mut seed = self.seed;
        imports.random(Random::Secure, &mut seed);
        self.snapshot.get_or_try_init(|| Box::pin(self.take(module, snapshots, seed, memory))).await.map(Some)
    }

    async fn take(
        &self,
        module: &Module,
        snapshots: &Snapshots,
        seed: Seed,
        memory: &Reservation,
    ) -> Result<Snapshot, Fault> {
        let (began, imports) = (Instant::now(), Arc::new(Seeded(Mutex::new(seed.into_iter()))));
        let prepared = module.run(
            Start::Fresh(&self.environment),
            imports,
            memory,
            TimeLimit::Own(SETUP_TIMEOUT),
            async move |store| {
                let instance = module.linked.instance_pre().instantiate_async(&mut *store).await?;
                let prepare =
                    instance.get_typed_func::<(&str, u64), (Result<(), String>,)>(&mut *store, snapshots.prepare)?;
                if let (Err(why),) = prepare.call_async(&mut *store, (&self.request, memory.limit.0)).await? {
                    return Ok(Err(why));
                }
                store.set_hostcall_fuel(memory.limit.as_usize());
                let read = instance.get_typed_func::<(), (WasmList<u8>,)>(&mut *store, snapshots.memory)?;
                let (bytes,) = read.call_async(&mut *store, ()).await?;
                Ok(Ok(image(bytes.as_le_slice(&*store))))
            },
        );
        let late = || Fault::plain(format!("the module's setup ran past the limit of {SETUP_TIMEOUT:?}"));
        let image = prepared
            .await
            .ok_or_else(late)??
            .map_err(|why| Fault::plain(format!("the module's setup failed: {why}")))?;
        let linked = snapshots.link_mapped(image, &module.digest).await;
        let linked =
            linked.map_err(|error| Fault::plain(format!("the host can't keep the module's snapshot: {error:#}")))?;
        Ok(Snapshot { linked, began })
    }
}

impl Snapshots {
    pub fn link_blank(&self) -> wasmtime::Result<ModulePre<Sandbox>> {
        self.link(&wasmtime::Module::from_binary(self.linker.engine(), &image(&[]))?)
    }

    /// The image goes into a file with no name, so that it takes no memory until its pages are used.
    async fn link_mapped(&self, image: Vec<u8>, digest: &Digest) -> wasmtime::Result<ModulePre<Sandbox>> {
        let runtime = self.linker.engine().clone();
        let mut file = self.cache.scratch(digest).map_or_else(tempfile::tempfile, |named| Ok(named.into_file()))?;
        let map = move || {
            file.write_all(&runtime.precompile_module(&image)?)?;
            // SAFETY: this runtime has just compiled it, and nothing else can open the file.
            #[allow(unsafe_code)]
            unsafe {
                wasmtime::Module::deserialize_open_file(&runtime, file)
            }
        };
        self.link(&tokio::task::spawn_blocking(map).await??)
    }

    fn link(&self, image: &wasmtime::Module) -> wasmtime::Result<ModulePre<Sandbox>> {
        let mut linker = self.linker.clone();
        linker.root().module(IMAGE_IMPORT, image)?;
        ModulePre::new(linker.instantiate_pre(&self.component)?)
    }
}

/// A core module that has no code, and exports a memory with these contents.
fn image(contents: &[u8]) -> Vec<u8> {
    let minimum = contents.len().div_ceil(PAGE) as u64;
    let memory = MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let mut module = wasm_encoder::Module::new();
    module.section(MemorySection::new().memory(memory));
    module.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
    module.section(DataSection::new().active(0, &ConstExpr::i32_const(0), contents.iter().copied()));
    module.finish()
}

/// The imports during `prepare`.
struct Seeded(Mutex<<Seed as IntoIterator>::IntoIter>);

#[async_trait::async_trait]
impl Imports for Seeded {
    async fn answer(&self, call: Call) -> Answer {
        NoCluster.answer(call).await
    }

    fn random(&self, source: Random, bytes: &mut [u8]) {
        if source == Random::Secure {
            bytes.iter_mut().zip(&mut *self.0.lock()).for_each(|(byte, seeded)| *byte = seeded);
        }
    }
}
