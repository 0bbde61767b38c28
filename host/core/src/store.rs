//! The contents of one watch's cache.
//!
//! A store learns from lists, from its watch, and from replies to the host's own requests, which can run ahead of
//! the watch. Whatever the order in which those arrive, it never goes back to an older state of an object.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::filter::{Filter, Index};
use crate::object::{Id, Object, Version};

/// One object appeared, changed or went.
#[derive(Clone, Debug)]
pub struct Change {
    pub id: Id,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

impl Change {
    /// The states before and after, where they exist.
    pub fn states(&self) -> impl Iterator<Item = &Object> {
        self.old.iter().chain(&self.new).map(|object| &**object)
    }
}

/// At `version`, the object was in this state, or absent.
#[derive(Clone, Debug)]
pub struct Fact {
    pub id: Id,
    pub version: Version,
    pub object: Option<Arc<Object>>,
}

impl Fact {
    pub fn present(object: Arc<Object>) -> Self {
        Self { id: object.id.clone(), version: object.version.clone(), object: Some(object) }
    }
}

#[derive(Debug, Default)]
pub struct Store {
    objects: BTreeMap<Id, Arc<Object>>,
    /// The version up to which the list and watch have told everything.
    position: Version,
    /// Objects known at a version past `position`.
    ahead: HashMap<Id, Ahead>,
    indexes: HashMap<Index, HashMap<String, BTreeSet<Id>>>,
}

#[derive(Debug)]
struct Ahead {
    version: Version,
    /// Learned after the newest list began, so that list may not include it.
    after_list: bool,
}

impl Store {
    pub fn position(&self) -> &Version {
        &self.position
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.objects.get(id).cloned()
    }

    /// The matching objects, in order. An index is built when it is first used, and kept up from then on.
    pub fn list(&mut self, filter: &Filter) -> Vec<Arc<Object>> {
        let wanted = |object: &&Arc<Object>| filter.matches_outside_index(object);
        match (&filter.index, &filter.namespace) {
            (Some((index, value)), _) => {
                let table = self.indexes.entry(index.clone()).or_insert_with(|| {
                    let mut table = HashMap::new();
                    self.objects.values().for_each(|object| index_add(&mut table, index, object));
                    table
                });
                let ids = table.get(value).into_iter().flatten();
                ids.filter_map(|id| self.objects.get(id)).filter(wanted).cloned().collect()
            }
            (None, Some(namespace)) => {
                let from = self.objects.range(Id::new(namespace, "")..).map(|(_, object)| object);
                from.take_while(|object| object.id.namespace == *namespace).filter(wanted).cloned().collect()
            }
            (None, None) => self.objects.values().filter(wanted).cloned().collect(),
        }
    }

    /// Takes the watch's next event.
    pub fn watched(&mut self, fact: Fact) -> Option<Change> {
        let known = self.ahead.get(&fact.id).map(|ahead| ahead.version.cmp(&fact.version));
        self.position = fact.version;
        if known == Some(Ordering::Greater) {
            return None;
        }
        self.ahead.remove(&fact.id);
        // The event for a reply that is already here is no news, even if the server spells it differently.
        if known == Some(Ordering::Equal) && fact.object.is_some() && self.objects.contains_key(&fact.id) {
            return None;
        }
        self.put(fact.id, fact.object)
    }

    /// Takes the watch's word that it has told everything up to `version`.
    pub fn bookmark(&mut self, version: Version) {
        self.ahead.retain(|_, ahead| ahead.version > version);
        self.position = version;
    }

    /// Takes what a write or a live read showed.
    pub fn learned(&mut self, fact: Fact) -> Option<Change> {
        if fact.version <= self.position || self.ahead.get(&fact.id).is_some_and(|known| known.version >= fact.version)
        {
            return None;
        }
        self.ahead.insert(fact.id.clone(), Ahead { version: fact.version, after_list: true });
        self.put(fact.id, fact.object)
    }

    /// Call before the first page of a list is requested.
    pub fn begin_list(&mut self) {
        self.ahead.values_mut().for_each(|ahead| ahead.after_list = false);
    }

    /// Replaces the contents with a whole list, and reports every difference, deletions included.
    ///
    /// The list overrules all that was known before it began, even at higher versions: etcd may have been restored.
    pub fn finish_list(&mut self, version: Version, objects: Vec<Arc<Object>>) -> Vec<Change> {
        self.ahead.retain(|_, ahead| ahead.after_list && ahead.version > version);
        self.position = version;
        let mut states: BTreeMap<Id, Option<Arc<Object>>> = self.objects.keys().map(|id| (id.clone(), None)).collect();
        states.extend(objects.into_iter().map(|object| (object.id.clone(), Some(object))));
        states.retain(|id, _| !self.ahead.contains_key(id));
        states.into_iter().filter_map(|(id, object)| self.put(id, object)).collect()
    }

    fn put(&mut self, id: Id, new: Option<Arc<Object>>) -> Option<Change> {
        let old = self.get(&id);
        match (&old, &new) {
            (None, None) => return None,
            (Some(old), Some(new)) if old.is_same(new) => return None,
            (_, Some(new)) => self.objects.insert(id.clone(), new.clone()),
            (_, None) => self.objects.remove(&id),
        };
        for (index, table) in &mut self.indexes {
            for value in old.iter().flat_map(|old| index.values(old)) {
                if table.get_mut(&value).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                    table.remove(&value);
                }
            }
            if let Some(new) = &new {
                index_add(table, index, new);
            }
        }
        Some(Change { id, old, new })
    }
}

fn index_add(table: &mut HashMap<String, BTreeSet<Id>>, index: &Index, object: &Object) {
    for value in index.values(object) {
        table.entry(value).or_default().insert(object.id.clone());
    }
}
