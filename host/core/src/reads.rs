//! Read sets: which keys a change must wake.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use crate::filter::{Filter, Index};
use crate::kind::Kind;
use crate::object::Id;
use crate::store::Change;

/// The most objects and lists of one kind that a key's read set names. Past it, the key watches the whole kind.
pub const MOST_READS: usize = 1000;

/// A list with a long selector or value counts as one more read for each this many bytes.
const BYTES_PER_READ: usize = 128;

/// One thing that a reconcile looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// An object, whether it existed or not.
    Object(Id),
    List(Arc<Filter>),
}

/// The read sets of all keys of a unit.
#[derive(Debug)]
pub struct ReadSets<K> {
    kinds: HashMap<Kind, Readers<K>>,
}

type Lists<K> = HashMap<Arc<Filter>, HashSet<K>>;

/// The readers of one kind, arranged so that a change visits only those that it can concern.
#[derive(Debug)]
struct Readers<K> {
    /// Each key's reads, and their weight.
    by_key: HashMap<K, (HashSet<Read>, usize)>,
    whole_kind: HashSet<K>,
    objects: HashMap<Id, HashSet<K>>,
    indexed_lists: HashMap<Index, HashMap<String, Lists<K>>>,
    other_lists: HashMap<Option<Arc<str>>, Lists<K>>,
}

impl<K> Default for ReadSets<K> {
    fn default() -> Self {
        Self { kinds: HashMap::new() }
    }
}

impl<K: Clone + Eq + Hash> ReadSets<K> {
    pub fn add(&mut self, key: &K, kind: &Kind, read: Read) {
        let readers = self.kinds.entry(kind.clone()).or_insert_with(Readers::new);
        if readers.whole_kind.contains(key) {
            return;
        }
        let (reads, weight) = readers.by_key.entry(key.clone()).or_default();
        if reads.insert(read.clone()) {
            *weight += match &read {
                Read::Object(_) => 1,
                Read::List(filter) => 1 + filter.bytes() / BYTES_PER_READ,
            };
        }
        if *weight > MOST_READS {
            readers.clear(key);
            readers.whole_kind.insert(key.clone());
            return;
        }
        let keys = match read {
            Read::Object(id) => readers.objects.entry(id),
            Read::List(filter) => {
                readers.lists(&filter).entry(filter).or_default().insert(key.clone());
                return;
            }
        };
        keys.or_default().insert(key.clone());
    }

    /// Empties a key's read set.
    pub fn clear(&mut self, key: &K) {
        self.kinds.values_mut().for_each(|readers| readers.clear(key));
    }

    /// The keys that read the changed object, or a list that it was or is in.
    pub fn woken_by(&self, kind: &Kind, change: &Change) -> HashSet<K> {
        let Some(readers) = self.kinds.get(kind) else { return HashSet::new() };
        let mut woken = readers.whole_kind.clone();
        woken.extend(readers.objects.get(&change.id).into_iter().flatten().cloned());
        for object in change.states() {
            let indexed = readers.indexed_lists.iter().flat_map(|(index, by_value)| {
                index.values(object).into_iter().filter_map(|value| by_value.get(&value))
            });
            let others = [None, Some(object.id.namespace.clone())].map(|namespace| readers.other_lists.get(&namespace));
            for (filter, keys) in indexed.chain(others.into_iter().flatten()).flatten() {
                if filter.matches_outside_index(object) {
                    woken.extend(keys.iter().cloned());
                }
            }
        }
        woken
    }

    /// Whether nothing at all is remembered.
    pub fn is_empty(&self) -> bool {
        self.kinds.values().all(|readers| {
            readers.by_key.is_empty()
                && readers.whole_kind.is_empty()
                && readers.objects.is_empty()
                && readers.indexed_lists.is_empty()
                && readers.other_lists.is_empty()
        })
    }
}

impl<K: Clone + Eq + Hash> Readers<K> {
    fn new() -> Self {
        Self {
            by_key: HashMap::new(),
            whole_kind: HashSet::new(),
            objects: HashMap::new(),
            indexed_lists: HashMap::new(),
            other_lists: HashMap::new(),
        }
    }

    fn lists(&mut self, filter: &Filter) -> &mut Lists<K> {
        match &filter.index {
            Some((index, value)) => {
                self.indexed_lists.entry(index.clone()).or_default().entry(value.clone()).or_default()
            }
            None => self.other_lists.entry(filter.namespace.clone()).or_default(),
        }
    }

    fn clear(&mut self, key: &K) {
        self.whole_kind.remove(key);
        let remove_key = |keys: &mut HashSet<K>| {
            keys.remove(key);
            keys.is_empty()
        };
        for read in self.by_key.remove(key).unwrap_or_default().0 {
            match read {
                Read::Object(id) => _ = shrink(&mut self.objects, &id, remove_key),
                Read::List(filter) => {
                    let remove_list = |lists: &mut Lists<K>| shrink(lists, &filter, remove_key);
                    match &filter.index {
                        Some((index, value)) => {
                            shrink(&mut self.indexed_lists, index, |by_value| shrink(by_value, value, remove_list))
                        }
                        None => shrink(&mut self.other_lists, &filter.namespace, remove_list),
                    };
                }
            }
        }
    }
}

/// Lets `remove` take from the entry at `place`, and drops the entry if `remove` says that it is now empty.
/// Returns whether the map is empty.
fn shrink<P: Eq + Hash, V>(map: &mut HashMap<P, V>, place: &P, remove: impl FnOnce(&mut V) -> bool) -> bool {
    if map.get_mut(place).is_some_and(remove) {
        map.remove(place);
    }
    map.is_empty()
}
