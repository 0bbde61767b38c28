//! Deletes a child whose change the API server refuses, so that it can be made again.

use std::collections::BTreeSet;

use super::Backend;
use super::context::{Context, Subject};
use super::delete::Deleter;
use super::permit::Authorizer;
use super::report::Reporter;
use crate::lifecycle::child::Ownership;
use crate::object::Object;
use crate::object::error::{CallError, Reason};
use crate::plugin::grants::Verb;
use crate::write::deletion::{DeleteOptions, Deletion, Propagation};
use crate::write::{Operation, Write};

/// The fields whose values the server finds invalid. A policy that forbids a change has the same code, but names none.
pub(super) fn invalid_fields(refusal: &CallError) -> BTreeSet<String> {
    let causes = refusal.detail("causes");
    let causes = causes.as_array().into_iter().flatten().filter(|_| refusal.code == 422);
    causes.filter_map(|cause| cause["field"].as_str().map(Into::into)).collect()
}

pub(super) struct Remaker<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub deleter: Deleter<'a, B>,
}

impl<B: Backend> Remaker<'_, B> {
    /// Succeeds once `child` is gone. It is deleted only if the server would take `apply` as a new object, so a mistake
    /// in that loses nothing.
    pub async fn make_room(
        &self,
        subject: &Subject<'_>,
        apply: &Write,
        child: &Object,
        propagation: Propagation,
        refusal: CallError,
    ) -> Result<(), CallError> {
        let stays = |why: &str| CallError {
            message: format!("the child is not remade, because {why}. The change was refused: {refusal}"),
            ..refusal.clone()
        };
        if Ownership::of(self.cx.bound(), self.cx.primary().as_deref(), child) != Ownership::Own {
            return Err(stays("it is not this key's child yet"));
        }
        // A StatefulSet's data is in its claims, which go with it unless they are orphaned.
        if subject.kind().unversioned() == "StatefulSet.apps" {
            if propagation != Propagation::Orphan {
                return Err(stays("its claims could be deleted; remake a StatefulSet with the propagation Orphan"));
            }
        } else if subject.kind().holds_data()
            || subject.usage.holds_data
            || child.stamp.as_ref().is_some_and(|stamp| stamp.extras().holds_data)
        {
            return Err(stays("it holds data; delete it yourself if that may go"));
        }
        // A dry run does not show whether a cluster IP is free.
        let cluster_ip = apply.body["spec"]["clusterIP"].as_str().filter(|address| !["", "None"].contains(address));
        let is_new = |address: &str| child.value().is_none_or(|old| old["spec"]["clusterIP"] != address);
        if subject.kind().unversioned() == "Service" && cluster_ip.is_some_and(is_new) {
            return Err(stays("its new cluster IP may be taken; delete it yourself"));
        }
        self.auth.permit(subject, Verb::Create, "")?;
        self.auth.permit(subject, Verb::Delete, "")?;
        let create = Write { operation: Operation::Create, ..apply.clone() };
        match self.cx.backend.try_out(create.request(None, false)).await {
            Err(error) if error.reason != Reason::AlreadyExists => {
                return Err(stays(&format!("a new one would be refused too: {error}")));
            }
            _ => {}
        }
        let deleted =
            self.deleter.delete_object(subject, &DeleteOptions { propagation, ..DeleteOptions::default() }).await?;
        let name = format!("{} {}", subject.kind().kind, subject.id);
        if deleted.was_sent {
            // The server's own message quotes the values.
            let fields = Vec::from_iter(invalid_fields(&refusal)).join(", ");
            Reporter(self.cx).event_on_primary(
                false,
                "Remade",
                &format!("deleted {name} to make it again, since {fields} can't be changed"),
            );
        }
        if deleted.state == Deletion::Terminating {
            return Err(Reason::Conflict.error(format!("{name} is made again once it is gone")));
        }
        Ok(())
    }
}
