//! So many a minute, which may all come at once.

use std::time::Instant;

use parking_lot::Mutex;

pub(super) struct Rate {
    per_minute: f64,
    /// How many are left, as of when.
    left: Mutex<(f64, Instant)>,
}

impl Rate {
    pub(super) fn per_minute(count: u32) -> Self {
        Self { per_minute: count.into(), left: Mutex::new((count.into(), Instant::now())) }
    }

    /// Takes one, or says how many seconds to wait.
    pub(super) fn take(&self) -> Result<(), u64> {
        let (mut state, now) = (self.left.lock(), Instant::now());
        let left = (state.0 + (now - state.1).as_secs_f64() * self.per_minute / 60.0).min(self.per_minute);
        if left < 1.0 {
            return Err(((1.0 - left) * 60.0 / self.per_minute).ceil() as u64);
        }
        *state = (left - 1.0, now);
        Ok(())
    }
}
