//! The distributions from which scenes are drawn.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::raster::Colour;

/// A seeded source of random values.
pub struct Sampler(ChaCha8Rng);

impl Sampler {
    /// Starts the sequence of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// Uniform between `low` and `high`.
    pub fn sample_uniform(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.0.random::<f32>()
    }

    /// Uniform between `-limit` and `limit`.
    pub fn sample_offset(&mut self, limit: f32) -> f32 {
        self.sample_uniform(-limit, limit)
    }

    /// Between `low` and `high`, which must be positive, with a uniform logarithm.
    pub fn sample_log_uniform(&mut self, low: f32, high: f32) -> f32 {
        low * libm::powf(high / low, self.0.random())
    }

    /// Uniform in `0..count`.
    pub fn sample_index(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    /// True with `probability`.
    pub fn sample_bool(&mut self, probability: f32) -> bool {
        self.0.random::<f32>() < probability
    }

    /// A colour with a brightness between `low` and `high`. Most are close to grey, as in a street.
    pub fn sample_colour(&mut self, low: f32, high: f32) -> Colour {
        let brightness = self.sample_uniform(low, high);
        let saturation = if self.sample_bool(0.15) { 0.9 } else { self.sample_log_uniform(0.03, 0.4) };
        if self.sample_bool(0.85) {
            // Most natural colours lie near the axis from blue to orange.
            let (warmth, tint) = (
                saturation.min(0.55) * self.sample_uniform(-0.8, 1.0),
                self.sample_offset(0.25 * saturation),
            );
            return [1.0 + warmth, 1.0 + tint, 1.0 - warmth].map(|factor| (brightness * factor).min(1.0));
        }
        [(); 3].map(|()| (brightness * (1.0 + self.sample_offset(saturation))).min(1.0))
    }
}
