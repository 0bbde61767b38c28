//! Compiles and runs modules. This is the only code that imports `wasmtime`.

mod ambient;
mod calls;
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
mod snapshot;
mod socket_streams;
mod sockets;
mod tcp;
mod time_limit;

pub use calls::LoadedModule;
pub use compile::{CompileError, CompileLimits, compile_in_this_process};
pub use cpu::CpuShare;
pub use disk_cache::{CACHE_DIR_VARIABLE, CacheOptions, SignatureKind};
pub use engine::{Compiler, Engine, EngineOptions};
pub use fault::Fault;
pub use imports::{Imports, NoCluster};
pub use memory::Reservation;
use module::Module;
pub use snapshot::IMAGE_IMPORT;

#[allow(clippy::all, clippy::pedantic)]
mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        inline: "package oarlock:host; world module {
            include oarlock:reconcile/module@0.1.0;
            import oarlock:reconcile/tcp@0.1.0;
            import oarlock:reconcile/discovery@0.1.0;
        }",
        world: "oarlock:host/module",
        imports: { default: async },
        exports: { default: async },
    });
}
