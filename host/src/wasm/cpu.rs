//! Keeps reconciles that use much processor time away from the threads that everything else runs on.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use oarlock_core::Moment;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::base::clock;

/// A reconcile moves to the slow threads after it has used this much processor time.
const MAX_FAST_TIME: Duration = Duration::from_millis(5);
/// The same for a webhook, which has threads of its own and a user who waits.
const MAX_URGENT_TIME: Duration = Duration::from_millis(50);
/// While another unit is busy, a unit may use 1/`SHARE` of a processor on the main threads.
const SHARE: u32 = 8;
/// The same while no other unit is busy.
const SHARE_ALONE: u32 = 4;
/// How far a unit may get ahead of its share before all its reconciles move to the slow threads.
const BURST: Duration = Duration::from_millis(200);

/// Threads of low priority. They are as fast as any while a processor is idle.
pub struct SlowThreads {
    runtime: Option<Runtime>,
    handle: Handle,
    per_unit: usize,
}

impl SlowThreads {
    pub fn start() -> std::io::Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = (tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all())
            .thread_name("slow-reconciles")
            .on_thread_start(|| {
                // Elsewhere, the priority belongs to the whole process.
                if cfg!(target_os = "linux") {
                    _ = rustix::process::nice(10);
                }
            })
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), per_unit: threads.div_ceil(2) })
    }

    /// Paused time skips ahead whenever its runtime is idle, so a test must keep all work on that runtime.
    #[cfg(test)]
    pub fn on_current_runtime() -> Self {
        Self { runtime: None, handle: Handle::current(), per_unit: 1 }
    }

    pub fn cpu_share(&self) -> CpuShare {
        CpuShare {
            slow: self.handle.clone(),
            permits: Arc::new(Semaphore::new(self.per_unit)),
            paid_at: Mutex::default(),
            used: Arc::default(),
            is_urgent: false,
        }
    }
}

impl Drop for SlowThreads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// One unit's share of the processors.
pub struct CpuShare {
    slow: Handle,
    /// How many of the unit's slow reconciles compute at once, however many workers it has.
    permits: Arc<Semaphore>,
    /// When the unit will be back within its share. Each use of the main threads moves this later.
    paid_at: Mutex<Moment>,
    used: Arc<Mutex<Duration>>,
    is_urgent: bool,
}

impl CpuShare {
    /// Only a call that computes for long moves to the slow threads, however many calls there are.
    pub(super) fn urgent(self) -> Self {
        Self { is_urgent: true, ..self }
    }

    /// The processor time of all that it has run.
    pub fn used(&self) -> Duration {
        *self.used.lock()
    }

    /// Runs `work` in the calling task while it is quick, and on the slow threads from then on.
    pub async fn run<T: Send + 'static>(&self, is_crowded: bool, work: impl Future<Output = T> + Send + 'static) -> T {
        let (max_time, share) = match (self.is_urgent, is_crowded) {
            (true, _) => (MAX_URGENT_TIME, 0),
            (false, true) => (MAX_FAST_TIME, SHARE),
            (false, false) => (MAX_FAST_TIME, SHARE_ALONE),
        };
        let mut work = Box::pin(work);
        let mut used = Duration::ZERO;
        let quick = poll_fn(|context| {
            if used > max_time || *self.paid_at.lock() > clock::now() + BURST {
                return Poll::Ready(None);
            }
            let (poll, spent) = timed(&self.used, || work.as_mut().poll(context));
            used += spent;
            let mut paid_at = self.paid_at.lock();
            *paid_at = (*paid_at).max(clock::now()) + spent * share;
            poll.map(Some)
        });
        if let Some(output) = quick.await {
            return output;
        }
        match AbortOnDropHandle::new(self.slow.spawn(poll_with_permit(work, self.permits.clone(), self.used.clone())))
            .await
        {
            Ok(output) => output,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The threads are gone only when the process is ending.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Returns the processor time of `step` too, and adds it to `total`.
fn timed<T>(total: &Mutex<Duration>, step: impl FnOnce() -> T) -> (T, Duration) {
    let before = clock::thread_cpu();
    let output = step();
    let spent = clock::thread_cpu().saturating_sub(before);
    *total.lock() += spent;
    (output, spent)
}

struct NotifyWaker(Notify);

impl Wake for NotifyWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `work` to its end. It holds a permit only while `work` computes, never while it waits.
async fn poll_with_permit<T>(
    mut work: Pin<Box<impl Future<Output = T>>>,
    permits: Arc<Semaphore>,
    used: Arc<Mutex<Duration>>,
) -> T {
    let woken = Arc::new(NotifyWaker(Notify::new()));
    let waker = Waker::from(woken.clone());
    loop {
        let permit = permits.acquire().await;
        if let (Poll::Ready(output), _) = timed(&used, || work.as_mut().poll(&mut Context::from_waker(&waker))) {
            return output;
        }
        drop(permit);
        tokio::task::yield_now().await;
        woken.0.notified().await;
    }
}
