//! Calls a module's exports, each in a fresh instance.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::call::Outcome;
use oarlock_core::plugin::descriptor::DescribeRequest;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::Store;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lower};

use super::bindings::ModulePre;
use super::bindings::exports::oarlock::reconcile::controllers;
use super::memory::Reservation;
use super::sandbox::{Sandbox, Start};
use super::snapshot::{Setup, Snapshot};
use super::time_limit::TimeLimit;
use super::{Fault, Imports, Module, NoCluster};

/// For `describe`, and for `prepare`.
pub(super) const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A module that others with its digest share while this lives.
#[derive(Clone)]
pub struct LoadedModule {
    module: Arc<Module>,
    _cell: Arc<OnceCell<Arc<Module>>>,
    setup: Arc<Setup>,
    /// The setups of the last [`Self::prepare`], which have their snapshots already.
    prepared: Arc<Mutex<Vec<Arc<Setup>>>>,
}

impl std::ops::Deref for LoadedModule {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.module
    }
}

impl LoadedModule {
    pub(super) fn new(module: Arc<Module>, cell: Arc<OnceCell<Arc<Module>>>) -> Self {
        let setup = Arc::new(Setup::new(&module, &DescribeRequest::new(None, None)));
        Self { module, _cell: cell, setup, prepared: Arc::default() }
    }

    /// The same module, to be called with one unit's config and class.
    pub fn configured(&self, request: &DescribeRequest) -> Self {
        let fresh = Setup::new(self, request);
        let prepared = self.prepared.lock().iter().find(|setup| setup.request == fresh.request).cloned();
        Self { setup: prepared.unwrap_or_else(|| Arc::new(fresh)), ..self.clone() }
    }

    /// Takes a snapshot for each unit, if the module wants them, so that no first call has to wait for one.
    pub async fn prepare(&self, units: &[DescribeRequest<'_>], memory: &Reservation) -> Result<(), Fault> {
        let setups: Vec<_> = units.iter().map(|request| Arc::new(Setup::new(self, request))).collect();
        for setup in &setups {
            setup.snapshot(self, &NoCluster, memory).await?;
        }
        *self.prepared.lock() = setups;
        Ok(())
    }

    /// Returns the descriptor, or the module's objection to the config.
    pub async fn describe(&self, memory: &Reservation) -> Result<Result<String, String>, Fault> {
        let start = Start::Fresh(&self.setup.environment);
        self.run(start, Arc::new(NoCluster), memory, TimeLimit::Own(SETUP_TIMEOUT), async move |store| {
            let instance = self.linked.instantiate_async(&mut *store).await?;
            instance.oarlock_reconcile_controllers().call_describe(store, &self.setup.request).await
        })
        .await
        .ok_or_else(|| Fault::plain(format!("the module ran past the limit of {SETUP_TIMEOUT:?}")))?
    }

    pub async fn reconcile(
        &self,
        request: String,
        object: Option<String>,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        timeout: Duration,
    ) -> Result<Outcome, Fault> {
        let outcome = self.call(imports, memory, timeout, async move |linked, store| {
            let instance = linked.instantiate_async(&mut *store).await?;
            instance.oarlock_reconcile_controllers().call_reconcile(store, &request, object.as_ref()).await
        });
        let late = || Fault::plain(format!("the module ran past its limit of {timeout:?} (spec.limits.timeout)"));
        Ok(match outcome.await.ok_or_else(late)?? {
            controllers::Outcome::Done => Outcome::Done,
            controllers::Outcome::Again(after_ms) => Outcome::Again { after_ms },
            controllers::Outcome::Retry(message) => Outcome::Retry { message },
            controllers::Outcome::Stalled(message) => Outcome::Stalled { message },
        })
    }

    /// Returns the webhook's response, or why it reached no verdict.
    pub async fn review(
        &self,
        request: String,
        objects: String,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        timeout: Duration,
    ) -> Result<Result<String, String>, Fault> {
        let export = self.review.ok_or_else(|| Fault::plain("the module has no webhooks".into()))?;
        self.call_optional(export, (request, objects), imports, memory, timeout).await
    }

    /// Returns the keys, or why the module could not tell them.
    pub async fn map_events(
        &self,
        request: String,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        timeout: Duration,
    ) -> Result<Result<String, String>, Fault> {
        let export = self.map_events.ok_or_else(|| Fault::plain("the module maps no events".into()))?;
        self.call_optional(export, (request,), imports, memory, timeout).await
    }

    /// Calls an export that not every module has. Each returns JSON, or why it can't.
    async fn call_optional<P: ComponentNamedList + Lower + Send + Sync + 'static>(
        &self,
        export: ComponentExportIndex,
        arguments: P,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        timeout: Duration,
    ) -> Result<Result<String, String>, Fault> {
        let returned = self.call(imports, memory, timeout, async move |linked, store| {
            let instance = linked.instance_pre().instantiate_async(&mut *store).await?;
            let function = instance.get_typed_func::<P, (Result<String, String>,)>(&mut *store, export)?;
            Ok(function.call_async(store, arguments).await?.0)
        });
        returned.await.ok_or_else(|| Fault::plain(format!("the module ran past its limit of {timeout:.0?}")))?
    }

    /// Takes the snapshot first, if the module wants one and has none yet. None if the time runs out.
    async fn call<T: Send>(
        &self,
        imports: Arc<dyn Imports>,
        memory: &Reservation,
        timeout: Duration,
        call: impl AsyncFnOnce(&ModulePre<Sandbox>, &mut Store<Sandbox>) -> wasmtime::Result<T>,
    ) -> Option<Result<T, Fault>> {
        let (linked, start) = match self.setup.snapshot(self, &*imports, memory).await {
            Ok(Some(Snapshot { linked, began })) => (linked, Start::Resumed(*began)),
            Ok(None) => (&self.linked, Start::Fresh(&self.setup.environment)),
            Err(fault) => return Some(Err(fault)),
        };
        self.run(start, imports, memory, TimeLimit::Elapsed(timeout), async move |store| call(linked, store).await)
            .await
    }
}
