//! Plays the host's part from a recording, and notices where a module departs from it.

use std::collections::VecDeque;
use std::fmt;

use serde_json::{Value, json};

use crate::call::Target;
use crate::call::exchange::{Answer, Call, NetworkError};
use crate::call::payload::Json;
use crate::debug::recording::{Ambient, Clock, Exchange, Random, Recording};
use crate::object::error::Reason;
use crate::write::deletion::Deletion;
use crate::write::{estimate, parse_body};

/// Keeps a module that calls without end from filling the memory.
const MAX_PLAYED: usize = 50_000;
const NOT_RECORDED: &str = "the recording has no such request";

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Recorded,
    /// The recording has no such call. A read finds nothing, a write succeeds, and all that reaches outside fails.
    MadeUp,
    /// The recording withholds what came here, so the call fails.
    Withheld,
}

/// The first call that differs. `None` on one side means that that run had already ended.
#[derive(Clone, Debug)]
pub struct Divergence {
    /// From 1, and not counting logs.
    pub number: usize,
    pub recorded: Option<Call>,
    pub replayed: Option<Call>,
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [recorded, replayed] = [&self.recorded, &self.replayed].map(|call| call.as_ref().map(Call::to_string));
        write!(f, "at call {}, ", self.number)?;
        match (recorded, replayed) {
            (Some(recorded), Some(replayed)) if recorded == replayed => write!(f, "`{recorded}` has other arguments"),
            (Some(recorded), Some(replayed)) => write!(f, "the recording has `{recorded}` and the replay `{replayed}`"),
            (Some(recorded), None) => write!(f, "the recording has `{recorded}` and the replay has ended"),
            (None, replayed) => {
                write!(f, "the recording has ended and the replay goes on with `{}`", replayed.unwrap_or_default())
            }
        }
    }
}

/// What a replay did.
#[derive(Clone, Debug, Default)]
pub struct Replayed {
    /// With logs, which are never compared.
    pub calls: Vec<(Call, Provenance)>,
    pub divergence: Option<Divergence>,
}

impl Replayed {
    pub fn count(&self, provenance: Provenance) -> usize {
        self.calls.iter().filter(|(_, own)| *own == provenance).count()
    }
}

pub struct Player {
    /// Those that have not been played.
    ahead: VecDeque<Exchange>,
    behind: Vec<Exchange>,
    primary: Value,
    namespace: Value,
    /// The names of the calls past the end, if the recording withholds any.
    withheld: Option<Vec<String>>,
    /// The answers to writes that were made up.
    written: Vec<Json>,
    /// Reversed, so that the next value is the last.
    ambient: Ambient,
    /// How far each clock is ahead of the real one.
    offsets: [u64; 2],
    played: Replayed,
}

impl Player {
    pub fn new(recording: &Recording) -> Self {
        let mut ambient = recording.ambient.clone();
        for (clock, source) in [(Clock::Wall, Random::Secure), (Clock::Monotonic, Random::Insecure)] {
            ambient.readings(clock).reverse();
            ambient.bytes(source).reverse();
        }
        let request = recording.request.value();
        Self {
            ahead: recording.calls.iter().filter(|it| !matches!(it.call, Call::Log { .. })).cloned().collect(),
            behind: Vec::new(),
            primary: recording.object.as_ref().filter(|_| !recording.webhook).map(Json::value).unwrap_or_default(),
            namespace: if recording.webhook { &request["admission"] } else { &request }["namespace"].clone(),
            withheld: recording.withheld.as_ref().map(|withheld| withheld.calls.clone()),
            written: Vec::new(),
            ambient,
            offsets: [0; 2],
            played: Replayed::default(),
        }
    }

    pub fn answer(&mut self, call: Call) -> Answer {
        if self.played.calls.len() >= MAX_PLAYED {
            return Answer::Error(Reason::Invalid.error(format!("a replay answers at most {MAX_PLAYED} calls")));
        }
        let (answer, provenance) =
            if matches!(call, Call::Log { .. }) { (Answer::Nothing, Provenance::Recorded) } else { self.find(&call) };
        self.played.calls.push((call, provenance));
        answer
    }

    fn find(&mut self, call: &Call) -> (Answer, Provenance) {
        let place = self.ahead.iter().position(|exchange| exchange.call == *call);
        let is_past_cut = self.withheld.as_ref().is_some_and(|names| {
            self.ahead.is_empty() || call.secret_use().is_some() || names.contains(&call.to_string())
        });
        if place != Some(0) && !(is_past_cut && self.ahead.is_empty()) {
            self.part(Some(call));
        }
        if let Some(exchange) = place.and_then(|place| self.ahead.remove(place)) {
            self.behind.push(exchange.clone());
            return (exchange.answer, Provenance::Recorded);
        }
        if is_past_cut {
            return (
                Answer::Error(Reason::Unavailable.error("the recording withholds this call's answer")),
                Provenance::Withheld,
            );
        }
        // A read gives the same answer twice, and a connection does not.
        let is_repeatable = !matches!(call, Call::Connect { .. } | Call::Send { .. } | Call::Receive { .. });
        if let Some(exchange) = self.behind.iter().rfind(|exchange| is_repeatable && exchange.call == *call) {
            return (exchange.answer.clone(), Provenance::Recorded);
        }
        let answer = self.make_up(call);
        if let (Call::Write { .. }, Answer::Object(stored)) = (call, &answer) {
            self.written.push(stored.clone());
        }
        (answer, Provenance::MadeUp)
    }

    fn part(&mut self, replayed: Option<&Call>) {
        let (number, recorded) = (self.behind.len() + 1, self.ahead.front().map(|exchange| exchange.call.clone()));
        self.played.divergence.get_or_insert_with(|| Divergence { number, recorded, replayed: replayed.cloned() });
    }

    fn make_up(&self, call: &Call) -> Answer {
        match call {
            Call::Get { target, .. } => self.known(target).map(|object| object.to_string()).into(),
            Call::List { .. } => Answer::Objects(Vec::new()),
            Call::Write { how, target, body, .. } => {
                let mut names = json!({
                    "apiVersion": target.kind.api_version, "kind": target.kind.kind,
                    "metadata": {"name": target.name, "namespace": self.namespace_of(target)},
                });
                let before = self.known(target).unwrap_or_else(|| json!({}));
                let stored = parse_body(&body.0).and_then(|body| estimate(how.operation(), before, &body));
                stored.map_or_else(Answer::Error, |stored| {
                    json_patch::merge(&mut names, &stored);
                    Answer::Object(names.to_string().into())
                })
            }
            Call::Delete { .. } => Answer::Deleted(Deletion::Gone),
            Call::Http { .. }
            | Call::Resolve { .. }
            | Call::Connect { .. }
            | Call::Send { .. }
            | Call::Receive { .. } => Answer::NoResponse(NetworkError::Failed(NOT_RECORDED.into())),
            Call::Discover { .. } | Call::Exec { .. } | Call::PodLog { .. } => {
                Answer::Error(Reason::Unavailable.error(NOT_RECORDED))
            }
            Call::KeepChild { .. }
            | Call::FreeChild { .. }
            | Call::OnDone { .. }
            | Call::StashGet { .. }
            | Call::StashSet { .. }
            | Call::StashDelete { .. }
            | Call::Close { .. }
            | Call::Sample { .. }
            | Call::Log { .. }
            | Call::Event { .. } => Answer::Nothing,
        }
    }

    fn namespace_of(&self, target: &Target) -> Value {
        target.namespace.as_deref().map_or_else(|| self.namespace.clone(), Into::into)
    }

    /// The object, if it is the primary or any recorded answer holds it.
    fn known(&self, target: &Target) -> Option<Value> {
        let objects = self.behind.iter().rev().chain(&self.ahead).flat_map(|exchange| match &exchange.answer {
            Answer::Object(one) => std::slice::from_ref(one),
            Answer::Objects(all) => all,
            _ => &[],
        });
        self.written.iter().rev().chain(objects).map(Json::value).chain([self.primary.clone()]).find(|object| {
            let (metadata, namespace) = (&object["metadata"], self.namespace_of(target));
            object["kind"] == *target.kind.kind
                && metadata["name"] == *target.name
                && metadata.get("namespace").is_none_or(|own| *own == namespace)
        })
    }

    /// Past the recorded readings, the clock runs on from the last at the pace of the `real` one.
    pub fn clock(&mut self, clock: Clock, real: u64) -> u64 {
        let offset = &mut self.offsets[clock as usize];
        if let Some(recorded) = self.ambient.readings(clock).pop() {
            *offset = recorded.wrapping_sub(real);
        }
        real.wrapping_add(*offset)
    }

    /// Overwrites `bytes` with recorded ones. Once those are used up, the rest of `bytes` stays as it is.
    pub fn random(&mut self, source: Random, bytes: &mut [u8]) {
        for byte in bytes {
            *byte = self.ambient.bytes(source).pop().unwrap_or(*byte);
        }
    }

    /// Call once the module has ended.
    pub fn finish(&mut self) -> Replayed {
        if !self.ahead.is_empty() {
            self.part(None);
        }
        std::mem::take(&mut self.played)
    }
}
