//! Waits for the end of a rollout, after which the old version's RBAC can go.

use std::time::Duration;

use oarlock_core::plugin::status::Status;
use serde::Deserialize as _;
use tokio::time::Instant;

use crate::cli::show;
use crate::cluster::Cluster;

/// How long a host may take to notice the new spec, and to give it all keys.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const MAX_WAIT: Duration = Duration::from_mins(2);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Whether the spec of the Plugin at `path` has got all keys. It does not wait out a pause or a rollback.
pub async fn wait(cluster: &Cluster, path: &str) -> bool {
    show("waiting for the rollout, to take away the rights that only the old version needs");
    let began = Instant::now();
    while let Ok(Some(plugin)) = cluster.find(path.into()).await {
        let status = Status::deserialize(&plugin["status"]).unwrap_or_default();
        let ready = status.ready().filter(|ready| plugin["metadata"]["generation"] == ready.observed_generation);
        let patience = match ready {
            Some(ready) if ready.status == "True" => return true,
            Some(ready) if ready.is_under_way() => MAX_WAIT,
            Some(ready) => {
                show(&format!("{}: {}", ready.reason, ready.message));
                return false;
            }
            None => MAX_SILENCE,
        };
        if began.elapsed() > patience {
            break;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    false
}
