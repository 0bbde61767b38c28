//! One database's backup, and its restore an object at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::children::{APPLIED_FOR, Child, Namespaces, is_alive, uid};
use crate::harness::*;

/// Timestamps have whole seconds, and only they tell a child with restored `managedFields` from its original.
pub const MIN_BACKUP_AGE: Duration = Duration::from_secs(3);

pub struct Backup {
    pub taken: Instant,
    pub primary: Value,
    pub children: BTreeMap<Child, Value>,
}

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Primary,
    Child(Child),
}

pub struct Restore {
    name: String,
    backup: Backup,
    has_managed_fields: bool,
    /// What is still to come back, in order.
    pub parts: VecDeque<Part>,
    /// Steps since the last part came back.
    waited: u64,
}

impl Restore {
    /// Removes the database and its children from the cluster.
    pub async fn begin(namespaces: &Namespaces, name: &str, backup: Backup, random: &mut Rng) -> Self {
        let mut parts = Child::ALL.map(Part::Child).to_vec();
        random.shuffle(&mut parts);
        parts.insert([0, random.usize(1..parts.len()), parts.len(), parts.len()][random.usize(..4)], Part::Primary);
        let has_managed_fields = random.bool();
        eprintln!("restoring {name} in the order {parts:?}, with managedFields: {has_managed_fields}");

        tokio::time::sleep_until(backup.taken + MIN_BACKUP_AGE).await;
        namespaces.near.delete(WIDGET, name).await;
        for child in Child::ALL {
            child.force_away(namespaces, name).await;
        }
        Self { name: name.into(), backup, has_managed_fields, parts: parts.into(), waited: 0 }
    }

    /// Lets one step pass, and says whether the next part is to come back now.
    pub fn is_due(&mut self, random: &mut Rng) -> bool {
        // A primary that follows a child takes seconds, so that the hosts see that child without it.
        let is_late_primary = matches!(self.parts[0], Part::Primary) && self.parts.len() <= Child::ALL.len();
        let is_due = self.waited >= if is_late_primary { random.u64(25..80) } else { random.u64(..8) };
        self.waited = if is_due { 0 } else { self.waited + 1 };
        is_due
    }

    /// Returns its new uid.
    pub async fn primary(&self, namespaces: &Namespaces) -> String {
        uid(&namespaces.near.restore(WIDGET, &self.backup.primary, self.has_managed_fields).await)
    }

    /// Returns the child's new uid, unless it has been pruned already. `primary` is the uid of the primary, once that
    /// is back.
    pub async fn child(&self, namespaces: &Namespaces, child: Child, primary: Option<&str>) -> Option<String> {
        let (api, mut patience) = (child.api(namespaces), Patience::new());
        loop {
            match api.try_restore(child.kind(), &self.backup.children[&child], self.has_managed_fields).await {
                Ok(restored) => return Some(uid(&restored)),
                // A buggy version may prune it between the restore's two writes.
                Err(error) if error.code == 404 && primary.is_some() && !child.holds_data() => return None,
                Err(error) => assert_eq!(error.code, 409, "restoring {child:?} of {}: {error}", self.name),
            }
            // A host was quicker. What it made for the new primary stays, and what a lagging one made for the old goes.
            let found = api.get(child.kind(), &self.name).await;
            if is_alive(&found) && primary.is_some_and(|uid| found["metadata"]["annotations"][APPLIED_FOR] == uid) {
                return Some(uid(&found));
            }
            patience.wait(&format!("room to restore {child:?} of {}", self.name), &found).await;
            child.force_away(namespaces, &self.name).await;
        }
    }
}
