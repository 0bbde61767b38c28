//! Keeps the definition of the Plugin resource equal to the manifest's and the status's types.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::plugin::grants::Verb;
use crate::plugin::manifest::{API_VERSION, Spec};
use crate::plugin::status::Status;

fn schema_of<T: schemars::JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Kubernetes takes a subset of JSON Schema. Defaults are left to the host, so that they are not stored.
fn make_structural(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|name, _| !["$schema", "title", "default", "format"].contains(&name.as_str()));
    if fields.remove("additionalProperties") == Some(json!(true)) {
        fields.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
    }
    // An optional enum is one of its variants, or null.
    if let Some(Value::Array(mut choices)) = fields.remove("anyOf") {
        fields.insert("oneOf".into(), choices[0]["oneOf"].take());
    }
    if let Some(Value::Array(variants)) = fields.remove("oneOf") {
        let properties: Map<_, _> =
            variants.iter().flat_map(|it| it["properties"].as_object().unwrap().clone()).collect();
        let one = json!({"type": "object", "properties": properties, "minProperties": 1, "maxProperties": 1});
        fields.extend(one.as_object().unwrap().clone());
    }
    if fields.remove("uniqueItems").is_some() {
        fields.insert("minItems".into(), json!(1));
    }
    fields.get_mut("items").into_iter().for_each(make_structural);
    let properties = fields.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flat_map(Map::values_mut).for_each(make_structural);
}

/// The server drops an unknown field unless the client asks it not to, and a dropped `namespaces` would mean all. So
/// each object keeps such fields, and has a rule against them. A rule can't name them, but it can count them.
fn refuse_unknown_fields(schema: &mut Value) {
    schema.get_mut("items").into_iter().for_each(refuse_unknown_fields);
    let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) else { return };
    properties.values_mut().for_each(refuse_unknown_fields);
    // The rule counts a null as unknown. The server drops those that do no harm, and a blank limit would mean none.
    for (name, property) in &mut *properties {
        property.as_object_mut().map(|property| property.remove("nullable"));
        if ["namespaces", "resourceNames"].contains(&name.as_str()) {
            property["nullable"] = json!(true);
        }
    }
    let names: Vec<String> = properties.keys().cloned().collect();
    let escaped = |name: &String| if name == "namespace" { "__namespace__".into() } else { name.clone() };
    let counts: Vec<String> = names.iter().map(|name| format!("(has(self.{}) ? 1 : 0)", escaped(name))).collect();
    let rule = json!({
        "rule": format!("size(dyn(self)) == {}", counts.join(" + ")),
        "message": format!("it has an unknown field, or a blank list; the fields are {}", names.join(", ")),
    });
    schema["x-kubernetes-preserve-unknown-fields"] = json!(true);
    let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten().cloned();
    schema["x-kubernetes-validations"] = rules.chain([rule]).collect();
}

#[test]
fn the_published_crd_is_that_of_the_hosts_types() {
    let (group, version) = API_VERSION.split_once('/').unwrap();
    let mut spec = schema_of::<Spec>();
    spec["properties"]["module"]["x-kubernetes-validations"] = json!([{
        "rule": "!has(self.path) && has(self.oci) != has(self.configMap)",
        "message": "set exactly one of oci and configMap, and to change sources set the old one to null; path works only in a plugin folder",
    }]);
    let step = &mut spec["properties"]["rollout"]["properties"]["steps"]["items"];
    step["properties"]["pause"]["pattern"] = json!("^(manual|([0-9]+(ms|s|m|h))+)$");
    step["x-kubernetes-validations"] = json!([{"rule": "has(self.percent) != has(self.namespaces)", "message": "give exactly one of percent and namespaces"}]);
    refuse_unknown_fields(&mut spec);
    // Without a bound, the server finds the rule for the entries too costly.
    spec["properties"]["network"]["maxItems"] = json!(10_000);
    spec["properties"]["rollout"]["properties"]["steps"]["maxItems"] = json!(crate::plugin::rollout::MAX_STEPS);
    let rule = &mut spec["properties"]["grants"]["items"]["properties"];
    rule["verbs"]["items"]["enum"] = Verb::ALL.map(Verb::as_str).into_iter().chain(["*"]).collect();
    for list in ["apiGroups", "resources", "verbs", "namespaces"] {
        rule[list]["minItems"] = json!(1);
    }
    let schema = json!({
        "description": "A controller that oarlock runs. Whoever may write one can use all of the host's rights.",
        "type": "object",
        "required": ["spec"],
        // For a field of the spec that is indented too little.
        "x-kubernetes-preserve-unknown-fields": true,
        "x-kubernetes-validations": [{
            "rule": "size(dyn(self)) <= (has(self.status) ? 5 : 4)",
            "message": "it has an unknown field; the fields are apiVersion, kind, metadata, spec, status",
        }],
        "properties": {
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}},
            "spec": spec,
            "status": schema_of::<Status>(),
        },
    });
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let wide = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let columns = [
        column("Ready", &ready("status")),
        column("Reason", &ready("reason")),
        column("Failing", ".status.conditions[?(@.type==\"KeysFailing\")].status"),
        column("Led", ".status.columns.led"),
        column("Module", ".status.columns.module"),
        column("Moved", ".status.columns.moved"),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        wide("Leader", ".status.units[0].leader"),
        wide("Message", &ready("message")),
    ];
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("plugins.{group}"), "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": "Plugin", "plural": "plugins", "singular": "plugin"},
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    let text = format!("# Generated from the host's types.\n{}", serde_saphyr::to_string(&crd).unwrap());
    // A chart can't reach a file outside its folder.
    super::check("deploy/crd.yaml", &text);
    super::check("deploy/chart/files/crd.yaml", &text);
}
