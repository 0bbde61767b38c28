//! `oarlock replay`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use oarlock_core::base::text::{line, printable};
use oarlock_core::call::Outcome;
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::debug::recording::{Clock, Random, Recording};
use oarlock_core::debug::replay::{Divergence, Player, Provenance, Replayed};
use oarlock_core::object::names::{Class, UnitId};
use oarlock_core::plugin::descriptor::DescribeRequest;
use oarlock_core::webhook::review::ReviewResponse;
use parking_lot::Mutex;
use serde_json::json;

use super::{show, show_difference, unit_name};
use crate::base::tasks::Tasks;
use crate::loader;
use crate::reconcile::recordings::module_beside;
use crate::source::read_objects_text;
use crate::wasm::{Engine, EngineOptions, Imports};
use crate::webhook::call::CALL_TIMEOUT;

/// Run a recorded reconcile or webhook call again, and show where it parts from the recording. Needs no cluster.
///
/// Exits with 0 if it succeeds, 1 if it fails or refuses, and 2 if it can't be replayed to its end.
#[derive(clap::Args)]
pub struct Replay {
    /// A file that --record made
    file: PathBuf,
    /// The .wasm file to run [default: the recorded one, from beside the file]
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
}

struct Host(Mutex<Player>);

#[async_trait::async_trait]
impl Imports for Host {
    async fn answer(&self, call: Call) -> Answer {
        self.0.lock().answer(call)
    }

    fn clock(&self, clock: Clock, nanos: u64) -> u64 {
        self.0.lock().clock(clock, nanos)
    }

    fn random(&self, source: Random, bytes: &mut [u8]) {
        self.0.lock().random(source, bytes);
    }
}

impl Replay {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let read = read_objects_text(&self.file).and_then(|text| Recording::parse(&text));
        let recording = read.map_err(|problem| anyhow!("{}: {problem}", self.file.display()))?;
        let Recording { time, plugin, class, key, digest, limits, withheld, .. } = &recording;
        let name = unit_name(plugin.as_str(), class.as_ref().map_or("", Class::as_str));
        show(&printable(&format!("{name} {key}, recorded at {time}")));
        if let Some(withheld) = withheld.as_ref().filter(|withheld| withheld.object) {
            show_ending("recorded", &recording.ending);
            bail!("{withheld}");
        }

        let options = EngineOptions::default();
        let engine = Engine::new(
            EngineOptions { guest_memory: options.guest_memory.max(limits.memory), ..options },
            &Tasks::default(),
        )?;
        let beside = module_beside(&self.file, digest);
        let missing = format!(
            "the recorded module, {digest}, is not at {}; copy it there, or name one with --module",
            beside.display()
        );
        ensure!(self.module.is_some() || beside.exists(), missing);
        let module =
            loader::open(&engine, self.module.as_ref().unwrap_or(&beside), self.module.is_none().then_some(digest))
                .await?;
        let origin =
            if module.digest == *digest { "as recorded".into() } else { format!("in place of {}", digest.short()) };
        show(&format!("module {}, {origin}\n\n", module.digest.short()));

        let module =
            module.configured(&DescribeRequest::new(Some(&recording.request.value()["config"]), class.as_ref()));
        let host = Arc::new(Host(Mutex::new(Player::new(&recording))));
        let memory = engine.reserve(&UnitId::loading(plugin), limits.memory).await;
        let (request, object) = (recording.request.0.clone(), recording.object.clone().map(|object| object.0));
        let ending = if recording.webhook {
            let returned = module
                .review(request, object.unwrap_or_default(), host.clone(), &memory, limits.timeout.min(CALL_TIMEOUT))
                .await;
            ReviewResponse::ending(&returned.map_err(Outcome::from).and_then(ReviewResponse::read))
        } else {
            module.reconcile(request, object, host.clone(), &memory, limits.timeout).await.unwrap_or_else(Into::into)
        };
        let played = host.0.lock().finish();
        show_calls(&played)?;
        show_ending("recorded", &recording.ending);
        if let Some(withheld) = withheld.as_ref().filter(|_| played.count(Provenance::Withheld) > 0) {
            withheld.calls.iter().for_each(|call| show(&printable(&format!("withheld: {call}"))));
            bail!("the replay can't go on: {withheld}");
        }
        show_ending("replayed", &ending);
        show(match (played.divergence.is_none(), ending == recording.ending) {
            (true, true) => "\nThe replay is the same as the recording.",
            (true, false) => "\nThe calls are the same, and the runs part in how they end.",
            (false, _) if played.count(Provenance::MadeUp) == 0 => "",
            (false, _) => "\nSome answers were made up: such a read finds nothing, a write succeeds, and HTTP fails.",
        });
        Ok(u8::from(!ending.is_success()).into())
    }
}

fn show_calls(played: &Replayed) -> anyhow::Result<()> {
    let mut numbers = 1..;
    for (call, provenance) in &played.calls {
        let text = match (call, provenance) {
            (Call::Log { message, .. }, _) => format!("      log: {message}"),
            (_, provenance) => {
                let note = ["", "   (made up)", "   (withheld)"][*provenance as usize];
                format!("{:4}  {call}{note}", numbers.next().unwrap_or_default())
            }
        };
        show(&line(&text, 4096));
    }
    if let Some(divergence @ Divergence { recorded, replayed, .. }) = &played.divergence {
        show(&format!("\nThe runs part: {}.", printable(&divergence.to_string())));
        if recorded.as_ref().zip(replayed.as_ref()).is_some_and(|(a, b)| a.to_string() == b.to_string()) {
            show_difference(["recorded", "replayed"], &[json!(recorded), json!(replayed)])?;
        }
    }
    show(if played.calls.is_empty() && played.divergence.is_none() { "" } else { "\n" });
    Ok(())
}

fn show_ending(run: &str, ending: &Outcome) {
    show(&printable(&format!("{run}: {ending}")));
    if let Outcome::Fault { backtrace, .. } = ending {
        for function in backtrace {
            show(&line(&format!("    in {function}"), 200));
        }
    }
}
