//! The three exports, in terms of an author's `describe` function.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::context::{Context, Outcome, Phase};
use crate::error::{Error, Result};
use crate::host::bindings::exports::oarlock::reconcile::controllers as exported;
use crate::host::{Logger, cluster};
use crate::kind::decode;
use crate::module::Module;
use crate::review::Request;

/// Makes this crate a module. Call it once, with a function that describes the module:
///
/// ```
/// # use oarlock_sdk::prelude::*;
/// #[derive(serde::Deserialize)]
/// #[serde(deny_unknown_fields)]
/// struct Config {
///     replicas: u32,
/// }
///
/// oarlock_sdk::export!(describe);
///
/// fn describe(config: Option<&Config>) -> Result<Module<Config>> {
///     if config.is_some_and(|config| config.replicas > 9) {
///         return Err(Error::stalled("replicas: at most 9"));
///     }
///     Ok(Module::new().controller(Controller::singleton("count", |_| Ok(Outcome::Done))))
/// }
/// ```
///
/// The config is `None` while the module is only being inspected. Config that does not decode, or for which the
/// function fails, is refused before anything runs. A function that never fails can return the `Module` itself.
#[macro_export]
macro_rules! export {
    ($describe:path) => {
        const _: () = {
            use ::std::option::Option;
            use ::std::string::String;
            use $crate::__private::bindings::exports::oarlock::reconcile::{controllers as exported, webhooks};

            struct Exports;

            impl exported::Guest for Exports {
                fn describe(request: String) -> ::std::result::Result<String, String> {
                    $crate::__private::describe($describe, &request)
                }

                fn reconcile(request: String, object: Option<String>) -> exported::Outcome {
                    $crate::__private::reconcile($describe, &request, object)
                }
            }

            impl webhooks::Guest for Exports {
                fn review(request: String, objects: String) -> ::std::result::Result<String, String> {
                    $crate::__private::review($describe, &request, &objects)
                }
            }

            #[cfg(target_arch = "wasm32")]
    $crate::__private::bindings::export_bindings!(Exports with_types_in $crate::__private::bindings);
            // A native build, as for `cargo test`, exports nothing, yet the module's code is not dead.
            #[cfg(not(target_arch = "wasm32"))]
            let _ = (Exports, <Exports as exported::Guest>::describe, <Exports as exported::Guest>::reconcile);
            #[cfg(not(target_arch = "wasm32"))]
            let _ = <Exports as webhooks::Guest>::review;
        };
    };
}

/// What a `describe` function may return.
pub trait Description<C> {
    fn into_module(self) -> Result<Module<C>>;
}

impl<C> Description<C> for Module<C> {
    fn into_module(self) -> Result<Module<C>> {
        Ok(self)
    }
}

impl<C> Description<C> for Result<Module<C>> {
    fn into_module(self) -> Self {
        self
    }
}

#[derive(Deserialize)]
struct DescribeRequest<'a> {
    #[serde(borrow)]
    config: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ReconcileRequest<C> {
    controller: String,
    namespace: String,
    name: String,
    uid: Option<String>,
    class: Option<String>,
    config: C,
    phase: Phase,
}

fn start_logging() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
}

pub fn describe<C: DeserializeOwned + 'static, D: Description<C>>(
    module: fn(Option<&C>) -> D,
    request: &str,
) -> Result<String, String> {
    start_logging();
    let request: DescribeRequest = serde_json::from_str(request).map_err(|error| error.to_string())?;
    let config: Option<C> = request.config.map(|config| decode(config.get())).transpose()?;
    let module = module(config.as_ref()).into_module().map_err(|error| error.to_string())?;
    module.controllers.iter().try_for_each(|controller| controller.check())?;
    Ok(module.descriptor(config.is_none()))
}

pub fn reconcile<C: DeserializeOwned, D: Description<C>>(
    module: fn(Option<&C>) -> D,
    request: &str,
    object: Option<String>,
) -> exported::Outcome {
    start_logging();
    let resync = |outcome| {
        if let Outcome::Resync(delay) = outcome {
            let options = format!(r#"{{"resyncAfterMs":{}}}"#, millis(delay));
            cluster::on_done(&options).map_err(Error::from_host)?;
        }
        Ok(outcome)
    };
    match run(module, request, object).and_then(resync) {
        Ok(Outcome::Done | Outcome::Resync(_)) => exported::Outcome::Done,
        Ok(Outcome::Again(delay)) => exported::Outcome::Again(millis(delay)),
        Err(error) if error.is_stalled() => exported::Outcome::Stalled(error.to_string()),
        Err(error) => exported::Outcome::Retry(error.to_string()),
    }
}

pub fn review<C: DeserializeOwned, D: Description<C>>(
    module: fn(Option<&C>) -> D,
    request: &str,
    objects: &str,
) -> Result<String, String> {
    start_logging();
    let run = || {
        let request: Request<C> = serde_json::from_str(request)?;
        let module = module(Some(&request.config)).into_module()?;
        let found = module.webhooks.iter().find(|webhook| webhook.declaration.is_for(&request));
        let found = found.ok_or_else(|| Error::stalled("describe no longer returns this webhook"))?;
        Ok::<_, Error>(serde_json::to_string(&(found.review)(request, objects)?)?)
    };
    run().map_err(|error| error.to_string())
}

fn millis(delay: Duration) -> u64 {
    delay.as_millis().try_into().unwrap_or(u64::MAX)
}

fn run<C: DeserializeOwned, D: Description<C>>(
    module: fn(Option<&C>) -> D,
    request: &str,
    primary: Option<String>,
) -> Result<Outcome> {
    let ReconcileRequest { controller, namespace, name, uid, class, config, phase } = serde_json::from_str(request)?;
    let module = module(Some(&config)).into_module()?;
    let found = module.controllers.iter().find(|candidate| candidate.declaration().name == controller);
    let found =
        found.ok_or_else(|| Error::stalled(format!("describe no longer returns the controller {controller}")))?;
    let primary_kind = found.declaration().primary.clone();
    found.run(phase, &Context { namespace, name, uid, class, config, primary_kind, primary })
}
