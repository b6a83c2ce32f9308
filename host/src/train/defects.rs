//! Finds training tracks that show no person or two, by comparison with the other tracks of their camera.

use std::array::from_fn;

use passerby_core::signature::{Calibration, Embedding, FEATURE_COUNT, Metric, STRIP_COUNT, Signature};

use super::grouping::group_indices;
use super::sample::Sample;

/// With fewer tracks, a camera's means and medians are too uncertain to reject any.
const MIN_TRACK_COUNT: usize = 16;
/// A track shows no person if its squared distance from the camera's mean exceeds this multiple of the
/// median, and its [`compute_vertical_profile`] correlation is below [`MIN_PROFILE_RATIO`] times the median.
/// Unusual clothing meets only the first condition.
const MAX_ENERGY_RATIO: f32 = 2.5;
const MIN_PROFILE_RATIO: f32 = 0.3;
/// A track shows two people if the distance of its halves, which averages 1 for impostors, exceeds this
/// value, and [`MAX_HALF_DISTANCE_RATIO`] times the median. The median is high where people dress alike.
const MAX_HALF_DISTANCE: f32 = 0.8;
const MAX_HALF_DISTANCE_RATIO: f32 = 2.0;

/// The reason why a track is dropped from training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackDefect {
    NoPerson,
    TwoPeople,
}

/// Returns the defect, if any, of each of `samples`, which must have signatures.
pub fn find_defects(samples: &[&Sample]) -> Vec<Option<TrackDefect>> {
    let mut defects = vec![None; samples.len()];
    for tracks in group_indices(samples, |sample| sample.camera).into_values() {
        if tracks.len() >= MIN_TRACK_COUNT {
            let camera_defects =
                find_camera_defects(&Vec::from_iter(tracks.iter().map(|&track| samples[track])));
            tracks.into_iter().zip(camera_defects).for_each(|(track, defect)| defects[track] = defect);
        }
    }
    defects
}

fn find_camera_defects(samples: &[&Sample]) -> Vec<Option<TrackDefect>> {
    let iter_signatures = || samples.iter().map(|sample| &sample.features.signature);
    let embeddings = Vec::from_iter(
        iter_signatures().map(|signature| Metric::BuiltIn.compute_embedding(signature, &mut ())),
    );
    let calibration = Calibration::from_embeddings(&embeddings);
    let compute_energy =
        |embedding| compute_squared_distance(&calibration.subtract_mean(embedding), &Embedding([0; _]));
    let energies = Vec::from_iter(embeddings.iter().map(compute_energy));
    let correlations = compute_profile_correlations(&Vec::from_iter(iter_signatures()));
    let half_distances = Vec::from_iter(samples.iter().map(|sample| {
        let [first, second] = sample.half_embeddings.as_ref()?;
        Some(
            compute_squared_distance(first, second)
                / (compute_energy(first) + compute_energy(second)).max(1.0),
        )
    }));

    let max_energy = MAX_ENERGY_RATIO * compute_median(energies.clone());
    let min_correlation = MIN_PROFILE_RATIO * compute_median(correlations.clone());
    let median_half_distance = compute_median(half_distances.iter().flatten().copied().collect());
    let max_half_distance = MAX_HALF_DISTANCE.max(MAX_HALF_DISTANCE_RATIO * median_half_distance);
    let classify_track = |index: usize| {
        if energies[index] > max_energy && correlations[index] < min_correlation {
            return Some(TrackDefect::NoPerson);
        }
        (half_distances[index]? > max_half_distance).then_some(TrackDefect::TwoPeople)
    };
    (0..samples.len()).map(classify_track).collect()
}

/// Returns each strip of `signature` minus the mean of its strips. People have it in common, because head,
/// torso and legs are in the same strips.
fn compute_vertical_profile(signature: &Signature) -> Vec<f32> {
    let means: [f32; FEATURE_COUNT] = from_fn(|feature| {
        signature.0.iter().map(|strip| f32::from(strip[feature])).sum::<f32>() / STRIP_COUNT as f32
    });
    let values = signature.0.as_flattened().iter().enumerate();
    values.map(|(index, &value)| f32::from(value) - means[index % FEATURE_COUNT]).collect()
}

/// Returns the correlation of each vertical profile with the mean profile, up to a common factor.
fn compute_profile_correlations(signatures: &[&Signature]) -> Vec<f32> {
    let iter_profiles = || signatures.iter().map(|signature| compute_vertical_profile(signature));
    let mut sums = [0.0; STRIP_COUNT * FEATURE_COUNT];
    for profile in iter_profiles() {
        sums.iter_mut().zip(profile).for_each(|(sum, value)| *sum += value);
    }
    let compute_product = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    iter_profiles()
        .map(|profile| compute_product(&profile, &sums) / compute_product(&profile, &profile).sqrt().max(1.0))
        .collect()
}

fn compute_squared_distance(a: &Embedding, b: &Embedding) -> f32 {
    a.0.iter().zip(b.0).map(|(&a, b)| f32::from(a.abs_diff(b)).powi(2)).sum()
}

/// Returns the upper median, or 0 if `values` is empty.
fn compute_median(mut values: Vec<f32>) -> f32 {
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
