//! Why a test failed. It is printed again after a host's log, so that the end of the output names it.

use std::cell::RefCell;
use std::sync::Once;

thread_local! {
    static MESSAGE: RefCell<String> = RefCell::default();
}

pub fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            MESSAGE.set(panic.to_string());
            print(panic);
        }));
    });
}

pub fn message() -> String {
    MESSAGE.with_borrow(Clone::clone)
}
