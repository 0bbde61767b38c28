//! Shares the host's guest memory between plugins and their units.

use std::collections::HashMap;

use crate::names::UnitId;

/// Memory that running reconciles have reserved, each at its plugin's limit.
#[derive(Debug)]
pub struct Budget {
    free: u64,
    held: HashMap<UnitId, u64>,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        Self { free: total, held: HashMap::new() }
    }

    /// Reserves `bytes` if the unit may have them now.
    ///
    /// Beyond one reconcile per unit, a plugin never grows past what it leaves free. So however many of its
    /// reconciles hang, there is room for other plugins and for its own other classes.
    pub fn take(&mut self, unit: &UnitId, bytes: u64) -> bool {
        let plugin_holds: u64 = self.held.iter().filter(|(id, _)| id.plugin == unit.plugin).map(|(_, held)| held).sum();
        let needed = if self.held.contains_key(unit) { plugin_holds + 2 * bytes } else { bytes };
        let admitted = needed <= self.free;
        if admitted {
            self.free -= bytes;
            *self.held.entry(unit.clone()).or_default() += bytes;
        }
        admitted
    }

    pub fn give_back(&mut self, unit: &UnitId, bytes: u64) {
        self.free += bytes;
        match self.held.get_mut(unit) {
            Some(held) if *held > bytes => *held -= bytes,
            _ => _ = self.held.remove(unit),
        }
    }
}
