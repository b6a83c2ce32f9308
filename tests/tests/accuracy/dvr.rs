//! DVR on real footage, against the floating-point reference.

use passerby::eval::papers::{self, FragmentSelection, VariantFeatures, fit_dvr_weights};
use passerby::train::GaitAnalysis;
use passerby::train::pm3ir::Variant;
use passerby_core::describe::dvr::flow::FlowEstimator;
use passerby_core::describe::dvr::hog3d::BlockSums;
use passerby_core::describe::dvr::{self, Gait};
use passerby_tests::reference::dvr::{self as reference, Binning};

use crate::harness::{WARD, assert_errors_within, assert_rank1_matches_reference, assert_rank1_reaches};

#[test]
fn flow_matches_the_reference() {
    let Some(ward) = &*WARD else { return };
    let errors = ward.map_tracks(|crops| {
        let mut estimator = FlowEstimator::new();
        estimator.estimate_flow(&crops[0]);
        let velocities = crops.windows(2).flat_map(|pair| {
            estimator.estimate_flow(&pair[1]).into_iter().zip(reference::compute_flow(&pair[0], &pair[1]))
        });
        velocities
            .map(|(actual, [u, v])| (f64::from(actual.x) / 256.0 - u).hypot(f64::from(actual.y) / 256.0 - v))
            .collect::<Vec<_>>()
    });
    assert_errors_within("flow, in pixels", errors.concat(), (0.006, 0.004));
}

#[test]
fn energy_profile_and_landmarks_match_the_reference() {
    let Some(ward) = &*WARD else { return };
    let tracks =
        ward.map_tracks(|crops| (GaitAnalysis::from_crops(crops), reference::compute_energy_profile(crops)));
    assert!(tracks.iter().all(|(gait, profile)| gait.flow_energy.len() == profile.len()));
    let energies = tracks.iter().flat_map(|(gait, profile)| gait.flow_energy.iter().zip(profile));
    let errors = energies.map(|(&actual, expected)| f64::from(actual) / 256.0 - expected);
    assert_errors_within("energy, in pixels", errors, (0.06, 0.04));

    let (mut intersection_size, mut union_size) = (0, 0);
    for (gait, profile) in &tracks {
        let expected = reference::find_landmarks(profile);
        let common_count = gait
            .candidates
            .iter()
            .filter(|(landmark, candidate)| {
                expected[*landmark as usize].contains(&(candidate.frame as usize))
            })
            .count();
        intersection_size += common_count;
        union_size += gait.candidates.len() + expected.concat().len() - common_count;
    }
    println!("landmarks: {intersection_size} of {union_size} agree");
    assert!(union_size > 0 && 100 * intersection_size >= 99 * union_size);
}

#[test]
fn hog3d_matches_the_reference() {
    let Some(ward) = &*WARD else { return };
    let errors = ward.map_tracks(|crops| {
        let expected_frames = reference::compute_histograms(crops, Binning::Mirrored);
        let (mut block_sums, mut cells, mut bin_errors) = (BlockSums::new(), Default::default(), Vec::new());
        block_sums.load_crop(&crops[0]);
        for (crop, expected_cells) in crops.iter().zip(&expected_frames) {
            block_sums.compute_histograms(crop, &mut cells);
            for (cell, expected_cell) in cells.iter().zip(expected_cells) {
                let cell_total = expected_cell.iter().sum::<f64>().max(16.0);
                // The core's gradients are scaled by 40, and its votes by a further 255/1024.
                bin_errors.extend(cell.iter().zip(expected_cell).map(|(&actual, expected)| {
                    (f64::from(actual) * 1024.0 / 255.0 / 40.0 - expected) / cell_total
                }));
            }
        }
        let values = GaitAnalysis::from_crops(crops).candidates.into_iter().flat_map(|(_, candidate)| {
            candidate
                .fragment
                .into_iter()
                .zip(reference::compute_fragment(&expected_frames, candidate.frame as usize))
        });
        (
            bin_errors,
            values.map(|(actual, expected)| f64::from(actual) / 255.0 - expected).collect::<Vec<_>>(),
        )
    });
    let (bin_errors, fragment_errors): (Vec<_>, Vec<_>) = errors.into_iter().unzip();
    assert_errors_within("frame bins, as a fraction of their cell", bin_errors.concat(), (0.06, 0.005));
    assert_errors_within("fragment values", fragment_errors.concat(), (0.035, 0.004));
}

#[test]
fn rank1_matches_the_reference_and_reaches_its_minimum() {
    let Some(ward) = &*WARD else { return };
    let gaits = ward.map_tracks(GaitAnalysis::from_crops);
    let reference_fragments = &ward.map_tracks(|crops| reference::select_fragments(crops, Binning::Mirrored));
    let fragments = ward.map_tracks(|crops| {
        let mut gait = Gait::new();
        crops.iter().for_each(|crop| gait.push(crop, &mut ()));
        gait.finish(&mut ())
    });
    assert!(gaits.iter().map(GaitAnalysis::to_fragments).eq(fragments.iter().cloned()));

    let cases = [(None, 41.2), (Some(Variant::Constrained), 44.7), (Some(Variant::Published), 44.0)];
    let [uniform_rank1, constrained_rank1, _] = cases.map(|(learner, min_rank1)| {
        let split_weights: &Vec<_> = &ward
            .protocol
            .trials
            .iter()
            .map(|trial| fit_dvr_weights(&ward.dataset.tracks, &gaits, &trial.training_people, learner, 0))
            .collect();
        let core_rank1 = ward.compute_rank1(|split_index| {
            let mut weighted = fragments.clone();
            weighted.iter_mut().for_each(|fragments| split_weights[split_index].fold_into(fragments));
            move |a: usize, b: usize| dvr::compute_distance(&weighted[a], &weighted[b])
        });
        let reference_rank1 = ward.compute_rank1(|split_index| {
            let get_weight = move |index: usize| f64::from(split_weights[split_index].0[index]);
            move |a: usize, b: usize| {
                -reference::compute_score(&reference_fragments[a], &reference_fragments[b], get_weight)
            }
        });
        let method = format!("learner {learner:?}");
        assert_rank1_matches_reference(&method, core_rank1, reference_rank1);
        assert_rank1_reaches(&method, core_rank1, min_rank1);
        core_rank1
    });
    assert!(constrained_rank1 > uniform_rank1, "the default learner must outperform uniform weights");
}

#[test]
#[ignore = "trains 60 models; prints the ablations"]
fn soak_all_fragments_outperform_one_as_in_table_4() {
    let Some(ward) = &*WARD else { return };
    for learner in [None, Some(Variant::Constrained), Some(Variant::Published)] {
        let selections = [FragmentSelection::Random, FragmentSelection::Mean, FragmentSelection::All];
        let [random, mean, all] = selections.map(|selection| {
            let variant = papers::Variant::Dvr(selection, learner);
            let features = VariantFeatures::extract(variant, &ward.dataset.tracks, 0).unwrap();
            ward.compute_rank1(|split_index| {
                features.fit_distance(&ward.protocol.trials[split_index].training_people, 0)
            })
        });
        println!(
            "{learner:?}: one random fragment {random:.1}, mean of four {mean:.1}, every landmark {all:.1}"
        );
        assert!(all > random);
    }
}

#[test]
#[ignore = "prints the ablations"]
fn soak_mirrored_bins_outperform_unsigned_bins() {
    let Some(ward) = &*WARD else { return };
    let [mirrored, unsigned, signed] =
        [Binning::Mirrored, Binning::Unsigned, Binning::Signed].map(|binning| {
            let fragments = ward.map_tracks(|crops| reference::select_fragments(crops, binning));
            ward.compute_rank1(|_| {
                |a: usize, b: usize| -reference::compute_score(&fragments[a], &fragments[b], |_| -1.0)
            })
        });
    println!("mirrored {mirrored:.1}, unsigned {unsigned:.1}, signed {signed:.1}");
    assert!(mirrored > unsigned);
}
