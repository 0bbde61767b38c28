//! The tests' own access to the API server, as an admin.

use oarlock::cluster::Cluster;
use oarlock_core::object::error::CallError;
use oarlock_core::write::Request;
use serde::ser::SerializeMap as _;
use serde_json::{Value, json};

use super::{eventually, items, text};

/// Serialises as the `apiVersion` and `kind` that the puppet's steps take.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

pub const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural }
}

pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const STATEFUL_SET: Kind = kind("apps/v1", "StatefulSet", "statefulsets");
pub const SERVICE: Kind = kind("v1", "Service", "services");
pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const INGRESS: Kind = kind("networking.k8s.io/v1", "Ingress", "ingresses");
pub const LEASE: Kind = kind("coordination.k8s.io/v1", "Lease", "leases");
pub const EVENT: Kind = kind("events.k8s.io/v1", "Event", "events");
pub const CRD: Kind = kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const CLUSTER_ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind =
    kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings");
pub const ROLE: Kind = kind("rbac.authorization.k8s.io/v1", "Role", "roles");
pub const ROLE_BINDING: Kind = kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
pub const MUTATING: Kind =
    kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const VALIDATING: Kind =
    kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub const CRONJOB: Kind = kind("examples.oarlock.dev/v1", "CronJob", "cronjobs");
pub const CRONJOB_V2: Kind = kind("examples.oarlock.dev/v2", "CronJob", "cronjobs");
pub const PLUGIN: Kind = kind("oarlock.dev/v1alpha1", "Plugin", "plugins");
pub const GATEWAY: Kind = kind("gateway.networking.k8s.io/v1", "Gateway", "gateways");
pub const HTTP_ROUTE: Kind = kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes");
/// The puppet's primary. It and Widget take any spec and status, and are served at v1 and v2.
pub const SCRIPT: Kind = kind("test.oarlock.dev/v1", "Script", "scripts");
pub const WIDGET: Kind = kind("test.oarlock.dev/v1", "Widget", "widgets");
pub const POLICY: Kind = kind("examples.oarlock.dev/v1", "Policy", "policies");
pub const BINDING: Kind = kind("examples.oarlock.dev/v1", "Binding", "bindings");

impl serde::Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("apiVersion", self.api_version)?;
        map.serialize_entry("kind", self.name)?;
        map.end()
    }
}

impl Kind {
    pub fn group(self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, self.group())
    }
}

/// The API server, within one namespace.
#[derive(Clone)]
pub struct Api {
    pub cluster: Cluster,
    pub namespace: String,
}

impl Api {
    pub fn within(&self, namespace: &str) -> Self {
        Self { cluster: self.cluster.clone(), namespace: namespace.into() }
    }

    pub fn path(&self, kind: Kind, name: &str) -> String {
        let root = if kind.group().is_empty() { "api" } else { "apis" };
        let is_global = kind.name.starts_with("Cluster")
            || kind.name.ends_with("WebhookConfiguration")
            || [NAMESPACE.name, CRD.name, PLUGIN.name, "GatewayClass", "Node"].contains(&kind.name);
        let scope = if is_global { String::new() } else { format!("/namespaces/{}", self.namespace) };
        format!("/{root}/{}{scope}/{}/{name}", kind.api_version, kind.plural).trim_end_matches('/').to_owned()
    }

    pub async fn send(&self, request: Request) -> Result<Value, CallError> {
        self.cluster.send(request).await.map(|reply| serde_json::from_str(&reply).unwrap())
    }

    /// Null if there is none.
    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        match self.send(Request::get(self.path(kind, name))).await {
            Err(error) if error.code == 404 => Value::Null,
            reply => reply.unwrap(),
        }
    }

    pub async fn has(&self, kind: Kind, name: &str) -> bool {
        !self.get(kind, name).await.is_null()
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        items(&self.get(kind, "").await["items"]).to_vec()
    }

    pub async fn names(&self, kind: Kind) -> Vec<String> {
        self.list(kind).await.iter().map(|item| text(&item["metadata"]["name"]).to_owned()).collect()
    }

    pub async fn try_create(&self, kind: Kind, name: &str, mut body: Value) -> Result<Value, CallError> {
        body["apiVersion"] = kind.api_version.into();
        body["kind"] = kind.name.into();
        body["metadata"]["name"] = name.into();
        self.send(Request::json("POST", self.path(kind, ""), &body)).await
    }

    pub async fn create(&self, kind: Kind, name: &str, body: Value) -> Value {
        self.try_create(kind, name, body).await.unwrap()
    }

    /// A merge patch. `name` may end in a subresource.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.send(Request::merge_patch(self.path(kind, name), &patch)).await.unwrap()
    }

    pub async fn delete(&self, kind: Kind, name: &str) {
        self.delete_with(kind, name, "Background").await;
    }

    pub async fn delete_with(&self, kind: Kind, name: &str, propagation: &str) {
        self.send(Request::json("DELETE", self.path(kind, name), &json!({"propagationPolicy": propagation})))
            .await
            .unwrap();
    }

    /// Creates a ConfigMap whose key `v` has this value, or sets the key.
    pub async fn set(&self, name: &str, value: &str) {
        if self.try_create(CONFIG_MAP, name, data(value)).await.is_err() {
            self.patch(CONFIG_MAP, name, data(value)).await;
        }
    }

    /// The key `v` of a ConfigMap; null if there is none.
    pub async fn value(&self, name: &str) -> Value {
        self.get(CONFIG_MAP, name).await["data"]["v"].clone()
    }

    /// Creates a Script whose apply phase has these steps.
    pub async fn script(&self, name: &str, steps: Value) -> Value {
        self.create(SCRIPT, name, json!({"spec": {"apply": steps}})).await
    }

    /// Changes an object in a way that means nothing.
    pub async fn touch(&self, kind: Kind, name: &str) {
        self.patch(kind, name, json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}})).await;
    }

    /// An Ingress with one route, `NAME.example.com /` to `web:80`.
    pub async fn ingress(&self, name: &str, class: Option<&str>) -> Value {
        self.create(INGRESS, name, ingress(name, class, &json!({"number": 80}))).await
    }

    pub async fn address(&self, ingress: &str) -> Value {
        self.get(INGRESS, ingress).await["status"]["loadBalancer"]["ingress"][0]["ip"].clone()
    }

    pub async fn routes(&self, ingress: &str) -> Value {
        self.get(CONFIG_MAP, &format!("{ingress}-routes")).await["data"]["routes"].clone()
    }

    /// The notes of this namespace's Events.
    pub async fn notes(&self) -> Vec<String> {
        self.list(EVENT).await.iter().map(|event| text(&event["note"]).to_owned()).collect()
    }

    /// Defines a namespaced kind that takes any content, and waits until it is served.
    pub async fn define(&self, kind: Kind) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}});
        let names = json!({"kind": kind.name, "plural": kind.plural});
        let spec = json!({"group": kind.group(), "scope": "Namespaced", "names": names, "versions": [version("v1"), version("v2")]});
        self.install(&json!({"metadata": {"name": kind.crd_name()}, "spec": spec})).await;
    }

    pub async fn install(&self, crd: &Value) {
        self.create(CRD, text(&crd["metadata"]["name"]), crd.clone()).await;
        let spec = &crd["spec"];
        let api_version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
        let kind = oarlock_core::object::kind::Kind::new(&api_version, text(&spec["names"]["kind"]));
        eventually!(self.cluster.discover(&kind).await.is_ok_and(|resource| resource.is_some()));
        eventually!(self.cluster.get(format!("/apis/{api_version}/{}", text(&spec["names"]["plural"]))).await.is_ok());
    }
}

pub fn data(value: &str) -> Value {
    json!({"data": {"v": value}})
}

pub fn ingress(name: &str, class: Option<&str>, port: &Value) -> Value {
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": port}}});
    json!({"spec": {"ingressClassName": class, "rules": [{"host": format!("{name}.example.com"), "http": {"paths": [path]}}]}})
}

pub fn deployment(app: &str) -> Value {
    let labels = json!({"app": app});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "example.com/app:1"}]}});
    json!({"metadata": {"labels": labels}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

/// A grant. `verbs` is words separated by spaces.
pub fn rule(kind: Kind, verbs: &str) -> Value {
    json!({"apiGroups": [kind.group()], "resources": [kind.plural], "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

/// The puppet's declaration of a kind. `how` is words separated by spaces.
pub fn uses(kind: Kind, how: &str) -> Value {
    json!({"kind": kind, "how": how.split(' ').collect::<Vec<_>>()})
}

/// A step of the puppet on one object, with more options in `rest`.
pub fn step(action: &str, kind: Kind, name: &str, mut rest: Value) -> Value {
    rest["do"] = action.into();
    rest["kind"] = json!(kind);
    rest["name"] = name.into();
    rest
}

/// The step that reads a ConfigMap.
pub fn get(name: &str) -> Value {
    step("get", CONFIG_MAP, name, json!({}))
}

/// The step that writes `value` to a ConfigMap.
pub fn put(action: &str, name: &str, value: &str) -> Value {
    step(action, CONFIG_MAP, name, json!({"body": data(value)}))
}

/// A step that goes on if it fails.
pub fn attempt(mut step: Value) -> Value {
    step["try"] = true.into();
    step
}

/// A step at which `Proxy::barrier` holds a reconcile.
pub fn barrier() -> Value {
    step("get", CONFIG_MAP, "barrier", json!({"live": true}))
}
