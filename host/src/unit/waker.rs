//! Turns the caches' changes into queued keys.

use std::sync::{Arc, Weak};

use oarlock_core::lifecycle::child::parent_of;
use oarlock_core::object::Object;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::Key;
use oarlock_core::object::store::Change;
use oarlock_core::plugin::bound_controller::BoundController;

use crate::base::clock;
use crate::cache::Listener;
use crate::reconcile::Program;
use crate::reconcile::live::scheduler::SharedScheduler;

/// Subscribed to a program's caches for as long as it lives.
pub struct Waker {
    program: Arc<Program>,
    scheduler: Arc<SharedScheduler>,
}

impl Waker {
    pub fn subscribe(program: &Arc<Program>, scheduler: &Arc<SharedScheduler>) -> Arc<Self> {
        let waker = Arc::new(Self { program: program.clone(), scheduler: scheduler.clone() });
        program.kinds().for_each(|declared| declared.view.subscribe(Arc::downgrade(&waker) as Weak<dyn Listener>));
        waker
    }

    /// Anyone can write a stamp in their own namespace. So a stamp that names another namespace wakes its key only if
    /// the scheduler does not know the key. That reconcile handles the child without calling the module.
    fn parent_to_wake(&self, bound: &BoundController, child: &Object) -> Option<Key> {
        let key = bound.key(parent_of(bound, child)?);
        let is_local = child.stamp.as_ref().is_some_and(|stamp| stamp.is_local(child));
        (is_local || !self.scheduler.lock().knows(&key)).then_some(key)
    }

    fn wakes_as_primary(&self, bound: &BoundController, change: &Change) -> bool {
        if ignores(bound, change) {
            return false;
        }
        let is_known = self.scheduler.lock().knows(&bound.key(change.id.clone()));
        is_known || change.states().any(|object| bound.concerns(object))
    }
}

fn ignores(bound: &BoundController, change: &Change) -> bool {
    let states = change.old.as_ref().zip(change.new.as_ref());
    bound.controller.ignore_status && states.is_some_and(|(old, new)| old.differs_only_in_status(new))
}

impl Listener for Waker {
    fn changed(&self, kind: &Kind, change: &Change) {
        let is_child_kind = self.program.kind(kind).is_some_and(|declared| declared.usage.children);
        let (mut keys, mut ignoring) = (Vec::new(), Vec::new());
        for bound in self.program.unit_spec.controllers.iter().filter(|bound| !bound.controller.maps_events()) {
            if bound.controller.is_for(kind) && self.wakes_as_primary(bound, change) {
                let key = bound.key(change.id.clone());
                if let Some(primary) = change.states().find(|primary| primary.is_orphaning()) {
                    self.scheduler.lock().orphaning(&key, primary.uid.clone());
                }
                keys.push(key);
            }
            // A child can appear outside any read set: from a restore, a late write of the last leader, or a lost reply.
            let child = change.new.as_ref().filter(|_| is_child_kind);
            keys.extend(child.and_then(|child| self.parent_to_wake(bound, child)));
            if bound.controller.primary.is_none() {
                let parent = child.and_then(|child| parent_of(bound, child)).filter(|_| ignores(bound, change));
                ignoring.extend(parent.map(|parent| bound.key(parent)));
            }
        }
        if self.scheduler.lock().changed(kind, change, keys, &ignoring, clock::now()) {
            self.scheduler.key_ready.notify_one();
        }
    }
}
