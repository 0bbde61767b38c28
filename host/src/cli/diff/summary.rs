//! What `oarlock diff` prints.

use std::collections::BTreeMap;
use std::process::ExitCode;

use oarlock_core::debug::mask::Mask;

use super::events::Events;
use crate::cli::{ERROR_EXIT_CODE, show, show_difference, unit_name};
use crate::reconcile::dry_run::{Difference, DryRunResult, DryRunStatus};

const VERBS: [&str; 3] = ["create", "change", "delete"];

#[derive(Default)]
pub struct Summary {
    keys: usize,
    /// A line for each object, by verb.
    changes: [Vec<String>; 3],
    events: Events,
    stalled: Vec<String>,
    failed: Vec<String>,
    unjudged: Vec<String>,
    /// Each with the first key that got it.
    warnings: BTreeMap<String, String>,
    /// A line for each stored object that the webhooks would refuse. None for a module that has none.
    pub refused: Option<Vec<String>>,
}

fn verb(change: &Difference) -> usize {
    if change.is_deletion { 2 } else { usize::from(!change.states[0].is_null()) }
}

fn key_name(DryRunResult { unit, key, .. }: &DryRunResult) -> String {
    format!("{} {key}", unit_name(unit.plugin.as_str(), unit.class_text()))
}

pub fn show_changes(result: &DryRunResult) -> anyhow::Result<()> {
    for change @ Difference { kind, id, states, .. } in &result.changes {
        let name = format!("{} {id}", kind.kind);
        let masked = if result.mask == Mask::Nothing || states[0].is_null() && result.mask == Mask::Stored {
            ""
        } else {
            ", masked as it may hold secrets"
        };
        show_difference([&name, &format!("{name}: {}, by {}{masked}", VERBS[verb(change)], key_name(result))], states)?;
        show(" ");
    }
    Ok(())
}

impl Summary {
    pub fn add(&mut self, mut result: DryRunResult) {
        self.keys += 1;
        self.events.add(std::mem::take(&mut result.events));
        for change in &result.changes {
            self.changes[verb(change)].push(format!("{} {}", change.kind.kind, change.id));
        }
        for warning in &result.warnings {
            self.warnings.entry(warning.clone()).or_insert_with(|| key_name(&result));
        }
        let (list, why) = match &result.status {
            DryRunStatus::Succeeded => return,
            DryRunStatus::Stalled(why) => (&mut self.stalled, why),
            DryRunStatus::Failed(why) => (&mut self.failed, why),
            DryRunStatus::Unjudged(why) => (&mut self.unjudged, why),
        };
        list.push(oarlock_core::base::text::printable(&format!("{}: {why}", key_name(&result))));
    }

    pub fn show(mut self) -> ExitCode {
        for (verb, objects) in VERBS.iter().zip(&mut self.changes) {
            // Several keys may write one object.
            objects.sort();
            objects.dedup();
            for object in objects {
                show(&format!("{verb} {object}"));
            }
        }
        self.events.show();
        for (warning, key) in &self.warnings {
            show(&format!("warning: {key}: {warning}"));
        }
        let problems = [("stalled", &self.stalled), ("failed", &self.failed), ("not judged", &self.unjudged)];
        for (what, keys) in problems {
            for key in keys {
                show(&format!("{what}: {key}"));
            }
        }
        self.refused.iter().flatten().for_each(|object| show(&format!("refuse {object}")));
        self.events.show_counts();
        let counts = VERBS.iter().zip(&self.changes).map(|(verb, objects)| format!("{} to {verb}", objects.len()));
        let counts = counts.chain(self.refused.as_ref().map(|objects| format!("{} to refuse", objects.len())));
        let problems =
            problems.iter().filter(|(_, keys)| !keys.is_empty()).map(|(what, keys)| format!(", {} {what}", keys.len()));
        let keys = if self.keys == 1 { "key" } else { "keys" };
        show(&format!(
            "{} {keys}{}: {}",
            self.keys,
            problems.collect::<String>(),
            counts.collect::<Vec<_>>().join(", ")
        ));
        if self.failed.is_empty() {
            u8::from(self.changes.iter().chain(&self.refused).any(|objects| !objects.is_empty())).into()
        } else {
            ERROR_EXIT_CODE.into()
        }
    }
}
