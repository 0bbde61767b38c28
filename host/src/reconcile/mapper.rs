//! Has a module map events to keys.

use std::collections::HashSet;
use std::sync::Arc;

use oarlock_core::base::text::line;
use oarlock_core::call::exchange::{Answer, Call, Level};
use oarlock_core::lifecycle::events::{Event, EventsRequest, EventsResponse, batch};
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::store::Change;
use oarlock_core::object::{Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::Verb;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::reconcile::{ReadBackend, ReadOnlyPass};

use super::reporter::at_level;
use super::{Declared, Program, Services, UnitContext};
use crate::base::clock;
use crate::wasm::Imports;

const MAX_MESSAGE: usize = 4096;

#[derive(Clone)]
pub struct Mapper {
    pub services: Arc<Services>,
    pub unit: Arc<UnitContext>,
    pub program: Arc<Program>,
}

impl Mapper {
    /// The kinds whose changes the module maps.
    pub fn kinds(&self) -> impl Iterator<Item = Declared<'_>> {
        let controllers = self.program.unit_spec.controllers.iter();
        let watched: HashSet<Kind> = controllers.flat_map(|bound| bound.controller.watched_kinds()).collect();
        self.program
            .kinds()
            .filter(move |declared| declared.usage.has_terms || watched.contains(&declared.usage.kind()))
    }

    /// A shared cache also holds objects that are not granted to this plugin.
    pub fn may_see(&self, kind: &Kind, id: &Id) -> bool {
        let Some(Declared { usage, .. }) = self.program.kind(kind) else { return false };
        let allows =
            |access: &Access| access.allows(usage.need(Verb::List, ""), id) && !access.is_closed_namespace(kind, id);
        allows(&self.program.access) && allows(&self.unit.newest.borrow())
    }

    /// A creation for each object that there is, as an informer gives at its start, in batches for [`Self::map`].
    pub fn initial_batches(&self, only_terms: bool) -> Vec<Vec<Event>> {
        let of_kind = |Declared { usage, view }: Declared| {
            let event = move |object: Arc<Object>| Event {
                kind: usage.kind(),
                change: Change { id: object.id.clone(), old: None, new: Some(object) },
                is_initial: true,
            };
            view.list(&Filter::default()).into_iter().map(event).collect::<Vec<_>>()
        };
        let kinds = self.kinds().filter(|declared| !only_terms || declared.usage.has_terms);
        let visible = kinds.flat_map(of_kind).filter(|event| self.may_see(&event.kind, &event.change.id));
        let mut events = visible.map(|event| vec![event]);
        std::iter::repeat_with(|| batch(&mut events)).take_while(|batch| !batch.is_empty()).collect()
    }

    /// The error has no Secret's value in it.
    pub async fn map(&self, events: &[Event], only_terms: bool) -> Result<EventsResponse, String> {
        let (Program { module, unit_spec, .. }, pass) =
            (&*self.program, Arc::new(ReadOnlyPass::for_events(self.clone())));
        for secret in events.iter().filter(|event| event.kind.is_secret()).flat_map(|event| event.change.states()) {
            pass.learn_secret(&secret.value().unwrap_or_default());
        }
        // Reserved memory, which a unit's other workers can't use up.
        let memory = self.services.engine.reserve(&unit_spec.id.reserve(), unit_spec.limits.memory).await;
        let (module, imports, timeout) = (module.clone(), pass.clone(), unit_spec.limits.timeout);
        let request = EventsRequest::text(unit_spec, events, only_terms);
        let returned = self
            .unit
            .cpu_share
            .run(false, async move { module.map_events(request, imports, &memory, timeout).await })
            .await;
        let response = returned.map_err(|fault| fault.to_string()).flatten();
        let response = response.and_then(|text| EventsResponse::read(&text, unit_spec, events.len()));
        response
            .map_err(|why| format!("the module can't map events to keys: {}", line(&pass.redact(&why), MAX_MESSAGE)))
    }
}

#[async_trait::async_trait]
impl Imports for ReadOnlyPass<Mapper> {
    async fn answer(&self, call: Call) -> Answer {
        ReadOnlyPass::answer(self, call).await
    }
}

impl ReadBackend for Mapper {
    fn unit_spec(&self) -> &UnitSpec {
        &self.program.unit_spec
    }

    fn access(&self) -> &Access {
        &self.program.access
    }

    fn newer_access(&self) -> Option<Arc<Access>> {
        Some(self.unit.newest.borrow().clone())
    }

    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        self.program.resource(usage)
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        self.program.cached(usage, id)
    }

    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.program.cached_list(usage, filter)
    }

    fn term_index(&self) -> Option<Arc<TermIndex>> {
        self.program.term_index()
    }

    fn admits_log(&self, level: Level) -> bool {
        at_level!(level, enabled) && self.unit.reporter.logs.lock().admit(clock::now())
    }

    fn log(&self, level: Level, line: &str) {
        at_level!(level, event, "{line}");
    }
}
