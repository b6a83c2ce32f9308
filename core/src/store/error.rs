//! Errors of the flash driver and of the store.

use serde::{Deserialize, Serialize};

/// The failure of a flash operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlashError {
    /// The bank is erasing. The operation had no effect.
    #[error("the flash bank is erasing")]
    Busy,
    /// The address is outside the flash, or not aligned to a word.
    #[error("the flash address is out of range or misaligned")]
    Address,
    /// The contents of the word or sector are now undefined.
    #[error("the flash failed to program or erase")]
    Failed,
}

/// The failure of a store operation. After any variant except [`Error::Flash`], the contents are unchanged.
// The protocol transmits the variant's index, so new variants go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// Poll, then retry.
    #[error("the store is busy erasing or compacting flash")]
    Busy,
    /// A record, name, template index, value or model exceeds its maximum. A retry cannot succeed.
    #[error("the record, name, value or model is too large to store")]
    TooLarge,
    /// The gallery is at its capacity and has no anonymous identity to evict.
    #[error("the gallery is full of named people; forget one first")]
    GalleryFull,
    /// Every calibration, or every camera name, is in use for another camera.
    #[error("the node has no free entry for the calibration or the name of another camera")]
    CalibrationTableFull,
    /// The replica was counted and dropped, or the identity's update was dropped.
    #[error("the daily write budget for replicas from other nodes is exhausted")]
    OverBudget,
    /// The anonymous identity's age is at least the configured lifetime.
    #[error("the person has already expired")]
    Expired,
    /// All 2³² serial numbers or event sequence numbers have been used.
    #[error("the node has exhausted its serial numbers or event sequence numbers")]
    SequenceExhausted,
    /// A model's chunks were not contiguous from its first byte to its last.
    #[error("the model's chunks are out of order or incomplete")]
    OutOfOrder,
    /// The flash has a later format version, and was not modified.
    #[error("the flash was written by newer firmware; update the firmware")]
    NewerFormat,
    /// No mount has succeeded.
    #[error("the store is not mounted")]
    Unmounted,
    /// The change may or may not be present after the next boot.
    #[error("the flash failed to program or erase")]
    Flash,
    /// The flash layout does not fit the flash, which was not modified.
    #[error(
        "the flash layout overlaps itself, exceeds the flash, or has capacities that do not fit its sectors"
    )]
    InvalidLayout,
    /// The flash has contents that no power cut can leave, and was not modified.
    #[error(
        "the node's store is damaged, and was not modified; `passerby recover` keeps what is still readable and \
         erases the rest"
    )]
    Damaged,
}

impl From<FlashError> for Error {
    fn from(error: FlashError) -> Self {
        if error == FlashError::Busy { Self::Busy } else { Self::Flash }
    }
}
