//! Timers for keys that the queue does not know yet.

use std::collections::{BTreeSet, HashMap};

use crate::Moment;
use crate::object::names::Key;

/// The keys that a module wants run later. Of two times for one key, the earlier counts.
#[derive(Default)]
pub struct Delayed {
    times: HashMap<Key, Moment>,
    order: BTreeSet<(Moment, Key)>,
}

impl Delayed {
    pub fn push(&mut self, key: Key, at: Moment) {
        let time = self.times.entry(key.clone()).or_insert(at);
        self.order.remove(&(*time, key.clone()));
        *time = at.min(*time);
        self.order.insert((*time, key));
    }

    pub fn retain(&mut self, keeps: impl Fn(&Key) -> bool) {
        self.times.retain(|key, _| keeps(key));
        self.order.retain(|(_, key)| keeps(key));
    }

    pub fn append(&mut self, other: Self) {
        for (at, key) in other.order {
            self.push(key, at);
        }
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.order.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Key> {
        self.next_due().filter(|at| *at <= now)?;
        self.order.pop_first().map(|(_, key)| key).inspect(|key| _ = self.times.remove(key))
    }
}
