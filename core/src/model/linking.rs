//! The linking section of a model, read in place. Any bytes are valid.

use zerocopy::little_endian::{I16, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::threshold::Thresholds;
use crate::id::CameraId;
use crate::math::log_odds::{NAT, compute_sigmoid};

/// Delay bins: one a second below 4 s, then two an octave. The last starts at 13.7 hours and has no end.
pub const DELAY_BIN_COUNT: usize = 32;
/// Knots of a [`LikelihoodCurve`], one standard score apart.
pub const KNOT_COUNT: usize = 24;
/// The standard score of the first knot.
pub const FIRST_KNOT: i32 = -4;
/// Curves in a model: for centroids of 1, of 2 or 3, and of 4 or more tracks.
pub const CURVE_COUNT: usize = 3;
/// The maximum number of routes in a model: 16,128 bytes.
pub const MAX_ROUTE_COUNT: usize = 384;

/// The parts of a model that linking reads.
#[derive(Clone, Copy, Debug)]
pub struct LinkModel<'a> {
    /// [`LinkParameters::DEFAULT`] if the model has none.
    pub parameters: &'a LinkParameters,
    /// May be empty.
    pub routes: &'a [Route],
    /// Hold the false positive identification rate where the prior is flat.
    pub thresholds: &'a Thresholds,
    /// Whether the model was trained at one site, so that its thresholds may be far too low at another.
    pub is_trained: bool,
}

/// `ln p(standard score | same person) / p(standard score | impostor)`, piecewise linear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct LikelihoodCurve(pub [I16; KNOT_COUNT]);

impl LikelihoodCurve {
    const fn from_tenths(tenths: [i32; KNOT_COUNT]) -> Self {
        let (mut knots, mut index) = ([I16::ZERO; KNOT_COUNT], 0);
        while index < KNOT_COUNT {
            knots[index] = I16::new((tenths[index] * NAT / 10) as i16);
            index += 1;
        }
        Self(knots)
    }

    /// Returns the knot at or below `standard_score` (Q10), and the weight of the next knot, 0 to [`NAT`].
    pub fn locate_knot(standard_score: i32) -> (usize, i32) {
        let last = KNOT_COUNT as i32 - 1;
        let position = standard_score.saturating_sub(FIRST_KNOT * NAT).clamp(0, last * NAT);
        let index = (position / NAT).min(last - 1);
        (index as usize, position - index * NAT)
    }

    /// Returns the log likelihood ratio (Q10) at `standard_score` (Q10). It is constant beyond the knots.
    pub fn get_log_ratio(&self, standard_score: i32) -> i32 {
        let (index, weight) = Self::locate_knot(standard_score);
        let [low, high] = [index, index + 1].map(|index| i32::from(self.0[index].get()));
        low + (high - low) * weight / NAT
    }
}

/// Maps posterior log odds to a calibrated probability: `sigmoid(slope × log odds + offset)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct PlattScaling {
    /// Q10.
    pub slope: I16,
    /// Q10.
    pub offset: I16,
}

impl PlattScaling {
    /// Takes `slope` and `offset` in Q10.
    pub const fn new(slope: i16, offset: i16) -> Self {
        Self { slope: I16::new(slope), offset: I16::new(offset) }
    }

    /// Returns the probability (Q16) for `log_odds` (Q10).
    #[inline(never)]
    pub fn compute_probability(&self, log_odds: i32) -> u32 {
        let scaled = log_odds.clamp(-32 * NAT, 32 * NAT) * i32::from(self.slope.get()) / NAT;
        compute_sigmoid(scaled + i32::from(self.offset.get()))
    }
}

/// The fixed-size part of a model's linking section.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LinkParameters {
    /// The expected median of impostors' log distances, Q10.
    pub impostor_location: I16,
    /// The mean absolute deviation of impostors' log distances in validation, Q10.
    pub impostor_deviation: U16,
    /// Nonzero if the impostor distribution was measured, so that a scene can be compared with it.
    pub is_validated: u8,
    /// Indexed by [`Self::get_curve_index`].
    pub curves: [LikelihoodCurve; CURVE_COUNT],
    /// For the probability that a link joins two tracks of one person.
    pub link_scaling: PlattScaling,
    /// For the probability that a track is its person's first.
    pub arrival_scaling: PlattScaling,
}

impl LinkParameters {
    /// For the built-in model, and for every model that has no linking section.
    pub const DEFAULT: Self = Self {
        impostor_location: I16::ZERO,
        impostor_deviation: U16::new(150),
        is_validated: 0,
        curves: [
            LikelihoodCurve::from_tenths([
                -45, -45, -42, -35, -22, -6, 8, 20, 30, 38, 45, 51, 57, 63, 69, 75, 82, 90, 98, 106, 114,
                122, 130, 140,
            ]),
            LikelihoodCurve::from_tenths([
                -45, -45, -45, -42, -30, -15, 0, 14, 26, 36, 44, 51, 57, 63, 69, 75, 82, 90, 98, 106, 114,
                122, 130, 140,
            ]),
            LikelihoodCurve::from_tenths([
                -45, -45, -45, -45, -35, -22, -8, 7, 20, 32, 42, 50, 57, 63, 69, 75, 82, 90, 98, 106, 114,
                122, 130, 140,
            ]),
        ],
        link_scaling: PlattScaling::new(800, 900),
        arrival_scaling: PlattScaling::new(850, -1400),
    };

    /// Returns the log likelihood ratio (Q10) of `standard_score` (Q10) for a centroid of `track_count` tracks.
    #[inline(never)]
    pub fn get_log_ratio(&self, track_count: u8, standard_score: i32) -> i32 {
        self.curves[Self::get_curve_index(track_count)].get_log_ratio(standard_score)
    }

    /// Returns the index of the curve for a centroid of `track_count` tracks.
    pub fn get_curve_index(track_count: u8) -> usize {
        (track_count.max(1).ilog2() as usize).min(CURVE_COUNT - 1)
    }
}

/// The learned transit times from one camera to another, or back to itself. Sorted by [`Self::get_key`].
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Route {
    /// The camera of the previous sighting.
    pub origin: U32,
    /// The camera of the next sighting.
    pub destination: U32,
    /// How many departures `hazards` counts as against those that the node observes.
    pub weight: u8,
    /// Delays in lower bins are impossible.
    pub min_delay_bin: u8,
    /// For each delay bin, the probability that an identity not seen again before the bin appears at
    /// `destination` within it, as `-ln(probability)` in units of [`Self::HAZARD_STEP`].
    pub hazards: [u8; DELAY_BIN_COUNT],
}

impl Route {
    /// The unit of `hazards`: 1/16 nat.
    pub const HAZARD_STEP: i32 = NAT / 16;

    /// Returns `(origin, destination)`.
    pub fn get_key(&self) -> (CameraId, CameraId) {
        (CameraId(self.origin.get()), CameraId(self.destination.get()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curve_interpolates_between_knots_and_is_constant_beyond_them() {
        let curve = LikelihoodCurve(core::array::from_fn(|index| (100 * index as i16).into()));
        let scores = [i32::MIN, -4 * NAT, NAT / 2, 19 * NAT, i32::MAX];
        assert_eq!(scores.map(|score| curve.get_log_ratio(score)), [0, 0, 450, 2300, 2300]);
    }

    #[test]
    fn stored_sizes_are_fixed() {
        assert_eq!((size_of::<LinkParameters>(), size_of::<Route>()), (157, 42));
    }

    #[test]
    fn default_curves_are_monotonic() {
        assert!(LinkParameters::DEFAULT.curves.iter().all(|curve| curve.0.is_sorted()));
    }

    #[test]
    fn extreme_scaling_saturates() {
        let scaling = PlattScaling::new(i16::MIN, i16::MAX);
        assert_eq!([i32::MIN, i32::MAX].map(|log_odds| scaling.compute_probability(log_odds)), [1 << 16, 0]);
    }
}
