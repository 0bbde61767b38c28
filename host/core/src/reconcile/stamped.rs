//! Finds the objects whose stamps name a key.

use std::sync::Arc;

use super::Backend;
use super::context::Context;
use super::permit::Authorizer;
use crate::base::shared::shared;
use crate::lifecycle::child::{StampOwner, stamp_of};
use crate::lifecycle::hold::ChildId;
use crate::object::Object;
use crate::object::error::Reason;
use crate::object::filter::{Filter, Index};
use crate::object::stamp::{Link, Stamp};
use crate::plugin::descriptor::KindUse;
use crate::plugin::grants::Verb;

pub(super) struct Stamped<'a> {
    pub usage: &'a KindUse,
    pub child: Arc<Object>,
    pub owner: StampOwner,
    pub link: Link,
    /// The child is in the key's namespace. A stamp elsewhere may be forged, so it alone must not wake the key.
    pub is_local: bool,
}

impl<'a> Stamped<'a> {
    pub fn id(&self) -> ChildId {
        (shared(&self.usage.kind().unversioned()), self.child.id.clone())
    }

    /// The objects that are stamped for this key. Those outside its grants are left in place.
    pub fn all<B: Backend>(auth: &Authorizer<'a, B>) -> Vec<Self> {
        Self::matching(auth, |_, _| true)
    }

    /// Cheaper than filtering [`Self::all`], because only what matches is checked against the grants.
    pub fn matching<B: Backend>(auth: &Authorizer<'a, B>, matches: impl Fn(&Stamp, &Object) -> bool) -> Vec<Self> {
        let (filter, mut found) = (stamp_filter(auth.cx), Vec::new());
        for usage in child_kinds(auth.cx) {
            let children = auth.cx.backend.cached_list(usage, &filter).into_iter();
            for child in children.filter(|child| child.stamp.as_ref().is_some_and(|stamp| matches(stamp, child))) {
                let Some((stamp, owner)) = stamp_of(auth.cx.bound(), &child) else { continue };
                if auth.granted_to_module(|access| access.allows(usage.need(Verb::Delete, ""), &child.id)) {
                    let (link, is_local) = (stamp.link(&child), stamp.is_local(&child));
                    found.push(Self { usage, child, owner, link, is_local });
                }
            }
        }
        found
    }
}

/// The uid of the primary for which the key's children were made, from a stamp that can be trusted. A child that holds
/// data does not count: it stays after a let-go, so it does not show that one is still needed.
pub(super) fn stamped_uid<B: Backend>(auth: &Authorizer<B>) -> Option<Arc<str>> {
    let is_trace = |it: &Stamped| {
        it.is_local && it.owner == StampOwner::This && it.link == Link::Intact && !it.usage.protects(&it.child)
    };
    Stamped::all(auth).into_iter().find(is_trace).and_then(|it| Some(it.child.stamp.as_ref()?.uid.clone()))
}

pub(super) fn stamp_filter<B: Backend>(cx: &Context<B>) -> Filter {
    Filter { index: Some((Index::Stamp, cx.key.id.to_string())), ..Filter::default() }
}

pub(super) fn child_kinds<B: Backend>(cx: &Context<B>) -> impl Iterator<Item = &KindUse> {
    let is_served = |usage| cx.backend.resource(usage).err().is_none_or(|it| it.reason != Reason::NotServed);
    cx.backend.unit_spec().kinds.iter().filter(move |usage| usage.children && is_served(usage))
}
