//! Runs Valkey with one primary, and promotes a replica when that is gone. It shows TCP to pods, a password that is made
//! once, a child that is remade, metrics, and a failure in the status.

mod api;
mod children;
mod election;
mod server;
#[cfg(test)]
mod tests;

use std::time::Duration;

use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::api::{Pod, Secret, Service, StatefulSet, Valkey};
use crate::children::LABEL;
use crate::election::{Member, elect};
use crate::server::Server;

const LINKED: Metric<2> =
    Metric::gauge("valkey_replicas_linked", "Replicas that have a link to their primary.", ["namespace", "name"]);
const FAILOVERS: Metric = Metric::counter("valkey_failovers_total", "Replicas that took a primary's place.", []);

/// A server can fail while nothing changes in the cluster.
const POLL: Duration = Duration::from_secs(3);

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    Module::new()
        .controller(Controller::new("valkey", reconcile).with_status().failure_condition("Ready"))
        .uses(Use::of::<StatefulSet>().children().selector(LABEL))
        .uses(Use::of::<Service>().children().selector(LABEL))
        .uses(Use::of::<Secret>().children().selector(LABEL))
        .uses(Use::of::<Pod>().read().selector(LABEL))
        .metric(&LINKED)
        .metric(&FAILOVERS)
        .crd(api::crd)
}

fn reconcile(Valkey { spec, status, .. }: &Valkey, cx: &Context) -> Result<Outcome> {
    let recorded = status.primary.as_deref();
    if spec.paused {
        cx.keep_all_children()?;
        let ready: Value = cx.condition("Ready", None, "Paused", "spec.paused is set")?;
        cx.apply_status(&json!({"primary": recorded, "conditions": [ready]}))?;
        return Ok(Outcome::Done);
    }
    let password = children::password(cx)?;
    children::apply_stateful_set(spec, cx)?;

    let (mut members, mut problem) = (Vec::new(), "no pod is running".to_owned());
    let mut is_primary_running = false;
    for (name, address) in running_pods(spec.replicas, cx)? {
        is_primary_running |= Some(&*name) == recorded;
        let survey = Server::connect(address, &password).and_then(|mut server| Ok((server.replication()?, server)));
        match survey {
            Ok((replication, server)) => members.push((Member { name, address, replication }, server)),
            Err(error) => problem = format!("{name}: {error}"),
        }
    }
    let elected = elect(members.iter().map(|(member, _)| member), recorded, is_primary_running).cloned();
    let is_linked =
        |member: &&Member| elected.as_ref().is_some_and(|it| member.follows(it)) && member.replication.is_linked;
    let linked = members.iter().map(|(member, _)| member).filter(is_linked).count();
    LINKED.record([cx.namespace(), cx.name()], u32::try_from(linked)?.into())?;

    let primary = elected.as_ref().map(|member| &*member.name).or(recorded);
    let ready: Value = match &elected {
        Some(_) if linked + 1 >= spec.replicas => {
            cx.condition("Ready", true, "Replicating", "every replica is linked")?
        }
        Some(_) => cx.condition("Ready", false, "Degraded", &format!("{linked} replicas are linked"))?,
        None => cx.condition("Ready", false, "NoPrimary", &problem)?,
    };
    // The status comes first. The write fails if this run is out of date, and a later run goes by what it says.
    cx.apply_status(&json!({"primary": primary, "conditions": [ready]}))?;
    children::apply_service(primary, cx)?;

    let Some(elected) = elected else { return Ok(Outcome::Resync(POLL)) };
    if let Some(old) = recorded.filter(|old| *old != elected.name) {
        FAILOVERS.record([], 1.0)?;
        cx.warning("Failover", &format!("{} takes the place of {old}", elected.name));
    }
    members.sort_by_key(|(member, _)| member.name != elected.name);
    for (member, server) in &mut members {
        if member.name == elected.name && member.replication.primary.is_some() {
            server.promote()?;
        } else if member.name != elected.name && !member.follows(&elected) {
            server.follow(elected.address, &password)?;
        }
    }
    Ok(Outcome::Resync(POLL))
}

/// The names and addresses of the pods that are meant to stay.
fn running_pods(replicas: usize, cx: &Context) -> Result<Vec<(String, std::net::IpAddr)>> {
    let pods = cx.objects::<Pod>().matching(&format!("{LABEL}={}", cx.name()));
    let pods = pods.fields(["metadata.deletionTimestamp", "status.podIP"]).list()?;
    let is_wanted = |pod: &Pod| {
        let ordinal = pod.metadata.name.rsplit('-').next().and_then(|it| it.parse::<usize>().ok());
        pod.metadata.deletion_timestamp.is_none() && ordinal.is_some_and(|ordinal| ordinal < replicas)
    };
    Ok(pods.into_iter().filter(is_wanted).filter_map(|pod| Some((pod.metadata.name, pod.status.address?))).collect())
}
