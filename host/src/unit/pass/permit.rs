//! The checks between a module and the cluster. A call can only get a [`Subject`] through them.

use std::sync::Arc;

use oarlock_core::access::Access;
use oarlock_core::call::{CallError, Reason, Target};
use oarlock_core::grants::Verb;
use oarlock_core::kind::{Kind, Resource};

use super::{Pass, Subject};
use crate::cache::Condition;
use crate::unit::program::Declared;

impl Pass {
    /// Whether both the program's own manifest and the newest one say yes.
    pub(super) fn granted(&self, allows: impl Fn(&Access) -> bool) -> bool {
        let newest = self.job.core.newest.borrow().clone();
        allows(&self.job.program.access) && (Arc::ptr_eq(&newest, &self.job.program.access) || allows(&newest))
    }

    /// The kind, if the module declared this verb on it and the cluster serves it.
    pub(super) fn declared(
        &self,
        kind: &Kind,
        verb: Verb,
        subresource: &str,
    ) -> Result<(Declared<'_>, Arc<Resource>), CallError> {
        let declared = self.job.program.declared(kind, verb, subresource)?;
        Ok((declared, served(declared)?))
    }

    /// The object that a module's call names, if the call is declared and granted.
    pub(super) fn subject(&self, target: &Target, verb: Verb, subresource: &str) -> Result<Subject<'_>, CallError> {
        let (declared, resource) = self.declared(&target.kind, verb, subresource)?;
        let id = target.id(&resource, &self.job.key.id, verb == Verb::Create && subresource.is_empty())?;
        let subject = Subject { declared, resource, id };
        self.permit(&subject, verb, subresource)?;
        Ok(subject)
    }

    pub(super) fn permit(&self, subject: &Subject, verb: Verb, subresource: &str) -> Result<(), CallError> {
        let (need, id) = (subject.declared.usage.need(verb, subresource), &subject.id);
        if self.granted(|access| access.allows(need, id)) {
            Ok(())
        } else if self.job.program.access.is_protected(need, id) {
            Err(Reason::Forbidden
                .error(format!("no plugin may {need} {id}: the host itself runs by objects of that kind and place")))
        } else {
            Err(Reason::Forbidden
                .error(format!("the manifest does not grant {need} on {id}; see spec.grants and spec.namespaces")))
        }
    }
}

pub(super) fn served(declared: Declared) -> Result<Arc<Resource>, CallError> {
    declared.view.resource().map_err(|condition| match condition {
        Condition::Missing => Reason::NotServed.error(format!("the cluster does not serve {}", declared.usage.kind())),
        _ => Reason::Unavailable.error(format!("the cache of {} is not ready", declared.usage.kind())),
    })
}
