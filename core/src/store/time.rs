//! The node's time, as the board reports it and as entries record it.

use serde::{Deserialize, Serialize};

/// The latest time that is stored exactly, in the year 10889.
pub const MAX_TIME_MS: u64 = (1 << 48) - 1;
pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// The time of the footage that a host is feeding to the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedTime {
    /// The Unix time of the current frame or track. It may move by any step, in either direction.
    pub unix_ms: u64,
    /// Whether the footage has its own date. Otherwise it started at the node's present.
    pub is_recorded: bool,
}

/// A reading of the node's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// Milliseconds since boot.
    pub uptime_ms: u64,
    /// Unix time, if known. `None` at a mount, or after a known time, means that the time is lost.
    pub unix_ms: Option<u64>,
    /// The footage's time during a feed. The other two fields do not depend on it.
    pub feed: Option<FeedTime>,
}

impl Clock {
    /// Returns the time to record with a person or an event.
    pub fn to_time(self) -> Time {
        let unix_ms = self.feed.map(|feed| feed.unix_ms).or(self.unix_ms);
        Time { ms: unix_ms.unwrap_or(self.uptime_ms), is_clock_valid: unix_ms.is_some() }
    }
}

/// The time of an enrolment or an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    /// Milliseconds: Unix time if `is_clock_valid`, and otherwise uptime.
    pub ms: u64,
    /// Whether the node had Unix time.
    #[serde(rename = "clock_valid")]
    pub is_clock_valid: bool,
}
