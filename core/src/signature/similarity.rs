//! The similarity of two embeddings, after subtracting each camera's mean.
//!
//! The distance of centred embeddings `a` and `b` is `|a - b|² / (|a|² + |b|²)`, which approximates one minus
//! their cosine without a square root. A norm is unreliable until the camera's mean is known, so each squared
//! norm is shrunk towards [`TARGET_VARIANCE`], more strongly for a calibration with fewer samples. The score
//! is one minus that distance, minus a hubness penalty.

use zerocopy::little_endian::{I16, U16};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::calibration::Calibration;
use super::projection::{DIMENSION_COUNT, Embedding, TARGET_VARIANCE};
use crate::math::kernel::compute_centred_products;

/// The similarity of identical embeddings: scores are Q12. Impostors score about zero.
pub const ONE: i32 = 1 << 12;

/// Fraction bits of [`compute_confidence`].
const CONFIDENCE_BITS: u32 = 6;
/// The number of nearest cohort members from which hubness is estimated.
const NEIGHBOUR_COUNT: usize = 4;

/// The stored form of a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Appearance {
    /// The embedding, with the camera's mean not subtracted.
    pub embedding: Embedding,
    /// The hubness, which is within ±[`ONE`]. Bit 14 is inverted for a monochrome track.
    attributes: I16,
}

impl Appearance {
    const MONOCHROME_BIT: i16 = 1 << 14;

    /// Creates the appearance of a track in colour, with a `hubness` within ±[`ONE`].
    pub(super) fn new(embedding: Embedding, hubness: i16) -> Self {
        Self { embedding, attributes: hubness.into() }
    }

    /// The similarity to the cohort, relative to the average, in Q12. A common appearance, such as a dark
    /// coat and jeans, is similar to many people, so a match with it is weaker evidence.
    #[inline]
    pub fn get_hubness(&self) -> i32 {
        (self.attributes.get() << 2 >> 2).into()
    }

    /// Whether the track's frames had no colour.
    #[inline]
    pub fn is_monochrome(&self) -> bool {
        (self.attributes.get() & Self::MONOCHROME_BIT != 0) != (self.attributes.get() < 0)
    }

    /// A copy for which [`Self::is_monochrome`] returns `is_monochrome`.
    #[must_use]
    pub fn with_monochrome(self, is_monochrome: bool) -> Self {
        let attributes = self.get_hubness() as i16 ^ if is_monochrome { Self::MONOCHROME_BIT } else { 0 };
        Self { attributes: attributes.into(), ..self }
    }
}

impl From<Embedding> for Appearance {
    /// The appearance of a track in colour, with no hubness.
    fn from(embedding: Embedding) -> Self {
        Self::new(embedding, 0)
    }
}

/// Embeddings of people from the site, from which hubness is estimated.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Cohort {
    /// Centred embeddings.
    pub members: [Embedding; Self::CAPACITY],
    /// The number of `members` in use.
    pub len: U16,
    /// The mean of [`Self::compute_neighbour_similarity`] over the training data.
    pub mean_similarity: I16,
}

impl Cohort {
    /// The maximum of `len`.
    pub const CAPACITY: usize = 128;

    /// The mean similarity of `embedding` to its 4 nearest `members`, which are centred. `None` if there are
    /// fewer than 4.
    pub fn compute_neighbour_similarity<'a>(
        members: impl IntoIterator<Item = &'a Embedding>,
        embedding: &Embedding,
        calibration: &Calibration,
    ) -> Option<i32> {
        let query = Query::new(&Appearance::from(*embedding), calibration);
        let mut top_scores = [i32::MIN; NEIGHBOUR_COUNT];
        for member in members {
            let mut score = ONE - query.compute_distance(member, &[0; DIMENSION_COUNT], query.confidence);
            for neighbour_score in &mut top_scores {
                (*neighbour_score, score) = (score.max(*neighbour_score), score.min(*neighbour_score));
            }
        }
        (!top_scores.contains(&i32::MIN)).then(|| top_scores.iter().sum::<i32>() / NEIGHBOUR_COUNT as i32)
    }

    /// The neighbour similarity minus `mean_similarity`, scaled by the confidence of `calibration`.
    pub(super) fn compute_hubness(&self, embedding: &Embedding, calibration: &Calibration) -> i16 {
        let members = self.members.iter().take(self.len.get().into());
        let Some(mean) = Self::compute_neighbour_similarity(members, embedding, calibration) else {
            return 0;
        };
        let excess = (mean - i32::from(self.mean_similarity.get())).clamp(-ONE, ONE);
        ((excess * compute_confidence(calibration)) >> CONFIDENCE_BITS) as i16
    }
}

/// A probe's appearance, preprocessed for comparison with many others.
#[derive(Clone, Debug)]
pub struct Query {
    centred: Embedding,
    squared_norm: i32,
    confidence: i32,
    hubness: i32,
}

impl Query {
    /// Preprocesses `probe`, given the `calibration` of its camera.
    pub fn new(probe: &Appearance, calibration: &Calibration) -> Self {
        let centred = calibration.subtract_mean(&probe.embedding);
        let (_, squared_norm) = compute_centred_products(&centred.0, &centred.0, &[0; DIMENSION_COUNT]);
        Self {
            centred,
            squared_norm,
            confidence: compute_confidence(calibration),
            hubness: probe.get_hubness(),
        }
    }

    /// The similarity of the probe and `other`, given the `calibration` of the camera of `other`. It is
    /// symmetric: [`ONE`] for equal centred embeddings, and at least -8 times that for any bytes.
    #[inline]
    pub fn compute_similarity(&self, other: &Appearance, calibration: &Calibration) -> i32 {
        let distance =
            self.compute_distance(&other.embedding, &calibration.centre, compute_confidence(calibration));
        let hubness = (self.hubness + other.get_hubness()).clamp(-ONE / 2, ONE);
        // The penalty is 3/8 of the hubness. It falls to zero with the distance, so that no score exceeds
        // that of identical embeddings.
        ONE - distance - hubness * (3 * distance.min(ONE / 4) / 2) / ONE
    }

    /// The distance to `other - centre`, in Q12, at most 8.
    #[inline]
    fn compute_distance(&self, other: &Embedding, centre: &[i8; DIMENSION_COUNT], confidence: i32) -> i32 {
        let (product, squared_norm) = compute_centred_products(&self.centred.0, &other.0, centre);
        let squared_distance = (self.squared_norm + squared_norm - 2 * product) as u32;
        let shrink_norm = |squared_norm: i32, confidence: i32| {
            TARGET_VARIANCE + (((squared_norm - TARGET_VARIANCE) * confidence) >> CONFIDENCE_BITS)
        };
        let scale =
            (shrink_norm(self.squared_norm, self.confidence) + shrink_norm(squared_norm, confidence)) as u32;
        // The squared distance is below 2²³, so the 12 fraction bits are split between numerator and
        // denominator.
        ((squared_distance << 9) / (scale >> 3)).min(8 * ONE as u32) as i32
    }
}

/// The weight of a norm measured from the mean of `calibration`: 0 with no samples, and always below 1.
fn compute_confidence(calibration: &Calibration) -> i32 {
    let sample_count = i32::from(calibration.get_sample_count());
    (sample_count << CONFIDENCE_BITS) / (sample_count + 8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One of a set of orthogonal embeddings of the target variance, with a camera `bias` added.
    fn create_appearance(id: usize, bias: i8) -> Appearance {
        let value = |index: usize| bias + if (index & id).count_ones().is_multiple_of(2) { 10 } else { -10 };
        Embedding(core::array::from_fn(value)).into()
    }

    #[test]
    fn calibration_removes_camera_bias() {
        let calibrate = |bias| {
            Calibration::from_embeddings(
                &(1..100).map(|id| create_appearance(id, bias).embedding).collect::<Vec<_>>(),
            )
        };
        let query = Query::new(&create_appearance(1, 30), &calibrate(30));
        assert!(query.compute_similarity(&create_appearance(1, -20), &Calibration::new()) < 0);
        assert!(query.compute_similarity(&create_appearance(1, -20), &calibrate(-20)) > ONE * 99 / 100);
        assert!(query.compute_similarity(&create_appearance(2, -20), &calibrate(-20)).abs() < ONE / 50);
    }

    #[test]
    fn hubness_lowers_similarity() {
        let mut cohort = Cohort {
            members: [create_appearance(1, 0).embedding; _],
            len: 3.into(),
            mean_similarity: 400.into(),
        };
        let calibration = Calibration::from_embeddings(&[Embedding([0; _]); 56]);
        assert_eq!(
            cohort.compute_hubness(&create_appearance(1, 0).embedding, &calibration),
            0,
            "too few members"
        );
        cohort.len.set(4);
        assert_eq!(
            cohort.compute_hubness(&create_appearance(1, 0).embedding, &calibration),
            (4096 - 400) / 8 * 7
        );
        assert_eq!(cohort.compute_hubness(&create_appearance(2, 0).embedding, &calibration), -400 / 8 * 7);

        let hub = Appearance::new(create_appearance(1, 0).embedding, 1024);
        assert_eq!(
            Query::new(&create_appearance(2, 0), &calibration).compute_similarity(&hub, &calibration),
            -384
        );
        assert_eq!(Query::new(&hub, &calibration).compute_similarity(&hub, &calibration), ONE);
    }

    #[test]
    fn monochrome_bit_is_independent_of_hubness() {
        for (hubness, colour_bytes, monochrome_bytes) in
            [(4096, [0, 0x10], [0, 0x50]), (-2, [0xfe, 0xff], [0xfe, 0xbf])]
        {
            let colour = Appearance::new(Embedding([0; _]), hubness);
            let monochrome = colour.with_monochrome(true);
            assert!(colour.as_bytes().ends_with(&colour_bytes) && !colour.is_monochrome());
            assert!(monochrome.as_bytes().ends_with(&monochrome_bytes) && monochrome.is_monochrome());
            assert_eq!(
                (monochrome.get_hubness(), monochrome.with_monochrome(false)),
                (hubness.into(), colour)
            );
        }
    }

    fn generate_from_bytes<T: FromBytes + core::fmt::Debug>() -> impl Strategy<Value = T> {
        let noise = prop::collection::vec(any::<u8>(), size_of::<T>());
        let extreme = prop::sample::select(&[0, 127, 128, 255]).prop_map(|byte| vec![byte; size_of::<T>()]);
        prop_oneof![noise, extreme].prop_map(|bytes| T::read_from_bytes(&bytes).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn similarity_is_symmetric_and_in_range_for_any_bytes(
            [a, b] in prop::array::uniform(generate_from_bytes::<Appearance>()),
            [mut calibration_a, calibration_b] in prop::array::uniform(generate_from_bytes::<Calibration>()),
            is_updated: bool,
        ) {
            if is_updated {
                calibration_a.observe(&b.embedding);
            }
            let score = Query::new(&a, &calibration_a).compute_similarity(&b, &calibration_b);
            prop_assert!((-8 * ONE..=ONE).contains(&score));
            prop_assert_eq!(score, Query::new(&b, &calibration_b).compute_similarity(&a, &calibration_a));
        }
    }
}
