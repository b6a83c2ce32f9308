//! The host's wall clock.

use std::time::SystemTime;

/// Returns the current Unix time in milliseconds, or 0 if the system clock is set before 1970.
pub fn get_unix_time_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
