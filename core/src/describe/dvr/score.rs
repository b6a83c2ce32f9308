//! The stored form of a gait, and the distance between two (Eq. 9).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::hog3d::{BIN_COUNT, CELL_COUNT};
use crate::math::fixed::round_div;
use crate::math::kernel::{compute_l1_distance, compute_min_l1_distance};

/// Values in a fragment: 2 temporal cells × 10 spatial cells × 10 bins.
pub const FRAGMENT_LEN: usize = 2 * CELL_COUNT * BIN_COUNT;

/// The HOG3D descriptor of up to 21 frames. Each cell has an L2 norm of 255.
pub type Fragment = [u8; FRAGMENT_LEN];

/// A track's two fragments.
///
/// ```text
/// 0     200    400
/// | min | max  | positive_count |
/// ```
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Fragments {
    pub(super) values: [Fragment; 2],
    /// The number of values, at the end of each fragment, that were folded with a positive weight.
    positive_count: u8,
}

impl Fragments {
    /// Two fragments that no weights have been folded into.
    pub const fn new(values: [Fragment; 2]) -> Self {
        Self { values, positive_count: 0 }
    }
}

/// The w of Eq. 3, in units of 1/[`Self::ONE`]. A negative weight penalises a difference.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Weights(pub [i8; FRAGMENT_LEN]);

impl Weights {
    /// The maximum magnitude of a weight.
    pub const ONE: u32 = 128;
    /// Weights that need no training data, and make [`compute_distance`] the unweighted L1 distance.
    pub const UNIFORM: Self = Self([i8::MIN; FRAGMENT_LEN]);

    /// Multiplies each value of `fragments` by the magnitude of its weight, once for the record instead of
    /// once for each comparison. Values with a positive weight move to the end.
    pub fn fold_into(&self, fragments: &mut Fragments) {
        for fragment in &mut fragments.values {
            let (mut non_positive_count, mut positive_count) = (0, 0);
            for (value, weight) in (*fragment).into_iter().zip(self.0) {
                let index = if weight > 0 { FRAGMENT_LEN - 1 - positive_count } else { non_positive_count };
                *(if weight > 0 { &mut positive_count } else { &mut non_positive_count }) += 1;
                fragment[index] =
                    round_div(u32::from(value) * u32::from(weight.unsigned_abs()), Self::ONE) as u8;
            }
            fragments.positive_count = positive_count as u8;
        }
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self::UNIFORM
    }
}

/// Eq. 9, negated: the minimum weighted L1 distance over the four pairs of fragments, at most 51,000.
///
/// Both must have been folded with the same weights. Each positive weight adds 255, so that the
/// result is never negative; such weights also take a slower path.
#[inline]
pub fn compute_distance(a: &Fragments, b: &Fragments) -> u32 {
    match a.positive_count {
        0 => compute_min_l1_distance(&a.values, &b.values),
        _ => compute_signed_distance(a, b),
    }
}

#[cold]
fn compute_signed_distance(a: &Fragments, b: &Fragments) -> u32 {
    let non_positive_count = FRAGMENT_LEN.saturating_sub(a.positive_count.into());
    let mut min_distance = u32::MAX;
    for a in &a.values {
        for b in &b.values {
            // This equals `b` where the weight is positive, and `a` elsewhere.
            let mut mixed = *b;
            mixed[..non_positive_count].copy_from_slice(&a[..non_positive_count]);
            let offset = 255 * (FRAGMENT_LEN - non_positive_count) as u32;
            min_distance =
                min_distance.min(offset + compute_l1_distance(a, b) - 2 * compute_l1_distance(a, &mixed));
        }
    }
    min_distance
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn create_folded_fragments(weights: &Weights, values: [Fragment; 2]) -> Fragments {
        let mut fragments = Fragments::new(values);
        weights.fold_into(&mut fragments);
        fragments
    }

    #[test]
    fn uniform_weights_give_minimum_l1_distance() {
        let [a, b] = [[10, 100], [255, 97]]
            .map(|pair| create_folded_fragments(&Weights::UNIFORM, pair.map(|value| [value; FRAGMENT_LEN])));
        assert_eq!(a.as_bytes(), [&[10; FRAGMENT_LEN][..], &[100; FRAGMENT_LEN], &[0]].concat());
        assert_eq!((compute_distance(&a, &b), compute_distance(&b, &a)), (600, 600));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), cases: 64, ..<_>::default() })]

        #[test]
        fn folding_computes_equation_9(
            w: [i8; FRAGMENT_LEN],
            a: [Fragment; 2],
            b: [Fragment; 2],
            max_weight in -128i8..,
        ) {
            // With these multiples no product needs rounding, so the result is exact.
            let weights = Weights(w.map(|weight| weight.min(max_weight) & !15));
            let [a, b] = [a, b].map(|pair| pair.map(|fragment| fragment.map(|value| value & !7)));
            let h = |x: &Fragment, y: &Fragment| -> i32 {
                let compute_term = |k: usize| i32::from(weights.0[k]) * i32::from(x[k].abs_diff(y[k])) / 128;
                (0..FRAGMENT_LEN).map(compute_term).sum()
            };
            let score = a.iter().flat_map(|x| b.iter().map(|y| h(x, y))).max().unwrap();
            let offset = 255 * weights.0.iter().filter(|&&weight| weight > 0).count() as i32;
            let [a, b] = [a, b].map(|values| create_folded_fragments(&weights, values));
            prop_assert_eq!(compute_distance(&a, &b) as i32, offset - score);
        }

        #[test]
        fn distance_is_in_range_for_any_bytes(a: [u8; 401], b: [u8; 401]) {
            let [a, b]: [Fragments; 2] = zerocopy::transmute!([a, b]);
            prop_assert!(compute_distance(&a, &b) <= 51_000);
        }
    }
}
