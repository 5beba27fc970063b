//! The clock that makes running guests yield. It sleeps while there are none.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(4);

pub(super) struct Ticker {
    thread: Thread,
    /// Each running call holds a clone.
    running: Arc<()>,
}

impl Ticker {
    pub(super) fn start(engine: Engine) -> Self {
        let running = Arc::new(());
        let watched = Arc::downgrade(&running);
        let thread = thread::spawn(move || {
            loop {
                if watched.strong_count() <= 1 {
                    thread::park();
                }
                thread::sleep(TICK);
                engine.increment_epoch();
            }
        });
        Self { thread: thread.thread().clone(), running }
    }

    /// Keeps the clock going until the result is dropped.
    pub(super) fn hold(&self) -> Arc<()> {
        let held = self.running.clone();
        self.thread.unpark();
        held
    }
}
