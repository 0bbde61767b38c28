//! Chooses the primary among the servers that answer.

use std::cmp::Reverse;
use std::net::IpAddr;

use crate::server::Replication;

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub address: IpAddr,
    pub replication: Replication,
}

impl Member {
    pub fn follows(&self, other: &Self) -> bool {
        self.replication.primary == Some(other.address.to_string())
    }
}

/// None if no server can safely be the primary now. `recorded` is the primary so far, and `is_running` says that its pod
/// is still there.
pub fn elect<'a>(
    members: impl Iterator<Item = &'a Member> + Clone,
    recorded: Option<&str>,
    is_running: bool,
) -> Option<&'a Member> {
    let is_recorded = |member: &Member| Some(&*member.name) == recorded;
    let old = members.clone().find(|member| is_recorded(member));
    if old.is_some_and(|old| old.replication.primary.is_none()) {
        return old;
    }
    // A primary that only the controller can't reach still takes writes.
    if old.is_none() && is_running && members.clone().any(|member| member.replication.is_linked) {
        return None;
    }
    // Any other server may be empty, and its replicas would then drop their data too.
    let has_data = |member: &&Member| recorded.is_none() || is_recorded(member) || member.replication.was_linked;
    let rank = |member: &&'a Member| (member.replication.was_linked, member.replication.offset, Reverse(&member.name));
    members.filter(has_data).max_by_key(rank)
}
