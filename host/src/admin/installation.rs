//! Answers that cover all replicas: this one's, and what the others say when they are asked through their Leases.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::debug::explanation::Explanation;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::why::ObjectRef;
use crate::leader::Elections;
use crate::reconcile::Services;
use crate::supervisor::{Overview, Status};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Question {
    Status,
    Why(ObjectRef),
}

/// The body of `/status/all`.
#[derive(Serialize)]
pub struct AllStatus {
    #[serde(flatten)]
    own: Status,
    identity: String,
    /// By identity, without the units that only stand by there. Null for one that has not answered.
    replicas: BTreeMap<String, Value>,
}

#[derive(Clone)]
pub struct Installation {
    pub overview: Arc<Overview>,
    pub services: Arc<Services>,
    pub elections: Arc<Elections>,
}

impl Installation {
    pub(super) async fn status(&self, asks_others: bool) -> AllStatus {
        let replicas =
            if asks_others { self.elections.replicas.ask(json!(Question::Status)).await } else { BTreeMap::new() };
        AllStatus { own: self.overview.status(), identity: self.elections.identity.clone(), replicas }
    }

    /// Fails if no plugin on any replica uses the kind.
    pub(super) async fn explain(&self, object: ObjectRef) -> Result<Explanation, String> {
        let answers = self.elections.replicas.ask(json!(Question::Why(object.clone()))).await;
        let (mut all, mut silent) = (self.explain_here(&object).await, Vec::new());
        for (replica, answer) in answers {
            match (Result::<Explanation, String>::deserialize(answer), &mut all) {
                (Ok(Ok(theirs)), Ok(all)) => all.merge(theirs.seen_from_elsewhere(), &replica),
                (Ok(Ok(theirs)), Err(_)) => all = Ok(theirs.seen_from_elsewhere()),
                (Ok(Err(_)), _) => {}
                (Err(_), _) => silent.push(format!("{replica} has not answered, so what it has done is missing")),
            }
        }
        all.map(|all| Explanation { notes: [all.notes, silent].concat(), ..all })
    }

    async fn explain_here(&self, object: &ObjectRef) -> Result<Explanation, String> {
        object.explain(self.overview.status(), &self.services, &self.elections.lease_view).await
    }

    /// Answers the other replicas, for ever.
    pub async fn answer(self) {
        let host = &self;
        let answer = move |question| async move {
            match Question::deserialize(question) {
                Ok(Question::Status) => json!(host.overview.status().without_standbys()),
                Ok(Question::Why(object)) => json!(host.explain_here(&object).await),
                Err(_) => Value::Null,
            }
        };
        self.elections.replicas.answer(answer).await;
    }
}
