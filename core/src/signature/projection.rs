//! Projects a signature to the embedding that a record stores.

use zerocopy::little_endian::I32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::histograms::{FEATURE_COUNT, STRIP_COUNT, Signature};
use crate::math::kernel::compute_weighted_sum;

/// Outputs of the first step, for each strip.
pub const COMPONENT_COUNT: usize = 32;
/// Values in an embedding.
pub const DIMENSION_COUNT: usize = 128;
/// The mean squared distance of an embedding from its camera's mean, to which projections are scaled. It
/// leaves headroom for a camera whose mean is many standard deviations from those in training.
pub const TARGET_VARIANCE: i32 = 100 * DIMENSION_COUNT as i32;

/// A projected signature. It includes the bias of its camera.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Embedding(pub [i8; DIMENSION_COUNT]);

/// A learned linear map in two steps: each strip separately, then all strips together.
///
/// All strips share the weights of the first step. That takes 1/8 of the flash, and gives 8 training examples
/// for each track, so that a few dozen people are sufficient.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Projection {
    /// The weights of each component of a strip.
    pub strip_weights: [[i8; FEATURE_COUNT]; COMPONENT_COUNT],
    /// The second step.
    pub outputs: [Output; DIMENSION_COUNT],
}

/// One value of an embedding: `(weights · components - centre) × gain`, rounded and saturated.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Output {
    /// For each strip from the top, the weight of each component.
    pub weights: [i8; STRIP_COUNT * COMPONENT_COUNT],
    /// The weighted sum of the mean components.
    pub centre: I32,
    /// The scale factor, with [`Self::GAIN_BITS`] fraction bits.
    pub gain: I32,
}

impl Output {
    /// Fraction bits of [`Self::gain`].
    pub const GAIN_BITS: u32 = 30;

    fn compute_value(&self, components: &[i16; STRIP_COUNT * COMPONENT_COUNT]) -> i8 {
        let centred = compute_weighted_sum(&self.weights, components).saturating_sub(self.centre.get());
        let scaled = i64::from(centred) * i64::from(self.gain.get());
        ((scaled + (1 << (Self::GAIN_BITS - 1))) >> Self::GAIN_BITS).clamp(-128, 127) as i8
    }
}

impl Projection {
    /// The right shift of each component's weighted sum.
    pub const COMPONENT_SHIFT: u32 = 10;

    /// Applies the first step to `signature`.
    pub fn compute_components(&self, signature: &Signature) -> [i16; STRIP_COUNT * COMPONENT_COUNT] {
        let mut components = [0; _];
        for (features, components) in signature.0.iter().zip(components.as_chunks_mut::<COMPONENT_COUNT>().0)
        {
            for (weights, component) in self.strip_weights.iter().zip(components) {
                let sum = compute_weighted_sum(weights, features) >> Self::COMPONENT_SHIFT;
                *component = sum.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
            }
        }
        components
    }

    /// Applies both steps to `signature`.
    pub fn project_signature(&self, signature: &Signature) -> Embedding {
        let components = self.compute_components(signature);
        Embedding(core::array::from_fn(|index| self.outputs[index].compute_value(&components)))
    }
}

/// The projection that needs no training data: each feature is added to one output with a pseudo-random sign,
/// which preserves distances in expectation (a count sketch; Charikar et al., 2002).
pub(super) fn compute_count_sketch(signature: &Signature) -> Embedding {
    /// Scales the variance of embeddings to about [`TARGET_VARIANCE`].
    const DIVISOR: i32 = 112;
    let (mut sums, mut state) = ([0; DIMENSION_COUNT], 1u32);
    for (index, &value) in signature.0.as_flattened().iter().enumerate() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        sums[index % DIMENSION_COUNT] += if state >> 31 == 0 { value.into() } else { -i32::from(value) };
    }
    Embedding(sums.map(|sum: i32| (sum / DIVISOR).clamp(-128, 127) as i8))
}
