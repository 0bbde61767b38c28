//! Routes writes to the gate or to a trial, and shows a trial its own writes when it reads.

use std::sync::Arc;

use oarlock_core::call::CallError;
use oarlock_core::filter::Filter;
use oarlock_core::kind::Kind;
use oarlock_core::names::Fingerprint;
use oarlock_core::object::{Id, Object};
use oarlock_core::store::Fact;
use oarlock_core::write::{Request, Write};

use super::{Pass, Subject};
use crate::unit::gate::Gate;
use crate::unit::outlet::Outlet;
use crate::unit::program::Declared;

impl Pass {
    /// The object as this pass should see it, where the cluster has `live`.
    pub(super) fn overlaid(&self, kind: &Kind, id: &Id, live: Option<Arc<Object>>) -> Option<Arc<Object>> {
        match &self.job.outlet {
            Outlet::Gate(_) => live,
            Outlet::Trial(trial) => trial.overlay().get(kind, id, live),
        }
    }

    /// Likewise for what a list found.
    pub(super) fn overlaid_list(
        &self,
        declared: Declared,
        filter: &Filter,
        live: Vec<Arc<Object>>,
    ) -> Vec<Arc<Object>> {
        let Outlet::Trial(trial) = &self.job.outlet else { return live };
        let mut objects = trial.overlay().list(&declared.usage.kind(), live);
        objects.retain(|object| filter.matches(object) && declared.usage.selector.matches(object));
        objects
    }

    /// Only the server can give a subresource, and it knows nothing of what a trial has written.
    pub(super) async fn get_subresource(&self, subject: &Subject<'_>, name: &str) -> Result<String, CallError> {
        if let Outlet::Trial(trial) = &self.job.outlet
            && trial.overlay().has(subject.kind(), &subject.id)
        {
            return Err(trial.give_up(format!(
                "it needs the {name} of {} {} after writing it",
                subject.kind().kind,
                subject.id
            )));
        }
        self.job.core.services.cluster.get(subject.resource.object_path(&subject.id, name)).await
    }

    pub(super) fn cached(&self, subject: &Subject) -> Option<Arc<Object>> {
        let object = self.overlaid(subject.kind(), &subject.id, subject.declared.view.get(&subject.id));
        object.filter(|object| subject.declared.usage.selector.matches(object))
    }

    /// Returns the reply.
    pub(super) async fn send_write(
        &self,
        write: &Write,
        current: Option<&Arc<Object>>,
        pinned: bool,
    ) -> Result<String, CallError> {
        match &self.job.outlet {
            Outlet::Gate(gate) => {
                self.send(gate, write.request(current.map(|it| &**it), pinned), write.fingerprint()).await
            }
            Outlet::Trial(trial) => trial.write(write, current, pinned).await,
        }
    }

    pub(super) async fn send_delete(
        &self,
        subject: &Subject<'_>,
        current: &Arc<Object>,
        request: Request,
    ) -> Result<(), CallError> {
        match &self.job.outlet {
            Outlet::Gate(gate) => {
                let fingerprint = Fingerprint::of([request.method, &request.path]);
                self.send(gate, request, fingerprint).await.map(drop)
            }
            Outlet::Trial(trial) => trial.delete(subject.kind(), current, request).await,
        }
    }

    async fn send(&self, gate: &Gate, request: Request, fingerprint: Fingerprint) -> Result<String, CallError> {
        let writes = {
            let mut notes = self.notes.lock();
            notes.writes += 1;
            notes.writes
        };
        self.job.core.throttle.pace(writes).await;
        let _turn = self.job.core.throttle.turn().await;
        self.job.core.stats.writes_sent.inc_by(gate.term.is_open().into());
        let reply = gate.send(request).await;
        if reply.as_ref().is_err_and(|error| error.code == 403) {
            self.job.core.may_lack_rights.notify_one();
        }
        let reply = reply?;
        self.notes.lock().sent.insert(fingerprint);
        Ok(reply)
    }

    /// Tells the caches what a write did.
    pub(super) async fn publish(&self, subject: &Subject<'_>, fact: &Fact) {
        if let Outlet::Gate(_) = self.job.outlet {
            self.job.core.services.caches.record_write(&subject.resource, fact).await;
        }
    }

    /// Finds what became of an object whose write's reply does not say, and tells the caches.
    pub(super) async fn look_after_write(&self, subject: &Subject<'_>) -> Result<Option<Arc<Object>>, CallError> {
        let fact = self.job.core.services.cluster.look_up(&subject.resource, &subject.id).await?;
        self.publish(subject, &fact).await;
        Ok(self.overlaid(subject.kind(), &subject.id, fact.object))
    }
}
