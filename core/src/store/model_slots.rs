//! Two sectors for models: one holds the active model while the other receives an update.

use super::error::Error;
use super::flash::{self, EraseOperation, Flash, WordWriter};
use super::format::{self, WORD_BYTES};
use super::label::Label;
use super::layout::MODEL_SLOT_COUNT;

/// The maximum size of a model. A slot also limits it to the sector size minus one word.
pub const MAX_MODEL_BYTES: usize = 120 * 1024;

/// The active model and the staged update, both as opaque bytes.
///
/// To update: call [`Self::begin_update`], [`Self::poll_erase`] until the slot is erased, and
/// [`Self::write_chunk`] for every chunk; validate [`Self::get_staged_model`]; then call [`Self::commit_update`].
/// The commit programs one word, so a power cut leaves either the old model or the new one.
#[cfg_attr(test, derive(Clone))]
pub struct ModelSlots {
    is_mounted: bool,
    /// The slot that receives the next update. The other slot is active.
    spare_slot: usize,
    sequence: u32,
    /// Zero if no model is active.
    active_length: usize,
    /// The last committed model fails its checksum.
    is_damaged: bool,
    is_staging: bool,
    erase: EraseOperation,
    writer: WordWriter,
    staged_length: usize,
    received_length: usize,
    received_crc: u32,
}

impl ModelSlots {
    /// Creates unmounted slots. All bytes of the value are zero.
    pub const fn new() -> Self {
        Self {
            is_mounted: false,
            spare_slot: 0,
            sequence: 0,
            active_length: 0,
            is_damaged: false,
            is_staging: false,
            erase: EraseOperation::IDLE,
            writer: WordWriter::new(0),
            staged_length: 0,
            received_length: 0,
            received_crc: 0,
        }
    }

    /// Validates the flash layout, and finds the last committed model. If that is corrupt, no model is active,
    /// and the result is [`Error::Damaged`] until another is committed.
    pub fn mount(&mut self, flash: &impl Flash) -> Result<(), Error> {
        *self = Self::new();
        flash::check_layout(flash)?;
        flash::check_idle(flash, get_label_address(flash, 0))?;
        for slot in 0..MODEL_SLOT_COUNT {
            let label = Label::read_from_flash(flash, get_label_address(flash, slot), Label::MODEL_MAGIC)?;
            if let Some(label) = label.filter(|label| label.sequence > self.sequence) {
                let length = (label.length.get() as usize).min(get_slot_capacity(flash));
                let is_intact =
                    flash::matches_crc(flash, get_model_address(flash, slot), length, label.crc.get());
                (self.active_length, self.is_damaged) = (if is_intact { length } else { 0 }, !is_intact);
                self.sequence = label.sequence.get();
                self.spare_slot = 1 - slot;
            }
        }
        self.is_mounted = true;
        (!self.is_damaged).ok_or(Error::Damaged)
    }

    /// Commits an empty model in place of a corrupt one. Busy until [`Self::poll_erase`] has erased the slot.
    pub fn discard_damaged_model(&mut self, flash: &mut impl Flash) -> Result<(), Error> {
        if self.is_damaged && !self.is_staging {
            self.begin_update(flash, 0)?;
        }
        if self.is_damaged { self.commit_update(flash) } else { Ok(()) }
    }

    /// Borrows the active model from flash, aligned to a word. Returns `None` if it is absent or empty.
    pub fn get_active_model<'f>(&self, flash: &'f impl Flash) -> Result<Option<&'f [u8]>, Error> {
        if !self.is_mounted || self.active_length == 0 {
            return Ok(None);
        }
        Ok(Some(flash.read(get_model_address(flash, 1 - self.spare_slot), self.active_length)?))
    }

    /// Starts to erase the spare slot for a model of `length` bytes, discarding any staged model.
    pub fn begin_update(&mut self, flash: &mut impl Flash, length: usize) -> Result<(), Error> {
        self.is_mounted.ok_or(Error::Unmounted)?;
        (length <= get_slot_capacity(flash)).ok_or(Error::TooLarge)?;
        let sector = get_slot_sector(flash, self.spare_slot);
        self.erase = EraseOperation::begin_erase(flash, sector)?;
        self.writer = WordWriter::new(get_model_address(flash, self.spare_slot));
        (self.is_staging, self.staged_length, self.received_length, self.received_crc) = (true, length, 0, 0);
        Ok(())
    }

    /// Advances the erase of the spare slot, and returns whether it is still in progress.
    pub fn poll_erase(&mut self, flash: &mut impl Flash) -> Result<bool, Error> {
        self.erase.poll_completion(flash).inspect_err(|_| self.is_staging = false)?;
        Ok(self.erase.is_active())
    }

    /// Writes the next `chunk`, of any length, which starts at byte `offset` of the model.
    pub fn write_chunk(&mut self, flash: &mut impl Flash, offset: usize, chunk: &[u8]) -> Result<(), Error> {
        self.check_staging(flash)?;
        if offset != self.received_length || chunk.len() > self.staged_length - offset {
            return Err(Error::OutOfOrder);
        }
        self.received_crc = format::update_crc(self.received_crc, chunk);
        self.received_length += chunk.len();
        self.writer.write_bytes(flash, chunk).inspect_err(|_| self.is_staging = false)?;
        if self.received_length == self.staged_length {
            self.writer.flush_word(flash).inspect_err(|_| self.is_staging = false)?;
        }
        Ok(())
    }

    /// Borrows the model that is completely written but not committed. A boot discards it.
    pub fn get_staged_model<'f>(&self, flash: &'f impl Flash) -> Result<&'f [u8], Error> {
        self.check_staging(flash)?;
        (self.received_length == self.staged_length).ok_or(Error::OutOfOrder)?;
        Ok(flash.read(get_model_address(flash, self.spare_slot), self.staged_length)?)
    }

    /// Makes the staged model active.
    pub fn commit_update(&mut self, flash: &mut impl Flash) -> Result<(), Error> {
        self.get_staged_model(flash)?;
        self.is_staging = false;
        let sequence = self.sequence + 1;
        let label =
            Label::emit_word(Label::MODEL_MAGIC, sequence, self.staged_length as u32, self.received_crc);
        flash::program_verified(flash, get_label_address(flash, self.spare_slot), &label)?;
        (self.spare_slot, self.sequence, self.active_length) =
            (1 - self.spare_slot, sequence, self.staged_length);
        self.is_damaged = false;
        Ok(())
    }

    fn check_staging(&self, flash: &impl Flash) -> Result<(), Error> {
        self.is_staging.ok_or(Error::OutOfOrder)?;
        if self.erase.is_active() {
            return Err(Error::Busy);
        }
        Ok(flash::check_idle(flash, get_label_address(flash, self.spare_slot))?)
    }
}

fn get_slot_sector(flash: &impl Flash, slot: usize) -> usize {
    flash.get_layout().first_model_sector + slot
}

fn get_label_address(flash: &impl Flash, slot: usize) -> usize {
    get_slot_sector(flash, slot) * flash.sector_bytes()
}

fn get_model_address(flash: &impl Flash, slot: usize) -> usize {
    get_label_address(flash, slot) + WORD_BYTES
}

fn get_slot_capacity(flash: &impl Flash) -> usize {
    MAX_MODEL_BYTES.min(flash.sector_bytes() - WORD_BYTES)
}
