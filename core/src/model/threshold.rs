//! Score thresholds for open-set identification.
//!
//! The best impostor score increases with the gallery size, so the threshold does too.

use zerocopy::little_endian::I32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::signature::ONE;

/// Fraction bits of the interpolation between two gallery sizes.
const FRACTION_BITS: u32 = 8;

/// The score that a match must exceed, by gallery size. Any bytes are valid.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Thresholds {
    /// For galleries of 1, 2, 4, 8 and so on, in the units of the scores.
    pub scores: [I32; Self::SIZE_COUNT],
}

impl Thresholds {
    /// Entries in the table. Galleries of more than 2¹⁷ people use the last.
    pub const SIZE_COUNT: usize = 18;

    /// The thresholds of the built-in metric. They are fitted to no impostor scores, and so are conservative.
    /// The first few are above the trend, because a camera's mean is inaccurate after few samples.
    pub const BUILT_IN: Self = {
        const MAX_MARGIN: i32 = ONE * 30 / 100;
        let mut scores = [I32::ZERO; Self::SIZE_COUNT];
        let (mut index, mut margin) = (0, ONE * 37 / 100);
        while index < Self::SIZE_COUNT {
            scores[index] = I32::new(ONE - if margin < MAX_MARGIN { margin } else { MAX_MARGIN });
            (index, margin) = (index + 1, margin * 89 / 100);
        }
        Self { scores }
    };

    /// The score that the best candidate must exceed in a gallery of `gallery_size` people.
    pub fn get_threshold(&self, gallery_size: u32) -> i32 {
        let gallery_size = gallery_size.clamp(1, 1 << (Self::SIZE_COUNT - 1));
        let index = gallery_size.ilog2();
        let [low, high] =
            [index, index + 1].map(|index| self.scores[(index as usize).min(Self::SIZE_COUNT - 1)].get());
        let fraction = ((gallery_size - (1 << index)) << FRACTION_BITS) >> index;
        (i64::from(low) + (((i64::from(high) - i64::from(low)) * i64::from(fraction)) >> FRACTION_BITS))
            as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threshold_is_interpolated_between_sizes_and_clamped_beyond_them() {
        let thresholds = Thresholds { scores: core::array::from_fn(|index| (100 * index as i32).into()) };
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 384, u32::MAX].map(|gallery_size| thresholds.get_threshold(gallery_size)),
            [0, 0, 100, 150, 200, 225, 850, 1700]
        );
    }

    #[test]
    fn extreme_thresholds_do_not_overflow() {
        let thresholds =
            Thresholds { scores: core::array::from_fn(|index| [i32::MIN, i32::MAX][index % 2].into()) };
        assert_eq!([3, 6].map(|gallery_size| thresholds.get_threshold(gallery_size)), [-1, -1]);
    }

    #[test]
    fn built_in_thresholds_increase_and_accept_identical_records() {
        assert!(Thresholds::BUILT_IN.scores.is_sorted());
        assert!(Thresholds::BUILT_IN.get_threshold(u32::MAX) < ONE);
    }
}
