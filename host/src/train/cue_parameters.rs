//! Fits the parameters of each cue: the signature's projection and calibrations, and DVR's weights.

use std::cmp::Reverse;

use passerby_core::describe::{Cue, Cues};
use passerby_core::model::{Fusion, Header, Model, Thresholds, TrainedCamera};

use super::options::Options;
use super::pm3ir;
use super::projection::{self, fit_projection};
use super::sample::Sample;
use crate::io::ModelFile;

/// Returns a model that scores each of `cues`, with placeholder fusion weights and thresholds. `labels` has
/// the label of each sample, if they are known. Also returns a label or pseudo-label for each sample.
pub fn fit_cue_parameters(
    samples: &[&Sample],
    labels: Option<&[usize]>,
    cues: Cues<bool>,
    options: &Options,
) -> (ModelFile, Vec<usize>) {
    let get_label = |index: usize| labels.map(|labels| labels[index]);
    let gait_examples =
        samples.iter().enumerate().filter(|_| cues[Cue::Dvr]).filter_map(|(index, sample)| {
            let (person, gait) = get_label(index).zip(sample.gait.as_ref())?;
            Some(pm3ir::Example { person, camera: sample.camera.0 as usize, gait })
        });
    let dvr_weights = pm3ir::train_weights(&gait_examples.collect::<Vec<_>>(), options.pm3ir, options.seed);

    let signature_examples = samples.iter().enumerate().map(|(index, sample)| projection::Example {
        signature: &sample.features.signature,
        camera: sample.camera,
        label: get_label(index),
    });
    let fitted = (cues[Cue::Signature] && !samples.is_empty())
        .then(|| fit_projection(&signature_examples.collect::<Vec<_>>()));
    let mut cameras: Vec<TrainedCamera> = fitted
        .iter()
        .flat_map(|fitted| &fitted.calibrations)
        .map(|(camera, calibration)| TrainedCamera::new(*camera, calibration.clone()))
        .collect();
    // A model file keeps the first `Model::MAX_CAMERAS`, so those with the most tracks come first.
    cameras.sort_by_key(|camera| Reverse(camera.calibration.get_sample_count()));

    let fusion = Fusion { weights: cues.map(|is_enabled| u32::from(is_enabled).into()), offset: 0.into() };
    let header = Header::new(fusion, Thresholds::BUILT_IN, dvr_weights);
    let learned = fitted.as_ref().map(|fitted| &*fitted.metric);
    let model_file = ModelFile::new(Model { header: &header, learned, cameras: &cameras, ..Model::BUILT_IN });
    let labels = labels.map(<[usize]>::to_vec).or(fitted.map(|fitted| fitted.labels));
    (model_file, labels.unwrap_or_else(|| (0..samples.len()).collect()))
}
