//! Primal max-margin multi-instance ranking (Wang, Gong, Zhu and Wang, ECCV 2014), which learns
//! DVR's weights while it selects the best pair of fragments from each person's tracks.

mod bags;
#[cfg(test)]
mod fixtures;
mod solver;

use passerby_core::describe::dvr::{self, Weights};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

pub use self::bags::Example;
use self::bags::{TrackPair, build_bags, sample_items, sample_track_pairs};
use self::solver::Solver;
pub use self::solver::Variant;
use super::grouping::group_indices;

/// The number of cross-validation folds over people.
const FOLD_COUNT: usize = 3;
/// A validation probe is ranked against at most this many tracks.
const MAX_GALLERY_SIZE: usize = 100;
/// The values of the normalised loss weight C that are tried, from the strongest regularisation to the weakest.
const CANDIDATE_LOSS_WEIGHTS: [f32; 4] = [0.004, 0.03, 0.25, 2.0];

/// Learns DVR's weights. C is selected by cross-validation, or is the smallest candidate if there are
/// too few people for that.
///
/// Returns [`Weights::UNIFORM`] unless `examples` has two tracks of one person and a track of another.
/// The same `examples` and `seed` give the same weights on any number of threads.
pub fn train_weights(examples: &[Example], variant: Variant, seed: u64) -> Weights {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut person_tracks: Vec<_> = group_indices(examples, |example| example.person).into_values().collect();
    person_tracks.shuffle(&mut rng);

    let validate_fold = |fold_index: usize| {
        let select_examples = |is_held_out: bool| -> Vec<_> {
            let people = person_tracks
                .iter()
                .enumerate()
                .filter(|(index, _)| (index % FOLD_COUNT == fold_index) == is_held_out);
            people.flat_map(|(_, tracks)| tracks).map(|&track| examples[track]).collect()
        };
        let (bags, held_out) = (build_bags(&select_examples(false), &mut rng.clone()), select_examples(true));
        let mut solver = Solver::new(&bags, variant);
        CANDIDATE_LOSS_WEIGHTS
            .map(|loss_weight| sum_reciprocal_ranks(&held_out, &solver.solve(loss_weight), rng.clone()))
    };
    let fold_scores: Vec<_> = (0..FOLD_COUNT).into_par_iter().map(validate_fold).collect();
    let sum_scores = |index: usize| fold_scores.iter().map(|scores| scores[index]).sum::<f64>();
    let best_index = (1..CANDIDATE_LOSS_WEIGHTS.len()).fold(0, |best_index, index| {
        if sum_scores(index) > sum_scores(best_index) { index } else { best_index }
    });

    let bags = build_bags(examples, &mut rng);
    Solver::new(&bags, variant).solve(CANDIDATE_LOSS_WEIGHTS[best_index])
}

/// Returns the sum of 1/rank over the true matches, scored with the node's code.
fn sum_reciprocal_ranks(examples: &[Example], weights: &Weights, mut rng: ChaCha8Rng) -> f64 {
    let weight_fragments = |example: &Example| {
        let mut fragments = example.gait.to_fragments();
        weights.fold_into(&mut fragments);
        fragments
    };
    let fragments: Vec<_> = examples.iter().map(weight_fragments).collect();
    let mut galleries = group_indices(examples, |example| example.camera);
    galleries.values_mut().for_each(|gallery| *gallery = sample_items(gallery, MAX_GALLERY_SIZE, &mut rng));
    let compute_reciprocal_rank = |TrackPair { probe, true_match }| {
        let compute_distance = |track: usize| dvr::compute_distance(&fragments[probe], &fragments[track]);
        let (Example { person, camera, .. }, genuine_distance) =
            (examples[true_match], compute_distance(true_match));
        let impostors = galleries[&camera].iter().filter(|&&track| examples[track].person != person);
        1.0 / (1 + impostors.filter(|&&track| compute_distance(track) <= genuine_distance).count()) as f64
    };
    sample_track_pairs(examples, &mut rng).into_iter().map(compute_reciprocal_rank).sum()
}

#[cfg(test)]
mod tests {
    use passerby_core::describe::dvr::FRAGMENT_LEN;

    use super::fixtures::{INFORMATIVE_VALUE_COUNT, generate_gaits, label_gaits};
    use super::*;
    use crate::train::gait::GaitAnalysis;

    /// Trains on `person_count` people. Asserts that the informative values get the most negative weights,
    /// and that the weights improve the ranking of 100 other people.
    fn assert_learns_informative_values(person_count: usize, fragment_count: usize, variant: Variant) {
        let training_gaits = generate_gaits(person_count, 2, fragment_count, 1);
        let test_gaits = generate_gaits(100, 2, fragment_count, 2);
        let weights = train_weights(&label_gaits(&training_gaits, 2), variant, 0);
        let mut indices_by_weight: Vec<_> = (0..FRAGMENT_LEN).collect();
        indices_by_weight.sort_by_key(|&index| weights.0[index]);
        let recovered_count = indices_by_weight[..INFORMATIVE_VALUE_COUNT]
            .iter()
            .filter(|&&index| index < INFORMATIVE_VALUE_COUNT)
            .count();
        let score_weights = |weights| {
            sum_reciprocal_ranks(&label_gaits(&test_gaits, 2), weights, ChaCha8Rng::seed_from_u64(0))
        };
        let (learned_score, uniform_score) = (score_weights(&weights), score_weights(&Weights::UNIFORM));
        assert!(
            recovered_count >= 32 && learned_score > 90.0 && uniform_score < 80.0,
            "{variant:?}: {recovered_count} values recovered; learned {learned_score}, uniform {uniform_score}"
        );
        assert_eq!(weights.0.iter().any(|&weight| weight > 0), variant == Variant::Published);
    }

    #[test]
    fn learns_informative_values_and_generalises_to_new_people() {
        assert_learns_informative_values(60, 3, Variant::Constrained);
        assert_learns_informative_values(60, 3, Variant::Published);
    }

    #[test]
    fn weights_depend_on_the_seed_but_not_on_the_thread_count() {
        let gaits = generate_gaits(20, 3, 3, 3);
        let train_in_pool = |thread_count, seed| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            pool.install(|| train_weights(&label_gaits(&gaits, 3), Variant::Constrained, seed))
        };
        assert_eq!(train_in_pool(1, 0), train_in_pool(3, 0));
        assert_ne!(train_in_pool(1, 0), train_in_pool(1, 1));
    }

    #[test]
    fn two_people_are_sufficient_even_in_one_camera() {
        let gaits = generate_gaits(2, 2, 2, 4);
        for camera_count in [2, 1] {
            let mut examples = label_gaits(&gaits, 2);
            examples.iter_mut().for_each(|example| example.camera %= camera_count);
            let weights = train_weights(&examples, Variant::Published, 0);
            assert_ne!(weights, Weights::UNIFORM);
            assert_eq!(sum_reciprocal_ranks(&examples, &weights, ChaCha8Rng::seed_from_u64(0)), 2.0);
        }
    }

    #[test]
    fn degenerate_input_gives_uniform_weights() {
        let (gaits, empty_gaits) = (generate_gaits(4, 2, 2, 5), vec![GaitAnalysis::from_crops(&[]); 8]);
        assert_eq!(empty_gaits[0].subsample_fragments(9), [&[0; FRAGMENT_LEN]]);
        let cases =
            [vec![], label_gaits(&gaits[..2], 2), label_gaits(&gaits, 1), label_gaits(&empty_gaits, 2)];
        for variant in [Variant::Constrained, Variant::Published] {
            cases
                .iter()
                .for_each(|examples| assert_eq!(train_weights(examples, variant, 0), Weights::UNIFORM));
        }
    }

    #[test]
    #[ignore = "trains on 3,000 people"]
    fn soak_scales_to_thousands_of_people() {
        assert_learns_informative_values(3000, 11, Variant::Constrained);
    }
}
