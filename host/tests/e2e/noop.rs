//! The no-op check against the server: whenever it says "skip", a dry run of that write changes nothing.

use oarlock_core::object::kind::Resource;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::write::{Operation, Request, Write};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree as _;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{Kind, *};

const SHAPES: Kind = kind("noop.oarlock.dev/v1", "Shape", "shapes");
const CASES: usize = 60;

type Values = BoxedStrategy<Value>;

fn one_of(values: &Value) -> Values {
    select(items(values).to_vec()).boxed()
}

/// An object with some of these fields.
fn some(fields: Vec<(&'static str, Values)>) -> Values {
    let fields: Vec<_> = fields
        .into_iter()
        .map(|(name, value)| prop::option::weighted(0.6, value).prop_map(move |value| Some((name, value?))))
        .collect();
    fields.prop_map(|fields| fields.into_iter().flatten().collect()).boxed()
}

fn map() -> Values {
    btree_map("[ab]", "[xy]?", 0..3).prop_map(|map| json!(map)).boxed()
}

/// A list of some of `keys` in any order, each with more fields from `rest`.
fn keyed(keys: &Value, rest: &Values) -> Values {
    let keys = subsequence(items(keys).to_vec(), 0..=items(keys).len()).prop_shuffle();
    let merge = |(key, mut rest): (Value, Value)| {
        rest.as_object_mut().unwrap().extend(key.as_object().unwrap().clone());
        rest
    };
    (keys, vec(rest.clone(), 3)).prop_map(move |(keys, rests)| keys.into_iter().zip(rests).map(merge).collect()).boxed()
}

fn metadata() -> Values {
    some(vec![
        ("labels", map()),
        ("finalizers", one_of(&json!([[], ["a.io/x"], ["a.io/x", "a.io/y"], ["a.io/y", "a.io/x"]]))),
    ])
}

fn deployments() -> Values {
    let ports = keyed(
        &json!([{"containerPort": 80}, {"containerPort": 81}]),
        &some(vec![("protocol", one_of(&json!(["TCP", "UDP"])))]),
    );
    let container = some(vec![
        ("args", one_of(&json!([[], ["a"], ["a", "b"]]))),
        ("env", keyed(&json!([{"name": "A"}, {"name": "B"}]), &some(vec![("value", one_of(&json!(["", "1"])))]))),
        ("ports", ports),
        ("resources", one_of(&json!([{}, {"limits": {"cpu": "0.5"}}, {"limits": {"cpu": "500m"}}]))),
    ]);
    let rest = some(vec![
        ("replicas", one_of(&json!([0, 1, null]))),
        ("paused", one_of(&json!([true, false]))),
        ("strategy", one_of(&json!([{}]))),
    ]);
    let build = |(metadata, mut spec, mut container, selector): (Value, Value, Value, Value)| {
        let base = deployment("d");
        (container["name"], container["image"]) = (json!("main"), json!("image"));
        (spec["selector"], spec["template"]) = (base["spec"]["selector"].clone(), base["spec"]["template"].clone());
        spec["template"]["spec"] = json!({"containers": [container], "nodeSelector": selector});
        json!({"metadata": metadata, "spec": spec})
    };
    (metadata(), rest, container, map()).prop_map(build).boxed()
}

fn shapes() -> Values {
    let free =
        one_of(&json!([{}, {"a": {}}, {"a": {"b": 1}}, {"a": [1]}, {"a": null}, {"a": {"b": 1, "c": 1.5}}, {"a": 1}]));
    let set = subsequence(vec!["a", "b", "c"], 0..=3).prop_shuffle().prop_map(|set| json!(set)).boxed();
    let list =
        keyed(&json!([{"name": "a"}, {"name": "b"}, {"name": "c"}]), &some(vec![("size", one_of(&json!([1, 2])))]));
    let spec = some(vec![("atomic", map()), ("granular", map()), ("set", set), ("keyed", list), ("free", free)]);
    some(vec![("metadata", metadata()), ("spec", spec)])
}

fn shapes_crd() -> Value {
    let strings = |map_type| json!({"type": "object", "additionalProperties": {"type": "string"}, "x-kubernetes-map-type": map_type});
    let item = json!({"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}, "size": {"type": "integer", "default": 1}}});
    let spec = json!({"type": "object", "properties": {
        "atomic": strings("atomic"),
        "granular": strings("granular"),
        "set": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
        "keyed": {"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}});
    json!({"metadata": {"name": SHAPES.crd_name()}, "spec": {
        "group": SHAPES.group(), "scope": "Namespaced", "names": {"kind": SHAPES.name, "plural": SHAPES.plural}, "versions": [version],
    }})
}

/// All that a write could change, without the times at which managers last wrote.
fn essence(object: &Object, only_manager: Option<&str>) -> Value {
    let mut value: Value = serde_json::from_str(&object.json_with_managed_fields()).unwrap();
    let mut managers = items(&value["metadata"]["managedFields"]).to_vec();
    managers.retain(|entry| only_manager.is_none_or(|manager| entry["manager"] == manager));
    for manager in &mut managers {
        manager["time"].take();
    }
    managers.sort_by_key(Value::to_string);
    value["metadata"]["managedFields"] = managers.into();
    value
}

/// The server drops or fills in blank values, so only a body without them can be skipped by comparison.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        Value::Object(fields) => fields.retain(|_, value| {
            drop_blanks(value);
            !items(&json!([null, false, "", [], {}])).contains(value)
        }),
        _ => {}
    }
}

struct Trial<'a> {
    world: &'a World,
    resource: Resource,
    id: Id,
}

impl Trial<'_> {
    fn write(&self, operation: Operation, manager: &str, body: &Value) -> Write {
        let (resource, id) = (self.resource.clone().into(), self.id.clone());
        let mut write = Write {
            operation,
            resource,
            id,
            subresource: String::new(),
            manager: manager.into(),
            validation: None,
            body: body.clone(),
        };
        write.normalize().unwrap();
        write
    }

    /// None if the server finds the write invalid.
    async fn send(&self, request: Request) -> Option<Object> {
        let reply = self
            .world
            .cluster
            .send(request)
            .await
            .inspect_err(|error| assert!([422, 500].contains(&error.code), "{error}"));
        Some(Object::parse(&reply.ok()?, &self.resource.kind, Extent::Whole).unwrap())
    }

    /// A receipt says nothing of other managers: two that apply an empty map, which the server drops, would otherwise
    /// take the ownership of nothing from each other for ever.
    async fn check_skip(&self, write: &Write, live: &Object, by_receipt: bool) {
        let manager = by_receipt.then_some(write.manager.as_str());
        let mut request = write.request(Some(live), true);
        request.path += "&dryRun=All";
        let after = self.send(request).await.unwrap_or_else(|| panic!("skipped a write that fails: {write:?}"));
        assert_eq!(essence(&after, manager), essence(live, manager), "skipped {write:?}");
    }
}

/// Returns how many writes were skipped by comparison, skipped by a receipt, and sent.
async fn try_writes(world: &World, kind: Kind, bodies: &Values) -> [usize; 3] {
    let resource = world
        .cluster
        .discover(&oarlock_core::object::kind::Kind::new(kind.api_version, kind.name))
        .await
        .unwrap()
        .unwrap();
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let mut random = fastrand::Rng::with_seed(1);
    let (apply, mut counts) = (Operation::Apply { force: true }, [0; 3]);
    for case in 0..CASES {
        let trial = Trial { world, resource: resource.clone(), id: Id::new(&world.namespace, &format!("o{case}")) };
        // The last two are near the first: each is one step of shrinking away from another.
        let mut tree = bodies.new_tree(&mut runner).unwrap();
        let mut pool = vec![tree.current(), bodies.new_tree(&mut runner).unwrap().current()];
        pool.extend([(); 2].map(|()| (tree.simplify(), tree.current()).1));
        if case % 2 == 0 {
            pool.iter_mut().for_each(drop_blanks);
        }
        let (mut live, mut receipts) = (None, Vec::new());
        for _ in 0..4 {
            let (operation, manager) =
                [(apply, "own"), (apply, "own"), (apply, "other"), (Operation::MergePatch, "other")][random.usize(..4)];
            let write =
                trial.write(if live.is_some() { operation } else { apply }, manager, &pool[random.usize(..pool.len())]);
            let Some(stored) = trial.send(write.request(live.as_ref(), true)).await else { continue };
            receipts.extend(write.earned_receipt(live.as_ref(), &stored));
            let mut candidates = vec![trial.write(Operation::Update, "own", &stored.value().unwrap())];
            for body in &pool {
                let strategic = (kind.name != SHAPES.name).then_some(Operation::StrategicPatch);
                let operations = [apply, Operation::MergePatch, Operation::Update].into_iter().chain(strategic);
                candidates.extend(operations.map(|operation| trial.write(operation, "own", body)));
            }
            for candidate in candidates {
                let has_receipt = candidate.receipt(&stored).is_some_and(|receipt| receipts.contains(&receipt));
                let verdict =
                    [candidate.changes_nothing(&stored), has_receipt, true].iter().position(|is| *is).unwrap();
                counts[verdict] += usize::from(candidate.operation.is_apply());
                if verdict < 2 {
                    trial.check_skip(&candidate, &stored, verdict == 1).await;
                }
            }
            live = Some(stored);
        }
    }
    counts
}

#[tokio::test]
async fn whenever_the_check_says_skip_a_dry_run_changes_nothing() {
    let world = World::new().await;
    world.install(&shapes_crd()).await;
    let config_maps = some(vec![("metadata", metadata()), ("data", map())]);
    for (kind, bodies) in [(CONFIG_MAP, config_maps), (DEPLOYMENT, deployments()), (SHAPES, shapes())] {
        let [compared, by_receipt, sent] = try_writes(&world, kind, &bodies).await;
        assert!(
            compared >= 30 && by_receipt >= 1 && sent >= 100,
            "{}: too few applies of some verdict: {compared}, {by_receipt}, {sent}",
            kind.name
        );
    }
}
