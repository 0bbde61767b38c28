//! Waits until a test's hosts have seen every change and have nothing left to do.

use std::time::Instant;

use futures::future::join_all;
use oarlock::admin::activity::{Activity, CacheProgress};
use oarlock_core::object::Version;
use serde::Deserialize;

use super::{A_WHILE, Kind, Patience, World, ask, eventually, json, kind};

/// No plugin watches this kind.
const MARKER: Kind = kind("apps/v1", "ControllerRevision", "controllerrevisions");

#[derive(Deserialize)]
struct List {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Version,
}

impl World {
    /// Returns once every running host, leader or standby, has read its folder, has caches that match the API server,
    /// and has no key, request or Event under way. The audit log is then whole too, because the API server writes an
    /// entry before it ends the reply. Hosts that have been stopped, killed or frozen are left out, and so are caches
    /// whose events a proxy holds back.
    ///
    /// A key's timer or backoff that ends within [`A_WHILE`] of the first such moment is waited for as well.
    pub async fn idle(&self) {
        let (mut patience, mut timers_until) = (Patience::new(), None);
        loop {
            let obstacle = match self.check_idle().await {
                Ok(hosts) => {
                    let until = *timers_until.get_or_insert_with(|| Instant::now() + A_WHILE);
                    let left = until.saturating_duration_since(Instant::now()).as_millis();
                    if hosts.iter().filter_map(|host| host.next_timer_ms).all(|timer| u128::from(timer) >= left) {
                        return;
                    }
                    "a timer".to_owned()
                }
                Err(obstacle) => obstacle,
            };
            patience.wait("the hosts to be idle", &obstacle).await;
        }
    }

    /// The hosts must be idle before and after the server is asked, with the same caches. Then none wrote in between.
    async fn check_idle(&self) -> Result<Vec<Activity>, String> {
        let before = self.activities().await?;
        self.collect_garbage().await;
        let caches = || before.iter().flat_map(|host| host.caches.iter().chain(&host.leases));
        let lists = join_all(caches().map(|cache| self.cluster.get(cache.path.clone()))).await;
        let after = self.activities().await?;
        let mut lists = lists.into_iter();
        for (before, after) in before.iter().zip(&after) {
            // Leases are renewed all the time, so it is enough that the host has seen what was listed.
            if before.caches != after.caches || before.leases.is_some() != after.leases.is_some() {
                return Err(format!("{:?} became {:?}", before.caches, after.caches));
            }
            for (cache, list) in after.caches.iter().chain(&after.leases).zip(&mut lists) {
                let list = list.map_err(|error| format!("can't list {}: {}", cache.path, error.message))?;
                let is_paused = self.pauses.lock().iter().any(|pauses| pauses.include(&cache.path));
                if !is_paused && !has_seen(cache, &serde_json::from_str(&list).unwrap()) {
                    return Err(format!("{cache:?} is behind"));
                }
            }
        }
        Ok(after)
    }

    async fn activities(&self) -> Result<Vec<Activity>, String> {
        let addresses = self.running_hosts();
        assert!(!addresses.is_empty(), "no host of this world runs, so none can go idle");
        let mut all = Vec::new();
        for address in addresses {
            let host: Activity = serde_json::from_str(&ask(&address, "/activity").await.1).unwrap();
            if host.keys + host.work > 0 || host.folder_changed {
                return Err(format!("{host:?}"));
            }
            all.push(host);
        }
        Ok(all)
    }

    /// The collector reports nothing, but it takes objects in the order in which it hears of them. So this gives it one
    /// whose owner never existed, and waits until that has gone.
    pub async fn collect_garbage(&self) {
        if self.plane().programs.controller_manager.is_none() {
            return;
        }
        let name = format!("marker-{}", fastrand::u64(..));
        let owner = json!({"apiVersion": MARKER.api_version, "kind": MARKER.name, "name": "none", "uid": name});
        let api = self.within("default");
        api.create(MARKER, &name, json!({"metadata": {"ownerReferences": [owner]}, "data": {}})).await;
        eventually!(!api.has(MARKER, &name).await);
    }
}

/// The versions show that it has every object of the list, and the count that it has no other.
fn has_seen(cache: &CacheProgress, list: &List) -> bool {
    let position = Version::new(&cache.resource_version);
    cache.synced
        && cache.objects == list.items.len()
        && list.items.iter().all(|item| item.metadata.resource_version <= position)
}
