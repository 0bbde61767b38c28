//! One reconcile that writes nothing, compiled natively: the example, the SDK, and the host's checks of its writes.
//!
//! It leaves out read sets, grants, pruning and metrics, which the host's own figure includes. Neither has the queue.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock::cluster::Query;
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::{WriteOptions, options};
use oarlock_core::lifecycle::child::add_stamp;
use oarlock_core::lifecycle::phase::{Phase, ReconcileRequest};
use oarlock_core::object::Object;
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::store::Store;
use oarlock_core::plugin::descriptor::{DescribeRequest, Descriptor};
use oarlock_core::plugin::unit_spec::{UnitSpec, unit_configs};
use oarlock_core::write::{Write, parse_body};
use oarlock_sdk::__private::bindings::exports::oarlock::reconcile::controllers::Outcome;
use oarlock_sdk::__private::{describe, hosted, reconcile};
use oarlock_sdk::log;

use super::stage::Stage;
use crate::harness::json;

#[allow(unexpected_cfgs)]
#[path = "../../../../examples/ingress-routes/src/lib.rs"]
mod example;

struct Silence;

impl log::Log for Silence {
    fn enabled(&self, _: &log::Metadata) -> bool {
        false
    }

    fn log(&self, _: &log::Record) {}

    fn flush(&self) {}
}

struct Native {
    unit: UnitSpec,
    caches: Vec<(Arc<Resource>, Store)>,
}

/// The mean over all of a converged stage's Ingresses.
pub async fn time_reconcile(stage: &Stage) -> Duration {
    // Otherwise the SDK would install a logger that prints all that this process traces.
    _ = log::set_logger(&Silence);
    let manifest = serde_json::from_slice(&std::fs::read(stage.world.plugins().join("routes0.yaml")).unwrap()).unwrap();
    let ask = |request: DescribeRequest| {
        Descriptor::parse(&describe(example::describe, &json!(request).to_string()).unwrap()).unwrap()
    };
    let unit = unit_configs(&manifest, &ask(DescribeRequest::new(None, None))).unwrap().remove(0);
    let descriptor = ask(DescribeRequest::new(Some(&unit.config), unit.id.class.as_ref()));
    let (mut native, mut ingresses) =
        (Native { unit: unit.complete(descriptor).unwrap(), caches: Vec::new() }, Vec::new());
    for usage in &native.unit.kinds {
        let resource = Arc::new(Resource { kind: usage.kind(), plural: usage.plural.clone(), namespaced: true });
        let mut store = Store::default();
        let query = Query::all(&resource, &stage.world.namespace);
        let (version, objects) = stage.world.cluster.list(&query, |object| Ok(Some(object))).await.unwrap();
        store.finish_list(version, objects);
        if usage.plural == "ingresses" {
            ingresses = store.list(&Filter::default());
        }
        native.caches.push((resource, store));
    }
    let (native, began) = (Rc::new(native), Instant::now());
    for ingress in &ingresses {
        let key = native.unit.controllers[0].key(ingress.id.clone());
        let request = ReconcileRequest::text(&native.unit, &key, Some(&ingress.uid), Phase::Apply);
        let (host, primary) = (native.clone(), ingress.clone());
        let run = || reconcile(example::describe, &request, Some(ingress.json().to_owned()));
        let outcome = hosted(Rc::new(move |call| host.answer(&primary, call).unwrap()), run);
        assert!(matches!(outcome, Outcome::Done));
    }
    began.elapsed() / u32::try_from(ingresses.len()).unwrap()
}

impl Native {
    fn answer(&self, primary: &Arc<Object>, call: Call) -> Result<Answer, CallError> {
        let (Call::Get { target, .. } | Call::Write { target, .. }) = &call else { panic!("{call:?} is unexpected") };
        let (resource, store) = self.caches.iter().find(|(resource, _)| resource.kind == target.kind).unwrap();
        let (id, bound) = (target.id(resource, &primary.id, false)?, &self.unit.controllers[0]);
        let current = store.get(&id).unwrap();
        if let Call::Write { how, body, options: json, .. } = call {
            let options: WriteOptions = options(&json.0)?;
            let (operation, role) = options.resolve(how.operation(), options.child.is_none())?;
            let (manager, body) = (bound.names.manager(role, None), parse_body(&body.0)?);
            let mut write = Write {
                operation,
                resource: resource.clone(),
                id,
                subresource: options.subresource,
                manager,
                validation: None,
                body,
            };
            write.normalize()?;
            if options.child.is_some() {
                let extras = current.stamp.as_ref().unwrap().extras();
                add_stamp(bound, Some(primary), &resource.kind, &write.id, extras, &mut write.body)?;
            }
            assert!(write.changes_nothing(&current));
        }
        Ok(Some(current.json().to_owned()).into())
    }
}
