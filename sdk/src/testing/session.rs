//! One reconcile in the harness: the host's own part, around the call to the module.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use oarlock_core::blueprint::{Blueprint, Duty};
use oarlock_core::call::CallError;
use oarlock_core::child::Leftover;
use oarlock_core::exchange::Answer;
use oarlock_core::kind::Kind;
use oarlock_core::names::{Key, Role};
use oarlock_core::object::{Id, Object};
use oarlock_core::phase::{Phase, ReconcileRequest, Work};
use oarlock_core::pin::Sightings;
use oarlock_core::stash::Stash;
use oarlock_core::write::Operation;
use serde_json::{Value, json};

use super::imports::hosted;
use super::server::Server;
use super::{Failure, Run};
use crate::host::bindings::exports::oarlock::reconcile::controllers as exported;
use crate::http::{Request, Response};
use crate::{Outcome, Reason};

pub type Exports = Rc<dyn Fn(&str, Option<String>) -> exported::Outcome>;
type Service = Box<dyn FnMut(&Request) -> Response>;

/// What lasts from one reconcile to the next.
#[derive(Default)]
pub struct Shared {
    pub server: Server,
    /// The kind, the verb and the error.
    pub failures: Vec<(String, Value, Reason)>,
    pub http: Option<Service>,
    pub http_failures: u32,
    pub stash: Stash,
    held: HashMap<Key, Arc<str>>,
}

pub struct Session {
    pub shared: Rc<RefCell<Shared>>,
    pub blueprint: Blueprint,
    pub duty: Duty,
    pub key: Id,
    pub phase: Phase,
    pub seen: Sightings,
    /// The children to spare from pruning, by their kind at any version.
    pub kept: HashSet<(String, Id)>,
    pub run: Run,
}

impl Session {
    pub fn run(exports: &Exports, blueprint: &Blueprint, duty: &Duty, id: Id, shared: &Rc<RefCell<Shared>>) -> Run {
        let run = Run {
            phase: None,
            outcome: Ok(Outcome::Done),
            writes: vec![],
            events: vec![],
            logs: vec![],
            requests: vec![],
        };
        let (key, seen, kept) = (duty.key(id), Sightings::default(), HashSet::new());
        let (blueprint, duty) = (blueprint.clone(), duty.clone());
        let mut session =
            Self { shared: shared.clone(), blueprint, duty, key: key.id.clone(), phase: Phase::Apply, seen, kept, run };
        if let Some(kind) = session.duty.controller.primary_kind() {
            session.seen.replace(&kind, &key.id, shared.borrow().server.get(&kind, &key.id));
        }
        let stamped = session.leftovers().iter().find_map(|(_, child, _)| Some(child.stamp.as_ref()?.primary_uid()));
        let (held, primary) = (shared.borrow().held.get(&key).cloned().or(stamped), session.primary());
        let uid = primary.as_ref().map(|primary| primary.uid.clone());
        let work = session.duty.work(primary.as_deref(), held.as_deref());
        let (phase, given) = match work {
            Work::Wait | Work::Nothing => return session.run,
            Work::Run(phase) => (phase, uid.as_ref().or(held.as_ref())),
            Work::LetGoOfPredecessor => (Phase::LetGo, held.as_ref()),
        };
        (session.phase, session.run.phase) = (phase, Some(phase.name()));
        let mut session = session.call(exports, given.map(|uid| &**uid), work != Work::LetGoOfPredecessor);
        let is_done = session.run.outcome == Ok(Outcome::Done);
        if work == Work::Run(phase) && (is_done || (phase == Phase::Apply && session.run.outcome.is_ok())) {
            session.run.outcome =
                session.tidy().map_err(|error| Failure::Retry(error.message)).and(session.run.outcome.clone());
        }
        let mut shared = shared.borrow_mut();
        shared.held.remove(&key);
        shared.held.extend(work.held_after(is_done, uid, held).map(|uid| (key, uid)));
        session.run
    }

    pub fn primary(&self) -> Option<Arc<Object>> {
        self.seen.of(&self.duty.controller.primary_kind()?, &self.key).object()
    }

    fn call(mut self, exports: &Exports, uid: Option<&str>, with_primary: bool) -> Self {
        if self.phase == Phase::Apply
            && self.duty.controller.finalizer
            && let Err(error) = self.set_finalizer(true)
        {
            self.run.outcome = Err(Failure::Retry(error.message));
            return self;
        }
        let request = ReconcileRequest::text(&self.blueprint, &self.duty.key(self.key.clone()), uid, self.phase);
        let object = self.primary().filter(|_| with_primary).map(|primary| primary.json().to_owned());
        let session = Rc::new(RefCell::new(self));
        let host = session.clone();
        let answer = move |call| host.borrow_mut().answer(call).unwrap_or_else(Answer::Error);
        let outcome = hosted(Rc::new(answer), || exports(&request, object));
        let mut session = Rc::into_inner(session).expect("the reconcile has ended").into_inner();
        session.run.outcome = super::ending(outcome);
        session
    }

    fn leftovers(&self) -> Vec<(Kind, Arc<Object>, Leftover)> {
        let server = &self.shared.borrow().server;
        let kinds =
            self.blueprint.kinds.iter().filter(|usage| usage.children).map(oarlock_core::descriptor::KindUse::kind);
        let children = kinds.flat_map(|kind| server.list(&kind).into_iter().map(move |child| (kind.clone(), child)));
        let own = children.filter(|(_, child)| self.duty.parent_of(child).as_ref() == Some(&self.key));
        own.filter_map(|(kind, child)| Some((kind, child.clone(), self.duty.leftover(&child)?))).collect()
    }

    fn tidy(&mut self) -> Result<(), CallError> {
        for (kind, child, leftover) in self.leftovers() {
            match leftover {
                _ if self.kept.contains(&(kind.unversioned(), child.id.clone())) => {}
                Leftover::Delete => _ = self.send_delete(&kind, &child.id)?,
                Leftover::Withdraw => self.withdraw(&kind, &child, Role::Child)?,
            }
        }
        if let (Phase::LetGo, Some(kind), Some(primary)) =
            (self.phase, self.duty.controller.primary_kind(), self.primary())
        {
            self.withdraw(&kind, &primary, Role::Primary)?;
        }
        if self.phase == Phase::Apply { Ok(()) } else { self.set_finalizer(false) }
    }

    fn withdraw(&mut self, kind: &Kind, object: &Object, role: Role) -> Result<(), CallError> {
        for entry in self.duty.clone().applied(role, object) {
            let manager = entry.manager.to_string();
            self.send(&self.new_write(
                Operation::Apply { force: true },
                kind,
                &object.id,
                &entry.subresource,
                manager,
                json!({}),
            ))?;
        }
        Ok(())
    }

    fn set_finalizer(&mut self, wanted: bool) -> Result<(), CallError> {
        let patch = self.primary().and_then(|primary| self.duty.finalizer_patch(&primary, wanted));
        let Some((kind, patch)) = self.duty.controller.primary_kind().zip(patch) else { return Ok(()) };
        let manager = self.duty.marks.manager(Role::Finalizer, None);
        self.send(&self.new_write(Operation::MergePatch, &kind, &self.key, "", manager, patch)).map(drop)
    }
}
