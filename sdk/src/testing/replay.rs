//! A recorded reconcile as a native test.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oarlock_core::call::exchange::Call;
use oarlock_core::call::{self, DoneOptions, options};
use oarlock_core::debug::recording::{Clock, Recording};
use oarlock_core::debug::replay::{Player, Provenance};
use oarlock_core::webhook::review::ReviewResponse;
use serde::de::DeserializeOwned;

use super::Failure;
use super::imports::{hosted, with_clock};
use crate::Outcome;
use crate::entry::{self, Description};
use crate::host::bindings::exports::oarlock::reconcile::controllers as exported;

/// What a replayed reconcile did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replay {
    /// For a webhook, `Done` if it allows or converts, `Stalled` if it refuses, and `Retry` if it fails.
    pub outcome: Result<Outcome, Failure>,
    /// Its calls but logs, as `get Service web` or `apply Ingress shop status`.
    pub calls: Vec<String>,
    /// Where its calls first differ from the recorded ones, if they do.
    pub divergence: Option<String>,
    /// The calls that the recording has no answer to. Such a read finds nothing, a write succeeds, and HTTP fails.
    pub made_up: Vec<String>,
}

/// Runs the reconcile that `oarlock run --record` or `oarlock diff --record` kept in `file`, on this build of the
/// module. `describe` is the function given to [`export!`](crate::export).
///
/// A panic of the module is a panic of the test, where a debugger can stop on it. [`Context::now`](crate::Context::now)
/// gives the recorded times. Other clocks and random numbers are the machine's own; `oarlock replay` replays those too.
///
/// ```no_run
/// # use oarlock_sdk::prelude::*;
/// # fn describe(_: Option<&NoConfig>) -> Module { Module::new() }
/// let replay = oarlock_sdk::testing::replay(describe, "recordings/crash.json");
/// assert_eq!(replay.outcome, Ok(Outcome::Done));
/// ```
///
/// Panics if the file can't be read, or if the module needs an answer that it withholds.
#[track_caller]
pub fn replay<C: DeserializeOwned, D: Description<C>>(describe: fn(Option<&C>) -> D, file: impl AsRef<Path>) -> Replay {
    let file = file.as_ref();
    let read =
        std::fs::read_to_string(file).map_err(|error| error.to_string()).and_then(|text| Recording::parse(&text));
    let recording = match read {
        Ok(recording) => recording,
        Err(problem) => panic!("{}: {problem}", file.display()),
    };
    let limit =
        recording.withheld.as_ref().map(|withheld| format!("{}: {withheld}", file.display())).unwrap_or_default();
    assert!(recording.withheld.as_ref().is_none_or(|withheld| !withheld.object), "{limit}");
    let uses_tcp = recording.calls.iter().any(|it| matches!(it.call, Call::Resolve { .. } | Call::Connect { .. }));
    assert!(
        !uses_tcp,
        "{}: the reconcile used TCP, which would be real in a native run; use `oarlock replay`",
        file.display()
    );
    let player = Rc::new(RefCell::new(Player::new(&recording)));
    let host = player.clone();
    let (request, object) = (&recording.request.0, recording.object.map(|object| object.0));
    let run = || {
        if !recording.webhook {
            return entry::reconcile(describe, request, object);
        }
        let returned = entry::review(describe, request, &object.unwrap_or_default());
        match ReviewResponse::ending(&ReviewResponse::read(returned)) {
            call::Outcome::Stalled { message } => exported::Outcome::Stalled(message),
            call::Outcome::Retry { message } => exported::Outcome::Retry(message),
            _ => exported::Outcome::Done,
        }
    };
    let clock = recorded_clock(player.clone());
    let outcome = hosted(Rc::new(move |call| host.borrow_mut().answer(call)), || with_clock(clock, run));
    let played = player.borrow_mut().finish();
    assert!(played.count(Provenance::Withheld) == 0, "{limit}");
    let calls = || played.calls.iter().filter(|(call, _)| !matches!(call, Call::Log { .. }));
    let resync = calls().rev().find_map(|(call, _)| match call {
        Call::OnDone { options: json } => options::<DoneOptions>(&json.0).ok()?.resync_after_ms,
        _ => None,
    });
    Replay {
        outcome: match outcome {
            exported::Outcome::Done => Ok(resync.map(Duration::from_millis).map_or(Outcome::Done, Outcome::Resync)),
            exported::Outcome::Again(millis) => Ok(Outcome::Again(Duration::from_millis(millis))),
            exported::Outcome::Retry(message) => Err(Failure::Retry(message)),
            exported::Outcome::Stalled(message) => Err(Failure::Stalled(message)),
        },
        calls: calls().map(|(call, _)| call.to_string()).collect(),
        made_up: calls()
            .filter(|(_, provenance)| *provenance == Provenance::MadeUp)
            .map(|(call, _)| call.to_string())
            .collect(),
        divergence: played.divergence.as_ref().map(ToString::to_string),
    }
}

fn recorded_clock(player: Rc<RefCell<Player>>) -> impl Fn() -> SystemTime {
    move || {
        let real = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX);
        UNIX_EPOCH + Duration::from_nanos(player.borrow_mut().clock(Clock::Wall, real))
    }
}
