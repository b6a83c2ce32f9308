//! Fits the signature's projection and cohort, with or without labels.

use std::iter::zip;

use faer::{Col, Mat, MatRef, Scale};
use passerby_core::id::CameraId;
use passerby_core::math::kernel::compute_weighted_sum;
use passerby_core::signature::{
    COMPONENT_COUNT, Calibration, Cohort, Embedding, FEATURE_COUNT, LearnedMetric, Output, Projection,
    STRIP_COUNT, Signature, TARGET_VARIANCE,
};
use zerocopy::FromZeros;

use super::discriminant::{Discriminant, Ridge};
use super::grouping::group_indices;
use super::pseudo_labels::{find_mutual_neighbours, merge_pairs};

/// Less reliable labels get stronger regularisation.
const LABELLED_RIDGE: Ridge = Ridge { strip: 4.0, output: 1.0 };
const PSEUDO_LABELLED_RIDGE: Ridge = Ridge { strip: 10.0, output: 1.5 };
const UNLABELLED_RIDGE: Ridge = Ridge { strip: 15.0, output: 3.0 };
/// The number of rounds of estimating pseudo-labels and refitting.
const PSEUDO_LABEL_ROUND_COUNT: usize = 2;

/// One training track.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    pub signature: &'a Signature,
    pub camera: CameraId,
    /// A number that is the same for all of a person's tracks, if the person is known.
    pub label: Option<usize>,
}

/// The result of [`fit_projection`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FittedProjection {
    /// The projection and the cohort.
    pub metric: Box<LearnedMetric>,
    /// Each camera's calibration under that projection, in ascending order of id.
    pub calibrations: Vec<(CameraId, Calibration)>,
    /// For each example, a number that it shares with the examples that have its label or pseudo-label.
    pub labels: Vec<usize>,
}

/// Fits a projection to `examples`. If no label occurs twice, it uses pseudo-labels.
pub fn fit_projection(examples: &[Example]) -> FittedProjection {
    let (camera_ids, camera_tracks): (Vec<_>, Vec<_>) =
        group_indices(examples, |example| example.camera).into_iter().unzip();
    let mut person_tracks: Vec<_> = group_indices(examples, |example| example.label)
        .into_iter()
        .filter_map(|(label, tracks)| (label.is_some() && tracks.len() > 1).then_some(tracks))
        .collect();

    let signatures = centre_signatures(examples, &camera_tracks);
    let signatures = signatures.as_ref();
    let fit_discriminant = |person_tracks: &[Vec<usize>], ridge| {
        Discriminant::fit(signatures, compute_contrasts(signatures, person_tracks).as_ref(), ridge)
    };
    let mut labels: Vec<usize> = (0..examples.len()).collect();
    let discriminant = if person_tracks.is_empty() {
        // With the total scatter as the within-person scatter, the analysis is a partial whitening.
        let mut discriminant = Discriminant::fit(signatures, signatures, UNLABELLED_RIDGE);
        for _ in 0..PSEUDO_LABEL_ROUND_COUNT {
            person_tracks = find_mutual_neighbours(discriminant.project_columns(signatures), &camera_tracks);
            if !person_tracks.is_empty() {
                discriminant = fit_discriminant(&person_tracks, PSEUDO_LABELLED_RIDGE);
            }
        }
        labels = merge_pairs(&person_tracks, examples.len(), camera_tracks.len());
        discriminant
    } else {
        for tracks in &person_tracks {
            tracks.iter().for_each(|&track| labels[track] = tracks[0]);
        }
        fit_discriminant(&person_tracks, LABELLED_RIDGE)
    };

    let mut metric = Box::new(LearnedMetric::new_zeroed());
    quantise_projection(&discriminant, signatures, examples, &mut metric.projection);
    let embeddings: Vec<Embedding> =
        examples.iter().map(|example| metric.projection.project_signature(example.signature)).collect();
    let calibrations: Vec<Calibration> = camera_tracks
        .iter()
        .map(|tracks| Calibration::from_embeddings(tracks.iter().map(|&track| &embeddings[track])))
        .collect();
    let calibrated_tracks: Vec<_> = zip(&camera_tracks, &calibrations)
        .flat_map(|(tracks, calibration)| tracks.iter().map(move |&track| (track, calibration)))
        .collect();
    select_cohort(&embeddings, &calibrated_tracks, &labels, &mut metric.cohort);
    FittedProjection { metric, labels, calibrations: zip(camera_ids, calibrations).collect() }
}

/// Returns one column per example, minus its camera's mean. As in a [`Calibration`], the global mean
/// is a prior with the weight of one track.
fn centre_signatures(examples: &[Example], camera_tracks: &[Vec<usize>]) -> Mat<f32> {
    let get_value = |row: usize, track: usize| f32::from(examples[track].signature.0.as_flattened()[row]);
    let mut signatures = Mat::from_fn(STRIP_COUNT * FEATURE_COUNT, examples.len(), get_value);
    let all_tracks: Vec<usize> = (0..examples.len()).collect();
    let camera_groups = camera_tracks.iter().map(|tracks| (tracks, 1));
    for (tracks, prior_weight) in [(&all_tracks, 0)].into_iter().chain(camera_groups) {
        let mean = sum_columns(signatures.as_ref(), tracks) / Scale((tracks.len() + prior_weight) as f32);
        for &track in tracks {
            let mut column = signatures.col_mut(track);
            column -= &mean;
        }
    }
    signatures
}

fn sum_columns(matrix: MatRef<f32>, column_indices: &[usize]) -> Col<f32> {
    column_indices.iter().fold(Col::zeros(matrix.nrows()), |sum, &index| sum + matrix.col(index))
}

/// Returns the Helmert contrasts: each track's difference from the mean of the same person's earlier
/// tracks, scaled so that their scatter is the within-person scatter.
fn compute_contrasts(signatures: MatRef<f32>, person_tracks: &[Vec<usize>]) -> Mat<f32> {
    let contrast_count = person_tracks.iter().map(|tracks| tracks.len() - 1).sum();
    let mut contrasts = Mat::zeros(signatures.nrows(), contrast_count);
    let mut columns = contrasts.col_iter_mut();
    for tracks in person_tracks {
        let mut running_sum = signatures.col(tracks[0]).to_owned();
        for ((count, &track), mut column) in tracks.iter().enumerate().skip(1).zip(&mut columns) {
            let count = count as f32;
            column.copy_from(
                (signatures.col(track) - &running_sum / Scale(count)) * Scale((count / (count + 1.0)).sqrt()),
            );
            running_sum += signatures.col(track);
        }
    }
    drop(columns);
    contrasts
}

/// Quantises the weights to `i8`, centres the outputs on the mean of `examples`, and scales them to
/// [`TARGET_VARIANCE`].
fn quantise_projection(
    discriminant: &Discriminant,
    signatures: MatRef<f32>,
    examples: &[Example],
    projection: &mut Projection,
) {
    let rows = discriminant.strip_weights.row_iter().zip(&mut projection.strip_weights);
    let strip_steps: Vec<f32> =
        rows.map(|(row, quantised)| quantise_row(row.iter().copied(), quantised)).collect();

    let mut sums = [[0i64; FEATURE_COUNT]; STRIP_COUNT];
    for example in examples {
        let values = example.signature.0.as_flattened();
        sums.as_flattened_mut().iter_mut().zip(values).for_each(|(sum, &value)| *sum += i64::from(value));
    }
    let mean_signature =
        Signature(sums.map(|strip| strip.map(|sum| (sum / examples.len().max(1) as i64) as i16)));
    let mean_components = projection.compute_components(&mean_signature);

    let variance = discriminant.project_columns(signatures).squared_norm_l2() / examples.len() as f32;
    let fixed_point_one = (1u64 << (Output::GAIN_BITS + Projection::COMPONENT_SHIFT)) as f32;
    let gain = (TARGET_VARIANCE as f32 / variance).sqrt() * fixed_point_one;
    for (row, output) in discriminant.output_weights.row_iter().zip(&mut projection.outputs) {
        let weights =
            row.iter().enumerate().map(|(index, weight)| weight * strip_steps[index % COMPONENT_COUNT]);
        let step = quantise_row(weights, &mut output.weights);
        output.gain.set((gain * step) as i32);
        output.centre.set(compute_weighted_sum(&output.weights, &mean_components));
    }
}

/// Scales `row` to ±127 and rounds it into `quantised`. Returns the quantisation step.
fn quantise_row(row: impl Iterator<Item = f32>, quantised: &mut [i8]) -> f32 {
    let row: Vec<f32> = row.collect();
    let step = row.iter().map(|weight| weight.abs()).fold(f32::MIN_POSITIVE, f32::max) / 127.0;
    quantised.iter_mut().zip(row).for_each(|(quantised, weight)| *quantised = (weight / step).round() as i8);
    step
}

/// Selects evenly spaced members from `calibrated_tracks`, and measures their mean similarity to their
/// nearest neighbours with another label.
fn select_cohort(
    embeddings: &[Embedding],
    calibrated_tracks: &[(usize, &Calibration)],
    labels: &[usize],
    cohort: &mut Cohort,
) {
    let member_count = calibrated_tracks.len().min(Cohort::CAPACITY);
    let selected: Vec<_> = (0..member_count)
        .map(|index| calibrated_tracks[index * calibrated_tracks.len() / member_count])
        .collect();
    for (member, &(track, calibration)) in cohort.members.iter_mut().zip(&selected) {
        *member = calibration.subtract_mean(&embeddings[track]);
    }

    let compute_similarity = |&(track, calibration): &(usize, &Calibration)| {
        let impostors =
            cohort.members.iter().zip(&selected).filter(|(_, (other, _))| labels[*other] != labels[track]);
        Cohort::compute_neighbour_similarity(
            impostors.map(|(member, _)| member),
            &embeddings[track],
            calibration,
        )
    };
    if let Some(similarity_sum) = selected.iter().map(compute_similarity).sum::<Option<i32>>() {
        cohort.mean_similarity.set((similarity_sum / member_count.max(1) as i32) as i16);
        cohort.len.set(member_count as u16);
    }
}

#[cfg(test)]
mod tests {
    use passerby_core::signature::{Metric, Query};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Returns two signatures per person, one for each camera. The first 8 features of each strip encode the
    /// identity, and the next 8 are noise up to `noise_amplitude`. Each camera adds an offset to all 16.
    fn generate_signatures(person_count: usize, noise_amplitude: i16, seed: u64) -> Vec<Signature> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut signatures = Vec::new();
        for _ in 0..person_count {
            let identity: [[i16; 8]; STRIP_COUNT] =
                [(); _].map(|()| [(); _].map(|()| rng.random_range(-500..=500)));
            signatures.extend([-400, 400].map(|camera_offset| {
                Signature(identity.map(|strip_identity| {
                    std::array::from_fn(|feature| match feature {
                        0..8 => camera_offset + strip_identity[feature],
                        8..16 => camera_offset + rng.random_range(-noise_amplitude..=noise_amplitude),
                        _ => rng.random_range(-20..=20),
                    })
                }))
            }));
        }
        signatures
    }

    fn fit_metric(signatures: &[Signature], use_labels: bool) -> Box<LearnedMetric> {
        let create_example = |(index, signature)| Example {
            signature,
            camera: CameraId(index as u32 % 2),
            label: use_labels.then_some(index / 2),
        };
        fit_projection(&signatures.iter().enumerate().map(create_example).collect::<Vec<_>>()).metric
    }

    /// Counts the people whose true match in the other camera has rank 1.
    fn count_rank1_matches(metric: Metric, signatures: &[Signature]) -> usize {
        let [(probe_calibration, probes), (gallery_calibration, gallery)] = [0, 1].map(|camera| {
            let embeddings: Vec<_> = signatures[camera..]
                .iter()
                .step_by(2)
                .map(|signature| metric.compute_embedding(signature, &mut ()))
                .collect();
            let calibration = Calibration::from_embeddings(&embeddings);
            let appearances: Vec<_> = embeddings
                .into_iter()
                .map(|embedding| metric.compute_appearance(embedding, &calibration))
                .collect();
            (calibration, appearances)
        });
        let find_best_match = |probe| {
            let query = Query::new(probe, &probe_calibration);
            (0..gallery.len())
                .max_by_key(|&index| query.compute_similarity(&gallery[index], &gallery_calibration))
        };
        probes.iter().enumerate().filter(|&(person, probe)| find_best_match(probe) == Some(person)).count()
    }

    #[test]
    fn labelled_training_suppresses_noise_features() {
        let metric = fit_metric(&generate_signatures(20, 2000, 1), true);
        let test_signatures = generate_signatures(40, 2000, 2);
        assert!(count_rank1_matches(Metric::BuiltIn, &test_signatures) < 10);
        assert_eq!(count_rank1_matches(Metric::Learned(&metric), &test_signatures), 40);
        assert_eq!(metric, fit_metric(&generate_signatures(20, 2000, 1), true));
    }

    #[test]
    fn pseudo_labelled_training_suppresses_noise_features() {
        let metric = fit_metric(&generate_signatures(40, 900, 1), false);
        let test_signatures = generate_signatures(40, 900, 2);
        assert!(count_rank1_matches(Metric::BuiltIn, &test_signatures) < 20);
        assert_eq!(count_rank1_matches(Metric::Learned(&metric), &test_signatures), 40);
    }

    #[test]
    fn two_training_people_are_sufficient() {
        let metric = fit_metric(&generate_signatures(2, 100, 1), true);
        assert_eq!(count_rank1_matches(Metric::Learned(&metric), &generate_signatures(10, 100, 2)), 10);
    }

    #[test]
    fn empty_or_all_zero_input_gives_a_zero_embedding() {
        for track_count in [0, 1, 6] {
            let metric = fit_metric(&vec![Signature::new(); track_count], track_count > 1);
            assert_eq!(metric.projection.project_signature(&Signature::new()), Embedding([0; _]));
        }
    }
}
