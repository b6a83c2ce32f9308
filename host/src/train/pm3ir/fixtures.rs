//! Synthetic fragments with a known solution, for the unit tests.

use passerby_core::describe::dvr::{CandidateFragment, Fragment, Landmark};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::bags::Example;
use crate::train::gait::GaitAnalysis;

/// The number of leading values of an informative fragment that encode the identity. The rest are noise.
pub const INFORMATIVE_VALUE_COUNT: usize = 40;

/// Returns tracks ordered by person, then by camera. Of each track's `fragment_count` fragments, one is
/// informative and is also `selected[0]`; the others are noise.
pub fn generate_gaits(
    person_count: usize,
    camera_count: usize,
    fragment_count: usize,
    seed: u64,
) -> Vec<GaitAnalysis> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let generate_noise =
        |rng: &mut ChaCha8Rng| -> Fragment { std::array::from_fn(|_| rng.random_range(0..200)) };
    let mut gaits = Vec::new();
    for _ in 0..person_count {
        let identity = generate_noise(&mut rng);
        for _ in 0..camera_count {
            let mut pool: Vec<_> = (0..fragment_count)
                .map(|_| CandidateFragment { frame: 1, fragment: generate_noise(&mut rng) })
                .collect();
            (0..INFORMATIVE_VALUE_COUNT)
                .for_each(|index| pool[0].fragment[index] = identity[index] + rng.random_range(0..56));
            let selected = [pool[0].clone(), pool[fragment_count - 1].clone()];
            pool.shuffle(&mut rng);
            let candidates = pool.into_iter().map(|candidate| (Landmark::Minimum, candidate)).collect();
            gaits.push(GaitAnalysis { flow_energy: Vec::new(), candidates, selected });
        }
    }
    gaits
}

/// Labels each run of `camera_count` tracks as one person.
pub fn label_gaits(gaits: &[GaitAnalysis], camera_count: usize) -> Vec<Example<'_>> {
    gaits
        .iter()
        .enumerate()
        .map(|(index, gait)| Example { person: index / camera_count, camera: index % camera_count, gait })
        .collect()
}
