//! How long one call of a module may take.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::base::clock;

/// How many times its limit a call may wait for a processor.
const MAX_STARVATION: u32 = 5;

#[derive(Clone, Copy)]
pub enum TimeLimit {
    /// Someone waits for the result.
    Elapsed(Duration),
    /// It leaves out the time in which the machine ran other things, so that a busy one does not refuse a good module.
    Own(Duration),
}

impl TimeLimit {
    /// None if the time runs out.
    pub async fn run<T>(self, call: impl Future<Output = T>) -> Option<T> {
        let limit = match self {
            Self::Elapsed(limit) => return tokio::time::timeout(limit, call).await.ok(),
            Self::Own(limit) => limit,
        };
        let (mut call, mut end) = (pin!(call), pin!(tokio::time::sleep(limit)));
        let latest = end.deadline() + limit * MAX_STARVATION;
        poll_fn(|context| {
            let (began, cpu) = (Instant::now(), clock::thread_cpu());
            if let Poll::Ready(output) = call.as_mut().poll(context) {
                return Poll::Ready(Some(output));
            }
            let starved = began.elapsed().saturating_sub(clock::thread_cpu().saturating_sub(cpu));
            let deadline = latest.min(end.deadline() + starved);
            end.as_mut().reset(deadline);
            end.as_mut().poll(context).map(|()| None)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread that sleeps uses no processor, like one that is kept from running.
    async fn starve(rounds: u32) {
        for _ in 0..rounds {
            std::thread::sleep(Duration::from_millis(100));
            tokio::task::yield_now().await;
        }
    }

    #[tokio::test]
    async fn a_calls_own_time_leaves_out_its_wait_for_a_processor_up_to_a_bound() {
        let limit = Duration::from_millis(500);
        assert_eq!(TimeLimit::Elapsed(limit).run(starve(8)).await, None);
        assert_eq!(TimeLimit::Own(limit).run(starve(8)).await, Some(()));
        assert_eq!(TimeLimit::Own(limit / 10).run(starve(8)).await, None);
        assert_eq!(TimeLimit::Own(limit / 10).run(std::future::pending::<()>()).await, None);
    }
}
