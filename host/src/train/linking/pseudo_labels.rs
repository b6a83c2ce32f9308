//! Estimates pseudo-labels by expectation-maximisation: links the tracks as a node does, refits the projection
//! and the routes to the resulting identities, and repeats.
//!
//! The iteration cannot collapse into a few identities, as it does if false links feed back into the
//! likelihood. The curves keep their defaults, the impostor distribution is measured without labels, each round
//! starts again from single tracks, and the size of an identity is bounded.

use faer::Mat;
use passerby_core::describe::{Cue, Cues};
use passerby_core::link::{ImpostorDistribution, compute_log_distance};
use passerby_core::math::log_odds::NAT;
use passerby_core::model::Model;
use passerby_core::model::linking::LinkParameters;
use passerby_core::signature::{DIMENSION_COUNT, ONE};
use rayon::prelude::*;

use super::MAX_REPLAY_TRACK_COUNT;
use super::routes::TransitTimes;
use super::timeline::{Timeline, fit_impostor_distribution};
use crate::train::cue_parameters::fit_cue_parameters;
use crate::train::grouping::group_indices;
use crate::train::options::Options;
use crate::train::replay::EmbeddedTrack;
use crate::train::sample::Sample;

const ROUND_COUNT: usize = 2;
/// Each pass of [`merge_identities`] at most halves the number of identities.
const MERGE_PASS_COUNT: usize = 2;
/// The standard score that two centroids must exceed to be merged.
const MIN_MERGE_SCORE: i32 = 6 * NAT;
/// A larger identity is split, in time order.
const MAX_IDENTITY_TRACK_COUNT: usize = 64;
/// The number of centroids in one matrix product, which keeps memory linear in their count.
const BLOCK_SIZE: usize = 256;

/// Returns a pseudo-label for each of `samples`. A long list is divided into periods with separate labels.
pub fn estimate_labels(samples: &[&Sample], options: &Options) -> Vec<usize> {
    let period_length = samples.len().div_ceil(samples.len().div_ceil(MAX_REPLAY_TRACK_COUNT));
    let periods = samples.par_chunks(period_length).enumerate();
    let label_period = |(index, period)| {
        estimate_period_labels(period, options).into_iter().map(move |label| index * period_length + label)
    };
    periods.flat_map_iter(label_period).collect()
}

/// Each label is the index of one of its tracks.
fn estimate_period_labels(samples: &[&Sample], options: &Options) -> Vec<usize> {
    let run_round = |labels: Option<&[usize]>| {
        let (model_file, _) = fit_cue_parameters(samples, labels, Cues::only(Cue::Signature), options);
        let routes = labels.map(|labels| TransitTimes::new(samples, labels).fit_routes()).unwrap_or_default();
        let timeline = Timeline::new(samples, Model { routes: &routes, ..model_file.as_model() });
        let parameters =
            fit_impostor_distribution(timeline.replay_tracks(&LinkParameters::DEFAULT, |_, _, _| {}));
        let outcomes = timeline.replay_tracks(&parameters, |_, _, _| {});
        let mut labels = Vec::from_iter(outcomes.iter().map(|outcome| outcome.identity));
        (0..MERGE_PASS_COUNT).for_each(|_| merge_identities(&timeline, &parameters, &mut labels));
        for tracks in group_indices(&labels, |&label| label).into_values() {
            for part in tracks.chunks(MAX_IDENTITY_TRACK_COUNT) {
                part.iter().for_each(|&track| labels[track] = part[0]);
            }
        }
        labels
    };
    (1..ROUND_COUNT).fold(run_round(None), |labels, _| run_round(Some(&labels)))
}

/// Merges the identities whose centroids are mutual nearest neighbours, and that were never in view together.
/// A node decides a return from one track; two complete identities are much stronger evidence.
fn merge_identities(timeline: &Timeline, parameters: &LinkParameters, labels: &mut [usize]) {
    let identities = Vec::from_iter(group_indices(labels, |&label| label).into_values());
    let (centroids, distribution) =
        (compute_centroids(timeline, &identities), ImpostorDistribution::from_model(parameters));
    let mut neighbours = Vec::with_capacity(identities.len());
    for first in (0..identities.len()).step_by(BLOCK_SIZE) {
        let cosines =
            centroids.transpose() * centroids.subcols(first, BLOCK_SIZE.min(identities.len() - first));
        neighbours.extend(cosines.col_iter().zip(first..).map(|(column, own)| {
            let others = column.iter().enumerate().filter(|&(other, _)| other != own);
            let (nearest, cosine) = others.max_by(|a, b| a.1.total_cmp(b.1))?;
            let log_distance = compute_log_distance((cosine * ONE as f32) as i32);
            (distribution.compute_standard_score(log_distance) > MIN_MERGE_SCORE).then_some(nearest)
        }));
    }
    for (own, tracks) in identities.iter().enumerate() {
        let Some(other) = neighbours[own].filter(|&other| other < own && neighbours[other] == Some(own))
        else {
            continue;
        };
        let overlaps_other = |&track: &usize| {
            identities[other]
                .iter()
                .any(|&peer| is_concurrent(&timeline.tracks[track], &timeline.tracks[peer]))
        };
        if !tracks.iter().any(overlaps_other) {
            let label = labels[identities[other][0]];
            tracks.iter().for_each(|&track| labels[track] = label);
        }
    }
}

/// Returns a column for each identity: the sum of its centred embeddings, with unit length.
fn compute_centroids(timeline: &Timeline, identities: &[Vec<usize>]) -> Mat<f32> {
    let mut centroids = Mat::<f32>::zeros(DIMENSION_COUNT, identities.len());
    for (mut centroid, tracks) in centroids.col_iter_mut().zip(identities) {
        for EmbeddedTrack { embedding, sighting, .. } in tracks.iter().map(|&track| &timeline.tracks[track]) {
            let centred = timeline.model.calibration(sighting.camera).subtract_mean(embedding);
            centroid.as_mut().iter_mut().zip(centred.0).for_each(|(sum, value)| *sum += f32::from(value));
        }
        let norm = centroid.norm_l2().max(1.0);
        centroid /= faer::Scale(norm);
    }
    centroids
}

fn is_concurrent(a: &EmbeddedTrack, b: &EmbeddedTrack) -> bool {
    a.sighting.camera == b.sighting.camera
        && a.sighting.time_ms >= b.start_ms
        && b.sighting.time_ms >= a.start_ms
}

#[cfg(test)]
mod tests {
    use passerby_core::id::CameraId;
    use passerby_core::link::Sighting;
    use passerby_core::signature::Embedding;

    use super::*;
    use crate::train::linking::fixtures::generate_corridor;
    use crate::train::train_model;

    /// Returns the person of each track of each estimated identity.
    fn estimate_identities(samples: &[Sample]) -> Vec<Vec<usize>> {
        let labels = estimate_labels(&Vec::from_iter(samples), &Options::default());
        let list_people =
            |tracks: Vec<usize>| tracks.iter().map(|&track| samples[track].person_index).collect();
        group_indices(&labels, |&label| label).into_values().map(list_people).collect()
    }

    #[test]
    fn equal_centroids_merge_unless_they_were_in_view_together() {
        let create_track = |(person, start_seconds): (usize, u64)| EmbeddedTrack {
            embedding: Embedding(std::array::from_fn(|index| 50 * i8::from(index == person))),
            start_ms: 1000 * start_seconds,
            sighting: Sighting { camera: CameraId(1), time_ms: 1000 * start_seconds + 2000 },
            is_monochrome: false,
        };
        let tracks = [(0, 0), (1, 10), (0, 20), (2, 30), (2, 31)].map(create_track).into();
        let mut labels = [0, 1, 2, 3, 4];
        merge_identities(&Timeline { tracks, model: Model::BUILT_IN }, &LinkParameters::DEFAULT, &mut labels);
        assert_eq!(labels, [0, 1, 0, 3, 4]);
    }

    #[test]
    fn distinct_people_are_recovered() {
        let identities = estimate_identities(&generate_corridor(100, 500, 300));
        let exact_count = identities.iter().filter(|people| **people == [people[0]; 3]).count();
        assert!(exact_count >= 95, "{identities:?}");
    }

    #[test]
    fn indistinguishable_people_do_not_collapse_into_few_identities() {
        for identity_amplitude in [0, 100, 200] {
            let identities = estimate_identities(&generate_corridor(100, identity_amplitude, 300));
            let largest_size = identities.iter().map(Vec::len).max();
            assert!(
                identities.len() >= 90 && largest_size <= Some(9),
                "{identity_amplitude}: {identities:?}"
            );
        }
    }

    #[test]
    fn identical_tracks_are_refused() {
        for person_count in [10, 100] {
            let options = Options { no_labels: true, ..Options::default() };
            let error =
                train_model(&Vec::from_iter(&generate_corridor(person_count, 0, 0)), &options).unwrap_err();
            assert!(error.to_string().contains("one person"), "{error}");
        }
    }
}
