use std::sync::Arc;
use std::time::Duration;

use oarlock_core::lifecycle::hold::{
    ChildId, KindCounts, Opening, Peer, PruneRecord, PruneReview, PruneVerdict, Pruning,
};
use oarlock_core::object::Id;
use oarlock_core::object::names::Key;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixtures::{ms, seeded};

fn key(number: usize) -> Key {
    Key { controller: "c".parse().unwrap(), id: Id::new("ns", &number.to_string()) }
}

fn child(number: usize) -> ChildId {
    ("ConfigMap".into(), key(number).id)
}

fn tally(count: usize) -> KindCounts {
    let mut tally = KindCounts::default();
    (0..count).for_each(|_| tally.add(&child(0).0));
    tally
}

/// Each key has one child.
fn review(version: &str, count: usize, stored: Option<&PruneRecord>) -> PruneReview {
    let children = || (tally(count), (0..count).map(|number| (key(number), child(number))).collect());
    PruneReview::new(Opening { version, stored, ..Opening::default() }, children, ms(0))
}

/// Returns whether the key may prune at once.
fn finish(review: &mut PruneReview, number: usize, drops: bool) -> bool {
    let unwanted = Vec::from_iter(drops.then(|| child(number)));
    let deferred = review.defer(&key(number), Pruning { unwanted: &unwanted, ..Pruning::default() }, ms(0));
    review.note_run(&key(number), true, false, ms(0));
    drops && deferred.is_empty()
}

fn stored(review: &mut PruneReview) -> PruneRecord {
    serde_json::from_str(&serde_json::to_string(review.record().unwrap()).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pruning_is_held_whole_or_let_through_whole_in_any_order(drops in vec(prop::bool::weighted(0.3), 0..60)) {
        let (mut review, mut pruned) = (review("v", drops.len(), None), 0);
        for (number, drops) in drops.iter().enumerate() {
            pruned += usize::from(finish(&mut review, number, *drops)) + review.judge(&[], &[], false, ms(0)).0.len();
        }
        let unwanted = drops.iter().filter(|drops| **drops).count();
        let is_large = unwanted >= 10 && unwanted * 10 >= drops.len() * 3;
        prop_assert_eq!((pruned, stored(&mut review).held()), if is_large { (0, unwanted) } else { (unwanted, 0) });
    }
}

#[test]
fn after_a_restart_only_what_was_held_is_held_however_few_remain() {
    let mut first = review("v", 1000, None);
    (0..1000).for_each(|number| _ = finish(&mut first, number, number < 400));
    first.judge(&[], &[], false, ms(0));
    let mut second = review("v", 1000, Some(&stored(&mut first)));
    let pruned = (0..1000).filter(|number| finish(&mut second, *number, *number >= 397)).count();
    second.judge(&[], &[], false, ms(0));
    assert_eq!((pruned, stored(&mut second).held()), (600, 3));
    assert_eq!(second.judge(&[], &[], true, ms(0)).0.len(), 3);
}

#[test]
fn a_small_pruning_waits_a_minute_for_keys_that_fail_and_still_counts_afterwards() {
    let mut review = review("v", 20, None);
    (0..5).for_each(|number| _ = finish(&mut review, number, true));
    (5..20).for_each(|number| review.note_run(&key(number), true, false, ms(0)));
    let minute = Duration::from_mins(1);
    assert_eq!(review.judge(&[], &[], false, ms(1)), (vec![], Some(minute)));
    assert_eq!(review.judge(&[], &[], false, minute).0.len(), 5);
    (5..10).for_each(|number| _ = finish(&mut review, number, true));
    review.judge(&[], &[], false, minute);
    assert_eq!(stored(&mut review).held(), 5);
}

#[test]
fn a_unit_waits_for_its_peers_and_holds_if_one_does() {
    let [mut small, mut large] = [1, 10].map(|count| {
        let mut review = review("v", count, None);
        (0..count).for_each(|number| _ = finish(&mut review, number, true));
        review
    });
    let pending = [vec![Peer::Pending { children: tally(10), has_leader: true }]];
    assert_eq!(small.judge(&[], &pending, false, Duration::from_mins(5)).0, []);
    assert!(stored(&mut small).awaits_verdict());
    large.judge(&[], &[], false, ms(0));
    small.judge(&[], &[vec![Peer::Reviewed(Arc::new(stored(&mut large)))]], false, ms(0));
    assert_eq!(stored(&mut small).verdict, PruneVerdict::Held);
    assert!(!stored(&mut small).awaits_verdict());
}

#[test]
fn the_shards_of_a_unit_are_judged_as_one() {
    let verdict = |dropped: usize, kept_by_sibling: usize| {
        let [mut own, mut sibling] = [(dropped, 0), (5, kept_by_sibling)].map(|(drops, keeps)| {
            let mut review = review("v", drops + keeps, None);
            (0..drops + keeps).for_each(|number| _ = finish(&mut review, number, number < drops));
            review
        });
        let mut large = review("v", 1000, None);
        (0..1000).for_each(|number| _ = finish(&mut large, number, false));
        let [sibling, large] = [&mut sibling, &mut large].map(|review| Peer::Reviewed(Arc::new(stored(review))));
        own.judge(&[sibling], &[vec![large]], false, ms(0));
        stored(&mut own).verdict
    };
    // Too few in either shard, but all of the unit's. Then all of one shard's, but few of the unit's.
    assert_eq!([verdict(5, 0), verdict(10, 100)], [PruneVerdict::Held, PruneVerdict::Passed]);
}
