//! Refuses a write that would use the host's rights to go beyond the plugin's own.

use super::Backend;
use super::context::{Context, Subject};
use super::permit::Authorizer;
use crate::base::text::shorten;
use crate::object::Object;
use crate::object::error::{CallError, Reason};
use crate::plugin::grants::{Rule, Verb};
use crate::write::Write;
use crate::write::escalation::{Estimate, blocked_owners, bound_role, changes_ownership, escalation, is_rbac};

/// Checks the writes that the API server would judge by the host's rights.
pub(super) struct Guard<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
}

impl<B: Backend> Guard<'_, B> {
    /// Call before a module's write is sent, or skipped.
    pub(super) async fn check(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        current: Option<&Object>,
    ) -> Result<(), CallError> {
        let (kind, id) = (&subject.kind().kind, &subject.id);
        let estimate = Estimate::new(write, current);
        if current.is_some() && !self.auth.may_delete(subject) && changes_ownership(&estimate) {
            let need = subject.usage.need(Verb::Delete, "");
            return Err(Reason::Forbidden.error(format!(
                "this would change the owners or the stamp of {kind} {id}, which can get it deleted, so it takes the \
                 grant to {need}"
            )));
        }
        let is_seen = |uid: &String| self.cx.observations().objects().any(|object| *object.uid == **uid);
        if !blocked_owners(&estimate)?.iter().all(is_seen) {
            return Err(Reason::Forbidden.error(format!(
                "{kind} {id} may have blockOwnerDeletion only for an owner that this reconcile has read"
            )));
        }
        if is_rbac(subject.kind()) { Box::pin(self.check_role(subject, &estimate)).await } else { Ok(()) }
    }

    /// As in Kubernetes, a plugin may not hand out a right that it does not have.
    async fn check_role(&self, subject: &Subject<'_>, estimate: &Estimate<'_>) -> Result<(), CallError> {
        let (kind, id) = (&subject.kind().kind, &subject.id);
        if self.cx.granted(|access| access.holds(&Rule::everything(), &id.namespace)) {
            return Ok(());
        }
        let (live, after) = estimate.before_and_after()?;
        // Labels decide which aggregated roles take a role's rules.
        let grants = |object: &serde_json::Value| {
            ["/rules", "/aggregationRule", "/subjects", "/roleRef", "/metadata/labels"]
                .map(|it| object.pointer(it).cloned())
        };
        if grants(after) == grants(live) {
            return Ok(());
        }
        let mut role = after.clone();
        if let Some((resource, role_id)) = bound_role(&role, &id.namespace).filter(|_| kind.ends_with("Binding")) {
            let unknown =
                |why: &str| Reason::Forbidden.error(format!("can't tell what {kind} {id} would grant: {why}"));
            let found = self.cx.backend.get(&resource, &role_id).await.map_err(|error| match error.reason {
                Reason::Forbidden => unknown("the host may not read its role; apply what `oarlock rbac` prints"),
                _ => error,
            })?;
            role = found.and_then(|it| it.value()).ok_or_else(|| unknown("its role does not exist yet"))?;
            // The cluster has already filled in the rules of an aggregated role, so those are checked.
            role["aggregationRule"].take();
        }
        let newer = self.cx.backend.newer_access();
        let mut accesses = [self.cx.backend.access()].into_iter().chain(newer.as_deref());
        accesses.find_map(|access| escalation(&role, &id.namespace, access)).map_or(Ok(()), |what| {
            let what = shorten(&what, 1000);
            let place = if id.namespace.is_empty() { "in every namespace, the host's included" } else { "there" };
            Err(Reason::Forbidden
                .error(format!("{kind} {id} would grant {what}, which the plugin itself may not do {place}")))
        })
    }
}
