//! Waits for keys of other shards, whose queues this one can't see.

use std::collections::HashMap;
use std::time::Duration;

use crate::Moment;
use crate::object::names::Key;

/// How long another shard's leader is given to run a key.
const PATIENCE: Duration = Duration::from_mins(1);

/// For each key, when it was first and last asked about.
#[derive(Debug, Default)]
pub struct ForeignKeys(HashMap<Key, (Moment, Moment)>);

impl ForeignKeys {
    /// Whether the key may still be waiting to run. Its time counts only while its shard `is_led`.
    pub fn may_be_due(&mut self, key: &Key, is_led: bool, now: Moment) -> bool {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, (_, last)| now < *last + PATIENCE);
        }
        let (first, last) = self.0.entry(key.clone()).or_insert((now, now));
        if !is_led || now >= *last + PATIENCE {
            *first = now;
        }
        *last = now;
        now < *first + PATIENCE || self.0.remove(key).is_none()
    }
}
