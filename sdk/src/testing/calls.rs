//! A module's calls in the harness, checked by the host's own rules.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oarlock_core::call::{
    CallError, DeleteOptions, Deletion, GetOptions, ListOptions, NoOptions, Reason, Source, Target, WriteOptions,
    options,
};
use oarlock_core::descriptor::KindUse;
use oarlock_core::exchange::{self, Answer, Call, HttpError};
use oarlock_core::grants::Verb;
use oarlock_core::kind::{Kind, Resource};
use oarlock_core::names::Role;
use oarlock_core::object::{Id, Object};
use oarlock_core::payload::Blob;
use oarlock_core::pin::{Footing, Terms};
use oarlock_core::write::{Operation, Write, parse_body};
use serde_json::Value;

use super::imports::{from_sdk, text_headers};
use super::server::no_subresource;
use super::session::Session;
use crate::http::{Request, Response};

impl Session {
    pub fn answer(&mut self, call: Call) -> Result<Answer, CallError> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        match call {
            Call::Get { target, options: json } => return Ok(self.get(&target, &options(&json.0)?)?.into()),
            Call::List { kind, options: json } => return Ok(self.list(&kind, &options(&json.0)?)?.into()),
            Call::Write { how, target, body, options: json } => {
                return Ok(Some(self.write(how.operation(), &target, parse_body(&body.0)?, &options(&json.0)?)?).into());
            }
            Call::Delete { target, options: json } => {
                return self.delete(&target, &options(&json.0)?).map(Answer::Deleted);
            }
            Call::Http { method, url, headers, body } => {
                return Ok(self.http(&Request { method, url, headers: text_headers(headers), body: body.0 }));
            }
            Call::StashGet { key } => {
                let value = self.shared.borrow().stash.get(&key, now).map(|value| Blob(value.into()));
                return Ok(value.map_or(Answer::Nothing, Answer::Stashed));
            }
            Call::StashSet { key, value, lifetime_ms, .. } => {
                self.shared.borrow_mut().stash.set(&key, value.0, Duration::from_millis(lifetime_ms), now)?;
            }
            Call::StashDelete { key } => self.shared.borrow_mut().stash.delete(&key),
            Call::KeepChild { target, options: json } => {
                options::<NoOptions>(&json.0).and_then(|_| self.keep_child(&target))?;
            }
            Call::Log { message, .. } => self.run.logs.push(message),
            Call::Event { reason, note, regarding: None, .. } if self.primary().is_none() => {
                self.run.logs.push(format!("{reason}: {note}"));
            }
            Call::Event { warning, reason, note, .. } => self.run.events.push(super::event(warning, &reason, &note)),
        }
        Ok(Answer::Nothing)
    }

    fn http(&mut self, request: &Request) -> Answer {
        self.run.requests.push(format!("{} {}", request.method, request.url));
        let shared = &mut *self.shared.borrow_mut();
        if let Some(left) = shared.http_failures.checked_sub(1) {
            shared.http_failures = left;
            return Answer::NoResponse(HttpError::Failed("the test broke the connection".into()));
        }
        let Some(Response { status, headers, body }) = shared.http.as_mut().map(|answer| answer(request)) else {
            return Answer::NoResponse(HttpError::Denied(String::new()));
        };
        let headers = headers.into_iter().map(|(name, value)| (name, Blob(value.into()))).collect();
        Answer::Response(exchange::Response { status, headers, body: Blob(body) })
    }

    fn resource(&self, kind: &Kind) -> Resource {
        Resource {
            kind: kind.clone(),
            plural: kind.likely_plural(),
            namespaced: self.shared.borrow().server.is_namespaced(&kind.kind),
        }
    }

    fn subject(&self, target: &Target, verb: Verb, subresource: &str) -> Result<(KindUse, Id), CallError> {
        let usage = self.blueprint.declared(&target.kind, verb, subresource)?.clone();
        Ok((usage, target.id(&self.resource(&target.kind), &self.key, verb == Verb::Create && subresource.is_empty())?))
    }

    fn injected(&self, kind: &Kind, verb: Verb) -> Result<(), CallError> {
        let failures = &mut self.shared.borrow_mut().failures;
        let place = failures.iter().position(|(name, own, _)| *name == kind.kind && own == verb.as_str());
        place.map_or(Ok(()), |place| {
            Err(from_sdk(failures.remove(place).2).error(format!("the test made this {verb} of {kind} fail")))
        })
    }

    fn current(&self, kind: &Kind, id: &Id) -> Option<Arc<Object>> {
        self.shared.borrow().server.get(kind, id)
    }

    fn is_primary(&self, kind: &Kind, id: &Id) -> bool {
        self.duty.controller.is_for(kind) && *id == self.key
    }

    fn get(&mut self, target: &Target, options: &GetOptions) -> Result<Option<String>, CallError> {
        let (usage, id) = self.subject(target, Verb::Get, &options.subresource)?;
        self.injected(&target.kind, Verb::Get)?;
        if !["", "status"].contains(&options.subresource.as_str()) {
            return Err(no_subresource(&options.subresource));
        }
        let object = self.current(&target.kind, &id).filter(|object| usage.selector.matches(object));
        if !self.is_primary(&target.kind, &id) {
            self.seen.replace(&target.kind, &id, object.clone());
        }
        Ok(object.map(|object| text(&object, &usage, options.from, options.managed_fields)))
    }

    fn list(&mut self, kind: &Kind, options: &ListOptions) -> Result<Vec<String>, CallError> {
        let usage = self.blueprint.declared(kind, Verb::List, "")?;
        let filter = options.filter(usage, &self.resource(kind), &self.key)?;
        self.injected(kind, Verb::List)?;
        let mut objects = self.shared.borrow().server.list(kind);
        let taker = self.blueprint.taker(kind, options)?;
        objects
            .retain(|it| usage.selector.matches(it) && filter.matches(it) && taker.is_none_or(|duty| duty.takes(it)));
        for object in &objects {
            self.seen.add(kind, &object.id, Some(object.clone()));
        }
        Ok(objects.iter().map(|object| text(object, usage, options.from, options.managed_fields)).collect())
    }

    fn write(
        &mut self,
        operation: Operation,
        target: &Target,
        body: Value,
        options: &WriteOptions,
    ) -> Result<String, CallError> {
        let ((usage, mut id), kind) = (self.subject(target, operation.verb(), &options.subresource)?, &target.kind);
        let (operation, role) = options.resolve(operation, self.is_primary(kind, &id))?;
        if id.name.is_empty() {
            let prefix = body["metadata"]["generateName"]
                .as_str()
                .ok_or_else(|| Reason::Invalid.error("name or generateName is required"))?;
            id.name = self.shared.borrow().server.generated_name(prefix).into();
        }
        let manager = self.duty.marks.manager(role, options.manager.as_ref());
        let mut write = self.new_write(operation, kind, &id, &options.subresource, manager, body);
        let terms = Terms { unpinned: options.unpinned, ..write.normalize()? };
        write.check_owners(&self.seen)?;
        if role == Role::Child {
            self.keep_child(target)?;
            self.duty.make_child(self.primary().as_deref(), &usage, &mut write)?;
        }
        match (self.current(kind, &id), options.child) {
            _ if operation == Operation::Create => {}
            (current, _)
                if terms.footing(&self.seen.of(kind, &id), current.as_deref(), &usage.selector) != Footing::Firm =>
            {
                return Err(CallError::conflict(kind, &id));
            }
            (Some(current), Some(mode)) => {
                _ = self.duty.may_apply_child(self.primary().as_deref(), kind, &current, mode)?;
            }
            (Some(_), None) => {}
            (None, _) if write.may_create() && role != Role::Primary => {
                _ = self.blueprint.declared(kind, Verb::Create, "")?;
            }
            (None, _) => return Err(CallError::not_found(kind, &id)),
        }
        Ok(self.send(&write)?.json().to_owned())
    }

    fn delete(&mut self, target: &Target, options: &DeleteOptions) -> Result<Deletion, CallError> {
        let ((usage, id), kind) = (self.subject(target, Verb::Delete, "")?, &target.kind);
        match self.current(kind, &id) {
            None => Ok(Deletion::Gone),
            Some(current)
                if options.terms().footing(&self.seen.of(kind, &id), Some(&current), &usage.selector)
                    != Footing::Firm =>
            {
                Err(CallError::conflict(kind, &id))
            }
            Some(current) if current.terminating => Ok(Deletion::Terminating),
            Some(_) => self.send_delete(kind, &id),
        }
    }

    fn keep_child(&mut self, target: &Target) -> Result<(), CallError> {
        let (usage, id) = self.subject(target, Verb::Get, "")?;
        usage.check_children(self.phase)?;
        self.kept.insert((target.kind.unversioned(), id));
        Ok(())
    }

    pub fn new_write(
        &self,
        operation: Operation,
        kind: &Kind,
        id: &Id,
        subresource: &str,
        manager: String,
        body: Value,
    ) -> Write {
        Write {
            operation,
            resource: self.resource(kind),
            id: id.clone(),
            subresource: subresource.into(),
            manager,
            body,
        }
    }

    pub fn send(&mut self, write: &Write) -> Result<Arc<Object>, CallError> {
        let (kind, id) = (&write.resource.kind, &write.id);
        self.injected(kind, write.operation.verb())?;
        let stored = self.shared.borrow_mut().server.write(write)?;
        if stored.is_some() {
            self.run
                .writes
                .push(format!("{} {} {id} {}", write.operation.name(), kind.kind, write.subresource).trim_end().into());
        }
        let now = self.current(kind, id);
        self.seen.replace(kind, id, now.clone());
        stored.or(now).ok_or_else(|| CallError::not_found(kind, id))
    }

    pub fn send_delete(&mut self, kind: &Kind, id: &Id) -> Result<Deletion, CallError> {
        self.injected(kind, Verb::Delete)?;
        self.shared.borrow_mut().server.delete(kind, id);
        self.run.writes.push(format!("delete {} {id}", kind.kind));
        let now = self.current(kind, id);
        self.seen.replace(kind, id, now.clone());
        Ok(now.map_or(Deletion::Gone, |_| Deletion::Terminating))
    }
}

/// A read from the cache of a metadata-only kind gets no more than that.
fn text(object: &Object, usage: &KindUse, from: Source, managed_fields: bool) -> String {
    let metadata =
        (usage.metadata_only && from == Source::Cache).then(|| object.to_metadata(&usage.kind()).ok()).flatten();
    metadata.as_ref().unwrap_or(object).text(managed_fields)
}
