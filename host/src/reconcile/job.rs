//! A started key, and the reads that are the same whether its writes are real or dry runs.

use std::sync::Arc;

use oarlock_core::call::exchange::{HttpError, Level};
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Key;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::network::{Destination, Origin};

use super::reporter::at_level;
use super::{Program, Services, UnitContext};
use crate::base::clock;
use crate::cluster::Query;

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

    /// The entry of `spec.network` that allows HTTP to `origin`.
    pub fn destination(&self, origin: &Origin) -> Result<&Destination, HttpError> {
        let is_still_allowed = self.newer_access().is_none_or(|newer| newer.destination(origin).is_some());
        self.program.access.destination(origin).filter(|_| is_still_allowed).ok_or_else(|| {
            HttpError::Denied(format!(
                "the manifest does not allow HTTP to {origin}; add to spec.network: {{origin: \"{origin}\"}}"
            ))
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
