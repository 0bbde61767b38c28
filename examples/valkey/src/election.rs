//! Chooses the primary, so that as few writes are lost as can be.

use std::cmp::Reverse;
use std::net::IpAddr;

use crate::api::Status;
use crate::server::Replication;

/// A replica that has had no link for longer, while its primary ran, lacks writes.
const MAX_SECONDS_CUT_OFF: u64 = 10;

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub address: IpAddr,
    pub replication: Replication,
    /// It is past `spec.replicas`, and stays only because it is the primary.
    pub is_leaving: bool,
}

impl Member {
    pub fn follows(&self, other: &Self) -> bool {
        self.replication.primary == Some(other.address.to_string())
    }
}

/// The pods that are meant to stay, and the primary.
#[derive(Default)]
pub struct Survey {
    pub members: Vec<Member>,
    /// The names of those that do not answer.
    pub silent: Vec<String>,
}

impl Survey {
    /// None if no server can safely be the primary now.
    pub fn elect(&self, status: &Status) -> Option<&Member> {
        let Some(recorded) = &status.primary else { return best(self.members.iter()) };
        let old = self.members.iter().find(|member| member.name == *recorded);
        let has_own_data = |old: &&Member| !old.replication.was_linked() && old.replication.has_keys;
        // One that has restarted with its data has all that its replicas have.
        if let Some(old) = old.filter(|old| old.replication.primary.is_none() || has_own_data(old)) {
            let successors =
                self.members.iter().filter(|it| old.is_leaving && it.follows(old) && it.replication.is_linked);
            return best(successors).or(Some(old));
        }
        // A primary that only the controller can't reach still takes writes.
        let is_alive = self.silent.contains(recorded) && self.members.iter().any(|it| it.replication.is_linked);
        let may_have_more = self.silent.iter().any(|name| name != recorded && !status.stale.contains(name));
        if is_alive || may_have_more {
            return None;
        }
        // Any other server may be empty or behind, and its replicas would then drop their data too.
        let current =
            || self.members.iter().filter(|it| it.replication.primary.is_some() && !status.stale.contains(&it.name));
        let restarted = || best(current().filter(|it| it.replication.has_keys));
        best(current().filter(|it| it.replication.was_linked())).or_else(restarted).or(old)
    }

    /// The replicas that must not take over. That can only be seen while the primary runs.
    pub fn stale(&self, status: &Status) -> Vec<String> {
        let is_primary = |it: &Member| Some(&it.name) == status.primary.as_ref() && it.replication.primary.is_none();
        if !self.members.iter().any(is_primary) {
            return status.stale.clone();
        }
        let is_cut_off = |Member { replication, .. }: &&Member| {
            replication.seconds_cut_off > Some(MAX_SECONDS_CUT_OFF)
                || (replication.primary.is_some() && replication.has_keys && !replication.was_linked())
        };
        let cut_off = self.members.iter().filter(is_cut_off);
        cut_off.map(|member| &member.name).chain(&self.silent).cloned().collect()
    }
}

fn best<'a>(members: impl Iterator<Item = &'a Member>) -> Option<&'a Member> {
    members.max_by_key(|it| (it.replication.offset, it.replication.has_keys, Reverse(&it.name)))
}
