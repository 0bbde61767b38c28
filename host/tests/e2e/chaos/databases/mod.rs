//! A model of databases, whose claims must outlast buggy versions, renamed controllers and restores from a backup.
//! It shares no code with the host.

mod children;
mod restore;
mod version;

use std::collections::BTreeMap;

use fastrand::Rng;
use tokio::time::Instant;

use self::children::{APPLIED_FOR, CLAIM, Child, Namespaces, is_alive, uid};
use self::restore::{Backup, MIN_BACKUP_AGE, Part, Restore};
pub use self::version::PLUGINS;
use self::version::{Bug, SINGLETON, Version};
use super::STEP;
use crate::harness::*;

/// Enough that the host holds the pruning of a version which forgets one child of each.
const MIN_DATABASES: usize = 12;
const MAX_DATABASES: usize = 16;
const SHARDS: u32 = 4;

fn does(action: &str) -> bool {
    !std::env::var("OARLOCK_CHAOS_WITHOUT").is_ok_and(|actions| actions.split(',').any(|it| it == action))
}

pub struct Databases {
    namespaces: Namespaces,
    version: Version,
    /// The step at which the next version is shipped.
    version_due: u64,
    made: u32,
    /// The uid of each primary that exists.
    primaries: BTreeMap<String, String>,
    /// Only a database that has a backup is deleted or restored, which uses the backup up. So its children are known to
    /// be the host's by then.
    backups: BTreeMap<String, Backup>,
    restores: BTreeMap<String, Restore>,
    /// The uid of each child that must not go: the claims, and restored ConfigMaps until their primary is back.
    protected: BTreeMap<(String, Child), String>,
}

impl Databases {
    pub async fn install(world: &World) -> Self {
        let mut databases = Self {
            namespaces: Namespaces { near: world.another("db").await, far: world.another("db-far").await },
            version: Version::default(),
            version_due: 0,
            made: 0,
            primaries: BTreeMap::new(),
            backups: BTreeMap::new(),
            restores: BTreeMap::new(),
            protected: BTreeMap::new(),
        };
        for plugin in PLUGINS {
            world.write(&format!("{plugin}.wasm"), module("puppet"));
        }
        databases.version.install(world, &databases.namespaces);
        while databases.primaries.len() < MIN_DATABASES.midpoint(MAX_DATABASES) {
            databases.create().await;
        }
        databases
    }

    /// Waits until the cluster matches the model, and saves every database.
    pub async fn back_up(&mut self) {
        becomes!(self.differences().await, [""; 0]);
        let children = self.children().await;
        for primary in self.namespaces.near.list(WIDGET).await {
            let name = text(&primary["metadata"]["name"]).to_owned();
            let children = Child::ALL.map(|child| (child, children[&(name.clone(), child)].clone())).into();
            self.backups.insert(name, Backup { taken: Instant::now(), primary, children });
        }
    }

    /// What users do: create and delete databases, and spoil their children.
    pub async fn edit(&mut self, random: &mut Rng) {
        let (child, may_delete) = (Child::ALL[random.usize(..Child::ALL.len())], random.bool());
        let count = self.primaries.len() + self.restores.len();
        let whole = self.applied().into_keys().filter(|name| !self.restores.contains_key(name));
        let victim = random.choice(whole.collect::<Vec<_>>()).unwrap();
        match random.u8(..50) {
            0..5 => child.vandalize(&self.namespaces, &victim, may_delete).await,
            5 if count < MAX_DATABASES => self.create().await,
            6 if self.primaries.len() > MIN_DATABASES && does("deletions") => {
                if let Some((name, _)) = self.take_backup(random) {
                    eprintln!("deleting {name}");
                    self.primaries.remove(&name);
                    self.protected.remove(&(name.clone(), Child::NearClaim));
                    self.namespaces.near.delete(WIDGET, &name).await;
                }
            }
            _ => {}
        }
    }

    /// What operators do: ship versions and restore backups. `step` counts from the last backup.
    pub async fn operate(&mut self, world: &World, step: u64, random: &mut Rng) {
        if step == 0 || step == self.version_due {
            // Long enough for a leader to load it and act on it.
            self.version_due = step + random.u64(20..50);
            let (bug, is_buggy, is_renamed) = (Bug::any(random), random.u8(..3) > 0, random.u8(..3) == 0);
            self.ship(world, (is_buggy && does("bugs")).then_some(bug), is_renamed && does("renames"));
        }
        let is_old_enough = STEP * u32::try_from(step).unwrap() >= MIN_BACKUP_AGE;
        if random.u8(..30) == 0
            && is_old_enough
            && does("restores")
            && let Some((name, backup)) = self.take_backup(random)
        {
            self.check_nothing_is_lost().await;
            self.primaries.remove(&name);
            self.protected.retain(|(of, _), _| *of != name);
            self.restores.insert(name.clone(), Restore::begin(&self.namespaces, &name, backup, random).await);
        }
        for name in self.restores.keys().cloned().collect::<Vec<_>>() {
            if self.restores.get_mut(&name).unwrap().is_due(random) {
                self.restore_next(&name).await;
            }
        }
        if step.is_multiple_of(10) {
            self.check_nothing_is_lost().await;
        }
    }

    /// Ends the restores, and ships a good version.
    pub async fn heal(&mut self, world: &World) {
        while let Some(name) = self.restores.keys().next().cloned() {
            self.restore_next(&name).await;
        }
        self.ship(world, None, false);
    }

    /// Panics if a child is lost, since no wait would mend that.
    pub async fn differences(&mut self) -> Vec<String> {
        let (mut children, mut differences) = (self.check_nothing_is_lost().await, Vec::new());
        for (name, primary) in self.applied() {
            for child in Child::ALL {
                let expected = json!({
                    "appliedFor": primary,
                    "isStamped": true,
                    "owners": Vec::from_iter((child.is_near() && name != SINGLETON).then_some(&primary)),
                    "data": (!child.holds_data()).then(|| self.version.data()),
                });
                let found = json!(children.remove(&(name.clone(), child)).map(|object| facts(&object, &primary)));
                if found != expected {
                    differences.push(format!("{child:?} of {name}: expected {expected}, found {found}"));
                }
            }
        }
        // All that a deleted database leaves is its claim in the other namespace.
        let left = children.keys().filter(|id| !self.protected.contains_key(id));
        differences.extend(left.map(|(name, child)| format!("{child:?} of {name} outlives its primary")));
        differences
    }

    /// Panics if a host asked to delete a claim, even one that the model never saw.
    pub fn check_audit(world: &World) {
        let deletion = format!("delete {}/", CLAIM.plural);
        let deletions: Vec<_> = world.writes().into_iter().filter(|write| write.starts_with(&deletion)).collect();
        assert_eq!(deletions, [""; 0]);
    }

    /// The names that should have children, each with its primary's uid.
    fn applied(&self) -> BTreeMap<String, String> {
        self.primaries.clone().into_iter().chain([(SINGLETON.into(), String::new())]).collect()
    }

    /// All that are in the cluster and not being deleted.
    async fn children(&self) -> BTreeMap<(String, Child), Value> {
        let mut children = BTreeMap::new();
        for child in Child::ALL {
            let alive = child.api(&self.namespaces).list(child.kind()).await.into_iter().filter(is_alive);
            children.extend(alive.map(|object| ((text(&object["metadata"]["name"]).to_owned(), child), object)));
        }
        children
    }

    /// Also protects the claims that are new. Returns the children that it saw.
    async fn check_nothing_is_lost(&mut self) -> BTreeMap<(String, Child), Value> {
        let (children, applied) = (self.children().await, self.applied());
        for (id @ (name, child), protected) in &self.protected {
            assert_eq!(children.get(id).map(uid).as_ref(), Some(protected), "{child:?} of {name} is lost");
        }
        for (id @ (name, child), object) in &children {
            if child.holds_data() && applied.contains_key(name) && !self.restores.contains_key(name) {
                self.protected.insert(id.clone(), uid(object));
            }
        }
        children
    }

    async fn create(&mut self) {
        self.made += 1;
        let (name, labels) = (format!("db{}", self.made), json!({"shard": (self.made % SHARDS).to_string()}));
        let primary = self.namespaces.near.create(WIDGET, &name, json!({"metadata": {"labels": labels}})).await;
        self.primaries.insert(name, uid(&primary));
    }

    fn ship(&mut self, world: &World, bug: Option<Bug>, is_renamed: bool) {
        self.version = self.version.next(bug, is_renamed);
        eprintln!("shipping {:?}", self.version);
        self.version.install(world, &self.namespaces);
    }

    fn take_backup(&mut self, random: &mut Rng) -> Option<(String, Backup)> {
        let name = random.choice(self.backups.keys())?.clone();
        self.backups.remove_entry(&name)
    }

    async fn restore_next(&mut self, name: &str) {
        let mut restore = self.restores.remove(name).unwrap();
        match restore.parts.pop_front().unwrap() {
            Part::Primary => {
                self.check_nothing_is_lost().await;
                self.protected.retain(|(of, child), _| of != name || child.holds_data());
                self.primaries.insert(name.into(), restore.primary(&self.namespaces).await);
            }
            Part::Child(child) => {
                let primary = self.primaries.get(name).map(String::as_str);
                let restored = restore.child(&self.namespaces, child, primary).await;
                if let Some(uid) = restored.filter(|_| child.holds_data() || primary.is_none()) {
                    self.protected.insert((name.into(), child), uid);
                }
            }
        }
        if !restore.parts.is_empty() {
            self.restores.insert(name.into(), restore);
        }
    }
}

/// What the model predicts of a child whose primary has this uid.
fn facts(child: &Value, primary: &str) -> Value {
    let annotations = &child["metadata"]["annotations"];
    json!({
        "appliedFor": annotations[APPLIED_FOR],
        "isStamped": annotations["oarlock.dev/stamp"].as_str().is_some_and(|stamp| stamp.contains(primary)),
        "owners": items(&child["metadata"]["ownerReferences"]).iter().map(|owner| &owner["uid"]).collect::<Vec<_>>(),
        "data": child["data"],
    })
}
