//! The versions, good and buggy, of the two plugins whose children hold data.

use fastrand::Rng;

use super::children::{APPLIED_FOR, CLAIM, Child, Namespaces};
use crate::chaos::{MAX_SHARDS, WORKERS};
use crate::harness::*;

/// Each has one unit. The first has Widgets as its primaries, and the second is a singleton.
pub const PLUGINS: [&str; 2] = ["databases", SINGLETON];
/// Also the name of its children.
pub const SINGLETON: &str = "catalog";
const CONTROLLERS: [&str; 3] = ["first", "second", "third"];

#[derive(Clone, Copy, Debug)]
pub enum Bug {
    Forgets(Child),
    AgainTooEarly,
    DoneTooEarly,
    Selects(&'static str),
}

impl Bug {
    pub fn any(random: &mut Rng) -> Self {
        let forgets = Self::Forgets(Child::ALL[random.usize(..Child::ALL.len())]);
        // Dropping three shards of four is enough for the host to hold the pruning, and dropping one is not.
        let selects = Self::Selects(if random.bool() { "shard=0" } else { "shard,shard!=0" });
        [forgets, forgets, selects, selects, Self::AgainTooEarly, Self::DoneTooEarly][random.usize(..6)]
    }
}

#[derive(Debug, Default)]
pub struct Version {
    number: u32,
    controller: usize,
    bug: Option<Bug>,
}

impl Version {
    pub fn next(&self, bug: Option<Bug>, is_renamed: bool) -> Self {
        let controller = (self.controller + usize::from(is_renamed)) % CONTROLLERS.len();
        Self { number: self.number + 1, controller, bug }
    }

    /// Each version has a key of its own, so a field that a rename or a restore strands will show.
    pub fn data(&self) -> Value {
        json!({format!("version-{}", self.number): "yes"})
    }

    pub fn install(&self, world: &World, namespaces: &Namespaces) {
        for plugin in PLUGINS {
            let mut config = json!({
                "controller": CONTROLLERS[self.controller],
                "uses": [uses(CLAIM, "children"), uses(CONFIG_MAP, "children")],
            });
            if plugin == SINGLETON {
                (config["singleton"], config["apply"]) = (json!(true), self.steps(namespaces, SINGLETON));
            } else {
                (config["primary"], config["apply"]) = (json!(WIDGET), self.steps(namespaces, "$name"));
                config["selector"] =
                    json!(if let Some(Bug::Selects(narrower)) = self.bug { narrower } else { "shard" });
            }
            let namespaces = [&namespaces.near.namespace, &namespaces.far.namespace];
            let (limits, shards) = (json!({"workers": WORKERS}), 1 + self.number / 2 % u32::from(MAX_SHARDS));
            world.configure(
                plugin,
                json!({"config": config, "namespaces": namespaces, "limits": limits, "shards": shards}),
            );
        }
    }

    fn steps(&self, namespaces: &Namespaces, name: &str) -> Value {
        let apply = |child: Child| {
            let mut body = if child.holds_data() {
                json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
            } else {
                json!({"data": self.data()})
            };
            body["metadata"] = json!({"annotations": {APPLIED_FOR: "$uid"}});
            step("child", child.kind(), name, json!({"namespace": child.api(namespaces).namespace, "body": body}))
        };
        match self.bug {
            Some(Bug::AgainTooEarly) => json!([{"do": "again", "ms": 1000}]),
            Some(Bug::DoneTooEarly) => json!([]),
            Some(Bug::Forgets(one)) => Child::ALL.into_iter().filter(|child| *child != one).map(apply).collect(),
            Some(Bug::Selects(_)) | None => Child::ALL.into_iter().map(apply).collect(),
        }
    }
}
