//! Estimates the bias of a camera as the running mean of its embeddings.

use zerocopy::little_endian::{I16, U16};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::projection::{DIMENSION_COUNT, Embedding};

/// Fraction bits of the running mean.
const MEAN_BITS: u32 = 8;
/// The weight, in samples, of the prior mean of zero. Without it the first embedding at every camera would be
/// centred to zero, and so match the first embedding at every other camera.
const PRIOR_SAMPLE_COUNT: i32 = 1;
/// The approximate window of the running mean, in samples.
const MAX_SAMPLE_COUNT: u16 = 128;

/// The mean embedding of one camera. Any bytes are valid, and all zeros means no samples.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Calibration {
    /// `mean`, rounded, so that scoring subtracts four values at a time.
    pub(super) centre: [i8; DIMENSION_COUNT],
    mean: [I16; DIMENSION_COUNT],
    sample_count: U16,
}

impl Calibration {
    /// The minimum sample count of [`Self::to_snapshot`].
    pub const MIN_SNAPSHOT_SAMPLE_COUNT: u16 = 32;

    /// A calibration with no samples.
    pub const fn new() -> Self {
        Self { centre: [0; _], mean: [I16::ZERO; _], sample_count: U16::ZERO }
    }

    /// The calibration of a camera with these `embeddings`. Their order has no effect.
    pub fn from_embeddings<'a>(embeddings: impl IntoIterator<Item = &'a Embedding>) -> Self {
        let (mut sums, mut sample_count) = ([0i64; DIMENSION_COUNT], 0);
        for embedding in embeddings {
            sums.iter_mut().zip(embedding.0).for_each(|(sum, value)| *sum += i64::from(value));
            sample_count += 1;
        }
        let mut calibration =
            Self { sample_count: U16::new(sample_count.min(MAX_SAMPLE_COUNT.into()) as u16), ..Self::new() };
        for (index, sum) in sums.into_iter().enumerate() {
            calibration.set_mean(
                index,
                ((sum << MEAN_BITS) / (sample_count + i64::from(PRIOR_SAMPLE_COUNT))) as i32,
            );
        }
        calibration
    }

    /// Updates the mean with `embedding`.
    ///
    /// Skip a track that matches an earlier track of the same camera. Otherwise one person who passes
    /// repeatedly dominates the mean, and their centred embedding approaches zero.
    pub fn observe(&mut self, embedding: &Embedding) {
        self.sample_count.set(self.get_sample_count().min(MAX_SAMPLE_COUNT - 1) + 1);
        let divisor = i32::from(self.get_sample_count()) + PRIOR_SAMPLE_COUNT;
        for (index, value) in embedding.0.into_iter().enumerate() {
            let mean = i32::from(self.mean[index].get());
            self.set_mean(index, mean + ((i32::from(value) << MEAN_BITS) - mean) / divisor);
        }
    }

    /// The number of samples in the mean. It saturates at 128, after which older samples decay.
    pub fn get_sample_count(&self) -> u16 {
        self.sample_count.get().min(MAX_SAMPLE_COUNT)
    }

    /// Returns the form that may be stored or sent, or `None` if the mean has too few samples.
    ///
    /// Subtracting the other samples from an exact mean gives the remaining one. So the mean is rounded to a step of
    /// at least 256 times the weight of one sample, which buries that sample in the rounding error.
    pub fn to_snapshot(&self) -> Option<Self> {
        let sample_count = self.get_sample_count();
        let step: i32 = match sample_count {
            ..Self::MIN_SNAPSHOT_SAMPLE_COUNT => return None,
            Self::MIN_SNAPSHOT_SAMPLE_COUNT..64 => 8,
            64..MAX_SAMPLE_COUNT => 4,
            _ => 2,
        } << MEAN_BITS;
        let mut snapshot = Self { sample_count: sample_count.into(), ..Self::new() };
        for (index, mean) in self.mean.iter().enumerate() {
            snapshot.set_mean(index, (i32::from(mean.get()) + step / 2).min(i16::MAX.into()) & -step);
        }
        Some(snapshot)
    }

    fn set_mean(&mut self, index: usize, mean: i32) {
        self.mean[index].set(mean as i16);
        self.centre[index] = ((mean + (1 << (MEAN_BITS - 1))) >> MEAN_BITS).min(127) as i8;
    }

    /// `embedding` minus the camera's mean, saturated.
    pub fn subtract_mean(&self, embedding: &Embedding) -> Embedding {
        Embedding(core::array::from_fn(|index| embedding.0[index].saturating_sub(self.centre[index])))
    }
}

impl Default for Calibration {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_converges_from_prior_and_then_decays_slowly() {
        let (mut calibration, embedding) = (Calibration::new(), Embedding([100; _]));
        calibration.observe(&embedding);
        assert_eq!((calibration.get_sample_count(), calibration.centre[0]), (1, 50));
        (1..99).for_each(|_| calibration.observe(&embedding));
        assert_eq!(calibration.centre, Calibration::from_embeddings(&[embedding; 99]).centre);
        assert_eq!(calibration.subtract_mean(&embedding).0[0], 1);

        (0..100_000).for_each(|_| calibration.observe(&embedding));
        (0..MAX_SAMPLE_COUNT).for_each(|_| calibration.observe(&Embedding([0; _])));
        assert_eq!((calibration.get_sample_count(), calibration.centre[0]), (MAX_SAMPLE_COUNT, 37));
    }

    #[test]
    fn snapshot_is_coarser_with_fewer_samples_and_is_idempotent() {
        let cases = [
            (31, 11, None),
            (32, 11, Some(8)),
            (64, 11, Some(12)),
            (128, 11, Some(10)),
            (999, 127, Some(126)),
        ];
        for (sample_count, value, expected_centre) in cases {
            let snapshot =
                Calibration::from_embeddings(&vec![Embedding([value; _]); sample_count]).to_snapshot();
            assert_eq!(snapshot.as_ref().map(|snapshot| snapshot.centre[0]), expected_centre);
            assert_eq!(snapshot.as_ref().and_then(Calibration::to_snapshot), snapshot);
        }
    }
}
