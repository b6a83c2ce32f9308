//! The positive and negative bags of Eq. 5.

use std::collections::BTreeMap;

use passerby_core::describe::dvr::Fragment;
use rand::Rng;
use rand::seq::index;

use crate::train::gait::GaitAnalysis;
use crate::train::grouping::group_indices;

/// Limits that keep the work linear in the number of people.
const MAX_FRAGMENTS_PER_TRACK: usize = 12;
const MAX_PAIRS_PER_PERSON: usize = 6;
/// A tenth of each negative bag is sampled, but at least this many, so that a few people give
/// enough constraints.
const MIN_NEGATIVES_PER_BAG: usize = 32;
/// The limit on the negatives of all bags together. [`MIN_NEGATIVES_PER_BAG`] takes precedence.
const MAX_TOTAL_NEGATIVES: usize = 30_000;

/// One labelled track.
#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    /// Any number that identifies the person.
    pub person: usize,
    /// Any number that identifies the camera.
    pub camera: usize,
    /// The track's fragments.
    pub gait: &'a GaitAnalysis,
}

/// |x − y| for two fragments, which the paper calls an instance.
pub type Instance = Fragment;

/// Two tracks of one person, as indices of examples.
#[derive(Clone, Copy, Debug)]
pub struct TrackPair {
    pub probe: usize,
    pub true_match: usize,
}

/// The fragments of one [`TrackPair`], and a sample of the instances between the probe and other people.
pub struct Bag<'a> {
    fragment_pools: [Vec<&'a Fragment>; 2],
    pub negatives: Vec<Instance>,
}

impl Bag<'_> {
    /// Yields the instance of every fragment of one track with every fragment of the other.
    pub fn iter_positives(&self) -> impl Iterator<Item = Instance> {
        let [probe_pool, match_pool] = &self.fragment_pools;
        probe_pool.iter().flat_map(move |a| match_pool.iter().map(move |b| compute_instance(a, b)))
    }
}

pub fn compute_instance(a: &Fragment, b: &Fragment) -> Instance {
    std::array::from_fn(|index| a[index].abs_diff(b[index]))
}

/// Samples up to [`MAX_PAIRS_PER_PERSON`] pairs of each person's tracks: across cameras if the person has
/// such pairs, and otherwise within one camera.
pub fn sample_track_pairs(examples: &[Example], rng: &mut impl Rng) -> Vec<TrackPair> {
    let mut pairs = Vec::new();
    for tracks in group_indices(examples, |example| example.person).into_values() {
        let tracks = sample_items(&tracks, 4 * MAX_PAIRS_PER_PERSON, rng);
        let pair_with_later_tracks = |(index, &probe)| {
            tracks[index + 1..].iter().map(move |&true_match| TrackPair { probe, true_match })
        };
        let (cross_camera, same_camera): (Vec<_>, Vec<_>) = tracks
            .iter()
            .enumerate()
            .flat_map(pair_with_later_tracks)
            .partition(|pair| examples[pair.probe].camera != examples[pair.true_match].camera);
        let candidates = if cross_camera.is_empty() { &same_camera } else { &cross_camera };
        pairs.extend(sample_items(candidates, MAX_PAIRS_PER_PERSON, rng));
    }
    pairs
}

/// Samples at most `max_count` of `items` without replacement.
pub fn sample_items<T: Copy>(items: &[T], max_count: usize, rng: &mut impl Rng) -> Vec<T> {
    index::sample(rng, items.len(), max_count.min(items.len())).iter().map(|index| items[index]).collect()
}

/// Returns a bag for each sampled pair whose true match's camera also has a track of another person.
pub fn build_bags<'a>(examples: &[Example<'a>], rng: &mut impl Rng) -> Vec<Bag<'a>> {
    let pools: Vec<_> =
        examples.iter().map(|example| example.gait.subsample_fragments(MAX_FRAGMENTS_PER_TRACK)).collect();
    let mut galleries = BTreeMap::<usize, Vec<(usize, &Fragment)>>::new();
    for (example, pool) in examples.iter().zip(&pools) {
        galleries
            .entry(example.camera)
            .or_default()
            .extend(pool.iter().map(|&fragment| (example.person, fragment)));
    }
    galleries.values_mut().for_each(|gallery| gallery.sort_by_key(|&(person, _)| person));

    let pairs = sample_track_pairs(examples, rng);
    let max_negatives_per_bag = MAX_TOTAL_NEGATIVES / pairs.len().max(1);
    let build_bag = |TrackPair { probe, true_match }| {
        let (Example { person, camera, .. }, probe_pool) = (examples[true_match], &pools[probe]);
        let gallery = &galleries[&camera];
        let genuine_range = gallery.partition_point(|entry| entry.0 < person)
            ..gallery.partition_point(|entry| entry.0 <= person);
        let negative_count = probe_pool.len() * (gallery.len() - genuine_range.len());
        let compute_negative = |index: usize| {
            let impostor_index = index / probe_pool.len();
            let skipped_count = if impostor_index < genuine_range.start { 0 } else { genuine_range.len() };
            compute_instance(probe_pool[index % probe_pool.len()], gallery[impostor_index + skipped_count].1)
        };
        let sample_size =
            (negative_count / 10).min(max_negatives_per_bag).max(MIN_NEGATIVES_PER_BAG).min(negative_count);
        let negatives =
            index::sample(rng, negative_count, sample_size).iter().map(compute_negative).collect();
        (negative_count > 0)
            .then(|| Bag { fragment_pools: [probe_pool.clone(), pools[true_match].clone()], negatives })
    };
    pairs.into_iter().filter_map(build_bag).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::train::pm3ir::fixtures::{generate_gaits, label_gaits};

    #[test]
    fn samples_a_tenth_of_the_negatives_within_the_limits() {
        for (person_count, fragment_count, expected_negative_count) in
            [(2, 2, 4), (20, 2, 32), (41, 5, 100), (300, 30, 100), (2000, 1, 32)]
        {
            let gaits = generate_gaits(person_count, 2, fragment_count, 0);
            let bags = build_bags(&label_gaits(&gaits, 2), &mut ChaCha8Rng::seed_from_u64(0));
            let negative_counts: Vec<_> = bags.iter().map(|bag| bag.negatives.len()).collect();
            assert_eq!(negative_counts, vec![expected_negative_count; person_count]);
            assert_eq!(bags[0].iter_positives().count(), fragment_count.min(12).pow(2));
            for bag in bags.iter().take(20) {
                assert!(bag.iter_positives().all(|positive| !bag.negatives.contains(&positive)));
            }
        }
    }

    #[test]
    fn pairs_are_cross_camera_and_limited_per_person() {
        let gaits = generate_gaits(2, 500, 1, 0);
        let mut examples = label_gaits(&gaits, 500);
        examples.iter_mut().for_each(|example| example.camera %= 3);
        let pairs = sample_track_pairs(&examples, &mut ChaCha8Rng::seed_from_u64(0));
        assert_eq!(pairs.len(), 2 * MAX_PAIRS_PER_PERSON);
        for (probe, true_match) in pairs.iter().map(|pair| (examples[pair.probe], examples[pair.true_match]))
        {
            assert!(probe.person == true_match.person && probe.camera != true_match.camera);
        }
    }
}
