//! The four children of a database, and where they live.

use oarlock_core::write::Request;

use crate::harness::*;

pub const CLAIM: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
/// On each child, the uid of the primary for which it was last applied.
pub const APPLIED_FOR: &str = "test.oarlock.dev/for";

pub struct Namespaces {
    /// That of the primaries.
    pub near: Api,
    pub far: Api,
}

/// Each has the name of its primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Child {
    NearClaim,
    FarClaim,
    NearConfig,
    FarConfig,
}

impl Child {
    pub const ALL: [Self; 4] = [Self::NearClaim, Self::FarClaim, Self::NearConfig, Self::FarConfig];

    pub fn holds_data(self) -> bool {
        matches!(self, Self::NearClaim | Self::FarClaim)
    }

    pub fn is_near(self) -> bool {
        matches!(self, Self::NearClaim | Self::NearConfig)
    }

    pub fn kind(self) -> Kind {
        if self.holds_data() { CLAIM } else { CONFIG_MAP }
    }

    pub fn api(self, namespaces: &Namespaces) -> &Api {
        if self.is_near() { &namespaces.near } else { &namespaces.far }
    }

    /// Edits a field that the plugin applies, if the child exists. A ConfigMap may be deleted instead.
    pub async fn vandalize(self, namespaces: &Namespaces, name: &str, may_delete: bool) {
        let api = self.api(namespaces);
        let path = api.path(self.kind(), name);
        let request = if may_delete && !self.holds_data() {
            Request::json("DELETE", path, &json!({}))
        } else {
            Request::merge_patch(path, &json!({"metadata": {"annotations": {APPLIED_FOR: "spoiled"}}}))
        };
        _ = api.send(request).await;
    }

    /// Removes the child if it exists. No controller here would take off a claim's finalizer.
    pub async fn force_away(self, namespaces: &Namespaces, name: &str) {
        let api = self.api(namespaces);
        let path = api.path(self.kind(), name);
        _ = api.send(Request::merge_patch(path.clone(), &json!({"metadata": {"finalizers": null}}))).await;
        _ = api.send(Request::json("DELETE", path, &json!({}))).await;
    }
}

pub fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}

/// An object that is being deleted is as good as lost.
pub fn is_alive(object: &Value) -> bool {
    !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
}
