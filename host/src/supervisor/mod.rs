//! Keeps the running units in step with the plugins that `source` finds, and reports each plugin's status.
//!
//! `plugin` is the task that loads one plugin's versions, and `bounds`, `fallback` and `rollout` are its parts.
//! `overview` lists all plugins for the admin port,
//! and `publisher` writes the status of Plugin resources.

mod bounds;
mod entry;
mod fallback;
mod namespaces;
mod overview;
mod plugin;
#[cfg(test)]
mod plugin_tests;
mod publisher;
mod rights;
mod rollout;
mod status;
mod units;
mod version;
mod webhooks;

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt as _;
use futures::stream::FuturesUnordered;
use oarlock_core::base::text::printable;
pub use overview::Overview;
pub use status::{Status, UnitStatus};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use crate::leader::Elections;
use crate::reconcile::Services;
use crate::source::{Found, Plugins, resources};

/// Like [`run`], for the cluster's Plugin resources, whose status it keeps.
pub async fn run_resources(
    services: Arc<Services>,
    elections: Arc<Elections>,
    overview: Arc<Overview>,
    shutdown: CancellationToken,
) {
    let start = async {
        // Users put modules in the host's namespace before any Lease needs it. A host without the right to create it
        // was installed with one.
        let (cluster, namespace) = (&services.cluster, &services.namespace);
        if cluster.lacks_namespace(namespace.as_str()).await {
            _ = cluster.create_namespace(namespace).await;
        }
        resources::follow(&services.caches, &services.tasks).await
    };
    let Some((plugins, _following)) = shutdown.run_until_cancelled(start).await else { return };
    let publish = shutdown.clone().run_until_cancelled_owned(publisher::run(
        services.clone(),
        elections.lease_view.clone(),
        overview.clone(),
    ));
    let _publishing = services.tasks.spawn("status", async { _ = publish.await });
    run(services, elections, plugins, overview, shutdown).await;
}

/// Runs until `shutdown`, and returns once every unit has stopped.
///
/// Each plugin has a task of its own, so none waits for another. The task ends when the plugin is removed and its
/// Leases are released; only then can a plugin of that name start again.
pub async fn run(
    services: Arc<Services>,
    elections: Arc<Elections>,
    mut source: watch::Receiver<Plugins>,
    overview: Arc<Overview>,
    shutdown: CancellationToken,
) {
    let mut wanted: HashMap<String, watch::Sender<Option<Found>>> = HashMap::new();
    let mut tasks = FuturesUnordered::new();
    loop {
        let plugins = source.borrow_and_update().clone();
        // Register all plugins before any starts, so that the first to load can't take a class that belongs to another.
        let names = || plugins.iter().filter(|(_, found)| found.has_manifest).filter_map(|(name, _)| name.parse().ok());
        names().for_each(|name| elections.lease_view.expect(&name));
        overview.webhooks.found_at_start(names());
        wanted.retain(|name, plugin| {
            let found = plugins.get(name).cloned();
            plugin.send_if_modified(|wanted| std::mem::replace(wanted, found.clone()) != found);
            !plugin.is_closed()
        });
        for (name, found) in plugins {
            wanted.entry(name).or_insert_with_key(|name| {
                let (sender, receiver) = watch::channel(Some(found));
                let work =
                    plugin::run(services.clone(), elections.clone(), overview.add(name), receiver, shutdown.clone());
                tasks.push(
                    services
                        .tasks
                        .spawn("plugin", work.instrument(tracing::error_span!("plugin", plugin = %printable(name)))),
                );
                sender
            });
        }
        overview.started();
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            Ok(()) = source.changed() => {}
            Some(_) = tasks.next(), if services.tasks.failed().is_none() => {}
        }
    }
    while tasks.next().await.is_some() {}
}
