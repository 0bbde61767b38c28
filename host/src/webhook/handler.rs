//! Finds the version of a plugin that answers a review, and has it answer.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use oarlock_core::Moment;
use oarlock_core::base::text::line;
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::webhook::{Webhook, WebhookType, converted};
use oarlock_core::webhook::admission::{AdmissionReview, Verdict};
use oarlock_core::webhook::conversion::ConversionReview;
use oarlock_core::webhook::endpoint::Route;

use super::call::{CALL_TIMEOUT, Caller};
use super::plugins::{State, Webhooks};
use super::served::{LoadState, Served};
use crate::base::clock;
use crate::reconcile::Services;

/// The API server waits 30 s for a conversion.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_MESSAGE: usize = 1000;

/// A request that gets no review in reply. The API server then follows the failure policy.
pub struct Rejection(pub StatusCode, pub String);

pub struct Handler {
    pub services: Arc<Services>,
    pub webhooks: Arc<Webhooks>,
}

enum Choice {
    /// With the place of the webhook in its program.
    Call(Caller, usize),
    /// The version that runs has no objection, because it has no such webhook.
    Allow,
    /// A version that may answer is loading.
    Wait,
    Unavailable(String),
}

impl Handler {
    /// Whether the path is worth reading a body for.
    pub fn knows(&self, route: &Route) -> bool {
        let (Route::Admission(_, plugin), state) = (route, self.webhooks.state()) else { return true };
        !state.is_complete
            || state.plugins.contains_key(plugin)
            || state.ready_peers().any(|it| it.offer(plugin).is_some())
    }

    pub async fn review(&self, route: &Route, body: &[u8]) -> Result<String, Rejection> {
        let malformed = |problem: String| Rejection(StatusCode::BAD_REQUEST, line(&problem, MAX_MESSAGE));
        match route {
            Route::Admission(r#type, plugin) => {
                self.admit(*r#type, plugin, &AdmissionReview::parse(body).map_err(malformed)?).await
            }
            Route::Conversion => Ok(self.convert(ConversionReview::parse(body).map_err(malformed)?).await),
        }
    }

    async fn admit(
        &self,
        r#type: WebhookType,
        plugin: &PluginName,
        review: &AdmissionReview,
    ) -> Result<String, Rejection> {
        let began = clock::now();
        let choose = |state: &State| {
            // During a rolling update that removes the plugin, older replicas still keep it registered.
            let Some(served) = state.plugins.get(plugin) else {
                return if state.is_complete { Choice::Allow } else { Choice::Wait };
            };
            let is_granted =
                |webhook: &Webhook| served.newest.as_ref().is_none_or(|it| it.webhook_grant(webhook).is_some());
            match (self.choice(served, |webhook| review.is_for(r#type, webhook) && is_granted(webhook)), &served.state)
            {
                (_, LoadState::Removed) => Choice::Allow,
                (Some(Choice::Call(caller, _)), _)
                    if ![&caller.program.access, &caller.newest]
                        .iter()
                        .all(|it| it.intercepts_in(review.namespace())) =>
                {
                    Choice::Allow
                }
                (Some(call), _) => call,
                (None, _) if served.find(|it| review.is_for_any_version(r#type, it) && is_granted(it)).is_some() => {
                    Choice::Unavailable("on this replica, its webhook is for another version of the kind".into())
                }
                (None, _) if served.is_known() || !served.may_have_webhooks() => Choice::Allow,
                (None, LoadState::Refused(why)) => Choice::Unavailable(why.clone()),
                (None, _) => Choice::Wait,
            }
        };
        let why = match self.choose(choose, began + CALL_TIMEOUT / 2).await {
            Choice::Call(caller, place) => {
                return Ok(review.reply(&caller.admit(&caller.program.unit_spec.webhooks[place], review, began).await));
            }
            Choice::Allow => return Ok(review.reply(&Verdict::default())),
            Choice::Wait => "it is loading".into(),
            Choice::Unavailable(why) => why,
        };
        self.webhooks.unanswered.inc();
        // Of the server errors, this is the one whose body the API server passes on.
        Err(Rejection(
            StatusCode::INTERNAL_SERVER_ERROR,
            line(&format!("the plugin {plugin} does not run: {why}"), MAX_MESSAGE),
        ))
    }

    async fn convert(&self, mut review: ConversionReview) -> String {
        let began = clock::now();
        let choose = |state: &State| {
            let may_convert = |served: &Served| {
                let is_in_group =
                    |crd: &str| crd.split_once('.').is_some_and(|(_, group)| group == review.desired.group());
                served.newest.as_ref().is_none_or(|newest| converted(newest.webhook_grants()).any(is_in_group))
            };
            let mut plugins = state.plugins.values();
            let found = plugins.clone().find_map(|served| self.choice(served, |webhook| review.is_for(webhook)));
            let is_coming = !state.is_complete || plugins.any(|it| it.state == LoadState::Loading && may_convert(it));
            found.unwrap_or(if is_coming { Choice::Wait } else { Choice::Unavailable(String::new()) })
        };
        let deadline = began + CONVERSION_TIMEOUT;
        let Choice::Call(caller, place) = self.choose(choose, deadline.saturating_sub(CALL_TIMEOUT)).await else {
            self.webhooks.unanswered.inc();
            return review
                .reply(Some(&format!("no plugin that runs converts {}; see `oarlock status`", review.describe())));
        };
        let converted = caller.convert(&caller.program.unit_spec.webhooks[place], &mut review, deadline).await;
        review.reply(converted.err().as_deref())
    }

    fn choice(&self, served: &Served, is_wanted: impl Fn(&Webhook) -> bool) -> Option<Choice> {
        let (program, place) = served.find(is_wanted)?;
        let newest = served.newest.clone().unwrap_or_else(|| program.access.clone());
        let (services, context, read_bounds) =
            (self.services.clone(), served.context.clone()?, served.read_bounds.clone());
        Some(Choice::Call(Caller { services, context, program: program.clone(), newest, read_bounds }, place))
    }

    /// Holds a request while a version that may answer it is loading, at most until `deadline`.
    async fn choose(&self, choose: impl Fn(&State) -> Choice, deadline: Moment) -> Choice {
        let mut changes = self.webhooks.changes();
        loop {
            let choice = choose(&self.webhooks.state());
            let time_left = deadline.saturating_sub(clock::now());
            if !matches!(choice, Choice::Wait) || tokio::time::timeout(time_left, changes.changed()).await.is_err() {
                return choice;
            }
        }
    }
}
