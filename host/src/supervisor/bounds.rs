//! Holds the version that runs to what the newest manifest allows.

use std::sync::Arc;

use oarlock_core::plugin::access::Access;
use oarlock_core::rollout::{is_reconfigured, with_kept_rights};

use super::plugin::Plugin;
use super::version::Version;
use crate::loader;
use crate::source::{Found, Origin};

impl Plugin {
    /// Takes effect at once. With `is_replaced`, the running version keeps what the manifest has dropped for the sake of
    /// its successor.
    pub fn bound(&mut self, found: &Found, is_replaced: bool) {
        self.narrow_to(self.bounds(found, self.running.as_ref().filter(|_| is_replaced)));
    }

    /// What the manifest allows, and what `replaced` keeps beside that. None if the manifest can't be read.
    pub fn bounds(&self, found: &Found, replaced: Option<&Version>) -> Option<Access> {
        let spec = &found.bounds.as_ref()?.spec;
        let kept = replaced.map(|old| with_kept_rights(spec, &old.manifest.spec, &loader::needs(&old.units)));
        Some(Access::new(kept.as_ref().unwrap_or(spec), &self.services.namespace))
    }

    pub fn narrow_to(&mut self, bounds: Option<Access>) {
        if let Some((bounds, name)) = bounds.map(Arc::new).zip(self.entry.name.parse().ok()) {
            self.units.narrow_to(bounds.clone());
            self.entry.webhooks.narrow_to(&name, bounds);
        }
    }
}

/// Whether `new` has another module or config, and so is to be rolled out. If not, it narrows any grants on purpose.
pub fn replaces(new: &Version, running: &Version) -> bool {
    let spec = &new.manifest.spec;
    spec.rollout.is_enabled()
        && (new.module.digest != running.module.digest || is_reconfigured(spec, &running.manifest.spec))
}

/// Like [`replaces`], as far as that can be known before the module is loaded.
pub fn may_replace(found: &Found, running: &Version) -> bool {
    let Ok(spec) = found.manifest.as_ref().map(|manifest| &manifest.spec) else { return false };
    let has_other_module = match (&found.origin, &running.origin) {
        _ if let Some(pinned) = &spec.module.digest => *pinned != running.module.digest,
        (Origin::Resource { pin: Some(pin), .. }, _) => *pin != running.module.digest,
        (Origin::File { module: new, .. }, Origin::File { module: old, .. }) if new != old => true,
        _ => spec.module != running.manifest.spec.module,
    };
    spec.rollout.is_enabled() && (has_other_module || is_reconfigured(spec, &running.manifest.spec))
}
