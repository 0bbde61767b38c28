//! One request's calls of a module: each in a fresh instance, with its reads, its log, its metrics and its recording.

use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::{line, printable};
use oarlock_core::call::Outcome;
use oarlock_core::call::exchange::{Answer, Call, Level};
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::error::CallError;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::{Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::plugin::webhook::{Webhook, WebhookType};
use oarlock_core::reconcile::{ReadBackend, ReadOnlyPass};
use oarlock_core::webhook::admission::{AdmissionReview, Verdict};
use oarlock_core::webhook::conversion::ConversionReview;
use oarlock_core::webhook::review::ReviewResponse;
use tracing::Instrument as _;

use super::stats::{RequestResult, WebhookStats};
use crate::base::clock;
use crate::cache::Condition;
use crate::reconcile::recorder::{Arguments, Recorder};
use crate::reconcile::reporter::{Reporter, at_level};
use crate::reconcile::{Program, Services};
use crate::wasm::{CpuShare, Imports};

/// One call ends before the API server gives up on an admission webhook, so that the user is told why.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_MESSAGE: usize = 4096;
const MAX_FRAME: usize = 200;

/// What a plugin's webhooks keep from one version to the next.
pub struct WebhookContext {
    pub stats: WebhookStats,
    reporter: Reporter,
    cpu_share: CpuShare,
}

impl WebhookContext {
    pub fn new(services: &Services) -> Arc<Self> {
        let cpu_share = services.engine.urgent_cpu_share();
        Arc::new(Self { stats: WebhookStats::default(), reporter: Reporter::default(), cpu_share })
    }
}

/// One version of a plugin's webhooks. A request keeps it to the end, even if another is swapped in meanwhile.
#[derive(Clone)]
pub struct Caller {
    pub services: Arc<Services>,
    pub context: Arc<WebhookContext>,
    pub program: Arc<Program>,
    /// What the plugin's newest manifest allows.
    pub newest: Arc<Access>,
    pub read_bounds: Option<Arc<Access>>,
}

type Pass = Arc<ReadOnlyPass<Caller>>;

impl Caller {
    pub async fn admit(&self, webhook: &Webhook, review: &AdmissionReview, began: Moment) -> Verdict {
        let (policy, id) = (webhook.failure_policy(self.newest.webhook_grant(webhook)), review.id());
        let key = format!("{} {} {} {id}", webhook.r#type, review.operation().verb(), webhook.resource());
        let pass = Arc::new(ReadOnlyPass::new(self.clone(), webhook.r#type, id));
        for secret in review.objects().filter(|_| webhook.kind().is_secret()) {
            pass.learn_secret(&serde_json::from_str(secret.get()).unwrap_or_default());
        }
        let work = async {
            let arguments = review.call(webhook, &self.program.unit_spec.config);
            let response = self.call(webhook, &pass, &key, arguments, began + CALL_TIMEOUT).await;
            let judge = |response| review.judge(webhook, policy, response, |text| pass.redact(text)).map_err(failure);
            let undecodable = response.as_ref().ok().and_then(|response| response.undecodable.clone());
            let (result, verdict) = match response.and_then(judge) {
                Ok(verdict) if verdict.skipped.is_some() => {
                    self.report(&pass, failure(undecodable.unwrap_or_default()));
                    (RequestResult::Failed, verdict)
                }
                Ok(verdict) if verdict.refusal.is_some() => (RequestResult::Refused, verdict),
                Ok(verdict) => (RequestResult::Allowed, verdict),
                Err(failure) => {
                    let reason = self.report(&pass, failure);
                    (RequestResult::Failed, Verdict::failed(policy, self.program.unit_spec.id.plugin.as_str(), &reason))
                }
            };
            let summary = if verdict.mutation.is_some() { "changed" } else { verdict.message().unwrap_or("allowed") };
            self.count(webhook, result, summary, began);
            verdict
        };
        work.instrument(self.span(&key)).await
    }

    /// The error is what the API server is told.
    pub async fn convert(
        &self,
        webhook: &Webhook,
        review: &mut ConversionReview,
        deadline: Moment,
    ) -> Result<(), String> {
        let (key, began) = (format!("conversion of {}", review.describe()), clock::now());
        let pass = Arc::new(ReadOnlyPass::new(self.clone(), webhook.r#type, Id::default()));
        let batches = async {
            for batch in review.batches() {
                let arguments = review.call(batch.clone(), webhook, &self.program.unit_spec.config);
                let response =
                    self.call(webhook, &pass, &key, arguments, deadline.min(clock::now() + CALL_TIMEOUT)).await?;
                review.accept(batch, &response).map_err(failure)?;
            }
            Ok(())
        };
        let work = async {
            let converted = batches.await.map_err(|failure| self.report(&pass, failure));
            let result = if converted.is_ok() { RequestResult::Allowed } else { RequestResult::Failed };
            self.count(webhook, result, "", began);
            converted.map_err(|reason| format!("the plugin {} failed: {reason}", self.program.unit_spec.id.plugin))
        };
        work.instrument(self.span(&key)).await
    }

    async fn call(
        &self,
        webhook: &Webhook,
        pass: &Pass,
        key: &str,
        (request, objects): (String, String),
        deadline: Moment,
    ) -> Result<ReviewResponse, Outcome> {
        let (Self { services, program, context, .. }, limits) = (self, self.program.unit_spec.limits);
        // An admission can wait for a cache that waits for a conversion, so conversions have a share of their own.
        let is_conversion = webhook.r#type == WebhookType::Conversion;
        let charged_to = if is_conversion { program.unit_spec.id.reserve() } else { program.unit_spec.id.clone() };
        let time_left = || deadline.saturating_sub(clock::now());
        let memory =
            tokio::time::timeout(time_left(), services.engine.reserve_for_webhook(&charged_to, limits.memory)).await;
        let memory =
            memory.map_err(|_| failure("its other calls have used up its share of --webhook-memory".into()))?;

        let is_secret = webhook.kind().is_secret();
        let arguments = Arguments { request: &request, object: Some(&objects), is_secret, is_webhook: true };
        let recorder = Recorder::start(services, program, &key, &arguments, pass.clone());
        let imports = recorder.clone().map_or(pass.clone() as Arc<dyn Imports>, |recorder| recorder);
        let (module, timeout) = (program.module.clone(), limits.timeout.min(time_left()));
        let run = async move { module.review(request, objects, imports, &memory, timeout).await };
        let returned = context.cpu_share.run(false, run.in_current_span()).await;
        let response = returned.map_err(Outcome::from).and_then(ReviewResponse::read);
        let has_failed = !response.as_ref().is_ok_and(|response| response.undecodable.is_none());
        if let Some(recorder) = recorder.filter(|_| has_failed && context.reporter.admit_failure()) {
            match recorder.finish(ReviewResponse::ending(&response), true, |text| pass.redact(text)).await {
                Ok(Some(path)) => tracing::info!("recorded in {}", printable(&path.to_string_lossy())),
                Ok(None) => {}
                Err(error) => tracing::warn!("can't save the recording: {error}"),
            }
        }
        response
    }

    /// Logs a failure, and returns its reason with no Secret's value in it.
    fn report(&self, pass: &Pass, mut failure: Outcome) -> String {
        let reason = line(&pass.redact(failure.message().map_or("", |message| message)), MAX_MESSAGE);
        if self.context.reporter.admit_failure() {
            let mut text = reason.clone();
            if let Outcome::Fault { backtrace, .. } = failure {
                for function in backtrace {
                    _ = write!(text, "\n    in {}", line(&function, MAX_FRAME));
                }
            }
            tracing::error!("the webhook failed: {text}");
        }
        reason
    }

    fn count(&self, webhook: &Webhook, result: RequestResult, summary: &str, began: Moment) {
        let took = clock::now().saturating_sub(began);
        self.context.stats.count(webhook, result, took);
        if !summary.is_empty() {
            tracing::debug!(target: "reconciled", result = summary, took = format!("{took:.1?}"), "reviewed");
        }
    }

    fn span(&self, key: &str) -> tracing::Span {
        tracing::error_span!("webhook", plugin = %self.program.unit_spec.id.plugin, key = %line(key, MAX_MESSAGE))
    }
}

fn failure(message: String) -> Outcome {
    Outcome::Retry { message }
}

#[async_trait::async_trait]
impl Imports for ReadOnlyPass<Caller> {
    /// Webhooks answer before the caches have filled, so a read waits for its own.
    async fn answer(&self, call: Call) -> Answer {
        let Caller { services, program, .. } = self.backend();
        let kind = match &call {
            Call::Get { target, .. } => program.kind(&target.kind),
            Call::List { kind, .. } => program.kind(kind),
            _ => None,
        };
        if let Some(declared) = kind {
            _ = services
                .caches
                .progress()
                .wait_for(|()| declared.view.condition() != Condition::Starting)
                .await
                .map(drop);
        }
        ReadOnlyPass::answer(self, call).await
    }
}

impl ReadBackend for Caller {
    fn unit_spec(&self) -> &UnitSpec {
        &self.program.unit_spec
    }

    fn access(&self) -> &Access {
        &self.program.access
    }

    fn newer_access(&self) -> Option<Arc<Access>> {
        self.read_bounds.clone()
    }

    fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        self.program.resource(usage)
    }

    fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        self.program.cached(usage, id)
    }

    fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.program.cached_list(usage, filter)
    }

    fn term_index(&self) -> Option<Arc<TermIndex>> {
        self.program.term_index()
    }

    fn admits_log(&self, level: Level) -> bool {
        at_level!(level, enabled) && self.context.reporter.logs.lock().admit(clock::now())
    }

    fn log(&self, level: Level, line: &str) {
        at_level!(level, event, "{line}");
    }
}
