//! Gets and lists. Each read is added to the key's read set before it is made, so that no change is missed.

use std::sync::Arc;

use super::ReadBackend;
use super::conflicts::Conflicts;
use super::context::{Context, Subject};
use super::permit::Authorizer;
use crate::base::size::Size;
use crate::call::{GetOptions, ListOptions, Lookup, Source, Target};
use crate::object::error::{CallError, Reason};
use crate::object::filter::Filter;
use crate::object::kind::Kind;
use crate::object::projection::Projection;
use crate::object::{Id, Object};
use crate::plugin::access::Access;
use crate::plugin::descriptor::KindUse;
use crate::plugin::grants::Verb;
use crate::reconcile::trace::{Action, Step, StepResult};
use crate::schedule::reads::Read;

fn is_live(from: Source, usage: &KindUse) -> bool {
    from == Source::Live || (from == Source::Default && usage.metadata_only)
}

/// Decides which objects a list shows.
#[derive(Clone)]
struct ListFilter<'a> {
    usage: &'a KindUse,
    filter: &'a Filter,
    access: &'a Access,
    newer: Option<Arc<Access>>,
    limit: Size,
    bytes: usize,
}

impl ListFilter<'_> {
    fn admit(&mut self, object: &Object) -> Result<bool, CallError> {
        let shows = |access: &Access| {
            access.allows(self.usage.need(Verb::List, ""), &object.id)
                && (self.filter.taken_by.is_none() || access.has_primaries_in(&object.id.namespace))
        };
        if !shows(self.access) {
            return Ok(false);
        }
        // The module would take a shorter list to mean that the objects are gone.
        if self.newer.as_deref().is_some_and(|newer| !shows(newer)) {
            return Err(Reason::Forbidden.error(format!(
                "the newest manifest hides some of {}, which the running version lists; the list fails until a \
                 version with that manifest runs, or the manifest is put back",
                self.usage.kind()
            )));
        }
        self.bytes +=
            self.filter.projection.as_ref().map_or(object.json().len(), |projection| projection.of(object).len());
        if self.bytes > self.limit.as_usize() {
            let (kind, limit, cure) = (self.usage.kind(), self.limit, "narrow it, or raise spec.limits.memory");
            return Err(
                Reason::Invalid.error(format!("the list of {kind} is larger than the module's {limit}; {cure}"))
            );
        }
        Ok(true)
    }
}

/// Answers the module's gets and lists.
pub(super) struct Reader<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub conflicts: &'a Conflicts,
}

impl<B: ReadBackend> Reader<'_, B> {
    pub(super) async fn get_object(&self, target: &Target, options: &GetOptions) -> Result<Option<String>, CallError> {
        let subject = self.auth.subject(target, Verb::Get, &options.subresource)?;
        let projection = options.projection(subject.usage)?;
        self.cx.backend.admit(subject.kind(), Verb::Get)?;
        if let Some(projection) = projection {
            return Ok(self.get_fields(&subject, &projection));
        }
        self.cx.watch_object(&subject);
        if !options.subresource.is_empty() {
            let reply = self.cx.backend.get_subresource(&subject.resource, &subject.id, &options.subresource).await;
            let reply = match reply {
                Err(error) if error.reason == Reason::NotFound => None,
                reply => Some(reply?),
            };
            self.cx.note(subject.step(Action::Get, &options.subresource, StepResult::Found(reply.is_some().into())));
            return reply.map(|reply| self.cx.subresource_text(&subject, &reply)).transpose();
        }
        let object = if is_live(options.from, subject.usage) {
            // An object outside the selector is not watched, so showing it would make a read that never wakes.
            self.cx.refresh(&subject).await?.filter(|object| subject.usage.selector.matches(object))
        } else {
            self.cx.cached(&subject)
        };
        self.cx.note(subject.step(Action::Get, "", StepResult::Found(object.is_some().into())));
        if self.cx.is_primary(&subject) {
            // The pin stays on the primary for which the phase was chosen. A write to a newer one could undo a change
            // of class.
            self.cx.secrets.note_objects(subject.kind(), object.iter());
        } else {
            self.cx.saw(subject.kind(), &subject.id, object.clone());
        }
        Ok(object.map(|object| object.text(options.managed_fields)))
    }

    pub(super) fn discover(&self, kind: &Kind) -> Result<String, CallError> {
        let usage = self.cx.backend.unit_spec().kinds.iter().find(|usage| usage.is(kind));
        let usage = usage.ok_or_else(|| Reason::Forbidden.error("the module did not declare this kind"))?;
        let resource = self.cx.backend.resource(usage)?;
        Ok(serde_json::json!({"plural": resource.plural, "namespaced": resource.namespaced}).to_string())
    }

    fn get_fields(&self, subject: &Subject, projection: &Arc<Projection>) -> Option<String> {
        self.cx.backend.watch(subject.kind(), Read::Fields(subject.id.clone(), projection.clone()));
        let object = self.cx.cached(subject);
        self.cx.note(subject.step(Action::Get, "", StepResult::Found(object.is_some().into())));
        self.conflicts.note_partial_read();
        self.cx.secrets.note_objects(subject.kind(), object.iter());
        // An earlier pin stays: the module may still act on other fields, as it saw them then.
        self.cx.observations().add(subject.kind(), &subject.id, object.clone());
        object.map(|object| projection.of(&object).to_string())
    }

    fn cached(&self, usage: &KindUse, filter: &Filter, by: Option<&Lookup>) -> Vec<Arc<Object>> {
        let backend = &self.cx.backend;
        if let Some(Lookup::Term(term)) = by
            && let Some(index) = backend.term_index()
        {
            let ids = index.candidates(&usage.kind(), filter.namespace.as_deref(), term);
            return ids.iter().filter_map(|id| backend.cached(usage, id)).filter(|it| filter.matches(it)).collect();
        }
        backend.cached_list(usage, filter)
    }

    pub(super) async fn list_objects(&self, kind: &Kind, options: &ListOptions) -> Result<Vec<String>, CallError> {
        let unit_spec = self.cx.backend.unit_spec();
        let usage = unit_spec.declared(kind, Verb::List, "")?;
        let (need, resource) = (usage.need(Verb::List, ""), self.cx.backend.resource(usage)?);
        let taken_by = unit_spec
            .controller_for(kind, options.taken_by.as_ref())?
            .map(|bound| Arc::new(bound.primary_filter.clone()));
        let filter = Arc::new(Filter { taken_by, ..options.filter(usage, &resource, &self.cx.key.id)? });
        let is_denied =
            |namespace: &&Arc<str>| !self.auth.granted_to_module(|access| access.allows_in(need, namespace));
        if let Some(namespace) = filter.namespace.as_ref().filter(is_denied) {
            return Err(
                Reason::Forbidden.error(format!("the manifest does not grant {need} in the namespace {namespace:?}"))
            );
        }
        if let Some(namespace) =
            self.cx.backend.access().unreadable_namespace(need).filter(|_| filter.namespace.is_none())
        {
            return Err(Reason::Unavailable.error(format!(
                "the list of {kind} would lack the namespace {namespace}, in which the host has no rights"
            )));
        }
        self.cx.backend.admit(kind, Verb::List)?;
        self.cx.backend.watch(kind, Read::List(filter.clone()));
        let (access, newer, limit) =
            (self.cx.backend.access(), self.cx.backend.newer_access(), unit_spec.limits.memory);
        let mut list_filter = ListFilter { usage, filter: &filter, access, newer, limit, bytes: 0 };
        let objects = if filter.projection.is_none() && is_live(options.from, usage) {
            // Checking each object as it arrives stops a list that is too large early.
            self.cx.backend.list(usage, &filter, move |object| list_filter.admit(object)).await
        } else {
            let all = self.cached(usage, &filter, options.by.as_ref()).into_iter();
            all.filter_map(|object| list_filter.admit(&object).map(|it| it.then_some(object)).transpose()).collect()
        };
        let mut objects: Vec<Arc<Object>> = objects.inspect_err(|error| {
            if error.reason == Reason::Forbidden {
                self.auth.narrowing.note();
            }
        })?;
        if unit_spec.controllers.iter().any(|bound| bound.controller.maps_events()) {
            objects.retain(|object| !self.cx.backend.access().is_closed_namespace(kind, &object.id));
        }

        let place = Id::new(filter.namespace.as_deref().unwrap_or_default(), "");
        let found = StepResult::Found(objects.len().try_into().unwrap_or(u32::MAX));
        self.cx.note(Step::new(Action::List, kind, &place, &filter.selector.to_string(), found));
        if filter.projection.is_some() {
            self.conflicts.note_partial_read();
        }
        self.cx.secrets.note_objects(kind, objects.iter());
        let mut observations = self.cx.observations();
        for object in &objects {
            observations.add(kind, &object.id, Some(object.clone()));
        }
        drop(observations);
        let text = |object: &Arc<Object>| match &filter.projection {
            Some(projection) => projection.of(object).to_string(),
            None => object.text(options.managed_fields),
        };
        Ok(objects.iter().map(text).collect())
    }
}
