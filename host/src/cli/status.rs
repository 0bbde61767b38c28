//! `oarlock status`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use oarlock_core::object::names::Digest;
use oarlock_core::schedule::scheduler::Failing;
use serde::Deserialize;

use super::flags::AdminPort;

/// Show the plugins and units of a running host and its replicas.
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    port: AdminPort,
    /// Print JSON, as /status/all has it
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Installation {
    identity: String,
    #[serde(flatten)]
    own: Host,
    /// None for one that has not answered.
    replicas: BTreeMap<String, Option<Host>>,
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
    #[serde(default)]
    shards: BTreeMap<String, u16>,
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
    shard: Option<u16>,
    leader: bool,
    state: String,
    problem: Option<String>,
    queued: usize,
    running: usize,
    unsettled: Vec<String>,
    #[serde(default)]
    held_deletions: usize,
    failing: Option<Failing>,
}

impl Plugin {
    fn module(&self) -> &str {
        self.digest.as_ref().map_or("-", Digest::short)
    }
}

impl Unit {
    /// `host` is shown if it leads the unit.
    fn row(&self, plugin: &Plugin, host: &str) -> [String; 8] {
        let [queued, running] = [self.queued, self.running].map(|count| count.to_string());
        let shard = self.shard.map_or("-".into(), |shard| shard.to_string());
        let class = if self.class.is_empty() { "-" } else { &self.class };
        let leader = if self.leader { host } else { "-" };
        [&plugin.name, class, &shard, &self.state, &queued, &running, plugin.module(), leader].map(String::from)
    }
}

fn label(plugin: &str, class: &str, shard: Option<u16>) -> String {
    let shard = shard.map(|shard| format!(" shard {shard}")).unwrap_or_default();
    format!("{plugin} {class}").trim_end().to_owned() + &shard
}

impl Status {
    pub fn run(self) -> anyhow::Result<()> {
        let (json, all): (_, Installation) = self.port.ask("/status/all")?;
        super::show(&if self.json { format!("{json:#}") } else { all.table() + &all.problems() });
        Ok(())
    }
}

impl Installation {
    /// The host that was asked comes first.
    fn hosts(&self) -> impl Iterator<Item = (&str, &Host)> {
        let others = self.replicas.iter().filter_map(|(identity, host)| Some((&**identity, host.as_ref()?)));
        [(&*self.identity, &self.own)].into_iter().chain(others)
    }

    /// Each with the identity of its host.
    fn plugins(&self) -> impl Iterator<Item = (&str, &Plugin)> {
        self.hosts().flat_map(|(identity, host)| host.plugins.iter().map(move |plugin| (identity, plugin)))
    }

    /// Each unit as its leader has it, or else as the first replica that has it.
    fn rows(&self) -> Vec<[String; 8]> {
        let mut rows = BTreeMap::new();
        for (identity, plugin) in self.plugins() {
            let leader = if identity == self.identity { format!("{identity} (this host)") } else { identity.into() };
            for unit in &plugin.units {
                let key = (&plugin.name, unit.class.as_str(), unit.shard);
                if unit.leader || !rows.contains_key(&key) {
                    rows.insert(key, unit.row(plugin, &leader));
                }
            }
        }
        for (_, plugin @ Plugin { name, error, .. }) in self.plugins() {
            if rows.keys().all(|(listed, ..)| *listed != name) {
                let (state, module) = (if error.is_some() { "failed" } else { "loading" }, plugin.module());
                rows.insert((name, "", None), [name, "-", "-", state, "-", "-", module, "-"].map(String::from));
            }
        }
        rows.into_values().collect()
    }

    fn table(&self) -> String {
        let mut rows = self.rows();
        if rows.is_empty() {
            return "The host has no plugins.".into();
        }
        let has_shards = rows.iter().any(|row| row[2] != "-");
        let is_shown = [true, true, has_shards, true, true, true, true, !self.replicas.is_empty()];
        rows.insert(
            0,
            ["PLUGIN", "CLASS", "SHARD", "STATE", "QUEUED", "RUNNING", "MODULE", "LEADER"].map(String::from),
        );
        let widths: [usize; 8] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
        let line = |row: &[String; 8]| {
            let shown = row.iter().zip(widths).zip(is_shown).filter(|(_, is_shown)| *is_shown);
            let cells: Vec<String> = shown.map(|((cell, width), _)| format!("{cell:width$}")).collect();
            cells.join("   ").trim_end().to_owned() + "\n"
        };
        rows.iter().map(line).collect()
    }

    /// A line that not every replica has says which do.
    fn problems(&self) -> String {
        let hosts: Vec<_> = self.hosts().map(|(identity, host)| (identity, problems(&host.plugins))).collect();
        let (mut text, mut shown) = (String::new(), BTreeSet::new());
        for line in hosts.iter().flat_map(|(_, lines)| lines).filter(|line| shown.insert(*line)) {
            let on: Vec<&str> = hosts.iter().filter(|(_, lines)| lines.contains(line)).map(|(on, _)| *on).collect();
            let on = if on.len() < hosts.len() { format!(" (on {})", on.join(", ")) } else { String::new() };
            _ = write!(text, "\n{line}{on}");
        }
        for (identity, _) in self.replicas.iter().filter(|(_, host)| host.is_none()) {
            _ = write!(
                text,
                "\n{identity} has not answered, so its units are shown without a leader. If it has crashed, they move when \
                 its Leases expire, and a change of shards waits for that."
            );
        }
        text + &self.held_deletions() + &self.differing_shards()
    }

    /// A line for each unit that holds deletions, with the sum of its shards.
    fn held_deletions(&self) -> String {
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for (_, plugin) in self.plugins() {
            for unit in plugin.units.iter().filter(|unit| unit.held_deletions > 0) {
                *counts.entry((&plugin.name, &unit.class)).or_default() += unit.held_deletions;
            }
        }
        let mut text = String::new();
        for ((name, class), count) in counts {
            _ = write!(
                text,
                "\n{}: {count} deletions are held; run `oarlock approve {name}` to delete them, or \
                 `oarlock rollout undo {name}` to keep them",
                label(name, class, None)
            );
        }
        text
    }

    /// A line for each unit whose replicas have different numbers of shards in their manifests.
    fn differing_shards(&self) -> String {
        let split = self.plugins().flat_map(|(_, plugin)| plugin.shards.keys().map(|class| (&plugin.name, class)));
        let mut text = String::new();
        for (name, class) in split.collect::<BTreeSet<_>>() {
            let loaded = self.plugins().filter(|(_, plugin)| plugin.name == *name && plugin.digest.is_some());
            let counts: Vec<_> = loaded.map(|(on, plugin)| (on, *plugin.shards.get(class).unwrap_or(&1))).collect();
            if counts.iter().any(|(_, count)| *count != counts[0].1) {
                let counts: Vec<_> = counts.iter().map(|(on, count)| format!("{count} on {on}")).collect();
                let (unit, counts) = (label(name, class, None), counts.join(", "));
                _ = write!(text, "\n{unit}: the replicas differ in shards ({counts}), so only some can lead it");
            }
        }
        text
    }
}

/// A plugin's error may be a unit's problem after the name of a file. `/status` gives both only as text.
fn is_repeated_in(error: Option<&str>, problem: &str) -> bool {
    error.is_some_and(|error| error.ends_with(problem))
}

fn problems(plugins: &[Plugin]) -> Vec<String> {
    let mut lines = Vec::new();
    for Plugin { name, error, units, rollout, webhooks, .. } in plugins {
        if let Some(Rollout { digest, message }) = rollout {
            lines.push(format!("{name}: rolling out a version with the module {}: {message}", digest.short()));
        }
        if let Some(Webhooks { registered, problem }) =
            webhooks.as_ref().filter(|it| it.problem.is_none() || it.problem != *error)
        {
            let state = if *registered { "its webhooks are registered" } else { "its webhooks are being registered" };
            lines.push(format!("{name}: {}", problem.as_deref().unwrap_or(state)));
        }
        if let Some(error) = error {
            lines.push(format!("{name}: {error}"));
        }
        for Unit { class, shard, problem, unsettled, failing, .. } in units {
            let unit = label(name, class, *shard);
            if let Some(problem) = problem.as_ref().filter(|problem| !is_repeated_in(error.as_deref(), problem)) {
                lines.push(format!("{unit}: {problem}"));
            }
            if let Some(failing) = failing {
                lines.push(format!("{unit}: {failing}"));
            }
            if !unsettled.is_empty() {
                lines.push(format!("{unit}: these keys keep writing, and are slowed: {}", unsettled.join(", ")));
            }
        }
    }
    lines
}
