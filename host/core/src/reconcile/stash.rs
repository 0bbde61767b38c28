//! The module's access to its unit's stash.

use std::time::Duration;

use super::Backend;
use super::context::Context;
use crate::object::error::CallError;

/// What is stashed is mostly credentials, so it is redacted like a Secret.
pub(super) fn stash_get<B: Backend>(cx: &Context<B>, key: &str) -> Option<Vec<u8>> {
    let value = cx.backend.with_stash(|stash| stash.get(key, cx.backend.now()).map(<[u8]>::to_vec))?;
    cx.secrets.learn_bytes(&value);
    Some(value)
}

pub(super) fn stash_set<B: Backend>(
    cx: &Context<B>,
    key: &str,
    value: &[u8],
    lifetime: Duration,
) -> Result<(), CallError> {
    // A reconcile from before the grants were narrowed must not refill the stash that this emptied.
    if cx.backend.newer_access().is_none_or(|newer| newer.covers(cx.backend.access())) {
        cx.backend.with_stash(|stash| stash.set(key, value.to_vec(), lifetime, cx.backend.now()))?;
    }
    cx.secrets.learn_bytes(value);
    Ok(())
}
