//! The harness's side of a reconcile: the host's own steps run on these objects in memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use oarlock_core::Moment;
use oarlock_core::call::exchange::Level;
use oarlock_core::call::stash::Stash;
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};

use oarlock_core::metrics::series::SeriesStore;
use oarlock_core::object::{Id, Object, error};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::Verb;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::reconcile::{Backend, Event, PruneSkipReason, ReadBackend, Reply};
use oarlock_core::write::{self, Write};
use serde_json::Value;

use super::Run;
use super::imports::from_sdk;
use super::outside::Outside;
use super::server::{Server, no_subresource};

use crate::{Outcome, Reason};

/// What lasts from one reconcile to the next.
#[derive(Default)]
pub struct Shared {
    pub server: Server,
    /// The kind, the verb and the error.
    pub failures: Vec<(String, Value, Reason)>,
    pub outside: Outside,
    pub series: SeriesStore,
    pub stash: Stash,
    /// The uids of the objects that an orphaning delete has taken.
    pub orphaned: HashMap<Id, Arc<str>>,
    last_random: u64,
}

pub struct InMemory {
    unit_spec: UnitSpec,
    access: Access,
    pub shared: Rc<RefCell<Shared>>,
    /// The primary's.
    id: Id,
    /// All but its phase and outcome.
    pub run: RefCell<Run>,
}

impl InMemory {
    pub fn new(unit_spec: UnitSpec, shared: Rc<RefCell<Shared>>, id: Id) -> Self {
        let [writes, events, logs, requests, warnings] = Default::default();
        let run = Run { phase: None, outcome: Ok(Outcome::Done), writes, events, logs, requests, warnings };
        Self { unit_spec, access: Access::unlimited(), shared, id, run: run.into() }
    }

    fn stored(&self, kind: &Kind, id: &Id) -> Option<Arc<Object>> {
        self.shared.borrow().server.get(kind, id)
    }

    fn matching(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        let mut objects = self.shared.borrow().server.list(&usage.kind());
        objects.retain(|object| usage.selector.matches(object) && filter.matches(object));
        objects
    }

    fn store(&self, write: &Write) -> Result<String, CallError> {
        let (server, mut write) = (&mut self.shared.borrow_mut().server, write.clone());
        if write.id.name.is_empty() {
            let prefix = write.body["metadata"]["generateName"].as_str();
            let prefix = prefix.ok_or_else(|| error::Reason::Invalid.error("name or generateName is required"))?;
            write.id.name = server.generated_name(prefix).into();
        }
        let (Write { operation, id, subresource, .. }, kind) = (&write, &write.resource.kind);
        let changed = server.write(&write)?;
        let line = format!("{} {} {id} {subresource}", operation.name(), kind.kind);
        self.run.borrow_mut().writes.extend(changed.is_some().then(|| line.trim_end().into()));
        let stored = changed.or_else(|| server.get(kind, id)).ok_or_else(|| CallError::not_found(kind, id))?;
        Ok(stored.json_with_managed_fields())
    }
}

/// A cache of a metadata-only kind holds no more than that.
fn as_cached(usage: &KindUse, object: Arc<Object>) -> Arc<Object> {
    usage.metadata_only.then(|| object.to_metadata(&usage.kind()).ok()).flatten().map_or(object, Arc::new)
}

impl ReadBackend for InMemory {
    fn unit_spec(&self) -> &UnitSpec {
        &self.unit_spec
    }

    fn access(&self) -> &Access {
        &self.access
    }

    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        let kind = usage.kind();
        let namespaced = self.shared.borrow().server.is_namespaced(&kind.kind);
        Ok(Arc::new(Resource { kind, plural: usage.plural.clone(), namespaced }))
    }

    fn admit(&self, kind: &Kind, verb: Verb) -> Result<(), CallError> {
        let failures = &mut self.shared.borrow_mut().failures;
        let place = failures.iter().position(|(name, own, _)| *name == kind.kind && own == verb.as_str());
        place.map_or(Ok(()), |place| {
            Err(from_sdk(failures.remove(place).2).error(format!("the test made this {verb} of {kind} fail")))
        })
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        self.stored(&usage.kind(), id).map(|object| as_cached(usage, object))
    }

    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.matching(usage, filter).into_iter().map(|object| as_cached(usage, object)).collect()
    }

    fn get(&self, resource: &Resource, id: &Id) -> impl Future<Output = Result<Option<Arc<Object>>, CallError>> + Send {
        ready(Ok(self.stored(&resource.kind, id)))
    }

    fn list(
        &self,
        usage: &KindUse,
        filter: &Filter,
        mut keep: impl FnMut(&Object) -> Result<bool, CallError> + Send,
    ) -> impl Future<Output = Result<Vec<Arc<Object>>, CallError>> + Send {
        let all = self.matching(usage, filter).into_iter();
        ready(all.filter_map(|object| keep(&object).map(|is_kept| is_kept.then_some(object)).transpose()).collect())
    }

    fn get_subresource(
        &self,
        resource: &Resource,
        id: &Id,
        name: &str,
    ) -> impl Future<Output = Result<String, CallError>> + Send {
        let object = self.stored(&resource.kind, id).ok_or_else(|| CallError::not_found(&resource.kind, id));
        ready(if name == "status" { object.map(|object| object.json().into()) } else { Err(no_subresource(name)) })
    }

    fn admits_log(&self, _: Level) -> bool {
        true
    }

    fn log(&self, _: Level, line: &str) {
        self.run.borrow_mut().logs.push(line.into());
    }
}

impl Backend for InMemory {
    fn now(&self) -> Moment {
        self.time_of_day().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn time_of_day(&self) -> SystemTime {
        self.shared.borrow().server.now()
    }

    fn serves(&self, usage: &KindUse, _: Verb, subresource: &str) -> bool {
        subresource.is_empty() || (subresource == "status" && self.shared.borrow().server.has_status(&usage.kind()))
    }

    /// Nothing else writes during a reconcile, so there is no pin to check.
    fn write(
        &self,
        write: &Write,
        _: Option<&Arc<Object>>,
        _: bool,
    ) -> impl Future<Output = Result<Reply, CallError>> + Send {
        ready(self.store(write).map(|body| Reply { body, warnings: Vec::new() }))
    }

    fn delete(
        &self,
        resource: &Resource,
        current: &Arc<Object>,
        _: write::Request,
    ) -> impl Future<Output = Result<(), CallError>> + Send {
        self.shared.borrow_mut().server.delete(&resource.kind, &current.id);
        self.run.borrow_mut().writes.push(format!("delete {} {}", resource.kind.kind, current.id));
        ready(Ok(()))
    }

    fn with_series(&self, work: impl FnOnce(&mut SeriesStore)) {
        work(&mut self.shared.borrow_mut().series);
    }

    fn with_stash<T>(&self, work: impl FnOnce(&mut Stash) -> T) -> T {
        // `work` may read the clock, which is shared too.
        let mut stash = std::mem::take(&mut self.shared.borrow_mut().stash);
        let output = work(&mut stash);
        self.shared.borrow_mut().stash = stash;
        output
    }

    fn admits_event(&self, _: bool) -> bool {
        true
    }

    fn event(&self, Event { is_warning, reason, note, .. }: &Event) {
        self.run
            .borrow_mut()
            .events
            .push(format!("{} {reason}: {note}", if *is_warning { "Warning" } else { "Normal" }));
    }

    fn skipped_pruning(&self, why: PruneSkipReason, line: &str, _: bool) {
        // The test harness shows this if the test fails.
        eprintln!("{line}");
        self.run.borrow_mut().warnings.extend((why == PruneSkipReason::NoChildWanted).then(|| line.into()));
    }

    fn orphaned(&self) -> Option<Arc<str>> {
        self.shared.borrow().orphaned.get(&self.id).cloned()
    }

    /// A count, so that a test gets the same names each time.
    fn random(&self) -> u64 {
        let last = &mut self.shared.borrow_mut().last_random;
        *last += 1;
        *last
    }
}
