//! The calls to the host: the generated bindings in a module, and the test harness in a native build.

// Generated code crosses the component boundary through raw pointers.
#[allow(unsafe_code, clippy::all, clippy::pedantic)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "module-with-webhooks",
        pub_export_macro: true,
        export_macro_name: "export_bindings",
        default_bindings_module: "$crate::__private::bindings",
    });
}

pub use bindings::oarlock::reconcile::cluster::{Deletion, Reason};
#[cfg(target_arch = "wasm32")]
pub use bindings::oarlock::reconcile::{cluster, metrics, network, pods, report, stash};

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use crate::testing::imports::{cluster, metrics, network, now, pods, report, stash};

#[cfg(target_arch = "wasm32")]
pub(crate) fn now() -> std::time::SystemTime {
    std::time::SystemTime::now()
}

/// Sends the `log` crate's records to the host, which decides what to show.
pub struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let level = match record.level() {
            log::Level::Error => report::Level::Error,
            log::Level::Warn => report::Level::Warn,
            log::Level::Info => report::Level::Info,
            log::Level::Debug => report::Level::Debug,
            log::Level::Trace => report::Level::Trace,
        };
        report::log(level, &record.args().to_string());
    }

    fn flush(&self) {}
}
