//! What all units of a host share.

use super::recordings::Recordings;
use crate::base::tasks::Tasks;
use crate::cache::Caches;
use crate::cluster::Cluster;
use crate::loader::obtain::Loader;
use crate::loader::trust::Trust;
use crate::wasm::Engine;
use oarlock_core::debug::history::History;
use oarlock_core::network::address::HostPlace;
use oarlock_core::object::names::Namespace;
use oarlock_core::schedule::demand::Demand;
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Services {
    pub cluster: Cluster,
    pub caches: Arc<Caches>,
    pub engine: Engine,
    /// None if any module may run.
    pub trust: Option<Arc<Trust>>,
    pub demand: Arc<Mutex<Demand>>,
    pub history: Mutex<History>,
    pub recordings: Option<Arc<Recordings>>,
    pub tasks: Tasks,
    /// The host's own namespace.
    pub namespace: Namespace,
    pub identity: String,
    pub place: Arc<HostPlace>,
    /// Whether plugins come from a folder instead of Plugin resources.
    pub runs_folder: bool,
}

impl Services {
    pub fn loader(&self) -> Loader<'_> {
        Loader { engine: &self.engine, cluster: &self.cluster, namespace: &self.namespace, trust: self.trust.as_ref() }
    }
}
