//! The changes that wait for a module to map them to keys, for the controllers that do that themselves.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::object::kind::Kind;
use crate::object::names::{Class, ControllerName, Key};
use crate::object::store::Change;
use crate::object::{Id, Object};
use crate::plugin::unit_spec::UnitSpec;

/// A batch ends with the event that takes it past this.
const MAX_BATCH_BYTES: usize = 512 << 10;
const MAX_NAME: usize = 253;

#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub change: Change,
    /// The object was there when the unit began to work.
    pub is_initial: bool,
}

/// The updates of one object merge while they wait, so this never holds more than five events for each.
#[derive(Default)]
pub struct PendingEvents {
    order: VecDeque<(Kind, Id)>,
    states: HashMap<(Kind, Id), States>,
}

struct States {
    /// An earlier object of the same name, in the state that the module knows and in its last.
    replaced: Option<(Arc<Object>, Arc<Object>)>,
    is_created: bool,
    /// The oldest and the newest state of the newest object.
    first: Arc<Object>,
    last: Arc<Object>,
    is_deleted: bool,
}

impl PendingEvents {
    pub fn push(&mut self, kind: &Kind, Change { id, old, new }: &Change) {
        let Some(first) = old.as_ref().or(new.as_ref()) else { return };
        let states = self.states.entry((kind.clone(), id.clone())).or_insert_with_key(|place| {
            self.order.push_back(place.clone());
            States {
                replaced: None,
                is_created: old.is_none(),
                first: first.clone(),
                last: first.clone(),
                is_deleted: false,
            }
        });
        let newest = new.as_ref().unwrap_or(first).clone();
        if newest.uid != states.last.uid {
            states.replaced =
                states.replaced.take().or((!states.is_created).then(|| (states.first.clone(), states.last.clone())));
            (states.is_created, states.first) = (true, newest.clone());
        }
        (states.last, states.is_deleted) = (newest, new.is_none());
    }

    /// The number of objects.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// The events of the object that has waited longest.
    pub fn pop(&mut self) -> Option<Vec<Event>> {
        let (kind, id) = self.order.pop_front()?;
        let States { replaced, is_created, first, last, is_deleted } =
            self.states.remove(&(kind.clone(), id.clone()))?;
        let changes = [
            replaced
                .clone()
                .filter(|(known, last)| known.version != last.version)
                .map(|(known, last)| (Some(known), Some(last))),
            replaced.map(|(_, last)| (Some(last), None)),
            is_created.then(|| (None, Some(first.clone()))),
            (first.version != last.version).then(|| (Some(first), Some(last.clone()))),
            is_deleted.then_some((Some(last), None)),
        ];
        let event =
            |(old, new)| Event { kind: kind.clone(), change: Change { id: id.clone(), old, new }, is_initial: false };
        Some(changes.into_iter().flatten().map(event).collect())
    }
}

/// As many events as one call of the module takes.
pub fn batch(events: &mut impl Iterator<Item = Vec<Event>>) -> Vec<Event> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < MAX_BATCH_BYTES
        && let Some(next) = events.next()
    {
        bytes += next.iter().flat_map(|event| event.change.states()).map(|object| object.json().len()).sum::<usize>();
        batch.extend(next);
    }
    batch
}

/// What `map-events` is called with.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct EventsRequest<'a> {
    /// The unit's class, if it has one.
    class: Option<&'a Class>,
    config: &'a Value,
    events: Vec<ShownEvent<'a>>,
    /// Return only terms. The same events come again for their keys, once lists can look terms up.
    only_terms: bool,
}

/// One change. Its objects have no `managedFields`.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
struct ShownEvent<'a> {
    api_version: &'a str,
    kind: &'a str,
    /// Left out for a creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<Value>"))]
    old: Option<&'a RawValue>,
    /// Left out for a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<Value>"))]
    new: Option<&'a RawValue>,
    /// The object was there when the unit began to work.
    initial: bool,
}

impl<'a> EventsRequest<'a> {
    pub fn text(unit: &'a UnitSpec, events: &'a [Event], only_terms: bool) -> String {
        let raw = |object: &'a Option<Arc<Object>>| serde_json::from_str(object.as_ref()?.json()).ok();
        let shown = |Event { kind, change, is_initial }: &'a Event| ShownEvent {
            api_version: &kind.api_version,
            kind: &kind.kind,
            old: raw(&change.old),
            new: raw(&change.new),
            initial: *is_initial,
        };
        let request = Self {
            class: unit.id.class.as_ref(),
            config: &unit.config,
            events: events.iter().map(shown).collect(),
            only_terms,
        };
        serde_json::to_string(&request).unwrap_or_default()
    }
}

/// What `map-events` returns.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct EventsResponse {
    pub keys: Vec<MappedKey>,
    /// For the kinds that have terms: those of the new object, by the place of its event in the request.
    #[serde(default)]
    pub terms: HashMap<usize, Vec<String>>,
}

/// A key to run.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MappedKey {
    /// The place of its event in the request, from 0.
    pub event: usize,
    controller: ControllerName,
    namespace: String,
    name: String,
    /// Run it only after this many milliseconds.
    #[serde(default)]
    pub after_ms: u64,
}

impl MappedKey {
    pub fn key(&self) -> Key {
        Key { controller: self.controller.clone(), id: Id::new(&self.namespace, &self.name) }
    }
}

impl EventsResponse {
    /// `events` is how many the request had. A key whose names no object could have is left out, because they may come
    /// from any text in a user's object.
    pub fn read(text: &str, unit: &UnitSpec, events: usize) -> Result<Self, String> {
        let Self { mut keys, terms } = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if keys.iter().any(|key| key.event >= events || !unit.maps_events_for(&key.controller)) {
            return Err("a key names an event or a controller that there is not".into());
        }
        keys.retain(|key| key.name.len().max(key.namespace.len()) <= MAX_NAME);
        Ok(Self { keys, terms })
    }
}
