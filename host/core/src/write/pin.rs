//! What a reconcile has seen, and whether a write may land on what is there now.

use std::sync::Arc;

use foldhash::HashMap;

use crate::object::kind::Kind;
use crate::object::selector::Selector;
use crate::object::{Id, Object};

/// How a reconcile saw one object.
#[derive(Clone, Debug, Default)]
pub enum Observed {
    #[default]
    Unseen,
    Absent,
    Present(Arc<Object>),
}

impl Observed {
    pub fn object(self) -> Option<Arc<Object>> {
        if let Self::Present(object) = self { Some(object) } else { None }
    }

    /// Whether the object is no longer as it was seen. Reads see an object outside `selector` as absent.
    pub fn is_stale(&self, current: Option<&Object>, selector: &Selector) -> bool {
        match self {
            Self::Unseen => false,
            Self::Absent => current.is_some_and(|current| selector.matches(current)),
            Self::Present(seen) => current.is_none_or(|current| current.version != seen.version),
        }
    }
}

/// None for an object that was absent.
type States = HashMap<Id, Option<Arc<Object>>>;

/// All that one reconcile has seen. Its writes are pinned to this.
#[derive(Debug, Default)]
pub struct Observations(Vec<(Kind, States)>);

impl Observations {
    pub fn of(&self, kind: &Kind, id: &Id) -> Observed {
        self.find(|own| own == kind, id)
    }

    /// Like [`Observations::of`], for the kind that `is_kind` accepts.
    pub fn find(&self, is_kind: impl Fn(&Kind) -> bool, id: &Id) -> Observed {
        let seen = self.0.iter().find(|(kind, _)| is_kind(kind)).and_then(|(_, objects)| objects.get(id));
        seen.map_or(Observed::Unseen, |seen| seen.clone().map_or(Observed::Absent, Observed::Present))
    }

    /// Pins later writes to this state. Use it when the reconcile got this object by name, or wrote it.
    pub fn replace(&mut self, kind: &Kind, id: &Id, object: Option<Arc<Object>>) {
        self.of_kind(kind).insert(id.clone(), object);
    }

    /// Pins later writes to this state only if they have no pin yet, because the module may still act on what it saw
    /// before.
    pub fn add(&mut self, kind: &Kind, id: &Id, object: Option<Arc<Object>>) {
        self.of_kind(kind).entry(id.clone()).or_insert(object);
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.iter().flat_map(|(_, objects)| objects.values().flatten())
    }

    fn of_kind(&mut self, kind: &Kind) -> &mut States {
        let place = self.0.iter().position(|(own, _)| own == kind).unwrap_or_else(|| {
            self.0.push((kind.clone(), HashMap::default()));
            self.0.len() - 1
        });
        &mut self.0[place].1
    }
}

/// The conditions that a module put on a write. The default pins it to what the reconcile saw.
#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    pub unpinned: bool,
    /// Stated by the module itself.
    pub uid: Option<String>,
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staleness {
    /// The write may be sent.
    Current,
    /// The object has changed since it was seen. The write is a conflict, unless it would change nothing.
    Stale,
    /// The object is not the one that the module named.
    Wrong,
}

impl Preconditions {
    /// Whether the request carries a version.
    pub fn is_pinned(&self) -> bool {
        !self.unpinned || self.version.is_some()
    }

    /// `current` is the newest known state of the object.
    pub fn staleness(&self, seen: &Observed, current: Option<&Object>, selector: &Selector) -> Staleness {
        let differs = |stated: &Option<String>, actual: Option<&str>| {
            stated.as_deref().is_some_and(|stated| Some(stated) != actual)
        };
        if differs(&self.uid, current.map(|it| &*it.uid))
            || differs(&self.version, current.map(|it| it.version.as_str()))
        {
            Staleness::Wrong
        } else if !self.unpinned && self.version.is_none() && seen.is_stale(current, selector) {
            Staleness::Stale
        } else {
            Staleness::Current
        }
    }

    /// Whether the reply `after` is a version that this write alone made from `before`.
    pub fn is_echo(&self, before: Option<&Object>, after: &Object) -> bool {
        before.is_none_or(|before| self.is_pinned() && before.version != after.version)
    }
}
