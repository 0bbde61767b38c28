//! Lets a replica ask the others something, through their Leases. So replicas need no connection to each other.
//!
//! The question stands on the asker's Lease, and each answer on that of its replica, until the question is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::Replicas;
use super::replica_lease::Question;

const PATIENCE: Duration = Duration::from_secs(3);
/// A question costs each replica two writes, so they come no faster than this.
const PAUSE: Duration = Duration::from_millis(100);
/// An object's annotations may have 256 KiB in all, and JSON inside JSON takes more than it does alone.
const MAX_ANSWERS: usize = 150 << 10;

/// Takes the question back, also if nobody waits for the answers any more.
struct Asked<'a>(&'a Replicas);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.edit(|state| state.own.question.take().is_some());
    }
}

impl Replicas {
    /// The answer of each other replica, by its identity. It is null if there was none in time, or it was too large.
    pub async fn ask(&self, body: Value) -> BTreeMap<String, Value> {
        if self.others().is_empty() {
            return BTreeMap::new();
        }
        let _turn = self.asking.lock().await;
        let (id, mut changes, _asked) = (format!("{:016x}", fastrand::u64(..)), self.changes(), Asked(self));
        self.edit(|state| state.own.question.replace(Question { id: id.clone(), body }).is_none());
        let all_answered = async {
            while self.others().values().any(|seen| !seen.lease.announcement.answers.contains_key(&id)) {
                changes.next().await;
            }
        };
        _ = tokio::join!(tokio::time::timeout(PATIENCE, all_answered), tokio::time::sleep(PAUSE));
        let others = self.others().into_iter();
        others.map(|(who, seen)| (who, seen.lease.announcement.answers.get(&id).cloned().unwrap_or_default())).collect()
    }

    /// Answers the other replicas' questions, for ever.
    pub async fn answer<F: Future<Output = Value>>(&self, answer: impl Fn(Value) -> F) {
        let mut changes = self.changes();
        loop {
            let (mut known, mut answers, mut size) = (self.state().own.answers.clone(), BTreeMap::new(), 0);
            for seen in self.others().into_values() {
                let Some(Question { id, body }) = seen.lease.announcement.question.clone() else { continue };
                let answer = if let Some(known) = known.remove(&id) { known } else { answer(body).await };
                size += answer.to_string().len();
                answers.insert(id, if size <= MAX_ANSWERS { answer } else { Value::Null });
            }
            self.edit(|state| std::mem::replace(&mut state.own.answers, answers) != state.own.answers);
            changes.next().await;
        }
    }
}
