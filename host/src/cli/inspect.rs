//! `oarlock inspect`

use std::fmt::Write as _;
use std::path::PathBuf;

use oarlock_core::network::origin::Origin;
use oarlock_core::object::names::{DEFAULT_NAMESPACE, Namespace};
use oarlock_core::plugin::descriptor::{Controller, Descriptor, KindUse};
use oarlock_core::plugin::grants::rules_for;
use oarlock_core::plugin::webhook::{FailurePolicy, Webhook, WebhookGrant, WebhookType, regrant_webhooks};
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::storage::add_conversion;

use super::flags::webhook_url;
use crate::base::tasks::Tasks;
use crate::loader;
use crate::wasm::{Engine, EngineOptions};

/// Show what a module watches and asks for. Needs no cluster.
#[derive(clap::Args)]
pub struct Inspect {
    /// A .wasm module
    file: PathBuf,
    /// Print only the CRDs that it carries, as YAML for `kubectl apply -f -`
    #[arg(long)]
    crds: bool,
    /// The host's namespace, to whose Service the CRDs that the module converts are pointed
    #[arg(long, value_name = "NS", default_value = DEFAULT_NAMESPACE, requires = "crds")]
    namespace: Namespace,
    /// Point them at a host that runs with this --webhook-url instead
    #[arg(long, value_name = "URL", value_parser = webhook_url, requires = "crds", conflicts_with = "namespace")]
    webhook_url: Option<Origin>,
}

impl Inspect {
    pub async fn run(self) -> anyhow::Result<()> {
        let engine = Engine::new(EngineOptions::default(), &Tasks::default())?;
        let module = loader::open(&engine, &self.file, None).await?;
        let descriptor = loader::inspect(&engine, &module).await;
        let mut descriptor = descriptor.map_err(|problem| anyhow::anyhow!("{}: {problem}", self.file.display()))?;
        if self.crds {
            anyhow::ensure!(!descriptor.crds.is_empty(), "{} carries no CRDs", self.file.display());
            let endpoint = Endpoint::new(&self.namespace, self.webhook_url);
            descriptor.crds.iter_mut().for_each(|crd| add_conversion(crd, &descriptor.webhooks, &endpoint, None));
            return super::show_objects(&descriptor.crds);
        }
        super::show(&format!(
            "digest: {}\nworld:  oarlock:reconcile@{}\n{}",
            module.digest,
            module.world,
            explain(&descriptor)
        ));
        Ok(())
    }
}

fn explain(descriptor: &Descriptor) -> String {
    if let Some(why) = &descriptor.incomplete {
        super::note(&format!(
            "with no config, the module can't tell all: {}",
            oarlock_core::base::text::line(why, 2000)
        ));
    }
    let mut text = String::new();
    let mut section = |title: &str, lines: Vec<String>| {
        _ = writeln!(text, "\n{title}:{}", if lines.is_empty() { " none" } else { "" });
        for line in lines {
            _ = writeln!(text, "  {line}");
        }
    };
    section("controllers", descriptor.controllers.iter().map(controller).collect());
    if !descriptor.webhooks.is_empty() {
        section("intercepts", descriptor.webhooks.iter().map(|it| describe_webhook(it, None)).collect());
    }
    section("watches", descriptor.kinds.iter().filter(|usage| usage.is_watched()).map(watch).collect());
    if !descriptor.metrics.is_empty() {
        section("metrics", descriptor.metrics.iter().map(|metric| metric.name.clone()).collect());
    }
    if !descriptor.crds.is_empty() {
        section(
            "crds",
            descriptor
                .crds
                .iter()
                .map(|crd| crd["metadata"]["name"].as_str().unwrap_or_default().escape_debug().to_string())
                .collect(),
        );
    }
    section("grants", rules_for(descriptor.needs()).iter().map(|rule| format!("- {rule}")).collect());
    if !descriptor.webhooks.is_empty() {
        section(
            "webhooks",
            regrant_webhooks(&[], &descriptor.webhooks).iter().map(|grant| format!("- {grant}")).collect(),
        );
    }
    text
}

/// What a webhook sees, and what its failure does.
pub fn describe_webhook(webhook: &Webhook, grant: Option<&WebhookGrant>) -> String {
    let kind = webhook.kind();
    if webhook.r#type == WebhookType::Conversion {
        let versions: Vec<&str> =
            [webhook.version()].into_iter().chain(webhook.versions.iter().map(String::as_str)).collect();
        return format!("converts {} between {}", kind.unversioned(), versions.join(" and "));
    }
    let verb = if webhook.r#type == WebhookType::Mutating { "mutates" } else { "validates" };
    let operations: Vec<&str> = webhook.operations.iter().map(|operation| operation.verb()).collect();
    let failure =
        if webhook.failure_policy(grant) == FailurePolicy::Fail { "blocks the request" } else { "is ignored" };
    let notes = [
        (!webhook.subresource.is_empty()).then(|| format!("its {}", webhook.subresource)),
        Some(format!("on {}", operations.join(" and "))),
        (!webhook.selector.is_empty()).then(|| format!("matching {}", webhook.selector)),
    ];
    format!("{}; a failure {failure}", with_notes(format!("{verb} {kind}"), notes))
}

fn with_notes(head: String, notes: impl IntoIterator<Item = Option<String>>) -> String {
    [head].into_iter().chain(notes.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}

fn controller(controller: &Controller) -> String {
    let primary = controller.primary_kind().map_or("a singleton".into(), |kind| kind.to_string());
    let per_class = controller.per_class.as_ref().map(|rule| {
        let annotation = rule.annotation.as_ref().map(|name| format!("the annotation {}", name.escape_debug()));
        let field = rule.field.as_ref().map(|field| field.to_string().escape_debug().to_string());
        let places: Vec<String> = field.into_iter().chain(annotation).collect();
        if places.is_empty() { "per class".into() } else { format!("per class by {}", places.join(" or else ")) }
    });
    let notes = [
        per_class,
        (!controller.selector.is_empty()).then(|| format!("matching {}", controller.selector)),
        (!controller.annotated.is_empty())
            .then(|| format!("annotated with {}", controller.annotated.join(" or ").escape_debug())),
        controller.finalizer.then(|| "with a finalizer".into()),
        controller.ignore_status.then(|| "ignoring changes of status".into()),
    ];
    with_notes(format!("{}: {primary}", controller.name), notes)
}

fn watch(usage: &KindUse) -> String {
    let notes = [
        usage.children.then(|| "as children".into()),
        (!usage.selector.is_empty()).then(|| format!("matching {}", usage.selector)),
        usage.metadata_only.then(|| "metadata only".into()),
        usage.optional.then(|| "optional".into()),
    ];
    let indexes = usage.indexes.iter().map(|field| Some(format!("indexed by {}", field.to_string().escape_debug())));
    with_notes(usage.kind().to_string(), notes.into_iter().chain(indexes))
}
