//! The store's retention settings, and the counts of what they have dropped.

use serde::{Deserialize, Serialize};

use super::time::DAY_MS;

/// The store's settings, which it saves in its checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The lifetime of an anonymous identity, in seconds. A change also applies to existing identities.
    pub lifetime_s: u32,
    /// The bytes of flash that replicas and identity updates may use in a day. `u32::MAX` disables the limit.
    pub replica_bytes_per_day: u32,
}

impl Default for Policy {
    /// One day, and the budget that keeps the flash's life above five years at 2,000 enrolments a day.
    fn default() -> Self {
        Self { lifetime_s: (DAY_MS / 1000) as u32, replica_bytes_per_day: 1500 * 1024 }
    }
}

/// Counts of dropped data since the store was created. Each count wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Anonymous identities evicted from a full gallery before their expiry.
    pub evicted: u32,
    /// Anonymous identities that reached their lifetime, or were removed because the time was lost.
    pub expired: u32,
    /// Events dropped from a full event log before a host acknowledged them.
    pub events_lost: u32,
    /// Replicas that exceeded the daily budget. A power cut loses the increments since the last checkpoint.
    pub replicas_refused: u32,
}
