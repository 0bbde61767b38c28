//! `oarlock status`

use std::fmt::Write as _;

use oarlock_core::object::names::Digest;
use oarlock_core::schedule::scheduler::Failing;
use serde::Deserialize;

use super::flags::AdminPort;

/// Show the plugins and units of a running host.
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    port: AdminPort,
    /// Print JSON, as /status has it
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Host {
    plugins: Vec<Plugin>,
}

#[derive(Deserialize)]
struct Plugin {
    name: String,
    digest: Option<Digest>,
    error: Option<String>,
    units: Vec<Unit>,
    rollout: Option<Rollout>,
    webhooks: Option<Webhooks>,
}

#[derive(Deserialize)]
struct Rollout {
    digest: Digest,
    message: String,
}

#[derive(Deserialize)]
struct Webhooks {
    registered: bool,
    problem: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Unit {
    class: String,
    state: String,
    problem: Option<String>,
    queued: usize,
    running: usize,
    unsettled: Vec<String>,
    #[serde(default)]
    held_deletions: usize,
    failing: Option<Failing>,
}

impl Status {
    pub fn run(self) -> anyhow::Result<()> {
        let (json, host): (_, Host) = self.port.ask("/status")?;
        super::show(&if self.json { format!("{json:#}") } else { table(&host.plugins) + &problems(&host.plugins) });
        Ok(())
    }
}

fn table(plugins: &[Plugin]) -> String {
    if plugins.is_empty() {
        return "The host has no plugins.".into();
    }
    let mut rows = vec![["PLUGIN", "CLASS", "STATE", "QUEUED", "RUNNING", "MODULE"].map(String::from)];
    for Plugin { name, digest, error, units, .. } in plugins {
        let module = digest.as_ref().map_or("-", Digest::short);
        for Unit { class, state, queued, running, .. } in units {
            let class = if class.is_empty() { "-" } else { class };
            rows.push([name, class, state, &queued.to_string(), &running.to_string(), module].map(String::from));
        }
        let state = if error.is_some() { "failed" } else { "loading" };
        rows.extend(units.is_empty().then(|| [name, "-", state, "-", "-", module].map(String::from)));
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let line = |row: &[String; 6]| {
        let cells: Vec<String> =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        cells.join("   ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A plugin's error may be a unit's problem after the name of a file. `/status` gives both only as text.
fn is_repeated_in(error: Option<&str>, problem: &str) -> bool {
    error.is_some_and(|error| error.ends_with(problem))
}

fn problems(plugins: &[Plugin]) -> String {
    let mut text = String::new();
    for Plugin { name, error, units, rollout, webhooks, .. } in plugins {
        if let Some(Rollout { digest, message }) = rollout {
            _ = write!(text, "\n{name}: rolling out a version with the module {}: {message}", digest.short());
        }
        if let Some(Webhooks { registered, problem }) =
            webhooks.as_ref().filter(|it| it.problem.is_none() || it.problem != *error)
        {
            let state = if *registered { "its webhooks are registered" } else { "its webhooks are being registered" };
            _ = write!(text, "\n{name}: {}", problem.as_deref().unwrap_or(state));
        }
        if let Some(error) = error {
            _ = write!(text, "\n{name}: {error}");
        }
        for Unit { class, problem, unsettled, held_deletions, failing, .. } in units {
            let unit = format!("{name} {class}");
            if let Some(problem) = problem.as_ref().filter(|problem| !is_repeated_in(error.as_deref(), problem)) {
                _ = write!(text, "\n{}: {problem}", unit.trim_end());
            }
            if let Some(failing) = failing {
                _ = write!(text, "\n{}: {failing}", unit.trim_end());
            }
            if *held_deletions > 0 {
                let advice = format!(
                    "run `oarlock approve {name}` to delete them, or `oarlock rollout undo {name}` to keep them"
                );
                _ = write!(text, "\n{}: {held_deletions} deletions are held; {advice}", unit.trim_end());
            }
            if !unsettled.is_empty() {
                _ = write!(
                    text,
                    "\n{}: these keys keep writing, and are slowed: {}",
                    unit.trim_end(),
                    unsettled.join(", ")
                );
            }
        }
    }
    text
}
