//! What `oarlock diff` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use oarlock_core::debug::mask::Mask;

use super::events::Events;
use crate::cli::{ERROR_EXIT_CODE, show, show_difference, unit_name};
use crate::reconcile::dry_run::{Difference, DryRunResult, DryRunStatus};

const VERBS: [&str; 3] = ["create", "change", "delete"];
const MAX_BRIEF_LINES: usize = 10;

#[derive(Default)]
pub struct Summary {
    keys: usize,
    /// A line for each object, by verb. Several keys may write one object.
    changes: [BTreeSet<String>; 3],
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
            self.changes[verb(change)].insert(format!("{} {}", change.kind.kind, change.id));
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

    pub fn deletions(&self) -> usize {
        self.changes[2].len()
    }

    pub fn show(self) -> ExitCode {
        for (verb, objects) in VERBS.iter().zip(&self.changes) {
            show_lines(verb, objects.iter(), usize::MAX);
        }
        self.events.show();
        for (warning, key) in &self.warnings {
            show(&format!("warning: {key}: {warning}"));
        }
        self.show_problems(usize::MAX);
        self.events.show_counts();
        self.show_counts();
        if self.failed.is_empty() {
            let has_refusals = self.refused.as_ref().is_some_and(|objects| !objects.is_empty());
            u8::from(has_refusals || self.changes.iter().any(|objects| !objects.is_empty())).into()
        } else {
            ERROR_EXIT_CODE.into()
        }
    }

    /// The counts, after the first few of what would be deleted, fail or be refused.
    pub fn show_briefly(&self) {
        show_lines(VERBS[2], self.changes[2].iter(), MAX_BRIEF_LINES);
        self.show_problems(MAX_BRIEF_LINES);
        self.show_counts();
    }

    fn problems(&self) -> [(&str, &Vec<String>); 3] {
        [("stalled", &self.stalled), ("failed", &self.failed), ("not judged", &self.unjudged)]
    }

    fn show_problems(&self, most: usize) {
        for (what, keys) in self.problems() {
            show_lines(&format!("{what}:"), keys.iter(), most);
        }
        show_lines("refuse", self.refused.as_deref().unwrap_or_default().iter(), most);
    }

    fn show_counts(&self) {
        let counts = VERBS.iter().zip(&self.changes).map(|(verb, objects)| format!("{} to {verb}", objects.len()));
        let counts = counts.chain(self.refused.as_ref().map(|objects| format!("{} to refuse", objects.len())));
        let problems = self.problems().into_iter().filter(|(_, keys)| !keys.is_empty());
        let problems: String =
            problems.flat_map(|(what, keys)| [", ".into(), format!("{} {what}", keys.len())]).collect();
        let keys = if self.keys == 1 { "key" } else { "keys" };
        show(&format!("{} {keys}{problems}: {}", self.keys, counts.collect::<Vec<_>>().join(", ")));
    }
}

fn show_lines<'a>(prefix: &str, lines: impl ExactSizeIterator<Item = &'a String>, most: usize) {
    let more = lines.len().saturating_sub(most);
    lines.take(most).for_each(|line| show(&format!("{prefix} {line}")));
    if more > 0 {
        show(&format!("{prefix} {more} more, which `oarlock diff` lists"));
    }
}
