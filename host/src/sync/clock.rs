//! A bridge's source of time.

use std::time::Instant;

use crate::device::get_unix_time_ms;

/// One reading of a bridge's two clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReading {
    /// Milliseconds from an arbitrary origin. All ages and schedules use it.
    pub monotonic_ms: i64,
    /// The time to which the node's clock is set. It may differ between bridges by any amount.
    pub unix_ms: u64,
}

/// Returns the current time. Network timeouts do not use it.
pub type Clock = Box<dyn Fn() -> ClockReading + Send>;

/// Creates a clock that reads the operating system's clocks.
pub fn create_system_clock() -> Clock {
    let origin = Instant::now();
    Box::new(move || ClockReading {
        monotonic_ms: origin.elapsed().as_millis() as i64,
        unix_ms: get_unix_time_ms(),
    })
}
