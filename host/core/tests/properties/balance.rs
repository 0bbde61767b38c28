use std::collections::{BTreeMap, BTreeSet};

use oarlock_core::election::balance::{Placement, Placements, next_handover, successors};
use oarlock_core::election::shards::{Shard, ShardId};
use oarlock_core::object::Id;
use oarlock_core::object::names::{Key, UnitId};
use oarlock_core::schedule::foreign::ForeignKeys;
use proptest::prelude::*;

use crate::fixtures::{ms, seeded};

const REPLICAS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn ids(shards: &[u16]) -> Vec<ShardId> {
    let unit = |number: usize| UnitId { plugin: format!("p{number}").parse().unwrap(), class: None };
    let of_unit = |(number, count): (usize, &u16)| (0..*count).map(move |index| ShardId { unit: unit(number), index });
    shards.iter().enumerate().flat_map(of_unit).collect()
}

fn place<'a>(ids: &'a [ShardId], replicas: &[&'a str], holder: impl Fn(usize) -> Option<&'a str>) -> Placements<'a> {
    let placement = |place| Placement { holder: holder(place), candidates: replicas.to_vec(), is_movable: true };
    ids.iter().enumerate().map(|(place, id)| (id, placement(place))).collect()
}

/// Returns how many handovers it took.
fn settle(placements: &mut Placements) -> usize {
    let mut handovers = 0;
    loop {
        assert!(successors(placements).is_empty() || next_handover(placements).is_none());
        for (id, holder) in successors(placements) {
            placements.get_mut(id).unwrap().holder = Some(holder);
        }
        let Some(id) = next_handover(placements) else { return handovers };
        let from = placements.get_mut(id).unwrap().holder.take();
        assert_ne!(Some(successors(placements)[id]), from);
        handovers += 1;
    }
}

/// Between the replica with the most of these Leases and that with the fewest.
fn gap(placements: &Placements, replicas: &[&str], is_counted: impl Fn(&ShardId) -> bool) -> usize {
    let load =
        |replica: &&str| placements.iter().filter(|(id, it)| is_counted(id) && it.holder == Some(replica)).count();
    replicas.iter().map(load).max().unwrap() - replicas.iter().map(load).min().unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn from_any_start_the_leases_and_each_units_shards_end_up_spread_evenly(
        shards in prop::collection::vec(1..7_u16, 1..8),
        count in 1..=5_usize,
        start in prop::collection::vec(0..7_usize, 48),
    ) {
        let (ids, replicas) = (ids(&shards), &REPLICAS[..count]);
        let mut placements = place(&ids, replicas, |place| replicas.get(start[place]).copied());
        prop_assert!(settle(&mut placements) <= 2 * ids.len());
        prop_assert!(gap(&placements, replicas, |_| true) <= 1);
        for own in &ids {
            prop_assert!(gap(&placements, replicas, |id| id.unit == own.unit) <= 1);
        }
    }

    #[test]
    fn new_replicas_get_their_part_and_no_other_lease_moves(units in 1..40_usize, count in 1..=5_usize) {
        let ids = ids(&vec![1; units]);
        let mut placements = place(&ids, &REPLICAS[..count], |_| Some("a"));
        prop_assert_eq!(settle(&mut placements), units - units.div_ceil(count));
    }

    #[test]
    fn a_replica_that_replaces_another_needs_no_handover(shards in prop::collection::vec(1..7_u16, 1..8)) {
        let ids = ids(&shards);
        let mut placements = place(&ids, &REPLICAS[..3], |_| None);
        settle(&mut placements);
        for placement in placements.values_mut() {
            placement.holder = placement.holder.filter(|holder| *holder != "a");
            placement.candidates = vec!["b", "c", "e"];
        }
        prop_assert_eq!(settle(&mut placements), 0);
    }
}

#[test]
fn a_lease_goes_only_to_a_candidate_and_only_if_it_may_move() {
    let ids = ids(&[1; 4]);
    let mut placements = place(&ids, &["a", "b"], |_| Some("a"));
    placements.get_mut(&ids[0]).unwrap().candidates = vec!["a"];
    placements.get_mut(&ids[1]).unwrap().is_movable = false;
    settle(&mut placements);
    assert_eq!(placements.values().map(|it| it.holder.unwrap()).collect::<String>(), "aabb");
}

#[test]
fn keys_spread_evenly_by_a_hash_that_never_changes() {
    let id = |number: usize| Id::new("shop", &format!("web-{number}"));
    assert_eq!((0..8).map(|number| Shard::of(&id(number), 6).index).collect::<Vec<_>>(), [4, 4, 4, 3, 3, 5, 0, 4]);
    let mut counts = BTreeMap::<u16, usize>::new();
    for number in 0..6000 {
        *counts.entry(Shard::of(&id(number), 6).index).or_default() += 1;
    }
    assert!(counts.len() == 6 && counts.values().all(|count| (900..1100).contains(count)), "{counts:?}");
    assert_eq!((1..=64).map(|count| Shard::of(&Id::default(), count).index).collect::<BTreeSet<_>>(), [0].into());
}

#[test]
fn a_key_of_another_shard_is_given_a_minute_in_which_that_shard_has_a_leader() {
    let (mut keys, key) = (ForeignKeys::default(), Key { controller: "c".parse().unwrap(), id: Id::new("a", "b") });
    let is_due = |second: u64| keys.may_be_due(&key, second != 50, ms(second * 1000));
    assert_eq!((0..200).map(is_due).position(|is_due| !is_due), Some(110));
}
