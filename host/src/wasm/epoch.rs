//! The tick at which running guests give way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Thread;
use std::time::Duration;

use crate::tasks::Tasks;

const TICK: Duration = Duration::from_millis(1);

/// Ticks from a thread of its own, which no busy guest can keep from running, and only while a guest runs.
pub struct Epochs {
    guests: Arc<AtomicUsize>,
    thread: Thread,
}

/// Keeps the epochs ticking.
pub struct Ticking<'a>(&'a Epochs);

impl Epochs {
    pub fn start(runtime: &wasmtime::Engine, tasks: &Tasks) -> std::io::Result<Arc<Self>> {
        let guests = Arc::new(AtomicUsize::new(0));
        let (runtime, running) = (runtime.weak(), guests.clone());
        let thread = tasks.thread("epochs", move || {
            while runtime.upgrade().map(|runtime| runtime.increment_epoch()).is_some() {
                if running.load(Ordering::SeqCst) == 0 {
                    std::thread::park();
                }
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Arc::new(Self { guests, thread }))
    }

    pub fn tick(&self) -> Ticking<'_> {
        if self.guests.fetch_add(1, Ordering::SeqCst) == 0 {
            self.thread.unpark();
        }
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.guests.fetch_sub(1, Ordering::SeqCst);
    }
}
