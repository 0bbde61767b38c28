use oarlock_core::call::Outcome;
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::payload::{Blob, Json};
use oarlock_core::debug::history::{History, MAX_BYTES, MAX_RUNS, Run};
use oarlock_core::debug::recording::{self, Ambient, Clock, Random, Recording, RecordingBuilder};
use oarlock_core::debug::replay::{Player, Provenance};
use oarlock_core::lifecycle::phase::Phase;
use oarlock_core::object::Id;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::{Digest, Key, UnitId};
use oarlock_core::reconcile::trace::{Action, Step, StepResult, Steps};
use oarlock_core::schedule::scheduler::Cause;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixtures::{kind, ms, seeded};

const V1: &str = include_str!("recording-v1.json");

fn tape() -> RecordingBuilder {
    RecordingBuilder::new(
        Recording { calls: Vec::new(), ambient: Ambient::default(), ..Recording::parse(V1).unwrap() },
        false,
        false,
    )
}

#[test]
fn a_recording_of_the_first_format_opens_whole_and_replays_every_kind_of_call() {
    let recording = Recording::parse(V1).unwrap();
    assert_eq!(json!(recording), serde_json::from_str::<Value>(V1).unwrap());
    let mut player = Player::new(&recording);
    for exchange in &recording.calls {
        assert_eq!(player.answer(exchange.call.clone()), exchange.answer);
    }
    let mut bytes = [7, 7];
    player.random(Random::Secure, &mut bytes);
    assert_eq!((bytes, [100, 130].map(|real| player.clock(Clock::Monotonic, real))), ([255, 7], [5, 35]));
    let played = player.finish();
    assert!(played.divergence.is_none() && played.count(Provenance::Recorded) == recording.calls.len());
}

#[test]
fn a_recording_stops_growing_at_its_bound_and_drops_randomness_that_a_secret_may_be_made_of() {
    let (mut large, mut secret) = (tape(), tape());
    for _ in 0..100 {
        large.exchange(0, Call::List { kind: kind(), options: "{}".into() }, &vec!["x".repeat(100_000)].into());
    }
    let large = large.finish(Outcome::Done, str::to_owned);
    assert!(large.text().len() < recording::MAX_BYTES + 100_000 && large.withheld.is_some());

    secret.random(Random::Secure, b"password");
    // A call that times out is never answered.
    secret.expect(&Call::StashSet {
        key: "k".into(),
        value: Blob("password".into()),
        lifetime_ms: 1,
        options: "{}".into(),
    });
    assert!(!secret.finish(Outcome::Done, str::to_owned).text().contains("password"));
}

#[test]
fn history_keeps_the_newest_runs_of_the_newest_keys_within_its_bound() {
    let (mut history, unit) = (History::default(), UnitId { plugin: "p".parse().unwrap(), class: None });
    let key = |number: u64| Key { controller: "c".parse().unwrap(), id: Id::new("", &number.to_string()) };
    let mut steps = Steps::default();
    for number in 0..100 {
        let result = if number == 99 { StepResult::Sent } else { StepResult::Skipped };
        steps.push(Step::new(Action::Apply, &Kind::new("v1", "Pod"), &Id::new("", &"x".repeat(253)), "", result));
    }
    assert_eq!((steps.kept.len(), steps.left_out, steps.kept[11].result), (12, 88, StepResult::Sent));
    let digest = Digest::of(b"");
    for number in 1..3000 {
        let (steps, digest) = (steps.clone(), digest.clone());
        let run = Run {
            began: ms(number),
            took: ms(0),
            cause: Cause::Rerun,
            digest,
            phase: Phase::Apply,
            result: "done",
            message: None,
            steps,
        };
        history.add(&unit, &key(0), run.clone());
        history.add(&unit, &key(number), run);
    }
    let times: Vec<_> = history.of(&unit, &key(0)).iter().map(|run| run.began).collect();
    assert_eq!(times, (1..3000).rev().take(MAX_RUNS).map(ms).collect::<Vec<_>>());
    let names = (0..3000).flat_map(|number| history.of(&unit, &key(number))).flat_map(|run| &run.steps.kept);
    assert!((MAX_BYTES / 4..MAX_BYTES).contains(&names.map(|step| step.id.name.len()).sum()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_payload_comes_back_from_a_file(text in r#"[\[\]{}":,a1 ]{0,12}"#, depth in 0..140_usize, bytes: Vec<u8>) {
        for payload in [Json(text), Json("[".repeat(depth) + &"]".repeat(depth))] {
            let (mut tape, call) = (tape(), Call::List { kind: kind(), options: payload.clone() });
            tape.exchange(0, call.clone(), &Answer::Objects(vec![payload.clone()]));
            tape.exchange(0, call.clone(), &Answer::Stashed(Blob(bytes.clone())));
            let mut player = Player::new(&Recording::parse(&tape.finish(Outcome::Done, str::to_owned).text()).unwrap());
            prop_assert_eq!(player.answer(call.clone()), Answer::Objects(vec![payload]));
            prop_assert_eq!(player.answer(call), Answer::Stashed(Blob(bytes.clone())));
        }
    }
}
