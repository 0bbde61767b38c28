//! A unit's rollout on simulated time, against versions that are good, bad, or good in bad surroundings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_core::object::Id;
use oarlock_core::object::names::Key;
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::grants::{Need, Verb};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::rollout::{
    Failure, Inputs, NewVersion, Observation, Plan, RolloutPhase, RolloutRecord, RolloutRequest, RunResult, Side,
    UnitRollout, with_kept_rights,
};
use oarlock_core::schedule::scheduler::Health;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::fixtures::{manifest, ms, seeded};

const FINE: RunResult = RunResult::Succeeded { wrote: false, again_after: None };

fn failed(failure: Failure) -> RunResult {
    RunResult::Failed(failure, "boom".into())
}

fn key(number: usize) -> Key {
    Key { controller: "c".parse().unwrap(), id: Id::new(&format!("ns{}", number % 4), &number.to_string()) }
}

fn number(key: &Key) -> usize {
    key.id.name.parse().unwrap()
}

struct Unit {
    rollout: UnitRollout,
    plan: Plan,
    request: RolloutRequest,
    keys: BTreeMap<Key, Health>,
    lease: Option<RolloutRecord>,
    queue: BTreeMap<Key, Duration>,
    backoff: Duration,
    /// How soon someone undoes each write, which wakes its key.
    undone_after: Option<Duration>,
    /// The keys in `queue` are due at once, and wait for a worker.
    lacks_workers: bool,
    now: Duration,
    /// The keys that have run on the new version.
    reached: BTreeSet<Key>,
    controls: usize,
}

fn begin(request: &RolloutRequest, lease: Option<&RolloutRecord>) -> UnitRollout {
    UnitRollout::new(
        NewVersion { request, from: "old", shared_controllers: [key(0).controller].into(), shards: 1 },
        lease,
        0,
    )
}

impl Unit {
    fn new(count: usize, rollout: &Value) -> Self {
        let request = RolloutRequest::newest("new", []);
        Self {
            rollout: begin(&request, None),
            plan: Plan::new(&manifest("p", json!({"rollout": rollout})).spec.rollout, 1),
            request,
            keys: (0..count).map(|number| (key(number), Health::Fine)).collect(),
            lease: None,
            queue: BTreeMap::new(),
            backoff: ms(2_000),
            undone_after: None,
            lacks_workers: false,
            now: ms(0),
            reached: BTreeSet::new(),
            controls: 0,
        }
    }

    fn phase(&self) -> RolloutPhase {
        self.rollout.record().phase
    }

    fn fail_over(&mut self) {
        let stored = serde_json::from_value(json!(self.lease)).unwrap();
        self.rollout = begin(&self.request, Option::as_ref(&stored));
    }

    /// Until the rollout ends, has nothing to do, or has taken `time`.
    fn run(&mut self, time: Duration, mut reconcile: impl FnMut(&Key, Side, Duration) -> Observation) -> RolloutPhase {
        let end = self.now + time;
        while self.now < end && matches!(self.phase(), RolloutPhase::Progressing | RolloutPhase::Paused) {
            let (plan, request, now) = (&self.plan, &self.request, self.now);
            let inputs = Inputs {
                plan,
                request,
                stored: self.lease.as_ref(),
                peers: &[],
                is_superseded: false,
                mapping_error: None,
                is_queued: &|key| self.lacks_workers && self.queue.contains_key(key),
                now,
                time_of_day: now,
            };
            let advance = self.rollout.advance(inputs, || self.keys.clone());
            let is_news = self.lease.replace(self.rollout.record().clone()).as_ref() != Some(self.rollout.record());
            self.queue.extend(advance.moved.into_iter().chain(advance.retries).map(|key| (key, now)));
            let due: Vec<_> = self.queue.extract_if(.., |_, at| *at <= now).map(|(key, _)| key).collect();
            for key in &due {
                let side = self.rollout.start(key);
                self.controls += usize::from(side == Side::Old);
                self.reached.extend((side == Side::New).then(|| key.clone()));
                let run = reconcile(key, side, now);
                match run.result {
                    RunResult::Failed(..) => _ = self.queue.insert(key.clone(), now + self.backoff),
                    RunResult::Succeeded { again_after: Some(delay), .. } => {
                        self.queue.insert(key.clone(), now + delay);
                    }
                    RunResult::Succeeded { wrote: true, .. } => {
                        self.queue.extend(self.undone_after.map(|delay| (key.clone(), now + delay)));
                    }
                    _ => {}
                }
                self.rollout.finish(key, side, run, now);
            }
            let next = self.queue.values().copied().chain(advance.due).min().unwrap_or(end);
            self.now = if is_news || !due.is_empty() { now + ms(1) } else { next };
        }
        self.phase()
    }

    fn finish(&mut self, mut reconcile: impl FnMut(&Key, Side) -> RunResult) -> RolloutPhase {
        self.run(Duration::from_mins(3), |key, side, _| reconcile(key, side).into())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..seeded() })]

    #[test]
    fn a_good_version_runs_each_key_once_and_at_once(count in 0..400_usize) {
        let (mut unit, mut runs) = (Unit::new(count, &json!({})), 0);
        prop_assert_eq!(unit.finish(|_, _| { runs += 1; FINE }), RolloutPhase::Done);
        prop_assert!(runs == count && unit.reached.len() == count && unit.now < ms(20), "{runs} runs in {:?}", unit.now);
    }

    #[test]
    fn a_version_that_fails_everywhere_reaches_only_a_few_keys(
        count in 1..2_000_usize, failure in proptest::sample::select(vec![Failure::Fault, Failure::Final, Failure::Error]),
    ) {
        let mut unit = Unit::new(count, &json!({}));
        let phase = unit.finish(|_, side| if side == Side::New { failed(failure) } else { FINE });
        prop_assert_eq!((phase, unit.reached.len()), (RolloutPhase::RolledBack, count.div_ceil(100).max(5).min(count)));
        prop_assert!(unit.now < ms(1_000));
    }

    #[test]
    fn one_key_that_fails_is_enough_and_is_named(count in 1..300_usize, bad in any::<prop::sample::Index>()) {
        let (mut unit, bad) = (Unit::new(count, &json!({})), key(bad.index(count)));
        let phase = unit.finish(|key, side| if side == Side::New && *key == bad { failed(Failure::Fault) } else { FINE });
        prop_assert_eq!(phase, RolloutPhase::RolledBack);
        prop_assert_eq!(&json!(unit.lease)["errors"], &json!([{"key": bad.to_string(), "error": "boom"}]));
    }

    #[test]
    fn a_dependency_that_fails_at_random_rolls_nothing_back(percent in 1..70_u32, seed in any::<[u8; 32]>()) {
        let (mut unit, mut random) = (Unit::new(600, &json!({})), TestRng::from_seed(RngAlgorithm::ChaCha, &seed));
        let mut done = BTreeSet::new();
        let phase = unit.finish(|key, _| match random.next_u32() % 100 {
            draw if draw < percent => failed(Failure::Error),
            _ => RunResult::Succeeded { wrote: done.insert(key.clone()), again_after: None },
        });
        prop_assert_eq!(phase, RolloutPhase::Done);
    }

    #[test]
    fn an_outage_holds_a_rollout_up_and_hides_no_bad_version(from in 0..8_u64, length in 0..20_000_u64, is_bad: bool) {
        let (mut unit, outage) = (Unit::new(200, &json!({})), ms(from)..ms(from + length));
        let phase = unit.run(Duration::from_mins(3), |key, side, now| match () {
            () if outage.contains(&now) => failed(Failure::Error).into(),
            () if is_bad && side == Side::New && number(key).is_multiple_of(10) => failed(Failure::Fault).into(),
            () => FINE.into(),
        });
        prop_assert_eq!(phase, if is_bad { RolloutPhase::RolledBack } else { RolloutPhase::Done });
    }

    #[test]
    fn every_key_ends_on_the_new_version_soon_after_an_outage_whatever_its_backoff(
        ends in prop::collection::vec(prop_oneof![Just(0), 0..5_000_u64], 1..40),
    ) {
        let (mut unit, mut last) = (Unit::new(ends.len(), &json!({})), BTreeMap::new());
        unit.backoff = Duration::from_mins(5);
        let phase = unit.run(Duration::from_mins(1), |key, side, now| {
            last.insert(key.clone(), side);
            if now < ms(ends[number(key)]) { failed(Failure::Error) } else { FINE }.into()
        });
        prop_assert_eq!(phase, RolloutPhase::Done);
        prop_assert_eq!(last.into_values().collect::<Vec<_>>(), vec![Side::New; ends.len()]);
    }

    #[test]
    fn keys_that_were_failing_neither_count_nor_hide_a_bad_version(of_ten in 1..10_usize, is_bad: bool) {
        let (mut unit, was_failing) = (Unit::new(300, &json!({})), |key: &Key| number(key) % 10 < of_ten);
        unit.keys.iter_mut().filter(|(key, _)| was_failing(key)).for_each(|(_, health)| *health = Health::Failing);
        let phase = unit.finish(|key, side| if was_failing(key) || (is_bad && side == Side::New) { failed(Failure::Fault) } else { FINE });
        prop_assert_eq!(phase, if is_bad { RolloutPhase::RolledBack } else { RolloutPhase::Done });
        prop_assert!(!is_bad || unit.reached.iter().filter(|key| !was_failing(key)).count() == 5);
    }

    #[test]
    fn a_new_leader_resumes_with_the_same_keys(count in 1..300_usize, percent in 0..=100_usize) {
        let mut unit = Unit::new(count, &json!({"steps": [{"percent": percent, "pause": "manual"}]}));
        prop_assert_eq!(unit.finish(|_, _| FINE), RolloutPhase::Paused);
        let moved = std::mem::take(&mut unit.reached);
        prop_assert_eq!(moved.len(), (count * percent).div_ceil(100));
        unit.fail_over();
        prop_assert!(unit.keys.keys().all(|key| unit.rollout.has_moved(key) == moved.contains(key)));
        prop_assert_eq!((unit.finish(|_, _| FINE), &unit.reached), (RolloutPhase::Paused, &moved));
        unit.request.promoted_to = 1;
        prop_assert_eq!((unit.finish(|_, _| FINE), unit.reached.len()), (RolloutPhase::Done, count));
    }
}

#[test]
fn a_version_that_never_settles_is_rolled_back_unless_the_old_one_did_not_either() {
    let spin = RunResult::Succeeded { wrote: false, again_after: Some(ms(10)) };
    for (health, old, expected) in [
        (Health::Fine, FINE, RolloutPhase::RolledBack),
        (Health::Fine, spin.clone(), RolloutPhase::Done),
        (Health::Restless, spin.clone(), RolloutPhase::Done),
    ] {
        let mut unit = Unit::new(3, &json!({}));
        unit.keys.values_mut().for_each(|own| *own = health);
        assert_eq!(unit.finish(|_, side| if side == Side::New { spin.clone() } else { old.clone() }), expected);
        assert_eq!(unit.controls == 0, health == Health::Restless);
    }
}

#[test]
fn a_fight_with_slow_writes_is_rolled_back_and_a_slow_key_on_its_own_timer_is_not() {
    for (took, is_fight) in [(5, true), (400, true), (2_000, true), (400, false), (2_000, false)] {
        let (mut unit, took) = (Unit::new(2, &json!({})), ms(took));
        unit.undone_after = is_fight.then_some(took);
        let writes = RunResult::Succeeded { wrote: true, again_after: (!is_fight).then_some(took) };
        let phase = unit.run(Duration::from_mins(3), |_, side, _| Observation {
            took,
            ..if side == Side::New { writes.clone() } else { FINE }.into()
        });
        assert_eq!(phase, if is_fight { RolloutPhase::RolledBack } else { RolloutPhase::Done }, "{took:?}");
    }
}

#[test]
fn a_fight_is_rolled_back_although_its_keys_wait_long_for_a_worker() {
    let mut unit = Unit::new(5, &json!({}));
    (unit.undone_after, unit.lacks_workers) = (Some(ms(1_600)), true);
    let phase = unit.finish(|_, side| RunResult::Succeeded { wrote: side == Side::New, again_after: None });
    assert_eq!(phase, RolloutPhase::RolledBack);
}

#[test]
fn a_key_that_is_busy_on_both_versions_is_not_rolled_back_because_the_control_was_quicker() {
    let mut unit = Unit::new(1, &json!({}));
    unit.undone_after = Some(ms(600));
    let phase = unit.run(Duration::from_mins(3), |_, side, _| Observation {
        took: ms(if side == Side::New { 400 } else { 20 }),
        ..RunResult::Succeeded { wrote: true, again_after: None }.into()
    });
    assert_eq!(phase, RolloutPhase::Done);
}

#[test]
fn a_key_that_waits_for_what_it_has_changed_is_not_run_on_the_old_version() {
    let mut unit = Unit::new(3, &json!({}));
    let phase = unit.run(Duration::from_mins(3), |_, _, now| Observation {
        changed_objects: now < ms(100),
        ..if now < ms(45_000) { failed(Failure::Error) } else { FINE }.into()
    });
    assert_eq!((phase, unit.controls), (RolloutPhase::Done, 0));

    let (mut unit, waits) =
        (Unit::new(3, &json!({})), |now| if now < ms(45_000) { failed(Failure::Error) } else { FINE });
    unit.run(ms(5_000), |_, _, now| Observation { changed_objects: true, ..waits(now).into() });
    unit.fail_over();
    let phase = unit.run(Duration::from_mins(3), |_, _, now| waits(now).into());
    assert_eq!((phase, unit.controls), (RolloutPhase::Done, 0));
}

#[test]
fn a_version_that_fails_only_while_there_is_work_is_rolled_back_although_the_control_does_that_work() {
    let (mut unit, mut to_do) = (Unit::new(20, &json!({})), BTreeSet::from([key(3)]));
    let phase = unit.finish(|key, side| match side {
        Side::New if to_do.contains(key) => failed(Failure::Fault),
        _ => RunResult::Succeeded { wrote: to_do.remove(key), again_after: None },
    });
    assert_eq!(phase, RolloutPhase::RolledBack);
}

#[test]
fn a_version_that_succeeds_once_and_then_fails_is_rolled_back_also_after_a_hiccup() {
    let (mut unit, mut runs) = (Unit::new(20, &json!({})), BTreeMap::<Key, usize>::new());
    let phase = unit.finish(|key, side| {
        let run = runs.entry(key.clone()).and_modify(|count| *count += 1).or_default();
        match (side, number(key), *run) {
            (Side::New, 0, 0) => failed(Failure::Error),
            (Side::New, 1.., 0) => RunResult::Succeeded { wrote: true, again_after: Some(ms(10)) },
            (Side::New, 1.., _) => failed(Failure::Fault),
            _ => FINE,
        }
    });
    assert_eq!(phase, RolloutPhase::RolledBack);
}

#[test]
fn an_outage_that_has_failed_every_key_before_a_rollout_hides_no_fault() {
    for outage in [ms(0), ms(5_000)] {
        let mut unit = Unit::new(100, &json!({}));
        unit.keys.values_mut().for_each(|health| *health = Health::Failing);
        let phase = unit.run(Duration::from_mins(3), |_, side, now| match side {
            _ if now < outage => failed(Failure::Outage).into(),
            Side::New => failed(Failure::Fault).into(),
            Side::Old => FINE.into(),
        });
        assert_eq!((phase, unit.reached.len()), (RolloutPhase::RolledBack, 5));
    }
}

#[test]
fn an_api_server_that_is_down_counts_against_no_version() {
    let mut unit = Unit::new(100, &json!({}));
    let phase = unit.finish(|_, side| if side == Side::New { failed(Failure::Outage) } else { FINE });
    assert_eq!((phase, unit.reached.len(), unit.controls), (RolloutPhase::Progressing, 5, 0));
    assert_eq!(unit.finish(|_, _| FINE), RolloutPhase::Done);
}

#[test]
fn steps_take_namespaces_and_wait_out_their_pauses() {
    let steps = json!([{"namespaces": ["ns1"], "pause": "6m"}, {"percent": 50, "pause": "1m"}]);
    let mut unit = Unit::new(100, &json!({"steps": steps}));
    assert_eq!(unit.run(Duration::from_mins(5), |_, _, _| FINE.into()), RolloutPhase::Paused);
    assert_eq!(unit.reached, (0..100).map(key).filter(|key| &*key.id.namespace == "ns1").collect());
    assert_eq!(unit.run(ms(90_000), |_, _, _| FINE.into()), RolloutPhase::Paused);
    unit.keys.extend((100..130).map(|number| (key(number), Health::Fine)));
    unit.fail_over();
    assert_eq!(unit.run(Duration::from_mins(3), |_, _, _| FINE.into()), RolloutPhase::Done);
    assert_eq!(unit.now.as_secs(), 7 * 60);
}

/// Leases store a position, so a later release must order keys as this one does.
#[test]
fn a_stored_record_names_the_same_keys_in_every_release() {
    let stored = json!({"version": "new", "phase": "paused", "share": {"upTo": 1_000_000_000_u32}});
    let rollout = begin(&RolloutRequest::newest("new", []), Some(&serde_json::from_value(stored).unwrap()));
    assert_eq!(
        (0..20).filter(|number| rollout.has_moved(&key(*number))).collect::<Vec<_>>(),
        [0, 1, 2, 9, 10, 11, 14, 15]
    );
}

#[test]
fn a_rollout_that_makes_no_sense_is_refused_with_its_place() {
    let read = |rollout: Value| Manifest::from_parts("p", &json!({"module": {"path": "m"}, "rollout": rollout}));
    for (steps, expected) in [
        (json!([{"pause": "1m"}]), "steps[0]: give exactly one of percent and namespaces"),
        (json!([{"percent": 20}, {"percent": 10}]), "steps[1].percent: 10 is no more than"),
        (json!([{"percent": 101}]), "steps[0].percent: \"101\" is not a whole number from 0 to 100"),
        (json!([{"namespaces": null}]), "steps[0].namespaces: the list is empty"),
        (json!([{"percent": 1, "pause": 10}]), "steps[0].pause: \"10\" is not a pause"),
        (json!([{"percent": 1, "pause": "1d"}]), "steps[0].pause: \"1d\" is not a pause"),
    ] {
        let error = read(json!({"steps": steps})).unwrap_err();
        assert!(error.starts_with(&format!("spec.rollout.{expected}")), "{error}");
    }
    let spec = read(json!({"steps": [{"percent": 5, "pause": "49h30m"}]})).unwrap().spec;
    assert_eq!(json!(spec.rollout), json!({"steps": [{"percent": 5, "pause": "49h30m"}]}));
}

#[test]
fn the_old_version_keeps_what_was_dropped_or_moved_and_not_what_was_narrowed() {
    let rule = |resource: &str, names: &[&str]| json!({"apiGroups": [""], "resources": [resource], "verbs": ["get"], "resourceNames": names});
    let origin = |name: &str| json!({"origin": format!("https://{name}.example.com:443")});
    let old =
        manifest("p", json!({"grants": [rule("secrets", &[]), rule("pods", &["a"])], "network": [origin("a")]})).spec;
    let new = manifest("p", json!({"grants": [rule("secrets", &["one"])], "network": [origin("b")]})).spec;
    let kept = with_kept_rights(
        &new,
        &old,
        &["secrets", "pods"].map(|plural| Need { group: "", plural, subresource: "", verb: Verb::Get }).into(),
    );
    assert_eq!(json!(kept.grants), json!([rule("secrets", &["one"]), rule("pods", &["a"])]));
    assert_eq!(json!(kept.network), json!([origin("b"), origin("a")]));
    let moved = manifest("p", json!({"grants": [rule("pods", &["b"])]})).spec;
    let need = Need { group: "", plural: "pods", subresource: "", verb: Verb::Get };
    assert_eq!(
        json!(with_kept_rights(&moved, &old, &[need].into()).grants),
        json!([rule("pods", &["b"]), rule("pods", &["a"])])
    );
    let access = |spec| Access::new(spec, &"host".parse().unwrap());
    assert!(access(&kept).covers(&access(&new)) && !access(&kept).covers(&access(&old)));
}
