//! The record that shows whether a primary's delete orphaned its children in other namespaces.
//!
//! Such a child can have no owner reference, so an orphaning delete leaves no trace on it. Instead, a Lease in the
//! host's namespace has a label and an owner reference for the primary. The garbage collector finds dependents by uid
//! alone, so an orphaning delete takes that reference off, and leaves the label. The reference names a kind that does
//! not exist, so the collector never takes the Lease itself for garbage.

use serde_json::{Value, json};

use crate::object::names::slug_and_hash;
use crate::object::stamp::Stamp;

const LABEL_PREFIX: &str = "primary.oarlock.dev/";

/// One primary's entry, for one controller of one unit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnerRecord {
    /// The collector keeps retrying each of these Leases, so primaries share them. The uid's first digit picks one of
    /// 16, which keeps each small.
    pub lease: String,
    pub uid: String,
    /// A hash of the key, as the label's value. So a stamp with another key's uid can't have that key's entry removed.
    key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    No,
    Owner,
    Orphaned,
}

impl OwnerRecord {
    /// None if the child needs no record, or its stamp has no uid that an API server gives.
    pub fn of(stamp: &Stamp) -> Option<Self> {
        let is_uid = stamp.uid.len() == 36 && stamp.uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        (!stamp.owned && is_uid).then(|| Self {
            lease: slug_and_hash(&[("owners", 6), (&stamp.unit, 24), (&stamp.controller, 14), (&stamp.uid[..1], 1)]),
            uid: stamp.uid.to_string(),
            key: slug_and_hash(&[(&stamp.key.to_string(), 0)]),
        })
    }

    pub fn state_in(&self, lease: &Value) -> Recorded {
        let mut owners = lease["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if lease["metadata"]["labels"][self.label()] != self.key {
            Recorded::No
        } else if owners.any(|owner| owner["uid"] == self.uid) {
            Recorded::Owner
        } else {
            Recorded::Orphaned
        }
    }

    /// A strategic merge patch that adds the entry, and also the body that creates the Lease with it.
    pub fn addition(&self) -> Value {
        let owner = json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "Primary", "name": self.uid, "uid": self.uid});
        json!({"metadata": {"name": self.lease, "labels": {self.label(): self.key}, "ownerReferences": [owner]}})
    }

    /// A strategic merge patch that removes the entry.
    pub fn removal(&self) -> Value {
        json!({"metadata": {"labels": {self.label(): null}, "ownerReferences": [{"$patch": "delete", "uid": self.uid}]}})
    }

    fn label(&self) -> String {
        format!("{LABEL_PREFIX}{}", self.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Id;

    fn record(name: &str) -> OwnerRecord {
        let (unit, controller, kind) = ("unit".into(), "main".into(), "Script".into());
        let uid = "6f1c0a52-8d3e-4b7a-9c11-2e5d7f903b44".into();
        OwnerRecord::of(&Stamp { unit, controller, kind, key: Id::new("a", name), uid, owned: false, extras: None })
            .unwrap()
    }

    #[test]
    fn an_entry_counts_only_for_the_key_that_added_it() {
        let mut lease = record("own").addition();
        let states = |lease: &Value| ["own", "other"].map(|name| record(name).state_in(lease));
        assert_eq!(states(&lease), [Recorded::Owner, Recorded::No]);
        lease["metadata"]["ownerReferences"].take();
        assert_eq!(states(&lease), [Recorded::Orphaned, Recorded::No]);
    }
}
