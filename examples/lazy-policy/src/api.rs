//! The two custom resources of `samples/crds.yaml`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::{Deserialize, Serialize};

oarlock_sdk::kind!(pub PolicyKind, "examples.oarlock.dev/v1", "Policy");
oarlock_sdk::kind!(pub BindingKind, "examples.oarlock.dev/v1", "Binding");

#[derive(Default, Serialize, Deserialize)]
pub struct Policy {
    #[serde(flatten)]
    pub kind: PolicyKind,
    pub metadata: ObjectMeta,
    pub spec: PolicySpec,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PolicySpec {
    pub selector: LabelSelector,
    #[serde(default)]
    pub lazy: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Binding {
    #[serde(flatten)]
    pub kind: BindingKind,
    pub metadata: ObjectMeta,
    pub spec: BindingSpec,
}

#[derive(Default, Serialize, Deserialize)]
pub struct BindingSpec {
    pub deployment: String,
    pub policy: String,
}

impl Policy {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let LabelSelector { match_labels, match_expressions } = &self.spec.selector;
        self.metadata.deletion_timestamp.is_none()
            && match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
            && match_expressions.iter().flatten().all(|expression| {
                let value = labels.get(&expression.key);
                let is_listed = expression.values.iter().flatten().any(|listed| Some(listed) == value);
                match expression.operator.as_str() {
                    "In" => is_listed,
                    "NotIn" => !is_listed,
                    "Exists" => value.is_some(),
                    _ => value.is_none(),
                }
            })
    }
}
