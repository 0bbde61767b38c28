//! Records a module's calls to the host and their answers, for `oarlock replay`.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use oarlock_core::call::Outcome;
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::payload::Json;
use oarlock_core::debug::recording::{Ambient, Clock, FORMAT, Random, Recording, RecordingBuilder};
use parking_lot::Mutex;

use super::recordings::{Keep, Recordings};
use super::{Program, Services};
use crate::base::clock;
use crate::wasm::Imports;

/// What the module's export is called with.
pub struct Arguments<'a> {
    pub request: &'a str,
    pub object: Option<&'a str>,
    /// `object` is, or holds, a Secret.
    pub is_secret: bool,
    pub is_webhook: bool,
}

pub struct Recorder {
    imports: Arc<dyn Imports>,
    recordings: Arc<Recordings>,
    module: Option<Arc<[u8]>>,
    /// None once it is saved.
    builder: Mutex<Option<RecordingBuilder>>,
}

impl Recorder {
    /// None unless the host records. `imports` answers the calls.
    pub fn start(
        services: &Services,
        program: &Program,
        key: &impl Display,
        arguments: &Arguments,
        imports: Arc<dyn Imports>,
    ) -> Option<Arc<Self>> {
        let (recordings, unit) = (services.recordings.clone()?, &program.unit_spec.id);
        let recording = Recording {
            format: FORMAT.into(),
            time: clock::timestamp(),
            plugin: unit.plugin.clone(),
            class: unit.class.clone(),
            key: key.to_string(),
            digest: program.module.digest.clone(),
            limits: program.unit_spec.limits,
            webhook: arguments.is_webhook,
            request: arguments.request.into(),
            object: arguments.object.map(Json::from),
            ending: Outcome::Done,
            withheld: None,
            calls: Vec::new(),
            ambient: Ambient::default(),
        };
        let builder = Mutex::new(Some(RecordingBuilder::new(recording, arguments.is_secret, recordings.keeps_secrets)));
        Some(Arc::new(Self { imports, recordings, module: program.module.file.clone(), builder }))
    }

    /// Saves the recording if it is one to keep, and returns its path. `redact` takes the values of Secrets out of a text.
    pub async fn finish(
        &self,
        ending: Outcome,
        is_failure: bool,
        redact: impl Fn(&str) -> String,
    ) -> std::io::Result<Option<PathBuf>> {
        let Some(builder) = self.builder.lock().take().filter(|_| is_failure || self.recordings.keep == Keep::EachKey)
        else {
            return Ok(None);
        };
        self.recordings.clone().save(builder.finish(ending, redact), self.module.clone()).await.map(Some)
    }

    fn note(&self, note: impl FnOnce(&mut RecordingBuilder)) {
        self.builder.lock().as_mut().map(note);
    }
}

#[async_trait::async_trait]
impl Imports for Recorder {
    async fn answer(&self, call: Call) -> Answer {
        let number = self.builder.lock().as_mut().map_or(0, |builder| builder.expect(&call));
        let answer = self.imports.answer(call.clone()).await;
        self.note(|builder| builder.exchange(number, call, &answer));
        answer
    }

    fn clock(&self, clock: Clock, nanos: u64) -> u64 {
        self.note(|builder| builder.clock(clock, nanos));
        nanos
    }

    fn random(&self, source: Random, bytes: &mut [u8]) {
        self.note(|builder| builder.random(source, bytes));
    }
}
