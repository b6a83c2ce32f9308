//! Seeded random sampling.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A node in a tree of seeds. Each object has its own, so that it does not depend on the order of generation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seed(pub u64);

impl Seed {
    pub fn derive_child(self, index: usize) -> Self {
        let mut rng = self.create_rng();
        rng.set_stream(index as u64 + 1);
        Self(rng.random())
    }

    pub fn create_rng(self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.0)
    }
}

/// Samples one of `options` uniformly.
pub(super) fn choose_option<T: Copy>(rng: &mut impl Rng, options: &[T]) -> T {
    *options.choose(rng).expect("options is not empty")
}
