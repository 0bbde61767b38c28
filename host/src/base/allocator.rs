//! Gives freed memory back to the system. The allocator does that by itself only while it is busy.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn keep_trimmed() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // SAFETY: it takes no pointer, and any thread may call it at any time.
        #[allow(unsafe_code)]
        unsafe {
            libmimalloc_sys::mi_collect(true);
        }
    }
}
