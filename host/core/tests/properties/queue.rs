use std::collections::HashSet;
use std::time::Duration;

use oarlock_core::schedule::queue::{Lane, Queue, Requeue};
use oarlock_core::schedule::settling::WritePattern;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::fixtures::{ms, seeded};

#[derive(Clone, Debug)]
enum Step {
    Push(u8, Lane),
    Pop,
    Finish(Index, Requeue, WritePattern),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let endings = vec![
        Requeue::Done,
        Requeue::Again(ms(0)),
        Requeue::Again(ms(700)),
        Requeue::Retry,
        Requeue::Conflict,
        Requeue::Stalled,
        Requeue::Gone,
    ];
    prop_oneof![
        (0..5_u8, select(vec![Lane::Fresh, Lane::Bulk])).prop_map(|(key, lane)| Step::Push(key, lane)),
        Just(Step::Pop),
        (
            any::<Index>(),
            select(endings),
            select(vec![WritePattern::Nothing, WritePattern::SomethingNew, WritePattern::TheSameAgain])
        )
            .prop_map(|(which, requeue, wrote)| Step::Finish(which, requeue, wrote)),
        (0..500_u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_key_runs_once_for_all_that_is_owed_it_and_never_twice_at_once(steps in prop::collection::vec(step(), 0..200)) {
        let (mut queue, mut now) = (Queue::default(), Duration::ZERO);
        let (mut owed, mut running) = (HashSet::new(), Vec::new());
        for step in steps {
            match step {
                Step::Push(key, lane) => {
                    queue.push(&key, lane, now);
                    owed.insert(key);
                }
                Step::Pop => if let Some(key) = queue.pop(now) {
                    prop_assert!(owed.remove(&key) && !running.contains(&key));
                    running.push(key);
                },
                Step::Finish(which, requeue, wrote) if !running.is_empty() => {
                    let key = running.swap_remove(which.index(running.len()));
                    queue.finish(&key, requeue, wrote, 0, now);
                    if matches!(requeue, Requeue::Again(_) | Requeue::Retry | Requeue::Conflict) {
                        owed.insert(key);
                    }
                }
                Step::Finish(..) => {}
                Step::Wait(time) => now += ms(time),
            }
        }
        for key in running {
            queue.finish(&key, Requeue::Done, WritePattern::Nothing, 0, now);
        }
        while let Some(key) = queue.pop(now + Duration::from_mins(6)) {
            prop_assert!(owed.remove(&key));
        }
        prop_assert!(owed.is_empty() && queue.next_due().is_none());
    }

    #[test]
    fn a_fresh_change_waits_for_at_most_one_of_a_bulk_rerun(started in 0..30_usize) {
        let mut queue = Queue::default();
        (0..100).for_each(|key| queue.push(&key, Lane::Bulk, ms(0)));
        (0..started).for_each(|_| _ = queue.pop(ms(0)));
        queue.push(&99, Lane::Fresh, ms(0));
        prop_assert!([queue.pop(ms(0)), queue.pop(ms(0))].contains(&Some(99)));
    }

    #[test]
    fn backoff_grows_to_five_minutes_and_one_success_resets_it(jitter: u8) {
        let (mut queue, mut now, mut delays) = (Queue::default(), Duration::ZERO, Vec::new());
        for requeue in [[Requeue::Retry; 40].as_slice(), &[Requeue::Again(ms(50)), Requeue::Retry]].concat() {
            queue.push(&0, Lane::Bulk, now);
            queue.pop(now).unwrap();
            queue.finish(&0, requeue, WritePattern::Nothing, jitter, now);
            let due = queue.next_due().unwrap();
            prop_assert_eq!(queue.pop(due.saturating_sub(ms(1))), None);
            delays.push(due.saturating_sub(now));
            now = due;
        }
        prop_assert!(delays[..40].is_sorted() && delays[0] <= ms(250) && delays[41] == delays[0]);
        prop_assert!((Duration::from_secs(225)..=Duration::from_mins(5)).contains(&delays[39]));
    }

    #[test]
    fn failures_that_are_forgiven_leave_the_backoff_short(jitter: u8, tries in 4..60_u32) {
        let mut queue = Queue::default();
        for _ in 0..tries {
            queue.forgive_failure(&0, 3);
            queue.push(&0, Lane::Due, ms(0));
            queue.pop(ms(0)).unwrap();
            queue.finish(&0, Requeue::Retry, WritePattern::Nothing, jitter, ms(0));
        }
        prop_assert_eq!(queue.failures_and_conflicts(&0), (4, 0));
        prop_assert!(queue.next_due().unwrap() <= ms(2_000));
    }
}

#[test]
fn a_bulk_rerun_ends_although_fresh_changes_never_stop() {
    let mut queue = Queue::default();
    queue.push(&0, Lane::Bulk, ms(0));
    let popped: Vec<_> = (1..=10)
        .filter_map(|key| {
            queue.push(&key, Lane::Fresh, ms(0));
            queue.pop(ms(0))
        })
        .collect();
    assert!(popped.contains(&0));
}

/// How often a key runs in a minute if it is woken `gap` after each of its writes.
fn runs_in_a_minute(wrote: WritePattern, gap: Duration) -> usize {
    let (mut queue, mut now, mut runs) = (Queue::default(), Duration::ZERO, 0);
    while now < Duration::from_mins(1) {
        queue.push(&0, Lane::Fresh, now);
        now = queue.next_due().unwrap_or(now);
        queue.pop(now).unwrap();
        queue.finish(&0, Requeue::Done, wrote, 0, now);
        (runs, now) = (runs + 1, now + gap);
    }
    runs
}

#[test]
fn a_key_that_is_undone_at_once_is_slowed_and_one_that_is_merely_busy_is_not() {
    assert!((10..20).contains(&runs_in_a_minute(WritePattern::TheSameAgain, ms(5))));
    assert!((150..170).contains(&runs_in_a_minute(WritePattern::SomethingNew, ms(5))));
    assert_eq!(runs_in_a_minute(WritePattern::SomethingNew, ms(300)), 200);
    assert_eq!(runs_in_a_minute(WritePattern::Nothing, ms(5)), 12_000);
}
