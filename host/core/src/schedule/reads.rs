//! Read sets: which keys a change must wake.

use std::hash::{DefaultHasher, Hash, Hasher as _};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::object::filter::{Filter, Index};
use crate::object::kind::Kind;
use crate::object::primary_filter::PrimaryFilter;
use crate::object::projection::Projection;
use crate::object::store::Change;
use crate::object::{Id, Object};

/// A key's read set names at most this many objects of one kind, and as many lists. Further objects are remembered only
/// by a hash. A further list makes the key watch the whole kind.
pub const MAX_READS: usize = 1000;

/// A list with a long selector or value counts as one more read for each this many bytes.
const BYTES_PER_READ: usize = 128;

/// At most this many sets of fields are compared for one change, because a shared cache waits meanwhile. The readers of
/// further sets are woken without a comparison.
pub const MAX_COMPARISONS: usize = 64;

/// One thing that a reconcile looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// An object, whether it existed or not.
    Object(Id),
    /// Some fields of an object, and whether it existed.
    Fields(Id, Arc<Projection>),
    List(Arc<Filter>),
}

/// The read sets of all keys of a unit.
#[derive(Debug)]
pub struct ReadSets<K> {
    kinds: HashMap<Kind, Readers<K>>,
}

/// The readers of one kind, arranged so that a change visits only those that it can concern.
#[derive(Debug)]
struct Readers<K> {
    /// Each key's reads, and their weight.
    by_key: HashMap<K, (Vec<Read>, Weight)>,
    whole_kind: HashSet<K>,
    /// Hashes of the objects that a key read past [`MAX_READS`]. A collision only causes a needless run.
    hashed: HashMap<K, HashSet<u32>>,
    objects: HashMap<Id, Keys<K>>,
    fields: HashMap<Id, HashMap<Arc<Projection>, Keys<K>>>,
    lists: HashMap<LookupKey, HashMap<Place, Lists<K>>>,
}

/// Objects and lists are counted separately, so that reading many objects does not use up the limit for lists.
#[derive(Debug, Default)]
struct Weight {
    objects: usize,
    lists: usize,
}

/// A set of keys that allocates nothing for one, which is what most objects and lists have.
#[derive(Debug, Default)]
enum Keys<K> {
    #[default]
    None,
    One(K),
    #[allow(clippy::box_collection)]
    Many(Box<HashSet<K>>),
}

impl<K: Clone + Eq + Hash> Keys<K> {
    /// Returns whether it is new.
    fn insert(&mut self, key: &K) -> bool {
        match self {
            Self::None => *self = Self::One(key.clone()),
            Self::One(own) if own == key => return false,
            Self::One(own) => *self = Self::Many(Box::new([own.clone(), key.clone()].into_iter().collect())),
            Self::Many(all) => return all.insert(key.clone()),
        }
        true
    }

    /// Takes out a key that it has, and returns whether that was the last.
    fn remove(&mut self, key: &K) -> bool {
        if let Self::Many(all) = self { all.remove(key) && all.is_empty() } else { true }
    }

    fn add_to(&self, set: &mut HashSet<K>) {
        match self {
            Self::None => {}
            Self::One(key) => _ = set.insert(key.clone()),
            Self::Many(all) => set.extend(all.iter().cloned()),
        }
    }
}

/// The label or index for which a list asks for one exact value. Lists are grouped by it: there are few of these,
/// though there may be many values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum LookupKey {
    Index(Index),
    Labels(Vec<String>),
}

/// A list's namespace, and the value that it asks for under its [`LookupKey`].
type Place = (Option<Arc<str>>, String);
type Lists<K> = HashMap<Arc<Filter>, Keys<K>>;

impl LookupKey {
    fn of(filter: &Filter) -> (Self, Place) {
        if let Some((index, value)) = &filter.index {
            return (Self::Index(index.clone()), (filter.namespace.clone(), value.clone()));
        }
        let (names, values): (_, Vec<_>) =
            filter.selector.equalities().map(|(name, value)| (name.to_owned(), value)).unzip();
        (Self::Labels(names), (filter.namespace.clone(), values.join(",")))
    }

    /// The places of the lists that could hold `object`.
    fn places(&self, object: &Object) -> impl Iterator<Item = Place> {
        let values = match self {
            Self::Index(index) => index.values(object),
            Self::Labels(names) => {
                let values: Option<Vec<_>> = names.iter().map(|name| object.label(name)).collect();
                values.iter().map(|values| values.join(",")).collect()
            }
        };
        values.into_iter().flat_map(|value| [(None, value.clone()), (Some(object.id.namespace.clone()), value)])
    }
}

/// Which sets of fields a change has touched. Each set is compared once, however many keys read it.
struct Comparison<'a> {
    change: &'a Change,
    differs: HashMap<&'a Projection, bool>,
}

impl<'a> Comparison<'a> {
    fn differs(&mut self, projection: &'a Projection) -> bool {
        let (Some(old), Some(new)) = (&self.change.old, &self.change.new) else { return true };
        if self.differs.len() == MAX_COMPARISONS {
            return self.differs.get(projection).copied().unwrap_or(true);
        }
        *self.differs.entry(projection).or_insert_with(|| projection.of(old) != projection.of(new))
    }
}

impl<K> Default for ReadSets<K> {
    fn default() -> Self {
        Self { kinds: HashMap::default() }
    }
}

impl<K: Clone + Eq + Hash> ReadSets<K> {
    pub fn add(&mut self, key: &K, kind: &Kind, read: Read) {
        let Some(readers) = self.kinds.get_mut(kind) else {
            self.kinds.insert(kind.clone(), Readers::new());
            return self.add(key, kind, read);
        };
        if readers.whole_kind.contains(key) {
            return;
        }
        if let Read::Object(id) | Read::Fields(id, _) = &read
            && readers.by_key.get(key).is_some_and(|(_, weight)| weight.objects >= MAX_READS)
        {
            readers.hashed.entry(key.clone()).or_default().insert(hash(id));
            return;
        }
        let is_new = match &read {
            Read::Object(id) => readers.objects.entry(id.clone()).or_default().insert(key),
            Read::Fields(id, projection) => {
                readers.fields.entry(id.clone()).or_default().entry(projection.clone()).or_default().insert(key)
            }
            Read::List(filter) => {
                let (sieve, place) = LookupKey::of(filter);
                let lists = readers.lists.entry(sieve).or_default().entry(place).or_default();
                lists.entry(filter.clone()).or_default().insert(key)
            }
        };
        if !is_new {
            return;
        }
        let (reads, weight) =
            readers.by_key.entry(key.clone()).or_insert_with(|| (Vec::with_capacity(1), Weight::default()));
        match &read {
            Read::Object(_) => weight.objects += 1,
            Read::Fields(_, projection) => weight.objects += 1 + projection.bytes() / BYTES_PER_READ,
            Read::List(filter) => weight.lists += 1 + filter.bytes() / BYTES_PER_READ,
        }
        reads.push(read);
        if weight.lists > MAX_READS {
            readers.clear(key);
            readers.whole_kind.insert(key.clone());
        }
    }

    /// Empties a key's read set.
    pub fn clear(&mut self, key: &K) {
        self.kinds.values_mut().for_each(|readers| readers.clear(key));
    }

    /// The keys that read the changed object, or a list that it was or is in. Those that read only some
    /// fields are left out if their result stays the same.
    pub fn woken_by(&self, kind: &Kind, change: &Change) -> HashSet<K> {
        let Some(readers) = self.kinds.get(kind) else { return HashSet::default() };
        let mut woken = readers.whole_kind.clone();
        if let Some(keys) = readers.objects.get(&change.id) {
            keys.add_to(&mut woken);
        }
        if !readers.hashed.is_empty() {
            let changed = hash(&change.id);
            woken.extend(readers.hashed.iter().filter(|(_, all)| all.contains(&changed)).map(|(key, _)| key.clone()));
        }
        let mut comparison = Comparison { change, differs: HashMap::default() };
        for (projection, keys) in readers.fields.get(&change.id).into_iter().flatten() {
            if comparison.differs(projection) {
                keys.add_to(&mut woken);
            }
        }
        let [before, after] = [&change.old, &change.new].map(|state| readers.lists_with(state.as_deref()));
        for (filter, keys) in before.iter().chain(after.iter().filter(|(filter, _)| !before.contains_key(*filter))) {
            let stays = before.contains_key(filter) && after.contains_key(filter);
            if !stays || filter.projection.as_ref().is_none_or(|projection| comparison.differs(projection)) {
                keys.add_to(&mut woken);
            }
        }
        woken
    }

    /// The single objects that a key's read set names.
    pub fn objects_of(&self, key: &K) -> impl Iterator<Item = (&Kind, &Id)> {
        let reads = self.kinds.iter().filter_map(move |(kind, readers)| Some((kind, &readers.by_key.get(key)?.0)));
        reads.flat_map(|(kind, reads)| {
            reads.iter().filter_map(move |read| {
                if let Read::Object(id) | Read::Fields(id, _) = read { Some((kind, id)) } else { None }
            })
        })
    }

    /// Whether nothing at all is remembered.
    pub fn is_empty(&self) -> bool {
        self.kinds.values().all(|readers| {
            readers.by_key.is_empty()
                && readers.whole_kind.is_empty()
                && readers.hashed.is_empty()
                && readers.objects.is_empty()
                && readers.fields.is_empty()
                && readers.lists.is_empty()
        })
    }
}

impl<K: Clone + Eq + Hash> Readers<K> {
    fn new() -> Self {
        Self {
            by_key: HashMap::default(),
            whole_kind: HashSet::default(),
            hashed: HashMap::default(),
            objects: HashMap::default(),
            fields: HashMap::default(),
            lists: HashMap::default(),
        }
    }

    /// The lists that hold `object`, and their readers.
    fn lists_with(&self, object: Option<&Object>) -> HashMap<&Filter, &Keys<K>> {
        let Some(object) = object else { return HashMap::default() };
        let near = (self.lists.iter())
            .flat_map(|(sieve, by_place)| sieve.places(object).filter_map(|place| by_place.get(&place)));
        // Finding the class reads the object's text, so each controller is asked once.
        let mut takes = HashMap::default();
        let mut is_taken = |taken_by| *takes.entry(taken_by).or_insert_with(|| PrimaryFilter::takes(taken_by, object));
        (near.flatten().map(|(filter, keys)| (&**filter, keys)))
            .filter(|&(filter, _)| {
                filter.matches_namespace_and_labels(object) && filter.taken_by.as_deref().is_none_or(&mut is_taken)
            })
            .collect()
    }

    fn clear(&mut self, key: &K) {
        self.whole_kind.remove(key);
        self.hashed.remove(key);
        let remove_key = |keys: &mut Keys<K>| keys.remove(key);
        for read in self.by_key.remove(key).unwrap_or_default().0 {
            match read {
                Read::Object(id) => _ = shrink(&mut self.objects, &id, remove_key),
                Read::Fields(id, projection) => {
                    shrink(&mut self.fields, &id, |by_projection| shrink(by_projection, &projection, remove_key));
                }
                Read::List(filter) => {
                    let (sieve, place) = LookupKey::of(&filter);
                    let remove_list = |lists: &mut Lists<K>| shrink(lists, &filter, remove_key);
                    shrink(&mut self.lists, &sieve, |by_place| shrink(by_place, &place, remove_list));
                }
            }
        }
    }
}

#[allow(clippy::cast_possible_truncation)]
fn hash(id: &Id) -> u32 {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish() as u32
}

/// Lets `remove` take from the entry at `place`, and drops the entry if `remove` says that it is now empty.
/// Returns whether the map is empty.
fn shrink<P: Eq + Hash, V>(map: &mut HashMap<P, V>, place: &P, remove: impl FnOnce(&mut V) -> bool) -> bool {
    if map.get_mut(place).is_some_and(remove) {
        map.remove(place);
    }
    map.is_empty()
}
