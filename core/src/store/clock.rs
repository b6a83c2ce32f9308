//! Store time: the monotonic clock on which ages and deadlines are measured.
//!
//! It follows uptime and any forward step of Unix time. Checkpoints save its offset from Unix time, which carries
//! it across a boot.

use super::format::Checkpoint;
use super::time::{Clock, MAX_TIME_MS, Time};

/// The initial store time. It exceeds any lifetime, so that any age has a positive timestamp.
const ORIGIN_MS: u64 = 1 << 42;
/// The offset is recomputed when Unix time lags store time by more than this.
const MAX_DRIFT_MS: u64 = 2000;
/// At boot, a Unix time up to this much before the last write counts as corrected, not lost.
const MAX_CORRECTION_MS: u64 = 60 * 60 * 1000;

/// The relation of store time to Unix time after a clock reading.
pub enum ClockUpdate {
    Unchanged,
    /// The offset changed, and must be saved.
    OffsetChanged,
    /// Unix time was known and no longer is.
    TimeLost,
}

#[cfg_attr(test, derive(Clone))]
pub struct MonotonicClock {
    now_ms: u64,
    last_uptime_ms: u64,
    /// Store time minus Unix time, if `has_offset`.
    offset_ms: i64,
    has_offset: bool,
}

impl MonotonicClock {
    pub const fn new() -> Self {
        Self { now_ms: 0, last_uptime_ms: 0, offset_ms: 0, has_offset: false }
    }

    pub fn reset(&mut self) {
        *self = Self { now_ms: ORIGIN_MS, ..Self::new() };
    }

    pub fn get_now_ms(&self) -> u64 {
        self.now_ms
    }

    /// Advances store time to `timestamp`, unless it is already later.
    pub fn advance_to(&mut self, timestamp: u64) {
        self.now_ms = self.now_ms.max(timestamp);
    }

    /// Converts `time` to store time. A time that is in the future, or has no known offset, becomes the present.
    pub fn compute_timestamp(&self, time: Time) -> u64 {
        self.convert_unix_time(time.ms)
            .filter(|_| time.is_clock_valid)
            .unwrap_or(self.now_ms)
            .min(self.now_ms)
    }

    /// Takes the first reading after a mount, and returns whether the time without power is known.
    pub fn resume_after_boot(&mut self, clock: Clock) -> bool {
        self.last_uptime_ms = clock.uptime_ms;
        let timestamp = clock.unix_ms.and_then(|unix_ms| self.convert_unix_time(unix_ms));
        timestamp.is_some_and(|timestamp| self.now_ms.saturating_sub(timestamp) <= MAX_CORRECTION_MS)
    }

    /// Advances store time to the reading `clock`.
    pub fn apply_reading(&mut self, clock: Clock) -> ClockUpdate {
        self.now_ms = self.now_ms.saturating_add(clock.uptime_ms.saturating_sub(self.last_uptime_ms));
        self.last_uptime_ms = clock.uptime_ms;
        let Some(unix_ms) = clock.unix_ms else {
            return if self.has_offset { ClockUpdate::TimeLost } else { ClockUpdate::Unchanged };
        };
        if let Some(timestamp) = self.convert_unix_time(unix_ms)
            && self.now_ms.saturating_sub(timestamp) <= MAX_DRIFT_MS
        {
            self.advance_to(timestamp);
            return ClockUpdate::Unchanged;
        }
        (self.offset_ms, self.has_offset) = (self.now_ms.wrapping_sub(unix_ms.min(MAX_TIME_MS)) as i64, true);
        ClockUpdate::OffsetChanged
    }

    /// Advances store time by `step_ms`, and invalidates the offset from Unix time.
    pub fn skip_unknown_interval(&mut self, step_ms: u64) {
        self.now_ms = self.now_ms.saturating_add(step_ms);
        self.has_offset = false;
    }

    pub fn save_to_checkpoint(&self, checkpoint: &mut Checkpoint) {
        checkpoint.clock_offset_ms.set(self.offset_ms);
        checkpoint.has_clock_offset.set(self.has_offset.into());
    }

    pub fn restore_from_checkpoint(&mut self, checkpoint: &Checkpoint) {
        self.offset_ms = checkpoint.clock_offset_ms.get();
        self.has_offset = checkpoint.has_clock_offset != 0;
    }

    fn convert_unix_time(&self, unix_ms: u64) -> Option<u64> {
        self.has_offset.then(|| unix_ms.min(MAX_TIME_MS).saturating_add_signed(self.offset_ms))
    }
}
