//! Combines the scores of the cues into one.

use zerocopy::little_endian::{I32, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::describe::{Cue, Cues};

/// The weighted sum of Eq. 10 in the DVR paper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Fusion {
    /// In units of 1/[`Self::ONE`]. A cue whose weight is zero is disabled: neither computed nor stored.
    pub weights: Cues<U32>,
    /// Added to the sum, so that impostors score about zero.
    pub offset: I32,
}

impl Fusion {
    /// The fixed-point weight 1.
    pub const ONE: u32 = 1 << 20;

    /// The weighted sum of `scores`, plus `offset`. The result is rounded down, and saturates.
    #[inline]
    pub fn fuse_scores(&self, scores: Cues<i32>) -> i32 {
        // Each score is within ±2²³, so the sum cannot overflow.
        let sum = Cue::sum_terms(
            #[inline(always)]
            |cue| i64::from(self.weights[cue].get()) * i64::from(scores[cue]),
        );
        let score = (sum >> Self::ONE.ilog2()) + i64::from(self.offset.get());
        score.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fused_score_is_saturating_weighted_sum() {
        let weights = Cues([Fusion::ONE, Fusion::ONE / 4, 0]).map(U32::new);
        assert_eq!(Fusion { weights, offset: 5.into() }.fuse_scores(Cues([100, -40, -1000])), 95);
        let extreme = Fusion { weights: Cues::splat(U32::MAX_VALUE), offset: i32::MIN.into() };
        assert_eq!(extreme.fuse_scores(Cues::splat(-1 << 23)), i32::MIN);
    }
}
