//! The flash driver interface, and the checked operations that the log and the model slots share.

use super::error::{Error, FlashError};
use super::format::{WORD_BYTES, Word, update_crc};
use super::layout::FlashLayout;

/// A memory-mapped flash with sectors of equal size. Addresses are byte offsets from its start.
pub trait Flash {
    /// Returns the size of a sector: a multiple of [`WORD_BYTES`].
    fn sector_bytes(&self) -> usize;

    /// Returns the partition table, which must be the same at every call and every boot.
    ///
    /// The default is [`FlashLayout::DEFAULT`]. A layout that does not fit the flash fails the mount with
    /// [`Error::InvalidLayout`].
    fn get_layout(&self) -> FlashLayout {
        FlashLayout::DEFAULT
    }

    /// Borrows `length` bytes without copying. The caller reads only words that passed [`Self::is_readable`].
    ///
    /// With a `length` of 0 it must still report a busy bank or an `address` outside the flash.
    fn read(&self, address: usize, length: usize) -> Result<&[u8], FlashError>;

    /// Whether the word at `address` can be read without a fault. Never called for a bank that is erasing.
    fn is_readable(&self, address: usize) -> bool;

    /// Whether a power cut leaves a word either programmed or untouched, as in a file and on no physical chip. Any
    /// other invalid word then fails the mount with [`Error::Damaged`].
    fn has_atomic_words(&self) -> bool {
        false
    }

    /// Programs a word that has not been programmed since its sector was erased, and blocks until it is done.
    fn program(&mut self, address: usize, word: &Word) -> Result<(), FlashError>;

    /// Starts to erase `sector`. Its whole bank is busy until [`Self::poll_erase`] returns `false`.
    fn begin_erase(&mut self, sector: usize) -> Result<(), FlashError>;

    /// Returns whether the bank that contains `sector` is still erasing.
    fn poll_erase(&mut self, sector: usize) -> Result<bool, FlashError>;
}

/// Fails with [`Error::InvalidLayout`] unless the layout of `flash` is valid and ends within it.
pub fn check_layout(flash: &impl Flash) -> Result<(), Error> {
    let (layout, sector_bytes) = (flash.get_layout(), flash.sector_bytes());
    let is_in_range = |end: usize| check_idle(flash, end - WORD_BYTES) != Err(FlashError::Address);
    (layout.is_valid(sector_bytes)
        && layout.get_end_sector().checked_mul(sector_bytes).is_some_and(is_in_range))
    .ok_or(Error::InvalidLayout)
}

/// Fails with [`FlashError::Busy`] while the bank that contains `address` is erasing.
pub fn check_idle(flash: &impl Flash, address: usize) -> Result<(), FlashError> {
    flash.read(address, 0).map(drop)
}

/// Returns the word at `address`, or `None` if reading it would fault.
pub fn read_word(flash: &impl Flash, address: usize) -> Option<&Word> {
    if flash.is_readable(address) { flash.read(address, WORD_BYTES).ok()?.first_chunk() } else { None }
}

/// Returns `length` bytes from the word at `address`, or `None` if reading any of them would fault.
pub fn read_bytes(flash: &impl Flash, address: usize, length: usize) -> Option<&[u8]> {
    let is_readable = (address..address + length).step_by(WORD_BYTES).all(|word| flash.is_readable(word));
    if is_readable { flash.read(address, length).ok() } else { None }
}

/// Whether `length` bytes from the word at `address` are readable and have the CRC `expected_crc`.
pub fn matches_crc(flash: &impl Flash, address: usize, length: usize, expected_crc: u32) -> bool {
    read_bytes(flash, address, length).is_some_and(|bytes| update_crc(0, bytes) == expected_crc)
}

/// Whether all `length` bytes from the word at `address` read as erased.
pub fn is_blank(flash: &impl Flash, address: usize, length: usize) -> bool {
    // Without an early exit, the loop compares a register at a time.
    read_bytes(flash, address, length).is_some_and(|bytes| {
        bytes.as_chunks().0.iter().fold(!0, |bits, chunk| bits & u32::from_ne_bytes(*chunk)) == !0
    })
}

/// Programs a word and reads it back, because a word torn by a power cut can read as erased yet reject new data.
pub fn program_verified(flash: &mut impl Flash, address: usize, word: &Word) -> Result<(), FlashError> {
    flash.program(address, word)?;
    (read_word(flash, address) == Some(word)).ok_or(FlashError::Failed)
}

/// Appends chunks of any length to erased flash, as verified words.
#[cfg_attr(test, derive(Clone))]
pub struct WordWriter {
    /// The address of the word in `buffer`.
    address: usize,
    buffered_length: usize,
    buffer: Word,
}

impl WordWriter {
    pub const fn new(address: usize) -> Self {
        Self { address, buffered_length: 0, buffer: [0; WORD_BYTES] }
    }

    /// Programs every word that `bytes` completes, and buffers the remainder.
    pub fn write_bytes(&mut self, flash: &mut impl Flash, mut bytes: &[u8]) -> Result<(), FlashError> {
        while !bytes.is_empty() {
            let (part, remainder) = bytes.split_at(bytes.len().min(WORD_BYTES - self.buffered_length));
            self.buffer[self.buffered_length..][..part.len()].copy_from_slice(part);
            self.buffered_length += part.len();
            bytes = remainder;
            if self.buffered_length == WORD_BYTES {
                self.flush_word(flash)?;
            }
        }
        Ok(())
    }

    /// Programs the buffered bytes, if there are any, padded with zeros to a word.
    pub fn flush_word(&mut self, flash: &mut impl Flash) -> Result<(), FlashError> {
        if self.buffered_length > 0 {
            program_verified(flash, self.address, &self.buffer)?;
            *self = Self::new(self.address + WORD_BYTES);
        }
        Ok(())
    }
}

/// The erase of one sector, from its start until a poll observes its end.
#[cfg_attr(test, derive(Clone))]
pub struct EraseOperation {
    sector: usize,
    is_active: bool,
}

impl EraseOperation {
    pub const IDLE: Self = Self { sector: 0, is_active: false };

    pub fn begin_erase(flash: &mut impl Flash, sector: usize) -> Result<Self, FlashError> {
        flash.begin_erase(sector)?;
        Ok(Self { sector, is_active: true })
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Returns `true` once, at the poll that observes the end of the erase. An error also ends the operation.
    pub fn poll_completion(&mut self, flash: &mut impl Flash) -> Result<bool, FlashError> {
        if !core::mem::take(&mut self.is_active) {
            return Ok(false);
        }
        self.is_active = flash.poll_erase(self.sector)?;
        Ok(!self.is_active)
    }
}
