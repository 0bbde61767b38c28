//! Takes a reconcile's writes in place of the write gate. All that it sends is a dry run.

use std::sync::Arc;

use oarlock_core::call::{CallError, DeleteOptions, Reason};
use oarlock_core::kind::Kind;
use oarlock_core::object::Object;
use oarlock_core::overlay::Overlay;
use oarlock_core::write::{Operation, Request, Write};
use parking_lot::{Mutex, MutexGuard};

use super::Judgement;
use crate::cluster::Cluster;

pub struct Trial {
    cluster: Cluster,
    overlay: Mutex<Overlay>,
    /// Set if the reconcile's own outcome does not count.
    pub upset: Mutex<Option<Judgement>>,
}

impl Trial {
    pub fn new(cluster: Cluster) -> Arc<Self> {
        Arc::new(Self { cluster, overlay: Mutex::default(), upset: Mutex::default() })
    }

    pub fn overlay(&self) -> MutexGuard<'_, Overlay> {
        self.overlay.lock()
    }

    /// Says that the key can't be judged, and returns the error for the call that showed it.
    pub fn give_up(&self, why: String) -> CallError {
        self.upset.lock().get_or_insert(Judgement::Unjudged(why));
        Reason::Unavailable.error("a dry run can't make this call")
    }

    pub fn fail(&self, why: String) {
        *self.upset.lock() = Some(Judgement::Failed(why));
    }

    /// Returns the reply that the write would have had.
    pub async fn write(&self, write: &Write, current: Option<&Arc<Object>>, pinned: bool) -> Result<String, CallError> {
        let Write { resource, id, subresource, .. } = write;
        let beyond = || self.give_up(format!("it writes the subresource {subresource} of {} {id}", resource.kind.kind));
        if write.operation == Operation::Create && !subresource.is_empty() {
            // An eviction has options of its own, and is a deletion but for the budget that it heeds.
            let pod = if subresource == "eviction" {
                self.cluster.look_up(resource, id).await?.object
            } else {
                return Err(beyond());
            };
            let pod =
                self.overlay().get(&resource.kind, id, pod).ok_or_else(|| CallError::not_found(&resource.kind, id))?;
            self.delete(&resource.kind, &pod, Request::delete(resource, &pod, false, &DeleteOptions::default()))
                .await?;
            return Ok(r#"{"apiVersion":"v1","kind":"Status","status":"Success"}"#.into());
        }
        let request = self.overlay().request(write, current.map(|current| &**current), pinned)?;
        let reply = match request {
            Some(request) => Some(self.send(request).await?),
            None => None,
        };
        if subresource == "scale" {
            let (current, reply) = current.zip(reply).ok_or_else(beyond)?;
            return if self.overlay().scaled(&resource.kind, current, &reply)? { Ok(reply) } else { Err(beyond()) };
        }
        Ok(self.overlay().wrote(write, current, reply.as_deref())?.json_with_managed_fields())
    }

    pub async fn delete(&self, kind: &Kind, current: &Arc<Object>, request: Request) -> Result<(), CallError> {
        if self.overlay().is_stored(kind, &current.id) {
            self.send(request).await?;
        }
        self.overlay().deleted(kind, current, &format!("{:.0}", jiff::Timestamp::now()))
    }

    async fn send(&self, request: Request) -> Result<String, CallError> {
        self.cluster.send(request.dry_run()).await
    }
}
