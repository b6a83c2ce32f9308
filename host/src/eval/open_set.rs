//! Open-set evaluation: enrols a random subset of a gallery's people, so that the others are unknown.

use std::collections::{BTreeMap, BTreeSet};

use passerby_core::model::Model;
use passerby_core::rank::{Candidate, Tally};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::metrics::OpenSetCounts;
use crate::train::group_indices;

/// The gallery sizes that are evaluated, each only if the comparison has more people than that.
const FIXED_GALLERY_SIZES: [usize; 4] = [10, 30, 100, 300];
/// The number of random subsets of each size.
const PERMUTATION_COUNT: usize = 8;

/// The number of people who are enrolled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GallerySize {
    Half,
    Fixed(usize),
}

/// Random subsets of one comparison's gallery: the prefixes of random permutations of its people.
pub struct GallerySamples {
    /// Each element of a permutation is a person's index, and the indices of their gallery entries.
    permutations: Vec<Vec<(usize, Vec<usize>)>>,
}

impl GallerySamples {
    /// `person_indices` yields the person of each gallery entry.
    pub fn new(person_indices: impl Iterator<Item = usize>, seed: u64) -> Self {
        let person_entries = group_indices(&Vec::from_iter(person_indices), |&person_index| person_index);
        let (mut permutation, mut rng) = (Vec::from_iter(person_entries), ChaCha8Rng::seed_from_u64(seed));
        let shuffle_people = |_| {
            permutation.shuffle(&mut rng);
            permutation.clone()
        };
        Self { permutations: (0..PERMUTATION_COUNT).map(shuffle_people).collect() }
    }

    /// Identifies a probe of `person_index` in every subset, and adds the decisions to `counts`. `scores`
    /// has the probe's score against each entry of the whole gallery.
    pub fn count_decisions(
        &self,
        person_index: usize,
        scores: &[i32],
        model: &Model,
        counts: &mut BTreeMap<GallerySize, OpenSetCounts>,
    ) {
        for permutation in &self.permutations {
            let prefixes: BTreeSet<_> = FIXED_GALLERY_SIZES
                .into_iter()
                .filter(|&size| size < permutation.len())
                .map(|size| (size, GallerySize::Fixed(size)))
                .chain([(permutation.len() / 2, GallerySize::Half)])
                .collect();
            // Each subset is a prefix of the next, so one pass evaluates all sizes.
            let (mut tally, mut is_enrolled, mut start) = (Tally::new(), false, 0);
            for (end, size) in prefixes {
                for &(person, ref entries) in &permutation[start..end] {
                    let score = entries.iter().map(|&entry| scores[entry]).fold(i32::MIN, i32::max);
                    tally.add_candidate(Candidate { score, person });
                    is_enrolled |= person == person_index;
                }
                start = end;
                counts.entry(size).or_default().add_decision(person_index, is_enrolled, tally.named(model));
            }
        }
    }
}
