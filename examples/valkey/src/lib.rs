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
use crate::election::{Member, Survey};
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
    if spec.paused {
        cx.keep_all_children()?;
        let ready: Value = cx.condition("Ready", None, "Paused", "spec.paused is set")?;
        cx.apply_status(&json!({"primary": status.primary, "stale": status.stale, "conditions": [ready]}))?;
        return Ok(Outcome::Done);
    }
    let password = children::password(cx)?;
    // A primary's pod is not scaled away before another has taken over.
    let replicas = spec.replicas.max(status.primary.as_deref().and_then(ordinal).map_or(0, |ordinal| ordinal + 1));
    // A mistake in the spec must not hold a failover up, nor slow the polling down.
    let refusal = children::apply_stateful_set(spec, replicas, cx).err();

    let (mut survey, mut servers, mut problem) = (Survey::default(), Vec::new(), "no pod has all the data".to_owned());
    for (name, address) in running_pods(cx)? {
        let is_leaving = ordinal(&name).is_none_or(|ordinal| ordinal >= spec.replicas);
        if is_leaving && status.primary.as_ref() != Some(&name) {
            continue;
        }
        match Server::connect(address, &password).and_then(|mut server| Ok((server.replication()?, server))) {
            Ok((replication, server)) => {
                survey.members.push(Member { name, address, replication, is_leaving });
                servers.push(server);
            }
            Err(error) => {
                problem = format!("{name} does not answer: {error}");
                survey.silent.push(name);
            }
        }
    }
    let elected = survey.elect(status);
    let is_linked = |member: &&Member| elected.is_some_and(|it| member.follows(it)) && member.replication.is_linked;
    let linked = survey.members.iter().filter(is_linked).count();
    LINKED.record([cx.namespace(), cx.name()], u32::try_from(linked)?.into())?;

    let ready: Value = match (elected, refusal) {
        (None, None) => cx.condition("Ready", false, "NoPrimary", &problem)?,
        (_, Some(refusal)) => cx.condition("Ready", false, "StatefulSetRefused", &refusal.to_string())?,
        _ if linked + 1 >= spec.replicas => cx.condition("Ready", true, "Replicating", "every replica is linked")?,
        _ => cx.condition("Ready", false, "Degraded", &format!("{linked} replicas are linked"))?,
    };
    // The status comes first. The write fails if this run is out of date, and a later run goes by what it says.
    let primary = elected.map(|member| &member.name).or(status.primary.as_ref());
    cx.apply_status(&json!({"primary": primary, "stale": survey.stale(status), "conditions": [ready]}))?;
    children::apply_service(primary.map(String::as_str), cx)?;

    if let Some(elected) = elected {
        if let Some(old) = status.primary.as_ref().filter(|old| **old != elected.name) {
            FAILOVERS.record([], 1.0)?;
            cx.warning("Failover", &format!("{} takes the place of {old}", elected.name));
        }
        assign_roles(elected, survey.members.iter().zip(servers).collect(), &password, cx);
    }
    Ok(Outcome::Resync(POLL))
}

/// A server that fails is tried again at the next poll.
fn assign_roles(elected: &Member, mut servers: Vec<(&Member, Server)>, password: &str, cx: &Context) {
    servers.sort_by_key(|(member, _)| member.name != elected.name);
    for (member, mut server) in servers {
        let assigned = match member.name == elected.name {
            true if member.replication.primary.is_some() => server.promote(),
            false if !member.follows(elected) => server.follow(elected.address, password),
            _ => Ok(()),
        };
        if let Err(error) = assigned {
            cx.warning("RoleRefused", &format!("{}: {error}", member.name));
        }
    }
}

fn ordinal(pod: &str) -> Option<usize> {
    pod.rsplit('-').next()?.parse().ok()
}

/// The names and addresses of the pods that are not being deleted.
fn running_pods(cx: &Context) -> Result<Vec<(String, std::net::IpAddr)>> {
    let pods = cx.objects::<Pod>().matching(&format!("{LABEL}={}", cx.name()));
    let pods = pods.fields(["metadata.deletionTimestamp", "status.podIP"]).list()?;
    let running = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    Ok(running.filter_map(|pod| Some((pod.metadata.name, pod.status.address?))).collect())
}
