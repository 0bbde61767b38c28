//! `/activity`: what the host is doing, and how far its caches have got. It sends nothing to the API server.
//!
//! It names the namespaces and selectors that are watched, so only the host's own machine may ask.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::why::check_local;
use crate::base::{activity, clock};
use crate::cache::{Caches, Condition, Watch};
use crate::leader::LeaseView;
use crate::source::{self, Plugins};
use crate::supervisor::Overview;

const MAX_CACHES: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activity {
    /// Keys that are queued or running.
    pub keys: usize,
    /// Requests, Events, loads of modules, leaders that catch up, and tasks that are awake.
    pub work: usize,
    /// Whether the plugin folder has changed in a way that the host has not taken up.
    pub folder_changed: bool,
    /// How soon a key's timer or backoff ends.
    pub next_timer_ms: Option<u64>,
    /// At most 1,000, and none that can't be read at all.
    pub caches: Vec<CacheProgress>,
    pub leases: Option<CacheProgress>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheProgress {
    /// The list that it mirrors.
    pub path: String,
    pub synced: bool,
    /// Its watch has told it everything up to here.
    pub resource_version: String,
    pub objects: usize,
}

impl CacheProgress {
    fn of(watch: &Watch) -> Option<Self> {
        let synced = match watch.condition() {
            Condition::Synced => true,
            Condition::Starting | Condition::Lagging(_) => false,
            Condition::Failing(_) | Condition::Missing => return None,
        };
        let (version, objects) = watch.position();
        Some(Self { path: watch.query().path(""), synced, resource_version: version.as_str().into(), objects })
    }
}

pub fn router(
    overview: &Arc<Overview>,
    caches: &Arc<Caches>,
    lease_view: &Arc<LeaseView>,
    folder: Option<(PathBuf, watch::Receiver<Plugins>)>,
) -> Router {
    let (overview, caches, lease_view) = (overview.clone(), caches.clone(), lease_view.clone());
    // Causes are read before their effects, so that a change on its way from one to the other shows in either.
    let look = move || {
        let folder_changed = folder.as_ref().is_some_and(|(path, plugins)| source::has_changed(path, plugins));
        let caches = caches.watches().iter().filter_map(|watch| CacheProgress::of(watch)).take(MAX_CACHES).collect();
        let leases = CacheProgress::of(lease_view.watch());
        let units: Vec<_> = overview.status().plugins.into_iter().flat_map(|plugin| plugin.units).collect();
        let next_timer = units.iter().filter_map(|unit| unit.handle.next_timer()).min();
        Activity {
            keys: units.iter().map(|unit| unit.queued + unit.running).sum(),
            work: activity::under_way() + units.iter().filter(|unit| unit.is_catching_up()).count(),
            folder_changed,
            next_timer_ms: next_timer.and_then(|at| at.saturating_sub(clock::now()).as_millis().try_into().ok()),
            caches,
            leases,
        }
    };
    let answer = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>| {
        check_local(peer)?;
        let activity = tokio::task::spawn_blocking(look).await;
        activity.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    Router::new().route("/activity", get(answer))
}
