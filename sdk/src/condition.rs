//! Status conditions and `observedGeneration`.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::Result;

impl<C> Context<C> {
    /// The primary's `metadata.generation`, for a status's `observedGeneration`.
    pub fn generation(&self) -> Option<i64> {
        self.primary_value()["metadata"]["generation"].as_i64()
    }

    /// A condition for the primary's `status.conditions`, as `k8s-openapi`'s `Condition` or any type of that shape.
    ///
    /// It has the current `observedGeneration`, and keeps its `lastTransitionTime` while its status stays the same, so
    /// an unchanged condition costs no write. `status` is `true`, `false`, or `None` for Unknown.
    ///
    /// ```no_run
    /// # use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
    /// # use oarlock_sdk::prelude::*;
    /// # fn reconcile(cx: &Context) -> Result<Outcome> {
    /// let ready: Condition = cx.condition("Ready", true, "Published", "the ConfigMap is in place")?;
    /// cx.apply_status(&serde_json::json!({"conditions": [ready], "observedGeneration": cx.generation()}))?;
    /// # Ok(Outcome::Done) }
    /// ```
    pub fn condition<T: DeserializeOwned>(
        &self,
        name: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) -> Result<T> {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let primary = self.primary_value();
        let conditions = primary["status"]["conditions"].as_array().into_iter().flatten();
        let since = conditions
            .filter(|old| old["type"] == name && old["status"] == status)
            .find_map(|old| old["lastTransitionTime"].as_str());
        let mut condition = json!({
            "type": name, "status": status, "reason": reason, "message": message,
            "lastTransitionTime": since.map_or_else(|| humantime::format_rfc3339_seconds(crate::host::now()).to_string(), Into::into),
        });
        if let Some(generation) = primary["metadata"].get("generation") {
            condition["observedGeneration"] = generation.clone();
        }
        Ok(serde_json::from_value(condition)?)
    }

    fn primary_value(&self) -> Value {
        self.primary_json().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}
