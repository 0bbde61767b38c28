//! Reads, each of which joins the key's read set before it happens.

use std::sync::Arc;

use oarlock_core::call::{CallError, GetOptions, ListOptions, Reason, Source, Target};
use oarlock_core::filter::Filter;
use oarlock_core::grants::Verb;
use oarlock_core::history::{Action, Fate, Step};
use oarlock_core::kind::Kind;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::reads::Read;
use oarlock_core::store::Fact;

use super::{Pass, Subject};
use crate::cluster::Query;
use crate::unit::program::Declared;

fn is_live(from: Source, declared: Declared) -> bool {
    from == Source::Live || (from == Source::Default && declared.usage.metadata_only)
}

impl Pass {
    pub(super) fn watch_object(&self, subject: &Subject) {
        self.job.ledger.lock().read(&self.job.key, subject.kind(), Read::Object(subject.id.clone()));
    }

    /// The object as the API server has it now.
    pub(super) async fn refresh(&self, subject: &Subject<'_>) -> Result<Option<Arc<Object>>, CallError> {
        let _turn = self.job.core.throttle.turn().await;
        let live = self.job.core.services.caches.refresh(&subject.resource, &subject.id).await?.object;
        Ok(self.overlaid(subject.kind(), &subject.id, live))
    }

    pub(super) async fn get_object(&self, target: &Target, options: &GetOptions) -> Result<Option<String>, CallError> {
        let subject = self.subject(target, Verb::Get, &options.subresource)?;
        self.watch_object(&subject);
        if !options.subresource.is_empty() {
            let _turn = self.job.core.throttle.turn().await;
            let reply = self.get_subresource(&subject, &options.subresource).await;
            self.note(subject.step(Action::Get, &options.subresource, Fate::Found(reply.is_ok().into())));
            return match reply {
                Err(error) if error.reason == Reason::NotFound => Ok(None),
                reply => reply.and_then(|reply| self.subresource_text(&subject, &reply)).map(Some),
            };
        }
        let object = if is_live(options.from, subject.declared) {
            // An object outside the selector is not watched, so showing it would make a read that never wakes.
            self.refresh(&subject).await?.filter(|object| subject.declared.usage.selector.matches(object))
        } else {
            self.cached(&subject)
        };
        self.note(subject.step(Action::Get, "", Fate::Found(object.is_some().into())));
        if self.is_primary(&subject) {
            // The phase was chosen for the primary as it was. Writing to a newer one could undo a class move.
            self.notes.lock().handled(subject.kind(), object.iter());
        } else {
            self.saw(subject.kind(), &subject.id, object.clone());
        }
        Ok(object.map(|object| object.text(options.managed_fields)))
    }

    /// What a subresource returned, which names its own kind.
    pub(super) fn subresource_text(&self, subject: &Subject, reply: &str) -> Result<String, CallError> {
        let mut value: serde_json::Value =
            serde_json::from_str(reply).map_err(|error| crate::cluster::malformed(&error))?;
        if let Some(metadata) = value.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()) {
            metadata.remove("managedFields");
        }
        if let Some(token) = value["status"]["token"].as_str().filter(|_| subject.kind().kind == "ServiceAccount") {
            self.notes.lock().redactor.learn_bytes(token.as_bytes());
        }
        Ok(value.to_string())
    }

    pub(super) async fn list_objects(&self, kind: &Kind, options: &ListOptions) -> Result<Vec<String>, CallError> {
        let (declared, resource) = self.declared(kind, Verb::List, "")?;
        let need = declared.usage.need(Verb::List, "");
        let filter = Arc::new(options.filter(declared.usage, &resource, &self.job.key.id)?);
        if let Some(namespace) =
            filter.namespace.as_ref().filter(|namespace| !self.granted(|access| access.allows_in(need, namespace)))
        {
            return Err(
                Reason::Forbidden.error(format!("the manifest does not grant {need} in the namespace {namespace:?}"))
            );
        }
        self.job.ledger.lock().read(&self.job.key, kind, Read::List(filter.clone()));

        let taker = self.job.program.blueprint.taker(kind, options)?;
        let limit = self.job.program.blueprint.limits.memory;
        let admit = |bytes: &mut usize, object: Arc<Object>| {
            if taker.is_some_and(|duty| {
                !duty.takes(&object) || !self.granted(|it| it.has_primaries_in(&object.id.namespace))
            }) {
                return Ok(None);
            }
            let is_granted = self.granted(|access| access.allows(need, &object.id));
            *bytes += if is_granted { object.json().len() } else { 0 };
            if *bytes > limit.as_usize() {
                let cure = "narrow it, or raise spec.limits.memory";
                return Err(
                    Reason::Invalid.error(format!("the list of {kind} is larger than the module's {limit}; {cure}"))
                );
            }
            Ok(is_granted.then_some(object))
        };
        let admission = || {
            let mut bytes = 0;
            move |object| admit(&mut bytes, object)
        };
        let objects = if is_live(options.from, declared) {
            // Admitting them as they come ends a list that is too large early.
            self.list_live(declared, &filter, admission()).await?
        } else {
            declared.view.list(&filter)
        };
        let mut admit = admission();
        let objects = self.overlaid_list(declared, &filter, objects).into_iter().filter_map(|it| admit(it).transpose());
        let objects: Vec<_> = objects.collect::<Result<_, _>>()?;
        let (place, count) = (Id::new(filter.namespace.as_deref().unwrap_or_default(), ""), objects.len().try_into());
        self.note(Step::new(
            Action::List,
            kind,
            &place,
            &filter.selector.to_string(),
            Fate::Found(count.unwrap_or(u32::MAX)),
        ));
        let mut notes = self.notes.lock();
        notes.handled(kind, objects.iter());
        for object in &objects {
            notes.seen.add(kind, &object.id, Some(object.clone()));
        }
        Ok(objects.iter().map(|object| object.text(options.managed_fields)).collect())
    }

    async fn list_live(
        &self,
        declared: Declared<'_>,
        filter: &Filter,
        mut admit: impl FnMut(Arc<Object>) -> Result<Option<Arc<Object>>, CallError>,
    ) -> Result<Vec<Arc<Object>>, CallError> {
        let services = &self.job.core.services;
        let _turn = self.job.core.throttle.turn().await;
        let mut found = Vec::new();
        for watched in declared.view.queries(filter.namespace.as_deref()) {
            let namespace = filter.namespace.as_deref().map_or(watched.namespace, Into::into);
            let query =
                Query { namespace, selector: watched.selector.and(&filter.selector), extent: Extent::Whole, ..watched };
            let keep = |object: Arc<Object>| {
                services.caches.record(&query.resource, &Fact::present(object.clone()));
                if filter.matches(&object) { admit(object) } else { Ok(None) }
            };
            found.extend(services.cluster.list(&query, keep).await?.1);
        }
        found.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(found)
    }
}
