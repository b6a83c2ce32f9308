//! Finding the bounds of the log after a boot.

use super::ring::{Cursor, Ring, ScanItem};
use crate::store::error::Error;
use crate::store::flash::Flash;
use crate::store::format::EntryKind;

/// The part of the ring that is in use.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The sequence of the oldest live sector.
    pub tail: u32,
    /// The position of the next entry.
    pub head: Cursor,
    /// Sectors with a lower sequence have been erased and labelled.
    pub prepared_end: u32,
    /// The reserve reads as prepared, but a power cut before this boot may have interrupted an erase of it.
    pub is_reserve_unverified: bool,
    /// No sector of an earlier format version remains when `prepared_end` reaches this sequence.
    pub migration_end: u32,
    /// A sector that the log had prepared is lost, or the region holds something other than a log.
    pub has_lost_sector: bool,
}

impl Bounds {
    /// All bytes of the value are zero.
    pub const EMPTY: Self = Self {
        tail: 0,
        head: Cursor { sequence: 0, word_index: 0 },
        prepared_end: 0,
        is_reserve_unverified: false,
        migration_end: 0,
        has_lost_sector: false,
    };
}

/// Finds the bounds of the log on `ring`. Labels the sectors of a region that is entirely blank.
pub fn recover_bounds(ring: &Ring, flash: &mut impl Flash) -> Result<Bounds, Error> {
    ring.check_idle(flash)?;
    if ring.is_blank(flash) {
        // If a label fails, its sector is erased later, like any other unlabelled sector.
        let sector_count = ring.get_sector_count();
        let prepared_end = (0..sector_count)
            .find(|&sequence| ring.write_label(flash, sequence).is_err())
            .unwrap_or(sector_count);
        return Ok(Bounds { head: Cursor::at_first_entry(0), prepared_end, ..Bounds::EMPTY });
    }
    let (mut newest_sequence, mut migration_end) = (0, 0);
    for sector_index in 0..ring.get_sector_count() {
        let Some(label) = ring.read_label(flash, sector_index)? else { continue };
        newest_sequence = label.sequence.get().max(newest_sequence);
        if label.is_outdated() {
            migration_end = migration_end.max(label.sequence.get() + ring.get_sector_count() + 1);
        }
    }
    Ok(Bounds { migration_end, ..find_bounds(ring, flash, find_tail(ring, flash, newest_sequence)) })
}

/// Returns the highest tail that any checkpoint records, or else the lowest that `newest_sequence`, the highest
/// label, allows.
fn find_tail(ring: &Ring, flash: &impl Flash, newest_sequence: u32) -> u32 {
    let oldest_sequence = (newest_sequence + 1).saturating_sub(ring.get_sector_count());
    let mut tail = oldest_sequence;
    for sequence in oldest_sequence..=newest_sequence {
        let mut cursor = Cursor::at_first_entry(sequence);
        while let Some((pointer, item)) = ring.scan_item(flash, &mut cursor) {
            if let ScanItem::Entry(header) = item
                && header.is_kind(EntryKind::Checkpoint)
                && header.id <= u64::from(sequence)
                && ring.is_intact(flash, pointer, &header)
            {
                tail = tail.max(header.id.get() as u32);
            }
        }
    }
    tail
}

/// Scans from `tail` for the head and the prepared sectors.
fn find_bounds(ring: &Ring, flash: &impl Flash, tail: u32) -> Bounds {
    let has_label =
        |sequence| matches!(ring.read_label(flash, sequence), Ok(Some(label)) if label.sequence == sequence);
    let reserve = ring.get_reserve(tail);
    let (mut head, mut prepared_end) = (Cursor::at_first_entry(tail), tail);
    let mut first_missing = None;
    for sequence in tail..reserve {
        // An entry's checksum covers its sector's sequence, so an unreadable label loses no entry.
        let is_labelled = has_label(sequence);
        let mut cursor = Cursor::at_first_entry(sequence);
        while let Some((_, item)) = ring.scan_item(flash, &mut cursor) {
            let is_prepared = prepared_end > sequence || (is_labelled && prepared_end == sequence);
            if matches!(item, ScanItem::Entry(_)) || (is_prepared && matches!(item, ScanItem::Corrupt)) {
                (head, prepared_end) = (cursor, sequence + 1);
            }
        }
        prepared_end += u32::from(is_labelled && prepared_end == sequence);
        let is_present = is_labelled
            || prepared_end > sequence
            || (!ring.is_label_blank(flash, sequence) && ring.is_sector_empty(flash, sequence));
        first_missing = first_missing.or((!is_present).then_some(sequence));
    }
    // Apart from the reserve, a sector is missing only during the first format, which labels them in order.
    let is_blank = |sequence| ring.is_label_blank(flash, sequence) && ring.is_sector_empty(flash, sequence);
    let has_lost_sector =
        first_missing.is_some_and(|missing| tail > 0 || !(missing + 1..=reserve).all(is_blank));
    let is_reserve_unverified =
        prepared_end == reserve && has_label(reserve) && ring.is_sector_empty(flash, reserve);
    Bounds {
        tail,
        head,
        prepared_end: prepared_end + u32::from(is_reserve_unverified),
        is_reserve_unverified,
        has_lost_sector,
        ..Bounds::EMPTY
    }
}
