//! Compiles and runs modules. This is the only code that imports `wasmtime`.

mod ambient;
mod compile;
mod cpu;
mod disk_cache;
mod engine;
mod epoch;
mod fault;
mod http;
mod imports;
mod memory;
mod module;
mod output;
mod sandbox;
mod socket_streams;
mod sockets;

pub use compile::{CompileError, CompileLimits, compile_in_this_process};
pub use cpu::CpuShare;
pub use disk_cache::{CACHE_DIR_VARIABLE, CacheOptions};
pub use engine::{Engine, EngineOptions, LoadedModule};
pub use fault::Fault;
pub use imports::{Imports, NoCluster};
pub use memory::Reservation;
use module::Module;

#[allow(clippy::all, clippy::pedantic)]
mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "module",
        imports: { default: async },
        exports: { default: async },
    });
}
