//! All that one instance has, and the limits on it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use oarlock_core::base::size::Size;
use oarlock_core::write::MAX_BODY;
use serde::Deserialize;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::Imports;
use super::ambient::Ambient;
use super::http::Http;
use super::output::Output;
use super::tcp::Transfers;

pub const MAX_MEMORIES: u32 = 2;
pub const MAX_TABLES: u32 = 8;
pub const MAX_TABLE_ELEMENTS: usize = 250_000;
const MAX_HEADERS: usize = 32 << 10;
const MAX_HANDLES: usize = 1024;
/// The most that one call may hand the host. Above the limit on a body, so that a large body gets a typed error.
pub const MAX_CALL: Size = Size(MAX_BODY as u64 + (1 << 20));

pub struct Sandbox {
    pub imports: Arc<dyn Imports>,
    pub stdout: Output,
    pub stderr: Output,
    pub memory: MemoryLimit,
    /// Most calls of a module never use it.
    wasi: LazyCell<WasiCtx, Box<dyn FnOnce() -> WasiCtx + Send>>,
    http: (WasiHttpCtx, Http),
    pub handles: ResourceTable,
    pub transfers: Transfers,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Environment {
    env: BTreeMap<String, String>,
    args: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    Fresh(&'a Environment),
    /// From the snapshot of an instance that began at this moment.
    Resumed(Instant),
}

/// Limits the sum of an instance's memories.
pub struct MemoryLimit {
    pub limit: Size,
    pub was_hit: bool,
    pub used: usize,
}

impl Sandbox {
    pub fn store(runtime: &wasmtime::Engine, imports: Arc<dyn Imports>, limit: Size, start: Start) -> Store<Self> {
        let (stdout, stderr) = (Output::default(), Output::default());
        let (environment, began) = match start {
            Start::Fresh(environment) => (environment.clone(), Instant::now()),
            Start::Resumed(began) => (Environment::default(), began),
        };
        let (ambient, outputs) = (Ambient::new(&imports, began), [stdout.clone(), stderr.clone()]);
        let wasi = LazyCell::new(Box::new(move || wasi(&environment, &ambient, outputs)) as _);
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let mut http = (WasiHttpCtx::new(), Http::new(imports.clone()));
        http.0.set_field_size_limit(MAX_HEADERS);
        let memory = MemoryLimit { limit, was_hit: false, used: 0 };
        let transfers = Transfers::new();
        let mut store = Store::new(runtime, Self { imports, stdout, stderr, memory, wasi, http, handles, transfers });
        store.limiter(|sandbox| &mut sandbox.memory);
        store.set_hostcall_fuel(MAX_CALL.as_usize());
        store.set_max_component_handles(MAX_HANDLES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        store
    }
}

fn wasi(Environment { env, args }: &Environment, ambient: &Ambient, [stdout, stderr]: [Output; 2]) -> WasiCtx {
    let mut wasi = WasiCtx::builder();
    // Go libraries take it for granted that a program has a name.
    wasi.arg("plugin").args(args).envs(&Vec::from_iter(env));
    ambient.connect(&mut wasi);
    wasi.stdout(stdout).stderr(stderr).max_random_size(1 << 20);
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build()
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl WasiHttpView for Sandbox {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http.0, hooks: &mut self.http.1, table: &mut self.handles }
    }
}

impl ResourceLimiter for MemoryLimit {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let total = self.used.saturating_add(desired.saturating_sub(current));
        let fits = total <= self.limit.as_usize();
        if fits {
            self.used = total;
        }
        self.was_hit |= !fits;
        Ok(fits)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }

    fn tables(&self) -> usize {
        MAX_TABLES as usize
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES as usize
    }
}
