//! The stored form of a spatiogram, and the metrics of the differential spatiogram of two.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::colour::COMPACT_BIN_COUNT;
use crate::math::fixed::{round_div, round_shift};
use crate::math::kernel::compute_squared_distance;

/// Horizontal strips in a crop.
pub const STRIP_COUNT: usize = 8;
/// A Bhattacharyya distance of 1, between histograms with no colour in common.
pub const ONE: u32 = ROOT_ONE * ROOT_ONE;
/// The fixed-point 1 of the square root of a distance, and of IaM.
const ROOT_ONE: u32 = 255;
/// The square root of a bin that holds all pixels of its strip. It has 7 bits, so that differences fit in a
/// byte.
const FULL_BIN: u32 = 127;
/// Pairs of strips.
pub const PAIR_COUNT: usize = STRIP_COUNT * (STRIP_COUNT - 1) / 2;

/// A squared distance divided by this is an index into [`ROOT_DISTANCE`].
const STEP: u32 = 32;
/// √D. Histograms sum to 1, so D² = 1 − Σ√(pq) = ½ Σ(√p − √q)², a form that rounding cannot make negative.
static ROOT_DISTANCE: [u8; 1024] = {
    let mut table = [0; 1024];
    let mut index = 0;
    while index < table.len() {
        let fourth_power = (index as u64 * STEP as u64) * (2 * ROOT_ONE as u64).pow(4)
            / (2 * FULL_BIN as u64 * FULL_BIN as u64);
        let root = fourth_power.isqrt().isqrt().div_ceil(2);
        table[index] = if root < 255 { root as u8 } else { 255 };
        index += 1;
    }
    table
};

#[inline(never)]
fn compute_root_distance<const BIN_COUNT: usize>(a: &[u8; BIN_COUNT], b: &[u8; BIN_COUNT]) -> u32 {
    /// The fourth root of 1/[`STEP`], in Q8.
    const FINE_SCALE: u32 = 108;
    let squared_distance = compute_squared_distance(a, b);
    match ROOT_DISTANCE.get(squared_distance as usize) {
        // The curve is steep near zero, so there the same table is indexed without dividing by `STEP`.
        Some(&root) => round_shift(u32::from(root) * FINE_SCALE, 8),
        None => ROOT_DISTANCE
            .get(round_div(squared_distance, STEP) as usize)
            .map_or(ROOT_ONE, |&root| root.into()),
    }
}

/// The colour histograms of one person's strips, and the distances between them.
///
/// ```text
/// 0                             8 × BIN_COUNT
/// | √histogram of each strip    | IaM(1,0), IaM(2,0), IaM(2,1), ... IaM(7,6) |
/// ```
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Spatiogram<const BIN_COUNT: usize = COMPACT_BIN_COUNT> {
    roots: [[u8; BIN_COUNT]; STRIP_COUNT],
    intra_distances: [u8; PAIR_COUNT],
}

/// A scalar metric of a differential spatiogram. Lower is more similar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The sum of IrV, in units of 1/[`ONE`].
    Trace,
    /// The product of IrV, as the sum of log₂(IrV × [`ONE`]) in Q16. Each factor is at least 1/255.
    Determinant,
    /// The sum of every entry, in units of 1/[`ONE`].
    Sum,
}

impl Metric {
    /// Every metric.
    pub const ALL: [Self; 3] = [Self::Trace, Self::Determinant, Self::Sum];
}

impl<const BIN_COUNT: usize> Spatiogram<BIN_COUNT> {
    pub(super) fn new(counts: &[[u16; BIN_COUNT]; STRIP_COUNT]) -> Self {
        let mut spatiogram = Self { roots: [[0; BIN_COUNT]; STRIP_COUNT], intra_distances: [0; PAIR_COUNT] };
        for (roots, counts) in spatiogram.roots.iter_mut().zip(counts) {
            let total = counts.iter().map(|&count| u32::from(count)).sum::<u32>().max(1);
            for (root, &count) in roots.iter_mut().zip(counts) {
                *root = (u32::from(count) * (2 * FULL_BIN).pow(2) / total).isqrt().div_ceil(2) as u8;
            }
        }
        for (distance, (i, j)) in spatiogram
            .intra_distances
            .iter_mut()
            .zip((0..STRIP_COUNT).flat_map(|i| (0..i).map(move |j| (i, j))))
        {
            *distance =
                round_div(compute_root_distance(&spatiogram.roots[i], &spatiogram.roots[j]).pow(2), ROOT_ONE)
                    as u8;
        }
        spatiogram
    }

    /// IaM below its diagonal, row by row: the distances between this person's strips, in 255ths.
    pub fn get_intra_distances(&self) -> &[u8; PAIR_COUNT] {
        &self.intra_distances
    }

    /// IrV: the distance of each strip from the same strip of `other`, in units of 1/[`ONE`].
    pub fn compute_inter_distances(&self, other: &Self) -> [u32; STRIP_COUNT] {
        self.compute_root_inter_distances(other).map(|root| root * root)
    }

    /// Computes `metric` of the differential spatiogram of `self` and `other`.
    pub fn compute_metric(&self, other: &Self, metric: Metric) -> u32 {
        match metric {
            Metric::Trace => self.compute_inter_distances(other).iter().sum(),
            Metric::Determinant => self
                .compute_inter_distances(other)
                .map(|distance| compute_log2(distance.max(ONE / 255)))
                .iter()
                .sum(),
            Metric::Sum => compute_distance(self, other),
        }
    }

    #[inline]
    fn compute_root_inter_distances(&self, other: &Self) -> [u32; STRIP_COUNT] {
        core::array::from_fn(|strip| compute_root_distance(&self.roots[strip], &other.roots[strip]))
    }
}

/// The node's metric, [`Metric::Sum`]: at most 36 × [`ONE`].
pub fn compute_distance<const BIN_COUNT: usize>(a: &Spatiogram<BIN_COUNT>, b: &Spatiogram<BIN_COUNT>) -> u32 {
    let roots = a.compute_root_inter_distances(b);
    // Instantiated for each row `I`, so that the loop has a constant length and is unrolled.
    #[inline(always)]
    fn sum_row<const I: usize>(
        roots: &[u32; STRIP_COUNT],
        a: &[u8; PAIR_COUNT],
        b: &[u8; PAIR_COUNT],
    ) -> u32 {
        let intra_difference = |j: usize| u32::from(a[I * (I - 1) / 2 + j].abs_diff(b[I * (I - 1) / 2 + j]));
        roots[I] * (0..I).fold(ROOT_ONE * roots[I], |sum, j| sum + intra_difference(j) * roots[j])
    }
    let (r, a, b) = (&roots, &a.intra_distances, &b.intra_distances);
    let upper =
        ROOT_ONE * r[0] * r[0] + sum_row::<1>(r, a, b) + sum_row::<2>(r, a, b) + sum_row::<3>(r, a, b);
    (upper + sum_row::<4>(r, a, b) + sum_row::<5>(r, a, b) + sum_row::<6>(r, a, b) + sum_row::<7>(r, a, b))
        / ROOT_ONE
}

/// log₂ in Q16, rounded down, of a value from 1 to 65,535. Each squaring yields one more bit.
fn compute_log2(value: u32) -> u32 {
    let mut log = value.ilog2();
    let mut mantissa = value << (15 - log);
    for _ in 0..16 {
        let carry = (mantissa * mantissa) >> 31;
        (log, mantissa) = (2 * log + carry, (mantissa * mantissa) >> (15 + carry));
    }
    log
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A spatiogram in which each strip has only the colour that `get_bin` returns for it.
    fn create_spatiogram(get_bin: impl Fn(usize) -> usize) -> Spatiogram {
        Spatiogram::new(&core::array::from_fn(|strip| {
            core::array::from_fn(|k| u16::from(k == get_bin(strip)))
        }))
    }

    #[test]
    fn metrics_match_worked_example() {
        let (uniform, two_colour) = (create_spatiogram(|_| 0), create_spatiogram(|strip| 1 + strip / 4));
        assert_eq!(two_colour.get_intra_distances()[..10], [0, 0, 0, 0, 0, 0, 255, 255, 255, 255]);
        assert_eq!(uniform.compute_inter_distances(&two_colour), [ONE; STRIP_COUNT]);
        assert_eq!(uniform.compute_metric(&two_colour, Metric::Trace), 8 * ONE);
        assert_eq!(uniform.compute_metric(&two_colour, Metric::Determinant), 8 * compute_log2(ONE));
        // The 16 pairs of an upper and a lower strip differ in `two_colour` and not in `uniform`.
        assert_eq!(uniform.compute_metric(&two_colour, Metric::Sum), (8 + 16) * ONE);
        assert_eq!(
            Metric::ALL.map(|metric| two_colour.compute_metric(&two_colour, metric)),
            [0, 8 * compute_log2(255), 0]
        );
    }

    #[test]
    fn log2_error_is_below_four_lsb() {
        for value in 1..=u32::from(u16::MAX) {
            let error = f64::from(value).log2() * 65536.0 - f64::from(compute_log2(value));
            assert!((0.0..4.0).contains(&error), "{value}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

        #[test]
        fn distance_is_symmetric_and_in_range_for_any_bytes(a: [u8; 284], b: [u8; 284]) {
            let [a, b]: [Spatiogram; 2] = zerocopy::transmute!([a, b]);
            prop_assert!(compute_distance(&a, &b) <= 36 * ONE);
            prop_assert_eq!(compute_distance(&a, &b), compute_distance(&b, &a));
        }
    }
}
