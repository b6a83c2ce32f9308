//! An append-only log of checksummed entries on a ring of sectors.
//!
//! Entries are appended at the head, and sectors are released at the tail. The last sector of the ring, the
//! *reserve*, receives only copies from the tail sector until a checkpoint releases that sector. A mount therefore
//! discards the reserve, and no series of power cuts can consume the space that compaction needs.

mod recovery;
mod ring;

use core::ops::Range;

use zerocopy::transmute;

pub use ring::{Cursor, Ring, ScanItem};

use super::error::Error;
use super::flash::{self, EraseOperation, Flash, WordWriter};
use super::format::{self, Checkpoint, EntryFlags, EntryKind, Header, WORD_BYTES, Word};
use super::layout::Region;
use super::pointer::EntryPointer;
use recovery::Bounds;

/// The number of positions tried for one entry before the append fails with [`Error::Flash`].
const MAX_WRITE_ATTEMPTS: usize = 3;

/// The source of a new entry's payload.
#[derive(Clone, Copy)]
enum Payload<'a> {
    /// The concatenation of these slices.
    Slices(&'a [&'a [u8]]),
    /// The payload of the entry at this word offset.
    CopyOf(usize),
}

/// The write side of the log. [`Log::get_ring`] gives the read side.
#[cfg_attr(test, derive(Clone))]
pub struct Log {
    ring: Ring,
    bounds: Bounds,
    erase: EraseOperation,
}

impl Log {
    /// Creates an unmounted log. All bytes of the value are zero.
    pub const fn new() -> Self {
        Self { ring: Ring::EMPTY, bounds: Bounds::EMPTY, erase: EraseOperation::IDLE }
    }

    /// Opens the log on `region`, which must be valid for `flash`.
    pub fn mount(flash: &mut impl Flash, region: Region) -> Result<Self, Error> {
        let ring = Ring::new(region, flash.sector_bytes());
        Ok(Self { ring, bounds: recovery::recover_bounds(&ring, flash)?, erase: EraseOperation::IDLE })
    }

    pub fn is_mounted(&self) -> bool {
        self.ring.get_sector_count() != 0
    }

    pub fn get_ring(&self) -> &Ring {
        &self.ring
    }

    /// Returns the sequence of the oldest live sector.
    pub fn get_tail(&self) -> u32 {
        self.bounds.tail
    }

    /// Returns the sequence of the sector that received the last entry.
    pub fn get_head(&self) -> u32 {
        self.bounds.head.sequence
    }

    /// Returns the sequence of the reserve sector.
    pub fn get_reserve(&self) -> u32 {
        self.ring.get_reserve(self.bounds.tail)
    }

    /// Returns the lowest sequence whose sector has not been erased and labelled.
    pub fn get_prepared_end(&self) -> u32 {
        self.bounds.prepared_end
    }

    /// Returns the value of [`Self::get_prepared_end`] at which no sector of an earlier format version remains.
    pub fn get_migration_end(&self) -> u32 {
        self.bounds.migration_end
    }

    /// Whether a sector of an earlier format version remains. Until none does, the log must receive only
    /// checkpoints and copies, which the firmware of that version reads correctly.
    pub fn is_migrating(&self) -> bool {
        self.bounds.prepared_end < self.bounds.migration_end
    }

    /// Whether the mount found that a sector is lost.
    pub fn has_lost_sector(&self) -> bool {
        self.bounds.has_lost_sector
    }

    /// Returns the sequences of the sectors that a mount replays.
    pub fn get_live_sequences(&self) -> Range<u32> {
        self.bounds.tail..self.bounds.prepared_end.min(self.get_head() + 1)
    }

    /// Fails while the region's bank is erasing.
    pub fn check_idle(&self, flash: &impl Flash) -> Result<(), Error> {
        if self.erase.is_active() { Err(Error::Busy) } else { Ok(self.ring.check_idle(flash)?) }
    }

    /// Whether a serial number, an enrolment and an event all fit without compaction.
    pub fn has_space_for_decision(&self) -> bool {
        self.find_space(format::compute_decision_words(self.ring.get_checkpoint_words()), false).is_some()
    }

    /// Appends an entry whose payload is the concatenation of `slices`. Busy while [`Self::is_migrating`].
    pub fn append_entry(
        &mut self,
        flash: &mut impl Flash,
        header: Header,
        slices: &[&[u8]],
    ) -> Result<EntryPointer, Error> {
        (!self.is_migrating()).ok_or(Error::Busy)?;
        self.write_with_retries(flash, header, Payload::Slices(slices), false)
    }

    /// Appends a checkpoint. With `is_releasing_tail`, it ends a compaction and releases the tail sector.
    pub fn append_checkpoint(
        &mut self,
        flash: &mut impl Flash,
        checkpoint: &Checkpoint,
        now_ms: u64,
        is_releasing_tail: bool,
    ) -> Result<(), Error> {
        let tail = self.bounds.tail + u32::from(is_releasing_tail);
        let header = Header { timestamp: now_ms.into(), ..Header::new(EntryKind::Checkpoint, tail.into()) };
        self.write_with_retries(
            flash,
            header,
            Payload::Slices(&[checkpoint.emit_payload()]),
            is_releasing_tail,
        )?;
        self.bounds.tail = tail;
        Ok(())
    }

    /// Appends `header` with the payload of the entry at `source_word_offset`. Only compaction calls it.
    pub fn relocate_entry(
        &mut self,
        flash: &mut impl Flash,
        mut header: Header,
        source_word_offset: usize,
    ) -> Result<EntryPointer, Error> {
        header.flags |= EntryFlags::RELOCATED;
        self.write_with_retries(flash, header, Payload::CopyOf(source_word_offset), true)
    }

    /// Moves the head out of the tail sector, and queues an unverified reserve for another erase.
    pub fn begin_compaction(&mut self) {
        let bounds = &mut self.bounds;
        if bounds.head.sequence == bounds.tail {
            bounds.head = Cursor::at_first_entry(bounds.tail + 1);
        }
        bounds.prepared_end -= u32::from(core::mem::take(&mut bounds.is_reserve_unverified));
    }

    /// Whether a sector is queued for an erase, or is being erased.
    pub fn needs_erase(&self) -> bool {
        self.bounds.prepared_end <= self.get_reserve()
    }

    /// Starts to erase the first sector that is not prepared.
    pub fn begin_erase(&mut self, flash: &mut impl Flash) -> Result<(), Error> {
        self.erase =
            EraseOperation::begin_erase(flash, self.ring.get_flash_sector(self.bounds.prepared_end))?;
        Ok(())
    }

    /// Advances any erase, and labels the sector at its end. Only that label proves that an erase completed.
    pub fn poll_erase(&mut self, flash: &mut impl Flash) -> Result<(), Error> {
        if self.erase.poll_completion(flash)? {
            self.ring.write_label(flash, self.bounds.prepared_end)?;
            self.bounds.prepared_end += 1;
        }
        Ok(())
    }

    /// Returns the position for an entry of `word_count` words. Only compaction may use the reserve.
    fn find_space(&self, word_count: usize, is_compacting: bool) -> Option<Cursor> {
        let Bounds { head, prepared_end, .. } = self.bounds;
        let fits_head_sector = head.word_index + word_count <= self.ring.get_sector_words();
        let cursor = if fits_head_sector { head } else { Cursor::at_first_entry(head.sequence + 1) };
        (cursor.sequence < prepared_end && (is_compacting || cursor.sequence < self.get_reserve()))
            .then_some(cursor)
    }

    fn write_with_retries(
        &mut self,
        flash: &mut impl Flash,
        mut header: Header,
        payload: Payload,
        is_compacting: bool,
    ) -> Result<EntryPointer, Error> {
        self.check_idle(flash)?;
        if let Payload::Slices(slices @ [_, ..]) = payload {
            header.length.set(slices.iter().map(|slice| slice.len() as u16).sum());
            header.payload_crc.set(slices.iter().fold(0, |crc, slice| format::update_crc(crc, slice)));
        }
        // Each sector keeps space for a checkpoint, so that its entries and one checkpoint fit the reserve.
        let margin_words =
            if header.is_kind(EntryKind::Checkpoint) { 0 } else { self.ring.get_checkpoint_words() };
        let word_count = header.get_word_count();
        let no_space_error = if is_compacting { Error::Flash } else { Error::Busy };
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let cursor = self.find_space(word_count + margin_words, is_compacting).ok_or(no_space_error)?;
            self.bounds.head = Cursor { word_index: cursor.word_index + word_count, ..cursor };
            if self.write_entry(flash, cursor, header, payload).is_ok() {
                return Ok(self.ring.get_pointer(cursor));
            }
        }
        Err(Error::Flash)
    }

    /// Writes the header first, so that a scan can skip a torn payload.
    fn write_entry(
        &self,
        flash: &mut impl Flash,
        cursor: Cursor,
        header: Header,
        payload: Payload,
    ) -> Result<(), Error> {
        let address = self.ring.get_address(self.ring.get_word_offset(cursor));
        let header_word = format::append_checksum(&transmute!(header), cursor.compute_salt());
        flash::program_verified(flash, address, &header_word)?;
        let mut writer = WordWriter::new(address + WORD_BYTES);
        match payload {
            Payload::Slices(slices) => {
                slices.iter().try_for_each(|slice| writer.write_bytes(flash, slice))?
            }
            Payload::CopyOf(source_word_offset) => {
                for word_index in 1..header.get_word_count() {
                    let source =
                        flash.read(self.ring.get_address(source_word_offset + word_index), WORD_BYTES)?;
                    let word: Word = *source.first_chunk().ok_or(Error::Flash)?;
                    writer.write_bytes(flash, &word)?;
                }
            }
        }
        Ok(writer.flush_word(flash)?)
    }
}
