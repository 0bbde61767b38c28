//! Shares a unit's workers between its controllers, so that a slow one starves no other.

use std::collections::BTreeMap;

use crate::Moment;
use crate::object::names::{ControllerName, Key};
use crate::schedule::queue::Queue;

#[derive(Clone, Copy, Debug)]
pub struct Workers {
    /// The most reconciles at once.
    pub limit: usize,
    pub controllers: usize,
}

#[derive(Debug, Default)]
struct Share {
    queue: Queue<Key>,
    running: usize,
    /// The value of `Queues::starts` when it last started a key.
    turn: u64,
}

/// A queue for each controller.
#[derive(Debug, Default)]
pub struct Queues {
    shares: BTreeMap<ControllerName, Share>,
    starts: u64,
    /// For the controllers that have a limit of their own.
    pub limits: BTreeMap<ControllerName, usize>,
}

impl Queues {
    pub fn of(&self, key: &Key) -> Option<&Queue<Key>> {
        self.shares.get(&key.controller).map(|share| &share.queue)
    }

    pub fn of_mut(&mut self, key: &Key) -> &mut Queue<Key> {
        &mut self.shares.entry(key.controller.clone()).or_default().queue
    }

    /// The controllers that may start a key, those with the fewest running first. One worker is kept free for each idle
    /// controller, but at most half of all workers.
    fn entitled(&self, workers: Workers) -> Vec<&ControllerName> {
        let running = self.shares.values().map(|share| share.running);
        let free = workers.limit.saturating_sub(running.clone().sum());
        let idle = workers.controllers.saturating_sub(running.filter(|count| *count > 0).count());
        let is_entitled = |share: &Share| free > if share.running == 0 { 0 } else { idle.min(workers.limit / 2) };
        let mut entitled: Vec<_> = self.shares.iter().filter(|(_, share)| is_entitled(share)).collect();
        entitled.retain(|(name, share)| self.limits.get(*name).is_none_or(|limit| share.running < *limit));
        entitled.sort_by_key(|(_, share)| (share.running, share.turn));
        entitled.into_iter().map(|(name, _)| name).collect()
    }

    pub fn start(&mut self, workers: Workers, now: Moment) -> Option<Key> {
        self.entitled(workers).into_iter().cloned().collect::<Vec<_>>().iter().find_map(|name| {
            let share = self.shares.get_mut(name)?;
            let key = share.queue.pop(now)?;
            self.starts += 1;
            (share.running, share.turn) = (share.running + 1, self.starts);
            Some(key)
        })
    }

    /// Call once for each key that was started.
    pub fn ended(&mut self, key: &Key) {
        if let Some(share) = self.shares.get_mut(&key.controller) {
            share.running = share.running.saturating_sub(1);
        }
    }

    pub fn running(&self, controller: &ControllerName) -> usize {
        self.shares.get(controller).map_or(0, |share| share.running)
    }

    /// When the next key comes due that could start.
    pub fn next_due(&self, workers: Workers) -> Option<Moment> {
        self.entitled(workers).into_iter().filter_map(|name| self.shares[name].queue.next_due()).min()
    }

    pub fn depth(&self) -> usize {
        self.shares.values().map(|share| share.queue.depth()).sum()
    }
}
