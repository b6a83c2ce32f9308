//! The appearance metric of a model: learned at a site, or built in.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::calibration::Calibration;
use super::histograms::Signature;
use super::projection::{self, Embedding, Projection};
use super::similarity::{Appearance, Cohort};
use crate::stage::{Stage, StageObserver};

/// The signature's part of a trained model, read in place. Any bytes are valid.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LearnedMetric {
    /// The discriminative projection.
    pub projection: Projection,
    /// The reference embeddings from which hubness is estimated.
    pub cohort: Cohort,
}

/// Converts signatures to their stored form. Results of different metrics are not comparable.
#[derive(Clone, Copy, Debug)]
pub enum Metric<'a> {
    /// A fixed projection that needs no training data.
    BuiltIn,
    /// Trained, with or without labels.
    Learned(&'a LearnedMetric),
}

impl Metric<'_> {
    /// Projects `signature` to an embedding.
    pub fn compute_embedding(self, signature: &Signature, observer: &mut dyn StageObserver) -> Embedding {
        let embedding = match self {
            Self::BuiltIn => projection::compute_count_sketch(signature),
            Self::Learned(learned) => learned.projection.project_signature(signature),
        };
        observer.on_stage(Stage::Projection, embedding.as_bytes());
        embedding
    }

    /// Adds the hubness to `embedding`, given the `calibration` of its camera.
    pub fn compute_appearance(self, embedding: Embedding, calibration: &Calibration) -> Appearance {
        let hubness = match self {
            Self::BuiltIn => 0,
            Self::Learned(learned) => learned.cohort.compute_hubness(&embedding, calibration),
        };
        Appearance::new(embedding, hubness)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::signature::{COMPONENT_COUNT, Output};

    #[test]
    fn output_is_centred_and_scaled_sum_of_components() {
        let (mut learned, mut signature) = (LearnedMetric::new_zeroed(), Signature::new());
        signature.0[2][7] = 2048;
        learned.projection.strip_weights[5][7] = -50;
        let output = &mut learned.projection.outputs[9];
        output.weights[2 * COMPONENT_COUNT + 5] = 3;
        (output.centre, output.gain) = ((-100).into(), (1 << (Output::GAIN_BITS - 2)).into());
        let embedding = Metric::Learned(&learned).compute_embedding(&signature, &mut ());
        assert_eq!(embedding.0[8..11], [0, -50, 0]);
    }

    #[test]
    fn extreme_weights_saturate() {
        let mut learned = LearnedMetric::new_zeroed();
        for (byte, value, expected) in [(127, i16::MAX, -128), (128, i16::MIN, -128), (128, i16::MAX, -128)] {
            learned.as_mut_bytes().fill(byte);
            let metric = Metric::Learned(&learned);
            let embedding = metric.compute_embedding(&Signature([[value; _]; _]), &mut ());
            assert_eq!(metric.compute_appearance(embedding, &Calibration::new()).embedding.0, [expected; _]);
        }
    }

    #[test]
    fn built_in_projection_uses_every_feature() {
        let mut signature = Signature::new();
        for index in 0..signature.0.as_flattened().len() {
            signature.0.as_flattened_mut()[index] = 1120;
            let embedding = Metric::BuiltIn.compute_embedding(&signature, &mut ());
            assert_eq!(embedding.0.iter().map(|value| value.unsigned_abs()).sum::<u8>(), 10);
            signature.zero();
        }
    }
}
