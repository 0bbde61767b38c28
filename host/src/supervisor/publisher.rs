//! Writes the status of Plugin resources, and the Events that go with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::{Extent, Object};
use oarlock_core::plugin::status::{Condition, Readiness, Resolved, Status, StatusEvent, StatusLeader, StatusWriter};
use oarlock_core::reconcile::Event;
use oarlock_core::write::Request;
use serde_json::json;

use super::Overview;
use super::entry::Entry;
use crate::base::clock;
use crate::cluster::EventRequest;
use crate::leader::LeaseView;
use crate::reconcile::Services;
use crate::source::resources::{self, Stored};

/// No watch event signals that a Lease has expired, or that a failed write should be retried.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

const MAX_STATUS_LAG: Duration = Duration::from_secs(10);

/// Most rollouts are over by then, and each write would slow them down.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct PublishState {
    written_at: Option<Moment>,
    status_writer: StatusWriter,
    last_error: Option<String>,
    /// The leader that has not updated the status, and since when.
    lagging: Option<(String, Moment)>,
}

impl PublishState {
    /// Whether `leader` has left the status out of date for too long. A host that runs a folder can lead, but writes no
    /// status.
    fn is_not_writing(&mut self, leader: &str, is_up_to_date: bool) -> bool {
        let has_waited = |since: Moment| clock::now() > since + MAX_STATUS_LAG;
        self.lagging.take_if(|(own, since)| own != leader || (is_up_to_date && !has_waited(*since)));
        if !is_up_to_date {
            self.lagging.get_or_insert_with(|| (leader.into(), clock::now()));
        }
        self.lagging.as_ref().is_some_and(|(_, since)| has_waited(*since))
    }
}

pub async fn run(services: Arc<Services>, lease_view: Arc<LeaseView>, overview: Arc<Overview>) {
    let (mut plugins, mut entries) = (resources::subscribe(&services.caches), overview.changes.subscribe());
    let (mut leases, mut states) = (lease_view.changes(), HashMap::<Arc<str>, PublishState>::new());
    let mut webhooks = overview.webhooks.changes();
    loop {
        let mut earlier = std::mem::take(&mut states);
        for stored in resources::stored(&plugins) {
            let state = states
                .entry(stored.object.uid.clone())
                .or_insert_with_key(|uid| earlier.remove(uid).unwrap_or_default());
            let Some(entry) = overview.entry(&stored.object.id.name) else { continue };
            let failure = publish(&services, &lease_view, &stored, &entry, state).await.err();
            let last_error = failure
                .filter(|error| ![Reason::Conflict, Reason::NotFound].contains(&error.reason))
                .map(|error| error.message);
            if let Some(new) = last_error.as_ref().filter(|_| last_error != state.last_error) {
                tracing::warn!(plugin = %printable(&entry.name), "can't update the Plugin: {}", printable(new));
            }
            state.last_error = last_error;
        }
        tokio::select! {
            () = plugins.next() => {}
            () = leases.next() => {}
            Ok(()) = entries.changed() => {}
            Ok(()) = webhooks.changed() => {}
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
    }
}

async fn publish(
    services: &Services,
    lease_view: &LeaseView,
    stored: &Stored,
    entry: &Entry,
    state: &mut PublishState,
) -> Result<(), CallError> {
    let Stored { object, revision, status, .. } = stored;
    // Any replica may pin a reference, and none ever changes a pin.
    if let (None, Some(digest)) = (stored.pin(), entry.proposal(revision)) {
        let resolved = Some(Resolved { generation: revision.generation, reference: stored.reference().into(), digest });
        return write(services, object, &Status { resolved, ..status.clone() }).await;
    }
    let Some(leaders) = lease_view.leaders(&entry.name) else { return Ok(()) };
    let writer = match leaders.values().next() {
        Some(first) if *first == services.identity => StatusLeader::ThisReplica,
        Some(first) if !state.is_not_writing(first, status.observed_generation == revision.generation) => {
            StatusLeader::Another
        }
        _ => StatusLeader::Nobody,
    };
    let (local_status, now) =
        (entry.local_status(revision, &leaders, lease_view), format!("{:.0}", jiff::Timestamp::now()));
    let is_progress = matches!(&local_status.readiness, Readiness::RollingOut(progress) if !progress.is_paused);
    let is_shown = status.ready().is_some_and(Condition::is_under_way);
    if is_progress && is_shown && state.written_at.is_some_and(|at| clock::now() < at + MIN_PROGRESS_INTERVAL) {
        return Ok(());
    }
    let Some(next) = state.status_writer.next(status, &local_status, writer, &now) else { return Ok(()) };
    write(services, object, &next).await?;
    state.status_writer.wrote(local_status);
    state.written_at = Some(clock::now());
    // The write was conditional on the resourceVersion, so only one replica records these Events.
    for StatusEvent { is_warning, reason, note } in status.status_events(&next) {
        let event = Event { is_warning, reason, note: &note, kind: &resources::resource().kind, regarding: object };
        services.cluster.send(EventRequest(&event).request("host", "Load", &services.identity)).await?;
    }
    Ok(())
}

/// Replaces the status, unless the object has changed since it was read.
async fn write(services: &Services, object: &Object, status: &Status) -> Result<(), CallError> {
    let resource = resources::resource();
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": object.version.as_str()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let path = format!("{}?fieldManager=oarlock", resource.object_path(&object.id, "status"));
    let reply = services.cluster.send(Request::json_patch(path, &patch)).await?;
    let written = Object::parse(&reply, &resource.kind, Extent::Whole).map_err(|error| CallError::malformed(&error))?;
    services.caches.record(&resource, &Arc::new(written));
    Ok(())
}
