//! What a dev host does for a module that has webhooks.

use anyhow::bail;
use oarlock_core::object::Id;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{Digest, Namespace, PluginName};
use oarlock_core::webhook::endpoint::SHARED_NAME;
use serde_json::Value;

use super::objects::CreatedObject;
use super::{DevHost, POLL};
use crate::cluster::Cluster;

/// A folder's change takes the host this many polls to notice, so an error before that is the last version's.
const POLLS_TO_NOTICE: u32 = 40;

impl DevHost {
    /// Waits until the API server calls this module's webhooks, so that no sample is stored without them.
    pub async fn until_registered(&mut self, plugin: &PluginName, digest: &Digest) -> anyhow::Result<()> {
        for polls in 0.. {
            self.host.check_running()?;
            let url = format!("http://{}/status", self.admin_address);
            let ask = move || {
                ureq::Agent::config_builder()
                    .proxy(None)
                    .build()
                    .new_agent()
                    .get(url)
                    .call()?
                    .body_mut()
                    .read_to_string()
            };
            let status: Value = serde_json::from_str(&tokio::task::spawn_blocking(ask).await??)?;
            let mut plugins = status["plugins"].as_array().into_iter().flatten();
            let own = plugins.find(|it| it["name"] == plugin.as_str()).unwrap_or(&Value::Null);
            if own["digest"] == digest.as_str() && own["webhooks"]["registered"] == true {
                break;
            }
            if let Some(problem) =
                own["error"].as_str().or(own["webhooks"]["problem"].as_str()).filter(|_| polls > POLLS_TO_NOTICE)
            {
                bail!("the samples are not applied: {problem}");
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

/// The Secret and the Lease that hosts with webhooks share, as far as they exist and the user may read them.
pub async fn shared_objects(cluster: &Cluster, namespace: &Namespace) -> Vec<CreatedObject> {
    let (id, mut found) = (Id::new(namespace.as_str(), SHARED_NAME), Vec::new());
    for resource in
        [Resource::regular("v1", "Secret", true), Resource::regular("coordination.k8s.io/v1", "Lease", true)]
    {
        let object = cluster.look_up(&resource, &id).await.ok().flatten();
        found.extend(object.map(|object| CreatedObject { resource, id: id.clone(), uid: object.uid.clone() }));
    }
    found
}
