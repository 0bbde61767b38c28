//! One Ingress's routes, address and Events.

mod address;
mod answer;
mod apply;
mod backend;
mod class;
mod grpc;
mod report;
mod rollout;
mod routes;
mod site;
mod status;

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_sdk::prelude::*;
use serde::de::IgnoredAny;
use serde_json::json;

pub use self::backend::TARGET_INDEX;
pub use self::class::ALIAS_INDEX;
use self::class::Class;
use self::report::Report;
pub use self::rollout::HOSTNAME_INDEX;
use self::rollout::Wait;
use self::site::Site;
use crate::config::Config;
use crate::gateway::features::Feature;
use crate::gateway::listeners::grant_spec;
use crate::ingress::Ingress;
use crate::nginx::certificates::ClientCheck;
use crate::{kinds, names};

const MAX_GRANTED: usize = 16;
/// A key's own writes do not run it again, so one whose hosts depend on each other comes back after this time.
const NEXT_STEP: Duration = Duration::from_millis(200);

pub fn reconcile(ingress: &Ingress, cx: &Context<Config>) -> Result<Outcome> {
    let (class, mut report) = (Class::new(ingress, cx)?, Report::default());
    let sites = site::all(&class, &mut report)?;
    // The Gateway follows spec.tls whatever becomes of the routes, so the grants must too.
    let granted = grant_secrets(&class);
    let mut gateways: BTreeSet<&str> = sites.iter().flat_map(Site::gateways).collect();
    let mut batch = apply::Batch::default();
    if !class.own.is_canary() {
        for site in &sites {
            check_paths(&class, site, &mut report);
            let routes = routes::of(site, &class, &mut report)?;
            batch.add(site, routes, &class, &mut report)?;
        }
    } else if !check_canary(&class, &sites, &mut report)? {
        gateways.clear();
    }
    let has_next_step = batch.has_next_step(&class);
    let published = batch.write(&class, &mut report);
    // An address goes even if a write has failed, but comes only after all have succeeded.
    let written = granted.and(published);
    if report.is_closed() || (written.is_ok() && batch.waits().is_empty()) {
        address::write(ingress, &gateways, &mut report, cx)?;
        report.send(cx);
    } else if batch.waits().contains(&Wait::Others) {
        cx.event(
            "Waiting",
            "its new paths for a wildcard or for no host would take other hosts' requests, until the Ingresses of \
             those hosts have updated their routes; if this lasts, mend the Ingress that fails",
        );
    }
    written?;
    if batch.is_holding() { cx.keep_all_children() } else { cx.want_no_children() }?;
    Ok(if has_next_step { Outcome::Resync(NEXT_STEP) } else { Outcome::Done })
}

fn grant_secrets(class: &Class) -> Result<()> {
    let (cx, own) = (class.cx, &class.own);
    let mut secrets: BTreeSet<&str> = own.ingress.spec.tls.iter().map(|tls| tls.secret_name.as_str()).collect();
    secrets.retain(|name| names::is_object(name) && !own.is_canary());
    if let Some(ClientCheck::Required(authority)) = &own.settings.host.client_check {
        secrets.extend(class.features.has(Feature::ClientCertificates)?.then_some(authority.name.as_str()));
    }
    let secrets: Vec<&str> = secrets.into_iter().filter(|_| cx.config().gateway.namespace != cx.namespace()).collect();
    for (number, some) in secrets.chunks(MAX_GRANTED).enumerate() {
        let spec = grant_spec(some, class.features.has(Feature::ListenerSet)?, cx.config());
        let grant = json!({"metadata": {"name": names::child(cx.name(), "", "tls", number)}, "spec": spec});
        cx.objects_of::<IgnoredAny>(kinds::reference_grant()).apply_child(&grant)?;
    }
    Ok(())
}

/// Names the paths of this Ingress that nginx leaves out.
fn check_paths(class: &Class, site: &Site, report: &mut Report) {
    for path in class.own.ingress.paths(&site.host) {
        let (host, text) = (&site.host, path.text());
        let kept =
            site.server.locations.iter().find(|location| location.path == text && location.path_type == path.path_type);
        match kept.filter(|location| !class.is_own(&location.owner)) {
            _ if path.backend.service.is_none() => report
                .change(format!("{host}{text:.200} is left out, as in nginx, because its backend is not a Service")),
            Some(older) if older.owner.is_outside() => report.close(format!(
                "the older Ingress {} has {host}{text:.200}, and is outside the plugin's namespaces",
                older.owner.ingress.id()
            )),
            Some(older) => report
                .change(format!("the older Ingress {} has {host}{text:.200}, and keeps it", older.owner.ingress.id())),
            None => {}
        }
    }
}

/// A canary has no routes: those of the Ingress that it shares a path with send it its part. Returns whether those
/// Ingresses have a Gateway's address, which the canary must not have before them.
fn check_canary(class: &Class, sites: &[Site], report: &mut Report) -> Result<bool> {
    let mut is_published = true;
    for site in sites {
        let mains = || {
            site.server.locations.iter().filter(|it| it.canary.as_ref().is_some_and(|(canary, _)| class.is_own(canary)))
        };
        for path in class.own.ingress.paths(&site.host).filter(|path| mains().all(|main| main.path != path.text())) {
            let place = format!("{}{:.200}", site.host, path.text());
            report.close(format!(
                "canary: no other Ingress of this class and namespace has {place}, or it has an older canary"
            ));
        }
        for main in mains() {
            if !address::is_published(&main.owner.ingress, site.gateways(), class.cx)? {
                is_published = false;
                report.remark(format!(
                    "as a canary, it is served and gets an address only when {} does",
                    main.owner.ingress.id()
                ));
            }
        }
    }
    Ok(is_published)
}
