//! `oarlock why`

use oarlock_core::base::text::printable;
use oarlock_core::debug::explanation::{Explanation, Fight, KeyName, Reconcile, RelatedKey, Relation, ShownStep, Wait};
use oarlock_core::object::Id;
use oarlock_core::object::kind::encode;
use oarlock_core::object::names::Namespace;

use super::flags::AdminPort;
use super::unit_name;

const MAX_DEPENDENTS: usize = 10;

/// Ask a running host and its replicas who handles an object, what its last reconciles did, and what it waits for.
///
/// The host answers on loopback only, so for a pod, run this by `kubectl exec` or through a port-forward.
#[derive(clap::Args)]
pub struct Why {
    /// Any object of a kind that a plugin uses, as kubectl names it
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    /// The object's namespace, if it has one
    #[arg(short, long, value_name = "NS", default_value = "default")]
    namespace: Namespace,
    #[command(flatten)]
    port: AdminPort,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn kind_and_name(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
    parts
        .map(|(kind, name)| (kind.into(), name.into()))
        .ok_or("write it as in ingress/shop, and its namespace with -n".into())
}

impl Why {
    pub fn run(self) -> anyhow::Result<()> {
        let (kind, name) = &self.object;
        let (json, explanation) =
            self.port.ask(&format!("/why/{}/{}/{}", encode(kind), self.namespace, encode(name)))?;
        let lines = || lines(&explanation).iter().map(|line| printable(line) + "\n").collect();
        super::show(&if self.json { format!("{json:#}") } else { lines() });
        Ok(())
    }
}

fn key_name(KeyName { plugin, class, key }: &KeyName) -> String {
    format!("{} {key}", unit_name(plugin, class))
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

fn lines(explanation: &Explanation) -> Vec<String> {
    let Explanation { kind, namespace, name, exists, keys, fights, dependents, dependent_count, notes } = explanation;
    let state = match exists {
        Some(true) => "",
        Some(false) => " does not exist",
        None => " is in no cache of this host",
    };
    let mut lines = vec![format!("{kind} {}{state}", Id::new(namespace, name))];
    lines.extend(fights.iter().map(|Fight { between: [one, other], fields }| {
        format!("FIGHT over {fields}: {one} and {other} keep overwriting each other")
    }));
    let is_handled = keys.iter().any(|key| key.passed_over.is_none());
    if !is_handled {
        lines.push(format!(
            "Nothing handles it{}.",
            if keys.is_empty() { ": it is no controller's primary or child" } else { "" }
        ));
    }
    for key in keys.iter().filter(|key| !is_handled || key.passed_over.is_none() || !key.reconciles.is_empty()) {
        lines.push(String::new());
        lines.extend(related_key(key));
    }
    if *dependent_count > 0 {
        lines.extend([String::new(), "A change to it can wake:".into()]);
        lines.extend(dependents.iter().take(MAX_DEPENDENTS).map(|key| format!("  {}", key_name(key))));
        lines.extend(
            (*dependent_count > MAX_DEPENDENTS).then(|| format!("  and {} more", dependent_count - MAX_DEPENDENTS)),
        );
    }
    lines.extend(notes.iter().flat_map(|note| [String::new(), format!("note: {note}")]));
    lines
}

fn related_key(
    RelatedKey { name, shard, relation, passed_over, leader, leads_here, waits_for, reconciles }: &RelatedKey,
) -> Vec<String> {
    let name = key_name(name);
    let mut lines = vec![match (passed_over, relation) {
        (Some(why), _) => format!("Not handled by {name}: {}", why.message),
        (None, Relation::Primary) => format!("Handled by {name}"),
        (None, Relation::Child) => format!("Child of {name}"),
        (None, Relation::Written) => format!("Written by {name}"),
    }];
    let leader = leader.as_ref().filter(|_| passed_over.is_none());
    let shard = shard.map(|shard| format!("in shard {shard}, ")).unwrap_or_default();
    lines.extend(
        leader.map(|leader| format!("  {shard}led by {}{leader}", if *leads_here { "this host, " } else { "" })),
    );
    lines.extend(waits_for.iter().map(|wait| format!("  {}", waiting(wait))));
    if leader.is_some() && reconciles.is_empty() {
        lines.push("  no reconcile is remembered".into());
    }
    lines.extend(reconciles.iter().flat_map(reconcile));
    lines
}

fn waiting(wait: &Wait) -> String {
    match wait {
        Wait::Running => "is running now".into(),
        Wait::Worker => "waits for a worker".into(),
        Wait::Timer { seconds } => format!("waits for its timer, in {}", time(*seconds)),
        Wait::Backoff { seconds } => format!("waits out a backoff, and retries in {}", time(*seconds)),
        Wait::Hold { seconds } => format!("is held back for {}, because it keeps writing", time(*seconds)),
        Wait::Change => "has stalled, and waits for a change to what it read".into(),
        Wait::Object { kind, namespace, name } => {
            format!("waits for {kind} {}, which it did not find", Id::new(namespace, name))
        }
        Wait::Kind { kind } => format!("waits for the cluster to serve {kind}"),
    }
}

fn reconcile(run: &Reconcile) -> Vec<String> {
    let Reconcile { seconds_ago, took_seconds, cause, digest, phase, result, message, steps, steps_left_out } = run;
    let (ago, took) = (time(seconds_ago.max(1.0)), time(*took_seconds));
    let mut lines = vec![format!("  {ago} ago: {phase} ({cause}), module {}: {result} in {took}", digest.short())];
    for ShownStep { action, object, result } in steps {
        lines.push(format!("      {:6} {object}: {result}", format!("{action:?}").to_lowercase()));
    }
    lines.extend((*steps_left_out > 0).then(|| format!("      and {steps_left_out} more")));
    lines.extend(message.iter().map(|message| format!("      {message}")));
    lines
}
