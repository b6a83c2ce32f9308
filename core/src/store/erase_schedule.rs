//! The deadlines by which the bytes of removed people must be erased.
//!
//! The sector of an expired, evicted or replaced person gets a deadline, so that many removals share one erase. A
//! tombstone starts a *purge* instead: the log is compacted up to and including the tombstone's sector, so the
//! tombstone stays in flash exactly as long as the purge is incomplete.

use super::layout::MAX_REGION_SECTORS;
use super::log::{Log, Ring};
use super::pointer::EntryPointer;

/// The delay from a person's removal to the erase of their sector: six hours, minus time for the erase itself.
pub const ERASE_DELAY_MS: u64 = 330 * 60 * 1000;

const NO_DEADLINE: u64 = u64::MAX;

#[cfg_attr(test, derive(Clone))]
pub struct EraseSchedule {
    /// For each sector of the region, in store time.
    deadlines_ms: [u64; MAX_REGION_SECTORS],
    /// The purge is complete when the log has prepared all sectors below this sequence.
    purge_end: u32,
}

impl EraseSchedule {
    pub const fn new() -> Self {
        Self { deadlines_ms: [0; _], purge_end: 0 }
    }

    pub fn reset(&mut self) {
        self.deadlines_ms.fill(NO_DEADLINE);
        self.purge_end = 0;
    }

    /// Schedules the erase of the entry at `pointer`, which stopped matching at `removal_ms`. Ignores a null
    /// `pointer`.
    pub fn schedule_erase(&mut self, ring: &Ring, pointer: EntryPointer, removal_ms: u64) {
        if let Some(word_offset) = pointer.get_word_offset() {
            let deadline_ms = &mut self.deadlines_ms[word_offset / ring.get_sector_words()];
            *deadline_ms = removal_ms.saturating_add(ERASE_DELAY_MS).min(*deadline_ms);
        }
    }

    pub fn clear_deadline(&mut self, sector_index: usize) {
        self.deadlines_ms[sector_index] = NO_DEADLINE;
    }

    /// Makes every scheduled erase due.
    pub fn expedite_erases(&mut self) {
        self.deadlines_ms
            .iter_mut()
            .filter(|deadline_ms| **deadline_ms != NO_DEADLINE)
            .for_each(|deadline_ms| *deadline_ms = 0);
    }

    /// Starts the purge for a tombstone in sector `sequence`.
    pub fn begin_purge(&mut self, ring: &Ring, sequence: u32) {
        self.purge_end = self.purge_end.max(sequence + ring.get_sector_count() + 1);
    }

    /// Counts a sector that awaits its erase after a mount as part of a purge: it may hold the tombstone.
    /// So does every sector of an earlier format version.
    pub fn resume_purge(&mut self, log: &Log) {
        self.purge_end = self.purge_end.max(log.get_migration_end());
        if log.needs_erase() {
            self.purge_end = self.purge_end.max(log.get_reserve() + 1);
        }
    }

    pub fn is_purging(&self, log: &Log) -> bool {
        log.get_prepared_end() < self.purge_end
    }

    /// Whether a purge, or a deadline at or before `now_ms`, requires another compaction.
    pub fn is_compaction_due(&self, log: &Log, now_ms: u64) -> bool {
        self.deadlines_ms.iter().any(|&deadline_ms| deadline_ms != NO_DEADLINE && deadline_ms <= now_ms)
            || self.purge_end > log.get_reserve() + 1
    }
}
