//! A started key, and the reads that are the same whether its writes are real or dry runs.

use std::sync::Arc;

use oarlock_core::call::exchange::{Level, NetworkError};
use oarlock_core::network::origin::Origin;
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Key;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::network::Destination;
use oarlock_core::plugin::peers::{Peer, Peers};

use super::reporter::at_level;
use super::{Program, Services, UnitContext};
use crate::base::clock;
use crate::cluster::Query;
use crate::network::Route;

/// One reconcile of one key. It keeps its program to the end, even if a new version is swapped in meanwhile.
#[derive(Clone)]
pub struct Job {
    pub services: Arc<Services>,
    pub unit: Arc<UnitContext>,
    pub program: Arc<Program>,
    pub key: Key,
}

impl Job {
    pub fn newer_access(&self) -> Option<Arc<Access>> {
        let newest = self.unit.newest.borrow();
        (!Arc::ptr_eq(&newest, &self.program.access)).then(|| newest.clone())
    }

    pub async fn get(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        let _permit = self.unit.throttle.acquire().await;
        self.services.caches.refresh(resource, id).await
    }

    pub async fn get_subresource(&self, resource: &Resource, id: &Id, name: &str) -> Result<String, CallError> {
        let _permit = self.unit.throttle.acquire().await;
        self.services.cluster.get(resource.object_path(id, name)).await
    }

    pub fn leases_path(&self) -> String {
        Resource::regular("coordination.k8s.io/v1", "Lease", true).collection_path(self.services.namespace.as_str())
    }

    pub async fn lease(&self, name: &str) -> Result<Option<serde_json::Value>, CallError> {
        let _permit = self.unit.throttle.acquire().await;
        self.services.cluster.find(format!("{}/{name}", self.leases_path())).await
    }

    pub async fn list(
        &self,
        usage: &KindUse,
        filter: &Filter,
        mut keep: impl FnMut(&Object) -> Result<bool, CallError>,
    ) -> Result<Vec<Arc<Object>>, CallError> {
        let services = &self.services;
        let _permit = self.unit.throttle.acquire().await;
        let mut found = Vec::new();
        for watched in
            self.program.view(usage).map(|view| view.queries(filter.namespace.as_deref())).unwrap_or_default()
        {
            let namespace = filter.namespace.as_deref().map_or(watched.namespace, Into::into);
            let query =
                Query { namespace, selector: watched.selector.and(&filter.selector), extent: Extent::Whole, ..watched };
            let keep = |object: Arc<Object>| {
                services.caches.record(&query.resource, &object);
                Ok((filter.matches(&object) && keep(&object)?).then_some(object))
            };
            found.extend(services.cluster.list(&query, keep).await?.1);
        }
        found.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(found)
    }

    /// See [`Peers::find`].
    pub fn peers(&self, host: &str, port: Option<u16>) -> Vec<Peer<'_>> {
        let (access, namespace) = (&self.program.access, &self.key.id.namespace);
        let cached = Box::new(|kind, filter: &Filter| self.program.cached_peers(kind, filter));
        Peers { access, newer_access: self.newer_access(), host: &self.services.place, namespace, cached }
            .find(host, port)
    }

    /// An entry that names the origin comes first, then a pod or Service, and then a wildcard.
    pub fn route(&self, origin: &Origin) -> Result<Route, NetworkError> {
        let is_kept = |own: &&Destination| {
            let is_as_wide = |newer: &Destination| {
                !newer.has_wildcard() || own.addresses.iter().all(|it| newer.addresses.contains(it))
            };
            self.newer_access().is_none_or(|newer| newer.destination(origin).is_some_and(is_as_wide))
        };
        let named = self.program.access.destination(origin).filter(is_kept);
        let peers = if named.is_none_or(Destination::has_wildcard) {
            self.peers(origin.host(), Some(origin.port()))
        } else {
            Vec::new()
        };
        let destination = peers.first().map(|peer| peer.destination).or(named).ok_or_else(|| {
            NetworkError::Denied(format!(
                "the manifest does not allow HTTP to {origin}, and grants no pod or Service there; add to spec.network: \
                 {{origin: \"{origin}\"}}"
            ))
        })?;
        Ok(Route {
            origin: origin.clone(),
            destination: destination.clone(),
            peers: peers.iter().map(|peer| peer.address).collect(),
        })
    }

    pub fn admits_log(&self, level: Level) -> bool {
        at_level!(level, enabled) && {
            let is_admitted = self.unit.reporter.logs.lock().admit(clock::now());
            self.unit.stats.logs_dropped.inc_by((!is_admitted).into());
            is_admitted
        }
    }
}
