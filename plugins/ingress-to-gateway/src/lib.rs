//! Keeps Ingresses working on any implementation of Gateway API.
//!
//! Per class, a singleton keeps the Gateways, and each Ingress keeps its own routes. A folder imports only those above it:
//!
//! | Folder | Job |
//! | --- | --- |
//! | `nginx` | What ingress-nginx would do with a host's Ingresses |
//! | `matching` | Path matches that make a Gateway choose as nginx does |
//! | `gateway` | The class's Gateways, and what they support |
//! | `publish` | One Ingress's routes, address and Events |

mod config;
mod gateway;
mod ingress;
mod kinds;
mod matching;
mod names;
mod nginx;
mod publish;
#[cfg(test)]
mod tests;

use oarlock_sdk::prelude::*;

use crate::config::Config;
use crate::ingress::Ingress;

/// The controller of Ingresses.
const ROUTES: &str = "routes";
/// The reason of an Event about a harmless difference from nginx.
const CHANGED: &str = "NotCarriedOver";

oarlock_sdk::export!(describe);

fn describe(config: Option<&Config>) -> Result<Module<Config>> {
    if let Some(config) = config {
        config.check().and_then(|()| nginx::restrictions::check_config_map(config)).map_err(Error::stalled)?;
    }
    let module = Module::new()
        .controller(Controller::new(ROUTES, publish::reconcile).per_class().with_status())
        .controller(
            Controller::singleton("gateways", gateway::listeners::reconcile).per_class().ignore_status_changes(),
        )
        .uses(Use::of::<Ingress>().index(ingress::HOST_INDEX).index(publish::ALIAS_INDEX))
        .uses(Use::kind(kinds::service()).read())
        .uses(Use::kind(kinds::secret()).read().metadata_only())
        .uses(Use::kind(kinds::gateway_class()).read())
        .uses(Use::kind(kinds::gateway()).children().index(gateway::LISTENER_INDEX))
        .uses(Use::kind(kinds::listener_set()).children().index(gateway::LISTENER_INDEX).optional())
        .uses(Use::kind(kinds::http_route()).children().index(publish::HOSTNAME_INDEX))
        .uses(Use::kind(kinds::grpc_route()).children().index(publish::HOSTNAME_INDEX).optional())
        .uses(Use::kind(kinds::tls_route()).children().optional())
        .uses(Use::kind(kinds::backend_tls_policy()).children().index(publish::TARGET_INDEX).optional())
        .uses(Use::kind(kinds::reference_grant()).children());
    let filters = config.iter().flat_map(|config| &config.stand_ins).filter_map(|stand_in| stand_in.filter.as_ref());
    Ok(filters.fold(module, |module, filter| module.uses(Use::kind(filter.kind()).read().metadata_only().optional())))
}
