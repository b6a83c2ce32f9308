//! The declaration of every cue.
//!
//! To add a cue, append a row to [`with_cue_table`] and implement [`CueMethod`] for its accumulator. `Cue`,
//! `Cues`, `Describer`, `Features`, `Record`, `Probe` and the fusion of scores are generated from the table.
//!
//! The row order is the byte order in records and in the fusion weights of a model file, so a new row
//! also needs a new model format version.

use super::dvr::{self, Fragments, Gait};
use super::spatiogram::{self, Spatiogram, Strips};
use crate::crop::Crop;
use crate::signature::{Appearance, Calibration, Histograms, Metric, Query, Scratch, Signature};
use crate::stage::StageObserver;

/// Invokes the macro `$generate` with one row for each cue:
///
/// ```text
/// Variant { json_name: Accumulator => field_of_features: Features => field_of_record: Stored }
/// ```
macro_rules! with_cue_table {
    ($generate:ident) => {
        $generate! {
            /// The strip signature: colour and texture, under a projection.
            Signature {
                signature: $crate::signature::Histograms
                    => signature: $crate::signature::Signature
                    => appearance: $crate::signature::Appearance
            }
            /// The differential spatiogram: a colour histogram for each strip.
            Spatiogram {
                spatiogram: $crate::describe::spatiogram::Strips
                    => spatiogram: $crate::describe::spatiogram::Spatiogram
                    => spatiogram: $crate::describe::spatiogram::Spatiogram
            }
            /// Discriminative video ranking: space-time gradients of two gait fragments.
            Dvr {
                dvr: $crate::describe::dvr::Gait
                    => fragments: $crate::describe::dvr::Fragments
                    => fragments: $crate::describe::dvr::Fragments
            }
        }
    };
}
pub(crate) use with_cue_table;

/// The parameters that the cues read from a model.
pub struct CueParameters<'a> {
    pub metric: Metric<'a>,
    pub dvr_weights: &'a dvr::Weights,
}

/// The steps of one cue, from crops to a score.
///
/// `Self` is the accumulator: the state of one track. It also has `reset`, and a `const fn new` whose
/// result is all zero bytes.
pub trait CueMethod {
    /// The description of a track, which is independent of the model.
    type Features;
    /// The cue's part of a record.
    type Stored;
    /// A probe's `Stored`, preprocessed for comparison with many others.
    type Query<'a>;

    /// Adds `crop` as the next frame.
    fn add_crop(&mut self, crop: &Crop, scratch: &mut Scratch, observer: &mut dyn StageObserver);

    /// Writes the `features` of the frames so far.
    fn compute_features(&self, features: &mut Self::Features, observer: &mut dyn StageObserver);

    /// Applies the model's `parameters` to `features`.
    fn encode_features(
        features: &Self::Features,
        parameters: &CueParameters,
        observer: &mut dyn StageObserver,
    ) -> Self::Stored;

    /// Updates the values of `stored` that depend on its camera's calibration, if there are any.
    fn apply_calibration(_stored: &mut Self::Stored, _: &CueParameters, _: &Calibration) {}

    /// Preprocesses `probe`, given the `calibration` of its camera.
    fn prepare_query<'a>(probe: &'a Self::Stored, calibration: &Calibration) -> Self::Query<'a>;

    /// Scores `other`, given the `calibration` of its camera. Higher is more similar. The result is
    /// within ±2²³ for any bytes.
    fn compute_score(query: &Self::Query<'_>, other: &Self::Stored, calibration: &Calibration) -> i32;
}

impl CueMethod for Histograms {
    type Features = Signature;
    type Stored = Appearance;
    type Query<'a> = Query;

    fn add_crop(&mut self, crop: &Crop, scratch: &mut Scratch, observer: &mut dyn StageObserver) {
        self.push(crop, scratch, observer);
    }

    fn compute_features(&self, signature: &mut Signature, observer: &mut dyn StageObserver) {
        self.finish(signature, observer);
    }

    fn encode_features(
        signature: &Signature,
        parameters: &CueParameters,
        observer: &mut dyn StageObserver,
    ) -> Appearance {
        Appearance::from(parameters.metric.compute_embedding(signature, observer))
            .with_monochrome(signature.is_monochrome())
    }

    fn apply_calibration(appearance: &mut Appearance, parameters: &CueParameters, calibration: &Calibration) {
        let calibrated = parameters.metric.compute_appearance(appearance.embedding, calibration);
        *appearance = calibrated.with_monochrome(appearance.is_monochrome());
    }

    fn prepare_query(probe: &Appearance, calibration: &Calibration) -> Query {
        Query::new(probe, calibration)
    }

    #[inline]
    fn compute_score(query: &Query, other: &Appearance, calibration: &Calibration) -> i32 {
        query.compute_similarity(other, calibration)
    }
}

impl CueMethod for Strips {
    type Features = Spatiogram;
    type Stored = Spatiogram;
    type Query<'a> = &'a Spatiogram;

    fn add_crop(&mut self, crop: &Crop, _: &mut Scratch, observer: &mut dyn StageObserver) {
        self.push(crop, observer);
    }

    fn compute_features(&self, spatiogram: &mut Spatiogram, observer: &mut dyn StageObserver) {
        *spatiogram = self.finish(observer);
    }

    fn encode_features(spatiogram: &Spatiogram, _: &CueParameters, _: &mut dyn StageObserver) -> Spatiogram {
        spatiogram.clone()
    }

    fn prepare_query<'a>(probe: &'a Spatiogram, _: &Calibration) -> &'a Spatiogram {
        probe
    }

    #[inline]
    fn compute_score(query: &&Spatiogram, other: &Spatiogram, _: &Calibration) -> i32 {
        -(spatiogram::compute_distance(query, other) as i32)
    }
}

impl CueMethod for Gait {
    type Features = Fragments;
    type Stored = Fragments;
    type Query<'a> = &'a Fragments;

    fn add_crop(&mut self, crop: &Crop, _: &mut Scratch, observer: &mut dyn StageObserver) {
        self.push(crop, observer);
    }

    fn compute_features(&self, fragments: &mut Fragments, observer: &mut dyn StageObserver) {
        *fragments = self.finish(observer);
    }

    fn encode_features(
        fragments: &Fragments,
        parameters: &CueParameters,
        _: &mut dyn StageObserver,
    ) -> Fragments {
        let mut weighted = fragments.clone();
        parameters.dvr_weights.fold_into(&mut weighted);
        weighted
    }

    fn prepare_query<'a>(probe: &'a Fragments, _: &Calibration) -> &'a Fragments {
        probe
    }

    #[inline]
    fn compute_score(query: &&Fragments, other: &Fragments, _: &Calibration) -> i32 {
        -(dvr::compute_distance(query, other) as i32)
    }
}
