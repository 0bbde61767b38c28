//! Checks a module's calls against its declarations and grants. A call must get its [`Subject`] from these checks.

use std::sync::atomic::{AtomicBool, Ordering};

use super::ReadBackend;
use super::context::{Context, Subject};
use crate::call::Target;
use crate::object::error::{CallError, Reason};
use crate::plugin::access::Access;
use crate::plugin::descriptor::STREAMS;
use crate::plugin::grants::Verb;

/// Whether a newer manifest, whose version does not run yet, has refused or hidden something in this reconcile.
#[derive(Default)]
pub(super) struct Narrowing(AtomicBool);

impl Narrowing {
    pub fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn was_met(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Checks calls against what the module declared and the manifest grants.
pub(super) struct Authorizer<'a, B> {
    pub cx: &'a Context<B>,
    pub narrowing: &'a Narrowing,
}

impl<'a, B: ReadBackend> Authorizer<'a, B> {
    pub(super) fn may_delete(&self, subject: &Subject) -> bool {
        self.cx.granted(|access| access.allows(subject.usage.need(Verb::Delete, ""), &subject.id))
    }

    /// Like [`Context::granted`], for something that the module asked for.
    pub(super) fn granted_to_module(&self, allows: impl Fn(&Access) -> bool) -> bool {
        let is_granted = self.cx.granted(&allows);
        if !is_granted && allows(self.cx.backend.access()) {
            self.narrowing.note();
        }
        is_granted
    }

    /// The object that a module's call names, if the call is declared and granted.
    pub(super) fn subject(&self, target: &Target, verb: Verb, subresource: &str) -> Result<Subject<'a>, CallError> {
        let subject = self.stream(target, verb, subresource)?;
        if STREAMS.contains(&subresource) {
            return Err(Reason::Invalid.error(format!("pods/{subresource} is no object, and has a call of its own")));
        }
        Ok(subject)
    }

    /// Like [`Self::subject`], for a subresource that need not be an object.
    pub(super) fn stream(&self, target: &Target, verb: Verb, subresource: &str) -> Result<Subject<'a>, CallError> {
        let usage = self.cx.backend.unit_spec().declared(&target.kind, verb, subresource)?;
        let resource = self.cx.backend.resource(usage)?;
        let id = target.id(&resource, &self.cx.key.id, verb == Verb::Create && subresource.is_empty())?;
        let subject = Subject { usage, resource, id };
        self.permit(&subject, verb, subresource)?;
        Ok(subject)
    }

    pub(super) fn permit(&self, subject: &Subject, verb: Verb, subresource: &str) -> Result<(), CallError> {
        let (need, id) = (subject.usage.need(verb, subresource), &subject.id);
        if self.granted_to_module(|access| access.allows(need, id)) {
            Ok(())
        } else if self.cx.backend.access().lost().contains_key(&*id.namespace) {
            Err(Reason::Forbidden
                .error(format!("can't {need} {id}: its namespace is gone, or the host has no rights there")))
        } else if self.cx.backend.access().is_protected(need, id) {
            Err(Reason::Forbidden
                .error(format!("no plugin may {need} {id}: the host itself runs by objects of that kind and place")))
        } else {
            Err(Reason::Forbidden
                .error(format!("the manifest does not grant {need} on {id}; see spec.grants and spec.namespaces")))
        }
    }
}
