//! An index of objects by terms that a module computes, such as the values of controller-runtime's field indexers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::events::Event;
use crate::base::fingerprint::Fingerprint;
use crate::base::guarded::Guarded;
use crate::object::kind::Kind;
use crate::object::store::Change;
use crate::object::{Id, Version};

/// The module computes terms some time after a change. Until then, the object is a candidate for every term.
#[derive(Default)]
pub struct TermIndex(Guarded<HashMap<Kind, Terms>>);

#[derive(Default)]
struct Terms {
    by_term: HashMap<Fingerprint, BTreeSet<Id>>,
    by_object: HashMap<Id, Vec<Fingerprint>>,
    /// With the version whose terms are awaited, or none after a deletion.
    outdated: BTreeMap<Id, Option<Version>>,
}

fn version(change: &Change) -> Option<Version> {
    change.new.as_ref().map(|object| object.version.clone())
}

impl TermIndex {
    /// Call before any reader can see the change.
    pub fn changed(&self, kind: &Kind, change: &Change) {
        self.0.lock().entry(kind.clone()).or_default().outdated.insert(change.id.clone(), version(change));
    }

    /// Takes the terms of the object after an event. With none, an object that exists stays a candidate for all.
    pub fn computed(&self, Event { kind, change, is_initial }: &Event, terms: Option<&[String]>) {
        let mut kinds = self.0.lock();
        let (Terms { by_term, by_object, outdated }, id) = (kinds.entry(kind.clone()).or_default(), &change.id);
        // The initial events have shown a later state already.
        if !is_initial && !outdated.contains_key(id) {
            return;
        }
        for term in by_object.remove(id).unwrap_or_default() {
            if by_term.get_mut(&term).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                by_term.remove(&term);
            }
        }
        if change.new.is_some() {
            let Some(terms) = terms else {
                outdated.entry(id.clone()).or_insert_with(|| version(change));
                return;
            };
            let terms: Vec<_> = terms.iter().map(|term| Fingerprint::of([term])).collect();
            for term in &terms {
                by_term.entry(*term).or_default().insert(id.clone());
            }
            by_object.extend((!terms.is_empty()).then(|| (id.clone(), terms)));
        }
        if outdated.get(id) == Some(&version(change)) {
            outdated.remove(id);
        }
    }

    /// The objects that may have `term`.
    pub fn candidates(&self, kind: &Kind, namespace: Option<&str>, term: &str) -> BTreeSet<Id> {
        let kinds = self.0.lock();
        let Some(Terms { by_term, outdated, .. }) = kinds.get(kind) else { return BTreeSet::new() };
        let first = Id::new(namespace.unwrap_or_default(), "");
        let is_inside = |id: &&Id| namespace.is_none_or(|namespace| *id.namespace == *namespace);
        let known = by_term.get(&Fingerprint::of([term])).into_iter().flat_map(|ids| ids.range(&first..));
        let awaited = outdated.range(&first..).map(|(id, _)| id);
        known.take_while(is_inside).chain(awaited.take_while(is_inside)).cloned().collect()
    }
}
