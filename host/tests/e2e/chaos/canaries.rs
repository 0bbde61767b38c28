//! A plugin that gets good and bad versions in turn. No bad one may ever have all keys, and no good one is rolled back.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::StreamExt as _;

use super::WORKERS;
use super::replica::Replica;
use crate::harness::*;

pub const CLASSES: [&str; 2] = ["red", "green"];
const KEYS: usize = 60;

pub struct Canaries {
    api: Api,
    /// Each version has a tag of its own: `good-N` or `bad-N`.
    shipped: u32,
    tag: String,
    /// The step at which the next version is shipped.
    due: u64,
    /// The most keys that each bad version was seen to have written to.
    reach: BTreeMap<String, usize>,
}

impl Canaries {
    pub async fn install(world: &World) -> Self {
        let api = world.another("canaries").await;
        let create = async |number: usize| {
            api.create(WIDGET, &format!("c{number}"), json!({"spec": {"class": CLASSES[number % 2]}})).await;
        };
        futures::stream::iter(0..KEYS).for_each_concurrent(8, create).await;
        world.write("canaries.wasm", module("puppet-classes"));
        let mut canaries = Self { api, shipped: 0, tag: String::new(), due: 0, reach: BTreeMap::new() };
        canaries.ship(world, false);
        canaries
    }

    /// A bad version writes its tag, and then traps.
    fn ship(&mut self, world: &World, is_bad: bool) {
        self.shipped += 1;
        self.tag = format!("{}-{}", if is_bad { "bad" } else { "good" }, self.shipped);
        let steps = [put("child", "$name", &self.tag)].into_iter().chain(is_bad.then(|| json!({"do": "trap"})));
        let config =
            json!({"primary": WIDGET, "uses": [uses(CONFIG_MAP, "children")], "apply": steps.collect::<Value>()});
        let (classes, limits) = (CLASSES.map(|name| json!({"name": name})), json!({"workers": WORKERS}));
        let (namespaces, shards) = ([&self.api.namespace], 1 + self.shipped / 4 % 2);
        let spec =
            json!({"config": config, "classes": classes, "namespaces": namespaces, "limits": limits, "shards": shards});
        world.configure("canaries", spec);
    }

    /// How many children have each tag.
    async fn tags(&mut self) -> BTreeMap<String, usize> {
        let mut tags = BTreeMap::<String, usize>::new();
        for child in self.api.list(CONFIG_MAP).await {
            *tags.entry(text(&child["data"]["v"]).into()).or_default() += 1;
        }
        for (tag, count) in tags.iter().filter(|(tag, _)| tag.starts_with("bad")) {
            assert!(*count < KEYS / 2, "{tag} has reached {count} of {KEYS} keys");
            let reach = self.reach.entry(tag.clone()).or_default();
            *reach = *count.max(reach);
        }
        tags
    }

    async fn until_all_have(&mut self, tag: &str) {
        becomes!(self.tags().await, BTreeMap::from([(tag.to_owned(), KEYS)]));
    }

    pub async fn operate(&mut self, world: &World, step: u64, random: &mut Rng) {
        if step == 0 {
            let tag = self.tag.clone();
            self.until_all_have(&tag).await;
        }
        if step == 0 || step == self.due {
            self.due = step + random.u64(15..50);
            self.ship(world, random.bool());
        }
        if step.is_multiple_of(5) {
            self.tags().await;
        }
    }

    /// Once the replicas have healed, whatever was under way: a good version gets in, and a bad one after it does not.
    pub async fn check_rollback(&mut self, world: &World, replicas: &[Replica]) {
        self.ship(world, false);
        let good = self.tag.clone();
        self.until_all_have(&good).await;
        let until_all_show = async |is_shown: fn(&Value) -> bool| {
            for replica in replicas {
                becomes!(Some(replica.host().plugin("canaries").await).filter(|it| !is_shown(it)), None);
            }
        };
        until_all_show(|plugin| plugin["rollout"].is_null() && plugin["error"].is_null()).await;
        self.ship(world, true);
        until_all_show(|plugin| text(&plugin["error"]).contains("was rolled back")).await;
        self.until_all_have(&good).await;
        self.ship(world, false);
    }

    pub fn summary(&self) -> String {
        let most = self.reach.values().max().expect("too tame a run: no bad version reached a key");
        format!(
            "{} versions, of which {} bad ones reached keys: at most {most} of {KEYS}",
            self.shipped,
            self.reach.len()
        )
    }
}
