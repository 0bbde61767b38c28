//! Values that outlive a reconcile.

use std::time::Duration;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::host::stash;

/// A small store in the host's memory, shared by the reconciles of one unit, for a login token or the like.
///
/// A value may be gone at any time, so always be able to make it again. The host keeps these values out of logs and
/// Events, as it does those of Secrets.
///
/// ```no_run
/// # use std::time::Duration;
/// # use oarlock_sdk::prelude::*;
/// # fn log_in() -> Result<String> { unreachable!() }
/// # fn reconcile(cx: &Context) -> Result<Outcome> {
/// let token = cx.stash().get_or_make("token", || Ok((log_in()?, Duration::from_secs(600))))?;
/// # Ok(Outcome::Done) }
/// ```
pub struct Stash(());

impl<C> Context<C> {
    pub fn stash(&self) -> Stash {
        Stash(())
    }
}

impl Stash {
    pub fn get(&self, key: &str) -> Option<String> {
        String::from_utf8(stash::get(key)?).ok()
    }

    /// Keeps a value for at most `lifetime`, and at most a day. Key and value may have 64 KiB.
    pub fn set(&self, key: &str, value: &str, lifetime: Duration) -> Result<()> {
        stash::set(key, value.as_bytes(), lifetime.as_millis().try_into().unwrap_or(u64::MAX), "{}")
            .map_err(Error::from_host)
    }

    pub fn delete(&self, key: &str) {
        stash::delete(key);
    }

    /// The stashed value, or else the one that `make` returns with its lifetime.
    pub fn get_or_make(&self, key: &str, make: impl FnOnce() -> Result<(String, Duration)>) -> Result<String> {
        self.get(key)
            .map_or_else(|| make().and_then(|(value, lifetime)| self.set(key, &value, lifetime).map(|()| value)), Ok)
    }
}
