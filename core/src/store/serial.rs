//! Serial numbers that never repeat, with one flash write for each block of them.

use super::error::Error;
use super::format::Checkpoint;

/// Serial numbers reserved by one checkpoint. A boot skips the unused ones.
const BLOCK_SIZE: u32 = 256;

#[cfg_attr(test, derive(Clone))]
pub struct SerialAllocator {
    last_serial: u32,
    /// The highest reserved serial number, as saved in flash.
    limit: u32,
}

impl SerialAllocator {
    pub const fn new() -> Self {
        Self { last_serial: 0, limit: 0 }
    }

    /// Returns the limit that must be saved before the next allocation, or `None` if a reserved number remains.
    pub fn compute_required_limit(&self) -> Result<Option<u32>, Error> {
        (self.last_serial == self.limit)
            .then(|| self.limit.checked_add(BLOCK_SIZE).ok_or(Error::SequenceExhausted))
            .transpose()
    }

    /// Records that a checkpoint has saved `limit`.
    pub fn set_limit(&mut self, limit: u32) {
        self.limit = limit;
    }

    /// Returns the next number, which must have been reserved.
    pub fn allocate_serial(&mut self) -> u32 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn save_to_checkpoint(&self, checkpoint: &mut Checkpoint) {
        checkpoint.serial_limit.set(self.limit);
    }

    pub fn restore_from_checkpoint(&mut self, checkpoint: &Checkpoint) {
        self.limit = checkpoint.serial_limit.get();
        self.last_serial = self.limit;
    }
}
