//! A compiled module, linked to the host.

use std::sync::Arc;

use oarlock_core::base::text::shorten;
use oarlock_core::call::exchange::{Call, Level};
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::descriptor::WORLD;
use wasmtime::Store;
use wasmtime::component::{Component, ComponentExportIndex, Linker};

use super::bindings::ModulePre;
use super::disk_cache::DiskCache;
use super::epoch::Epochs;
use super::fault::own_output;
use super::memory::Reservation;
use super::sandbox::{Sandbox, Start};
use super::snapshot::Snapshots;
use super::time_limit::TimeLimit;
use super::{CompileError, Fault, Imports};

const EXPORT: &str = "oarlock:reconcile/controllers@";

pub struct Module {
    pub digest: Digest,
    /// The version of the world that it was built for.
    pub world: String,
    pub imports: Vec<String>,
    pub exports: Vec<String>,
    /// The `.wasm` file, if the engine keeps those.
    pub file: Option<Arc<[u8]>>,
    /// Makes instances that start from nothing.
    pub(super) linked: ModulePre<Sandbox>,
    /// The function of the optional interface `webhooks`.
    pub(super) review: Option<ComponentExportIndex>,
    /// The function of the optional interface `events`.
    pub(super) map_events: Option<ComponentExportIndex>,
    pub(super) snapshots: Option<Snapshots>,
    epochs: Arc<Epochs>,
}

impl Module {
    pub(super) fn link(
        linker: &Linker<Sandbox>,
        component: &Component,
        digest: Digest,
        epochs: Arc<Epochs>,
        cache: &DiskCache,
    ) -> Result<Self, CompileError> {
        let signature = component.component_type();
        let exports: Vec<String> = signature.exports(linker.engine()).map(|(name, _)| name.into()).collect();
        let Some(world) = exports.iter().find_map(|name| name.strip_prefix(EXPORT)) else {
            let exports = if exports.is_empty() { "nothing".into() } else { exports.join(", ") };
            return Err(CompileError::Incompatible(format!(
                "it exports {}, not the world oarlock:reconcile@{WORLD}; build it with oarlock-sdk and its export! macro",
                shorten(&exports, 300),
            )));
        };
        let incompatible = |detail: String| {
            CompileError::Incompatible(format!(
                "it is built for oarlock:reconcile@{}, and this host has oarlock:reconcile@{WORLD}{detail}; rebuild it \
                 with the SDK of this host's release, or run it on a host of its own release",
                shorten(world, 40),
            ))
        };
        // Within one minor version the world only gains functions, and linking shows whether any is missed.
        if !world.split('.').take(2).eq(WORLD.split('.').take(2)) {
            return Err(incompatible(String::new()));
        }
        let optional = |interface: &str, function: &str| {
            let interface =
                component.get_export_index(None, format!("oarlock:reconcile/{interface}@{WORLD}").as_str())?;
            component.get_export_index(Some(&interface), function)
        };
        let (review, map_events) = (optional("webhooks", "review"), optional("events", "map-events"));
        let snapshots =
            (optional("snapshots", "prepare").zip(optional("snapshots", "memory"))).map(|(prepare, memory)| {
                Snapshots {
                    linker: linker.clone(),
                    component: component.clone(),
                    prepare,
                    memory,
                    cache: cache.clone(),
                }
            });
        let linked = match &snapshots {
            Some(snapshots) => snapshots.link_blank(),
            None => linker.instantiate_pre(component).and_then(ModulePre::new),
        };
        let linked = linked.map_err(|error| incompatible(format!(" ({})", shorten(&format!("{error:#}"), 500))))?;
        let imports = signature.imports(linker.engine()).map(|(name, _)| name.into()).collect();
        Ok(Self {
            digest,
            world: world.into(),
            imports,
            exports,
            file: None,
            linked,
            review,
            map_events,
            snapshots,
            epochs,
        })
    }

    pub fn exports_events(&self) -> bool {
        self.map_events.is_some()
    }

    pub fn exports_webhooks(&self) -> bool {
        self.review.is_some()
    }

    /// `call` makes an instance and calls it. None if the time runs out.
    pub(super) async fn run<T: Send>(
        &self,
        start: Start<'_>,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        limit: TimeLimit,
        call: impl AsyncFnOnce(&mut Store<Sandbox>) -> wasmtime::Result<T>,
    ) -> Option<Result<T, Fault>> {
        let mut store = Sandbox::store(self.linked.engine(), imports.clone(), memory.limit, start);
        // Epochs make a busy guest give way; this timeout then drops it, and a sleeping one too.
        let run = self.epochs.tick_during(call(&mut store));
        let result = limit.run(run).await;
        let sandbox = store.data();
        memory.note_use(sandbox.memory.used);
        // A panic's message goes into the fault instead.
        let outputs = [sandbox.stdout.text(), own_output(&sandbox.stderr.text()).to_owned()];
        let result = result.map(|result| result.map_err(|error| Fault::trap(&error, sandbox)));
        for message in outputs.into_iter().filter(|output| !output.is_empty()) {
            imports.answer(Call::Log { level: Level::Info, message }).await;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use oarlock_core::base::size::Size;
    use oarlock_core::call::Outcome;
    use oarlock_core::object::names::UnitId;

    use super::*;
    use crate::base::tasks::Tasks;
    use crate::wasm::engine::Layout;
    use crate::wasm::memory::GuestMemory;
    use crate::wasm::{CacheOptions, Compiler, LoadedModule, NoCluster};

    #[test]
    fn the_world_version_is_that_of_the_wit_file() {
        assert!(include_str!("../../../wit/reconcile.wit").contains(&format!("package oarlock:reconcile@{WORLD};")));
    }

    #[tokio::test]
    async fn a_module_built_for_0_1_0_loads_in_a_host_whose_world_has_gained_a_function() {
        let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-modules/puppet.wasm"))
            .expect("run `make test`");
        let runtime = wasmtime::Engine::new(&Layout::Guarded.config(Compiler::Cranelift)).unwrap();
        let component = Component::new(&runtime, &bytes).unwrap();

        // The later host has nothing at 0.1.0. Its `log` tells that the module's call reached it.
        let mut linker = Linker::new(&runtime);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker).unwrap();
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker).unwrap();
        let (called, calls) = std::sync::mpsc::channel();
        let cluster = [
            "get",
            "list",
            "create",
            "update",
            "apply",
            "patch",
            "delete",
            "keep-child",
            "free-child",
            "on-done",
            "gained",
        ];
        for (interface, functions) in [
            ("cluster", &cluster[..]),
            ("report", &["log", "event"]),
            ("stash", &["get", "set", "delete"]),
            ("network", &["send-http"]),
            ("pods", &["exec", "log"]),
            ("metrics", &["add-sample"]),
        ] {
            let mut instance = linker.instance(&format!("oarlock:reconcile/{interface}@0.1.1")).unwrap();
            for &function in functions {
                let called = called.clone();
                instance.func_new(function, move |_, _, _, _| Ok(called.send(function)?)).unwrap();
            }
        }

        assert!(component.get_export_index(None, "oarlock:reconcile/controllers@0.1.1").is_some());

        let epochs = Epochs::start(&runtime, &Tasks::default()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let options = CacheOptions { folder: Some(folder.path().join("cache")), ..CacheOptions::default() };
        let cache = DiskCache::open(&options, &runtime).unwrap();
        let module = Arc::new(Module::link(&linker, &component, Digest::of(&bytes), epochs, &cache).unwrap());
        let module = LoadedModule::new(module, Arc::default());
        let (size, charged_to) = (Size::mebibytes(64), UnitId::loading(&"p".parse().unwrap()));
        let memory = GuestMemory::new(size, 1).reserve(&charged_to, size).await;
        let request = r#"{"controller":"puppet","namespace":"","name":"","phase":"apply","config":{"singleton":true}}"#;
        let outcome =
            module.reconcile(request.into(), None, Arc::new(NoCluster), &memory, Duration::from_mins(1)).await;
        assert_eq!((module.world.as_str(), outcome.unwrap(), calls.try_recv()), ("0.1.0", Outcome::Done, Ok("log")));
    }
}
