//! Decides when tombstones can be removed from the broker and the ledgers.

use super::site_state::SiteState;

/// The delay after the last node's confirmation. A concurrent tombstone with a lower counter arrives within it,
/// and it limits how often a new horizon makes the bridges publish every entry again.
const RETIREMENT_DELAY_MS: i64 = 60 * 60 * 1000;

/// Tombstones that every node has confirmed.
struct Candidate {
    horizon: u64,
    /// The digest of the tombstones with counters up to `horizon`.
    digest: u32,
    due_time_ms: i64,
}

/// The schedule of the next retirement.
#[derive(Default)]
pub struct RetirementSchedule {
    candidate: Option<Candidate>,
}

impl RetirementSchedule {
    /// Retires the tombstones of `site` that every node has had for [`RETIREMENT_DELAY_MS`].
    pub fn retire_due_tombstones(&mut self, site: &mut SiteState, now_ms: i64) {
        if let Some(Candidate { horizon, digest, .. }) =
            self.candidate.take_if(|candidate| now_ms >= candidate.due_time_ms)
            && site.get_tombstones().compute_digest(horizon) == digest
            && site.iter_members().all(|(member, _)| member.applied_counter >= horizon)
        {
            site.raise_horizon(horizon, now_ms);
        }
        let tombstones = site.get_tombstones();
        let horizon = tombstones.get_max_counter();
        if self.candidate.is_none()
            && horizon > tombstones.get_horizon()
            && site.iter_members().all(|(member, _)| member.applied_counter == horizon)
        {
            let digest = tombstones.compute_digest(horizon);
            if site.iter_members().all(|(member, _)| member.applied_digest == digest) {
                self.candidate =
                    Some(Candidate { horizon, digest, due_time_ms: now_ms + RETIREMENT_DELAY_MS });
            }
        }
    }
}
