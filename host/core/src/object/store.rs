//! The contents of one watch's cache.
//!
//! A store learns from lists, from its watch, and from replies to the host's own requests, which can run ahead of
//! the watch. Whatever the order in which those arrive, it never goes back to an older state of an object.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::base::shared::shared;
use crate::object::filter::{Filter, Index};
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

/// What one object was like at `version`. `object` is `None` if it did not exist.
#[derive(Clone, Debug)]
pub struct ObjectState {
    pub id: Id,
    pub version: Version,
    pub object: Option<Arc<Object>>,
}

impl ObjectState {
    pub fn present(object: Arc<Object>) -> Self {
        Self { id: object.id.clone(), version: object.version.clone(), object: Some(object) }
    }
}

#[derive(Debug, Default)]
pub struct Store {
    objects: BTreeMap<Id, Arc<Object>>,
    /// The list and the watch have delivered every change up to this version.
    position: Version,
    /// The version of the newest list or change. Unlike `position`, a bookmark does not move it.
    newest: Version,
    /// Objects known at a version past `position`.
    ahead: HashMap<Id, Ahead>,
    /// Objects that a get did not find, until the watch reports their deletion. A 404 has no version to compare with.
    deleted: HashMap<Id, Tombstone>,
    indexes: HashMap<Index, Table>,
}

/// The last known state of a deleted object. A uid is never reused, so any state with that uid is out of date.
#[derive(Debug)]
struct Tombstone {
    uid: Arc<str>,
    version: Version,
    after_list: bool,
}

impl Tombstone {
    fn buries(&self, version: &Version, object: Option<&Object>) -> bool {
        *version <= self.version || object.is_some_and(|object| object.uid == self.uid)
    }
}

/// Each value of an index, with each object that has it.
type Table = BTreeSet<(Arc<str>, Id)>;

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

    /// A store of the same watch has all that this one has once its position is this. None while the version of a
    /// deletion is unknown.
    pub fn watermark(&self) -> Option<&Version> {
        let ahead = self.ahead.values().map(|ahead| &ahead.version);
        ahead.chain([&self.newest]).max().filter(|_| self.deleted.is_empty())
    }

    pub fn count(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.objects.get(id).cloned()
    }

    /// The matching objects, in order. An index is built when it is first used, and kept up from then on.
    pub fn list(&mut self, filter: &Filter) -> Vec<Arc<Object>> {
        let wanted = |object: &&Arc<Object>| filter.matches_outside_index(object);
        let first = Id::new(filter.namespace.as_deref().unwrap_or_default(), "");
        let is_near = |id: &Id| filter.namespace.as_ref().is_none_or(|namespace| id.namespace == *namespace);
        let labels: Vec<String>;
        let (index, values) = if let Some((index, value)) = &filter.index {
            (index, std::slice::from_ref(value))
        } else {
            labels = filter.selector.equalities().map(|(name, value)| format!("{name}={value}")).collect();
            (&Index::Label, &labels[..])
        };
        if values.is_empty() {
            let near = self.objects.range(first..).take_while(|(id, _)| is_near(id));
            return near.map(|(_, object)| object).filter(wanted).cloned().collect();
        }
        let table = &*(self.indexes.entry(index.clone()))
            .or_insert_with(|| self.objects.values().flat_map(|object| rows(index, object)).collect());
        let holders = |value: &String| {
            let value = shared(value);
            let rows = table.range((value.clone(), first.clone())..);
            rows.take_while(move |(own, id)| *own == value && is_near(id)).map(|(_, id)| id)
        };
        if let [value] = values {
            return holders(value).filter_map(|id| self.objects.get(id)).filter(wanted).cloned().collect();
        }
        let holders: Vec<_> = values.iter().map(holders).collect();
        // Each of these sets has every match. Stepping through all of them together finds the smallest.
        let mut rests = holders.clone();
        let shortest = loop {
            if let Some(place) = rests.iter_mut().position(|rest| rest.next().is_none()) {
                break holders[place].clone();
            }
        };
        shortest.filter_map(|id| self.objects.get(id)).filter(wanted).cloned().collect()
    }

    /// Takes the watch's next event.
    pub fn watched(&mut self, state: ObjectState) -> Option<Change> {
        let known = self.ahead.get(&state.id).map(|ahead| ahead.version.cmp(&state.version));
        let has_tombstone = self.has_tombstone(&state);
        self.newest.clone_from(&state.version);
        self.position = state.version;
        if has_tombstone || known == Some(Ordering::Greater) {
            return None;
        }
        self.deleted.remove(&state.id);
        self.ahead.remove(&state.id);
        // A write's reply has already stored this version. Its watch event is no change, even if its JSON differs.
        if known == Some(Ordering::Equal) && state.object.is_some() && self.objects.contains_key(&state.id) {
            return None;
        }
        self.put(state.id, state.object)
    }

    /// Takes a bookmark: the watch has delivered every change up to `version`.
    pub fn bookmark(&mut self, version: Version) {
        self.ahead.retain(|_, ahead| ahead.version > version);
        self.position = version;
    }

    /// Takes what a write or a live read showed.
    pub fn learned(&mut self, state: ObjectState) -> Option<Change> {
        if state.version <= self.position
            || self.ahead.get(&state.id).is_some_and(|known| known.version >= state.version)
        {
            return None;
        }
        if self.has_tombstone(&state) {
            return None;
        }
        self.ahead.insert(state.id.clone(), Ahead { version: state.version, after_list: true });
        self.put(state.id, state.object)
    }

    /// Notes that the object, whose last known state was `last`, no longer exists.
    pub fn gone(&mut self, last: &Object) -> Option<Change> {
        let tombstone = Tombstone { uid: last.uid.clone(), version: last.version.clone(), after_list: true };
        let is_behind = match self.objects.get(&last.id) {
            Some(held) => tombstone.buries(&held.version, Some(held)),
            None => self.position < last.version,
        };
        if !is_behind || self.deleted.get(&last.id).is_some_and(|known| known.version > last.version) {
            return None;
        }
        self.deleted.insert(last.id.clone(), tombstone);
        self.put(last.id.clone(), None)
    }

    fn has_tombstone(&self, state: &ObjectState) -> bool {
        self.deleted.get(&state.id).is_some_and(|it| it.buries(&state.version, state.object.as_deref()))
    }

    /// Call before the first page of a list is requested.
    pub fn begin_list(&mut self) {
        self.ahead.values_mut().for_each(|ahead| ahead.after_list = false);
        self.deleted.values_mut().for_each(|tombstone| tombstone.after_list = false);
    }

    /// Replaces the contents with a whole list, and reports every difference, deletions included.
    ///
    /// The list overrules all that was known before it began, even at higher versions: etcd may have been restored.
    pub fn finish_list(&mut self, version: Version, objects: Vec<Arc<Object>>) -> Vec<Change> {
        self.ahead.retain(|_, ahead| ahead.after_list && ahead.version > version);
        self.newest.clone_from(&version);
        self.position = version;
        let mut states: BTreeMap<Id, Option<Arc<Object>>> = self.objects.keys().map(|id| (id.clone(), None)).collect();
        states.extend(objects.into_iter().map(|object| (object.id.clone(), Some(object))));
        states.retain(|id, _| !self.ahead.contains_key(id));
        self.deleted.retain(|id, tombstone| {
            let has_tombstone = |it: &mut Arc<Object>| tombstone.after_list && tombstone.buries(&it.version, Some(it));
            let was_listed = states.get_mut(id).and_then(|state| state.take_if(has_tombstone)).is_some();
            was_listed || (tombstone.after_list && tombstone.version > self.position)
        });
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
            for row in old.iter().flat_map(|old| rows(index, old)) {
                table.remove(&row);
            }
            table.extend(new.iter().flat_map(|new| rows(index, new)));
        }
        Some(Change { id, old, new })
    }
}

fn rows(index: &Index, object: &Object) -> impl Iterator<Item = (Arc<str>, Id)> {
    index.values(object).into_iter().map(|value| (shared(&value), object.id.clone()))
}
