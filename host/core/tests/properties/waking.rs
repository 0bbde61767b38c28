use std::sync::Arc;

use foldhash::HashSet;
use oarlock_core::object::filter::{Filter, Index};
use oarlock_core::object::names::Key;
use oarlock_core::object::projection::Projection;
use oarlock_core::object::store::Change;
use oarlock_core::object::{Id, Object};
use oarlock_core::schedule::queue::{Lane, Requeue};
use oarlock_core::schedule::reads::{MAX_COMPARISONS, MAX_READS, Read, ReadSets};
use oarlock_core::schedule::scheduler::{KeyState, Scheduler};
use oarlock_core::schedule::workers::Workers;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::subsequence;
use serde_json::{Value, json};

use crate::fixtures::{kind, ms, object, parse, seeded, selector};

fn read() -> impl Strategy<Value = Read> {
    let list = (of(0..2_u8), selector(), of(0..3_u8)).prop_map(|(namespace, selector, field)| Filter {
        namespace: namespace.map(|number| format!("ns{number}").into()),
        selector,
        index: field.map(|colour| (Index::Field("data.colour".to_owned().try_into().unwrap()), colour.to_string())),
        ..Filter::default()
    });
    prop_oneof![
        (0..4_u8).prop_map(|number| Read::Object(object(number, 1, 0).id.clone())),
        list.prop_map(|filter| Read::List(Arc::new(filter)))
    ]
}

fn change(number: u8, version: usize, old: Option<u8>, new: Option<u8>) -> Change {
    let id = object(number, 1, 0).id.clone();
    Change {
        id,
        old: old.map(|colour| object(number, version - 1, colour)),
        new: new.map(|colour| object(number, version, colour)),
    }
}

const PATHS: [&str; 3] = ["spec.rules.host", "status.address", "metadata.labels.colour"];

/// One state of the object `ns0/o0`.
#[derive(Clone, Debug)]
struct State {
    uid: bool,
    colour: u8,
    hosts: Vec<Option<u8>>,
    address: Option<u8>,
    /// In fields that no key reads.
    noise: Option<u8>,
}

impl State {
    fn object(&self, version: u8) -> Arc<Object> {
        let rule = |host: &Option<u8>| host.map_or(json!({"port": self.noise}), |host| json!({"host": host}));
        let mut object = json!({
            "metadata": {
                "namespace": "ns0", "name": "o0", "uid": self.uid.to_string(), "resourceVersion": version.to_string(),
                "labels": {"colour": self.colour.to_string()},
            },
            "spec": {"rules": self.hosts.iter().map(rule).collect::<Value>()},
        });
        for (name, value) in [("address", self.address), ("noise", self.noise)] {
            if let Some(value) = value {
                object["status"][name] = value.into();
            }
        }
        parse(&object)
    }

    /// What a read of `paths` shows of this state, worked out without any JSON text.
    fn shown(&self, paths: &[&str]) -> (bool, Vec<Value>) {
        let values = PATHS.into_iter().zip([json!(self.hosts), json!(self.address), json!(self.colour)]);
        (self.uid, values.filter(|(path, _)| paths.contains(path)).map(|(_, value)| value).collect())
    }
}

fn state() -> impl Strategy<Value = State> {
    (prop::bool::weighted(0.9), 0..2_u8, prop::collection::vec(of(0..2_u8), 0..3), of(0..2_u8), of(0..2_u8))
        .prop_map(|(uid, colour, hosts, address, noise)| State { uid, colour, hosts, address, noise })
}

fn projection(paths: &[&str]) -> Arc<Projection> {
    Projection::new(&paths.iter().map(|path| (*path).to_owned().try_into().unwrap()).collect::<Vec<_>>()).into()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_read_of_fields_wakes_exactly_when_its_result_changes(
        reads in prop::collection::vec((subsequence(PATHS.to_vec(), 0..=3), selector(), 0..4_u8), 0..30),
        old in prop::option::weighted(0.9, state()), new in prop::option::weighted(0.9, state()),
    ) {
        prop_assume!(old.is_some() || new.is_some());
        let (id, mut sets, mut expected) = (Id::new("ns0", "o0"), ReadSets::default(), HashSet::default());
        for (key, (paths, selector, how)) in reads.iter().enumerate() {
            let host = PATHS[0].to_owned().try_into().unwrap();
            let index = match how {
                2 => Some((Index::Field(host), "1".into())),
                3 => Some((Index::Lacking(host), String::new())),
                _ => None,
            };
            let list = Filter { selector: selector.clone(), index, projection: Some(projection(paths)), ..Filter::default() };
            sets.add(&key, &kind(), if *how == 0 { Read::Fields(id.clone(), projection(paths)) } else { Read::List(list.into()) });
            let is_found = |state: &&State| (*how == 0 || selector.matches(&state.object(1))) && match how {
                2 => state.hosts.contains(&Some(1)),
                3 => state.hosts.is_empty() || state.hosts.contains(&None),
                _ => true,
            };
            let [before, after] = [&old, &new].map(|state| state.as_ref().filter(is_found).map(|state| state.shown(paths)));
            expected.extend((before != after).then_some(key));
        }
        let change = Change { id, old: old.map(|state| state.object(1)), new: new.map(|state| state.object(2)) };
        prop_assert_eq!(sets.woken_by(&kind(), &change), expected);
        (0..reads.len()).for_each(|key| sets.clear(&key));
        prop_assert!(sets.is_empty());
    }

    #[test]
    fn a_change_wakes_exactly_the_keys_that_read_it(
        steps in prop::collection::vec((0..6_u8, prop::option::weighted(0.85, read())), 0..40),
        number in 0..4_u8, old in of(0..3_u8), new in of(0..3_u8),
    ) {
        let (mut sets, mut model) = (ReadSets::default(), Vec::new());
        for (key, read) in steps {
            if let Some(read) = read {
                sets.add(&key, &kind(), read.clone());
                model.push((key, read));
            } else {
                sets.clear(&key);
                model.retain(|(reader, _)| *reader != key);
            }
        }
        let change = change(number, 2, old, new);
        let concerns = |read: &Read| match read {
            Read::Object(id) | Read::Fields(id, _) => *id == change.id,
            Read::List(filter) => change.states().any(|object| filter.matches(object)),
        };
        let expected: HashSet<u8> = model.iter().filter(|(_, read)| concerns(read)).map(|(key, _)| *key).collect();
        prop_assert_eq!(sets.woken_by(&kind(), &change), expected);
        (0..6).for_each(|key| sets.clear(&key));
        prop_assert!(sets.is_empty());
    }

    #[test]
    fn a_key_runs_again_unless_every_change_was_its_own_echo(changes in prop::collection::vec((prop::bool::weighted(0.9), prop::bool::weighted(0.03)), 0..30)) {
        let [writer, reader] = ["writer", "reader"].map(|name| Key { controller: "c".parse().unwrap(), id: Id::new("", name) });
        let mut scheduler = Scheduler::default();
        for key in [&reader, &writer] {
            scheduler.push(key, Lane::Fresh, ms(0));
            scheduler.start(Workers { limit: 16, controllers: 1 }, ms(0)).unwrap();
            scheduler.read(key, &kind(), Read::List(Arc::default()));
        }
        scheduler.finish(&reader, Requeue::Done, KeyState::default(), 0, ms(0));
        for (place, (is_own, is_deletion)) in changes.iter().enumerate() {
            let change = change(0, place + 2, Some(0), (!is_deletion).then_some(0));
            scheduler.changed(&kind(), &change, vec![], &[], ms(0));
            if *is_own {
                scheduler.echo(&writer, &kind(), &change.id, &object(0, place + 2, 0).version);
            }
        }
        scheduler.finish(&writer, Requeue::Done, KeyState::default(), 0, ms(0));
        let woken: Vec<Key> = std::iter::from_fn(|| scheduler.start(Workers { limit: 16, controllers: 1 }, ms(0))).map(|(key, ..)| key).collect();
        prop_assert_eq!(woken.contains(&writer), changes.iter().any(|(is_own, is_deletion)| !is_own || *is_deletion));
        prop_assert_eq!(woken.contains(&reader), !changes.is_empty());
    }
}

#[test]
fn a_key_that_reads_many_objects_is_woken_by_those_alone() {
    let (mut sets, last) = (ReadSets::default(), change(0, 2, None, Some(0)));
    for number in 0..5 * MAX_READS {
        sets.add(&1, &kind(), Read::Object(Id::new("other", &number.to_string())));
    }
    sets.add(&1, &kind(), list_in("other"));
    assert!(sets.woken_by(&kind(), &last).is_empty());
    sets.add(&1, &kind(), Read::Object(last.id.clone()));
    assert_eq!(sets.woken_by(&kind(), &last), HashSet::from_iter([1]));
    sets.clear(&1);
    assert!(sets.is_empty());
}

fn list_in(namespace: &str) -> Read {
    Read::List(Filter { namespace: Some(namespace.into()), ..Filter::default() }.into())
}

#[test]
fn a_key_that_reads_too_many_lists_falls_back_to_the_whole_kind() {
    let (mut sets, unread) = (ReadSets::default(), change(0, 2, None, Some(0)));
    for number in 0..=MAX_READS {
        assert!(sets.woken_by(&kind(), &unread).is_empty());
        sets.add(&1, &kind(), list_in(&format!("other-{number}")));
    }
    assert_eq!(sets.woken_by(&kind(), &unread), HashSet::from_iter([1]));
    sets.clear(&1);
    assert!(sets.is_empty());
}

#[test]
fn reads_of_fields_past_a_limit_wake_for_the_whole_object() {
    let (mut sets, change) = (ReadSets::default(), change(0, 2, Some(0), Some(1)));
    let read = |id: &Id, path: &str| Read::Fields(id.clone(), projection(&[path]));
    for key in 0..5000 {
        sets.add(&key, &kind(), read(&change.id, &format!("data.other{}", key % MAX_COMPARISONS)));
    }
    assert!(sets.woken_by(&kind(), &change).is_empty());
    for number in 0..MAX_READS {
        sets.add(&5000, &kind(), read(&Id::new("other", &number.to_string()), "data"));
    }
    sets.add(&5000, &kind(), read(&change.id, "data.other0"));
    assert_eq!(sets.woken_by(&kind(), &change), HashSet::from_iter([5000]));
    sets.add(&5001, &kind(), read(&change.id, "data.extra"));
    assert!(sets.woken_by(&kind(), &change).len() > 1);
}
