//! One reconcile or call of a webhook, with all that its module was given, so that it can run again with no cluster.
//!
//! Users keep these files. A field may be added if it has a default; any other change needs a new format beside this.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::defaults::is_default;
use crate::base::text::shorten;
use crate::call::Outcome;
use crate::call::exchange::{Answer, Call};
use crate::call::payload::{Blob, Json};
use crate::object::names::{Class, Digest, PluginName};
use crate::plugin::manifest::Limits;

pub const FORMAT: &str = "oarlock.dev/recording/v1";
/// The limit for the object, calls and answers of one recording together.
pub const MAX_BYTES: usize = 4 << 20;
/// The limit for the readings of each clock, and for the names of withheld calls.
const MAX_READINGS: usize = 1000;
const TOO_MUCH: &str = "passed more than a recording holds";
const MAX_RANDOM: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    pub format: String,
    pub time: String,
    pub plugin: PluginName,
    pub class: Option<Class>,
    pub key: String,
    pub digest: Digest,
    pub limits: Limits,
    pub ending: Outcome,
    pub withheld: Option<Withheld>,
    /// The call was of a webhook. `object` is then the list that `review` takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhook: bool,
    pub request: Json,
    pub object: Option<Json>,
    pub calls: Vec<Exchange>,
    pub ambient: Ambient,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    #[serde(flatten)]
    pub call: Call,
    pub answer: Answer,
}

/// What the recording lacks after its last call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// Completes "because the reconcile".
    pub because: String,
    /// It lacks the primary too, and so can't be replayed at all.
    pub object: bool,
    /// The names of the first calls that followed.
    pub calls: Vec<String>,
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lacks = if self.object { "all payloads" } else { "its later payloads" };
        write!(f, "the recording withholds {lacks}, because the reconcile {}", self.because)?;
        if self.because == TOO_MUCH { Ok(()) } else { f.write_str("; to keep them, record with --record-secrets") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Wall,
    Monotonic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Random {
    Secure,
    /// Also the seed of hash tables.
    Insecure,
}

/// The clock readings and random bytes, each in the order in which they were read. They are kept apart from the calls,
/// so that a replay which reads one source more often still gets the recorded values of the others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ambient {
    wall_clock_nanos: Vec<u64>,
    monotonic_clock_nanos: Vec<u64>,
    random: Blob,
    insecure_random: Blob,
}

impl Ambient {
    pub(crate) fn readings(&mut self, clock: Clock) -> &mut Vec<u64> {
        if clock == Clock::Wall { &mut self.wall_clock_nanos } else { &mut self.monotonic_clock_nanos }
    }

    pub(crate) fn bytes(&mut self, source: Random) -> &mut Vec<u8> {
        if source == Random::Secure { &mut self.random.0 } else { &mut self.insecure_random.0 }
    }
}

impl Recording {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
        }
        let text = text.trim_start_matches('\u{feff}');
        let Head { format } = serde_json::from_str(text)
            .map_err(|error| format!("it is not a recording, which is JSON as `--record` writes it: {error}"))?;
        if format != FORMAT {
            let format = shorten(&format, 100);
            return Err(format!(
                "its format is {format:?}, and this release reads {FORMAT}; use the release that made it"
            ));
        }
        let read = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text));
        read.map_err(|error| format!("the recording is damaged at {}", shorten(&error.to_string(), 500)))
    }

    /// The recording as JSON. It is indented unless that would make it too large.
    pub fn text(&self) -> String {
        let mut room = std::io::Cursor::new(vec![0; 4 * MAX_BYTES].into_boxed_slice());
        let fits = serde_json::to_writer_pretty(&mut room, self).is_ok();
        let length = usize::try_from(room.position()).ok().filter(|_| fits);
        let pretty = length.map(|length| String::from_utf8_lossy(&room.get_ref()[..length]).into_owned());
        pretty.or_else(|| serde_json::to_string(self).ok()).unwrap_or_default() + "\n"
    }
}

/// A recording that is being made.
pub struct RecordingBuilder {
    recording: Recording,
    keeps_secrets: bool,
    is_confidential: bool,
    bytes: usize,
    /// How many calls have begun, and the number of each recorded one. Calls on sockets can end in another order.
    begun: usize,
    numbers: Vec<usize>,
}

impl RecordingBuilder {
    /// `recording` has no calls yet. `is_secret` says that its object is a Secret.
    pub fn new(mut recording: Recording, is_secret: bool, keeps_secrets: bool) -> Self {
        let is_confidential = is_secret && !keeps_secrets && recording.object.take().is_some();
        recording.withheld =
            is_confidential.then(|| Withheld { because: "was for a Secret".into(), object: true, calls: Vec::new() });
        let bytes = recording.object.as_ref().map_or(0, |object| object.0.len());
        Self { recording, keeps_secrets, is_confidential, bytes, begun: 0, numbers: Vec::new() }
    }

    /// Call before the call is made. Returns its number.
    pub fn expect(&mut self, call: &Call) -> usize {
        self.note_secret_use(call, &Answer::Nothing);
        self.begun += 1;
        self.begun
    }

    fn note_secret_use(&mut self, call: &Call, answer: &Answer) {
        if let Some(why) =
            call.secret_use().and_then(|secret_use| secret_use.given(answer)).filter(|_| !self.keeps_secrets)
        {
            self.is_confidential = true;
            self.cut(why);
        }
    }

    fn cut(&mut self, why: &str) {
        self.recording.withheld.get_or_insert_with(|| Withheld {
            because: why.into(),
            object: false,
            calls: Vec::new(),
        });
    }

    pub fn exchange(&mut self, number: usize, call: Call, answer: &Answer) {
        self.note_secret_use(&call, answer);
        self.bytes += if self.recording.withheld.is_none() { weight(&call, answer) } else { 0 };
        if self.bytes > MAX_BYTES {
            self.cut(TOO_MUCH);
        }
        match &mut self.recording.withheld {
            None => {
                let place = self.numbers.partition_point(|earlier| *earlier <= number);
                self.numbers.insert(place, number);
                self.recording.calls.insert(place, Exchange { call, answer: answer.clone() });
            }
            Some(Withheld { calls, .. }) if calls.len() < MAX_READINGS && !matches!(call, Call::Log { .. }) => {
                // A long name is dropped and not cut, because a cut Secret value would not be recognised and redacted.
                calls.push(Some(call.to_string()).filter(|name| name.len() < 1000).unwrap_or_else(|| "…".into()));
            }
            Some(_) => {}
        }
    }

    pub fn clock(&mut self, clock: Clock, nanos: u64) {
        let readings = self.recording.ambient.readings(clock);
        readings.extend((readings.len() < MAX_READINGS).then_some(nanos));
    }

    pub fn random(&mut self, source: Random, bytes: &[u8]) {
        let kept = self.recording.ambient.bytes(source);
        kept.extend(bytes.iter().take(MAX_RANDOM - kept.len()));
    }

    /// `redact` takes the values of Secrets out of a text.
    pub fn finish(mut self, mut outcome: Outcome, redact: impl Fn(&str) -> String) -> Recording {
        if self.is_confidential {
            // A password that the reconcile made could be worked out from these.
            self.recording.ambient.bytes(Random::Secure).clear();
            let names = self.recording.withheld.iter_mut().flat_map(|withheld| &mut withheld.calls);
            names.chain(outcome.message()).for_each(|text| *text = redact(text));
        }
        outcome.message().into_iter().for_each(|text| *text = shorten(text, 64 << 10).into_owned());
        Recording { ending: outcome, ..self.recording }
    }
}

/// A cheap estimate of the size of a call and its answer.
fn weight(call: &Call, answer: &Answer) -> usize {
    struct Counter(usize);
    impl fmt::Write for Counter {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }
    let mut counter = Counter(0);
    _ = fmt::write(&mut counter, format_args!("{call:?}{answer:?}"));
    counter.0
}
