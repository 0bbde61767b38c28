//! Holds the version that runs to what the newest manifest allows.

use std::sync::Arc;

use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::rollout::{self, with_kept_rights};

use super::plugin::Plugin;
use super::version::Version;
use crate::loader::{self, Refusal};
use crate::source::{Found, Origin};
use crate::unit::Newest;

impl Plugin {
    /// Takes effect at once. With `is_replaced`, the running version keeps what the manifest has dropped for the sake of
    /// its successor.
    pub fn bound(&mut self, found: &Found, is_replaced: bool) {
        self.narrow_to(self.bounds(found, self.running.as_ref().filter(|_| is_replaced)));
    }

    /// What the manifest allows, and what `replaced` keeps beside that. None if the manifest can't be read.
    pub fn bounds(&self, found: &Found, replaced: Option<&Version>) -> Option<Access> {
        let spec = &found.bounds.as_ref()?.spec;
        let lease_view = &self.units.elections.lease_view;
        let is_revoked = |old: &&Version| {
            self.revoked == Some(old.rollout_id()) || lease_view.is_revoked(&old.unit_ids(), &old.rollout_id())
        };
        let kept = replaced
            .filter(|old| !is_revoked(old))
            .map(|old| with_kept_rights(spec, &old.manifest.spec, &loader::needs(&old.units)));
        Some(Access::new(kept.as_ref().unwrap_or(spec), &self.services.namespace))
    }

    /// Call when the manifest is refused, once the version that is to run instead does.
    pub fn bound_after(&mut self, found: &Found, refusal: &Refusal) {
        let is_replaced = self.running.as_ref().is_some_and(|running| may_replace(found, running));
        // The new module asks for what was taken away, so that was meant.
        if refusal.reason == NotReadyReason::NotGranted {
            self.bound(found, false);
        } else if is_replaced {
            self.bound(found, true);
        }
        let is_narrowed = |running: &&Version| {
            let own = Access::new(&running.manifest.spec, &self.services.namespace);
            let is_settled = !refusal.is_transient && found.manifest.is_ok();
            !is_replaced && is_settled && self.bounds(found, None).is_some_and(|bounds| !bounds.covers(&own))
        };
        let revoked = self.running.as_ref().filter(is_narrowed).map(Version::rollout_id);
        self.units.note_newest(if revoked.is_some() { Newest::Revoking } else { Newest::Refused });
        self.revoked = revoked.or(self.revoked.take());
    }

    pub fn narrow_to(&mut self, bounds: Option<Access>) {
        if let Some((bounds, name)) = bounds.map(Arc::new).zip(self.entry.name.parse().ok()) {
            self.units.narrow_to(bounds.clone());
            self.entry.webhooks.narrow_to(&name, bounds);
        }
    }
}

/// See [`rollout::replaces`].
pub fn replaces(new: &Version, running: &Version) -> bool {
    rollout::replaces(&new.manifest.spec, &running.manifest.spec, new.module.digest != running.module.digest)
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
    rollout::replaces(spec, &running.manifest.spec, has_other_module)
}
