//! The first word of a log sector or a model slot. It is written last, so it commits the erase or the model.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::error::Error;
use super::flash::{self, Flash};
use super::format::{self, Word};

/// The version of the stored format. A mount rejects, and does not modify, an image with a later version.
const FORMAT_VERSION: u32 = 2;

/// Every format version keeps `magic`, `version` and the word's checksum at these offsets.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    magic: [u8; 8],
    version: U32,
    /// Counts the sectors of a log, or the committed models.
    pub sequence: U32,
    /// The model's length; zero in a log.
    pub length: U32,
    /// The model's CRC; zero in a log.
    pub crc: U32,
    reserved: U32,
}

impl Label {
    pub const LOG_MAGIC: [u8; 8] = *b"PSBY-LOG";
    pub const MODEL_MAGIC: [u8; 8] = *b"PSBY-MDL";
    /// This exceeds the endurance of any flash, so a higher sequence is corrupt and sums of sequences cannot
    /// overflow.
    const SEQUENCE_LIMIT: u32 = 1 << 31;

    pub fn emit_word(magic: [u8; 8], sequence: u32, length: u32, crc: u32) -> Word {
        let [version, sequence, length, crc, reserved] =
            [FORMAT_VERSION, sequence, length, crc, 0].map(U32::new);
        format::append_checksum(&transmute!(Self { magic, version, sequence, length, crc, reserved }), 0)
    }

    /// Whether an earlier format version wrote the label.
    pub fn is_outdated(&self) -> bool {
        self.version < FORMAT_VERSION
    }

    /// Returns `None` if the word at `address` is unreadable, or is not a valid label with `magic`.
    pub fn read_from_flash(
        flash: &impl Flash,
        address: usize,
        magic: [u8; 8],
    ) -> Result<Option<Self>, Error> {
        let body = flash::read_word(flash, address).and_then(|word| format::strip_checksum(word, 0));
        match body.map(|body| -> Self { transmute!(body) }).filter(|label| label.magic == magic) {
            Some(label) if label.version > FORMAT_VERSION => Err(Error::NewerFormat),
            label => Ok(label.filter(|label| label.sequence < Self::SEQUENCE_LIMIT)),
        }
    }
}
