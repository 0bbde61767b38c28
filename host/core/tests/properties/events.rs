//! The events that wait for a module to map them.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::lifecycle::events::PendingEvents;
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::Object;
use oarlock_core::object::store::Change;
use proptest::prelude::*;
use serde_json::json;

use crate::fixtures::{kind, parse, seeded};

proptest! {
    #![proptest_config(seeded())]

    /// Each step deletes or writes one of three objects, and may then take the next events.
    #[test]
    fn merged_events_lead_from_the_old_state_to_the_new_and_never_update_across_a_recreation(
        steps in prop::collection::vec((0..3_u8, any::<bool>(), prop::bool::weighted(0.2)), 0..40),
    ) {
        let (mut pending, mut events) = (PendingEvents::default(), Vec::new());
        let mut stored = BTreeMap::<u8, Arc<Object>>::new();
        for (version, (name, deletes, takes)) in steps.into_iter().enumerate() {
            let old = stored.remove(&name);
            let uid = old.as_ref().map_or_else(|| version.to_string(), |old| old.uid.to_string());
            let object = parse(&json!({"metadata": {"name": name.to_string(), "uid": uid, "resourceVersion": version.to_string()}}));
            let new = (!deletes).then(|| object.clone());
            stored.extend(new.clone().map(|new| (name, new)));
            pending.push(&kind(), &Change { id: object.id.clone(), old, new });
            events.extend(takes.then(|| pending.pop()).flatten().into_iter().flatten());
        }
        let rest: Vec<_> = std::iter::from_fn(|| pending.pop()).collect();
        prop_assert!(rest.len() <= 3);

        let mut seen = BTreeMap::<_, Arc<Object>>::new();
        for Change { id, old, new } in events.into_iter().chain(rest.concat()).map(|event| event.change) {
            let before = seen.remove(&id);
            prop_assert_eq!(before.as_ref().map(|it| &it.uid), old.as_ref().map(|it| &it.uid));
            if let Some(new) = new {
                prop_assert_eq!(old.as_ref().map(|it| (&it.uid, &it.version)), before.as_ref().map(|it| (&new.uid, &it.version)));
                seen.insert(id, new);
            }
        }
        prop_assert!(seen.values().map(|it| &it.version).eq(stored.values().map(|it| &it.version)));
    }

    /// Each step deletes one of three objects or gives it one of two terms. The module may then map the next events.
    #[test]
    fn a_term_finds_each_object_that_has_it_however_far_the_module_lags_and_in_the_end_no_other(
        steps in prop::collection::vec((0..3_u8, prop::option::weighted(0.7, 0..2_u8), prop::bool::weighted(0.3)), 0..40),
    ) {
        let (index, mut pending) = (TermIndex::default(), PendingEvents::default());
        let mut stored = BTreeMap::<u8, Arc<Object>>::new();
        let term = |object: &Object| serde_json::from_str::<serde_json::Value>(object.json()).unwrap()["term"].to_string();
        let map_next = |pending: &mut PendingEvents| {
            let events = pending.pop()?;
            for event in events {
                index.computed(&event, event.change.new.as_ref().map(|new| vec![term(new)]).as_deref());
            }
            Some(())
        };
        for (version, (name, given, maps)) in steps.into_iter().enumerate() {
            let old = stored.remove(&name);
            let uid = old.as_ref().map_or_else(|| version.to_string(), |old| old.uid.to_string());
            let metadata = json!({"name": name.to_string(), "uid": uid, "resourceVersion": version.to_string()});
            let object = parse(&json!({"metadata": metadata, "term": given}));
            let change = Change { id: object.id.clone(), old, new: given.map(|_| object) };
            stored.extend(change.new.clone().map(|new| (name, new)));
            if change.states().next().is_some() {
                index.changed(&kind(), &change);
                pending.push(&kind(), &change);
            }
            maps.then(|| map_next(&mut pending));
            prop_assert!(stored.values().all(|object| index.candidates(&kind(), None, &term(object)).contains(&object.id)));
        }
        while map_next(&mut pending).is_some() {}
        for wanted in ["0", "1"] {
            let expected = stored.values().filter(|object| term(object) == wanted).map(|object| object.id.clone());
            prop_assert!(index.candidates(&kind(), None, wanted).into_iter().eq(expected));
        }
    }
}
