//! What the users asked for, and from that alone what the cluster should hold. It shares no code with the host.

use std::collections::BTreeMap;

use fastrand::Rng;
use oarlock_core::write::Request;

use crate::harness::*;

/// The first is the default.
pub const CLASSES: [&str; 3] = ["red", "green", "blue"];
const NAMED: [Option<&str>; 5] = [Some("red"), Some("green"), Some("blue"), Some("foreign"), None];

pub fn address(class: &str) -> String {
    format!("192.0.2.{}", class.len())
}

fn handler(named: Option<&'static str>) -> Option<&'static str> {
    Some(named.unwrap_or(CLASSES[0])).filter(|class| CLASSES.contains(class))
}

struct Ingress {
    class: Option<&'static str>,
    host: String,
    has_named_port: bool,
}

#[derive(Default)]
pub struct Model {
    ingresses: BTreeMap<String, Ingress>,
    /// The number of the Service's named port, while there is a Service.
    port: Option<u16>,
    scripts: BTreeMap<String, Option<&'static str>>,
    scripts_made: u32,
    swaps: u32,
    counts: bool,
}

impl Model {
    pub fn module(&self) -> Vec<u8> {
        let module = module(if self.counts { "ingress-routes-count" } else { "ingress-routes" });
        if self.swaps == 0 { module } else { respun(module, self.swaps) }
    }

    pub fn swap_module(&mut self, world: &World, random: &mut Rng) {
        (self.swaps, self.counts) = (self.swaps + 1, random.bool());
        world.write("routes.wasm", self.module());
    }

    pub async fn edit(&mut self, world: &World, far: &Api, random: &mut Rng) {
        let (name, class) = (format!("i{}", random.u8(..12)), NAMED[random.usize(..NAMED.len())]);
        let script = random.choice(self.scripts.keys().cloned().collect::<Vec<_>>());
        match (random.u8(..20), script) {
            (0..8, _) => {
                let new = Ingress { class, host: format!("h{}", random.u16(..)), has_named_port: random.bool() };
                let body = ingress(
                    &new.host,
                    class,
                    &if new.has_named_port { json!({"name": "http"}) } else { json!({"number": 80}) },
                );
                match self.ingresses.insert(name.clone(), new) {
                    Some(_) => world.patch(INGRESS, &name, body).await,
                    None => world.create(INGRESS, &name, body).await,
                };
            }
            (8 | 9, _) if self.ingresses.remove(&name).is_some() => world.delete(INGRESS, &name).await,
            (10, _) => self.edit_service(world, random).await,
            (11, _) => vandalize(world, &format!("{name}-routes"), random).await,
            (12, _) => {
                let status = world.path(INGRESS, &format!("{name}/status"));
                _ = world.send(Request::merge_patch(status, &json!({"status": null}))).await;
            }
            (13, Some(script)) => vandalize(far, &script, random).await,
            (14 | 15, Some(script)) => {
                world.patch(SCRIPT, &script, json!({"spec": {"class": class}})).await;
                self.scripts.insert(script, class);
            }
            (16 | 17, Some(script)) => {
                world.delete(SCRIPT, &script).await;
                self.scripts.remove(&script);
            }
            _ if self.scripts.len() < 10 => {
                // A deleted Script lingers for its finalizer, so its name can't be used again at once.
                self.scripts_made += 1;
                let script = format!("s{}", self.scripts_made);
                world.create(SCRIPT, &script, json!({"spec": {"class": class}})).await;
                self.scripts.insert(script, class);
            }
            _ => {}
        }
    }

    async fn edit_service(&mut self, world: &World, random: &mut Rng) {
        let port = (random.u8(..4) > 0).then(|| random.u16(1..1000));
        let body = json!({"spec": {"ports": [{"name": "http", "port": port}]}});
        match (std::mem::replace(&mut self.port, port), port) {
            (None, None) => {}
            (None, Some(_)) => _ = world.create(SERVICE, "web", body).await,
            (Some(_), Some(_)) => _ = world.patch(SERVICE, "web", body).await,
            (Some(_), None) => world.delete(SERVICE, "web").await,
        }
    }

    fn expected(&self) -> BTreeMap<String, Value> {
        let mut facts = BTreeMap::new();
        for (name, Ingress { class, host, has_named_port }) in &self.ingresses {
            facts.insert(format!("address of {name}"), json!(handler(*class).map(address)));
            let port = if *has_named_port { self.port } else { Some(80) };
            let mut data =
                json!({"routes": port.map(|port| format!("{host}.example.com / web:{port}\n")).unwrap_or_default()});
            if self.counts {
                data["count"] = json!(port.iter().count().to_string());
            }
            facts.extend(handler(*class).map(|_| (format!("ConfigMap {name}-routes"), data)));
        }
        for (name, class) in &self.scripts {
            facts.insert(format!("finalizers of {name}"), json!(handler(*class).iter().count()));
            facts.extend(handler(*class).map(|class| (format!("ConfigMap {name}"), json!({"v": class}))));
        }
        facts
    }

    pub async fn differences(&self, world: &World, far: &Api) -> Vec<String> {
        let mut actual = BTreeMap::new();
        let mut note = |what: &str, objects: Vec<Value>, fact: fn(&Value) -> Value| {
            let named = objects.iter().map(|object| (text(&object["metadata"]["name"]), fact(object)));
            actual.extend(
                named
                    .filter(|(name, _)| !name.starts_with("pulse"))
                    .map(|(name, fact)| (format!("{what} {name}"), fact)),
            );
        };
        note("address of", world.list(INGRESS).await, |it| it["status"]["loadBalancer"]["ingress"][0]["ip"].clone());
        note("finalizers of", world.list(SCRIPT).await, |it| json!(items(&it["metadata"]["finalizers"]).len()));
        note("ConfigMap", [world.list(CONFIG_MAP).await, far.list(CONFIG_MAP).await].concat(), |it| it["data"].clone());
        let expected = self.expected();
        let wrong = expected
            .keys()
            .chain(actual.keys().filter(|fact| !expected.contains_key(*fact)))
            .filter(|fact| expected.get(*fact) != actual.get(*fact));
        wrong
            .map(|fact| format!("{fact}: expected {}, found {}", json!(expected.get(fact)), json!(actual.get(fact))))
            .collect()
    }
}

/// Deletes a child or spoils its data, if it exists.
async fn vandalize(api: &Api, child: &str, random: &mut Rng) {
    let (path, key) = (api.path(CONFIG_MAP, child), if child.ends_with("-routes") { "routes" } else { "v" });
    let spoil = Request::merge_patch(path.clone(), &json!({"data": {key: "spoiled"}}));
    _ = api.send(if random.bool() { Request::json("DELETE", path, &json!({})) } else { spoil }).await;
}
