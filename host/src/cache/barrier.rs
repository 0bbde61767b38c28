//! What a cache must hold before a new leader may read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::object::Version;
use serde::{Deserialize, Serialize};

use super::Watch;

/// Keeps a Lease small. A cache that is left out only takes longer to catch up.
const MAX_WATERMARKS: usize = 500;

/// A cache has passed it if it has all that was written before `since`, or has reached its watermark.
#[derive(Clone, Debug, Default)]
pub struct Barrier {
    pub since: Moment,
    pub watermarks: Watermarks,
}

/// How far the last leader's caches had come, by a hash of what each watches. Leases store this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermarks(BTreeMap<String, Version>);

impl Watermarks {
    pub fn of(watches: &[Arc<Watch>]) -> Self {
        let mut watermarks = BTreeMap::<String, Option<Version>>::new();
        // A watch of whole objects and one of their metadata get the same events, and so share an entry.
        for watch in watches {
            let own = watch.watermark();
            let entry = watermarks.entry(watch.key().into()).or_insert_with(|| own.clone());
            *entry = entry.take().zip(own).map(|(other, own)| other.max(own));
        }
        Self(watermarks.into_iter().filter_map(|(key, version)| Some((key, version?))).take(MAX_WATERMARKS).collect())
    }

    pub(super) fn get(&self, watch: &Watch) -> Option<&Version> {
        self.0.get(watch.key())
    }
}
