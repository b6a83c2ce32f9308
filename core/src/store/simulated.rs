//! A flash in RAM that enforces the constraints of a physical one.

use core::ops::DerefMut;

use super::error::FlashError;
use super::flash::Flash;
use super::format::{ERASED_BYTE, WORD_BYTES, Word};

/// The duration of a simulated erase, in calls of [`Flash::poll_erase`]. Each erases an equal part of the sector.
const ERASE_POLL_COUNT: usize = 8;
/// The simulation covers single-bank and dual-bank chips.
const MAX_BANK_COUNT: usize = 2;
const ERASED_BLOCK: &[u8] = &[ERASED_BYTE; 1024];

/// The physical organisation of a flash. An erase blocks all access to its bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlashGeometry {
    /// The size of a sector, the unit of erasing.
    pub sector_bytes: usize,
    /// The number of sectors in each bank.
    pub sectors_per_bank: usize,
    /// The number of banks.
    pub bank_count: usize,
}

impl FlashGeometry {
    /// Returns the number of sectors in all banks.
    pub const fn get_sector_count(&self) -> usize {
        self.bank_count * self.sectors_per_bank
    }

    /// Returns the size of one bank.
    pub const fn get_bank_bytes(&self) -> usize {
        self.sectors_per_bank * self.sector_bytes
    }

    /// Returns the size of the flash.
    pub const fn get_total_bytes(&self) -> usize {
        self.bank_count * self.get_bank_bytes()
    }
}

/// The backing memory of a [`SimulatedFlash`]: any byte buffer, or one that also mirrors its writes to a file.
pub trait FlashImage {
    /// Returns the whole image.
    fn as_bytes(&self) -> &[u8];

    /// Overwrites the image at `offset` with `bytes`. The range is within the image.
    fn write_bytes(&mut self, offset: usize, bytes: &[u8]);
}

impl<Buffer: DerefMut<Target = [u8]>> FlashImage for Buffer {
    #[inline]
    fn as_bytes(&self) -> &[u8] {
        self
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// A flash over a [`FlashImage`]. It rejects a misaligned or repeated write to a word, and any access to a bank
/// that is erasing.
///
/// Fill a new image with [`ERASED_BYTE`].
#[derive(Clone, Debug)]
pub struct SimulatedFlash<Image> {
    image: Image,
    geometry: FlashGeometry,
    /// For each bank, the bytes that its erase has not cleared yet. They end at `erase_end_addresses`.
    erase_remaining_bytes: [usize; MAX_BANK_COUNT],
    erase_end_addresses: [usize; MAX_BANK_COUNT],
}

impl<Image: FlashImage> SimulatedFlash<Image> {
    /// Creates a flash with the contents `image`.
    ///
    /// # Panics
    /// Unless `geometry` has the size of `image`, one or two banks, and sectors of a positive multiple of 256
    /// bytes.
    pub fn new(image: Image, geometry: FlashGeometry) -> Self {
        assert!(
            image.as_bytes().len() == geometry.get_total_bytes()
                && matches!(geometry.bank_count, 1..=MAX_BANK_COUNT)
                && geometry.sector_bytes > 0
                && geometry.sector_bytes.is_multiple_of(WORD_BYTES * ERASE_POLL_COUNT),
            "the flash geometry is unsupported or differs from the image's size"
        );
        Self { image, geometry, erase_remaining_bytes: [0; _], erase_end_addresses: [0; _] }
    }

    /// Returns the raw contents, as a debug probe would read them.
    pub fn as_bytes(&self) -> &[u8] {
        self.image.as_bytes()
    }

    /// Simulates a power cut: returns the image, with any erase left incomplete.
    pub fn into_image(self) -> Image {
        self.image
    }

    #[inline]
    fn get_bank(&self, address: usize) -> usize {
        usize::from(address >= self.geometry.get_bank_bytes())
    }

    fn get_sector_address(&self, sector: usize) -> Result<usize, FlashError> {
        (sector < self.geometry.get_sector_count()).ok_or(FlashError::Address)?;
        Ok(sector * self.geometry.sector_bytes)
    }
}

impl<Image: FlashImage> Flash for SimulatedFlash<Image> {
    fn sector_bytes(&self) -> usize {
        self.geometry.sector_bytes
    }

    #[inline]
    fn read(&self, address: usize, length: usize) -> Result<&[u8], FlashError> {
        let remaining_bytes = &self.erase_remaining_bytes;
        // The first condition does not depend on `address`, so it can be hoisted out of a loop over the gallery.
        if remaining_bytes[0] | remaining_bytes[1] != 0 && remaining_bytes[self.get_bank(address)] != 0 {
            return Err(FlashError::Busy);
        }
        self.as_bytes().get(address..).and_then(|bytes| bytes.get(..length)).ok_or(FlashError::Address)
    }

    fn is_readable(&self, _: usize) -> bool {
        true
    }

    fn has_atomic_words(&self) -> bool {
        true
    }

    fn program(&mut self, address: usize, word: &Word) -> Result<(), FlashError> {
        address.is_multiple_of(WORD_BYTES).ok_or(FlashError::Address)?;
        (self.read(address, WORD_BYTES)? == [ERASED_BYTE; WORD_BYTES]).ok_or(FlashError::Failed)?;
        self.image.write_bytes(address, word);
        Ok(())
    }

    fn begin_erase(&mut self, sector: usize) -> Result<(), FlashError> {
        let address = self.get_sector_address(sector)?;
        self.read(address, 0)?;
        let bank = self.get_bank(address);
        self.erase_remaining_bytes[bank] = self.geometry.sector_bytes;
        self.erase_end_addresses[bank] = address + self.geometry.sector_bytes;
        Ok(())
    }

    fn poll_erase(&mut self, sector: usize) -> Result<bool, FlashError> {
        let bank = self.get_bank(self.get_sector_address(sector)?);
        let remaining_bytes = &mut self.erase_remaining_bytes[bank];
        let step_bytes = (self.geometry.sector_bytes / ERASE_POLL_COUNT).min(*remaining_bytes);
        let address = self.erase_end_addresses[bank] - *remaining_bytes;
        for offset in (0..step_bytes).step_by(ERASED_BLOCK.len()) {
            self.image
                .write_bytes(address + offset, &ERASED_BLOCK[..ERASED_BLOCK.len().min(step_bytes - offset)]);
        }
        *remaining_bytes -= step_bytes;
        Ok(*remaining_bytes != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECTOR_BYTES: usize = 256;
    const GEOMETRY: FlashGeometry =
        FlashGeometry { sector_bytes: SECTOR_BYTES, sectors_per_bank: 8, bank_count: 2 };

    #[test]
    fn program_rejects_misaligned_and_repeated_writes() {
        let mut flash = SimulatedFlash::new(vec![ERASED_BYTE; GEOMETRY.get_total_bytes()], GEOMETRY);
        assert_eq!(flash.program(1, &[1; WORD_BYTES]), Err(FlashError::Address));
        assert_eq!(flash.program(GEOMETRY.get_total_bytes(), &[1; WORD_BYTES]), Err(FlashError::Address));
        assert_eq!(flash.program(WORD_BYTES, &[1; WORD_BYTES]), Ok(()));
        assert_eq!(flash.program(WORD_BYTES, &[0; WORD_BYTES]), Err(FlashError::Failed));
        assert_eq!(flash.read(WORD_BYTES - 1, 2), Ok(&[ERASED_BYTE, 1][..]));
    }

    #[test]
    fn erase_is_incremental_and_blocks_only_its_bank() {
        let mut flash = SimulatedFlash::new(vec![0; GEOMETRY.get_total_bytes()], GEOMETRY);
        flash.begin_erase(9).unwrap();
        for poll_count in 1..=ERASE_POLL_COUNT {
            assert_eq!(flash.read(15 * SECTOR_BYTES, 1), Err(FlashError::Busy));
            assert_eq!(flash.program(8 * SECTOR_BYTES, &[0; WORD_BYTES]), Err(FlashError::Busy));
            assert_eq!(flash.begin_erase(10), Err(FlashError::Busy));
            assert!(flash.read(7 * SECTOR_BYTES, 1).is_ok());
            assert_eq!(flash.poll_erase(9), Ok(poll_count < ERASE_POLL_COUNT));
            let erased_count = flash.as_bytes().iter().filter(|&&byte| byte == ERASED_BYTE).count();
            assert_eq!(erased_count, poll_count * SECTOR_BYTES / ERASE_POLL_COUNT);
        }
        assert_eq!(flash.read(9 * SECTOR_BYTES, SECTOR_BYTES), Ok(&[ERASED_BYTE; SECTOR_BYTES][..]));
    }

    #[test]
    fn erase_blocks_all_of_a_single_bank_flash() {
        let geometry = FlashGeometry { sectors_per_bank: 12, bank_count: 1, ..GEOMETRY };
        let mut flash = SimulatedFlash::new(vec![0; geometry.get_total_bytes()], geometry);
        assert_eq!(flash.begin_erase(12), Err(FlashError::Address));
        flash.begin_erase(11).unwrap();
        assert_eq!(flash.read(0, 1), Err(FlashError::Busy));
    }
}
