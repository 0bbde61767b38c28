use oarlock_core::base::rate::Rate;
use oarlock_core::call::stash::{MAX_BYTES, MAX_ENTRY, Stash};
use oarlock_core::object::Id;
use oarlock_core::object::names::UnitId;
use oarlock_core::schedule::budget::Budget;
use oarlock_core::schedule::demand::Demand;
use oarlock_core::schedule::scheduler::Cause;
use proptest::prelude::*;

use crate::fixtures::{ms, seeded};

fn unit(plugin: u8, class: u8) -> UnitId {
    UnitId { plugin: format!("p{plugin}").parse().unwrap(), class: class.to_string().parse().ok() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reservations_never_exceed_the_total_and_all_comes_back(steps in prop::collection::vec((0..3_u8, 0..2_u8, 1..300_u64, prop::bool::weighted(0.7)), 0..100)) {
        let (mut budget, mut held) = (Budget::new(1000), Vec::new());
        for (plugin, class, bytes, takes) in steps {
            if takes {
                held.extend(budget.take(&unit(plugin, class), bytes).then(|| (unit(plugin, class), bytes)));
            } else if let Some((unit, bytes)) = held.pop() {
                budget.give_back(&unit, bytes);
            }
            prop_assert!(held.iter().map(|(_, bytes)| bytes).sum::<u64>() <= 1000);
        }
        for (unit, bytes) in held {
            budget.give_back(&unit, bytes);
        }
        prop_assert!(budget.take(&unit(0, 0), 1000));
    }

    #[test]
    fn a_plugin_that_takes_all_it_can_leaves_room_for_another(classes in 1..8_u8) {
        let mut budget = Budget::new(2048);
        let mut fill = |plugin, class| (0..100).filter(|_| budget.take(&unit(plugin, class), 64)).count();
        let taken: Vec<usize> = (0..classes).map(|class| fill(0, class)).collect();
        prop_assert_eq!(&taken[..], &[16, 7, 1, 1, 1, 1, 1][..taken.len()]);
        prop_assert!(fill(1, 0) >= 2);
    }

    #[test]
    fn a_rate_admits_its_burst_and_then_one_per_interval(gaps in prop::collection::vec(0..30_u64, 5..200)) {
        let (mut rate, mut now, mut admitted) = (Rate::new(5, ms(100)), 0, 0);
        for gap in gaps {
            now += gap;
            admitted += u64::from(rate.admit(ms(now)));
        }
        prop_assert!((5.max(now / 100)..=5 + now / 100).contains(&admitted));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

    #[test]
    fn a_stash_stays_within_its_size_and_gives_only_the_newest_unexpired_value(steps in prop::collection::vec((0..40_u8, 0..70_000_usize, 0..400_u64), 0..100)) {
        let (mut stash, mut model) = (Stash::default(), std::collections::HashMap::new());
        for (now, (key, size, lifetime)) in (0..).zip(steps) {
            let (key, value) = (key.to_string(), vec![7; size]);
            let stored = stash.set(&key, value.clone(), ms(lifetime), ms(now)).is_ok();
            prop_assert_eq!(stored, key.len() + size <= MAX_ENTRY);
            if stored {
                prop_assert_eq!(stash.get(&key, ms(now)).is_some(), lifetime > 0);
                model.insert(key, (size, now + lifetime));
            }
            prop_assert!(stash.bytes() <= MAX_BYTES);
            prop_assert!(model.iter().all(|(key, (size, expiry))| stash.get(key, ms(now)).is_none_or(|it| it.len() == *size && now < *expiry)));
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_unit_is_crowded_for_a_minute_after_a_change_woke_another_and_briefly_after_its_other_work(wakes in prop::collection::vec((0..3_u8, any::<bool>(), prop_oneof![0..3000_u64, 0..50_000_u64]), 0..12)) {
        let unit = |number: u8| UnitId { plugin: format!("p{number}").parse().unwrap(), class: None };
        let (mut demand, mut now, mut past) = (Demand::default(), 0, Vec::new());
        for (woken, is_change, gap) in wakes {
            let has_backlog = gap % 5 == 0;
            let cause = if is_change { Cause::Changed("Pod".into(), Id::default()) } else { Cause::Rerun };
            demand.note(&unit(woken), &cause, has_backlog, ms(now));
            past.push((woken, now + if is_change { 60_000 } else { 2000 }));
            past.retain(|(other, _)| !has_backlog || *other != woken);
            now += gap;
            for asker in 0..3 {
                let expected = past.iter().any(|(other, until)| *other != asker && now < *until);
                prop_assert_eq!(demand.has_busy_neighbour(&unit(asker), ms(now)), expected);
            }
        }
    }
}
