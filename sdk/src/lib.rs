//! Write Kubernetes controllers that oarlock runs as `.wasm` modules.
//!
//! A module says what it uses, and then decides what the cluster should look like for one object at a time.
//! The host does the rest: whatever a reconcile reads is watched, its children are repaired and pruned, and a
//! write that would change nothing is not sent.
//!
//! ```
//! use k8s_openapi::api::core::v1::{ConfigMap, Service};
//! use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
//! use oarlock_sdk::prelude::*;
//!
//! oarlock_sdk::export!(describe);
//!
//! fn describe(_: Option<&NoConfig>) -> Module {
//!     Module::new().controller(Controller::new("address", reconcile)).children::<ConfigMap>()
//! }
//!
//! fn reconcile(service: &Service, cx: &Context) -> Result<Outcome> {
//!     let address = service.spec.as_ref().and_then(|spec| spec.cluster_ip.clone()).unwrap_or_default();
//!     cx.apply_child(&ConfigMap {
//!         metadata: ObjectMeta { name: Some(format!("{}-address", cx.name())), ..Default::default() },
//!         data: Some([("address".into(), address)].into()),
//!         ..Default::default()
//!     })?;
//!     Ok(Outcome::Done)
//! }
//! ```
//!
//! `oarlock new` makes a project around this. Start from [`Module`], [`Controller`] and [`Context`], or from [`Webhook`]
//! and [`Conversion`]. [`testing`] runs them under `cargo test`. The [`log`] macros and standard output reach the host's log, as do those of `tracing`
//! with its feature `log`.

mod admission;
mod condition;
mod context;
mod controller;
mod conversion;
mod entry;
mod error;
mod host;
pub mod http;
mod kind;
mod metric;
mod module;
mod objects;
mod place;
mod pod;
mod review;
mod stash;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod usage;

mod webhook;

pub use admission::{Admission, Operation, User, Verdict};
pub use context::{Context, Outcome};
pub use controller::Controller;
pub use conversion::Conversion;
pub use entry::Description;
pub use error::{Error, Result};
pub use host::{Deletion, Reason};
pub use kind::{Kind, Resource};
pub use log;
pub use metric::Metric;
pub use module::{Module, NoConfig};
pub use objects::{Objects, Patch, Propagation};
pub use pod::{Output, PodStreams};
pub use stash::Stash;
pub use usage::{Use, Verb};
pub use webhook::Webhook;

/// What nearly every module imports.
pub mod prelude {
    pub use crate::{
        Admission, Context, Controller, Conversion, Error, Metric, Module, NoConfig, Outcome, Result, Use, Verb,
        Verdict, Webhook,
    };
}

/// What the macros expand to, and the benchmark's way in. Not for direct use.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    pub use crate::entry::{describe, reconcile, review};
    pub use crate::host::bindings;
    pub use crate::kind::serialize_kind;
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::testing::imports::hosted;
}
